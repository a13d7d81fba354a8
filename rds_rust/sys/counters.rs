// SPDX-License-Identifier: GPL-2.0

//! Per-CPU event counters.
//!
//! Context: any.

use super::bindings;

/// The number of counters.
pub(crate) const CAPACITY: usize = bindings::RDS_RUST_COUNTERS as usize;

/// Adds to this CPU's copy of a counter. An index that is out of range is ignored.
#[inline]
pub(crate) fn add(index: usize, amount: u64) {
    if index < CAPACITY {
        // SAFETY: The index is in range.
        unsafe { bindings::rds_rust_counter_add(index, amount) }
    }
}

/// Adds one to the counter of `messages`, and `len` to that of `bytes`, in one call.
#[inline(always)]
pub(crate) fn add_message(messages: usize, bytes: usize, len: u64) {
    if messages < CAPACITY && bytes < CAPACITY {
        // SAFETY: The indexes are in range.
        unsafe { bindings::rds_rust_counter_add_message(messages, bytes, len) }
    }
}

/// A counter's total over all CPUs, or 0 for an index that is out of range.
pub(crate) fn sum(index: usize) -> u64 {
    if index >= CAPACITY {
        return 0;
    }
    (0..kernel::cpu::nr_cpu_ids())
        // SAFETY: The CPU number is in range.
        .filter(|&cpu| unsafe { bindings::rds_rust_cpu_possible(cpu) })
        // SAFETY: The index is in range, and a possible CPU has its copy of the counters.
        .map(|cpu| unsafe { bindings::rds_rust_counter_on(index, cpu) })
        .fold(0, u64::wrapping_add)
}
