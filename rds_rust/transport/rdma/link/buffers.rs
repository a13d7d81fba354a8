// SPDX-License-Identifier: GPL-2.0

//! Keeps a link's receives posted, and has the worker allocate what the spinlock does not allow.

use super::Link;
use crate::{
    proto::wire::native::FRAME_SIZE,
    sys::{
        self,
        bytes::Appender,
        counted::CountedRef,
        rdma::{
            domain::Domain,
            receive::ReceiveBuffer, //
        }, //
    },
    transport::{
        Action,
        Cause,
        Events,
        Flow, //
    }, //
};
use kernel::{
    alloc::{
        Flags,
        NumaNode, //
    },
    prelude::*, //
};

/// Memory that a link could not get under the spinlock.
pub(crate) enum Allocation {
    /// A receive buffer of this size.
    Receive(CountedRef<Domain>, u32),
    /// Room for the bytes that SENDs copy, on this node.
    Scratch(NumaNode),
}

/// The result of an [`Allocation`].
pub(crate) enum Memory {
    /// A receive buffer.
    Receive(ReceiveBuffer),
    /// Room for the bytes that SENDs copy.
    Scratch(Appender),
}

impl Allocation {
    /// Allocates, and may sleep to do so.
    pub(in crate::transport) fn run(self) -> Result<Memory> {
        let flags = GFP_KERNEL | __GFP_NOWARN;
        match self {
            Self::Receive(domain, size) => {
                ReceiveBuffer::new(&domain, size, flags).map(Memory::Receive)
            }
            Self::Scratch(node) => Appender::on_node(FRAME_SIZE, flags, node).map(Memory::Scratch),
        }
    }
}

impl<E: Events> Link<E> {
    /// Stages receives without sleeping.
    #[inline]
    pub(in crate::transport) fn refill(&mut self) -> Result<Flow, Cause> {
        self.stage_receives(sys::atomic())
            .map_err(Action::PostReceive.failed())
    }

    /// Stages the receives that the protocol wants, as far as there is memory, and brings the
    /// peer's allowance up to date.
    ///
    /// If the links' budget is used up, the window shrinks. Failing that, the error is `ENOSPC`.
    #[inline]
    pub(super) fn stage_receives(&mut self, flags: Flags) -> Result<Flow> {
        if let Some(share) = &self.share {
            self.protocol.grant(share.allowance());
        }
        self.charge().or_else(|_| {
            self.protocol.shrink_window();
            self.charge()
        })?;
        while self.protocol.receives_wanted() > 0 {
            let size = self.protocol.receive_size() as u32;
            let Ok(buffer) = ReceiveBuffer::new(self.qp.domain(), size, flags) else {
                return Ok(Flow::NeedsWorker);
            };
            self.stage_receive(buffer)?;
        }
        Ok(Flow::Done)
    }

    /// Brings the link's share of the budget up to date.
    #[inline]
    fn charge(&mut self) -> Result {
        let buffers = self.protocol.receives_kept() as usize + self.partial.buffers();
        self.budget
            .resize(buffers * self.protocol.receive_size().next_power_of_two())
    }

    /// Stages `buffer`, or frees it if the window has no place for it.
    #[inline]
    pub(super) fn stage_receive(&mut self, buffer: ReceiveBuffer) -> Result {
        if self.protocol.receives_wanted() > 0 {
            self.qp.receive(buffer)?;
            self.protocol.receive_posted();
        }
        Ok(())
    }

    /// The memory that is missing. Scratch comes last, so that the send that lacked it is next.
    pub(in crate::transport) fn plan(&self) -> Option<Allocation> {
        if self.protocol.receives_wanted() > 0 {
            let size = self.protocol.receive_size() as u32;
            return Some(Allocation::Receive(self.qp.domain().clone(), size));
        }
        self.needs_scratch
            .then(|| Allocation::Scratch(self.qp.domain().node()))
    }

    /// Puts the worker's memory to use.
    pub(in crate::transport) fn commit(&mut self, memory: Memory) -> Result<(), Cause> {
        match memory {
            Memory::Receive(buffer) => self
                .stage_receive(buffer)
                .map_err(Action::PostReceive.failed()),
            Memory::Scratch(scratch) => {
                self.qp.replace_scratch(scratch);
                self.needs_scratch = false;
                Ok(())
            }
        }
    }
}
