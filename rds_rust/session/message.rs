// SPDX-License-Identifier: GPL-2.0

//! A queued message, and the send buffer that it counts against.

use super::payload::Payload;
use crate::{
    proto::{
        control::Status,
        outbox::{
            self,
            Message, //
        },
        quota::Usage, //
    },
    sys::deque::Deque, //
};
use kernel::sync::Arc;

/// A send buffer, which can outlast its socket.
pub(crate) trait Sender: Send + Sync {
    /// Takes back the room of messages that were acknowledged, cancelled or discarded.
    ///
    /// Context: any but a hard interrupt, usually under a connection's spinlock.
    fn released(&self, usage: Usage);

    /// Whether its socket has closed, and its messages are to be given up.
    ///
    /// Context: any.
    fn has_expired(&self) -> bool;
}

/// The operations that a transport carries out ahead of a message.
pub(crate) trait Attached {
    /// Ends them all with `status`.
    ///
    /// Context: under a connection's spinlock.
    fn end(self, status: Status);
}

/// What is kept with a queued message. The default is empty, and has no sender.
pub(crate) struct Body<O> {
    /// The bytes to send.
    payload: Payload,
    /// Whose send buffer it counts against, until it is released.
    sender: Option<Arc<dyn Sender>>,
    /// The operations that the present link has not started.
    operation: Option<O>,
    /// The port that the sender named, which the probe of a silent write does not carry.
    port: u16,
}

impl<O> Default for Body<O> {
    fn default() -> Self {
        Self {
            payload: Payload::default(),
            sender: None,
            operation: None,
            port: 0,
        }
    }
}

impl<O> Body<O> {
    /// The body of a message for `port`, whose room `sender` has reserved.
    #[inline]
    pub(crate) fn new(payload: Payload, sender: Arc<dyn Sender>, port: u16) -> Self {
        Self {
            payload,
            sender: Some(sender),
            operation: None,
            port,
        }
    }

    /// The bytes to send.
    #[inline]
    pub(crate) fn payload(&self) -> &Payload {
        &self.payload
    }

    /// Takes the bytes, for a delivery that needs no retransmission.
    pub(crate) fn take_payload(&mut self) -> Payload {
        core::mem::take(&mut self.payload)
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
        self.sender.is_some()
    }

    /// The port that its sender named.
    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    /// Whether [`Sender::has_expired`].
    pub(crate) fn has_expired(&self) -> bool {
        self.sender.as_ref().is_some_and(|own| own.has_expired())
    }

    /// Whether it has the same sender and port as `other`.
    pub(super) fn has_ends_of(&self, other: &Self) -> bool {
        let sender = other.sender.as_deref();
        sender.is_some_and(|sender| self.is_from(sender, Some(other.port)))
    }

    /// Whether `sender` queued it, and for `port` if one is given.
    pub(crate) fn is_from(&self, sender: &dyn Sender, port: Option<u16>) -> bool {
        self.sender.as_ref().is_some_and(|own| is_same(own, sender))
            && port.is_none_or(|port| port == self.port)
    }
}

/// Returns send-buffer space when it is dropped, in one call for each run of a sender's messages.
#[derive(Default)]
pub(crate) struct Released(Option<(Arc<dyn Sender>, Usage)>);

impl Released {
    /// Parts a message from its sender. A second call for the same message does nothing.
    #[inline]
    pub(crate) fn add<O>(&mut self, message: &mut Message<Body<O>>) {
        let Some(sender) = message.body.sender.take() else {
            return;
        };
        let usage = Usage::message(message.header.size());
        match &mut self.0 {
            Some((last, sum)) if is_same(last, &*sender) => sum.add(usage),
            _ => *self = Self(Some((sender, usage))),
        }
    }

    /// Adds a message that will be sent no more, and ends any operation of its with `status`.
    #[inline]
    pub(super) fn finish<O: Attached>(&mut self, message: &mut Message<Body<O>>, status: Status) {
        self.add(message);
        if let Some(operation) = message.body.take_operation() {
            operation.end(status);
        }
    }
}

impl Drop for Released {
    fn drop(&mut self) {
        if let Some((sender, usage)) = &self.0 {
            sender.released(*usage);
        }
    }
}

/// Compares addresses alone, since one type may have several vtables.
fn is_same(one: &Arc<dyn Sender>, other: &dyn Sender) -> bool {
    core::ptr::addr_eq(&raw const **one, other)
}

/// The storage of an outbox.
pub(crate) type Queue<O> = Deque<Message<Body<O>>>;

impl<O> outbox::Queue for Queue<O> {
    type Body = Body<O>;

    fn len(&self) -> usize {
        self.len()
    }

    #[inline]
    fn get(&self, index: usize) -> Option<&Message<Body<O>>> {
        self.get(index)
    }

    fn get_mut(&mut self, index: usize) -> Option<&mut Message<Body<O>>> {
        self.get_mut(index)
    }

    #[inline]
    fn push(&mut self, message: Message<Body<O>>) -> Result<(), Message<Body<O>>> {
        self.push(message)
    }

    #[inline]
    fn pop(&mut self) -> Option<Message<Body<O>>> {
        self.pop()
    }

    fn retain(&mut self, keep: impl FnMut(&mut Message<Body<O>>) -> bool) {
        self.retain(keep);
    }
}
