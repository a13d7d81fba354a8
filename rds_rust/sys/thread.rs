// SPDX-License-Identifier: GPL-2.0

//! A kernel thread for one blocking call that may have to be interrupted.

use super::bindings;
use kernel::{
    error::from_err_ptr,
    prelude::*,
    time::{
        msecs_to_jiffies,
        Instant,
        Monotonic, //
    },
    types::Opaque, //
};

struct Call {
    run: KBox<dyn FnMut() + Send>,
    returned: Opaque<bindings::completion>,
}

/// Dropping it waits for the thread to end. Once the call has had its `grace`, any interruptible
/// sleep of it is interrupted, and if it has not begun it is not made.
///
/// # Invariants
///
/// `task` is a counted reference to a kernel thread. `call` is a leaked box, whose closure only
/// that thread uses.
pub(super) struct Thread {
    task: *mut bindings::task_struct,
    call: *mut Call,
    started: Instant<Monotonic>,
    grace_ms: u32,
}

// SAFETY: A thread can be stopped from any other, and the closure is `Send`.
unsafe impl Send for Thread {}

impl Thread {
    pub(super) fn spawn(grace_ms: u32, run: impl FnMut() + Send + 'static) -> Result<Self> {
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
            started: Instant::now(),
            grace_ms,
        })
    }
}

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
        let elapsed = self
            .started
            .elapsed()
            .as_millis()
            .try_into()
            .unwrap_or(u32::MAX);
        let grace = msecs_to_jiffies(self.grace_ms.saturating_sub(elapsed));
        // SAFETY: By the invariants. Once the thread has ended, the box is ours again.
        unsafe {
            bindings::wait_for_completion_timeout((*self.call).returned.get(), grace);
            bindings::kthread_stop_put(self.task);
            drop(KBox::from_raw(self.call));
        }
    }
}
