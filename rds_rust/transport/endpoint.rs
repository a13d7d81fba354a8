// SPDX-License-Identifier: GPL-2.0

//! One link: a queue pair with its protocol state. Each attempt to connect makes a new one.

use super::{
    budget::Budget,
    connection::Connection,
    operations::Operations,
    payload::Payload,
    tuning, //
};
use crate::{
    proto::{
        address::Path,
        link::{
            Link,
            Wait, //
        },
        Mode, //
    },
    sys::rdma::{
        queue_pair::QueuePair,
        receive::ReceiveBuffer, //
    },
};
use kernel::{
    alloc::Flags,
    prelude::*, //
};

pub(super) struct Endpoint {
    pub(super) path: Path,
    pub(super) qp: QueuePair<Connection>,
    pub(super) link: Link,
    pub(super) operations: Operations,
    /// The pieces so far of a message that spans frames, and when the first of them arrived.
    pub(super) partial: Option<(Payload, u64)>,
    /// Why the sender last stopped.
    pub(super) wait: Wait,
    /// The size of the newest request, for the report of a post that fails.
    pub(super) last_len: usize,
    /// A message has been acknowledged over this link.
    pub(super) progressed: bool,
    budget: Budget,
}

impl Endpoint {
    /// Makes an endpoint with its receives staged. It sleeps.
    pub(super) fn new(
        qp: QueuePair<Connection>,
        path: Path,
        mode: Mode,
        connecting: bool,
    ) -> Result<KBox<Self>> {
        let mut link = Link::new(mode, connecting, &tuning::settings(qp.slots()));
        if qp.device().limits().iwarp {
            link.fence_without_device();
        }
        let endpoint = Self {
            path,
            qp,
            link,
            operations: Operations::new(),
            partial: None,
            wait: Wait::Handshake,
            last_len: 0,
            progressed: false,
            budget: Budget::default(),
        };
        let mut endpoint = KBox::new(endpoint, GFP_KERNEL)?;
        match endpoint.refill(GFP_KERNEL)? {
            true => Ok(endpoint),
            false => Err(ENOMEM),
        }
    }

    /// Stages the receives that the link wants. Returns whether there was memory for all.
    ///
    /// If the links' budget is used up, the window shrinks. Failing that, the error is `ENOSPC`.
    #[inline]
    pub(super) fn refill(&mut self, flags: Flags) -> Result<bool> {
        if !self.charge() {
            self.link.shrink_window();
            if !self.charge() {
                return Err(ENOSPC);
            }
        }
        while self.link.receives_wanted() > 0 {
            let size = self.link.receive_size() as u32;
            let Ok(buffer) = ReceiveBuffer::new(self.qp.device(), size, flags) else {
                return Ok(false);
            };
            self.post_receive(buffer)?;
        }
        Ok(true)
    }

    #[inline]
    fn charge(&mut self) -> bool {
        let pieces = self
            .partial
            .as_ref()
            .map_or(0, |(payload, _)| payload.slice_count());
        let buffers = self.link.receives_kept() as usize + pieces;
        self.budget
            .resize(buffers * self.link.receive_size().next_power_of_two())
    }

    /// Stages `buffer`, or frees it if the window has no place for it.
    #[inline]
    pub(super) fn post_receive(&mut self, buffer: ReceiveBuffer) -> Result {
        if self.link.receives_wanted() > 0 {
            self.qp.receive(buffer)?;
            self.link.receive_posted();
        }
        Ok(())
    }
}
