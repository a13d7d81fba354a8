// SPDX-License-Identifier: GPL-2.0

//! Values whose destructors sleep, made safe to let go of in any context.

use super::{
    bindings,
    counted::CountedRef, //
};
use core::{
    mem::ManuallyDrop,
    ops::Deref,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    task::might_sleep,
    types::Opaque, //
};

/// The workqueue on which deferred destructors run.
///
/// Context: process, also to drop it, which waits for the destructors that are queued.
///
/// # Invariants
///
/// The pointer is a workqueue that this owns.
pub(crate) struct CleanupQueue(NonNull<bindings::workqueue_struct>);

// SAFETY: A workqueue can be used and destroyed from any thread.
unsafe impl Send for CleanupQueue {}
// SAFETY: As above.
unsafe impl Sync for CleanupQueue {}

impl CleanupQueue {
    /// Allocates an unbound workqueue.
    pub(crate) fn new() -> Result<Self> {
        // SAFETY: It has no requirements.
        let queue = unsafe { bindings::rds_rust_alloc_workqueue() };
        NonNull::new(queue).map(Self).ok_or(ENOMEM)
    }

    /// Waits for the destructors that have been deferred so far. None of them may call this.
    pub(crate) fn flush(&self) {
        // SAFETY: The queue is valid by the invariant.
        unsafe { bindings::rds_rust_flush_workqueue(self.0.as_ptr()) }
    }
}

impl Drop for CleanupQueue {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The queue is ours. This waits for its work to return.
        unsafe { bindings::destroy_workqueue(self.0.as_ptr()) }
    }
}

/// A shared pointer that leaves the dropping of its value to the [`CleanupQueue`].
///
/// Context: any, also to clone and drop it.
pub(crate) struct Deferred<T: Send + Sync + 'static>(ManuallyDrop<Arc<Inner<T>>>);

/// The allocation behind a [`Deferred`].
#[repr(C)]
struct Inner<T> {
    /// Queued when the last reference goes. It comes first, so that its address is the whole's.
    work: Opaque<bindings::work_struct>,
    /// What is shared.
    value: T,
    /// Where the value is dropped.
    queue: CountedRef<CleanupQueue>,
}

// SAFETY: `work` is touched only by the holder of the last reference.
unsafe impl<T: Send + Sync> Send for Inner<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for Inner<T> {}

impl<T: Send + Sync + 'static> Deferred<T> {
    /// Moves `value` to the heap. If that fails, the value is dropped here.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn new(value: T, queue: &CountedRef<CleanupQueue>) -> Result<Self> {
        let inner = Inner {
            work: Opaque::zeroed(),
            value,
            queue: queue.clone(),
        };
        Ok(Self(ManuallyDrop::new(Arc::new(inner, GFP_KERNEL)?)))
    }

    /// Drops this reference. If it is the last, the value is dropped here and not on the queue.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn release(self) {
        might_sleep();
        let mut this = ManuallyDrop::new(self);
        // SAFETY: `this` is neither dropped nor used again.
        unsafe { ManuallyDrop::drop(&mut this.0) };
    }

    /// Drops the value, on the workqueue.
    ///
    /// # Safety
    ///
    /// `work` is the first field of an `Inner<T>` that came from `Arc::into_raw`.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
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
        let queue = last.queue.clone();
        let work = Arc::into_raw(Arc::from(last)).cast_mut().cast();
        // SAFETY: `work` is the first field of a value that no one else can reach, and `run` takes
        // that value over. The clone keeps the queue alive during the call.
        unsafe {
            bindings::rds_rust_init_work(work, Some(Self::run));
            bindings::rds_rust_queue_work(queue.0.as_ptr(), work);
        }
    }
}
