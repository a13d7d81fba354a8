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
use core::ptr::{
    self,
    NonNull, //
};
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
    /// Whether `relay` is used.
    relays: AtomicFlag,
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

/// An `ib_cq`, and the bottom half that its interrupt schedules. Receives may have a second one,
/// which is polled with the first: only a queue without sends can wait for solicited events.
///
/// Context: process to drop it, which waits for the handler.
///
/// # Invariants
///
/// `raw` and `receives` are owned, and their context is `notifier`.
pub(super) struct CompletionQueue<H: Handler> {
    /// The queue.
    raw: *mut bindings::ib_cq,
    /// The queue of receives, if they have their own.
    receives: Option<NonNull<bindings::ib_cq>>,
    /// Freed after the queues are destroyed.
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
    /// Makes a queue for so many sends and receives, or one for each if `split`. The handler is not
    /// called before [`Self::schedule`].
    ///
    /// Context: process; it may sleep.
    ///
    /// # Safety
    ///
    /// The queue is dropped after its queue pair, and before the device.
    pub(super) unsafe fn new(
        device: &Device,
        (sends, receives): (u32, u32),
        split: bool,
        handler: Arc<H>,
    ) -> Result<Self> {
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
            relays: AtomicFlag::new(true),
            running <- new_bh_lock!((), c"rds completion handler"),
            // SAFETY: The slot is valid and pinned.
            event <- Opaque::ffi_init(|slot| unsafe { bindings::rds_rust_init_completion(slot) }),
            is_disabled: AtomicFlag::new(false),
            has_failed: AtomicFlag::new(false),
            handler,
        });
        let notifier = KBox::pin_init(notifier, GFP_KERNEL)?;
        let context = ptr::from_ref::<Notifier<H>>(&notifier).cast_mut().cast();
        let comp_vector = NEXT_VECTOR.fetch_add(1, Relaxed) % device.limits().near_vectors.max(1);
        let create = |cqe| {
            let attributes = bindings::ib_cq_init_attr {
                cqe,
                comp_vector,
                flags: 0,
            };
            // SAFETY: The notifier is pinned, and `drop` stops all use of it before it is freed.
            from_err_ptr(unsafe {
                bindings::rds_rust_create_cq(
                    device.as_ptr(),
                    Some(Self::interrupt),
                    Some(Self::error),
                    context,
                    &attributes,
                )
            })
        };
        let mut queue = Self {
            raw: create(if split { sends } else { sends + receives })?,
            receives: None,
            notifier,
            batch,
            next: 0,
            exhausted: false,
            error: None,
        };
        if split {
            queue.receives = NonNull::new(create(receives)?);
        }
        Ok(queue)
    }

    /// The C structures for sends and for receives, which are valid for as long as this is.
    ///
    /// Context: any.
    pub(super) fn as_ptrs(&self) -> [*mut bindings::ib_cq; 2] {
        [self.raw, self.receives.map_or(self.raw, NonNull::as_ptr)]
    }

    /// The next completion. After `None` the handler is called when there may be another, except
    /// that with `solicited_only` a receive may have to be a solicited event for that.
    ///
    /// An error may have cost completions, so every later call gives it too.
    ///
    /// Context: process or bottom half.
    #[inline]
    pub(super) fn poll(&mut self, solicited_only: bool) -> Result<Option<Entry>> {
        if self.next == self.batch.len() {
            if let Some(error) = self.error {
                return Err(error);
            }
            self.refill(solicited_only)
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
        // Sends come first, since a peer can keep the other queue full for ever.
        for queue in [NonNull::new(self.raw), self.receives] {
            let room = BATCH - self.batch.len();
            let Some(queue) = queue.filter(|_| room > 0) else {
                break;
            };
            // SAFETY: The queue is valid. The vector has room for a batch, and the device fills as
            // many as it says.
            unsafe {
                let end = self.batch.as_mut_ptr().add(self.batch.len());
                let polled = bindings::rds_rust_poll_cq(queue.as_ptr(), room as c_int, end);
                to_result(polled)?;
                self.batch.inc_len(room.min(polled as usize));
            }
        }
        Ok(())
    }

    /// Asks for an interrupt. Returns `false` if there may be completions that will not cause one.
    #[inline(always)]
    fn arm(&mut self, solicited_only: bool) -> Result<bool> {
        let notify = |queue, events| {
            let flags = events | bindings::IB_CQ_REPORT_MISSED_EVENTS;
            // SAFETY: It is one of the two queues, which are valid.
            let missed = unsafe { bindings::rds_rust_req_notify_cq(queue, flags) };
            to_result(missed).map(|()| missed == 0)
        };
        let is_armed = notify(self.raw, bindings::IB_CQ_NEXT_COMP)?;
        match self.receives.filter(|_| is_armed) {
            Some(queue) if solicited_only => notify(queue.as_ptr(), bindings::IB_CQ_SOLICITED),
            Some(queue) => notify(queue.as_ptr(), bindings::IB_CQ_NEXT_COMP),
            None => Ok(is_armed),
        }
    }

    /// Polls for a new batch. If that is empty, the queue is armed or the handler is scheduled.
    #[inline]
    fn refill(&mut self, solicited_only: bool) -> Result {
        self.batch.clear();
        self.next = 0;
        if self.notifier.has_failed.load(Relaxed) {
            return Err(EOVERFLOW);
        }
        for _ in 0..ROUNDS {
            if core::mem::take(&mut self.exhausted) && self.arm(solicited_only)? {
                return Ok(());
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

    /// Has a software provider raise the softirq from its task, without an interrupt.
    ///
    /// Context: any.
    pub(super) fn stop_relaying(&mut self) {
        self.notifier.relays.store(false, Relaxed);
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
            // rxe does not take a flushed receive for a solicited event.
            let entry = self.poll(false).ok()?;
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
        let is_relayed = notifier.relays.load(Relaxed)
            // SAFETY: The work is initialised, and `drop` waits for it.
            && unsafe { bindings::rds_rust_relay_from_task(notifier.relay.get()) };
        if !is_relayed {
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
        // SAFETY: The queues are ours, and their queue pair is gone. No interrupt follows.
        unsafe {
            if let Some(queue) = self.receives {
                bindings::rds_rust_destroy_cq(queue.as_ptr());
            }
            bindings::rds_rust_destroy_cq(self.raw);
            bindings::irq_work_sync(self.notifier.relay.get());
        }
    }
}
