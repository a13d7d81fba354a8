// SPDX-License-Identifier: GPL-2.0

//! Puts messages into native frames.

use super::super::{
    outbox::{
        Message,
        Outbox,
        Queue, //
    },
    wire::native::record_len, //
};
use core::ops::Range;

/// To split a shorter message would save little, and have it keep two of the receiver's buffers.
const MIN_SPLIT: usize = 4096;

/// Where a frame leaves the outbox's cursor: past `messages`, at `offset` in the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in super::super) struct End {
    /// The messages that end in the frame.
    pub(in super::super) messages: usize,
    /// How much of the next message's payload is posted, if its header is.
    pub(in super::super) offset: Option<usize>,
}

/// A stretch of a frame.
pub(crate) enum Part<'a, B> {
    /// Bytes to be copied.
    Bytes(&'a [u8]),
    /// A message's record header, as `encode_record` gives it, and so many of the first
    /// bytes that follow it.
    Record(&'a Message<B>, usize),
    /// These bytes of a message's payload.
    Payload(&'a B, Range<usize>),
}

impl End {
    /// Hands `emit` the records from the cursor up to here.
    #[inline(always)]
    pub(in super::super) fn parts<'a, Q: Queue, E>(
        &self,
        outbox: &'a Outbox<Q>,
        mut emit: impl FnMut(Part<'a, Q::Body>) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut offset = outbox.offset();
        let count = self.messages + usize::from(self.offset.is_some());
        for (index, message) in outbox.unposted().take(count).enumerate() {
            let stop = match self.offset {
                Some(stop) if index == self.messages => stop,
                _ => message.size(),
            };
            match offset.take() {
                Some(start) => emit(Part::Payload(&message.body, start..stop)),
                None => emit(Part::Record(message, stop)),
            }?;
        }
        Ok(())
    }
}

/// The messages that fit in one frame.
#[derive(Default)]
pub(in super::super) struct Batch {
    /// Where they leave the cursor.
    pub(in super::super) end: End,
    /// The length of their records.
    pub(in super::super) len: usize,
    /// The messages that end in it, with those that are coalesced.
    pub(in super::super) count: usize,
    /// The last of them.
    pub(in super::super) last: Option<u64>,
    /// Someone waits for the acknowledgement of one.
    pub(in super::super) wants_ack: bool,
    /// More was waiting than the frame takes.
    pub(in super::super) leaves_some: bool,
    /// That is for lack of room.
    pub(in super::super) is_full: bool,
}

/// Fills `room` bytes from the outbox's cursor on, stopping before any operation.
#[inline(always)]
pub(in super::super) fn fill_batch<Q: Queue>(outbox: &Outbox<Q>, room: usize) -> Batch {
    let mut batch = Batch::default();
    let mut offset = outbox.offset();
    for message in outbox.unposted() {
        let header = &message.header;
        let overhead = offset.map_or(record_len(header), |_| 0);
        let start = offset.take().unwrap_or(0);
        let free = room - batch.len;
        let needed = overhead + message.size() - start;
        if needed > free || message.awaits_operation() {
            (batch.leaves_some, batch.is_full) = (true, !message.awaits_operation());
            let splits = header.size() >= MIN_SPLIT || batch.len == 0;
            if splits && free > overhead && batch.is_full {
                batch.end.offset = Some(start + free - overhead);
                batch.len = room;
            }
            break;
        }
        batch.len += needed;
        batch.end.messages += 1;
        batch.count += message.count();
        batch.last = Some(message.last_sequence());
        batch.wants_ack |= message.wants_ack;
    }
    batch
}
