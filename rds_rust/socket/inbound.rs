// SPDX-License-Identifier: GPL-2.0

//! A socket's receive queue, and the congestion of its port.

use super::{
    charge::Charge,
    regions::Spent,
    Socket,
    State, //
};
use crate::{
    netns::{
        Name,
        Share, //
    },
    proto::{
        address::Address,
        congestion::bit_of,
        quota::{
            self,
            Pressure,
            Usage,
            MESSAGE_OVERHEAD, //
        }, //
    },
    session::{
        delivery::{
            Data,
            Delivery,
            PortChange,
            Ports,
            Receiver,
            Refusal, //
        },
        overflow,
        payload::{
            FragCache,
            Payload,
            SMALL, //
        }, //
    },
    stats::{
        Counter,
        Counters, //
    },
    sys::{
        bytes::Slice,
        clock::{
            self,
            LocalInstant, //
        },
        deque::Deque,
        lock::BhBackend,
        net::sock::Sock, //
    }, //
};
use kernel::{
    prelude::*,
    sync::lock::Guard,
    time::Delta, //
};

/// What few messages have.
#[derive(Default)]
pub(super) struct Extras {
    pub(super) cookie: u64,
    /// When it was queued, as the time since 1970.
    pub(super) timestamp: Option<Delta>,
    /// When it began to arrive, and when it was queued.
    pub(super) trace: Option<[LocalInstant; 2]>,
    /// A region that this message has used up.
    pub(super) spent: Option<Spent>,
}

pub(super) struct Datagram {
    pub(super) payload: Payload,
    pub(super) from: Name,
    pub(super) sequence: u64,
    pub(super) len: u32,
    pub(super) tos: u8,
    pub(super) extras: Option<KBox<Extras>>,
    pub(super) cost: Cost,
}

/// What a queued message is accounted for with.
#[derive(Clone, Copy)]
pub(super) struct Cost {
    /// The memory that it is charged for.
    memory: u32,
    room: Room,
}

/// Whose room a queued message takes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Room {
    /// Its socket's.
    Own,
    /// It also counts towards the machine's [`overflow`].
    Overflow,
    /// It does, and its socket's cgroup is not charged for it.
    Spill,
}

impl Drop for Datagram {
    #[inline(always)]
    fn drop(&mut self) {
        if self.cost.room != Room::Own {
            overflow::remove(self.cost.memory as usize);
        }
    }
}

/// The stages of `SO_RDS_MSG_RXPATH_LATENCY` that a process asks for.
#[derive(Clone, Copy, Default)]
pub(super) struct Stages {
    pub(super) count: u8,
    pub(super) which: [u8; 3],
}

pub(super) struct Inbound {
    /// The oldest message, if a reader has put it back.
    returned: Option<Datagram>,
    queue: Deque<Datagram>,
    cache: FragCache,
    /// These include a message that a reader has taken and not consumed.
    usage: Usage,
    memory: usize,
    /// How much of that the cgroup is not charged for.
    spilled: usize,
    /// The receive buffer that the newest message ends in. The next is not charged for it again.
    last_buffer: usize,
    congested: bool,
    source: Option<(Address, u8)>,
    /// There is none in the root cgroup.
    charge: Option<Charge>,
    pub(super) stages: Stages,
}

impl Default for Inbound {
    fn default() -> Self {
        Self {
            returned: None,
            queue: Deque::new(),
            cache: FragCache::default(),
            usage: Usage::default(),
            memory: 0,
            spilled: 0,
            last_buffer: 0,
            congested: false,
            source: None,
            charge: None,
            stages: Stages::default(),
        }
    }
}

impl Inbound {
    pub(super) fn new(sock: &Sock, share: Option<Share>) -> Self {
        Self {
            charge: share.map(|share| Charge::new(sock, share)),
            ..Self::default()
        }
    }

    #[inline]
    fn pressure(&self) -> Pressure {
        self.charge
            .as_ref()
            .map_or(Pressure::None, Charge::pressure)
    }

    /// Whether there is no pressure, and no cause to look again.
    #[inline(always)]
    fn has_no_pressure(&self) -> bool {
        let is_current = |charge: &Charge| !charge.is_stale(self.usage.messages == 0);
        self.charge.as_ref().is_none_or(is_current)
    }

    /// Whether it is too short to be congested, on whichever kind of address.
    #[inline(always)]
    fn is_roomy(&self, limit: usize) -> bool {
        !self.usage.is_congested(limit, false)
            && !quota::is_loopback_congested(self.memory, limit, false)
    }

    #[inline(always)]
    pub(super) fn usage(&self) -> Usage {
        self.usage
    }

    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    pub(super) fn is_congested(&self) -> bool {
        self.congested
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Datagram> {
        Iterator::chain(self.returned.iter(), self.queue.iter())
    }

    /// The caller holds the reader's lock until it has consumed the message or put it back.
    #[inline]
    pub(super) fn take(&mut self) -> Option<Datagram> {
        self.returned.take().or_else(|| self.queue.pop())
    }

    pub(super) fn put_back(&mut self, datagram: Datagram) {
        self.returned = Some(datagram);
    }

    /// Drops the oldest message if it is small and has no extras, no reader has taken an older one,
    /// and `read` accepts its sender and its bytes. Returns what [`Socket::consume`] needs.
    #[inline(always)]
    pub(super) fn read_plain(
        &mut self,
        read: impl FnOnce(&Name, &[u8]) -> bool,
    ) -> Option<(usize, Cost)> {
        if self.queue.len() != self.usage.messages {
            return None;
        }
        self.queue.consume(
            #[inline(always)]
            |front| match (&front.payload, &front.extras) {
                (Payload::One([bytes]), None)
                    if bytes.len() < SMALL && read(&front.from, bytes) =>
                {
                    Some((front.len as usize, front.cost))
                }
                _ => None,
            },
        )
    }

    /// The peer and the TOS of the last message that found the queue empty.
    pub(super) fn source(&self) -> Option<(Address, u8)> {
        self.source
    }

    /// The memory that the cgroup is charged for.
    #[inline]
    fn charged(&self) -> usize {
        self.memory - self.spilled + self.queue.retained()
    }

    /// The `size` of a `buffer`, unless the last message has been charged for that.
    #[inline(always)]
    fn memory_of(&mut self, (buffer, size): (usize, usize)) -> usize {
        let is_new = core::mem::replace(&mut self.last_buffer, buffer) != buffer;
        usize::from(is_new) * size
    }

    /// Returns the payload, and the memory that it keeps.
    #[inline(always)]
    fn store(&mut self, data: Data<'_>) -> Result<(Payload, usize)> {
        let (slice, memory) = match data {
            Data::Borrowed(bytes) => {
                // That buffer may be used again before the next message that is left in one.
                self.last_buffer = 0;
                (self.cache.copy(bytes)?, bytes.len())
            }
            Data::InPlace(span) => {
                let slice = Slice::from(span);
                let memory = self.memory_of(slice.allocation());
                (slice, memory)
            }
            Data::Shared(payload) => {
                let mut memory = 0;
                payload.for_each_allocation(|allocation| memory += self.memory_of(allocation));
                return Ok((core::mem::take(payload), memory));
            }
        };
        Ok((slice.into(), memory))
    }

    /// Queues a message for which there is a cell.
    #[inline(always)]
    fn push(
        &mut self,
        delivery: Delivery<'_>,
        extras: Option<KBox<Extras>>,
        room: Room,
        counters: &Counters,
    ) -> Result<(), Refusal> {
        let (key, header) = (delivery.key, delivery.header);
        let (payload, memory) = self.store(delivery.data).map_err(|_| Refusal::NoMemory)?;
        let memory = memory + MESSAGE_OVERHEAD * (1 + usize::from(extras.is_some()));
        if room != Room::Own {
            overflow::add(memory);
        }
        let datagram = Datagram {
            payload,
            from: Name {
                port: header.source_port,
                address: key.peer,
            },
            sequence: header.sequence,
            len: header.len,
            tos: key.tos,
            extras,
            cost: Cost {
                memory: memory as u32,
                room,
            },
        };
        self.queue.push(datagram).map_err(|_| Refusal::NoMemory)?;
        if self.usage.messages == 0 {
            self.source = Some((key.peer, key.tos));
        }
        self.usage.add(Usage::message(header.size()));
        self.memory += memory;
        if room == Room::Spill {
            self.spilled += memory;
        }
        counters.count_message(Counter::RecvQueued, Counter::RecvBytesAdded, header.size());
        Ok(())
    }
}

impl Receiver for Socket {
    fn deliver(&self, delivery: Delivery<'_>) -> Result<PortChange, Refusal> {
        let (limit, stamps) = (self.sock.receive_limit(), self.sock.timestamp().is_some());
        let state = &mut *self.state.lock();
        let (inbound, header) = (&mut state.inbound, delivery.header);
        let has_extras =
            stamps || inbound.stages.count > 0 || header.cookie != 0 || header.used_key.is_some();
        if has_extras || inbound.congested || state.closed || !inbound.has_no_pressure() {
            return self.deliver_with_care(state, delivery, has_extras);
        }
        inbound.queue.reserve().map_err(|_| Refusal::NoMemory)?;
        inbound.push(delivery, None, Room::Own, &self.counters)?;
        match inbound.charge.is_none() && inbound.is_roomy(limit) {
            true => Ok(PortChange::None),
            false => Ok(self.grown(inbound)),
        }
    }

    fn wake(&self) {
        self.sock.wake_readers();
    }

    fn is_congested(&self) -> bool {
        self.state.lock().inbound.congested
    }
}

impl Socket {
    /// Delivers a message that has extras, or that a limit may apply to.
    #[inline(never)]
    fn deliver_with_care(
        &self,
        state: &mut State,
        delivery: Delivery<'_>,
        has_extras: bool,
    ) -> Result<PortChange, Refusal> {
        if state.closed {
            self.counters.count(Counter::RecvDropDeadSock);
            return Ok(PortChange::None);
        }
        let (inbound, used_key) = (&mut state.inbound, delivery.header.used_key);
        if let Some(charge) = &mut inbound.charge {
            charge.refresh(&self.sock, inbound.usage.messages == 0);
        }
        let room = match (inbound.congested, inbound.pressure()) {
            (false, Pressure::None | Pressure::High) => Room::Own,
            (false, Pressure::Critical) if delivery.key.is_loopback() => {
                return Err(Refusal::NoMemory)
            }
            (true, Pressure::None) => Room::Overflow,
            // What was already on its way must not get the cgroup's tasks killed.
            _ => Room::Spill,
        };
        if room != Room::Own && overflow::current().refuses(inbound.memory, delivery.is_limited) {
            self.counters.count(Counter::RecvOverrun);
            return Err(Refusal::Overrun);
        }
        inbound.queue.reserve().map_err(|_| Refusal::NoMemory)?;
        let extras = has_extras.then(|| self.extras(inbound, &delivery));
        let extras = extras.transpose().map_err(|_| Refusal::NoMemory)?;
        inbound.push(delivery, extras, room, &self.counters)?;
        let newest = inbound.queue.last_mut();
        if let Some((key, extras)) = used_key.zip(newest.and_then(|it| it.extras.as_mut())) {
            extras.spent = state.regions.used(key);
        }
        Ok(self.grown(inbound))
    }

    fn extras(&self, inbound: &Inbound, delivery: &Delivery<'_>) -> Result<KBox<Extras>> {
        let traces = inbound.stages.count > 0;
        let extras = Extras {
            cookie: delivery.header.cookie,
            timestamp: self.sock.timestamp().map(|_| clock::since_epoch()),
            trace: traces.then(|| [delivery.arrived, LocalInstant::now()]),
            spent: None,
        };
        Ok(KBox::new(extras, crate::sys::atomic())?)
    }

    /// Charges the cgroup for a message that has been queued, and looks whether it fills the port.
    #[inline(never)]
    fn grown(&self, inbound: &mut Inbound) -> PortChange {
        let charged = inbound.charged();
        if let Some(charge) = &mut inbound.charge {
            charge.grow(&self.sock, charged);
        }
        match !inbound.congested && self.update_congestion(inbound, self.sock.receive_limit()) {
            true => PortChange::Congested,
            false => PortChange::None,
        }
    }

    /// Returns whether the port's state has changed.
    #[inline]
    fn update_congestion(&self, inbound: &mut Inbound, limit: usize) -> bool {
        let Ok(binding) = self.bound() else {
            return false;
        };
        let is_full = match binding.local {
            Some(_) => inbound.usage.is_congested(limit, inbound.congested),
            None => quota::is_loopback_congested(inbound.memory, limit, inbound.congested),
        };
        // An empty port is never congested, so that its reader alone can always clear it.
        let congested =
            is_full || (inbound.pressure() > Pressure::None && inbound.usage.messages > 0);
        let changed = core::mem::replace(&mut inbound.congested, congested) != congested;
        if let (true, Some(local)) = (changed, &binding.local) {
            local.set_congested(binding.name.port, congested);
        }
        changed
    }

    /// Tells senders, near and far, that the port is clear. No lock may be held.
    fn announce_clear(&self) {
        if let Ok(binding) = self.bound() {
            self.namespace.publish_congestion(&binding.name.address);
            self.namespace.wake_senders(bit_of(binding.name.port));
        }
    }

    /// Accounts for a message of `len` bytes that has been read, and lets go of the spinlock.
    #[inline(always)]
    pub(super) fn consume(&self, mut state: Guard<'_, State, BhBackend>, len: usize, cost: Cost) {
        let inbound = &mut state.inbound;
        inbound.usage.remove(Usage::message(len));
        inbound.memory -= cost.memory as usize;
        if inbound.usage.messages == 0 {
            inbound.last_buffer = 0;
        }
        if cost.room == Room::Spill {
            inbound.spilled -= cost.memory as usize;
        }
        let cleared = (inbound.charge.is_some() || inbound.congested) && self.shrunk(inbound);
        drop(state);
        self.counters.add(Counter::RecvBytesFreed, len);
        if cleared {
            self.announce_clear();
        }
    }

    /// Uncharges the cgroup for a message that has been read. Returns whether the port has cleared.
    #[inline(never)]
    fn shrunk(&self, inbound: &mut Inbound) -> bool {
        let charged = inbound.charged();
        if let Some(charge) = &mut inbound.charge {
            charge.shrink(&self.sock, charged);
        }
        inbound.congested && self.update_congestion(inbound, self.sock.receive_limit())
    }

    /// Discards what is queued, and what comes later.
    pub(super) fn stop_receiving(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        let discarded = core::mem::take(&mut state.inbound);
        state.inbound.congested = discarded.congested;
        let cleared = discarded.congested && self.update_congestion(&mut state.inbound, usize::MAX);
        drop(state);
        self.counters
            .add(Counter::RecvBytesFreed, discarded.usage.bytes);
        if cleared {
            self.announce_clear();
        }
    }
}
