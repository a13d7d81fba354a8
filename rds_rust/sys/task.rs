// SPDX-License-Identifier: GPL-2.0

//! The current task: how near it is to its end, and its spinning.
//!
//! Context: process.

use super::bindings;

/// Pauses in a loop that spins. Any other task of this CPU runs first, since it may be the one that
/// is waited for, such as a software provider's worker.
pub(crate) fn relax() {
    kernel::task::might_sleep();
    // SAFETY: It can be called by any task that may sleep.
    unsafe { bindings::rds_rust_task_relax() }
}

/// Whether it is exiting. No signal reaches it any more, so nothing could end a wait.
pub(crate) fn is_exiting() -> bool {
    // SAFETY: It can be called by any task.
    unsafe { bindings::rds_rust_task_is_exiting() }
}

/// Whether a fatal signal is pending, or is why it exits.
pub(crate) fn is_killed() -> bool {
    // SAFETY: It can be called by any task.
    unsafe { bindings::rds_rust_task_is_killed() }
}
