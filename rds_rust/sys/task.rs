// SPDX-License-Identifier: GPL-2.0

//! The current task: its process, how near it is to its end, and its spinning.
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

/// Names a process, also once that has exited.
///
/// Context: any, to drop it.
///
/// # Invariants
///
/// The pointer is a counted reference.
pub(crate) struct Pid(*mut bindings::pid);

// SAFETY: A `struct pid` can be read and let go of from any thread.
unsafe impl Send for Pid {}
// SAFETY: As above.
unsafe impl Sync for Pid {}

impl Pid {
    /// That of the current task's process.
    pub(crate) fn current() -> Self {
        // SAFETY: It can be called by any task.
        Self(unsafe { bindings::rds_rust_get_current_process() })
    }

    /// Its number in the current task's namespace. It is 0 if the process has none there, or has
    /// exited, since another may have its number by then.
    pub(crate) fn number(&self) -> i32 {
        // SAFETY: It is alive by the invariant.
        unsafe { bindings::rds_rust_pid_number(self.0) }
    }
}

impl Drop for Pid {
    fn drop(&mut self) {
        // SAFETY: The reference is ours by the invariant.
        unsafe { bindings::rds_rust_put_pid(self.0) }
    }
}
