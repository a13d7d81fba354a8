// SPDX-License-Identifier: GPL-2.0

//! A completion queue that is polled from a bottom half.
//!
//! `ib_alloc_cq` calls back once for each completion and never says that a batch has ended, which
//! is the moment to post receives, acknowledge and wake readers.

use super::{
    bindings,
    cm::Handler,
    device::Device, //
};
use core::ptr;
use kernel::{
    error::from_err_ptr,
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    },
    time::Jiffies,
    types::Opaque,
};

const BATCH: usize = 16;

/// Spreads queues over a device's interrupts.
static NEXT_VECTOR: Atomic<u32> = Atomic::new(0);

/// What the device's interrupt reaches.
#[repr(C)]
struct Notifier<H> {
    work: Opaque<bindings::work_struct>,
    /// Completed in place of running the work, once that is disabled.
    event: Opaque<bindings::completion>,
    handler: Arc<H>,
}

/// The fields of a work completion that mean something even after an error.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) id: u64,
    pub(super) status: bindings::ib_wc_status,
    pub(super) len: u32,
}

/// # Invariants
///
/// `raw` is owned, and its context is `notifier`.
pub(super) struct CompletionQueue<H: Handler> {
    raw: *mut bindings::ib_cq,
    notifier: Pin<KBox<Notifier<H>>>,
    batch: KVec<bindings::ib_wc>,
    next: usize,
    /// The last poll emptied the queue, and the queue has not been armed since.
    exhausted: bool,
}

impl<H: Handler> CompletionQueue<H> {
    /// The handler is not called before [`Self::schedule`].
    ///
    /// # Safety
    ///
    /// The queue is dropped after its queue pair, and before the device.
    pub(super) unsafe fn new(device: &Device, entries: u32, handler: Arc<H>) -> Result<Self> {
        let batch = KVec::with_capacity(BATCH, GFP_KERNEL)?;
        let notifier = Notifier {
            work: Opaque::zeroed(),
            event: Opaque::zeroed(),
            handler,
        };
        let notifier = KBox::pin(notifier, GFP_KERNEL)?;
        let attributes = bindings::ib_cq_init_attr {
            cqe: entries,
            comp_vector: NEXT_VECTOR.fetch_add(1, Relaxed) % device.limits().comp_vectors.max(1),
            flags: 0,
        };
        // SAFETY: The notifier is pinned, and `drop` stops all use of it before it is freed.
        let raw = from_err_ptr(unsafe {
            bindings::rds_rust_init_bh_work(notifier.work.get(), Some(Self::run));
            bindings::rds_rust_init_completion(notifier.event.get());
            let context = ptr::from_ref::<Notifier<H>>(&notifier).cast_mut().cast();
            bindings::rds_rust_create_cq(
                device.as_ptr(),
                Some(Self::interrupt),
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
        })
    }

    pub(super) fn as_ptr(&self) -> *mut bindings::ib_cq {
        self.raw
    }

    /// The next completion. After `None` the queue is armed.
    #[inline]
    pub(super) fn poll(&mut self) -> Option<Entry> {
        loop {
            if let Some(entry) = self.batch.get(self.next) {
                self.next += 1;
                return Some(Entry {
                    // SAFETY: Every request is posted with an id.
                    id: unsafe { entry.__bindgen_anon_1.wr_id },
                    status: entry.status,
                    len: entry.byte_len,
                });
            }
            if core::mem::take(&mut self.exhausted) {
                let flags = bindings::IB_CQ_NEXT_COMP | bindings::IB_CQ_REPORT_MISSED_EVENTS;
                // SAFETY: The queue is valid.
                if unsafe { bindings::rds_rust_req_notify_cq(self.raw, flags) } <= 0 {
                    return None;
                }
            }
            self.batch.clear();
            self.next = 0;
            // SAFETY: The vector has room for a batch, and the device fills as many as it says.
            unsafe {
                let polled =
                    bindings::rds_rust_poll_cq(self.raw, BATCH as c_int, self.batch.as_mut_ptr());
                self.batch.inc_len(polled.clamp(0, BATCH as c_int) as usize);
            }
            self.exhausted = self.batch.len() < BATCH;
        }
    }

    /// Has the handler called, whether or not there is a completion.
    pub(super) fn schedule(&mut self) {
        self.notifier.schedule();
    }

    /// Waits for the handler, and has it called no more.
    pub(super) fn silence(&mut self) {
        // SAFETY: The work is initialised.
        unsafe { bindings::disable_work_sync(self.notifier.work.get()) };
    }

    /// After [`Self::silence`]: the next completion, waiting for it as long as `timeout` lasts.
    pub(super) fn wait(&mut self, timeout: &mut Jiffies) -> Option<Entry> {
        loop {
            // SAFETY: The completion is initialised.
            unsafe { bindings::rds_rust_reinit_completion(self.notifier.event.get()) };
            let entry = self.poll();
            if entry.is_some() || *timeout == 0 {
                return entry;
            }
            // SAFETY: The completion is initialised.
            *timeout = unsafe {
                bindings::wait_for_completion_timeout(self.notifier.event.get(), *timeout)
            };
        }
    }

    /// # Safety
    ///
    /// `context` is the notifier of a queue that has not been destroyed.
    unsafe extern "C" fn interrupt(_: *mut bindings::ib_cq, context: *mut c_void) {
        // SAFETY: By the caller's promise.
        let notifier = unsafe { &*context.cast::<Notifier<H>>() };
        if !notifier.schedule() {
            // SAFETY: The completion is initialised.
            unsafe { bindings::complete(notifier.event.get()) };
        }
    }

    /// # Safety
    ///
    /// `work` is the start of a live notifier.
    unsafe extern "C" fn run(work: *mut bindings::work_struct) {
        // SAFETY: By the caller's promise.
        unsafe { &*work.cast::<Notifier<H>>() }
            .handler
            .completions();
    }
}

impl<H> Notifier<H> {
    fn schedule(&self) -> bool {
        // SAFETY: The work is initialised, and is disabled before it is freed.
        unsafe { bindings::rds_rust_queue_work(bindings::system_bh_wq, self.work.get()) }
    }
}

impl<H: Handler> Drop for CompletionQueue<H> {
    fn drop(&mut self) {
        self.silence();
        // SAFETY: The queue is ours, and its queue pair is gone. No interrupt follows.
        unsafe { bindings::rds_rust_destroy_cq(self.raw) }
    }
}
