// SPDX-License-Identifier: GPL-2.0

//! A kernel thread for one blocking call that may have to be interrupted.

use super::bindings;
use kernel::{
    error::from_err_ptr,
    prelude::*, //
};

/// Dropping it interrupts any interruptible sleep of the call, and waits for the thread to end.
/// The call may not have been made at all.
///
/// # Invariants
///
/// `task` is a counted reference to a kernel thread that has the only use of `call`, a leaked box.
pub(super) struct Thread {
    task: *mut bindings::task_struct,
    call: *mut Call,
}

type Call = KBox<dyn FnMut() + Send>;

// SAFETY: A thread can be stopped from any other, and the closure is `Send`.
unsafe impl Send for Thread {}

impl Thread {
    pub(super) fn spawn(call: impl FnMut() + Send + 'static) -> Result<Self> {
        let call: Call = KBox::new(call, GFP_KERNEL)?;
        let mut call = KBox::new(call, GFP_KERNEL)?;
        let data = core::ptr::from_mut::<Call>(&mut call).cast();
        // SAFETY: The thread does not start until it is woken, and by then `data` is leaked to it.
        let task = from_err_ptr(unsafe { bindings::rds_rust_kthread_create(Some(entry), data) })?;
        let call = KBox::into_raw(call);
        // SAFETY: The task cannot exit before it is woken, so it is there to be counted.
        unsafe {
            bindings::get_task_struct(task);
            bindings::wake_up_process(task);
        }
        Ok(Self { task, call })
    }
}

/// # Safety
///
/// `call` is a [`Call`] that nothing else uses until the thread has been stopped.
unsafe extern "C" fn entry(call: *mut c_void) -> c_int {
    // SAFETY: By the caller's promise.
    (unsafe { &mut *call.cast::<Call>() })();
    0
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: By the invariant. Once the thread has ended, the box is ours again.
        unsafe {
            bindings::kthread_stop_put(self.task);
            drop(KBox::from_raw(self.call));
        }
    }
}
