// SPDX-License-Identifier: GPL-2.0

//! The messages of a connection that the peer has not acknowledged: what to post next, what to
//! resend after a drop, and what a cancellation takes away.

use super::{
    control::{
        Cookie,
        Flags,
        Requests, //
    },
    region::touched_key,
    wire::native::{
        record_len,
        MIN_CONTINUATION,
        RECORD_LEN, //
    },
    Header,
    Violation, //
};

/// Pongs that may wait for a peer that pings and does not acknowledge.
const MAX_PONGS: usize = 4096;

/// The most bytes of records that are coalesced. So many fit any frame, so an entry that is partly
/// posted is too long to be joined.
const MAX_COALESCED: usize = MIN_CONTINUATION;

/// Finds a message in its [`Queue`], for as long as it is there.
pub(crate) type Key = u64;

/// An ordered store, supplied by the caller because it allocates. No method walks it.
pub(crate) trait Queue {
    /// What the caller keeps with each message.
    type Body;

    /// The oldest message.
    fn front(&self) -> Option<Key>;
    /// The newest.
    fn back(&self) -> Option<Key>;
    /// A message, and the one behind it.
    fn get(&self, key: Key) -> Option<(&Message<Self::Body>, Option<Key>)>;
    /// A message, for changing it.
    fn get_mut(&mut self, key: Key) -> Option<&mut Message<Self::Body>>;
    /// Adds a message at the back, or gives it back if there is no memory for it.
    fn push(&mut self, message: Message<Self::Body>) -> Result<Key, Message<Self::Body>>;
    /// Adds a message behind the one that has `key`, if there is memory for it.
    fn insert_after(&mut self, key: Key, message: Message<Self::Body>) -> Option<Key>;
    /// Takes a message out.
    fn remove(&mut self, key: Key) -> Option<Message<Self::Body>>;
    /// Frees memory that it keeps for bursts.
    fn trim(&mut self) {}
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

/// Later messages that have been coalesced with a message, and have no entry of their own.
///
/// They have the next sequence numbers, and lie behind its payload as native records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Coalesced {
    /// Their number.
    pub(crate) count: u16,
    /// The length of their records.
    pub(crate) bytes: u16,
}

/// A queued message.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Message<B> {
    /// What travels with it.
    pub(crate) header: Header,
    /// What the caller keeps with it, such as its payload.
    pub(crate) body: B,
    /// The messages that share its entry.
    pub(crate) coalesced: Coalesced,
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
    #[inline(always)]
    pub(crate) fn new(header: Header, body: B) -> Self {
        Self {
            header,
            body,
            coalesced: Coalesced::default(),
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

    /// A silent message whose operation registers or invalidates a region. The region holds its
    /// device, so the message must not wait for a link that may never come.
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
        let Some(first) = requests.targets().next() else {
            return;
        };
        let key = first.cookie.key();
        self.operation = Operation::Waiting;
        self.wants_ack = true;
        let is_silent = requests.targets().all(|t| t.flags.has(Flags::SILENT));
        let is_delivered = !is_silent || self.header.len > 0;
        let uses_up = is_delivered && requests.transfer.is_some();
        self.header.used_key = Some(if uses_up { key } else { touched_key(key) });
        if !is_delivered {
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

    /// The messages that it stands for, which includes itself.
    #[inline(always)]
    pub(crate) fn count(&self) -> usize {
        1 + usize::from(self.coalesced.count)
    }

    /// The sequence number of the last of them.
    #[inline(always)]
    pub(super) fn last_sequence(&self) -> u64 {
        self.header.sequence + u64::from(self.coalesced.count)
    }

    /// The bytes that follow its record header: its payload, and the records of the others.
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.header.size() + usize::from(self.coalesced.bytes)
    }

    #[inline(always)]
    fn record_size(&self) -> usize {
        record_len(&self.header) + self.size()
    }
}

/// Sums over the queue, kept up to date so that no decision has to walk it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Totals {
    /// The entries.
    messages: usize,
    /// Those before the cursor.
    posted: usize,
    /// The messages that are coalesced with any.
    coalesced: usize,
    /// Those that are with one from the cursor on.
    unposted_coalesced: usize,
    /// The size, as native records, of all from the cursor on.
    unposted_bytes: usize,
    /// How many of them have an operation.
    unposted_operations: usize,
    pongs: usize,
    not_retransmitted: usize,
}

impl Totals {
    #[inline(always)]
    fn add_unposted<B>(&mut self, message: &Message<B>) {
        self.unposted_coalesced += usize::from(message.coalesced.count);
        self.unposted_bytes += message.record_size();
        self.unposted_operations += usize::from(message.operation != Operation::None);
    }

    #[inline(always)]
    fn remove_unposted<B>(&mut self, message: &Message<B>) {
        self.unposted_coalesced -= usize::from(message.coalesced.count);
        self.unposted_bytes -= message.record_size();
        self.unposted_operations -= usize::from(message.operation != Operation::None);
    }
}

/// The send queue of a connection, with the present link's place in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Outbox<Q> {
    queue: Q,
    next_sequence: u64,
    /// The first message that the present link has not posted in full.
    cursor: Option<Key>,
    /// How much of its payload is posted, once its header is.
    offset: Option<usize>,
    /// Where [`Self::resume`] goes on looking.
    resumed: Option<Key>,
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
            cursor: None,
            offset: None,
            resumed: None,
            highest_begun: 0,
            acked: 0,
            totals: Totals::default(),
        }
    }

    /// Whether no message is queued, posted or not.
    pub(crate) fn is_empty(&self) -> bool {
        self.totals.messages == 0
    }

    /// The numbers of [`Self::unposted`] and of [`Self::posted`] messages, with those coalesced.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let totals = &self.totals;
        (
            totals.messages - totals.posted + totals.unposted_coalesced,
            totals.posted + totals.coalesced - totals.unposted_coalesced,
        )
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

    /// See [`Queue::trim`].
    pub(crate) fn trim(&mut self) {
        self.queue.trim();
    }

    /// Numbers a message and queues it.
    #[inline(always)]
    pub(crate) fn push(&mut self, mut message: Message<Q::Body>) -> Result<Key, Message<Q::Body>> {
        message.header.sequence = self.take_sequence();
        let (is_pong, no_retransmit) = (message.header.is_pong(), message.no_retransmit);
        let (size, operation) = (message.record_size(), message.operation);
        let key = self.queue.push(message)?;
        let totals = &mut self.totals;
        totals.messages += 1;
        totals.pongs += usize::from(is_pong);
        totals.not_retransmitted += usize::from(no_retransmit);
        totals.unposted_bytes += size;
        totals.unposted_operations += usize::from(operation != Operation::None);
        self.cursor.get_or_insert(key);
        Ok(key)
    }

    /// Numbers a plain message of `len` bytes and queues it in the newest entry, if that waits
    /// anyway and `append` can put the record behind its bytes. Returns whether it did.
    #[inline(always)]
    pub(crate) fn coalesce(
        &mut self,
        len: usize,
        wants_ack: bool,
        append: impl FnOnce(&mut Q::Body) -> bool,
    ) -> bool {
        let back = self.cursor.and(self.queue.back());
        let Some(newest) = back.and_then(|key| self.queue.get_mut(key)) else {
            return false;
        };
        let size = RECORD_LEN + len;
        if RECORD_LEN + newest.size() + size > MAX_COALESCED
            || newest.last_sequence() + 1 != self.next_sequence
            || newest.operation != Operation::None
            || !append(&mut newest.body)
        {
            return false;
        }
        newest.coalesced.count += 1;
        newest.coalesced.bytes += size as u16;
        newest.wants_ack |= wants_ack;
        self.next_sequence += 1;
        self.totals.coalesced += 1;
        self.totals.unposted_coalesced += 1;
        self.totals.unposted_bytes += size;
        true
    }

    /// The current message, if others are coalesced with it that the link cannot send along: it
    /// `takes_one` to a frame, or the peer has some of them already.
    #[inline(always)]
    pub(super) fn current_to_split(&self, takes_one: bool) -> Option<Key> {
        let key = self.cursor.filter(|_| self.totals.unposted_coalesced > 0)?;
        let message = self.get(key)?;
        let is_apart = takes_one || self.is_acknowledged(message.header.sequence);
        (message.coalesced.count > 0 && is_apart).then_some(key)
    }

    /// Gives the messages that are coalesced with the one that has `key` an entry of their own, and
    /// returns its key. `rest` gives the header of the first of them, and their body.
    ///
    /// Without memory it changes nothing, and returns `None`.
    pub(crate) fn split(
        &mut self,
        key: Key,
        rest: impl FnOnce(&Message<Q::Body>) -> Option<(Header, Q::Body)>,
    ) -> Option<Key> {
        let first = self.get(key).filter(|first| first.coalesced.count > 0)?;
        let is_posted = self.is_posted(first);
        let (header, body) = rest(first)?;
        let message = Message {
            coalesced: Coalesced {
                count: first.coalesced.count - 1,
                bytes: first.coalesced.bytes - (RECORD_LEN + header.size()) as u16,
            },
            wants_ack: first.wants_ack,
            no_retransmit: first.no_retransmit,
            ..Message::new(header, body)
        };
        let no_retransmit = message.no_retransmit;
        let new = self.queue.insert_after(key, message)?;
        let first = self.queue.get_mut(key)?;
        (first.coalesced, first.wants_ack) = (Coalesced::default(), false);
        let totals = &mut self.totals;
        totals.messages += 1;
        totals.posted += usize::from(is_posted);
        totals.not_retransmitted += usize::from(no_retransmit);
        totals.coalesced -= 1;
        totals.unposted_coalesced -= usize::from(!is_posted);
        if self.cursor == Some(key) {
            self.skip_acknowledged();
        }
        Some(new)
    }

    /// Whether the present link has posted `message` in full.
    fn is_posted(&self, message: &Message<Q::Body>) -> bool {
        self.current()
            .is_none_or(|current| current.header.sequence > message.header.sequence)
    }

    /// Takes out a message that is not at the cursor, and that no longer counts as posted or not.
    #[inline(always)]
    fn remove(&mut self, key: Key) -> Option<Message<Q::Body>> {
        let message = self.queue.remove(key)?;
        self.totals.messages -= 1;
        self.totals.coalesced -= usize::from(message.coalesced.count);
        self.totals.pongs -= usize::from(message.header.is_pong());
        self.totals.not_retransmitted -= usize::from(message.no_retransmit);
        Some(message)
    }

    /// Takes out a message that is not posted.
    fn remove_unposted(&mut self, key: Key) -> Option<Message<Q::Body>> {
        let (message, next) = self.queue.get(key)?;
        self.totals.remove_unposted(message);
        if self.cursor == Some(key) {
            self.cursor = next;
        }
        self.remove(key)
    }

    /// The message that has `key`.
    #[inline(always)]
    pub(crate) fn get(&self, key: Key) -> Option<&Message<Q::Body>> {
        Some(self.queue.get(key)?.0)
    }

    /// Its body, for changing it.
    #[inline(always)]
    pub(crate) fn body_mut(&mut self, key: Key) -> Option<&mut Q::Body> {
        Some(&mut self.queue.get_mut(key)?.body)
    }

    /// The messages from the one with the key `next` on.
    #[inline(always)]
    fn iter_from(&self, mut next: Option<Key>) -> impl Iterator<Item = &Message<Q::Body>> {
        core::iter::from_fn(move || {
            let message;
            (message, next) = self.queue.get(next?)?;
            Some(message)
        })
    }

    /// Whether another ping may be answered.
    pub(super) fn has_room_for_pong(&self) -> bool {
        self.totals.pongs < MAX_PONGS
    }

    /// The messages that are posted and wait for an acknowledgement.
    pub(crate) fn posted(&self) -> impl Iterator<Item = &Message<Q::Body>> {
        self.iter_from(self.queue.front()).take(self.totals.posted)
    }

    /// Whether a posted message waits for its acknowledgement.
    pub(crate) fn has_posted(&self) -> bool {
        self.totals.posted > 0
    }

    /// The messages that are still to be posted, in whole or in part.
    #[inline(always)]
    pub(crate) fn unposted(&self) -> impl Iterator<Item = &Message<Q::Body>> {
        self.iter_from(self.cursor)
    }

    /// The first message that is not posted in full.
    #[inline(always)]
    pub(crate) fn current(&self) -> Option<&Message<Q::Body>> {
        self.get(self.cursor?)
    }

    /// The body of [`Self::current`].
    pub(crate) fn current_body(&mut self) -> Option<&mut Q::Body> {
        self.body_mut(self.cursor?)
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
            let Some((message, next)) = self.cursor.and_then(|key| self.queue.get(key)) else {
                break;
            };
            self.highest_begun = self.highest_begun.max(message.last_sequence());
            self.totals.remove_unposted(message);
            self.totals.posted += 1;
            self.cursor = next;
        }
        self.offset = offset;
        if let (Some(message), Some(_)) = (self.current(), offset) {
            self.highest_begun = self.highest_begun.max(message.header.sequence);
        }
    }

    /// Records that the current message's operation has been started, or posted in full. From here
    /// on the message is sent on no other link, unless it is resumed.
    pub(super) fn advance_operation(&mut self, to: Operation) {
        let Some(message) = self.cursor.and_then(|key| self.queue.get_mut(key)) else {
            return;
        };
        message.operation = to;
        if to == Operation::Posted && message.silent {
            self.advance(1, None);
        }
    }

    /// Moves past the current message without sending it, because its operation has failed. It
    /// stays for [`Self::pop_acknowledged`].
    pub(crate) fn skip_current(&mut self) -> Option<Key> {
        let key = self.cursor?;
        self.queue.get_mut(key)?.silent = true;
        self.advance_operation(Operation::Posted);
        Some(key)
    }

    /// Has the next link take up the message with this number, whose operations the last link
    /// began. Returns its body, unless it has been cancelled. The calls come in the order of the
    /// messages, and [`Self::rewind`] follows them.
    pub(crate) fn resume(&mut self, sequence: u64) -> Option<&mut Q::Body> {
        let mut key = self.resumed.or(self.queue.front())?;
        loop {
            match self.queue.get(key)? {
                (message, next) if message.header.sequence < sequence => key = next?,
                _ => break,
            }
        }
        self.resumed = Some(key);
        let message = self.queue.get_mut(key)?;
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
    #[cold]
    pub(super) fn skip_acknowledged(&mut self) {
        let skipped = self
            .unposted()
            .take_while(|message| self.is_acknowledged(message.last_sequence()));
        self.advance(skipped.count(), None);
    }

    /// Whether the peer has acknowledged this message on the present link.
    pub(crate) fn is_acknowledged(&self, sequence: u64) -> bool {
        sequence <= self.acked
    }

    /// Removes the oldest message if it is done with. Any operation that it still has was carried
    /// out on an earlier link.
    #[inline(always)]
    pub(crate) fn pop_acknowledged(&mut self) -> Option<Message<Q::Body>> {
        let key = self.queue.front().filter(|_| self.has_posted())?;
        let oldest = self.get(key)?;
        if !oldest.silent && !self.is_acknowledged(oldest.last_sequence()) {
            return None;
        }
        self.remove(key).inspect(|_| self.totals.posted -= 1)
    }

    /// Prepares for the next link: everything is to be posted again, except the messages that
    /// are not retransmitted. Those are removed, and passed to `discarded`.
    ///
    /// It follows every failed attempt too, so it does not walk what no link has come to.
    pub(crate) fn rewind(&mut self, mut discarded: impl FnMut(&mut Self, Message<Q::Body>)) {
        let posted = core::mem::take(&mut self.totals.posted);
        self.cursor = self.queue.front();
        (self.offset, self.resumed, self.acked) = (None, None, 0);
        let (mut index, mut next) = (0, self.cursor);
        while let Some(key) = next.filter(|_| index <= posted || self.totals.not_retransmitted > 0)
        {
            let Some((message, behind)) = self.queue.get(key) else {
                break;
            };
            if index < posted {
                self.totals.add_unposted(message);
            }
            if message.no_retransmit || message.has_started() {
                if let Some(message) = self.remove_unposted(key) {
                    discarded(self, message);
                }
            }
            (index, next) = (index + 1, behind);
        }
    }

    /// Removes the oldest message, of an outbox that no link has used since [`Self::rewind`].
    pub(crate) fn discard_oldest(&mut self) -> Option<Message<Q::Body>> {
        self.remove_unposted(self.cursor?)
    }

    /// Cancels a message with those that are coalesced with it, and returns it if it has not begun
    /// to leave. Any other goes on, but only on the present link.
    pub(crate) fn cancel(&mut self, key: Key) -> Option<Message<Q::Body>> {
        let message = self.get(key)?;
        let is_leaving = match self.cursor == Some(key) {
            true => self.offset.is_some() || message.has_started(),
            false => self.is_posted(message),
        };
        if !is_leaving {
            return self.remove_unposted(key);
        }
        let message = self.queue.get_mut(key)?;
        self.totals.not_retransmitted += usize::from(!message.no_retransmit);
        message.no_retransmit = true;
        None
    }
}
