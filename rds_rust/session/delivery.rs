// SPDX-License-Identifier: GPL-2.0

//! How a received message reaches the socket that is bound to its port.

use super::payload::Payload;
use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey, //
        },
        Header, //
    },
    stats::{
        Counter,
        Counters, //
    },
    sys::{
        bytes::Span,
        clock::LocalInstant, //
    },
    sysctl, //
};
use kernel::sync::Arc;

/// The bound ports of a network namespace.
pub(crate) trait Ports: Send + Sync {
    /// What is bound to a port.
    ///
    /// Context: process or bottom half, also under a connection's spinlock.
    fn find(&self, address: &Address, port: u16) -> Option<Arc<dyn Receiver>>;

    /// Wakes the senders that wait for a port whose number, modulo 64, is among `bits`.
    ///
    /// Context: process or bottom half, under no spinlock but a link's reception.
    fn wake_senders(&self, bits: u64);

    /// Has every connection from `address` tell its peer which local ports have changed.
    ///
    /// Context: process or bottom half, under no spinlock but a link's reception.
    fn publish_congestion(&self, address: &Address);
}

/// What is bound to a port.
///
/// Context: process or bottom half, also under a connection's spinlock.
pub(crate) trait Receiver: Send + Sync {
    /// Queues a message. One that is refused must not be acknowledged.
    fn deliver(&self, delivery: Delivery<'_>) -> Result<PortChange, Refusal>;

    /// Wakes the readers, after a run of deliveries.
    fn wake(&self);

    /// Whether the port is congested.
    fn is_congested(&self) -> bool;
}

/// A whole message on its way to a socket.
pub(crate) struct Delivery<'a> {
    /// The connection, as the receiver sees it.
    pub(crate) key: &'a ConnectionKey,
    /// The message's ports, length and sequence number.
    pub(crate) header: &'a Header,
    /// Its payload.
    pub(crate) data: Data<'a>,
    /// When its first frame was polled.
    pub(crate) arrived: LocalInstant,
    /// Its sender limits what it sends to a port before it hears of congestion.
    pub(crate) is_limited: bool,
}

/// The payload of a [`Delivery`].
pub(crate) enum Data<'a> {
    /// Fewer than [`SMALL`](super::payload::SMALL) bytes, in a buffer that will be reused.
    Borrowed(&'a [u8]),
    /// Part of a buffer that the receiver may keep.
    InPlace(Span<'a>),
    /// Buffers that the receiver takes, unless it refuses the message.
    Shared(&'a mut Payload),
}

/// What a delivery did to its port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PortChange {
    /// It is as congested or as clear as it was.
    None,
    /// It has become congested, and [`Ports::publish_congestion`] has to follow.
    Congested,
}

/// Why a socket did not take a message.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Refusal {
    /// An atomic allocation failed.
    NoMemory,
    /// The port is congested, and the machine has no more room for such ports.
    Overrun,
}

/// The deliveries of one poll of a link. A run of messages for one port takes one lookup and one
/// wakeup.
///
/// Context: process or bottom half, without the connection's spinlock.
pub(crate) struct Batch<'a> {
    /// The connection that receives.
    key: &'a ConnectionKey,
    /// The ports of its namespace.
    ports: &'a dyn Ports,
    /// The counters there.
    counters: &'a Counters,
    /// When the poll began.
    started: LocalInstant,
    /// The port of the last message, and what is bound to it.
    port: Option<(u16, Option<Arc<dyn Receiver>>)>,
    /// A local port has become congested.
    congested: bool,
    /// The bits of the peer's ports that are no longer congested.
    cleared: u64,
    /// The peer keeps to its allowance.
    is_limited: bool,
    /// The messages that have ended in it, for whichever port.
    messages: usize,
}

impl<'a> Batch<'a> {
    /// Starts a batch, at the time of the call.
    #[inline]
    pub(crate) fn new(
        key: &'a ConnectionKey,
        ports: &'a dyn Ports,
        counters: &'a Counters,
    ) -> Self {
        Self {
            key,
            ports,
            counters,
            started: LocalInstant::now(),
            port: None,
            congested: false,
            cleared: 0,
            is_limited: false,
            messages: 0,
        }
    }

    /// Those of its namespace.
    #[inline(always)]
    pub(crate) fn counters(&self) -> &'a Counters {
        self.counters
    }

    /// The time of arrival of every frame in the batch.
    #[inline]
    pub(crate) fn started(&self) -> LocalInstant {
        self.started
    }

    /// Counts a message that has ended.
    #[inline(always)]
    pub(crate) fn count_message(&mut self) {
        self.messages += 1;
    }

    /// How many have.
    #[inline]
    pub(crate) fn messages(&self) -> usize {
        self.messages
    }

    /// Queues a message on its socket, or drops it if its port has none.
    #[inline(always)]
    pub(crate) fn deliver(
        &mut self,
        header: &Header,
        data: Data<'_>,
        arrived: LocalInstant,
    ) -> Result<(), Refusal> {
        let (key, port) = (self.key, header.dest_port);
        if self.port.as_ref().is_none_or(|(last, _)| *last != port) {
            self.wake_readers();
            self.port = Some((port, self.ports.find(&key.local, port)));
        }
        let Some((_, Some(receiver))) = &self.port else {
            self.counters.count(Counter::RecvDropNoSock);
            return Ok(());
        };
        let delivery = Delivery {
            key,
            header,
            data,
            arrived,
            is_limited: self.is_limited,
        };
        self.congested |= receiver.deliver(delivery)? == PortChange::Congested;
        Ok(())
    }

    /// Says whether the sender of the next messages keeps to its allowance.
    #[inline]
    pub(crate) fn set_limited(&mut self, is_limited: bool) {
        self.is_limited = is_limited;
    }

    /// Records that ports of the peer have cleared, for [`Ports::wake_senders`].
    #[inline]
    pub(crate) fn peer_ports_cleared(&mut self, bits: u64) {
        self.cleared |= bits;
    }

    /// Has the peers told if a delivery has made a local port congested. They must hear of it no
    /// later than of the acknowledgement that lets them send more.
    #[inline(always)]
    pub(crate) fn publish_congestion(&mut self) {
        if core::mem::take(&mut self.congested) {
            self.ports.publish_congestion(&self.key.local);
        }
    }

    /// Wakes whoever the batch has given something to do.
    #[inline(always)]
    pub(crate) fn finish(mut self) {
        self.wake_readers();
        if self.cleared != 0 {
            self.ports.wake_senders(self.cleared);
        }
    }

    /// Ends the run of messages for one port.
    #[inline(always)]
    fn wake_readers(&mut self) {
        if let Some((_, Some(receiver))) = self.port.take() {
            receiver.wake();
        }
    }
}

/// Counts a ping, and returns whether this node answers it.
///
/// Context: any.
pub(crate) fn accept_ping(counters: &Counters) -> bool {
    let answers = sysctl::answers_pings();
    match answers {
        true => counters.count(Counter::RecvPing),
        false => counters.count(Counter::RecvDropNoSock),
    }
    answers
}
