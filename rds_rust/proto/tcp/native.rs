// SPDX-License-Identifier: GPL-2.0

//! A link over TCP between two nodes that run this module.
//!
//! The frames, the acknowledgements and the packing are those of a queue pair. There are no
//! credits, since TCP has flow control of its own.

use super::{
    super::{
        congestion::{
            Groups,
            PortMap, //
        },
        link::{
            packing::fill_batch,
            Wait, //
        },
        outbox::{
            Outbox,
            Queue, //
        },
        sequence::ReceiveSequence,
        session::Session,
        wire::{
            native::{
                FrameHeader,
                Update,
                ACK_REQUEST,
                GREETING,
                GREETING_LEN,
                HEADER_LEN,
                KEEPS_ALLOWANCE,
                MAP_COMPLETE,
                MAX_UPDATES,
                NOTICES,
                PATHS,
                PRIVILEGED_PORTS,
                UPDATE_LEN, //
            },
            tcp::FRAME_SIZE,
            Encoded, //
        },
        Violation, //
    },
    Body,
    Control,
    Frame,
    Parser,
    MAX_HEAD, //
};
use core::{
    mem,
    ops::DerefMut, //
};

/// While the link is busy, messages wait until their records have this length.
const PACKED_LEN: usize = 32768;
/// With quick acknowledgements, every other frame of a stream looks like a lone message.
const STREAMING_FRAMES: u8 = 2;

/// The state that only a native link has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Native {
    greeting_sent: bool,
    /// The size of the frames that this end sends, known once the peer has greeted.
    frame_size: Option<usize>,
    /// Its greeting has [`PATHS`].
    pub(super) peer_has_paths: bool,
    /// The last sequence number received on this link.
    ack: u64,
    /// Any of a message has arrived since the last frame was sent.
    owes_answer: bool,
    /// A frame must go out, even an empty one.
    must_speak: bool,
    /// The allowance that the next frame states, and that which the last one did.
    allowance: u16,
    allowance_sent: u16,
    /// The link is busy until this message is acknowledged.
    pacer: Option<u64>,
    /// So many more frames of messages count as part of a stream.
    streaming: u8,
    map_complete_sent: bool,
    /// Groups of the peer's ports that were congested on an earlier link, and not named on this.
    unconfirmed: Groups,
}

impl Native {
    /// Whether the peer has greeted.
    #[inline]
    pub(super) fn is_open(&self) -> bool {
        self.frame_size.is_some()
    }

    /// Sets the allowance. One that has halved is stated even if there is nothing else to say.
    #[inline]
    pub(super) fn grant(&mut self, allowance: u16) {
        self.allowance = allowance;
        self.must_speak |= allowance <= self.allowance_sent / 2;
    }

    #[inline(always)]
    fn is_busy<Q: Queue>(&self, outbox: &Outbox<Q>) -> bool {
        self.pacer
            .is_some_and(|pacer| !outbox.is_acknowledged(pacer))
    }

    /// Whether more messages are likely to follow those that wait, and have room in their frame.
    #[inline(always)]
    pub(super) fn expects_more<Q: Queue>(&self, outbox: &Outbox<Q>) -> bool {
        self.streaming > 0 && outbox.unposted_bytes() < PACKED_LEN
    }

    /// Why no frame is due, if none is. It `has_news` if local ports have changed.
    #[inline(always)]
    pub(super) fn wait<Q: Queue>(&self, outbox: &Outbox<Q>, has_news: bool) -> Option<Wait> {
        if !self.is_open() {
            self.greeting_sent.then_some(Wait::Handshake)
        } else if self.must_speak || has_news || !self.map_complete_sent {
            None
        } else if outbox.unposted_bytes() == 0 {
            Some(Wait::Nothing)
        } else {
            (self.is_busy(outbox) && outbox.unposted_bytes() < PACKED_LEN).then_some(Wait::Packing)
        }
    }

    /// The length and the header of a frame that has `len` bytes behind those.
    fn head(&self, flags: u8, updates: usize, len: usize) -> Encoded<MAX_HEAD> {
        let mut head = Encoded::new();
        head.put(&((HEADER_LEN + len) as u32).to_be_bytes());
        let header = FrameHeader {
            flags,
            updates: updates as u8,
            allowance: self.allowance,
            ack: self.ack,
            ..FrameHeader::default()
        };
        header.encode(&mut head);
        head
    }

    /// The frame that is due.
    pub(super) fn frame<Q: Queue, S: DerefMut<Target = [u8]>>(
        &self,
        session: &Session<Q>,
        changed: &Groups,
        map: Option<&PortMap<S>>,
    ) -> Frame {
        let (Some(frame_size), true) = (self.frame_size, self.greeting_sent) else {
            let mut head = self.head(GREETING, 0, GREETING_LEN);
            session
                .greeting(
                    FRAME_SIZE,
                    PRIVILEGED_PORTS | KEEPS_ALLOWANCE | PATHS | NOTICES,
                )
                .encode(&mut head);
            return Frame::new(head, Body::Empty, 0);
        };
        let (outbox, updates) = (&session.outbox, changed.len().min(MAX_UPDATES));
        let batch = fill_batch(outbox, frame_size - HEADER_LEN - updates * UPDATE_LEN);
        // Messages that have had to wait for each other are likely to have more behind them.
        let is_stream = outbox.has_posted() || batch.count > 1;
        let pacer = batch
            .last
            .filter(|_| !batch.leaves_some && is_stream && !self.is_busy(outbox));
        let flag = |flag, condition| if condition { flag } else { 0 };
        let flags = flag(ACK_REQUEST, batch.wants_ack || pacer.is_some())
            | flag(
                MAP_COMPLETE,
                !self.map_complete_sent && updates == changed.len(),
            );
        let mut head = self.head(flags, updates, updates * UPDATE_LEN + batch.len);
        if updates > 0 {
            for group in changed.iter().take(updates) {
                let congested = map.map_or(0, |map| map.group(group));
                Update { group, congested }.encode(&mut head);
            }
        }
        let body = if batch.len > 0 {
            Body::Records(batch.end)
        } else {
            Body::Empty
        };
        Frame {
            packed: (batch.count + usize::from(batch.end.offset.is_some())).saturating_sub(1),
            pacer,
            ..Frame::new(head, body, batch.len)
        }
    }

    /// Records a frame that has been queued for TCP.
    pub(super) fn sent(&mut self, frame: &Frame, changed: &mut Groups) {
        self.allowance_sent = self.allowance;
        if !mem::replace(&mut self.greeting_sent, true) {
            return;
        }
        if !changed.is_empty() {
            let named = *changed;
            named
                .iter()
                .take(MAX_UPDATES)
                .for_each(|group| changed.remove(group));
        }
        self.map_complete_sent |= changed.is_empty();
        (self.must_speak, self.owes_answer) = (false, false);
        self.pacer = frame.pacer.or(self.pacer);
        if frame.body != Body::Empty {
            self.streaming = match frame.packed > 0 || frame.pacer.is_some() {
                true => STREAMING_FRAMES,
                false => self.streaming.saturating_sub(1),
            };
        }
    }

    /// Takes over what `parser` has seen. The last message that was `delivered` had this number.
    #[inline]
    pub(super) fn settle(
        &mut self,
        delivered: Option<u64>,
        parser: &mut Parser,
        sequence: &mut ReceiveSequence,
    ) {
        if let Some(last) = delivered {
            sequence.accept(last);
            self.ack = last;
        }
        self.owes_answer |= mem::take(&mut parser.has_payload) || delivered.is_some();
        self.must_speak |= mem::take(&mut parser.wants_ack);
        parser.expected = sequence.expected();
    }

    /// Takes in a part of a frame. Returns the bits of the peer's ports that have cleared.
    pub(super) fn receive<Q: Queue, S: DerefMut<Target = [u8]>>(
        &mut self,
        control: &Control,
        session: &mut Session<Q>,
        peer_map: &mut PortMap<S>,
    ) -> Result<u64, Violation> {
        match control {
            Control::Frame(header) => {
                session.allowance.granted(header.allowance);
                if self.is_open() {
                    session.outbox.acknowledge(header.ack)?;
                }
            }
            Control::Greeting(greeting) => {
                session.greeted(greeting)?;
                self.frame_size = Some(FRAME_SIZE.min(greeting.frame_size as usize));
                self.peer_has_paths = greeting.features & PATHS != 0;
                self.unconfirmed = peer_map.occupied();
            }
            Control::Update(update) => {
                self.unconfirmed.remove(update.group);
                return Ok(peer_map.replace(update.group, update.congested));
            }
            Control::MapComplete => {
                let groups = mem::take(&mut self.unconfirmed);
                return Ok(groups
                    .iter()
                    .fold(0, |bits, group| bits | peer_map.replace(group, 0)));
            }
            Control::Probe(..) | Control::Ping(_) => {}
        }
        Ok(0)
    }

    /// Acknowledges what nobody has asked about, and shows that a long message is arriving.
    pub(super) fn tick(&mut self) {
        self.must_speak |= self.owes_answer;
    }
}
