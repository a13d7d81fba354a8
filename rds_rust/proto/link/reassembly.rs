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

/// A frame whose header has been taken in.
#[derive(Debug)]
pub(crate) struct Arrival {
    /// The bits, in their groups, of the peer's ports that are no longer congested.
    pub(crate) cleared: u64,
    /// The frame completes an update of the peer's congestion map.
    pub(crate) has_congestion_update: bool,
    /// What has yet to be taken from the frame.
    pub(in super::super) rest: Rest,
}

/// What is left of a frame.
#[derive(Debug)]
pub(in super::super) enum Rest {
    /// No message.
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
            rest,
        }
    }

    /// Whether the frame, before any fragment is taken, has neither a message nor an update.
    pub(crate) fn is_control(&self) -> bool {
        matches!(self.rest, Rest::Nothing) && !self.has_congestion_update
    }
}

/// The part of a message that lies in one frame.
#[derive(Debug)]
pub(crate) struct Fragment {
    /// The header of the whole message.
    pub(crate) header: Header,
    /// Where it lies in the frame.
    pub(crate) bytes: Range<usize>,
    /// It ends the message.
    pub(crate) is_last: bool,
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
    /// What to do with it. The message is acknowledged in every case.
    #[inline]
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

/// The receiver's place in the stream of messages on one link.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(in super::super) struct Reassembly {
    partial: Option<Partial>,
}

impl Reassembly {
    /// Whether a message has begun and not ended.
    pub(in super::super) fn is_in_message(&self) -> bool {
        self.partial.is_some()
    }

    /// Takes the next fragment from `frame`, if `arrival` has one left.
    #[inline]
    pub(in super::super) fn next_fragment(
        &mut self,
        frame: &[u8],
        arrival: &mut Arrival,
        receive_sequence: &ReceiveSequence,
    ) -> Result<Option<Fragment>, Violation> {
        let (mut partial, bytes) = match &mut arrival.rest {
            Rest::Fragment(frame_header) => {
                let found = self.fragment(frame, frame_header, receive_sequence)?;
                arrival.rest = Rest::Nothing;
                found
            }
            Rest::Records(at) if *at < frame.len() => {
                let found = self.record(frame, *at, receive_sequence)?;
                *at = found.1.end;
                found
            }
            Rest::Records(_) | Rest::Nothing => return Ok(None),
        };
        partial.remaining -= bytes.len();
        let fragment = Fragment {
            header: partial.header,
            bytes,
            is_last: partial.remaining == 0,
            duplicate: partial.duplicate,
            wants_ack: partial.wants_ack,
        };
        if !fragment.is_last {
            self.partial = Some(partial);
        }
        Ok(Some(fragment))
    }

    fn fragment(
        &mut self,
        frame: &[u8],
        frame_header: &classic::FrameHeader,
        receive_sequence: &ReceiveSequence,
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
                    && receive_sequence.has_seen(header.sequence),
                wants_ack: frame_header.flags & classic::ACK_REQUIRED != 0,
            },
        };
        let end = classic::HEADER_LEN + partial.remaining.min(classic::FRAGMENT_SIZE);
        if frame.len() < end {
            return Err(Violation::Truncated(Layout::Payload));
        }
        Ok((partial, classic::HEADER_LEN..end))
    }

    #[inline]
    fn record(
        &mut self,
        frame: &[u8],
        at: usize,
        receive_sequence: &ReceiveSequence,
    ) -> Result<(Partial, Range<usize>), Violation> {
        let mut reader = Reader(frame.get(at..).unwrap_or_default());
        let partial = match self.partial.take() {
            Some(partial) if reader.0.len() < partial.remaining.min(native::MIN_CONTINUATION) => {
                return Err(Violation::ShortContinuation(reader.0.len()));
            }
            Some(partial) => partial,
            None => {
                let header = native::parse_record(&mut reader)?;
                // The greeting told the peer where to resume, so it has no cause to repeat itself.
                if receive_sequence.has_seen(header.sequence) {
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
