// SPDX-License-Identifier: GPL-2.0

//! Drains a queue pair, in a bounded time. `ib_drain_qp` needs a queue from `ib_alloc_cq`, and
//! waits without limit.

use super::{
    Completion,
    DrainResult,
    QueuePair, //
};
use crate::sys::{
    bindings,
    clock,
    compat::ESHUTDOWN,
    rdma::{
        cm::Handler,
        quarantine::BARRIER_ID, //
    }, //
};
use kernel::time::Delta;

/// Flushing is the device's own work, so only one that has died takes this long.
const DRAIN_TIMEOUT: Delta = Delta::from_secs(1);
/// The `wr_id` of the marker that ends each queue.
const DRAIN_ID: u64 = 2 << 32;

impl<H: Handler> QueuePair<H> {
    /// Ends the connection, and waits until the device has flushed both queues. It never waits for
    /// the peer, nor for an unsignaled request, and the handler is not called again.
    ///
    /// Receives that complete meanwhile are dropped. A second call does nothing.
    ///
    /// Context: process, but not [`Handler::event`], and with no lock held that the handler takes.
    /// It waits up to [`DRAIN_TIMEOUT`] for the device.
    pub(crate) fn drain(&mut self) -> DrainResult {
        if core::mem::replace(&mut self.drained, true) {
            return DrainResult {
                retired: 0,
                flushed: true,
            };
        }
        self.broken = Some(ESHUTDOWN);
        // The peer's answer to the disconnect would pass for the reason why the connection ended.
        self.abandon();
        self.completions.disable();

        let mut receive = bindings::ib_recv_wr::default();
        receive.__bindgen_anon_1.wr_id = DRAIN_ID;
        let mut send = bindings::ib_rdma_wr::default();
        send.wr.__bindgen_anon_1.wr_id = DRAIN_ID;
        send.wr.opcode = bindings::IB_WR_RDMA_WRITE;
        send.wr.send_flags = bindings::IB_SEND_SIGNALED;
        // SAFETY: The queue pair and the id are valid. Each queue has a slot for its marker, which
        // names no memory. The error state comes first, because siw's graceful close leaves reads
        // unflushed.
        let (mut markers, mut flushed) = unsafe {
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

        let (mut retired, mut timeout) = (0, clock::to_jiffies(DRAIN_TIMEOUT));
        while markers > 0 {
            let Some(entry) = self.completions.wait(&mut timeout) else {
                flushed = false;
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
        self.flushed = flushed;
        DrainResult { retired, flushed }
    }

    /// After a drain: lets go of what the sends held, so that nobody need wait for the drop. Returns
    /// `false` if only the drop can stop the device.
    pub(crate) fn detach(&mut self) -> bool {
        let is_idle = self.flushed && !self.domain.limits().iwarp;
        if is_idle {
            // SAFETY: The marker behind the last send has completed, and nothing more is posted.
            unsafe { self.sends.release_all(&self.domain) };
        }
        is_idle
    }
}
