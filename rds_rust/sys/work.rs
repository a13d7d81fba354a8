// SPDX-License-Identifier: GPL-2.0

//! Delayed work that can be brought forward and stopped, which `kernel::workqueue` cannot.

use super::{
    bindings,
    clock, //
};
use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Acquire,
            Atomic,
            AtomicFlag,
            Full,
            Release, //
        },
        Arc,
        LockClassKey, //
    },
    task::might_sleep,
    time::Delta,
    types::{
        ForeignOwnable,
        Opaque, //
    },
};

/// What a [`DelayedWork`] runs.
pub(crate) trait WorkItem: Send + Sync + Sized + 'static {
    /// Does the work. Runs of one [`DelayedWork`] never overlap.
    ///
    /// Context: process, on `system_dfl_long_wq` or in the caller of [`DelayedWork::stop`]. It may
    /// sleep for long.
    fn run(this: &Arc<Self>);
}

/// Runs a target on request, from [`DelayedWork::start`] until [`DelayedWork::stop`].
///
/// It holds a reference to the target for that time, so work that is a field of its own target
/// has to be stopped before either is freed.
///
/// Context: any to drop it once it is stopped. Before that, dropping it stops it, and sleeps.
///
/// # Invariants
///
/// `target` is null or comes from `Arc::<T>::into_foreign`, and is taken back only once the work
/// is disabled and idle. Once `stopped` is set, it is both for good.
#[repr(C)]
#[pin_data(PinnedDrop)]
pub(crate) struct DelayedWork<T: WorkItem> {
    /// It comes first, so that its address is the whole's.
    #[pin]
    work: Opaque<bindings::delayed_work>,
    /// What is run.
    target: Atomic<*mut c_void>,
    /// Set by [`Self::stop`].
    stopped: AtomicFlag,
    /// The type behind `target`.
    _target: core::marker::PhantomData<fn(T)>,
}

// SAFETY: The workqueue serialises access to the work item, and `T` is `Send` and `Sync`.
unsafe impl<T: WorkItem> Send for DelayedWork<T> {}
// SAFETY: As above.
unsafe impl<T: WorkItem> Sync for DelayedWork<T> {}

impl<T: WorkItem> DelayedWork<T> {
    /// Idle work without a target. Lockdep knows it by `class`, so work that waits for other work
    /// needs a class of its own.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn new(class: Pin<&'static LockClassKey>) -> impl PinInit<Self> {
        pin_init!(Self {
            // SAFETY: The slot is valid and pinned, and is the first field, as `entry` needs.
            work <- Opaque::ffi_init(|slot| unsafe {
                bindings::rds_rust_init_delayed_work(slot, Some(Self::entry), class.as_ptr())
            }),
            target: Atomic::new(ptr::null_mut()),
            stopped: AtomicFlag::new(false),
            _target: core::marker::PhantomData,
        })
    }

    /// Sets the target. A run before this does nothing, and a second call has no effect.
    ///
    /// Context: any in which `target` may be dropped.
    pub(crate) fn start(&self, target: Arc<T>) {
        let target = target.into_foreign();
        if self.target.cmpxchg(ptr::null_mut(), target, Full).is_err() {
            // SAFETY: It was not published, so it is still ours.
            drop(unsafe { Arc::<T>::from_foreign(target) });
        }
    }

    /// Asks for a run as soon as possible, which brings a delayed one forward.
    ///
    /// Context: any.
    pub(crate) fn run_now(&self) {
        // SAFETY: The work is initialised, and is disabled before it is freed.
        unsafe { bindings::rds_rust_expedite_work(self.work.get()) }
    }

    /// Asks for a run after `delay`, unless one is already pending.
    ///
    /// Context: any.
    pub(crate) fn run_after(&self, delay: Delta) {
        let delay = clock::to_jiffies(delay);
        // SAFETY: The work is initialised, and is disabled before it is freed.
        unsafe { bindings::rds_rust_queue_delayed_work(self.work.get(), delay) }
    }

    /// Runs the target a last time, in the caller, and lets no other run follow.
    ///
    /// A flush would not do: [`Self::run_now`] takes a pending run from under it and queues that
    /// again, where disabling cancels it.
    ///
    /// Context: process, but not a run of this work, which it waits for.
    pub(crate) fn stop(&self) {
        might_sleep();
        // SAFETY: The work is initialised.
        unsafe { bindings::disable_delayed_work_sync(self.work.get()) };
        self.stopped.store(true, Release);
        // SAFETY: By the invariant it is null or an `Arc<T>`, and the work is disabled and idle.
        let target = unsafe { Arc::<T>::try_from_foreign(self.target.xchg(ptr::null_mut(), Full)) };
        if let Some(target) = target {
            T::run(&target);
        }
    }

    /// The work function.
    ///
    /// # Safety
    ///
    /// `work` is the start of a live `DelayedWork<T>`.
    unsafe extern "C" fn entry(work: *mut bindings::work_struct) {
        // SAFETY: By the caller's promise.
        let target = unsafe { &*work.cast::<Self>() }.target.load(Acquire);
        if !target.is_null() {
            // SAFETY: By the invariant the reference is not taken back during a run.
            T::run(&unsafe { Arc::<T>::borrow(target) }.into());
        }
    }
}

#[pinned_drop]
impl<T: WorkItem> PinnedDrop for DelayedWork<T> {
    fn drop(self: Pin<&mut Self>) {
        // Stopped work may be dropped in atomic context, and has nothing to wait for.
        if !self.stopped.load(Acquire) {
            self.stop();
        }
    }
}
