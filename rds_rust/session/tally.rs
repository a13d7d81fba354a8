// SPDX-License-Identifier: GPL-2.0

//! A count of queued messages that a sender adds to without the lock under which they are removed.

use crate::proto::quota::Usage;
use core::sync::atomic::{
    AtomicUsize,
    Ordering::Relaxed, //
};

/// A [`Usage`] that only grows, and wraps. It has one writer at a time.
///
/// The atomics order nothing, so they can be those of `core`; each access to the kernel's is a call.
#[derive(Default)]
pub(crate) struct Total {
    /// The payload.
    bytes: AtomicUsize,
    /// The messages.
    messages: AtomicUsize,
}

impl Total {
    /// Its value.
    #[inline(always)]
    pub(crate) fn get(&self) -> Usage {
        Usage {
            bytes: self.bytes.load(Relaxed),
            messages: self.messages.load(Relaxed),
        }
    }

    /// Sets it.
    #[inline(always)]
    pub(crate) fn set(&self, usage: Usage) {
        self.bytes.store(usage.bytes, Relaxed);
        self.messages.store(usage.messages, Relaxed);
    }

    /// Adds to it.
    #[inline(always)]
    pub(crate) fn add(&self, usage: Usage) {
        let old = self.get();
        self.set(Usage {
            bytes: old.bytes.wrapping_add(usage.bytes),
            messages: old.messages.wrapping_add(usage.messages),
        });
    }

    /// By how much it has grown since it was `earlier`.
    #[inline(always)]
    pub(crate) fn since(&self, earlier: &Self) -> Usage {
        let (earlier, now) = (earlier.get(), self.get());
        Usage {
            bytes: now.bytes.wrapping_sub(earlier.bytes),
            messages: now.messages.wrapping_sub(earlier.messages),
        }
    }
}

/// The messages of a socket that are queued, in all or for one peer.
///
/// A message is added under its connection's lock, before it can be removed. So whoever holds that
/// lock or either of the two below sees no more removed than added.
#[derive(Default)]
pub(crate) struct Tally {
    /// All that were ever admitted. The lock that `sendmsg` holds guards it.
    pub(crate) added: Total,
    /// All that were ever released. The lock of the send buffer guards it.
    pub(crate) removed: Total,
}

impl Tally {
    /// Those that are left.
    #[inline(always)]
    pub(crate) fn usage(&self) -> Usage {
        self.added.since(&self.removed)
    }
}
