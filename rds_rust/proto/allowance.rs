// SPDX-License-Identifier: GPL-2.0

//! How much a sender may have unacknowledged, so that every message it accepts is sure of room.
//!
//! The messages of a connection arrive in order, so one that its port could not take would hold up
//! all others. A sender hears of congestion with the acknowledgement of the message that caused it,
//! so what a congested port still has to take is what was unacknowledged then. The receiver bounds
//! that by an allowance, which it states in every frame.

use super::{
    congestion::bit_of,
    quota::Overflow, //
};

/// The unit of an allowance on the wire.
const UNIT: usize = 4096;
/// The most that is granted. It also applies to version 0.1.0, whose ports take 64 MiB.
const MAX_GRANT: usize = 64 << 20;
/// The allowance of a peer that has not been met, or that runs the C module.
const ASSUMED: usize = 96 << 20;
/// A port can always have this much, however little the others have left it.
pub(crate) const FLOOR: usize = 64 << 10;

/// What each of so many `links` is granted, in the wire's units.
///
/// Together they get half of the free room, so that the grants still hold when the links have
/// become twice as many.
pub(crate) fn grant(overflow: Overflow, links: usize) -> u16 {
    let share = overflow.max.saturating_sub(overflow.used) / 2 / links.max(1);
    (share.min(MAX_GRANT) / UNIT).max(1) as u16
}

/// The sender's side: the allowance of one connection, and who has taken how much of it.
///
/// A socket may take as much as it leaves free, and a port three times as much, so neither can
/// shut the others out. Ports are counted in the 64 classes in which senders wait for them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Allowance {
    /// The bytes of memory that unacknowledged messages may take.
    size: usize,
    /// What they do take.
    taken: usize,
    /// How much of that is for each class of ports.
    classes: [u32; 64],
    /// The classes for which a send has been refused, and whose senders have not been woken.
    awaited: u64,
    /// Room has come free since those were last looked at.
    has_grown: bool,
}

impl Default for Allowance {
    fn default() -> Self {
        Self {
            size: ASSUMED,
            taken: 0,
            classes: [0; 64],
            awaited: 0,
            has_grown: false,
        }
    }
}

impl Allowance {
    /// Takes in what a native frame states. It holds until the next, even on another link.
    #[inline(always)]
    pub(super) fn granted(&mut self, units: u16) {
        self.resize(match usize::from(units) {
            0 => MAX_GRANT,
            units => units * UNIT,
        });
    }

    /// The peer runs the C module.
    #[inline(always)]
    pub(super) fn assume(&mut self) {
        self.resize(ASSUMED);
    }

    #[inline(always)]
    fn resize(&mut self, size: usize) {
        self.has_grown |= size > self.size && self.awaited != 0;
        self.size = size;
    }

    /// The bytes that may be taken, and those that are.
    pub(crate) fn usage(&self) -> (usize, usize) {
        (self.size, self.taken)
    }

    #[inline(always)]
    fn class(&mut self, port: u16) -> Option<&mut u32> {
        self.classes.get_mut(usize::from(port % 64))
    }

    /// Whether a socket that has taken `own` may add a message of any size for `port`.
    #[inline(always)]
    fn has_room(&self, port: u16, own: usize) -> bool {
        let class = self.classes.get(usize::from(port % 64));
        let (class, free) = (
            class.map_or(0, |&class| class as usize),
            self.size.saturating_sub(self.taken),
        );
        class < FLOOR || (own < free && class / 3 < free)
    }

    /// Like [`Self::has_room`]. If there is none, [`Self::take_opened`] will tell when to ask again.
    #[inline(always)]
    pub(crate) fn admits(&mut self, port: u16, own: usize) -> bool {
        let has_room = self.has_room(port, own);
        if !has_room {
            self.awaited |= bit_of(port);
        }
        has_room
    }

    /// Counts in a message that takes so much `memory`. Returns whether it has to ask for an
    /// acknowledgement, since its socket, which had taken `own`, may have to wait for that.
    #[inline(always)]
    #[must_use]
    pub(crate) fn take(&mut self, port: u16, memory: usize, own: usize) -> bool {
        self.add(port, memory);
        !self.has_room(port, own + memory)
    }

    /// Counts in a message if so little is taken with it that any socket is admitted for any port,
    /// and need not ask for an acknowledgement, and if it is also `agreed`. Returns whether it did.
    #[inline(always)]
    pub(crate) fn take_with_ease(
        &mut self,
        port: u16,
        memory: usize,
        agreed: impl FnOnce() -> bool,
    ) -> bool {
        let takes = self.taken + memory < self.size / 2 && agreed();
        if takes {
            self.add(port, memory);
        }
        takes
    }

    #[inline(always)]
    fn add(&mut self, port: u16, memory: usize) {
        self.taken += memory;
        if let Some(class) = self.class(port) {
            *class += memory as u32;
        }
    }

    /// Undoes [`Self::take`].
    #[inline(always)]
    pub(crate) fn release(&mut self, port: u16, memory: usize) {
        self.taken -= memory;
        if let Some(class) = self.class(port) {
            *class -= memory as u32;
        }
        self.has_grown = self.awaited != 0;
    }

    /// The bits of the classes whose senders are to be woken.
    #[inline(always)]
    pub(crate) fn take_opened(&mut self) -> u64 {
        match self.has_grown {
            true => self.open(),
            false => 0,
        }
    }

    #[cold]
    fn open(&mut self) -> u64 {
        let with_room = (0..64).filter(|&port| self.has_room(port, 0));
        let opened = self.awaited & with_room.fold(0, |bits, port| bits | bit_of(port));
        (self.awaited, self.has_grown) = (self.awaited & !opened, false);
        opened
    }
}
