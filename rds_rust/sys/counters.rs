// SPDX-License-Identifier: GPL-2.0

//! Per-CPU event counters.

use super::bindings;

pub(crate) const CAPACITY: usize = bindings::RDS_RUST_COUNTERS as usize;

#[inline]
pub(crate) fn add(index: usize, amount: u64) {
    if index < CAPACITY {
        // SAFETY: The index is in range.
        unsafe { bindings::rds_rust_counter_add(index, amount) }
    }
}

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
