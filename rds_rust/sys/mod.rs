// SPDX-License-Identifier: GPL-2.0

//! Sound wrappers for what the `kernel` crate lacks. All of the module's `unsafe` is here, and
//! nothing here knows RDS.

pub(crate) mod alias;
mod bindings;
pub(crate) mod bytes;
pub(crate) mod clock;
pub(crate) mod counters;
pub(crate) mod deferred;
pub(crate) mod job;
pub(crate) mod lend;
pub(crate) mod lock;
pub(crate) mod net;
pub(crate) mod pinned;
pub(crate) mod rdma;
pub(crate) mod report;
mod singleton;
pub(crate) mod sysctl;
mod thread;
pub(crate) mod trace;

use kernel::{
    alloc::Flags,
    prelude::*, //
};

/// For allocations under a spinlock or in a bottom half, whose failure the caller handles.
pub(crate) fn atomic() -> Flags {
    GFP_ATOMIC | __GFP_NOWARN
}

/// Warns in a debug build unless `holds`. `warn_on!` needs files that some distributions omit.
#[inline]
pub(crate) fn check(holds: bool) {
    if cfg!(debug_assertions) && !holds {
        // SAFETY: It can be called at any time.
        unsafe { bindings::rds_rust_warn() }
    }
}

pub(crate) fn random() -> u64 {
    // SAFETY: It can be called at any time.
    unsafe { bindings::get_random_u64() }
}

pub(crate) fn total_pages() -> usize {
    // SAFETY: It can be called at any time.
    unsafe { bindings::rds_rust_totalram_pages() }
}

/// Whether the module's rate limit lets another line into the log.
pub(crate) fn may_log() -> bool {
    // SAFETY: It can be called at any time.
    unsafe { bindings::rds_rust_may_log() }
}
