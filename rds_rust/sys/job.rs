// SPDX-License-Identifier: GPL-2.0

//! Delayed work that can be brought forward and stopped, which `kernel::workqueue` cannot.

use super::bindings;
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
    time::msecs_to_jiffies,
    types::{
        ForeignOwnable,
        Opaque, //
    },
};

pub(crate) trait Run: Send + Sync + Sized + 'static {
    /// Runs in process context and may sleep for long. Runs of one job never overlap.
    fn run(this: &Arc<Self>);
}

/// Runs a target on request, from [`Job::start`] until [`Job::stop`].
///
/// It holds a reference to the target for that time, so a job inside its own target has to be
/// stopped before either is freed.
///
/// # Invariants
///
/// `target` is null or comes from `Arc::<T>::into_foreign`, and is taken back only once the work
/// is disabled and idle. Once `stopped` is set, it is both for good.
#[repr(C)]
#[pin_data(PinnedDrop)]
pub(crate) struct Job<T: Run> {
    #[pin]
    work: Opaque<bindings::delayed_work>,
    target: Atomic<*mut c_void>,
    stopped: AtomicFlag,
    _target: core::marker::PhantomData<fn(T)>,
}

// SAFETY: The workqueue serialises access to the work item, and `T` is `Send` and `Sync`.
unsafe impl<T: Run> Send for Job<T> {}
// SAFETY: As above.
unsafe impl<T: Run> Sync for Job<T> {}

impl<T: Run> Job<T> {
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

    /// Sets the target. A second call has no effect.
    pub(crate) fn start(&self, target: Arc<T>) {
        let target = target.into_foreign();
        if self.target.cmpxchg(ptr::null_mut(), target, Full).is_err() {
            // SAFETY: It was not published, so it is still ours.
            drop(unsafe { Arc::<T>::from_foreign(target) });
        }
    }

    /// Asks for a run as soon as possible.
    pub(crate) fn run_now(&self) {
        // SAFETY: The work is initialised, and is disabled before it is freed.
        unsafe { bindings::rds_rust_expedite_work(self.work.get()) }
    }

    /// Asks for a run after `ms` milliseconds, unless one is already pending.
    pub(crate) fn run_after(&self, ms: u64) {
        let delay = msecs_to_jiffies(ms.try_into().unwrap_or(u32::MAX));
        // SAFETY: The work is initialised, and is disabled before it is freed.
        unsafe { bindings::rds_rust_queue_delayed_work(self.work.get(), delay) }
    }

    /// Runs the target a last time, in the caller, and lets no other run follow. It sleeps.
    ///
    /// A flush would not do: [`Self::run_now`] takes a pending run from under it and queues that
    /// again, where disabling cancels it.
    pub(crate) fn stop(&self) {
        // SAFETY: The work is initialised.
        unsafe { bindings::disable_delayed_work_sync(self.work.get()) };
        self.stopped.store(true, Release);
        // SAFETY: By the invariant it is null or an `Arc<T>`, and the work is disabled and idle.
        let target = unsafe { Arc::<T>::try_from_foreign(self.target.xchg(ptr::null_mut(), Full)) };
        if let Some(target) = target {
            T::run(&target);
        }
    }

    /// # Safety
    ///
    /// `work` is the start of a live `Job<T>`.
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
impl<T: Run> PinnedDrop for Job<T> {
    fn drop(self: Pin<&mut Self>) {
        // A stopped job may be dropped in atomic context, and has nothing to wait for.
        if !self.stopped.load(Acquire) {
            self.stop();
        }
    }
}
