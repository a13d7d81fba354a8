// SPDX-License-Identifier: GPL-2.0

//! The sizes of a queue pair: what is asked of a device, and what is made of its answer.

use super::Slots;
use crate::sys::{
    bindings::ib_qp_cap,
    compat::ECANCELED,
    rdma::{
        domain::Domain,
        send_queue::{
            MAX_INLINE,
            MAX_SGES, //
        }, //
    }, //
};
use kernel::prelude::*;

/// Devices do not state how much they take inline. Some refuse a queue pair that asks for more.
const INLINE_SIZES: [usize; 3] = [MAX_INLINE, 64, 0];
/// A send queue of so many slots is not refused for its size.
const MODEST_DEPTH: u32 = 256;

/// The sizes of a queue pair.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Those of its queues.
    pub(super) slots: Slots,
    /// The longest SEND that can be inline.
    pub(super) max_inline: usize,
    /// The SGEs that a work request can have.
    pub(super) max_sges: usize,
    /// The most requests that a send slot takes. On iWARP a read takes two.
    requests_per_slot: u32,
    /// The send requests that have no slot: the drain's, and on siw the quarantine's barrier.
    spare_sends: u32,
}

impl Shape {
    /// What is `wanted`, as far as the device's limits allow.
    pub(super) fn new(domain: &Domain, wanted: Slots) -> Self {
        let limits = domain.limits();
        let most = limits.max_qp_wr.min(limits.max_cqe / 2);
        let unlimited = Self {
            slots: wanted,
            max_inline: if limits.inline_data { MAX_INLINE } else { 0 },
            max_sges: MAX_SGES,
            requests_per_slot: if limits.iwarp { 2 } else { 1 },
            spare_sends: 1 + u32::from(domain.quarantine.is_some()),
        };
        unlimited.within(ib_qp_cap {
            max_send_wr: most,
            max_recv_wr: most,
            max_send_sge: limits.max_send_sge,
            ..unlimited.cap()
        })
    }

    /// What a device has to grant for it. The receive queue has one more request for the drain.
    fn cap(&self) -> ib_qp_cap {
        let sends = self.slots.send.saturating_mul(self.requests_per_slot);
        ib_qp_cap {
            max_send_wr: sends.saturating_add(self.spare_sends),
            max_recv_wr: self.slots.receive.saturating_add(1),
            max_send_sge: self.max_sges as u32,
            max_recv_sge: 1,
            max_inline_data: self.max_inline as u32,
            ..Default::default()
        }
    }

    /// As much of it as fits in `cap`.
    fn within(self, cap: ib_qp_cap) -> Self {
        let requests = cap.max_send_wr.saturating_sub(self.spare_sends);
        let send = requests.checked_div(self.requests_per_slot).unwrap_or(0);
        Self {
            slots: Slots {
                send: self.slots.send.min(send),
                receive: self.slots.receive.min(cap.max_recv_wr.saturating_sub(1)),
            },
            max_inline: self.max_inline.min(cap.max_inline_data as usize),
            max_sges: self.max_sges.min(cap.max_send_sge as usize),
            ..self
        }
    }

    /// The completions that its sends and its receives can have outstanding.
    pub(super) fn completions(&self) -> (u32, u32) {
        let cap = self.cap();
        (cap.max_send_wr, cap.max_recv_wr)
    }

    /// Asks `create` for less and less until it succeeds or gives `ECANCELED`, and returns what can
    /// be used of its grant. The depth that a device advertises may hold only for small requests.
    pub(super) fn negotiate(
        mut self,
        mut create: impl FnMut(ib_qp_cap) -> Result<ib_qp_cap>,
    ) -> Result<Self> {
        let mut error = EINVAL;
        loop {
            for max_inline in INLINE_SIZES.into_iter().filter(|&n| n <= self.max_inline) {
                let asked = Self { max_inline, ..self };
                match create(asked.cap()) {
                    Ok(granted) => return Ok(asked.within(granted)),
                    Err(ECANCELED) => return Err(ECANCELED),
                    Err(refusal) => error = refusal,
                }
            }
            if self.slots.send <= MODEST_DEPTH {
                return Err(error);
            }
            self.slots.send /= 2;
        }
    }
}
