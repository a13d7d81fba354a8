// SPDX-License-Identifier: GPL-2.0

//! A queued message, and giving back the room that it took.

use super::{
    backlog::{
        Backlog,
        Place, //
    },
    payload::{
        FragCache,
        Payload,
        SMALL, //
    }, //
};
use crate::{
    proto::{
        allowance::Allowance,
        control::Status,
        outbox::{
            self,
            Key,
            Message,
            Outbox, //
        },
        quota::Usage,
        wire::native::{
            parse_plain_record,
            plain_records,
            RECORD_LEN, //
        },
        Header, //
    },
    sys::{
        self,
        bytes::{
            Appender,
            Slice,
            Span, //
        },
        clock::CoarseInstant,
        list::List,
        user_bytes::UserBytes, //
    }, //
};
use core::ops::Range;
use kernel::sync::Arc;

/// The operations that a transport carries out ahead of a message.
pub(crate) trait Attached {
    /// Ends them all with `status`.
    ///
    /// Context: process or bottom half, also under a connection's spinlock.
    fn end(self, status: Status);

    /// Puts those of a `later` message behind these, so that all can be ended in order.
    fn append(&mut self, later: Self);
}

/// What is kept with a queued message. The default is empty, and has no sender.
pub(crate) struct Body<O> {
    /// The bytes to send.
    payload: Payload,
    /// Its place among the messages of its socket, until it is released.
    place: Option<Place>,
    /// The operations that the present link has not started.
    operation: Option<O>,
    /// When its sender queued it. Those that are coalesced with it count as being as old.
    queued: CoarseInstant,
    /// The port that the sender named, which the probe of a silent write does not carry.
    port: u16,
    /// The bytes of `payload` that come before the message's own: its record header, or none.
    skipped: u8,
}

impl<O> Default for Body<O> {
    fn default() -> Self {
        Self {
            payload: Payload::default(),
            place: None,
            operation: None,
            queued: CoarseInstant::default(),
            port: 0,
            skipped: 0,
        }
    }
}

impl<O> Body<O> {
    /// The body of a message for `port`, whose room has been reserved in `backlog`.
    #[inline(always)]
    pub(crate) fn new(payload: Payload, backlog: Arc<Backlog>, port: u16) -> Self {
        Self {
            payload,
            place: Some(Place::new(backlog)),
            operation: None,
            queued: CoarseInstant::now(),
            port,
            skipped: 0,
        }
    }

    /// The body of a message that the module itself sends.
    pub(crate) fn without_sender(payload: Payload) -> Self {
        Self {
            payload,
            ..Self::default()
        }
    }

    /// Like [`Self::new`], for a payload that lies behind its record header. A run of those goes
    /// into a frame as it is.
    #[inline(always)]
    pub(crate) fn in_record(record: Slice, backlog: Arc<Backlog>, port: u16) -> Self {
        Self {
            skipped: RECORD_LEN as u8,
            ..Self::new(record.into(), backlog, port)
        }
    }

    /// Takes on the record that is pending in `block`, if that is of `backlog` too and lies right
    /// behind its own. Returns whether it did.
    #[inline(always)]
    pub(super) fn append(&mut self, block: &mut Appender, backlog: &Backlog) -> bool {
        let is_own = self.place.as_ref().is_some_and(|own| own.is_in(backlog));
        match &mut self.payload {
            Payload::One([records]) if is_own && self.skipped > 0 => block.extend(records),
            _ => false,
        }
    }

    /// The header and the body of the records behind a payload of `len` bytes.
    pub(super) fn rest(&self, len: usize) -> Option<(Header, Self)> {
        let rest = self
            .payload
            .slices()
            .first()?
            .span(RECORD_LEN + len..usize::MAX);
        let header = parse_plain_record(rest.bytes())?;
        let body = Self {
            place: self.place.as_ref().map(Place::beside),
            payload: Slice::from(rest).into(),
            operation: None,
            queued: self.queued,
            port: header.dest_port,
            skipped: self.skipped,
        };
        Some((header, body))
    }

    /// Lets go of those records.
    pub(super) fn truncate(&mut self, len: usize) {
        if let Payload::One([records]) = &mut self.payload {
            records.truncate(RECORD_LEN + len);
        }
    }

    /// The record header and the next `len` bytes, if they lie together.
    #[inline(always)]
    pub(crate) fn record(&self, len: usize) -> Option<Span<'_>> {
        match &self.payload {
            Payload::One([record]) if self.skipped > 0 => Some(record.span(0..RECORD_LEN + len)),
            _ => None,
        }
    }

    /// The payload of a zero-copy send, in which [`Self::visit`] finds nothing.
    #[inline(always)]
    pub(crate) fn user_bytes(&self) -> Option<&UserBytes> {
        match &self.payload {
            Payload::Pinned(pinned) => Some(&pinned.bytes),
            _ => None,
        }
    }

    /// Calls `visit` with each stretch of the payload that `range` covers.
    #[inline]
    pub(crate) fn visit<'a, E>(
        &'a self,
        range: Range<usize>,
        visit: impl FnMut(Span<'a>) -> Result<(), E>,
    ) -> Result<(), E> {
        let skipped = usize::from(self.skipped);
        self.payload
            .visit(range.start + skipped..range.end + skipped, visit)
    }

    /// Moves a small payload to `cache`, if there is memory for that.
    pub(super) fn move_to(&mut self, cache: &mut FragCache) {
        if let Payload::One([slice]) = &mut self.payload {
            if slice.len() < SMALL {
                if let Ok(copy) = cache.copy_with(slice, sys::atomic_charged()) {
                    *slice = copy;
                }
            }
        }
    }

    /// Takes the bytes, for a delivery that needs no retransmission. They are in no record.
    pub(crate) fn take_payload(&mut self) -> Payload {
        core::mem::take(&mut self.payload)
    }

    /// Gives back the room of a message of `len` bytes that was delivered without being queued.
    pub(crate) fn release(self, len: usize) {
        if let Some(place) = self.place {
            place.into_backlog().release(Usage::message(len));
        }
    }

    /// The operations that have yet to be started.
    pub(crate) fn operation(&self) -> Option<&O> {
        self.operation.as_ref()
    }

    /// Sets the operations that precede the message.
    pub(crate) fn set_operation(&mut self, operation: Option<O>) {
        self.operation = operation;
    }

    /// Hands the operations to whoever will start or end them.
    pub(crate) fn take_operation(&mut self) -> Option<O> {
        self.operation.take()
    }

    /// Whether it counts against a send buffer. A pong and a cancelled message do not.
    pub(crate) fn has_sender(&self) -> bool {
        self.place.is_some()
    }

    /// When its sender queued it.
    pub(crate) fn queued(&self) -> CoarseInstant {
        self.queued
    }

    /// The port that its sender named.
    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    /// Its place among the messages of its socket.
    pub(super) fn place(&self) -> Option<&Place> {
        self.place.as_ref()
    }

    /// As [`Self::place`], to change it.
    #[inline(always)]
    pub(super) fn place_mut(&mut self) -> Option<&mut Place> {
        self.place.as_mut()
    }
}

/// The headers of the messages that are coalesced with `message`.
#[inline(always)]
pub(crate) fn coalesced<O>(message: &Message<Body<O>>) -> impl Iterator<Item = Header> + '_ {
    let records = message.body.record(message.size()).map(Span::bytes);
    let others = records.and_then(|all| all.get(RECORD_LEN + message.header.size()..));
    plain_records(others.unwrap_or_default())
}

/// Gives back the room of messages: to the allowance at once, and to their send buffers in one call
/// for each run of a backlog's messages, the last when it is dropped.
pub(super) struct Released<'a> {
    /// That of their connection.
    allowance: &'a mut Allowance,
    /// The present run.
    run: Option<(Arc<Backlog>, Usage)>,
}

impl<'a> Released<'a> {
    /// No messages.
    #[inline(always)]
    pub(super) fn new(allowance: &'a mut Allowance) -> Self {
        Self {
            allowance,
            run: None,
        }
    }

    /// Gives back the allowance of `message` and of those coalesced with it, and returns their sum.
    #[inline(always)]
    fn release_allowance<O>(&mut self, message: &Message<Body<O>>) -> Usage {
        let mut sum = Usage::message(message.header.size());
        self.allowance.release(message.body.port, sum.memory());
        if message.coalesced.count > 0 {
            for header in coalesced(message) {
                let usage = Usage::message(header.size());
                self.allowance.release(header.dest_port, usage.memory());
                sum.add(usage);
            }
        }
        sum
    }

    /// Parts messages from their sender.
    #[inline(always)]
    fn add<O>(&mut self, outbox: &mut Outbox<Queue<O>>, place: Place, usage: Usage) {
        let backlog = place.unlink(outbox);
        match &mut self.run {
            Some((last, sum)) if Arc::ptr_eq(last, &backlog) => sum.add(usage),
            _ => {
                self.end_run();
                self.run = Some((backlog, usage));
            }
        }
    }

    /// Adds a message that stays in `outbox`. A second call for the same message does nothing.
    pub(super) fn detach<O>(&mut self, outbox: &mut Outbox<Queue<O>>, key: Key) -> Option<()> {
        let place = outbox.body_mut(key)?.place.take()?;
        let usage = self.release_allowance(outbox.get(key)?);
        self.add(outbox, place, usage);
        Some(())
    }

    /// Adds a message that has left `outbox`, and ends any operation of its with `status`.
    #[inline(always)]
    pub(super) fn finish<O: Attached>(
        &mut self,
        outbox: &mut Outbox<Queue<O>>,
        mut message: Message<Body<O>>,
        status: Status,
    ) {
        if let Some(place) = message.body.place.take() {
            let usage = self.release_allowance(&message);
            self.add(outbox, place, usage);
        }
        if let Some(operation) = message.body.operation {
            operation.end(status);
        }
    }

    /// Tells the sender of the present run.
    #[inline(always)]
    fn end_run(&mut self) {
        if let Some((backlog, usage)) = self.run.take() {
            backlog.release(usage);
        }
    }
}

impl Drop for Released<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.end_run();
    }
}

/// The storage of an outbox. Its keys have 32 bits.
pub(crate) type Queue<O> = List<Message<Body<O>>>;

impl<O> outbox::Queue for Queue<O> {
    type Body = Body<O>;

    #[inline(always)]
    fn front(&self) -> Option<Key> {
        self.front().map(Key::from)
    }

    #[inline(always)]
    fn back(&self) -> Option<Key> {
        self.back().map(Key::from)
    }

    #[inline(always)]
    fn get(&self, key: Key) -> Option<(&Message<Body<O>>, Option<Key>)> {
        let (message, next) = self.get(key as u32)?;
        Some((message, next.map(Key::from)))
    }

    #[inline(always)]
    fn get_mut(&mut self, key: Key) -> Option<&mut Message<Body<O>>> {
        self.get_mut(key as u32)
    }

    #[inline(always)]
    fn push(&mut self, message: Message<Body<O>>) -> Result<Key, Message<Body<O>>> {
        self.push(message).map(Key::from)
    }

    fn insert_after(&mut self, key: Key, message: Message<Body<O>>) -> Option<Key> {
        self.insert_after(key as u32, message).map(Key::from)
    }

    #[inline(always)]
    fn remove(&mut self, key: Key) -> Option<Message<Body<O>>> {
        self.remove(key as u32)
    }

    fn trim(&mut self) {
        self.trim();
    }
}
