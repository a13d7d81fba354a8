// SPDX-License-Identifier: GPL-2.0

//! Finds the messages in received frames.

use super::super::{
    sequence::ReceiveSequence,
    wire::{
        classic,
        native,
        Reader, //
    },
    Header,
    Layout,
    Violation,
    MAX_MESSAGE, //
};
use core::ops::Range;

/// Messages for one port keep their buffer, and are not copied out, if they take this much of it in
/// a row. So a reader that has stopped holds at most four times what it was sent.
pub(crate) const MIN_KEPT: usize = 4096;

/// A frame whose header has been taken in.
#[derive(Debug)]
pub(crate) struct Arrival {
    /// The bits, in their groups, of the peer's ports that are no longer congested.
    pub(crate) cleared: u64,
    /// The frame completes an update of the peer's congestion map.
    pub(crate) has_congestion_update: bool,
    /// It asks for an acknowledgement, which has to cover its own messages.
    pub(in super::super) wants_ack: bool,
    /// What has yet to be taken from the frame.
    pub(in super::super) rest: Rest,
}

/// What is left of a frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in super::super) enum Rest {
    /// No message.
    #[default]
    Nothing,
    /// The payload that follows this classic header.
    Fragment(classic::FrameHeader),
    /// Native records, from this offset on.
    Records(usize),
}

impl Arrival {
    /// A frame without congestion updates.
    pub(in super::super) fn new(rest: Rest) -> Self {
        Self {
            cleared: 0,
            has_congestion_update: false,
            wants_ack: false,
            rest,
        }
    }

    /// Whether the frame, before any fragment is taken, has neither a message nor an update.
    pub(crate) fn is_control(&self) -> bool {
        matches!(self.rest, Rest::Nothing) && !self.has_congestion_update
    }
}

/// The part of a message that lies in one frame.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Fragment {
    /// The header of the whole message.
    pub(crate) header: Header,
    /// Where it lies in the frame.
    pub(crate) bytes: Range<usize>,
    /// It ends the message.
    pub(crate) is_last: bool,
    /// If it is the whole message, that stays in the frame's buffer.
    pub(crate) keeps_buffer: bool,
    /// The message was delivered before. It is acknowledged again, and no more.
    pub(in super::super) duplicate: bool,
    /// The sender waits for the message's acknowledgement.
    pub(crate) wants_ack: bool,
}

/// What the receiver does with a fragment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disposition {
    /// Keep its bytes, and after the last fragment deliver the message to its port.
    Deliver,
    /// Drop it, since the message was delivered before.
    Duplicate,
    /// It ends a ping, which may be answered.
    Ping,
    /// Drop it. It belongs to a probe, or to a ping that has more to come.
    Ignore,
}

impl Fragment {
    /// Whether it is the whole message.
    #[inline(always)]
    pub(crate) fn is_whole(&self) -> bool {
        self.bytes.end - self.bytes.start == self.header.size()
    }

    /// How many fragments its message has at most, if those in the middle are of its size.
    pub(crate) fn expected_count(&self) -> usize {
        let size = self.bytes.len().max(native::MIN_CONTINUATION);
        self.header.size().checked_div(size).unwrap_or(0) + 2
    }

    /// What to do with it. The message is acknowledged in every case.
    #[inline(always)]
    pub(crate) fn disposition(&self) -> Disposition {
        if self.duplicate {
            Disposition::Duplicate
        } else if self.header.dest_port != 0 {
            Disposition::Deliver
        } else if self.is_last && self.header.is_ping() {
            Disposition::Ping
        } else {
            Disposition::Ignore
        }
    }
}

/// A message of which some fragments have arrived.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Partial {
    header: Header,
    remaining: usize,
    duplicate: bool,
    wants_ack: bool,
}

/// What has been delivered from a link's frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(in super::super) struct Receipt {
    /// How far the session has received with that.
    pub(in super::super) sequence: ReceiveSequence,
    /// The highest sequence number. The C module believes the latest, so this must never fall.
    pub(in super::super) ack: u64,
    /// The peer waits to hear of it.
    pub(in super::super) wants_ack: bool,
    /// A message has begun and not ended.
    pub(in super::super) is_in_message: bool,
}

/// The receiver's place in the stream of messages on one link.
///
/// It refers to neither the link nor the session, so it needs no lock that senders take.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Reassembly {
    partial: Option<Partial>,
    rest: Rest,
    /// The present frame asks for an acknowledgement.
    is_asked: bool,
    /// The port of that frame's last record, and whether its run keeps the buffer.
    run: Option<(u16, bool)>,
    receipt: Receipt,
}

impl Reassembly {
    /// Starts on a frame, whose session has received up to `sequence`.
    #[inline(always)]
    pub(in super::super) fn begin(&mut self, arrival: &Arrival, sequence: ReceiveSequence) {
        (self.rest, self.is_asked, self.run) = (arrival.rest, arrival.wants_ack, None);
        self.receipt.sequence = sequence;
    }

    /// Whether the present frame has another fragment.
    #[inline(always)]
    pub(crate) fn has_more(&self) -> bool {
        !matches!(self.rest, Rest::Nothing)
    }

    /// What has been delivered. A request for an acknowledgement is reported once.
    #[inline(always)]
    pub(in super::super) fn receipt(&mut self) -> Receipt {
        let is_asked = !self.has_more() && core::mem::take(&mut self.is_asked);
        Receipt {
            wants_ack: core::mem::take(&mut self.receipt.wants_ack) || is_asked,
            is_in_message: self.partial.is_some(),
            ..self.receipt
        }
    }

    /// Records the message that `fragment` ends as delivered.
    #[inline(always)]
    pub(crate) fn delivered(&mut self, fragment: &Fragment) {
        let (receipt, sequence) = (&mut self.receipt, fragment.header.sequence);
        if !fragment.duplicate {
            receipt.sequence.accept(sequence);
        }
        receipt.ack = receipt.ack.max(sequence);
        receipt.wants_ack |= fragment.wants_ack;
    }

    /// What [`Self::next_fragment`] would give, if that is a whole and sound native message for a
    /// socket, with neither a cookie nor a used key. Most are, and this takes half the work.
    #[inline(always)]
    pub(crate) fn next_plain(&mut self, frame: &[u8]) -> Option<Fragment> {
        let (Rest::Records(at), None) = (&self.rest, &self.partial) else {
            return None;
        };
        let header = native::parse_plain_record(frame.get(*at..)?)?;
        let (record, start) = (*at, *at + native::RECORD_LEN);
        let bytes = start..start + header.size();
        let is_new = !self.receipt.sequence.has_seen(header.sequence) && header.sequence < u64::MAX;
        if !is_new || bytes.end > frame.len() || header.dest_port == 0 {
            return None;
        }
        self.go_on_from(bytes.end, frame);
        Some(Fragment {
            keeps_buffer: self.keeps_buffer(frame, record..bytes.end, header.dest_port),
            header,
            bytes,
            is_last: true,
            duplicate: false,
            wants_ack: false,
        })
    }

    /// The next record of `frame` is `at` this offset, unless that is its end.
    #[inline(always)]
    fn go_on_from(&mut self, at: usize, frame: &[u8]) {
        match at < frame.len() {
            true => self.rest = Rest::Records(at),
            false => self.rest = Rest::Nothing,
        }
    }

    /// Whether the message for `port` in this `record` of `frame` is in a run of [`MIN_KEPT`] bytes.
    #[inline(always)]
    fn keeps_buffer(&mut self, frame: &[u8], record: Range<usize>, port: u16) -> bool {
        match self.run {
            Some((last, keeps_buffer)) if last == port => keeps_buffer,
            _ => self.run.insert((port, is_long_run(frame, record, port))).1,
        }
    }

    /// The next fragment of the present `frame`. After the last one of a message the caller
    /// delivers that and calls [`Self::delivered`], or else drops the link.
    #[inline(always)]
    pub(crate) fn next_fragment(&mut self, frame: &[u8]) -> Result<Option<Fragment>, Violation> {
        let (mut partial, bytes, keeps_buffer) = match self.rest {
            Rest::Records(at) => {
                let (partial, bytes) = self.record(frame, at)?;
                self.go_on_from(bytes.end, frame);
                let port = partial.header.dest_port;
                let keeps_buffer = self.keeps_buffer(frame, at..bytes.end, port);
                (partial, bytes, keeps_buffer)
            }
            Rest::Fragment(frame_header) => {
                self.rest = Rest::Nothing;
                let (partial, bytes) = self.fragment(frame, &frame_header)?;
                let keeps_buffer = bytes.len() >= MIN_KEPT;
                (partial, bytes, keeps_buffer)
            }
            Rest::Nothing => return Ok(None),
        };
        partial.remaining -= bytes.end - bytes.start;
        let fragment = Fragment {
            header: partial.header,
            bytes,
            is_last: partial.remaining == 0,
            keeps_buffer,
            duplicate: partial.duplicate,
            wants_ack: partial.wants_ack,
        };
        if !fragment.is_last {
            self.partial = Some(partial);
        }
        Ok(Some(fragment))
    }

    #[inline(always)]
    fn fragment(
        &mut self,
        frame: &[u8],
        frame_header: &classic::FrameHeader,
    ) -> Result<(Partial, Range<usize>), Violation> {
        let header = frame_header.message;
        let identity = |e: &Header| (e.sequence, e.len, e.source_port, e.dest_port);
        let partial = match self.partial.take() {
            Some(partial) if identity(&partial.header) == identity(&header) => partial,
            Some(partial) => {
                let sequence = partial.header.sequence;
                return Err(Violation::InterleavedMessage { sequence });
            }
            None if header.size() > MAX_MESSAGE => {
                return Err(Violation::MessageTooLong(header.len))
            }
            None => Partial {
                header,
                remaining: header.size(),
                // An old number without the flag comes from a peer that has restarted.
                duplicate: frame_header.flags & classic::RETRANSMITTED != 0
                    && self.receipt.sequence.has_seen(header.sequence),
                wants_ack: frame_header.flags & classic::ACK_REQUIRED != 0,
            },
        };
        let end = classic::HEADER_LEN + partial.remaining.min(classic::FRAGMENT_SIZE);
        if frame.len() < end {
            return Err(Violation::Truncated(Layout::Payload));
        }
        Ok((partial, classic::HEADER_LEN..end))
    }

    #[inline(always)]
    fn record(&mut self, frame: &[u8], at: usize) -> Result<(Partial, Range<usize>), Violation> {
        let mut reader = Reader(frame.get(at..).unwrap_or_default());
        let partial = match self.partial.take() {
            Some(partial) if reader.0.len() < partial.remaining.min(native::MIN_CONTINUATION) => {
                return Err(Violation::ShortContinuation(reader.0.len()));
            }
            Some(partial) => partial,
            None => {
                let header = native::parse_record(&mut reader)?;
                // The greeting told the peer where to resume, so it has no cause to repeat itself.
                if self.receipt.sequence.has_seen(header.sequence) {
                    return Err(Violation::RepeatedSequence(header.sequence));
                } else if header.sequence == u64::MAX {
                    return Err(Violation::SequenceExhausted);
                }
                Partial {
                    header,
                    remaining: header.size(),
                    duplicate: false,
                    wants_ack: false,
                }
            }
        };
        let start = frame.len() - reader.0.len();
        let end = start + partial.remaining.min(reader.0.len());
        Ok((partial, start..end))
    }
}

/// Whether the record in the `first` bytes of `frame` begins a run for `port` of [`MIN_KEPT`] bytes.
#[inline(always)]
fn is_long_run(frame: &[u8], first: Range<usize>, port: u16) -> bool {
    let (mut at, goal) = (first.end, first.start + MIN_KEPT);
    while at < goal && goal <= frame.len() {
        match frame.get(at..).and_then(native::parse_plain_record) {
            Some(next) if next.dest_port == port => at += native::RECORD_LEN + next.size(),
            _ => break,
        }
    }
    at >= goal
}
