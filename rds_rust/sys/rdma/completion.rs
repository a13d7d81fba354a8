// SPDX-License-Identifier: GPL-2.0

//! A completion queue that is polled from a bottom half.
//!
//! `ib_alloc_cq` calls back once for each completion and never says that a batch has ended, which
//! is the moment to post receives, acknowledge and wake readers. Like that, this uses `irq_poll`,
//! since a bottom-half workqueue takes a thousand instructions more for each interrupt.

use super::{
    super::{
        lock::{
            new_bh_lock,
            BhLock, //
        },
        numa, //
    },
    bindings,
    cm::Handler,
    device::Device, //
};
use core::ptr;
use kernel::{
    container_of,
    error::{
        from_err_ptr,
        to_result, //
    },
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            AtomicFlag,
            Full,
            Relaxed, //
        },
        Arc, //
    },
    task::might_sleep,
    time::Jiffies,
    types::Opaque,
};

/// The completions that one `ib_poll_cq()` asks for. So many fit in 1 KiB.
const BATCH: usize = 14;
/// How often in a row a queue is polled that claims to have a completion, and gives none.
const ROUNDS: usize = 4;

/// What one run of the handler counts against the budget of the softirq.
const WEIGHT: c_int = 32;

/// Spreads queues over the interrupts that are near a device.
static NEXT_VECTOR: Atomic<u32> = Atomic::new(0);

/// What the device's interrupt reaches.
#[repr(C)]
#[pin_data]
struct Notifier<H> {
    /// Calls the handler in a softirq. It comes first, so that its address is the whole's.
    #[pin]
    poller: Opaque<bindings::irq_poll>,
    /// Schedules the poller from an interrupt, for a provider that calls from a task.
    #[pin]
    relay: Opaque<bindings::irq_work>,
    /// Held while the handler runs, since it may be scheduled again by then.
    #[pin]
    running: BhLock<()>,
    /// Completed in place of calling the handler, once that is disabled.
    #[pin]
    event: Opaque<bindings::completion>,
    /// The handler is called no more.
    is_disabled: AtomicFlag,
    /// The device has reported an error of the queue, which as a rule is an overrun.
    has_failed: AtomicFlag,
    /// What is told of completions.
    handler: Arc<H>,
}

/// The fields of a work completion that mean something even after an error.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    /// The `wr_id` of the work request.
    pub(super) id: u64,
    /// How it ended.
    pub(super) status: bindings::ib_wc_status,
    /// The bytes that a successful receive got.
    pub(super) len: u32,
}

/// An `ib_cq`, and the bottom half that its interrupt schedules.
///
/// Context: process to drop it, which waits for the handler.
///
/// # Invariants
///
/// `raw` is owned, and its context is `notifier`.
pub(super) struct CompletionQueue<H: Handler> {
    /// The queue.
    raw: *mut bindings::ib_cq,
    /// Freed after the queue is destroyed.
    notifier: Pin<KBox<Notifier<H>>>,
    /// What the last `ib_poll_cq()` returned.
    batch: KVec<bindings::ib_wc>,
    /// The first entry of `batch` that has not been handed out.
    next: usize,
    /// The last poll emptied the queue, and the queue has not been armed since.
    exhausted: bool,
    /// Why it cannot be polled any more.
    error: Option<Error>,
}

impl<H: Handler> CompletionQueue<H> {
    /// Makes a queue of at least `entries`. The handler is not called before [`Self::schedule`].
    ///
    /// Context: process; it may sleep.
    ///
    /// # Safety
    ///
    /// The queue is dropped after its queue pair, and before the device.
    pub(super) unsafe fn new(device: &Device, entries: u32, handler: Arc<H>) -> Result<Self> {
        let batch = numa::with_capacity(BATCH, GFP_KERNEL, device.node())?;
        let notifier = pin_init!(Notifier::<H> {
            // SAFETY: The slot is valid and pinned, and is the first field, as `run` needs.
            poller <- Opaque::ffi_init(|slot| unsafe {
                bindings::irq_poll_init(slot, WEIGHT, Some(Self::run))
            }),
            // SAFETY: The slot is valid and pinned, and is the field that `relayed` expects.
            relay <- Opaque::ffi_init(|slot| unsafe {
                bindings::rds_rust_init_irq_work(slot, Some(Self::relayed))
            }),
            running <- new_bh_lock!((), c"rds completion handler"),
            // SAFETY: The slot is valid and pinned.
            event <- Opaque::ffi_init(|slot| unsafe { bindings::rds_rust_init_completion(slot) }),
            is_disabled: AtomicFlag::new(false),
            has_failed: AtomicFlag::new(false),
            handler,
        });
        let notifier = KBox::pin_init(notifier, GFP_KERNEL)?;
        let attributes = bindings::ib_cq_init_attr {
            cqe: entries,
            comp_vector: NEXT_VECTOR.fetch_add(1, Relaxed) % device.limits().near_vectors.max(1),
            flags: 0,
        };
        // SAFETY: The notifier is pinned, and `drop` stops all use of it before it is freed.
        let raw = from_err_ptr(unsafe {
            let context = ptr::from_ref::<Notifier<H>>(&notifier).cast_mut().cast();
            bindings::rds_rust_create_cq(
                device.as_ptr(),
                Some(Self::interrupt),
                Some(Self::error),
                context,
                &attributes,
            )
        })?;
        Ok(Self {
            raw,
            notifier,
            batch,
            next: 0,
            exhausted: false,
            error: None,
        })
    }

    /// The C structure, which is valid for as long as this is.
    ///
    /// Context: any.
    pub(super) fn as_ptr(&self) -> *mut bindings::ib_cq {
        self.raw
    }

    /// The next completion. After `None` the handler is called when there may be another.
    ///
    /// An error may have cost completions, so every later call gives it too.
    ///
    /// Context: process or bottom half.
    #[inline]
    pub(super) fn poll(&mut self) -> Result<Option<Entry>> {
        if self.next == self.batch.len() {
            if let Some(error) = self.error {
                return Err(error);
            }
            self.refill()
                .inspect_err(|&error| self.error = Some(error))?;
        }
        Ok(self.batch.get(self.next).map(|entry| {
            self.next += 1;
            Entry {
                // SAFETY: Every request is posted with an id.
                id: unsafe { entry.__bindgen_anon_1.wr_id },
                status: entry.status,
                len: entry.byte_len,
            }
        }))
    }

    /// Whether [`Self::poll`] would give a completion or an error. It leaves the queue as armed as
    /// it is, so a caller that gets `true` has to go on as the handler does.
    ///
    /// Context: process or bottom half.
    pub(super) fn peek(&mut self) -> bool {
        if self.next == self.batch.len() && self.error.is_none() {
            self.error = self.fetch().err();
        }
        self.next < self.batch.len() || self.error.is_some()
    }

    /// Replaces the batch by what the device has.
    #[inline(always)]
    fn fetch(&mut self) -> Result {
        self.batch.clear();
        self.next = 0;
        // SAFETY: The vector has room for a batch, and the device fills as many as it says.
        unsafe {
            let polled =
                bindings::rds_rust_poll_cq(self.raw, BATCH as c_int, self.batch.as_mut_ptr());
            to_result(polled)?;
            self.batch.inc_len(BATCH.min(polled as usize));
        }
        Ok(())
    }

    /// Polls for a new batch. If that is empty, the queue is armed or the handler is scheduled.
    #[inline]
    fn refill(&mut self) -> Result {
        self.batch.clear();
        self.next = 0;
        if self.notifier.has_failed.load(Relaxed) {
            return Err(EOVERFLOW);
        }
        for _ in 0..ROUNDS {
            if core::mem::take(&mut self.exhausted) {
                let flags = bindings::IB_CQ_NEXT_COMP | bindings::IB_CQ_REPORT_MISSED_EVENTS;
                // SAFETY: The queue is valid.
                match unsafe { bindings::rds_rust_req_notify_cq(self.raw, flags) } {
                    1.. => {}
                    result => return to_result(result),
                }
            }
            self.fetch()?;
            self.exhausted = self.batch.len() < BATCH;
            if !self.batch.is_empty() {
                return Ok(());
            }
        }
        self.schedule();
        Ok(())
    }

    /// Has the handler called, whether or not there is a completion.
    ///
    /// Context: any.
    pub(super) fn schedule(&mut self) {
        self.notifier.schedule();
    }

    /// Waits for the handler, and has it called no more.
    ///
    /// Context: process, with no lock held that the handler takes.
    pub(super) fn disable(&mut self) {
        if !self.notifier.is_disabled.xchg(true, Full) {
            // SAFETY: The poller is initialised, and has not been disabled before.
            unsafe { bindings::irq_poll_disable(self.notifier.poller.get()) };
            drop(self.notifier.running.lock());
        }
    }

    /// After [`Self::disable`]: the next completion, waiting for it as long as `timeout` lasts.
    /// There is none after an error.
    ///
    /// Context: process; it may sleep.
    pub(super) fn wait(&mut self, timeout: &mut Jiffies) -> Option<Entry> {
        loop {
            // SAFETY: The completion is initialised.
            unsafe { bindings::rds_rust_reinit_completion(self.notifier.event.get()) };
            let entry = self.poll().ok()?;
            if entry.is_some() || *timeout == 0 {
                return entry;
            }
            // SAFETY: The completion is initialised.
            *timeout = unsafe {
                bindings::wait_for_completion_timeout(self.notifier.event.get(), *timeout)
            };
        }
    }

    /// The queue's completion handler, which a device may call from a hard interrupt.
    ///
    /// # Safety
    ///
    /// `context` is the notifier of a queue that has not been destroyed.
    unsafe extern "C" fn interrupt(_: *mut bindings::ib_cq, context: *mut c_void) {
        // SAFETY: By the caller's promise.
        let notifier = unsafe { &*context.cast::<Notifier<H>>() };
        if notifier.is_disabled.load(Relaxed) {
            // SAFETY: The completion is initialised.
            return unsafe { bindings::complete(notifier.event.get()) };
        }
        // A softirq that a task raises is left to ksoftirqd, at the cost of two task switches.
        // SAFETY: The work is initialised, and `drop` waits for it.
        if !unsafe { bindings::rds_rust_relay_from_task(notifier.relay.get()) } {
            notifier.schedule();
        }
    }

    /// The function of the interrupt that [`Self::interrupt`] has raised.
    ///
    /// # Safety
    ///
    /// `work` is the `relay` of a live notifier.
    unsafe extern "C" fn relayed(work: *mut bindings::irq_work) {
        // SAFETY: By the caller's promise.
        unsafe { &*container_of!(Opaque::cast_from(work), Notifier<H>, relay) }.schedule();
    }

    /// The queue's event handler, which may run in a hard interrupt too. Its only event is an error.
    ///
    /// # Safety
    ///
    /// As for [`Self::interrupt`].
    unsafe extern "C" fn error(_: *mut bindings::ib_event, context: *mut c_void) {
        // SAFETY: By the caller's promise.
        unsafe {
            (*context.cast::<Notifier<H>>())
                .has_failed
                .store(true, Relaxed);
            Self::interrupt(ptr::null_mut(), context);
        }
    }

    /// The poller's function, which runs in a softirq.
    ///
    /// # Safety
    ///
    /// `poller` is the start of a live notifier, and is scheduled.
    unsafe extern "C" fn run(poller: *mut bindings::irq_poll, _weight: c_int) -> c_int {
        // SAFETY: By the caller's promise. Once it is completed, `disable` waits for the lock.
        let notifier = unsafe { &*poller.cast::<Notifier<H>>() };
        let _running = notifier.running.lock();
        // SAFETY: It is scheduled. It is completed first, so that no event during the run is lost.
        unsafe { bindings::irq_poll_complete(poller) };
        notifier.handler.completions();
        // Any less than the weight tells the softirq that the poller has been completed.
        WEIGHT - 1
    }
}

impl<H> Notifier<H> {
    /// Has the handler called, unless it is disabled.
    fn schedule(&self) {
        // SAFETY: The poller is initialised, and is disabled before it is freed.
        unsafe { bindings::irq_poll_sched(self.poller.get()) }
    }
}

impl<H: Handler> Drop for CompletionQueue<H> {
    fn drop(&mut self) {
        might_sleep();
        self.disable();
        // SAFETY: The queue is ours, and its queue pair is gone. No interrupt follows.
        unsafe {
            bindings::rds_rust_destroy_cq(self.raw);
            bindings::irq_work_sync(self.notifier.relay.get());
        }
    }
}
