// SPDX-License-Identifier: GPL-2.0

//! A spinlock that tasks share with bottom halves.

use super::bindings;
use kernel::{
    prelude::*,
    sync::lock::{
        spinlock::SpinLockBackend,
        Backend,
        Lock, //
    },
};

/// A spinlock that is taken with `spin_lock_bh()`.
///
/// Context: process or bottom half, with interrupts enabled. Its holder must not sleep.
pub(crate) type BhLock<T> = Lock<T, BhBackend>;

/// Makes an initialiser for a [`BhLock`], with a lock class of its own.
macro_rules! new_bh_lock {
    ($inner:expr, $name:literal) => {
        $crate::sys::lock::BhLock::new($inner, $name, kernel::static_lock_class!())
    };
}
pub(crate) use new_bh_lock;

/// The [`Backend`] of a [`BhLock`].
pub(crate) struct BhBackend;

// SAFETY: A `spinlock_t` gives mutual exclusion, and the default `relock` calls `lock`.
unsafe impl Backend for BhBackend {
    type State = bindings::spinlock_t;
    type GuardState = ();

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The requirements are the same.
        unsafe { SpinLockBackend::init(ptr, name, key) }
    }

    #[inline]
    unsafe fn lock(ptr: *mut Self::State) {
        // SAFETY: The caller has initialised the lock.
        unsafe { bindings::rds_rust_spin_lock_bh(ptr) }
    }

    unsafe fn try_lock(ptr: *mut Self::State) -> Option<()> {
        // SAFETY: The caller has initialised the lock.
        (unsafe { bindings::rds_rust_spin_trylock_bh(ptr) } != 0).then_some(())
    }

    #[inline]
    unsafe fn unlock(ptr: *mut Self::State, (): &()) {
        // SAFETY: The caller holds the lock.
        unsafe { bindings::rds_rust_spin_unlock_bh(ptr) }
    }

    #[inline]
    unsafe fn assert_is_held(ptr: *mut Self::State) {
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The requirements are the same.
            unsafe { SpinLockBackend::assert_is_held(ptr) }
        }
    }
}
