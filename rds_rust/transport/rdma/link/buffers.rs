// SPDX-License-Identifier: GPL-2.0

//! Keeps a link's receives posted, and has the worker allocate what the spinlock does not allow.

use super::{
    super::{
        aliases::{
            Alias,
            Order, //
        },
        budget::{
            self,
            Budget, //
        }, //
    },
    Aliasing,
    Link, //
};
use crate::{
    proto::{
        wire::native::{
            FRAME_SIZE,
            SMALL_FRAME_SIZE, //
        },
        Mode, //
    },
    stats::Counter,
    sys::{
        self,
        bytes::Appender,
        cleanup::Deferred,
        counted::CountedRef,
        rdma::{
            domain::Domain,
            receive::{
                ReceiveBuffer,
                Received, //
            }, //
        },
        recycler::Recycler, //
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
    /// A region's alias.
    Alias(Order),
}

/// The result of an [`Allocation`].
pub(crate) enum Memory {
    /// A receive buffer.
    Receive(ReceiveBuffer),
    /// Room for the bytes that SENDs copy.
    Scratch(Appender),
    /// A region's alias, unless it cannot have one.
    Alias(Option<Deferred<Alias>>),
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
            Self::Alias(order) => Ok(Memory::Alias(order.fill().ok())),
        }
    }
}

/// The most buffers that a link keeps track of while sockets have them.
const MAX_LENT: usize = 1024;

/// A link's receive buffers, apart from those that are posted.
#[derive(Default)]
pub(super) struct Buffers {
    /// Those that messages are left in. They stay mapped, and are posted again once they are read.
    lent: Recycler<Received>,
    /// Their size, which is the same for all.
    lent_size: usize,
    /// How many hold a message that has not ended.
    pub(super) partial: usize,
    /// The link's share of the memory for receive buffers.
    budget: Budget,
}

impl Buffers {
    /// Lets go of those that have been lent for long. Returns whether any is left.
    pub(super) fn expire(&mut self) -> bool {
        let before = self.lent.len();
        self.lent.expire();
        let freed = (before - self.lent.len()) * self.lent_size;
        // To shrink cannot fail.
        let _ = self
            .budget
            .resize(self.budget.bytes().saturating_sub(freed));
        self.lent.len() > 0
    }

    /// Keeps track of a buffer that a socket has.
    #[inline(never)]
    fn lend(&mut self, buffer: Received) {
        self.lent_size = buffer.size();
        let limit = if budget::is_ample() { MAX_LENT } else { 0 };
        self.lent.put(buffer, limit);
    }

    /// One of this size that has been read.
    fn take(&mut self, size: usize) -> Option<ReceiveBuffer> {
        let is_usable = |lent: &Received| lent.size() == size && lent.is_free();
        self.lent.take(is_usable)?.recycle().ok()
    }
}

impl<E: Events> Link<E> {
    /// Stages receives without sleeping.
    #[inline]
    pub(in crate::transport) fn refill(&mut self) -> Result<Flow, Cause> {
        let flow = self
            .stage_receives(sys::atomic())
            .map_err(Action::PostReceive.failed())?;
        match self.aliasing {
            Aliasing::None => Ok(flow),
            _ => Ok(if self.advance_alias()? == Flow::Done {
                flow
            } else {
                Flow::NeedsWorker
            }),
        }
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
        self.charge().or_else(|_| self.retrench())?;
        while self.protocol.receives_wanted() > 0 {
            let size = self.protocol.receive_size();
            let buffer = self.buffers.take(size).or_else(|| {
                self.counters.count(Counter::RxAllocated);
                ReceiveBuffer::new(self.qp.domain(), size as u32, flags).ok()
            });
            let Some(buffer) = buffer else {
                return Ok(Flow::NeedsWorker);
            };
            self.stage_receive(buffer)?;
        }
        Ok(Flow::Done)
    }

    /// Brings the link's share of the budget up to date. The allocator rounds a classic buffer up.
    #[inline(always)]
    fn charge(&mut self) -> Result {
        let (buffers, wanted) = (&mut self.buffers, self.protocol.receives_wanted() as usize);
        let bytes = self.qp.receive_memory()
            + wanted * self.protocol.receive_size()
            + buffers.lent.len().max(buffers.partial) * buffers.lent_size;
        buffers.budget.resize(match self.protocol.mode() {
            Mode::Classic => bytes * 2,
            Mode::Native => bytes,
        })
    }

    /// Makes do with the least.
    #[cold]
    fn retrench(&mut self) -> Result {
        self.buffers.lent = Recycler::default();
        self.protocol.shrink_window();
        self.charge()
    }

    /// Stages the buffer of a frame that has been delivered, now or once its messages are read.
    #[inline(always)]
    pub(super) fn recycle(&mut self, frame: Received) -> Result {
        match frame.recycle() {
            Ok(buffer) => return self.stage_receive(buffer),
            Err(lent) if lent.size() > SMALL_FRAME_SIZE => self.buffers.lend(lent),
            Err(_) => self.buffers.lent_size = self.buffers.lent_size.max(SMALL_FRAME_SIZE),
        }
        Ok(())
    }

    /// Stages `buffer`, or frees it if the window has no place for one of its size.
    #[inline(always)]
    fn stage_receive(&mut self, buffer: ReceiveBuffer) -> Result {
        if self.protocol.receives_wanted() > 0 && buffer.size() == self.protocol.receive_size() {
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
        } else if let Aliasing::Wanted(order) = &self.aliasing {
            return Some(Allocation::Alias(order.clone()));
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
            Memory::Alias(alias) => {
                self.aliasing = alias.map_or(Aliasing::Failed, Aliasing::Made);
                self.advance_alias().map(drop)
            }
        }
    }
}
