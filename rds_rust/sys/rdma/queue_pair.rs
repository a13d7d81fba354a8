// SPDX-License-Identifier: GPL-2.0

//! A reliable connection: its id, queue pair, completion queue and everything posted to it.

use super::{
    super::{
        bytes::Appender,
        lend::Loan,
        thread::Thread, //
    },
    bindings,
    cm::{
        Event,
        Handler,
        Id, //
    },
    completion::{
        CompletionQueue,
        Entry, //
    },
    device::Device,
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
    send::SendBuilder,
    send_queue::{
        SendQueue,
        MAX_ELEMENTS,
        MAX_INLINE,
        MAX_SEND_ELEMENTS, //
    },
    static_text,
    PostError, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc,
    time::msecs_to_jiffies, //
};

/// Devices do not state how much they take inline, and refuse a queue pair that asks for more.
const INLINE_SIZES: [usize; 3] = [MAX_INLINE, 64, 0];
/// Reads that an iWARP connection has in flight, and the pages that each can fill.
const SINKS: usize = 8;
const SINK_PAGES: usize = 256;
/// Flushing is the device's own work, so only one that has died takes this long.
const DRAIN_TIMEOUT_MS: u32 = 1000;
/// A TCP connect that is interrupted just as it succeeds closes at once, and siw at the other end
/// takes that for the close of its listener. So only one that is stuck is interrupted.
const CONNECT_GRACE_MS: u32 = 500;
const DRAIN_ID: u64 = 2 << 32;
/// The most that is not endless on any device.
const RETRY_COUNT: u8 = 6;
const ENDLESS_RNR_RETRIES: u8 = 7;

/// The slots of the two queues.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Slots {
    pub(crate) send: u32,
    pub(crate) receive: u32,
}

/// How many reads and atomics may be in flight from this end, and towards it.
#[derive(Clone, Copy)]
pub(crate) struct Depths {
    pub(super) initiator: u8,
    pub(super) responder: u8,
}

pub(crate) enum Completion {
    Received(Received),
    /// The oldest so many send slots are free.
    Retired(u32),
    /// The queue pair is in the error state. See [`QueuePair::failure`].
    Failed,
}

/// The completion that tells best why a queue pair failed.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    /// The send slot at fault, numbered from 0 in the order of posting.
    pub(crate) slot: Option<u32>,
    status: bindings::ib_wc_status,
}

impl Failure {
    pub(crate) fn text(&self) -> &'static str {
        // SAFETY: It returns a static string for any value.
        unsafe { static_text(bindings::ib_wc_status_msg(self.status)) }
    }

    pub(crate) fn is_remote_access(&self) -> bool {
        self.status == bindings::IB_WC_REM_ACCESS_ERR
    }

    /// Whether the request failed only because the connection did. siw reports one that it was
    /// sending at that moment as a local error.
    pub(crate) fn is_lost_contact(&self) -> bool {
        matches!(
            self.status,
            bindings::IB_WC_WR_FLUSH_ERR
                | bindings::IB_WC_RETRY_EXC_ERR
                | bindings::IB_WC_LOC_QP_OP_ERR
                | bindings::IB_WC_GENERAL_ERR
        )
    }

    fn is_flush(&self) -> bool {
        self.status == bindings::IB_WC_WR_FLUSH_ERR
    }
}

/// Dropping it drains and destroys the connection. That sleeps, and must not be done by a handler.
///
/// # Invariants
///
/// `raw` is the queue pair of `id`, on `device`, and both its queues complete on `completions`.
/// Once `broken` is set, nothing more is posted from the two queues.
pub(crate) struct QueuePair<H: Handler> {
    raw: *mut bindings::ib_qp,
    /// Runs `rdma_connect` where that blocks.
    connector: Option<Thread>,
    membership: Option<Membership>,
    completions: CompletionQueue<H>,
    receives: ReceiveQueue,
    pub(super) sends: SendQueue,
    scratch: Appender,
    id: Arc<Id<H>>,
    pub(super) device: Loan<Device>,
    slots: Slots,
    max_inline: usize,
    pub(super) max_elements: usize,
    pub(super) sink_pages: usize,
    failure: Option<Failure>,
    broken: Option<Error>,
    drained: bool,
}

// SAFETY: Verbs can be called from any thread, and every method that posts or polls takes `&mut`.
unsafe impl<H: Handler> Send for QueuePair<H> {}
// SAFETY: The methods that take `&self` only read what does not change.
unsafe impl<H: Handler> Sync for QueuePair<H> {}

impl<H: Handler> QueuePair<H> {
    /// Makes the queue pair of an id that has a route or a request. Its queues are as `wanted`, or
    /// as large as the device allows.
    pub(crate) fn new(id: Id<H>, device: Loan<Device>, wanted: Slots) -> Result<Self> {
        let limits = *device.limits();
        if id.device() != Some(device.id()) || limits.max_send_sge < 2 {
            return Err(ENODEV);
        }
        let id = Arc::new(id, GFP_KERNEL)?;
        // On iWARP a read takes two requests. Each queue has one more for the drain, and on siw the
        // send queue another for the quarantine's barrier.
        let requests_per_slot = if limits.iwarp { 2 } else { 1 };
        let barriers = u32::from(device.quarantine.is_some());
        let most = limits.max_qp_wr.min(limits.max_cqe / 2);
        let most = most.saturating_sub(1 + barriers);
        let slots = Slots {
            send: wanted.send.min(most / requests_per_slot),
            receive: wanted.receive.min(most),
        };
        let max_elements = MAX_ELEMENTS.min(limits.max_send_sge as usize);
        let cap = bindings::ib_qp_cap {
            max_send_wr: slots.send * requests_per_slot + 1 + barriers,
            max_recv_wr: slots.receive + 1,
            max_send_sge: max_elements as u32,
            max_recv_sge: 1,
            ..Default::default()
        };

        let sink_pages = SINK_PAGES.min(limits.max_region_pages as usize);
        let mut sinks = KVec::new();
        while limits.iwarp && sinks.len() < SINKS {
            sinks.push(Mr::new(&device, sink_pages)?, GFP_KERNEL)?;
        }
        let sends = SendQueue::new(slots.send, sinks)?;
        let receives = ReceiveQueue::new(slots.receive)?;
        let scratch = Appender::new(kernel::page::PAGE_SIZE, GFP_KERNEL)?;
        let entries = cap.max_send_wr + cap.max_recv_wr;
        // SAFETY: `drop` destroys the queue pair first, and the device is a later field.
        let completions = unsafe { CompletionQueue::new(&device, entries, id.handler().clone()) }?;
        let membership = device.quarantine.as_ref().map(Membership::new);
        let membership = membership.transpose()?;
        let max_inline = Self::create(&id, &device, &completions, cap)?;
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
            device,
            slots,
            max_inline,
            max_elements,
            sink_pages,
            failure: None,
            broken: None,
            drained: false,
        })
    }

    /// Returns how much can be sent inline.
    fn create(
        id: &Id<H>,
        device: &Device,
        completions: &CompletionQueue<H>,
        cap: bindings::ib_qp_cap,
    ) -> Result<usize> {
        let mut result = Err(EINVAL);
        for inline in INLINE_SIZES {
            let mut attributes = bindings::ib_qp_init_attr {
                event_handler: Some(Self::event),
                qp_context: id.as_ptr().cast(),
                send_cq: completions.as_ptr(),
                recv_cq: completions.as_ptr(),
                cap: bindings::ib_qp_cap {
                    max_inline_data: inline as u32,
                    ..cap
                },
                sq_sig_type: bindings::IB_SIGNAL_REQ_WR,
                qp_type: bindings::IB_QPT_RC,
                ..Default::default()
            };
            // SAFETY: The id has no queue pair, and all that is named is on its device.
            let created =
                unsafe { bindings::rds_rust_create_qp(id.as_ptr(), device.pd(), &mut attributes) };
            result = to_result(created).map(|()| inline);
            if result.is_ok() {
                break;
            }
        }
        result
    }

    /// An error needs no handling here, since it also flushes the posted receives.
    ///
    /// # Safety
    ///
    /// `event` is valid, and `id` is the id of the queue pair that it is about.
    unsafe extern "C" fn event(event: *mut bindings::ib_event, id: *mut c_void) {
        // SAFETY: By the caller's promise.
        unsafe {
            if (*event).event == bindings::IB_EVENT_COMM_EST {
                bindings::rdma_notify(id.cast(), bindings::IB_EVENT_COMM_EST);
            }
        }
    }

    pub(crate) fn device(&self) -> &Loan<Device> {
        &self.device
    }

    pub(crate) fn slots(&self) -> Slots {
        self.slots
    }

    pub(crate) fn max_elements(&self) -> usize {
        self.max_elements
    }

    pub(crate) fn number(&self) -> u32 {
        // SAFETY: The queue pair is valid.
        unsafe { bindings::rds_rust_qp_number(self.raw) }
    }

    /// The local port's GID and the peer's.
    pub(crate) fn gids(&self) -> [[u8; 16]; 2] {
        let mut gids = [0u128; 2];
        let [local, peer] = gids.each_mut().map(|gid| core::ptr::from_mut(gid).cast());
        // SAFETY: The id is valid and has a device, and a GID is 16 bytes.
        unsafe { bindings::rdma_read_gids(self.id.as_ptr(), local, peer) };
        gids.map(u128::to_ne_bytes)
    }

    /// `data` must outlive the use of the result.
    fn parameters(&self, data: &[u8], allowed: Depths) -> bindings::rdma_conn_param {
        // Without this, a receive that is not posted in time would cost the peer 655 ms.
        // SAFETY: The id is valid and is a reliable one.
        unsafe {
            bindings::rdma_set_min_rnr_timer(self.id.as_ptr(), bindings::IB_RNR_TIMER_000_32 as u8)
        };
        let limits = self.device.limits();
        bindings::rdma_conn_param {
            private_data: data.as_ptr().cast(),
            private_data_len: data.len() as u8,
            responder_resources: limits.max_responder_resources.min(allowed.responder.into()) as u8,
            initiator_depth: limits.max_initiator_depth.min(allowed.initiator.into()) as u8,
            retry_count: RETRY_COUNT,
            rnr_retry_count: ENDLESS_RNR_RETRIES,
            ..Default::default()
        }
    }

    /// Sends a request, which leads to [`Event::Established`] or [`Event::Ended`].
    pub(crate) fn connect(&mut self, data: &[u8], service_level: u8) -> Result {
        let mut owned = KVec::new();
        owned.extend_from_slice(data, GFP_KERNEL)?;
        let any = Depths {
            initiator: u8::MAX,
            responder: u8::MAX,
        };
        let mut request = ConnectRequest {
            parameters: self.parameters(&owned, any),
            _data: owned,
            id: self.id.clone(),
        };
        if self.device.limits().iwarp {
            // siw blocks in a TCP connect, for minutes if the peer is silent.
            self.connector = Some(Thread::spawn(CONNECT_GRACE_MS, move || {
                if let Err(error) = request.send() {
                    let event = Event::Ended("connect failed", error.to_errno());
                    request.id.handler().event(event);
                }
            })?);
            return Ok(());
        }
        // SAFETY: The id is valid, and its path is not in use before the request is sent.
        unsafe {
            if bindings::rds_rust_id_has_path(self.id.as_ptr()) {
                *bindings::rds_rust_id_service_level(self.id.as_ptr()) = service_level;
            }
        }
        request.send()
    }

    /// Gives a request up. The handler gets no more events. On iWARP, dropping the queue pair still
    /// waits for the peer's answer.
    pub(crate) fn abandon(&mut self) {
        self.connector = None;
        self.id.mute();
    }

    /// Posts the staged receives, and replies to the request.
    pub(crate) fn accept(&mut self, data: &[u8], allowed: Depths) -> Result {
        self.flush()?;
        let mut parameters = self.parameters(data, allowed);
        // SAFETY: The id is valid and has a queue pair, and its handler lock is held as required.
        unsafe {
            bindings::rdma_lock_handler(self.id.as_ptr());
            let accepted = bindings::rds_rust_accept(self.id.as_ptr(), &mut parameters);
            bindings::rdma_unlock_handler(self.id.as_ptr());
            to_result(accepted)
        }
    }

    /// Has [`Handler::completions`] called. It is not called before this is, and from then on
    /// whenever there is a completion after [`Self::poll`] returned `None`.
    pub(crate) fn schedule(&mut self) {
        self.completions.schedule();
    }

    #[inline]
    pub(crate) fn poll(&mut self) -> Option<Completion> {
        loop {
            let entry = self.completions.poll()?;
            if entry.id != BARRIER_ID {
                return Some(self.complete(entry));
            }
            if let Some(membership) = &self.membership {
                membership.passed();
            }
        }
    }

    #[inline]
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
            Some(slot) => Completion::Retired(unsafe { self.sends.complete(&self.device, slot) }),
            // SAFETY: Receives complete in order, and with no failure the ring is in step.
            None if entry.id == RECEIVE_ID && self.failure.is_none() => unsafe {
                let received = self.receives.complete(entry.len);
                received.map_or(Completion::Failed, Completion::Received)
            },
            None => Completion::Failed,
        }
    }

    pub(crate) fn failure(&self) -> Option<Failure> {
        self.failure
    }

    /// Stages a receive.
    pub(crate) fn receive(&mut self, buffer: ReceiveBuffer) -> Result {
        if self.receives.is_chain_full() {
            self.flush()?;
        }
        self.receives.stage(&self.device, buffer)
    }

    /// Starts a SEND of `len` bytes.
    #[inline]
    pub(crate) fn send(&mut self, len: usize) -> Result<SendBuilder<'_>, PostError> {
        self.make_room()?;
        let elements = self.max_elements.min(MAX_SEND_ELEMENTS);
        SendBuilder::new(
            &self.device,
            &mut self.sends,
            &mut self.scratch,
            len,
            self.max_inline,
            elements,
        )
    }

    /// Supplies memory for SENDs, after one has failed with [`PostError::NoMemory`].
    pub(crate) fn replenish(&mut self, scratch: Appender) {
        if scratch.pending() == 0 {
            self.scratch = scratch;
        }
    }

    #[inline]
    pub(super) fn make_room(&mut self) -> Result<(), PostError> {
        if self.sends.is_chain_full() {
            self.flush().map_err(PostError::Fatal)?;
        }
        Ok(())
    }

    /// Whether [`Self::flush`] would ring the send queue's doorbell.
    pub(crate) fn has_staged_sends(&self) -> bool {
        self.sends.has_staged()
    }

    /// Posts what is staged: the receives first, since a SEND may tell the peer of them. After an
    /// error some requests may be missing, so nothing is posted again.
    #[inline]
    pub(crate) fn flush(&mut self) -> Result {
        if let Some(error) = self.broken {
            return Err(error);
        }
        // SAFETY: They are this queue pair's queues, and `drop` destroys it before they go.
        let posted = unsafe {
            self.receives
                .flush(self.raw)
                .and_then(|()| self.sends.flush(self.raw))
        };
        posted.inspect_err(|&error| self.broken = Some(error))
    }

    /// Ends the connection, and waits until the device has flushed both queues. It never waits for
    /// the peer, nor for an unsignaled request, and the handler is not called again.
    ///
    /// Returns how many send slots were still retired, and whether the flush was seen to finish.
    pub(crate) fn drain(&mut self) -> (u32, bool) {
        if core::mem::replace(&mut self.drained, true) {
            return (0, true);
        }
        self.broken = Some(ESHUTDOWN);
        self.connector = None;
        self.completions.silence();

        let mut receive = bindings::ib_recv_wr::default();
        receive.__bindgen_anon_1.wr_id = DRAIN_ID;
        let mut send = bindings::ib_rdma_wr::default();
        send.wr.__bindgen_anon_1.wr_id = DRAIN_ID;
        send.wr.opcode = bindings::IB_WR_RDMA_WRITE;
        send.wr.send_flags = bindings::IB_SEND_SIGNALED;
        // SAFETY: The queue pair and the id are valid. Each queue has a slot for its marker, which
        // names no memory. The error state comes first, because siw's graceful close leaves reads
        // unflushed.
        let (mut markers, mut clean) = unsafe {
            let stopped = bindings::rds_rust_qp_to_error(self.raw) == 0;
            if stopped {
                self.membership = None;
            }
            bindings::rdma_disconnect(self.id.as_ptr());
            let posted =
                u32::from(stopped && bindings::rds_rust_post_recv(self.raw, &receive) == 0)
                    + u32::from(
                        stopped
                            && bindings::rds_rust_post_send(self.raw, (&raw const send).cast())
                                == 0,
                    );
            (posted, posted == 2)
        };

        let (mut retired, mut timeout) = (0, msecs_to_jiffies(DRAIN_TIMEOUT_MS));
        while markers > 0 {
            let Some(entry) = self.completions.wait(&mut timeout) else {
                clean = false;
                break;
            };
            match entry.id {
                DRAIN_ID => markers -= 1,
                BARRIER_ID => {}
                _ => {
                    if let Completion::Retired(count) = self.complete(entry) {
                        retired += count;
                    }
                }
            }
        }
        (retired, clean)
    }
}

impl<H: Handler> Drop for QueuePair<H> {
    fn drop(&mut self) {
        self.drain();
        // SAFETY: The connector has ended and the quarantine lets go first, so nothing else uses
        // the queue pair. Once it is destroyed the device has let go of all that was posted, even
        // if the drain failed.
        unsafe {
            if let Some(membership) = &self.membership {
                membership.attach(core::ptr::null_mut());
            }
            bindings::rdma_destroy_qp(self.id.as_ptr());
            self.sends.sweep(&self.device);
        }
    }
}

/// # Invariants
///
/// `parameters` points to `_data`.
struct ConnectRequest<H: Handler> {
    parameters: bindings::rdma_conn_param,
    _data: KVec<u8>,
    id: Arc<Id<H>>,
}

// SAFETY: The pointer is to memory that it owns.
unsafe impl<H: Handler> Send for ConnectRequest<H> {}

impl<H: Handler> ConnectRequest<H> {
    fn send(&mut self) -> Result {
        // SAFETY: The id is valid, and keeps its queue pair until the call has returned.
        to_result(unsafe { bindings::rds_rust_connect(self.id.as_ptr(), &mut self.parameters) })
    }
}
