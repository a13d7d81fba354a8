// SPDX-License-Identifier: GPL-2.0

//! What outlives links: queued messages, sequence numbers, congestion maps and delivery.
//!
//! This layer knows no transport and no socket. A message's RDMA operation is the type parameter
//! `O`, and sockets are reached through the traits of [`delivery`] and [`backlog`].

#![forbid(unsafe_code)]
#![warn(clippy::missing_docs_in_private_items)]

pub(crate) mod backlog;
pub(crate) mod congestion;
pub(crate) mod delivery;
pub(crate) mod message;
pub(crate) mod overflow;
pub(crate) mod payload;
pub(crate) mod tally;

use crate::{
    proto::{
        self,
        control::Status,
        lifecycle::Demand,
        outbox::{
            Key,
            Message,
            Outbox, //
        },
        sequence::ReceiveSequence, //
    },
    stats::{
        Counter,
        Counters, //
    },
    sys::{
        self,
        bytes::Appender,
        list::List, //
    }, //
};
use backlog::{
    Backlog,
    Place, //
};
use congestion::{
    new_map,
    Map, //
};
use kernel::prelude::*;
use message::{
    Attached,
    Body,
    Queue,
    Released, //
};
use payload::FragCache;

/// The messages that one call of [`Session::cancel`] looks at, which bounds the time under the lock.
const CANCEL_BUDGET: usize = 64;

/// The part of a session that `proto` reads and advances.
pub(crate) type Protocol<O> = proto::session::Session<Queue<O>>;

/// The messages and sequence numbers of a connection.
///
/// Context: every method but [`Self::new`] runs under the connection's spinlock.
pub(crate) struct Session<O> {
    /// The generation, the outbox and the receive sequence.
    protocol: Protocol<O>,
    /// The peer's congested ports. The map has no memory until the peer reports any.
    peer_map: Map,
    /// That could not be had under the spinlock, so the worker supplies it with the next link.
    lacks_peer_map: bool,
    /// Those of its namespace.
    counters: Counters,
}

impl<O: Attached> Session<O> {
    /// Starts a session with a new generation. It allocates nothing.
    pub(crate) fn new(counters: Counters) -> Self {
        Self {
            protocol: Protocol::new(sys::random(), List::new()),
            peer_map: Map::new(KVec::new()),
            lacks_peer_map: false,
            counters,
        }
    }

    /// Those of its namespace.
    pub(crate) fn counters(&self) -> &Counters {
        &self.counters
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

    /// What a received frame changes. For one that may congest a port, [`Self::prepare_peer_map`]
    /// comes first.
    #[inline]
    pub(crate) fn receiving(&mut self) -> (&mut Protocol<O>, &mut Map) {
        (&mut self.protocol, &mut self.peer_map)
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

    /// The peer's congested ports.
    #[inline]
    pub(crate) fn peer_map(&self) -> &Map {
        &self.peer_map
    }

    /// Makes sure that their map has its memory.
    #[inline]
    pub(crate) fn prepare_peer_map(&mut self) -> Result {
        if self.peer_map.bytes().is_empty() {
            let map = new_map(sys::atomic()).inspect_err(|_| self.lacks_peer_map = true)?;
            self.provide_peer_map(map);
        }
        Ok(())
    }

    /// Whether that has failed, and [`Self::provide_peer_map`] has not followed.
    pub(crate) fn lacks_peer_map(&self) -> bool {
        self.lacks_peer_map
    }

    /// Supplies an empty map, in place of one that has no memory.
    pub(crate) fn provide_peer_map(&mut self, map: Map) {
        (self.peer_map, self.lacks_peer_map) = (map, false);
    }

    /// Whether anything waits for a link.
    pub(crate) fn demand(&self) -> Demand {
        self.protocol.demand(Some(&self.peer_map))
    }

    /// Numbers a message and queues it. On an error nothing is released or reported.
    #[inline(always)]
    pub(crate) fn queue(&mut self, message: Message<Body<O>>) -> Result {
        Place::push(&mut self.protocol.outbox, message)
    }

    /// Numbers the message whose record is pending in `block`, and queues it along with the newest,
    /// if that is of `backlog` too and waits. Returns whether it did.
    #[inline(always)]
    pub(crate) fn coalesce(
        &mut self,
        backlog: &Backlog,
        block: &mut Appender,
        len: usize,
        wants_ack: bool,
    ) -> bool {
        let outbox = &mut self.protocol.outbox;
        outbox.coalesce(
            len,
            wants_ack,
            #[inline(always)]
            |newest| newest.append(block, backlog),
        )
    }

    /// See [`Outbox::split`].
    pub(crate) fn split(&mut self, key: Key) -> Option<Key> {
        let outbox = &mut self.protocol.outbox;
        let len = outbox.get(key)?.header.size();
        let new = outbox.split(key, |first| first.body.rest(len))?;
        outbox.body_mut(key)?.truncate(len);
        Place::link_after(outbox, key, new);
        Some(new)
    }

    /// Gives each of the next few messages of `backlog` an entry of its own. Returns whether any is
    /// left. After `ENOMEM` the walk has to begin again.
    pub(crate) fn separate(&mut self, backlog: &Backlog) -> Result<bool> {
        let mut budget = CANCEL_BUDGET;
        while budget > 0 {
            let Some(mut key) = backlog.visit(self.outbox()) else {
                return Ok(false);
            };
            let count = self.outbox().get(key).map_or(1, Message::count);
            for _ in 1..count {
                key = self.split(key).ok_or(ENOMEM)?;
            }
            budget = budget.saturating_sub(count);
        }
        Ok(true)
    }

    /// Numbers a message that is delivered without being queued.
    pub(crate) fn take_sequence(&mut self) -> u64 {
        self.protocol.outbox.take_sequence()
    }

    /// Frees the messages that have been acknowledged, and returns their number.
    #[inline(always)]
    pub(crate) fn release_acknowledged(&mut self) -> usize {
        match self.protocol.outbox.has_posted() {
            true => self.release_posted(),
            false => 0,
        }
    }

    /// Does that for an outbox that has posted some.
    #[inline(never)]
    fn release_posted(&mut self) -> usize {
        let outbox = &mut self.protocol.outbox;
        let (mut released, mut count) = (Released::new(&mut self.protocol.allowance), 0);
        while let Some(message) = outbox.pop_acknowledged() {
            // The acknowledgement proves an operation that an earlier link could not see through.
            count += message.count();
            released.finish(outbox, message, Status::Success);
        }
        self.counters.add(Counter::SendDropAcked, count);
        count
    }

    /// Whether the message that is next to be sent has another behind it, not a probe, with the
    /// same sender and port.
    pub(crate) fn is_current_followed(&self) -> bool {
        let outbox = self.outbox();
        let newer = |message: &&Message<Body<O>>| outbox.get(message.body.place()?.newer());
        let mut own = core::iter::successors(outbox.current(), newer);
        own.next().is_some_and(|current| {
            let port = current.body.port();
            own.any(|later| {
                (!later.header.is_probe() && later.body.port() == port)
                    || message::coalesced(later).any(|header| header.dest_port == port)
            })
        })
    }

    /// Gives up the message that is next to be sent, and has `end` report its operations.
    pub(crate) fn fail_current(&mut self, end: impl FnOnce(O)) {
        let outbox = &mut self.protocol.outbox;
        if let Some(key) = outbox.skip_current() {
            Released::new(&mut self.protocol.allowance).detach(outbox, key);
            if let Some(operation) = outbox.body_mut(key).and_then(Body::take_operation) {
                end(operation);
            }
        }
        self.release_acknowledged();
    }

    /// Readies the outbox for the next link, and discards what is not retransmitted.
    pub(crate) fn rewind(&mut self) {
        let mut released = Released::new(&mut self.protocol.allowance);
        self.protocol
            .outbox
            .rewind(|outbox, message| released.finish(outbox, message, Status::Dropped));
    }

    /// Drops the next few messages of a connection that will never have a link again, and tells
    /// their senders. Returns whether any is left.
    pub(crate) fn discard(&mut self) -> bool {
        let generation = self.protocol.generation;
        let outbox = &mut self.protocol.outbox;
        let mut released = Released::new(&mut self.protocol.allowance);
        for _ in 0..CANCEL_BUDGET {
            let Some(message) = outbox.discard_oldest() else {
                return false;
            };
            if let Some(place) = message.body.place() {
                // This comes first, so that a sender who is woken for the room finds the error.
                place.report_loss(generation);
                self.counters.add(Counter::SendDropRemoved, message.count());
            }
            released.finish(outbox, message, Status::Dropped);
        }
        true
    }

    /// Starts to separate, cancel or compact messages of `backlog`, which is of this connection.
    pub(crate) fn begin_walk(&self, backlog: &Backlog) {
        backlog.begin_walk();
    }

    /// Moves the next few messages to `cache`, as far as they are small. Returns whether any is left.
    pub(crate) fn compact(&mut self, backlog: &Backlog, cache: &mut FragCache) -> bool {
        let outbox = &mut self.protocol.outbox;
        (0..CANCEL_BUDGET).all(|_| {
            let body = backlog.visit(outbox).and_then(|key| outbox.body_mut(key));
            body.map(|body| body.move_to(cache)).is_some()
        })
    }

    /// Cancels those of the next few messages that `chosen` picks, and returns their room. Their
    /// operations are put in front of those that are `to_end`. Returns whether any message is left.
    ///
    /// The newest come first. The link goes on sending between two calls, and in the other order
    /// it could send a message whose predecessor had been cancelled.
    ///
    /// Messages that are coalesced go with the first of them, unless [`Self::separate`] has run.
    pub(crate) fn cancel(
        &mut self,
        backlog: &Backlog,
        mut chosen: impl FnMut(&Message<Body<O>>) -> bool,
        to_end: &mut Option<O>,
    ) -> bool {
        let outbox = &mut self.protocol.outbox;
        let mut released = Released::new(&mut self.protocol.allowance);
        for _ in 0..CANCEL_BUDGET {
            let Some(key) = backlog.visit(outbox) else {
                return false;
            };
            if !outbox.get(key).is_some_and(&mut chosen) {
                continue;
            }
            released.detach(outbox, key);
            let removed = outbox.cancel(key);
            if let Some(mut first) = removed.and_then(|mut message| message.body.take_operation()) {
                if let Some(later) = to_end.take() {
                    first.append(later);
                }
                *to_end = Some(first);
            }
        }
        true
    }
}
