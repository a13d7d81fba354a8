// SPDX-License-Identifier: GPL-2.0

//! Per-CPU event counters.

use super::bindings;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Frees the counters when it is dropped.
///
/// # Invariants
///
/// The pointer comes from `__alloc_percpu()`, and this owns it.
struct Allocation(*mut u64);

// SAFETY: Per-CPU memory can be freed from any thread, in any context.
unsafe impl Send for Allocation {}
// SAFETY: A shared reference allows nothing.
unsafe impl Sync for Allocation {}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        unsafe { bindings::rds_rust_counters_free(self.0) }
    }
}

/// A counted reference to `N` counters. An index that is out of range is ignored.
///
/// Context: any, also to clone and drop it.
///
/// # Invariants
///
/// `first` is the pointer of `_allocation`, which has `N` counters for each possible CPU.
#[derive(Clone)]
pub(crate) struct PerCpu<const N: usize> {
    /// A copy, which spares each message a load.
    first: *mut u64,
    /// Keeps them.
    _allocation: Arc<Allocation>,
}

// SAFETY: Each CPU changes only its own copy, in one step as far as its interrupts can tell.
unsafe impl<const N: usize> Send for PerCpu<N> {}
// SAFETY: As above.
unsafe impl<const N: usize> Sync for PerCpu<N> {}

impl<const N: usize> PerCpu<N> {
    /// Makes them, all 0.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: It can be called by any task that may sleep.
        let first = unsafe { bindings::rds_rust_counters_alloc(N) };
        if first.is_null() {
            return Err(ENOMEM);
        }
        let _allocation = Arc::new(Allocation(first), GFP_KERNEL)?;
        Ok(Self { first, _allocation })
    }

    /// Adds to this CPU's copy of a counter.
    #[inline]
    pub(crate) fn add(&self, index: usize, amount: u64) {
        if index < N {
            // SAFETY: The index is in range.
            unsafe { bindings::rds_rust_counter_add(self.first, index, amount) }
        }
    }

    /// Adds one to the counter of `messages`, and `len` to that of `bytes`, in one call.
    #[inline(always)]
    pub(crate) fn add_message(&self, messages: usize, bytes: usize, len: u64) {
        if messages < N && bytes < N {
            // SAFETY: The indexes are in range.
            unsafe { bindings::rds_rust_counter_add_message(self.first, messages, bytes, len) }
        }
    }

    /// A counter's total over all CPUs.
    pub(crate) fn sum(&self, index: usize) -> u64 {
        if index >= N {
            return 0;
        }
        (0..kernel::cpu::nr_cpu_ids())
            // SAFETY: The CPU number is in range.
            .filter(|&cpu| unsafe { bindings::rds_rust_cpu_possible(cpu) })
            // SAFETY: The index is in range, and a possible CPU has its copy of the counters.
            .map(|cpu| unsafe { bindings::rds_rust_counter_on(self.first, index, cpu) })
            .fold(0, u64::wrapping_add)
    }
}
