// SPDX-License-Identifier: GPL-2.0

//! A reliable connection: its id, queue pair, completion queue and everything posted to it.

mod connect;
mod drain;
mod shape;

use super::{
    super::{
        bytes::Appender,
        compat::ECANCELED,
        counted::CountedRef,
        thread::Thread, //
    },
    bindings,
    cm::{
        Handler,
        Id, //
    },
    completion::{
        CompletionQueue,
        Entry, //
    },
    domain::Domain,
    memory::Mr,
    quarantine::{
        Membership,
        BARRIER_ID, //
    },
    receive::{
        ReceiveBuffer,
        ReceiveQueue,
        Received,
        RECEIVE_ID, //
    },
    scratch::Scratch,
    send::SendBuilder,
    send_queue::{
        SendQueue,
        MAX_SEND_SGES, //
    },
    static_text,
    PostError, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    task::might_sleep, //
};
use shape::Shape;

/// The reads that an iWARP connection can have in flight, each into a sink region of its own.
const SINKS: usize = 8;
/// The pages that one such read can fill. Its completion is all that shows progress on a slow link.
const SINK_PAGES: usize = 32;

/// The slots of the two queues.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slots {
    /// The slots of the send queue.
    pub(crate) send: u32,
    /// The buffers that the receive queue holds.
    pub(crate) receive: u32,
}

/// How many reads and atomics may be in flight from this end, and towards it.
#[derive(Clone, Copy)]
pub(crate) struct Depths {
    /// From this end: `initiator_depth`.
    pub(super) initiator: u8,
    /// Towards it: `responder_resources`.
    pub(super) responder: u8,
}

/// What a work completion means to the user of a queue pair.
pub(crate) enum Completion {
    /// The oldest receive buffer has been filled.
    Received(Received),
    /// The oldest so many send slots are free.
    Retired(u32),
    /// The queue pair is in the error state. See [`QueuePair::failure`].
    Failed,
    /// The completion queue has failed, and nothing more will be heard of any request.
    Lost(Error),
}

/// What [`QueuePair::drain`] found.
#[derive(Clone, Copy)]
pub(crate) struct DrainResult {
    /// The send slots that completed successfully during the drain.
    pub(crate) retired: u32,
    /// Whether the device was seen to finish flushing both queues.
    pub(crate) flushed: bool,
}

/// The completion that tells best why a queue pair failed.
///
/// Context: any.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    /// The send slot at fault, numbered from 0 in the order of posting.
    pub(crate) slot: Option<u32>,
    /// The status of the completion.
    status: bindings::ib_wc_status,
}

impl Failure {
    /// The status, in ib_core's words.
    pub(crate) fn text(&self) -> &'static str {
        // SAFETY: It returns a static string for any value.
        unsafe { static_text(bindings::ib_wc_status_msg(self.status)) }
    }

    /// Whether the peer refused the request's key, range or kind of access.
    pub(crate) fn is_remote_access(&self) -> bool {
        self.status == bindings::IB_WC_REM_ACCESS_ERR
    }

    /// Whether the request failed only because the connection did. siw reports one that it was
    /// sending at that moment as a local error.
    pub(crate) fn is_connection_error(&self) -> bool {
        matches!(
            self.status,
            bindings::IB_WC_WR_FLUSH_ERR
                | bindings::IB_WC_RETRY_EXC_ERR
                | bindings::IB_WC_LOC_QP_OP_ERR
                | bindings::IB_WC_GENERAL_ERR
        )
    }

    /// Whether the peer's device has not answered.
    pub(crate) fn is_silence(&self) -> bool {
        self.status == bindings::IB_WC_RETRY_EXC_ERR
    }

    /// Whether the request was only flushed after an earlier error.
    fn is_flush(&self) -> bool {
        self.status == bindings::IB_WC_WR_FLUSH_ERR
    }
}

/// A reliable-connected `ib_qp`, with its id, its completion queue and all that is posted to it.
///
/// Context: as each method says. Dropping it drains and destroys the connection, which needs
/// process context and waits for the [`Handler`]. So neither a handler nor the holder of a lock
/// that one takes may drop it.
///
/// # Invariants
///
/// `raw` is the queue pair of `id`, in `domain`, and both its queues complete on `completions`.
/// Once `broken` is set, nothing more is posted from the two queues.
pub(crate) struct QueuePair<H: Handler> {
    /// The queue pair.
    raw: *mut bindings::ib_qp,
    /// Runs `rdma_connect` where that blocks.
    connector: Option<Thread>,
    /// Its place in the device's quarantine, if there is one.
    membership: Option<Membership>,
    /// The completion queue of both work queues.
    completions: CompletionQueue<H>,
    /// The receive buffers that are staged or posted.
    receives: ReceiveQueue,
    /// The send slots that are staged or posted.
    pub(super) sends: SendQueue,
    /// Where the bytes that a SEND copies go.
    scratch: Scratch,
    /// Shared with the `connector`.
    id: Arc<Id<H>>,
    /// It follows all that is on the device, so that it is dropped after them.
    pub(super) domain: CountedRef<Domain>,
    /// The sizes of the queues.
    slots: Slots,
    /// The longest SEND that can be inline.
    max_inline: usize,
    /// The SGEs that a work request can have.
    pub(super) max_sges: usize,
    /// The pages that an iWARP read can fill.
    pub(super) sink_pages: usize,
    /// While so many receives are posted, one that is not a solicited event needs no interrupt.
    solicited_within: usize,
    /// The first error that was not a flush, or else the latest flush.
    failure: Option<Failure>,
    /// Why nothing more can be posted.
    broken: Option<Error>,
    /// Whether [`Self::drain`] has been called.
    drained: bool,
    /// Whether that has seen the device flush both queues.
    flushed: bool,
}

// SAFETY: Verbs can be called from any thread, and every method that posts or polls takes `&mut`.
unsafe impl<H: Handler> Send for QueuePair<H> {}
// SAFETY: The methods that take `&self` only read what does not change.
unsafe impl<H: Handler> Sync for QueuePair<H> {}

impl<H: Handler> QueuePair<H> {
    /// Makes the queue pair of an id that has a route or a request. Its queues are as `wanted`, or
    /// as large as the device grants. With `split`, each has a completion queue of its own.
    ///
    /// Fails with `ENODEV` unless the id is on the device of `domain`, and that takes two SGEs in a request.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn new(
        id: Id<H>,
        domain: CountedRef<Domain>,
        wanted: Slots,
        split: bool,
    ) -> Result<Self> {
        let limits = *domain.limits();
        if id.device_id() != Some(domain.id()) || limits.max_send_sge < 2 {
            return Err(ENODEV);
        }
        let id = Arc::new(id, GFP_KERNEL)?;
        let shape = Shape::new(&domain, wanted);
        let sink_pages = SINK_PAGES.min(limits.max_region_pages as usize);
        let mut sinks = KVec::new();
        while limits.iwarp && sinks.len() < SINKS {
            let sink = KBox::new(Mr::new(&domain, sink_pages)?, GFP_KERNEL)?;
            sinks.push(sink, GFP_KERNEL)?;
        }
        let node = domain.node();
        let mut sends = SendQueue::new(shape.slots.send, sinks, node)?;
        let receives = ReceiveQueue::new(shape.slots.receive, node)?;
        let scratch = Scratch::new(node)?;
        let (entries, handler) = (shape.completions(), id.handler().clone());
        // SAFETY: `drop` destroys the queue pair first, and the device is a later field.
        let completions = unsafe { CompletionQueue::new(&domain, entries, split, handler) }?;
        let membership = domain.quarantine.as_ref().map(Membership::new);
        let membership = membership.transpose()?;
        let Shape {
            slots,
            max_inline,
            max_sges,
            ..
        } = shape.negotiate(|cap| Self::create(&id, &domain, &completions, cap))?;
        sends.limit(slots.send);
        // SAFETY: The id is valid.
        let raw = unsafe { bindings::rds_rust_id_qp(id.as_ptr()) };
        if let Some(membership) = &membership {
            // SAFETY: It has room for the barrier, and `drop` detaches it before it is destroyed.
            unsafe { membership.attach(raw) };
        }
        Ok(Self {
            raw,
            connector: None,
            membership,
            completions,
            receives,
            sends,
            scratch,
            id,
            domain,
            slots,
            max_inline,
            max_sges,
            sink_pages,
            solicited_within: usize::MAX,
            failure: None,
            broken: None,
            drained: false,
            flushed: false,
        })
    }

    /// Creates the `ib_qp`, and returns what the device has granted for `cap`.
    ///
    /// Fails with `ECANCELED` if the peer has withdrawn its request. Slow firmware that went on with
    /// that would make the peer's next request late too.
    fn create(
        id: &Arc<Id<H>>,
        domain: &Domain,
        completions: &CompletionQueue<H>,
        cap: bindings::ib_qp_cap,
    ) -> Result<bindings::ib_qp_cap> {
        // SAFETY: The id is valid, and has a device.
        if !unsafe { bindings::rds_rust_id_takes_qp(id.as_ptr()) } {
            return Err(ECANCELED);
        }
        let [send_cq, recv_cq] = completions.as_ptrs();
        let mut attributes = bindings::ib_qp_init_attr {
            event_handler: Some(Self::event),
            qp_context: Arc::as_ptr(id).cast_mut().cast(),
            send_cq,
            recv_cq,
            cap,
            sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
            qp_type: bindings::IB_QPT_RC,
            ..Default::default()
        };
        // SAFETY: The id has no queue pair, and all that is named is on its device.
        let created =
            unsafe { bindings::rds_rust_create_qp(id.as_ptr(), domain.pd(), &mut attributes) };
        to_result(created).map(|()| attributes.cap)
    }

    /// The handler of asynchronous events, which may run in a hard interrupt. It tells rdma_cm of
    /// data that overtook the handshake.
    ///
    /// An error is only noted here, since it also flushes the posted receives and any later send.
    ///
    /// # Safety
    ///
    /// `event` is valid, and `id` is the [`Id`] of the queue pair that it is about.
    unsafe extern "C" fn event(event: *mut bindings::ib_event, id: *mut c_void) {
        // SAFETY: By the caller's promise.
        let (event, id) = unsafe { ((*event).event, &*id.cast::<Id<H>>()) };
        match event {
            // SAFETY: The id is valid.
            bindings::IB_EVENT_COMM_EST => _ = unsafe { bindings::rdma_notify(id.as_ptr(), event) },
            bindings::IB_EVENT_QP_ACCESS_ERR => id.has_refused_access.store(true, Relaxed),
            _ => {}
        }
    }

    /// The protection domain that it is in.
    ///
    /// Context: any.
    pub(crate) fn domain(&self) -> &CountedRef<Domain> {
        &self.domain
    }

    /// The sizes that its queues got.
    ///
    /// Context: any.
    pub(crate) fn slots(&self) -> Slots {
        self.slots
    }

    /// The SGEs that a work request can have.
    ///
    /// Context: any.
    pub(crate) fn max_sges(&self) -> usize {
        self.max_sges
    }

    /// The queue pair number.
    ///
    /// Context: any.
    pub(crate) fn number(&self) -> u32 {
        // SAFETY: The queue pair is valid.
        unsafe { bindings::rds_rust_qp_number(self.raw) }
    }

    /// The local port's GID and the peer's.
    ///
    /// Context: process or bottom half.
    pub(crate) fn gids(&self) -> [[u8; 16]; 2] {
        let mut gids = [0u128; 2];
        let [local, peer] = gids.each_mut().map(|gid| core::ptr::from_mut(gid).cast());
        // SAFETY: The id is valid and has a device, and a GID is 16 bytes.
        unsafe { bindings::rdma_read_gids(self.id.as_ptr(), local, peer) };
        gids.map(u128::to_ne_bytes)
    }

    /// Has [`Handler::completions`] called. It is not called before this is, and from then on
    /// whenever there is a completion after [`Self::poll`] returned `None`.
    ///
    /// Context: any.
    pub(crate) fn schedule(&mut self) {
        self.completions.schedule();
    }

    /// Says that the peer solicits an event at least once in so many `frames`. While the receives
    /// suffice for that, a split queue pair calls the handler for no other frame.
    ///
    /// Context: any.
    pub(crate) fn expect_solicited_within(&mut self, frames: usize) {
        self.solicited_within = frames;
    }

    /// Spares a software provider's completions the interrupt that hastens them. That is for a peer
    /// that sends many small frames, whose stream the interrupts would slow.
    ///
    /// Context: any.
    pub(crate) fn stop_relaying(&mut self) {
        self.completions.stop_relaying();
    }

    /// The next completion. After `None` the handler is called for any other. A caller that stops
    /// before that calls [`Self::schedule`], or it hears of no more.
    ///
    /// Context: process or bottom half.
    #[inline(always)]
    pub(crate) fn poll(&mut self) -> Option<Completion> {
        loop {
            let solicited_only = self.receives.len() >= self.solicited_within;
            let entry = match self.completions.poll(solicited_only) {
                Ok(entry) => entry?,
                Err(error) => return Some(Completion::Lost(error)),
            };
            if entry.id != BARRIER_ID {
                return Some(self.complete(entry));
            }
            if let Some(membership) = &self.membership {
                membership.passed();
            }
        }
    }

    /// Whether [`Self::poll`] has anything to give. If so, the caller goes on as the handler does.
    ///
    /// Context: process or bottom half.
    pub(crate) fn has_completion(&mut self) -> bool {
        self.completions.peek()
    }

    /// Releases what a completion frees, or records its error.
    #[inline(always)]
    fn complete(&mut self, entry: Entry) -> Completion {
        let slot = u32::try_from(entry.id).ok();
        if entry.status != bindings::IB_WC_SUCCESS {
            let status = entry.status;
            if self.failure.is_none_or(|failure| failure.is_flush()) {
                self.failure = Some(Failure { slot, status });
            }
            return Completion::Failed;
        }
        match slot {
            // SAFETY: It has completed successfully, on this device.
            Some(slot) => Completion::Retired(unsafe { self.sends.complete(&self.domain, slot) }),
            // SAFETY: Receives complete in order, and with no failure the ring is in step.
            None if entry.id == RECEIVE_ID && self.failure.is_none() => unsafe {
                let received = self.receives.complete(entry.len);
                received.map_or(Completion::Failed, Completion::Received)
            },
            None => Completion::Failed,
        }
    }

    /// Why the queue pair failed, if a completion has said so. A later poll or the drain can
    /// replace a flush by the error that caused it.
    ///
    /// Context: any.
    pub(crate) fn failure(&self) -> Option<Failure> {
        self.failure
    }

    /// Whether the device has said that it refused a key, a range or a kind of access of the peer's.
    /// siw does so only for some.
    ///
    /// Context: any.
    pub(crate) fn has_refused_access(&self) -> bool {
        self.id.has_refused_access.load(Relaxed)
    }

    /// Stages a receive. Fails with `EINVAL` if the queue is full, or the buffer is another
    /// device's.
    ///
    /// Context: process or bottom half.
    #[inline(always)]
    pub(crate) fn receive(&mut self, buffer: ReceiveBuffer) -> Result {
        if self.receives.is_chain_full() {
            self.flush()?;
        }
        self.receives.stage(&self.domain, buffer)
    }

    /// The memory of the receives that are staged or posted.
    ///
    /// Context: any.
    #[inline]
    pub(crate) fn receive_memory(&self) -> usize {
        self.receives.memory()
    }

    /// Starts a SEND of `len` bytes. The caller counts the free slots: on a full queue this is
    /// [`PostError::Fatal`].
    ///
    /// Context: process or bottom half.
    #[inline(always)]
    pub(crate) fn send(&mut self, len: usize) -> Result<SendBuilder<'_>, PostError> {
        self.make_room()?;
        let sges = self.max_sges.min(MAX_SEND_SGES);
        SendBuilder::new(
            &self.domain,
            &mut self.sends,
            &mut self.scratch,
            len,
            self.max_inline,
            sges,
        )
    }

    /// Supplies memory for SENDs, after one has failed with [`PostError::NoMemory`].
    ///
    /// Context: process or bottom half.
    pub(crate) fn replace_scratch(&mut self, scratch: Appender) {
        if scratch.pending() == 0 {
            self.scratch.open = scratch;
        }
    }

    /// Lets go of the memory for SENDs that only a load has needed.
    ///
    /// Context: process or bottom half.
    pub(crate) fn trim(&mut self) {
        self.scratch.trim();
    }

    /// Posts the chain if it has no room for the requests of another slot.
    ///
    /// Context: process or bottom half.
    #[inline]
    pub(super) fn make_room(&mut self) -> Result<(), PostError> {
        if self.sends.is_chain_full() {
            self.flush().map_err(PostError::Fatal)?;
        }
        Ok(())
    }

    /// Whether [`Self::flush`] would ring the send queue's doorbell.
    ///
    /// Context: any.
    pub(crate) fn has_staged_sends(&self) -> bool {
        self.sends.has_staged()
    }

    /// Posts what is staged: the receives first, since a SEND may tell the peer of them. After an
    /// error some requests may be missing, so nothing is posted again.
    ///
    /// Context: process or bottom half.
    #[inline]
    pub(crate) fn flush(&mut self) -> Result {
        if let Some(error) = self.broken {
            return Err(error);
        }
        // SAFETY: They are this queue pair's queues, and `drop` destroys it before they go.
        let posted = unsafe {
            self.receives
                .post(self.raw)
                .and_then(|()| self.sends.post(self.raw))
        };
        posted.inspect_err(|&error| self.broken = Some(error))
    }
}

impl<H: Handler> Drop for QueuePair<H> {
    fn drop(&mut self) {
        might_sleep();
        self.drain();
        // SAFETY: The connector has ended and the quarantine lets go first, so nothing else uses
        // the queue pair. Once it is destroyed the device has let go of all that was posted, even
        // if the drain failed.
        unsafe {
            if let Some(membership) = &self.membership {
                membership.attach(core::ptr::null_mut());
            }
            bindings::rdma_destroy_qp(self.id.as_ptr());
            self.sends.release_all(&self.domain);
        }
    }
}
