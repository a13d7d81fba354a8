// SPDX-License-Identifier: GPL-2.0

//! Slots of the send queue, counted as hardware counts them: a slot is free only once a signaled
//! request at or after it has completed.

/// The smallest send ring.
pub(crate) const MIN_SLOTS: u32 = 2;

/// Whether a request asks for a completion, and why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Signal {
    /// A later request retires it.
    No,
    /// It would be signaled on an unthrottled link too.
    Routine,
    /// The sender has to stop after it, and no later request will come to retire it.
    Throttle,
}

/// The occupancy of a queue pair's send queue.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct SendRing {
    slots: u32,
    interval: u32,
    /// How many requests were ever posted. It wraps, as does `tail`.
    head: u32,
    /// How many were ever retired.
    tail: u32,
    /// Requests since the last signaled one.
    unsignaled: u32,
}

impl SendRing {
    /// A ring that signals every `interval`-th request, and numbers them from `first`.
    pub(crate) fn new(slots: u32, interval: u32, first: u32) -> Self {
        Self {
            slots,
            interval,
            head: first,
            tail: first,
            unsignaled: 0,
        }
    }

    /// The number that the next request gets.
    pub(crate) fn head(&self) -> u32 {
        self.head
    }

    /// The number of the oldest request that is not retired.
    pub(crate) fn tail(&self) -> u32 {
        self.tail
    }

    /// The requests since the last signaled one.
    pub(crate) fn unsignaled(&self) -> u32 {
        self.unsignaled
    }

    /// The slots that are not free.
    pub(crate) fn used(&self) -> u32 {
        self.head.wrapping_sub(self.tail)
    }

    /// Whether no request can be posted.
    pub(crate) fn is_full(&self) -> bool {
        self.used() >= self.slots
    }

    /// How the next request is to be signaled. `cut_short` says that data waits behind it for
    /// credits.
    ///
    /// The request that takes the last slot is always signaled, so a sender that finds the ring
    /// full has a completion coming.
    pub(crate) fn next_signal(&self, cut_short: bool) -> Signal {
        if self.unsignaled + 1 >= self.interval {
            Signal::Routine
        } else if cut_short || self.used() + 1 >= self.slots {
            Signal::Throttle
        } else {
            Signal::No
        }
    }

    /// Takes a slot. The ring must not be full.
    pub(crate) fn post(&mut self, signal: Signal) {
        debug_assert!(!self.is_full());
        self.head = self.head.wrapping_add(1);
        self.unsignaled = match signal {
            Signal::No => self.unsignaled + 1,
            Signal::Routine | Signal::Throttle => 0,
        };
    }

    /// Frees the oldest `count` slots, whatever kind of request they held.
    pub(crate) fn retire(&mut self, count: u32) {
        self.tail = self.tail.wrapping_add(count.min(self.used()));
    }

    /// Whether everything posted before the head reached `mark` has been retired.
    pub(crate) fn has_retired(&self, mark: u32) -> bool {
        self.head.wrapping_sub(mark) >= self.used()
    }
}
