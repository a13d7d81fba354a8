// SPDX-License-Identifier: GPL-2.0

//! A home for the context of a C callback that is given none.

use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            Full, //
        },
        Arc,
        ArcBorrow, //
    },
    types::ForeignOwnable,
};

/// A static slot for one `Arc`, whose type its user keeps track of.
///
/// Context: any in which the value may be dropped.
///
/// # Invariants
///
/// The pointer is null, or comes from `Arc::into_foreign`.
pub(super) struct Singleton(Atomic<*mut c_void>);

impl Singleton {
    /// An empty slot.
    pub(super) const fn new() -> Self {
        Self(Atomic::new(ptr::null_mut()))
    }

    /// Fills the slot. Fails with `EBUSY` if it is full.
    pub(super) fn set<T: Send + Sync + 'static>(&self, value: Arc<T>) -> Result {
        let value = value.into_foreign();
        if self.0.cmpxchg(ptr::null_mut(), value, Full).is_err() {
            // SAFETY: It was not published, so it is still ours.
            drop(unsafe { Arc::<T>::from_foreign(value) });
            return Err(EBUSY);
        }
        Ok(())
    }

    /// Borrows the value, if there is one.
    ///
    /// # Safety
    ///
    /// Any value was set with this `T`, and is not cleared during `'a`.
    pub(super) unsafe fn get<'a, T: 'static>(&self) -> Option<ArcBorrow<'a, T>> {
        let value = self.0.load(Acquire);
        // SAFETY: By the invariant and the caller's promise, it is a live `Arc<T>`.
        (!value.is_null()).then(|| unsafe { Arc::<T>::borrow(value) })
    }

    /// Empties the slot, and drops its reference.
    ///
    /// # Safety
    ///
    /// Any value was set with this `T`, and no borrow from [`Self::get`] is left.
    pub(super) unsafe fn clear<T: 'static>(&self) {
        // SAFETY: By the invariant and the caller's promise, it is null or an unborrowed `Arc<T>`.
        drop(unsafe { Arc::<T>::try_from_foreign(self.0.xchg(ptr::null_mut(), Full)) });
    }
}
