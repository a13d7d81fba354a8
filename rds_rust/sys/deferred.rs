// SPDX-License-Identifier: GPL-2.0

//! Values whose destructors sleep, made safe to let go of in any context.

use super::{
    bindings,
    lend::Loan, //
};
use core::{
    mem::ManuallyDrop,
    ops::Deref,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    types::Opaque, //
};

/// The workqueue on which deferred destructors run.
///
/// # Invariants
///
/// The pointer is a workqueue that this owns.
pub(crate) struct Reaper(NonNull<bindings::workqueue_struct>);

// SAFETY: A workqueue can be used and destroyed from any thread.
unsafe impl Send for Reaper {}
// SAFETY: As above.
unsafe impl Sync for Reaper {}

impl Reaper {
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: It has no requirements.
        let queue = unsafe { bindings::rds_rust_alloc_workqueue() };
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }

    /// Waits for the destructors that have been deferred so far.
    pub(crate) fn flush(&self) {
        // SAFETY: The queue is valid by the invariant.
        unsafe { bindings::rds_rust_flush_workqueue(self.0.as_ptr()) }
    }
}

impl Drop for Reaper {
    fn drop(&mut self) {
        // SAFETY: The queue is ours. This waits for its work to return.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) }
    }
}

/// A shared pointer that leaves the dropping of its value to the [`Reaper`].
pub(crate) struct Deferred<T: Send + Sync + 'static>(ManuallyDrop<Arc<Inner<T>>>);

#[repr(C)]
struct Inner<T> {
    work: Opaque<bindings::work_struct>,
    value: T,
    reaper: Loan<Reaper>,
}

// SAFETY: `work` is touched only by the holder of the last reference.
unsafe impl<T: Send + Sync> Send for Inner<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for Inner<T> {}

impl<T: Send + Sync + 'static> Deferred<T> {
    pub(crate) fn new(value: T, reaper: &Loan<Reaper>) -> Result<Self> {
        let inner = Inner {
            work: Opaque::zeroed(),
            value,
            reaper: reaper.clone(),
        };
        Ok(Self(ManuallyDrop::new(Arc::new(inner, GFP_KERNEL)?)))
    }

    /// Lets go in process context: if this is the last reference, the value is dropped here.
    pub(crate) fn release(self) {
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is neither dropped nor used again.
        unsafe { ManuallyDrop::drop(&mut this.0) };
    }

    /// # Safety
    ///
    /// `work` is the first field of an `Inner<T>` that came from `Arc::into_raw`.
    unsafe extern "C" fn reap(work: *mut bindings::work_struct) {
        // SAFETY: By the caller's promise. A work item may free itself.
        drop(unsafe { Arc::from_raw(work.cast::<Inner<T>>()) });
    }
}

impl<T: Send + Sync + 'static> Clone for Deferred<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T: Send + Sync + 'static> Deref for Deferred<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: Send + Sync + 'static> Drop for Deferred<T> {
    fn drop(&mut self) {
        // SAFETY: The field is not used again.
        let inner = unsafe { ManuallyDrop::take(&mut self.0) };
        let Some(last) = Arc::into_unique_or_drop(inner) else {
            return;
        };
        let reaper = last.reaper.clone();
        let work = Arc::into_raw(Arc::from(last)).cast_mut().cast();
        // SAFETY: `work` is the first field of a value that no one else can reach, and `reap` takes
        // that value over. The loan keeps the queue alive during the call.
        unsafe {
            bindings::rds_rust_init_work(work, Some(Self::reap));
            bindings::rds_rust_queue_work(reaper.0.as_ptr(), work);
        }
    }
}
