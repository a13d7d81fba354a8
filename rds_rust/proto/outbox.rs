// SPDX-License-Identifier: GPL-2.0

//! The messages of a connection that the peer has not acknowledged: what to post next, what to
//! resend after a drop, and what a cancellation takes away.

use super::{
    control::{
        Cookie,
        Flags,
        Requests, //
    },
    wire::native::record_len,
    Header,
    Violation, //
};

/// Pongs that may wait for a peer that pings and does not acknowledge.
const MAX_PONGS: usize = 4096;

/// A first-in, first-out store, supplied by the caller because it allocates.
pub(crate) trait Queue {
    /// What the caller keeps with each message.
    type Body;

    /// The number of messages.
    fn len(&self) -> usize;
    /// The message at `index`, where 0 is the oldest.
    fn get(&self, index: usize) -> Option<&Message<Self::Body>>;
    /// Like [`Self::get`], for changing the message.
    fn get_mut(&mut self, index: usize) -> Option<&mut Message<Self::Body>>;
    /// Gives the message back if there is no memory for it.
    fn push(&mut self, message: Message<Self::Body>) -> Result<(), Message<Self::Body>>;
    /// Removes the oldest message.
    fn pop(&mut self) -> Option<Message<Self::Body>>;
    /// Removes the messages that `keep` refuses. It sees each once, oldest first.
    fn retain(&mut self, keep: impl FnMut(&mut Message<Self::Body>) -> bool);
}

/// How far the RDMA or atomic operation of a message has come. It precedes the message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Operation {
    /// The message has no operation.
    None,
    /// No request has been posted.
    Waiting,
    /// Some requests may have been posted.
    Started,
    /// All requests have been posted.
    Posted,
}

/// A queued message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Message<B> {
    /// What travels with it.
    pub(crate) header: Header,
    /// What the caller keeps with it, such as its payload.
    pub(crate) body: B,
    /// How far its operation has come.
    pub(crate) operation: Operation,
    /// Someone waits for the acknowledgement.
    pub(crate) wants_ack: bool,
    /// It does not go on the wire, and needs no acknowledgement.
    pub(crate) silent: bool,
    /// A drop discards the message instead of resending it.
    pub(crate) no_retransmit: bool,
}

impl<B> Message<B> {
    /// A plain message. [`Outbox::push`] gives it its sequence number.
    pub(crate) fn new(header: Header, body: B) -> Self {
        Self {
            header,
            body,
            operation: Operation::None,
            wants_ack: false,
            silent: false,
            no_retransmit: false,
        }
    }

    /// A message that has the present link show that the peer is there, or else end.
    pub(crate) fn probe(body: B) -> Self {
        Self {
            wants_ack: true,
            no_retransmit: true,
            ..Self::new(Header::default(), body)
        }
    }

    /// A silent message whose operation registers a region. The region holds its device, so the
    /// message must not wait for a link that may never come.
    pub(crate) fn registration(body: B) -> Self {
        Self {
            operation: Operation::Waiting,
            silent: true,
            no_retransmit: true,
            ..Self::new(Header::default(), body)
        }
    }

    /// Adds what the control messages of a send ask for. `cookie` is that of an offered region.
    /// The caller keeps the operations themselves in the body.
    pub(crate) fn attach(&mut self, cookie: Option<Cookie>, requests: &Requests) {
        self.header.cookie = cookie.map_or(0, |cookie| cookie.0);
        if requests.targets().next().is_none() {
            return;
        }
        self.operation = Operation::Waiting;
        self.wants_ack = true;
        let transfer = requests.transfer.map(|transfer| transfer.target);
        let is_silent = requests.targets().all(|t| t.flags.has(Flags::SILENT));
        if !is_silent || self.header.len > 0 {
            self.header.used_key = transfer.map(|target| target.cookie.key());
        } else {
            // A completion does not prove an operation to have succeeded: on iWARP that of a write
            // says only that TCP has it. So a probe follows it, and is acknowledged.
            (self.header.source_port, self.header.dest_port) = (0, 0);
        }
    }

    /// Whether an operation has to be posted before the message can be.
    pub(super) fn awaits_operation(&self) -> bool {
        matches!(self.operation, Operation::Waiting | Operation::Started)
    }

    /// Whether the present link has begun its operations.
    fn has_started(&self) -> bool {
        matches!(self.operation, Operation::Started | Operation::Posted)
    }

    fn record_size(&self) -> usize {
        record_len(&self.header) + self.header.size()
    }
}

/// What [`Outbox::cancel`] does with a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// It is taken out of the queue, unsent.
    Removed,
    /// It has begun to leave, and goes on, but only on the present link.
    SentOnce,
}

/// Sums over the queue, kept up to date so that no decision has to walk it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Totals {
    /// The size, as native records, of the messages from the cursor on.
    unposted_bytes: usize,
    /// How many of those have an operation.
    unposted_operations: usize,
    pongs: usize,
}

impl Totals {
    fn add<B>(&mut self, message: &Message<B>, posted: bool) {
        self.pongs += usize::from(message.header.is_pong());
        if !posted {
            self.unposted_bytes += message.record_size();
            self.unposted_operations += usize::from(message.operation != Operation::None);
        }
    }
}

/// The send queue of a connection, with the present link's place in it.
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

    /// Whether no message is queued, posted or not.
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.len() == 0
    }

    /// The number that the next message will get.
    pub(crate) fn next_sequence(&self) -> u64 {
        self.next_sequence
    }

    /// Uses up a sequence number, for a message that is not queued.
    pub(crate) fn take_sequence(&mut self) -> u64 {
        self.next_sequence += 1;
        self.next_sequence - 1
    }

    /// Numbers a message and queues it.
    pub(crate) fn push(&mut self, mut message: Message<Q::Body>) -> Result<(), Message<Q::Body>> {
        message.header.sequence = self.take_sequence();
        let mut totals = self.totals;
        totals.add(&message, false);
        self.queue.push(message)?;
        self.totals = totals;
        Ok(())
    }

    /// Whether another ping may be answered.
    pub(super) fn has_room_for_pong(&self) -> bool {
        self.totals.pongs < MAX_PONGS
    }

    /// The messages that are posted and wait for an acknowledgement.
    pub(crate) fn posted(&self) -> impl Iterator<Item = &Message<Q::Body>> {
        (0..self.cursor).map_while(|index| self.queue.get(index))
    }

    /// Whether a posted message waits for its acknowledgement.
    pub(crate) fn has_posted(&self) -> bool {
        self.cursor > 0
    }

    /// The messages that are still to be posted, in whole or in part.
    pub(crate) fn unposted(&self) -> impl Iterator<Item = &Message<Q::Body>> {
        (self.cursor..).map_while(|index| self.queue.get(index))
    }

    /// The first message that is not posted in full.
    pub(crate) fn current(&self) -> Option<&Message<Q::Body>> {
        self.queue.get(self.cursor)
    }

    /// The body of [`Self::current`].
    pub(crate) fn current_body(&mut self) -> Option<&mut Q::Body> {
        Some(&mut self.queue.get_mut(self.cursor)?.body)
    }

    /// How much of the current message's payload is posted, once its header is.
    pub(crate) fn offset(&self) -> Option<usize> {
        self.offset
    }

    /// The size, as native records, of what is still to be posted.
    pub(super) fn unposted_bytes(&self) -> usize {
        self.totals.unposted_bytes - self.offset.unwrap_or(0)
    }

    /// Whether a message with an operation is still to be posted.
    pub(super) fn has_unposted_operation(&self) -> bool {
        self.totals.unposted_operations > 0
    }

    /// The highest sequence number that any link began to post, or 0.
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
            self.highest_begun = self.highest_begun.max(message.header.sequence);
            self.totals.unposted_bytes -= message.record_size();
            self.totals.unposted_operations -= usize::from(message.operation != Operation::None);
            self.cursor += 1;
        }
        self.offset = offset;
        if let (Some(message), Some(_)) = (self.current(), offset) {
            self.highest_begun = self.highest_begun.max(message.header.sequence);
        }
    }

    /// Records that the current message's operation has been started, or posted in full. From here
    /// on the message is sent on no other link, unless it is resumed.
    pub(super) fn advance_operation(&mut self, to: Operation) {
        let Some(message) = self.queue.get_mut(self.cursor) else {
            return;
        };
        message.operation = to;
        if to == Operation::Posted && message.silent {
            self.advance(1, None);
        }
    }

    /// Moves past the current message without sending it, because its operation has failed. It
    /// stays for [`Self::pop_acknowledged`], which is cheaper than to take it from the middle.
    pub(crate) fn skip_current(&mut self) -> Option<&mut Message<Q::Body>> {
        let index = self.cursor;
        self.queue.get_mut(index)?.silent = true;
        self.advance_operation(Operation::Posted);
        self.queue.get_mut(index)
    }

    /// Has the next link take up the message with this number, whose operations the last link
    /// began. Returns its body, unless it has been cancelled. It precedes [`Self::rewind`].
    pub(crate) fn resume(&mut self, sequence: u64) -> Option<&mut Q::Body> {
        let (mut low, mut high) = (0, self.queue.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.queue.get(middle)?.header.sequence < sequence {
                true => low = middle + 1,
                false => high = middle,
            }
        }
        let message = self.queue.get_mut(low)?;
        (message.header.sequence == sequence && !message.no_retransmit).then(|| {
            message.operation = Operation::Waiting;
            &mut message.body
        })
    }

    /// Takes note of an acknowledgement, unless it is for something that was never sent.
    pub(super) fn acknowledge(&mut self, sequence: u64) -> Result<(), Violation> {
        if !self.was_begun(sequence) {
            return Err(Violation::UnsentAcknowledged(sequence));
        }
        self.acked = self.acked.max(sequence);
        Ok(())
    }

    /// Skips what the peer's greeting has acknowledged.
    pub(super) fn skip_acknowledged(&mut self) {
        let skipped = self
            .unposted()
            .take_while(|message| self.is_acknowledged(message.header.sequence));
        self.advance(skipped.count(), None);
    }

    /// Whether the peer has acknowledged this message on the present link.
    pub(crate) fn is_acknowledged(&self, sequence: u64) -> bool {
        sequence <= self.acked
    }

    /// Removes the oldest message if it is done with. Any operation that it still has was carried
    /// out on an earlier link.
    pub(crate) fn pop_acknowledged(&mut self) -> Option<Message<Q::Body>> {
        let oldest = self.posted().next()?;
        if !oldest.silent && !self.is_acknowledged(oldest.header.sequence) {
            return None;
        }
        let message = self.queue.pop()?;
        self.cursor -= 1;
        self.totals.pongs -= usize::from(message.header.is_pong());
        Some(message)
    }

    /// Prepares for the next link: everything is to be posted again, except the messages that
    /// are not retransmitted. Those are passed to `discarded` and removed.
    pub(crate) fn rewind(&mut self, mut discarded: impl FnMut(&mut Message<Q::Body>)) {
        (self.cursor, self.offset, self.acked) = (0, None, 0);
        self.filter(|_, message| {
            let is_discarded = message.no_retransmit || message.has_started();
            if is_discarded {
                discarded(message);
            }
            !is_discarded
        });
    }

    /// Cancels the messages that `chosen` picks, and tells `cancelled` what became of each.
    pub(crate) fn cancel(
        &mut self,
        mut chosen: impl FnMut(&Message<Q::Body>) -> bool,
        mut cancelled: impl FnMut(&mut Message<Q::Body>, Fate),
    ) {
        let (cursor, begun) = (self.cursor, self.offset.is_some());
        self.filter(|index, message| {
            let spared = index < cursor || (index == cursor && (begun || message.has_started()));
            if !chosen(message) {
                return true;
            }
            message.no_retransmit = true;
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
