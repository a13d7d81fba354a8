// SPDX-License-Identifier: GPL-2.0

//! Shared ownership in which one party decides when, and in what context, the value dies.

use core::{
    mem::ManuallyDrop,
    ops::Deref,
    ptr::NonNull, //
};
use kernel::{
    prelude::*,
    sync::{
        Arc,
        Completion, //
    },
    task::might_sleep,
};

/// Owns a value, and hands out counted references to it.
///
/// Context: process. Dropping it sleeps until every [`CountedRef`] is gone, and then drops the
/// value. So the task that drops it must hold none.
pub(crate) struct Counted<T> {
    /// The owner's reference, which keeps the count above zero until `drop`.
    own: ManuallyDrop<CountedRef<T>>,
    /// Completed when the last reference has gone.
    released: Arc<Completion>,
}

/// Keeps the value of a [`Counted`] alive. Unlike an `Arc`, it never runs the value's destructor.
///
/// Context: any, also to clone and drop it.
pub(crate) struct CountedRef<T>(Arc<Shared<T>>);

/// What the references count.
///
/// # Invariants
///
/// `value` is a leaked `KBox`, which is not freed before `released` is completed.
struct Shared<T> {
    /// The value, which the [`Counted`] frees.
    value: NonNull<T>,
    /// Completed when this is dropped.
    released: Arc<Completion>,
}

// SAFETY: It gives out shared references, and the owner may drop the value on any thread.
unsafe impl<T: Send + Sync> Send for Shared<T> {}
// SAFETY: As above.
unsafe impl<T: Send + Sync> Sync for Shared<T> {}

impl<T> Counted<T> {
    /// Moves `value` to the heap.
    pub(crate) fn new(value: T) -> Result<Self> {
        let released = Arc::pin_init(Completion::new(), GFP_KERNEL)?;
        let shared = kernel::sync::UniqueArc::new_uninit(GFP_KERNEL)?;
        let value = NonNull::from(KBox::leak(KBox::new(value, GFP_KERNEL)?));
        // INVARIANT: Only `drop` frees the box, after it has waited.
        let shared = shared.write(Shared {
            value,
            released: released.clone(),
        });
        Ok(Self {
            own: ManuallyDrop::new(CountedRef(shared.into())),
            released,
        })
    }

    /// Takes a reference.
    ///
    /// Context: any.
    pub(crate) fn get(&self) -> CountedRef<T> {
        CountedRef::clone(&self.own)
    }
}

impl<T> Drop for Counted<T> {
    fn drop(&mut self) {
        might_sleep();
        let value = self.own.0.value;
        // SAFETY: The field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.own) };
        self.released.wait_for_completion();
        // SAFETY: It is a leaked box, and the last reference to it has been dropped.
        drop(unsafe { KBox::from_raw(value.as_ptr()) });
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        self.released.complete_all();
    }
}

impl<T> Clone for CountedRef<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for CountedRef<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: `released` is not completed while this reference exists, so the value is alive.
        unsafe { self.0.value.as_ref() }
    }
}
