// SPDX-License-Identifier: GPL-2.0

//! Clocks, as plain numbers.

use super::bindings;

pub(crate) fn monotonic_ms() -> u64 {
    // SAFETY: It can be called at any time.
    unsafe { bindings::rds_rust_monotonic_ns() / 1_000_000 }
}

/// Nanoseconds since 1970.
pub(crate) fn real_ns() -> u64 {
    // SAFETY: It can be called at any time.
    unsafe { bindings::rds_rust_real_ns() }
}

/// A fast clock that may drift a little between CPUs.
pub(crate) fn local_ns() -> u64 {
    // SAFETY: It can be called at any time.
    unsafe { bindings::rds_rust_local_clock() }
}
