// SPDX-License-Identifier: GPL-2.0

//! Finds frames and messages in the bytes of one stream, wherever TCP has split them.
//!
//! The bytes come in chunks. Payloads are left where they lie, and only a header that straddles
//! two chunks is copied. Like [`Reassembly`](crate::proto::link::Reassembly), the parser refers to
//! neither the link nor the session, so it needs no lock that senders take.

use super::super::{
    congestion::{
        GROUPS,
        MAP_BYTES, //
    },
    link::{
        reassembly::MIN_KEPT,
        Disposition,
        Fragment, //
    },
    wire::{
        classic,
        native::{
            self,
            FrameHeader,
            Greeting,
            Update,
            ACK_REQUEST,
            GREETING,
            MAP_COMPLETE, //
        },
        tcp::{
            self,
            Probe,
            FRAME_SIZE,
            LENGTH_LEN,
            PROBE_PORT, //
        },
        Encoded,
        Reader, //
    },
    Header,
    Layout,
    Mode,
    Violation, //
};
use core::mem;

/// What starts a native frame: its length and its header.
const START_LEN: usize = LENGTH_LEN + native::HEADER_LEN;
/// The bytes of a classic map that one group of ports takes.
const GROUP_LEN: usize = 8;

/// Something on a stream that is for the link, and not for a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    /// The header of a native frame.
    Frame(FrameHeader),
    /// The peer's greeting.
    Greeting(Greeting),
    /// The state of a group of the peer's ports.
    Update(Update),
    /// Every congested port has been named.
    MapComplete,
    /// A classic probe or its answer, with this header, which may be marked as retransmitted.
    Probe(Probe, Header, bool),
    /// A ping that has been received in full.
    Ping(Header),
}

/// What a stream has next.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Item {
    /// Part of a message. It comes again until [`Parser::consume`] is called for it.
    Fragment(Fragment),
    /// Anything else.
    Control(Control),
}

/// What the next bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum State {
    /// The header of a classic frame.
    Classic,
    /// This group of a classic map.
    Map(u16),
    /// The start of a native frame.
    Start,
    /// The first of so many native updates.
    Updates(u8),
    /// A greeting.
    Greeting,
    /// Whatever is left of the frame: record headers and payloads.
    Body,
    /// The cookie of the record header that starts so.
    Cookie([u8; native::RECORD_LEN]),
    /// So many bytes that mean nothing, up to the end of the frame.
    Skip(usize),
}

/// A message whose header has been read, and that has not ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Partial {
    header: Header,
    remaining: usize,
    duplicate: bool,
}

/// The receiver's place in one stream.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Parser {
    mode: Mode,
    state: State,
    /// The offset in the present chunk.
    at: usize,
    /// The start of a header that the last chunks ended in, and its length.
    carried: ([u8; classic::HEADER_LEN], usize),
    /// What is left of the present frame, behind any header that is being read.
    left: usize,
    /// The flags of the present native frame that have yet to be acted on.
    flags: u8,
    is_greeted: bool,
    partial: Option<Partial>,
    /// The sequence number that the next new message has at least.
    pub(super) expected: u64,
    /// A message has moved that since the link last looked.
    pub(super) has_delivered: bool,
    /// So has any of a payload arrived.
    pub(super) has_payload: bool,
    /// So has a frame ended that asks for an acknowledgement.
    pub(super) wants_ack: bool,
}

impl Parser {
    /// Starts at the first byte of a stream, which in native mode is that of a hello.
    pub(crate) fn new(mode: Mode) -> Self {
        Self {
            mode,
            state: match mode {
                Mode::Classic => State::Classic,
                Mode::Native => State::Skip(classic::HEADER_LEN),
            },
            at: 0,
            carried: ([0; classic::HEADER_LEN], 0),
            left: 0,
            flags: 0,
            is_greeted: false,
            partial: None,
            expected: 0,
            has_delivered: false,
            has_payload: false,
            wants_ack: false,
        }
    }

    /// Goes on to another chunk, after [`Self::next`] has found nothing more in the last.
    #[inline]
    pub(crate) fn begin_chunk(&mut self) {
        self.at = 0;
    }

    /// Whether a frame or a message has begun and not ended.
    pub(crate) fn is_midway(&self) -> bool {
        !matches!(self.state, State::Classic | State::Start)
            || self.carried.1 > 0
            || self.partial.is_some()
    }

    /// Whether [`Self::next`] gives no fragment before it has given more that is for the link.
    pub(crate) fn is_in_control(&self) -> bool {
        matches!(
            self.state,
            State::Map(_) | State::Updates(_) | State::Greeting
        )
    }

    /// The bytes of a header and of a payload that are awaited, as `RDS_INFO_TCP_SOCKETS` has them.
    pub(crate) fn awaited(&self) -> (usize, usize) {
        match (self.state, self.partial) {
            (State::Classic, _) => (classic::HEADER_LEN - self.carried.1, 0),
            (State::Start, None) => (START_LEN - self.carried.1, 0),
            (State::Map(group), _) => (
                0,
                MAP_BYTES - usize::from(group) * GROUP_LEN - self.carried.1,
            ),
            (_, partial) => (0, partial.map_or(0, |partial| partial.remaining)),
        }
    }

    /// Gives `deliver` the short native messages for sockets that come next and are whole, and
    /// consumes those that it takes. Most are like that, and need less work than [`Self::next`].
    #[inline(always)]
    pub(crate) fn deliver_plain<E>(
        &mut self,
        chunk: &[u8],
        mut deliver: impl FnMut(&Header, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if self.state != State::Body || self.partial.is_some() || self.carried.1 > 0 {
            return Ok(());
        }
        let mut rest = chunk
            .get(self.at..chunk.len().min(self.at + self.left))
            .unwrap_or_default();
        while let Some(header) = native::parse_plain_record(rest) {
            let is_new = header.sequence >= self.expected && header.sequence < u64::MAX;
            let len = native::RECORD_LEN + header.size();
            let payload = rest.get(native::RECORD_LEN..len);
            let Some(payload) =
                payload.filter(|bytes| is_new && header.dest_port != 0 && bytes.len() < MIN_KEPT)
            else {
                break;
            };
            deliver(&header, payload)?;
            rest = rest.get(len..).unwrap_or_default();
            (self.at, self.left) = (self.at + len, self.left - len);
            (self.expected, self.has_delivered) = (header.sequence + 1, true);
        }
        Ok(())
    }

    /// The next item in `chunk`, or `None` at its end. After an error the stream is of no more use.
    pub(crate) fn next(&mut self, chunk: &[u8]) -> Result<Option<Item>, Violation> {
        loop {
            let before = (self.state, self.at);
            let control = match self.state {
                State::Body if self.partial.is_some() => match self.fragment(chunk.len()) {
                    Some(fragment) => return Ok(Some(Item::Fragment(fragment))),
                    None if self.left == 0 => self.skip(chunk, 0),
                    None => None,
                },
                State::Body => self.record(chunk).map(|()| None)?,
                State::Cookie(record) => self.cookie(chunk, &record).map(|()| None)?,
                State::Classic => self.classic_header(chunk)?,
                State::Map(group) => self.group(chunk, group),
                State::Start => self.start(chunk)?,
                State::Updates(count) => self.update(chunk, count)?,
                State::Greeting => self.greeting(chunk)?,
                State::Skip(len) => self.skip(chunk, len),
            };
            if control.is_some() || (self.state, self.at) == before {
                return Ok(control.map(Item::Control));
            }
        }
    }

    /// What [`Self::next`] would give for a chunk of `len` bytes, if that is part of a long message
    /// for a socket. Those bytes need not be at hand. It follows [`Self::begin_chunk`].
    pub(crate) fn next_kept(&self, len: usize) -> Option<Fragment> {
        let fragment = self.fragment(len).filter(|_| self.state == State::Body)?;
        (fragment.keeps_buffer && fragment.disposition() == Disposition::Deliver)
            .then_some(fragment)
    }

    /// Moves past the `fragment` that [`Self::next`] has just given. If that ends a message, it has
    /// been delivered or was to be dropped.
    pub(crate) fn consume(&mut self, fragment: &Fragment) {
        let len = fragment.bytes.len();
        (self.at, self.left, self.has_payload) = (self.at + len, self.left - len, true);
        if let Some(partial) = &mut self.partial {
            partial.remaining -= len;
        }
        if fragment.is_last {
            self.partial = None;
            if !fragment.duplicate {
                // It may go backwards, which is how a restarted C peer shows itself.
                (self.expected, self.has_delivered) =
                    (fragment.header.sequence.wrapping_add(1), true);
            }
        }
    }

    /// The next `N` bytes of the stream, once all have come.
    #[inline]
    fn take<const N: usize>(&mut self, chunk: &[u8]) -> Option<[u8; N]> {
        const { assert!(N <= classic::HEADER_LEN) };
        let (rest, (carried, had)) = (chunk.get(self.at..)?, &mut self.carried);
        if let (0, Some(whole)) = (*had, rest.first_chunk()) {
            self.at += N;
            return Some(*whole);
        }
        let len = rest.len().min(N - *had);
        carried
            .get_mut(*had..*had + len)?
            .copy_from_slice(rest.get(..len)?);
        (self.at, *had) = (self.at + len, (*had + len) % N);
        carried
            .first_chunk()
            .copied()
            .filter(|_| len > 0 && *had == 0)
    }

    /// Like [`Self::take`], for a part of a native frame that has to lie within it.
    #[inline]
    fn take_part<const N: usize>(
        &mut self,
        chunk: &[u8],
        layout: Layout,
    ) -> Result<Option<[u8; N]>, Violation> {
        let left = self
            .left
            .checked_sub(N)
            .ok_or(Violation::Truncated(layout))?;
        Ok(self.take(chunk).inspect(|_| self.left = left))
    }

    fn end_frame(&mut self) {
        self.wants_ack |= mem::take(&mut self.flags) & ACK_REQUEST != 0;
        self.state = match self.mode {
            Mode::Classic => State::Classic,
            Mode::Native => State::Start,
        };
    }

    fn skip(&mut self, chunk: &[u8], len: usize) -> Option<Control> {
        let skipped = len.min(chunk.len() - self.at);
        (self.at, self.state) = (self.at + skipped, State::Skip(len - skipped));
        if skipped == len {
            self.end_frame();
        }
        None
    }

    fn fragment(&self, chunk_len: usize) -> Option<Fragment> {
        let partial = self.partial?;
        let len = partial.remaining.min(self.left).min(chunk_len - self.at);
        if len == 0 && partial.remaining > 0 {
            return None;
        }
        Some(Fragment {
            header: partial.header,
            bytes: self.at..self.at + len,
            is_last: len == partial.remaining,
            keeps_buffer: partial.header.size() >= MIN_KEPT,
            duplicate: partial.duplicate,
            wants_ack: false,
        })
    }

    fn begin_message(&mut self, header: Header, duplicate: bool) {
        let remaining = header.size();
        self.partial = Some(Partial {
            header,
            remaining,
            duplicate,
        });
    }

    fn classic_header(&mut self, chunk: &[u8]) -> Result<Option<Control>, Violation> {
        let Some(bytes) = self.take(chunk) else {
            return Ok(None);
        };
        let (header, flags) = tcp::parse_header(&bytes)?;
        let is_resent = flags & classic::RETRANSMITTED != 0;
        match (flags, header.source_port, header.dest_port) {
            (classic::CONGESTION_MAP, ..) if header.size() == MAP_BYTES => {
                self.state = State::Map(0)
            }
            (classic::CONGESTION_MAP, ..) => self.state = State::Skip(header.size()),
            (_, PROBE_PORT, 0) | (_, 0, PROBE_PORT) => {
                self.state = State::Skip(header.size());
                return Ok(Some(Control::Probe(
                    Probe::parse(&bytes),
                    header,
                    is_resent,
                )));
            }
            _ => {
                (self.state, self.left) = (State::Body, header.size());
                self.begin_message(header, is_resent && header.sequence < self.expected);
            }
        }
        Ok(None)
    }

    fn group(&mut self, chunk: &[u8], group: u16) -> Option<Control> {
        if group == GROUPS {
            self.end_frame();
            return Some(Control::MapComplete);
        }
        let congested = u64::from_le_bytes(self.take::<GROUP_LEN>(chunk)?);
        self.state = State::Map(group + 1);
        Some(Control::Update(Update { group, congested }))
    }

    fn start(&mut self, chunk: &[u8]) -> Result<Option<Control>, Violation> {
        let Some([a, b, c, d, header @ ..]) = self.take::<START_LEN>(chunk) else {
            return Ok(None);
        };
        let (len, header) = (
            u32::from_be_bytes([a, b, c, d]),
            FrameHeader::parse(&mut Reader(&header))?,
        );
        if !(native::HEADER_LEN..=FRAME_SIZE).contains(&(len as usize)) {
            return Err(Violation::FrameLength(len));
        } else if let unknown @ 1.. = header.flags & !(GREETING | ACK_REQUEST | MAP_COMPLETE) {
            return Err(Violation::UnknownFrameFlags(unknown));
        }
        self.state = match (header.flags & GREETING != 0, self.is_greeted) {
            (true, true) => return Err(Violation::SecondGreeting),
            (false, false) => return Err(Violation::MissingGreeting),
            (true, false) => State::Greeting,
            (false, true) => State::Updates(header.updates),
        };
        (self.left, self.flags) = (len as usize - native::HEADER_LEN, header.flags);
        Ok(Some(Control::Frame(header)))
    }

    fn greeting(&mut self, chunk: &[u8]) -> Result<Option<Control>, Violation> {
        let Some(bytes) = self.take_part::<{ native::GREETING_LEN }>(chunk, Layout::Greeting)?
        else {
            return Ok(None);
        };
        (self.state, self.is_greeted) = (State::Skip(self.left), true);
        Ok(Some(Control::Greeting(Greeting::parse(&mut Reader(
            &bytes,
        ))?)))
    }

    fn update(&mut self, chunk: &[u8], count: u8) -> Result<Option<Control>, Violation> {
        if count == 0 {
            let least = self
                .partial
                .map_or(0, |partial| partial.remaining.min(native::MIN_CONTINUATION));
            if (1..least).contains(&self.left) {
                return Err(Violation::ShortContinuation(self.left));
            }
            self.state = State::Body;
            return Ok((self.flags & MAP_COMPLETE != 0).then_some(Control::MapComplete));
        }
        let Some(bytes) = self.take_part::<{ native::UPDATE_LEN }>(chunk, Layout::Update)? else {
            return Ok(None);
        };
        let update = Update::parse(&mut Reader(&bytes))?;
        if update.group >= GROUPS {
            return Err(Violation::UnknownGroup(update.group));
        }
        self.state = State::Updates(count - 1);
        Ok(Some(Control::Update(update)))
    }

    fn record(&mut self, chunk: &[u8]) -> Result<(), Violation> {
        if self.left == 0 {
            self.end_frame();
            return Ok(());
        }
        let Some(bytes) = self.take_part::<{ native::RECORD_LEN }>(chunk, Layout::Record)? else {
            return Ok(());
        };
        if native::has_cookie(&bytes) {
            self.state = State::Cookie(bytes);
            return Ok(());
        }
        self.begin_record(&bytes)
    }

    /// A connection that has fallen back from RDMA may still offer regions.
    fn cookie(&mut self, chunk: &[u8], record: &[u8; native::RECORD_LEN]) -> Result<(), Violation> {
        let Some(cookie) = self.take_part::<{ native::COOKIE_LEN }>(chunk, Layout::Record)? else {
            return Ok(());
        };
        let mut whole = Encoded::<{ native::RECORD_LEN + native::COOKIE_LEN }>::new();
        self.state = State::Body;
        self.begin_record(whole.put(record).put(&cookie).bytes())
    }

    fn begin_record(&mut self, bytes: &[u8]) -> Result<(), Violation> {
        // A record with a used key is longer than this, and has no place on TCP.
        let header = native::parse_record(&mut Reader(bytes))?;
        if header.sequence < self.expected {
            return Err(Violation::RepeatedSequence(header.sequence));
        } else if header.sequence == u64::MAX {
            return Err(Violation::SequenceExhausted);
        }
        self.begin_message(header, false);
        Ok(())
    }
}
