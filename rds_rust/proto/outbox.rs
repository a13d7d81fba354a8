// SPDX-License-Identifier: GPL-2.0

//! The messages of a connection that the peer has not acknowledged: what to post next, what to
//! resend after a drop, and what a cancellation takes away.

use super::{
    wire::{
        classic::FRAGMENT,
        native::record_len, //
    },
    Envelope, //
};

/// The C module's send ring. What would have fitted there survives `close`, since programs rely
/// on that.
const GRACE_FRAGMENTS: usize = 256;
/// Replies that may wait for a peer that pings and does not acknowledge.
const MAX_REPLIES: usize = 4096;

/// A first-in, first-out store, supplied by the caller because it allocates.
pub(crate) trait Queue {
    /// What the caller keeps with each message.
    type Body;

    fn len(&self) -> usize;
    fn get(&self, index: usize) -> Option<&Message<Self::Body>>;
    fn get_mut(&mut self, index: usize) -> Option<&mut Message<Self::Body>>;
    /// Gives the message back if there is no memory for it.
    fn push(&mut self, message: Message<Self::Body>) -> Result<(), Message<Self::Body>>;
    fn pop(&mut self) -> Option<Message<Self::Body>>;
    fn retain(&mut self, keep: impl FnMut(&mut Message<Self::Body>) -> bool);
}

/// How far the RDMA or atomic operation of a message has come. It precedes the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    None,
    Waiting,
    Started,
    Posted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Message<B> {
    pub(crate) envelope: Envelope,
    pub(crate) body: B,
    pub(crate) operation: Operation,
    /// Someone waits for the acknowledgement.
    pub(crate) wants_ack: bool,
    /// Nothing but the operation goes on the wire.
    pub(crate) silent: bool,
    /// A drop discards the message instead of resending it.
    pub(crate) fragile: bool,
}

impl<B> Message<B> {
    pub(crate) fn new(envelope: Envelope, body: B) -> Self {
        Self {
            envelope,
            body,
            operation: Operation::None,
            wants_ack: false,
            silent: false,
            fragile: false,
        }
    }

    pub(crate) fn awaits_operation(&self) -> bool {
        matches!(self.operation, Operation::Waiting | Operation::Started)
    }

    fn is_reply(&self) -> bool {
        self.envelope.source_port == 0 && self.envelope.dest_port != 0
    }

    fn record_size(&self) -> usize {
        record_len(&self.envelope) + self.envelope.size()
    }
}

/// What [`Outbox::cancel`] does with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    Removed,
    /// It still leaves, but only on the present link.
    SentOnce,
}

/// Sums over the queue, kept up to date so that no decision has to walk it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Totals {
    /// The size, as native records, of the messages from the cursor on.
    unposted_bytes: usize,
    /// How many of those have an operation.
    unposted_operations: usize,
    replies: usize,
}

impl Totals {
    fn add<B>(&mut self, message: &Message<B>, posted: bool) {
        self.replies += usize::from(message.is_reply());
        if !posted {
            self.unposted_bytes += message.record_size();
            self.unposted_operations += usize::from(message.operation != Operation::None);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Outbox<Q> {
    queue: Q,
    next_sequence: u64,
    /// The index of the first message that the present link has not posted in full.
    cursor: usize,
    /// How much of its payload is posted, once its header is.
    offset: Option<usize>,
    /// The highest sequence number that any link began to post.
    highest_begun: u64,
    /// The highest that the present link has heard acknowledged.
    acked: u64,
    totals: Totals,
}

impl<Q: Queue> Outbox<Q> {
    /// `first_sequence` is at least 1.
    pub(crate) fn new(queue: Q, first_sequence: u64) -> Self {
        Self {
            queue,
            next_sequence: first_sequence,
            cursor: 0,
            offset: None,
            highest_begun: 0,
            acked: 0,
            totals: Totals::default(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.queue.len() == 0
    }

    pub(crate) fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    pub(crate) fn take_sequence(&mut self) -> u64 {
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    /// Numbers a message and queues it.
    pub(crate) fn push(&mut self, mut message: Message<Q::Body>) -> Result<(), Message<Q::Body>> {
        message.envelope.sequence = self.take_sequence();
        let mut totals = self.totals;
        totals.add(&message, false);
        self.queue.push(message)?;
        self.totals = totals;
        Ok(())
    }

    pub(crate) fn has_room_for_reply(&self) -> bool {
        self.totals.replies < MAX_REPLIES
    }

    /// The messages that are posted and wait for an acknowledgement.
    pub(crate) fn posted(&self) -> impl Iterator<Item = &Message<Q::Body>> {
        (0..self.cursor).map_while(|index| self.queue.get(index))
    }

    pub(crate) fn has_posted(&self) -> bool {
        self.cursor > 0
    }

    /// The messages that are still to be posted, in whole or in part.
    pub(crate) fn unposted(&self) -> impl Iterator<Item = &Message<Q::Body>> {
        (self.cursor..).map_while(|index| self.queue.get(index))
    }

    pub(crate) fn current(&self) -> Option<&Message<Q::Body>> {
        self.queue.get(self.cursor)
    }

    pub(crate) fn current_body(&mut self) -> Option<&mut Q::Body> {
        Some(&mut self.queue.get_mut(self.cursor)?.body)
    }

    pub(crate) fn offset(&self) -> Option<usize> {
        self.offset
    }

    pub(super) fn unposted_bytes(&self) -> usize {
        self.totals.unposted_bytes - self.offset.unwrap_or(0)
    }

    pub(super) fn has_unposted_operation(&self) -> bool {
        self.totals.unposted_operations > 0
    }

    pub(super) fn highest_begun(&self) -> u64 {
        self.highest_begun
    }

    /// Whether the peer may have seen this message on an earlier link.
    pub(super) fn was_begun(&self, sequence: u64) -> bool {
        sequence <= self.highest_begun
    }

    /// Moves past `messages` whole messages, to `offset` in the next.
    pub(super) fn advance(&mut self, messages: usize, offset: Option<usize>) {
        for _ in 0..messages {
            let Some(message) = self.queue.get(self.cursor) else {
                break;
            };
            self.highest_begun = self.highest_begun.max(message.envelope.sequence);
            self.totals.unposted_bytes -= message.record_size();
            self.totals.unposted_operations -= usize::from(message.operation != Operation::None);
            self.cursor += 1;
        }
        self.offset = offset;
        if let (Some(message), Some(_)) = (self.current(), offset) {
            self.highest_begun = self.highest_begun.max(message.envelope.sequence);
        }
    }

    /// Records that the current message's operation has been started, or posted in full. From here
    /// on the message must not be repeated.
    pub(crate) fn advance_operation(&mut self, finished: bool) {
        let Some(message) = self.queue.get_mut(self.cursor) else {
            return;
        };
        message.fragile = true;
        message.operation = match finished {
            true => Operation::Posted,
            false => Operation::Started,
        };
        if finished && message.silent {
            self.advance(1, None);
        }
    }

    /// Takes note of an acknowledgement, unless it is for something that was never sent.
    pub(super) fn acknowledge(&mut self, sequence: u64) -> bool {
        let plausible = self.was_begun(sequence);
        if plausible {
            self.acked = self.acked.max(sequence);
        }
        plausible
    }

    /// Skips what the peer's greeting has acknowledged.
    pub(super) fn skip_acknowledged(&mut self) {
        let skipped = self.unposted().take_while(|message| {
            self.is_acknowledged(message.envelope.sequence) && !message.awaits_operation()
        });
        self.advance(skipped.count(), None);
    }

    pub(crate) fn is_acknowledged(&self, sequence: u64) -> bool {
        sequence <= self.acked
    }

    /// Removes the oldest message if it is done with.
    pub(crate) fn pop_acknowledged(&mut self) -> Option<Message<Q::Body>> {
        let oldest = self.posted().next()?;
        if !oldest.silent && !self.is_acknowledged(oldest.envelope.sequence) {
            return None;
        }
        let message = self.queue.pop()?;
        self.cursor -= 1;
        self.totals.replies -= usize::from(message.is_reply());
        Some(message)
    }

    /// Prepares for the next link: everything is to be posted again, except what is fragile.
    pub(crate) fn rewind(&mut self, mut discarded: impl FnMut(&mut Message<Q::Body>)) {
        (self.cursor, self.offset, self.acked) = (0, None, 0);
        self.filter(|_, message| {
            if message.fragile {
                discarded(message);
            }
            !message.fragile
        });
    }

    /// Cancels the messages that `chosen` picks, and tells `cancelled` what became of each.
    ///
    /// A message that is partly posted is finished. On a `live` link, so are those that the C
    /// module would have posted by now.
    pub(crate) fn cancel(
        &mut self,
        live: bool,
        chosen: impl Fn(&Message<Q::Body>) -> bool,
        mut cancelled: impl FnMut(&mut Message<Q::Body>, Fate),
    ) {
        let (cursor, begun) = (self.cursor, self.offset.is_some());
        let mut grace = if live { GRACE_FRAGMENTS } else { 0 };
        self.filter(|index, message| {
            let under_way = index == cursor && (begun || message.fragile && live);
            let spared = index < cursor || under_way || grace > 0;
            if index >= cursor {
                let fragments = message.envelope.size().div_ceil(FRAGMENT).max(1);
                grace = grace.saturating_sub(fragments);
            }
            if !chosen(message) {
                return true;
            }
            message.fragile = true;
            let fate = if spared {
                Fate::SentOnce
            } else {
                Fate::Removed
            };
            cancelled(message, fate);
            spared
        });
    }

    /// Keeps the messages that `keep` approves. It must approve those before the cursor.
    fn filter(&mut self, mut keep: impl FnMut(usize, &mut Message<Q::Body>) -> bool) {
        let (mut index, mut totals, cursor) = (0, Totals::default(), self.cursor);
        self.queue.retain(|message| {
            let kept = keep(index, message);
            if kept {
                totals.add(message, index < cursor);
            }
            index += 1;
            kept
        });
        self.totals = totals;
    }
}
