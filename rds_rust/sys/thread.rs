// SPDX-License-Identifier: GPL-2.0

//! A kernel thread for one blocking call that may have to be interrupted.

use super::{
    bindings,
    clock, //
};
use kernel::{
    error::from_err_ptr,
    prelude::*,
    task::might_sleep,
    time::{
        Delta,
        Instant,
        Monotonic, //
    },
    types::Opaque, //
};

/// What a [`Thread`] shares with its task.
struct Call {
    /// The blocking call.
    run: KBox<dyn FnMut() + Send>,
    /// Completed when it has returned.
    returned: Opaque<bindings::completion>,
}

/// A kernel thread that makes one call.
///
/// Context: process. Dropping it waits for the thread to end. Once the call has had its `grace`,
/// any interruptible sleep of it is interrupted, and if it has not begun it is not made.
///
/// # Invariants
///
/// `task` is a counted reference to a kernel thread. `call` is a leaked box, whose closure only
/// that thread uses.
pub(super) struct Thread {
    /// The thread.
    task: *mut bindings::task_struct,
    /// Freed once the thread has ended.
    call: *mut Call,
    /// When the grace period ends.
    deadline: Instant<Monotonic>,
}

// SAFETY: A thread can be stopped from any other, and the closure is `Send`.
unsafe impl Send for Thread {}

impl Thread {
    /// Starts a thread that calls `run` once. The `grace` counts from now.
    pub(super) fn spawn(grace: Delta, run: impl FnMut() + Send + 'static) -> Result<Self> {
        let call = Call {
            run: KBox::new(run, GFP_KERNEL)?,
            returned: Opaque::zeroed(),
        };
        let call = KBox::into_raw(KBox::new(call, GFP_KERNEL)?);
        // SAFETY: The box stays where it is until `drop` has stopped the thread. The task cannot
        // exit before it is woken, so it is there to be counted.
        let task = unsafe {
            bindings::rds_rust_init_completion((*call).returned.get());
            let task = from_err_ptr(bindings::rds_rust_kthread_create(Some(entry), call.cast()))
                .inspect_err(|_| drop(KBox::from_raw(call)))?;
            bindings::get_task_struct(task);
            bindings::wake_up_process(task);
            task
        };
        Ok(Self {
            task,
            call,
            deadline: Instant::now() + grace,
        })
    }
}

/// The thread's function.
///
/// # Safety
///
/// `call` is a [`Call`] that meets the invariants of [`Thread`].
unsafe extern "C" fn entry(call: *mut c_void) -> c_int {
    let call = call.cast::<Call>();
    // SAFETY: By the caller's promise.
    unsafe {
        ((*call).run)();
        bindings::complete((*call).returned.get());
    }
    0
}

impl Drop for Thread {
    fn drop(&mut self) {
        might_sleep();
        let grace = clock::to_jiffies(self.deadline - Instant::now());
        // SAFETY: By the invariants. Once the thread has ended, the box is ours again.
        unsafe {
            bindings::wait_for_completion_timeout((*self.call).returned.get(), grace);
            bindings::kthread_stop_put(self.task);
            drop(KBox::from_raw(self.call));
        }
    }
}
