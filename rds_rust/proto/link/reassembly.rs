// SPDX-License-Identifier: GPL-2.0

//! Finds the messages in received frames.

use super::super::{
    inbox::Inbox,
    wire::{
        classic,
        native,
        Reader, //
    },
    Envelope,
    Violation,
    MAX_MESSAGE, //
};
use core::ops::Range;

/// A frame whose header has been taken in.
#[derive(Debug)]
pub(crate) struct Arrival {
    /// The bits, in their groups, of the peer's ports that are no longer congested.
    pub(crate) cleared: u64,
    pub(crate) has_congestion_update: bool,
    pub(super) rest: Rest,
}

/// What is left of a frame.
#[derive(Debug)]
pub(super) enum Rest {
    Nothing,
    Fragment(classic::Header),
    /// Native records, from this offset on.
    Records(usize),
}

impl Arrival {
    pub(super) fn new(rest: Rest) -> Self {
        Self {
            cleared: 0,
            has_congestion_update: false,
            rest,
        }
    }

    /// Whether the frame, before any piece is taken, has neither a message nor an update.
    pub(crate) fn is_control(&self) -> bool {
        matches!(self.rest, Rest::Nothing) && !self.has_congestion_update
    }
}

/// The part of a message that lies in one frame.
#[derive(Debug)]
pub(crate) struct Piece {
    pub(crate) envelope: Envelope,
    /// Where it lies in the frame.
    pub(crate) bytes: Range<usize>,
    pub(crate) is_last: bool,
    /// The message was delivered before. It is acknowledged again, and no more.
    pub(crate) duplicate: bool,
    pub(crate) wants_ack: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Partial {
    envelope: Envelope,
    remaining: usize,
    duplicate: bool,
    wants_ack: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Reassembly {
    partial: Option<Partial>,
}

impl Reassembly {
    pub(super) fn is_in_message(&self) -> bool {
        self.partial.is_some()
    }

    #[inline]
    pub(super) fn next_piece(
        &mut self,
        frame: &[u8],
        arrival: &mut Arrival,
        inbox: &Inbox,
    ) -> Result<Option<Piece>, Violation> {
        let (mut partial, bytes) = match &mut arrival.rest {
            Rest::Fragment(header) => {
                let found = self.fragment(frame, header, inbox)?;
                arrival.rest = Rest::Nothing;
                found
            }
            Rest::Records(at) if *at < frame.len() => {
                let found = self.record(frame, *at, inbox)?;
                *at = found.1.end;
                found
            }
            Rest::Records(_) | Rest::Nothing => return Ok(None),
        };
        partial.remaining -= bytes.len();
        let piece = Piece {
            envelope: partial.envelope,
            bytes,
            is_last: partial.remaining == 0,
            duplicate: partial.duplicate,
            wants_ack: partial.wants_ack,
        };
        if !piece.is_last {
            self.partial = Some(partial);
        }
        Ok(Some(piece))
    }

    fn fragment(
        &mut self,
        frame: &[u8],
        header: &classic::Header,
        inbox: &Inbox,
    ) -> Result<(Partial, Range<usize>), Violation> {
        let envelope = header.envelope;
        let identity = |e: &Envelope| (e.sequence, e.len, e.source_port, e.dest_port);
        let partial = match self.partial.take() {
            Some(partial) if identity(&partial.envelope) == identity(&envelope) => partial,
            Some(_) => return Err(Violation::Fragment),
            None if envelope.size() > MAX_MESSAGE => return Err(Violation::Length),
            None => Partial {
                envelope,
                remaining: envelope.size(),
                // An old number without the flag comes from a peer that has restarted.
                duplicate: header.flags & classic::RETRANSMITTED != 0
                    && inbox.has_seen(envelope.sequence),
                wants_ack: header.flags & classic::ACK_REQUIRED != 0,
            },
        };
        let end = classic::HEADER_LEN + partial.remaining.min(classic::FRAGMENT);
        if frame.len() < end {
            return Err(Violation::Truncated);
        }
        Ok((partial, classic::HEADER_LEN..end))
    }

    #[inline]
    fn record(
        &mut self,
        frame: &[u8],
        at: usize,
        inbox: &Inbox,
    ) -> Result<(Partial, Range<usize>), Violation> {
        let mut reader = Reader(frame.get(at..).unwrap_or_default());
        let partial = match self.partial.take() {
            Some(partial) if reader.0.len() < partial.remaining.min(native::MIN_CONTINUATION) => {
                return Err(Violation::Fragment);
            }
            Some(partial) => partial,
            None => {
                let envelope = native::parse_record(&mut reader)?;
                // The greeting told the peer where to resume, so it has no cause to repeat itself.
                if inbox.has_seen(envelope.sequence) || envelope.sequence == u64::MAX {
                    return Err(Violation::Sequence);
                }
                Partial {
                    envelope,
                    remaining: envelope.size(),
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
