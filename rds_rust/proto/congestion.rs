// SPDX-License-Identifier: GPL-2.0

//! Which ports are congested, and which of them changed.
//!
//! Ports come in groups of 64. A port's bit in its group is also its bit in the mask of
//! `RDS_CMSG_CONG_UPDATE`.

use core::{
    mem,
    ops::DerefMut, //
};

/// The size of a [`PortMap`].
pub(crate) const MAP_BYTES: usize = 8192;
/// The number of groups.
pub(crate) const GROUPS: u16 = 1024;

/// The group that `port` is in.
pub(crate) fn group_of(port: u16) -> u16 {
    port / 64
}

/// The bit of `port` in its group.
pub(crate) fn bit_of(port: u16) -> u64 {
    1 << (port % 64)
}

/// One bit for each port of an address, laid out as the classic protocol sends it.
///
/// It is too large for a kernel stack, so the caller supplies the storage.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PortMap<S> {
    bytes: S,
    /// How many groups have a congested port.
    occupied: u16,
}

impl<S: DerefMut<Target = [u8]>> PortMap<S> {
    /// `zeros` is [`MAP_BYTES`] long, or is empty for a map in which no port is ever set.
    pub(crate) fn new(zeros: S) -> Self {
        Self {
            bytes: zeros,
            occupied: 0,
        }
    }

    /// The map as the classic protocol sends it.
    pub(crate) fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// Whether no port is congested.
    pub(crate) fn is_empty(&self) -> bool {
        self.occupied == 0
    }

    /// Whether `port` is congested.
    pub(crate) fn contains(&self, port: u16) -> bool {
        !self.is_empty() && self.group(group_of(port)) & bit_of(port) != 0
    }

    /// Marks `port` as congested or clear.
    pub(crate) fn set(&mut self, port: u16, congested: bool) {
        let others = self.group(group_of(port)) & !bit_of(port);
        let own = if congested { bit_of(port) } else { 0 };
        self.replace(group_of(port), others | own);
    }

    /// The bits of a group's congested ports.
    pub(crate) fn group(&self, group: u16) -> u64 {
        let bytes = self.bytes.get(usize::from(group) * 8..);
        let bytes = bytes.and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |bytes| u64::from_le_bytes(*bytes))
    }

    /// Stores a group, and returns the bits that this cleared.
    pub(crate) fn replace(&mut self, group: u16, congested: u64) -> u64 {
        let before = self.group(group);
        let bytes = self.bytes.get_mut(usize::from(group) * 8..);
        if let Some(bytes) = bytes.and_then(<[u8]>::first_chunk_mut) {
            *bytes = congested.to_le_bytes();
            self.occupied = self.occupied + u16::from(congested != 0) - u16::from(before != 0);
        }
        before & !congested
    }

    /// The groups that have a congested port.
    pub(crate) fn occupied(&self) -> Groups {
        let mut groups = Groups::default();
        if !self.is_empty() {
            (0..GROUPS)
                .filter(|&group| self.group(group) != 0)
                .for_each(|group| groups.insert(group));
        }
        groups
    }
}

/// A set of groups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Groups {
    words: [u64; GROUPS as usize / 64],
    len: u16,
}

impl Groups {
    /// The number of groups in the set.
    pub(crate) fn len(&self) -> usize {
        self.len.into()
    }

    /// Whether the set has no group.
    pub(crate) fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Adds a group. One that does not exist is ignored.
    pub(crate) fn insert(&mut self, group: u16) {
        if let Some(word) = self.words.get_mut(usize::from(group / 64)) {
            self.len += u16::from(*word & bit_of(group) == 0);
            *word |= bit_of(group);
        }
    }

    /// Takes a group out.
    pub(crate) fn remove(&mut self, group: u16) {
        if let Some(word) = self.words.get_mut(usize::from(group / 64)) {
            self.len -= u16::from(*word & bit_of(group) != 0);
            *word &= !bit_of(group);
        }
    }

    /// The members, lowest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = u16> + '_ {
        let members = (0u16..).zip(self.words).flat_map(|(index, mut word)| {
            core::iter::from_fn(move || {
                let bit = (word != 0).then(|| word.trailing_zeros() as u16)?;
                word &= word - 1;
                Some(index * 64 + bit)
            })
        });
        members.take(self.len())
    }
}

/// The congested ports of a local address, and the changes that its links have yet to hear.
pub(crate) struct LocalPorts<S> {
    map: PortMap<S>,
    unpublished: Groups,
}

impl<S: DerefMut<Target = [u8]>> LocalPorts<S> {
    /// `zeros` is [`MAP_BYTES`] long.
    pub(crate) fn new(zeros: S) -> Self {
        Self {
            map: PortMap::new(zeros),
            unpublished: Groups::default(),
        }
    }

    /// The present state of every port.
    pub(crate) fn map(&self) -> &PortMap<S> {
        &self.map
    }

    /// Records a port's state. The caller follows it with [`super::handoff::publish`].
    pub(crate) fn set_congested(&mut self, port: u16, congested: bool) {
        self.map.set(port, congested);
        self.unpublished.insert(group_of(port));
    }

    /// The groups that have changed since the last call.
    pub(super) fn take_unpublished(&mut self) -> Groups {
        mem::take(&mut self.unpublished)
    }
}

/// What a send does that finds its destination port congested.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Waiter {
    /// It fails, and the process learns from `poll` or a control message when to try again.
    Refused,
    /// It sleeps.
    Sleeping,
}

/// The congested destination ports that one socket waits for.
///
/// Ports are watched in 64 classes, by their bit in a group, so a socket may be told of a port that
/// it did not ask about.
#[derive(Debug, Default)]
pub(crate) struct Watch {
    /// `RDS_CONG_MONITOR` is on.
    monitors: bool,
    /// The classes for which a send was refused.
    refused: u64,
    /// The classes for which a send sleeps.
    awaited: u64,
    /// Those of `refused` that have cleared since, and that the process has not been told of.
    cleared: u64,
    /// Every class that has ever been watched.
    watched: u64,
}

impl Watch {
    /// Sets `RDS_CONG_MONITOR`. Turning it off forgets the refused sends.
    pub(crate) fn set_monitor(&mut self, on: bool) {
        if self.monitors && !on {
            (self.refused, self.cleared) = (0, 0);
        }
        self.monitors = on;
    }

    /// The mask of a pending `RDS_CMSG_CONG_UPDATE`, or 0.
    #[inline]
    pub(crate) fn notice(&self) -> u64 {
        if self.monitors {
            self.cleared
        } else {
            0
        }
    }

    /// The process has been told of these `bits`.
    pub(crate) fn noticed(&mut self, bits: u64) {
        self.cleared &= !bits;
    }

    /// Without a monitor, `poll` reports once that a port has cleared.
    pub(crate) fn take_hint(&mut self) -> bool {
        !self.monitors && mem::take(&mut self.cleared) != 0
    }

    /// Starts to watch the class of `port`, until it next clears.
    pub(super) fn add(&mut self, port: u16, waiter: Waiter) {
        self.watched |= bit_of(port);
        match waiter {
            Waiter::Refused => self.refused |= bit_of(port),
            Waiter::Sleeping => self.awaited |= bit_of(port),
        }
    }

    /// The bits of every class that has ever been watched.
    pub(crate) fn watched(&self) -> u64 {
        self.watched
    }

    /// Whether a send that sleeps for `port` will be woken when its class next clears.
    pub(crate) fn is_awaited(&self, port: u16) -> bool {
        self.awaited & bit_of(port) != 0
    }

    /// A port has cleared in each of these classes. Returns whether to wake the socket.
    #[must_use]
    pub(crate) fn ports_cleared(&mut self, bits: u64) -> bool {
        let wakes = (self.refused | self.awaited) & bits != 0;
        self.cleared |= self.refused & bits;
        self.refused &= !bits;
        self.awaited &= !bits;
        wakes
    }
}
