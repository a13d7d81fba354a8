// SPDX-License-Identifier: GPL-2.0

//! Sound wrappers for what the `kernel` crate lacks. All of the module's `unsafe` is here, and none
//! of the protocol: only [`trace`] and [`uapi`], which mirror C headers, name anything of RDS.
//!
//! # Calling contexts
//!
//! A "Context" line says where a function may be called. One on a type or a module holds for each
//! function in it that has none of its own.
//!
//! - *Process*: a task that holds no spinlock. A destructor that needs this says so, and calls
//!   [`might_sleep`](kernel::task::might_sleep). [`cleanup::Deferred`] lifts the need.
//! - *Process or bottom half*: also a softirq, and under a [`lock::BhLock`]. It does not sleep.
//! - *Any*: also a hard interrupt, but not an NMI.

// `missing_docs` sees only what a crate exports, and a module exports nothing.
#![warn(clippy::missing_docs_in_private_items)]

pub(crate) mod alias;
mod atomic_alloc;
mod bindings;
mod block;
pub(crate) mod bytes;
pub(crate) mod cleanup;
pub(crate) mod clock;
pub(crate) mod compat;
pub(crate) mod counted;
pub(crate) mod counters;
pub(crate) mod debugfs;
pub(crate) mod deque;
pub(crate) mod errno;
pub(crate) mod list;
pub(crate) mod lock;
pub(crate) mod memlock;
pub(crate) mod net;
mod numa;
pub(crate) mod parameters;
pub(crate) mod pinned;
pub(crate) mod rdma;
pub(crate) mod recycler;
pub(crate) mod shared;
mod singleton;
pub(crate) mod sysctl;
pub(crate) mod task;
mod thread;
pub(crate) mod trace;
pub(crate) mod uapi;
pub(crate) mod user_bytes;
pub(crate) mod work;

use kernel::{
    alloc::Flags,
    prelude::*, //
};

/// For allocations under a spinlock or in a bottom half, whose failure the caller handles.
///
/// Context: any.
pub(crate) fn atomic() -> Flags {
    GFP_ATOMIC | __GFP_NOWARN
}

/// Like [`atomic`], and charges the current task's memory cgroup, even past its limit.
///
/// Context: any.
pub(crate) fn atomic_charged() -> Flags {
    atomic() | (GFP_KERNEL_ACCOUNT & !GFP_KERNEL)
}

/// Warns in a debug build unless `holds`. `warn_on!` needs files that some distributions omit.
///
/// Context: any.
#[inline]
pub(crate) fn check(holds: bool) {
    if cfg!(debug_assertions) && !holds {
        // SAFETY: It can be called at any time.
        unsafe { bindings::rds_rust_warn() }
    }
}

/// A random number from the kernel's generator.
///
/// Context: any.
pub(crate) fn random() -> u64 {
    // SAFETY: It can be called at any time.
    unsafe { bindings::get_random_u64() }
}

/// The machine's memory, in pages.
///
/// Context: any.
pub(crate) fn total_pages() -> usize {
    // SAFETY: It can be called at any time.
    unsafe { bindings::rds_rust_totalram_pages() }
}

/// Whether the module's rate limit lets another line into the log.
///
/// Context: any.
pub(crate) fn may_log() -> bool {
    // SAFETY: It can be called at any time.
    unsafe { bindings::rds_rust_may_log() }
}

/// Like [`may_log`], with a limit of its own, so that news of links cannot crowd out that of a loss.
///
/// Context: any.
pub(crate) fn may_log_loss() -> bool {
    // SAFETY: It can be called at any time.
    unsafe { bindings::rds_rust_may_log_loss() }
}

/// The same for what an administrator has ordered, which must crowd out neither.
///
/// Context: any.
pub(crate) fn may_log_order() -> bool {
    // SAFETY: It can be called at any time.
    unsafe { bindings::rds_rust_may_log_order() }
}
