// SPDX-License-Identifier: GPL-2.0

//! What outlives links: queued messages, sequence numbers, congestion maps and delivery.
//!
//! This layer knows no transport and no socket. A message's RDMA operation is the type parameter
//! `O`, and sockets are reached through the traits of [`delivery`] and [`message`].

#![forbid(unsafe_code)]
#![warn(clippy::missing_docs_in_private_items)]

pub(crate) mod congestion;
pub(crate) mod delivery;
pub(crate) mod message;
pub(crate) mod payload;

use crate::{
    proto::{
        self,
        control::Status,
        lifecycle::Demand,
        outbox::{
            Fate,
            Message,
            Outbox, //
        },
        sequence::ReceiveSequence, //
    },
    stats::Counter,
    sys::{
        self,
        deque::Deque, //
    }, //
};
use congestion::Map;
use kernel::prelude::*;
use message::{
    Attached,
    Body,
    Queue,
    Released, //
};

/// The part of a session that `proto` reads and advances.
pub(crate) type Protocol<O> = proto::session::Session<Queue<O>>;

/// The messages and sequence numbers of a connection.
///
/// Context: every method but [`Self::new`] runs under the connection's spinlock.
pub(crate) struct Session<O> {
    /// The generation, the outbox and the receive sequence.
    protocol: Protocol<O>,
    /// The peer's congested ports. The map comes with the first link, so an absent peer costs none.
    peer_map: Option<Map>,
}

impl<O: Attached> Session<O> {
    /// Starts a session with a new generation. It allocates nothing.
    pub(crate) fn new() -> Self {
        Self {
            protocol: Protocol::new(sys::random(), Deque::new()),
            peer_map: None,
        }
    }

    /// What a link plans its frames from.
    #[inline]
    pub(crate) fn protocol(&self) -> &Protocol<O> {
        &self.protocol
    }

    /// What a link advances when it has sent a frame.
    #[inline]
    pub(crate) fn protocol_mut(&mut self) -> &mut Protocol<O> {
        &mut self.protocol
    }

    /// What a received frame changes. It is `None` before [`Self::provide_peer_map`].
    #[inline]
    pub(crate) fn receiving(&mut self) -> Option<(&mut Protocol<O>, &mut Map)> {
        Some((&mut self.protocol, self.peer_map.as_mut()?))
    }

    /// The messages that the peer has not acknowledged.
    #[inline]
    pub(crate) fn outbox(&self) -> &Outbox<Queue<O>> {
        &self.protocol.outbox
    }

    /// How far the peer's messages have been delivered.
    pub(crate) fn receive_sequence(&self) -> ReceiveSequence {
        self.protocol.receive_sequence
    }

    /// Goes on from where an evicted session stopped receiving. It precedes the first link.
    pub(crate) fn resume(&mut self, sequence: ReceiveSequence) {
        self.protocol.receive_sequence = sequence;
    }

    /// The peer's congested ports, once there has been a link to report them.
    #[inline]
    pub(crate) fn peer_map(&self) -> Option<&Map> {
        self.peer_map.as_ref()
    }

    /// Supplies an empty map for the peer's ports, unless there is one. A link needs it.
    pub(crate) fn provide_peer_map(&mut self, map: Map) {
        self.peer_map.get_or_insert(map);
    }

    /// Whether anything waits for a link.
    pub(crate) fn demand(&self) -> Demand {
        self.protocol.demand(self.peer_map())
    }

    /// Numbers a message and queues it. On an error nothing is released or reported.
    #[inline]
    pub(crate) fn queue(&mut self, message: Message<Body<O>>) -> Result {
        self.protocol.outbox.push(message).map_err(|_| ENOMEM)
    }

    /// Numbers a message that is delivered without being queued.
    pub(crate) fn take_sequence(&mut self) -> u64 {
        self.protocol.outbox.take_sequence()
    }

    /// Frees the messages that have been acknowledged, and returns their number.
    #[inline]
    pub(crate) fn release_acknowledged(&mut self) -> usize {
        let (mut released, mut count) = (Released::default(), 0);
        while let Some(mut message) = self.protocol.outbox.pop_acknowledged() {
            // The acknowledgement proves an operation that an earlier link could not see through.
            released.finish(&mut message, Status::Success);
            count += 1;
        }
        Counter::SendDropAcked.add(count);
        count
    }

    /// Whether the message that is next to be sent has another behind it, not a probe, with the
    /// same sender and port.
    pub(crate) fn is_current_followed(&self) -> bool {
        let mut unposted = self.outbox().unposted();
        unposted.next().is_some_and(|current| {
            unposted.any(|later| !later.header.is_probe() && later.body.has_ends_of(&current.body))
        })
    }

    /// Gives up the message that is next to be sent, and has `end` report its operations.
    pub(crate) fn fail_current(&mut self, end: impl FnOnce(O)) {
        if let Some(message) = self.protocol.outbox.skip_current() {
            Released::default().add(message);
            if let Some(operation) = message.body.take_operation() {
                end(operation);
            }
        }
        self.release_acknowledged();
    }

    /// Readies the outbox for the next link, and discards what is not retransmitted.
    pub(crate) fn rewind(&mut self) {
        let mut released = Released::default();
        let discard = |message: &mut _| released.finish(message, Status::Dropped);
        self.protocol.outbox.rewind(discard);
    }

    /// Cancels the messages that `chosen` picks, and returns their room to their senders.
    pub(crate) fn cancel(&mut self, chosen: impl FnMut(&Message<Body<O>>) -> bool) {
        let mut released = Released::default();
        self.protocol
            .outbox
            .cancel(chosen, |message, fate| match fate {
                Fate::Removed => released.finish(message, Status::Cancelled),
                Fate::SentOnce => released.add(message),
            });
    }
}
