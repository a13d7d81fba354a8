// SPDX-License-Identifier: GPL-2.0

//! How near the current task is to its end.
//!
//! Context: process.

use super::bindings;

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
