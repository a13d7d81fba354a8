// SPDX-License-Identifier: GPL-2.0

//! Connects a queue pair, as the active side or the passive one.

use super::{
    Depths,
    QueuePair, //
};
use crate::sys::{
    bindings,
    rdma::cm::{
        Event,
        Handler,
        Id, //
    },
    thread::Thread,
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::{
        atomic::Relaxed,
        Arc, //
    },
    time::Delta, //
};

/// A TCP connect that is interrupted just as it succeeds closes at once, and siw at the other end
/// takes that for the close of its listener. So only one that is stuck is interrupted.
const CONNECT_GRACE: Delta = Delta::from_millis(500);
/// Retransmissions after an ACK timeout: the most that is not endless on any device.
const RETRY_COUNT: u8 = 6;
/// The RNR retry count that means no limit.
const ENDLESS_RNR_RETRIES: u8 = 7;
/// The reads and atomics in flight that a request asks for. A device keeps memory for each.
const MAX_DEPTH: u8 = 32;

impl<H: Handler> QueuePair<H> {
    /// The parameters of a request or a reply. `data` must outlive the use of the result.
    fn parameters(&self, data: &[u8], allowed: Depths) -> bindings::rdma_conn_param {
        // Without this, a receive that is not posted in time would cost the peer 655 ms.
        // SAFETY: The id is valid and is a reliable one.
        unsafe {
            bindings::rdma_set_min_rnr_timer(self.id.as_ptr(), bindings::IB_RNR_TIMER_000_32 as u8)
        };
        let limits = self.domain.limits();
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

    /// Sends a connection request with `data` as its private data, which leads to
    /// [`Event::Established`] or [`Event::Ended`]. It does not wait for the peer. The
    /// `service_level` applies where the route has a path record.
    ///
    /// Context: process, but not [`Handler::event`], whose mutex it takes.
    pub(crate) fn connect(&mut self, data: &[u8], service_level: u8) -> Result {
        let mut owned = KVec::new();
        owned.extend_from_slice(data, GFP_KERNEL)?;
        let wanted = Depths {
            initiator: MAX_DEPTH,
            responder: MAX_DEPTH,
        };
        let mut request = ConnectRequest {
            parameters: self.parameters(&owned, wanted),
            _data: owned,
            id: self.id.clone(),
        };
        if self.domain.limits().iwarp {
            // siw blocks in a TCP connect, for minutes if the peer is silent.
            self.connector = Some(Thread::spawn(CONNECT_GRACE, move || {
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

    /// Gives up any request. The handler gets no more events. On iWARP, dropping the queue pair
    /// still waits for the peer's answer.
    ///
    /// Context: process, but not [`Handler::event`], whose mutex it takes.
    pub(crate) fn abandon(&mut self) {
        self.connector = None;
        self.id.ignore_events();
    }

    /// Posts the staged receives, and accepts the request with `data` as the private data.
    /// `allowed` is what came with the id. It leads to [`Event::Established`] or [`Event::Ended`].
    ///
    /// Context: process, but not [`Handler::event`], whose mutex it takes.
    pub(crate) fn accept(&mut self, data: &[u8], allowed: Depths) -> Result {
        self.flush()?;
        let mut parameters = self.parameters(data, allowed);
        // If this fails, rdma_cm rejects the request.
        self.id.owes_answer.store(false, Relaxed);
        // SAFETY: The id is valid and has a queue pair, and its handler lock is held as required.
        unsafe {
            bindings::rdma_lock_handler(self.id.as_ptr());
            let accepted = bindings::rds_rust_accept(self.id.as_ptr(), &mut parameters);
            bindings::rdma_unlock_handler(self.id.as_ptr());
            to_result(accepted)
        }
    }
}

/// The arguments of `rdma_connect()`, in a form that another thread can take.
///
/// # Invariants
///
/// `parameters` points to `_data`.
struct ConnectRequest<H: Handler> {
    /// What the peer is asked for.
    parameters: bindings::rdma_conn_param,
    /// The private data.
    _data: KVec<u8>,
    /// The id that connects.
    id: Arc<Id<H>>,
}

// SAFETY: The pointer is to memory that it owns.
unsafe impl<H: Handler> Send for ConnectRequest<H> {}

impl<H: Handler> ConnectRequest<H> {
    /// Sends the request. On siw this blocks until TCP has connected.
    fn send(&mut self) -> Result {
        // SAFETY: The id is valid, and keeps its queue pair until the call has returned.
        to_result(unsafe { bindings::rds_rust_connect(self.id.as_ptr(), &mut self.parameters) })
    }
}
