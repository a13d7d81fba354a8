// SPDX-License-Identifier: GPL-2.0

//! RDMA reads and writes, atomics, registrations and invalidations. Each takes one slot, and all
//! but a write are always signaled.
//!
//! Like a SEND, each is only staged, and [`QueuePair::flush`] posts it. The caller counts the free
//! slots: staging on a full queue is [`PostError::Fatal`].

use super::{
    super::{
        atomic,
        cleanup::Deferred,
        pinned::UserMemory, //
    },
    bindings,
    cm::Handler,
    mapping::MappedMemory,
    memory::Region,
    queue_pair::QueuePair,
    send_queue::Request,
    PostError, //
};
use kernel::prelude::*;

/// An address in a peer's region.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    /// The region's `rkey`.
    pub(crate) key: u32,
    /// The address, as the peer registered it.
    pub(crate) address: u64,
}

/// How much of a transfer one slot has taken on.
pub(crate) struct Progress {
    /// The local pages. The next slot starts after them.
    pages: usize,
    /// Their length, by which the remote address advances.
    bytes: u64,
}

impl Progress {
    /// Moves a transfer's count of `pages` and its `remote` address on. Returns the bytes posted.
    pub(crate) fn advance(self, pages: &mut usize, remote: &mut Remote) -> usize {
        *pages += self.pages;
        remote.address = remote.address.wrapping_add(self.bytes);
        self.bytes as usize
    }
}

/// An operation on eight bytes of a peer's memory.
#[derive(Clone, Copy)]
pub(crate) enum Atomic {
    /// Adds to the value.
    FetchAdd {
        /// What is added.
        add: u64,
        /// The bits from which nothing is carried; 0 for a plain addition.
        boundaries: u64,
    },
    /// Replaces the value if it is as expected.
    CompareSwap {
        /// The expected value.
        compare: u64,
        /// The new value.
        swap: u64,
        /// The bits that are compared; all for a plain operation.
        compare_mask: u64,
        /// The bits that are replaced; all for a plain operation.
        swap_mask: u64,
    },
}

impl Atomic {
    /// Whether it needs a device with masked atomics.
    ///
    /// Context: any.
    pub(crate) fn is_masked(&self) -> bool {
        match *self {
            Self::FetchAdd { boundaries, .. } => boundaries != 0,
            Self::CompareSwap {
                compare_mask,
                swap_mask,
                ..
            } => compare_mask & swap_mask != u64::MAX,
        }
    }
}

/// Points a request's SGEs at `memory`. Returns how many they are, and their length.
fn set_sges(request: &mut Request, memory: &MappedMemory, lkey: u32) -> (usize, u64) {
    let (mut count, mut bytes) = (0, 0);
    for (sge, (addr, length)) in request.sges.iter_mut().zip(memory.segments()) {
        *sge = bindings::ib_sge { addr, length, lkey };
        count += 1;
        bytes += u64::from(length);
    }
    (count, bytes)
}

/// Makes `request` an RDMA one, for this remote address.
fn set_remote(request: &mut Request, remote: Remote) {
    request.wr.rdma = bindings::ib_rdma_wr {
        wr: Default::default(),
        remote_addr: remote.address,
        rkey: remote.key,
    };
}

/// What it means for a request that its memory could not be mapped.
fn mapping_error(error: Error) -> PostError {
    match error {
        ENOMEM => PostError::NoMemory,
        _ => PostError::Fatal(error),
    }
}

impl<H: Handler> QueuePair<H> {
    /// Makes room in the chain, and maps up to `count` pages of `memory` from the `first` on.
    fn map(
        &mut self,
        memory: &Deferred<UserMemory>,
        first: usize,
        count: usize,
    ) -> Result<MappedMemory, PostError> {
        self.make_room()?;
        MappedMemory::new(&self.domain, memory, first, count, atomic()).map_err(mapping_error)
    }

    /// Stages an RDMA WRITE of as much of `memory`, from its page `first` on, as one slot takes. It
    /// is signaled if that is asked for, or if it reaches the end of the memory.
    ///
    /// Context: process or bottom half.
    pub(crate) fn write(
        &mut self,
        memory: &Deferred<UserMemory>,
        first: usize,
        to: Remote,
        signaled: bool,
    ) -> Result<Progress, PostError> {
        let mapped = self.map(memory, first, self.max_sges)?;
        let signaled = signaled || first + mapped.page_count() == memory.page_count();
        self.transfer(bindings::IB_WR_RDMA_WRITE, mapped, to, signaled)
    }

    /// Whether [`Self::read`] can be called. If not, a read is under way that will complete.
    ///
    /// Context: any.
    pub(crate) fn can_read(&self) -> bool {
        !self.domain.limits().iwarp || !self.sends.sinks.is_empty()
    }

    /// Stages an RDMA READ into as much of `memory`, from its page `first` on, as one slot takes.
    /// The memory must be writable, and [`Self::can_read`] true.
    ///
    /// Context: process or bottom half.
    pub(crate) fn read(
        &mut self,
        memory: &Deferred<UserMemory>,
        first: usize,
        from: Remote,
    ) -> Result<Progress, PostError> {
        let limits = *self.domain.limits();
        if !memory.is_writable() {
            return Err(PostError::Fatal(EINVAL));
        }
        if limits.iwarp {
            let count = memory.contiguous_pages(first).min(self.sink_pages);
            let memory = self.map(memory, first, count)?;
            let memory = memory.keep_page_offsets().map_err(mapping_error)?;
            return self.read_into_sink(memory, from).map_err(PostError::Fatal);
        }
        let memory = self.map(memory, first, self.max_sges.min(limits.max_sge_rd as usize))?;
        self.transfer(bindings::IB_WR_RDMA_READ, memory, from, true)
    }

    /// Stages a read or a write with an SGE for each segment of `memory`.
    fn transfer(
        &mut self,
        opcode: bindings::ib_wr_opcode,
        memory: MappedMemory,
        remote: Remote,
        signaled: bool,
    ) -> Result<Progress, PostError> {
        let (slot, request) = self.sends.next_operation().map_err(PostError::Fatal)?;
        let pages = memory.page_count();
        let (sges, bytes) = set_sges(request, &memory, self.domain.local_key());
        set_remote(request, remote);
        slot.memory = Some(memory);
        slot.awaits_completion = signaled;
        let flags = if signaled {
            bindings::IB_SEND_SIGNALED
        } else {
            0
        };
        // SAFETY: The request is an RDMA one, and the slot keeps the memory.
        unsafe { self.sends.stage(opcode, flags, sges) };
        self.sends.occupy();
        Ok(Progress { pages, bytes })
    }

    /// An iWARP peer answers a read by writing, so the memory is registered for that one read.
    fn read_into_sink(&mut self, memory: MappedMemory, from: Remote) -> Result<Progress> {
        self.sends.next_operation()?;
        let sink = self.sends.sinks.pop().ok_or(EBUSY)?;
        let (slot, request) = self.sends.next_operation()?;
        // A sink cannot be freed here. If this fails, `release_all` frees it with the slot.
        let sink = slot.sink.insert(sink);
        let pages = memory.page_count();
        let length = memory.segments().map(|(_, len)| len).sum();
        let addr = sink.prepare(memory)?;
        let lkey = sink.local_key();
        request.wr.register =
            sink.registration(bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE);
        slot.awaits_completion = true;
        // SAFETY: The request is a registration, and the slot keeps the region and its memory.
        unsafe { self.sends.stage(bindings::IB_WR_REG_MR, 0, 0) };

        let (_, request) = self.sends.next_operation()?;
        request.sges[0] = bindings::ib_sge { addr, length, lkey };
        set_remote(request, from);
        // SAFETY: The request is an RDMA one, into the region that the slot keeps.
        unsafe {
            self.sends.stage(
                bindings::IB_WR_RDMA_READ_WITH_INV,
                bindings::IB_SEND_SIGNALED,
                1,
            )
        };
        self.sends.occupy();
        let bytes = length.into();
        Ok(Progress { pages, bytes })
    }

    /// Stages `operation`. The old value goes to `result`, which must be eight writable bytes in
    /// one page. The caller checks the device's limits for the operation.
    ///
    /// Context: process or bottom half.
    pub(crate) fn atomic(
        &mut self,
        operation: Atomic,
        result: &Deferred<UserMemory>,
        at: Remote,
    ) -> Result<(), PostError> {
        let memory = self.map(result, 0, 1)?;
        let (slot, request) = self.sends.next_operation().map_err(PostError::Fatal)?;
        if set_sges(request, &memory, self.domain.local_key()) != (1, 8) || !result.is_writable() {
            return Err(PostError::Fatal(EINVAL));
        }
        let mut wr = bindings::ib_atomic_wr {
            remote_addr: at.address,
            rkey: at.key,
            ..Default::default()
        };
        let (plain, masked) = match operation {
            Atomic::FetchAdd { add, boundaries } => {
                (wr.compare_add, wr.compare_add_mask) = (add, boundaries);
                (
                    bindings::IB_WR_ATOMIC_FETCH_AND_ADD,
                    bindings::IB_WR_MASKED_ATOMIC_FETCH_AND_ADD,
                )
            }
            Atomic::CompareSwap {
                compare,
                swap,
                compare_mask,
                swap_mask,
            } => {
                (wr.compare_add, wr.compare_add_mask) = (compare, compare_mask);
                (wr.swap, wr.swap_mask) = (swap, swap_mask);
                (
                    bindings::IB_WR_ATOMIC_CMP_AND_SWP,
                    bindings::IB_WR_MASKED_ATOMIC_CMP_AND_SWP,
                )
            }
        };
        let opcode = if operation.is_masked() { masked } else { plain };
        request.wr.atomic = wr;
        slot.memory = Some(memory);
        slot.awaits_completion = true;
        // SAFETY: The request is an atomic one, and the slot keeps the memory.
        unsafe { self.sends.stage(opcode, bindings::IB_SEND_SIGNALED, 1) };
        self.sends.occupy();
        Ok(())
    }

    /// Whether `region` is in its protection domain.
    ///
    /// Context: any.
    pub(crate) fn serves(&self, region: &Region) -> bool {
        region.domain().pd() == self.domain.pd()
    }

    /// Stages the one registration of `region`, which opens it to every peer of this protection
    /// domain. The queue pair must serve the region.
    ///
    /// Context: process or bottom half.
    pub(crate) fn register(&mut self, region: &Deferred<Region>) -> Result<(), PostError> {
        self.stage_for(region, bindings::IB_WR_REG_MR, |request| {
            request.wr.register = region.registration();
            region.begin_registering()
        })
    }

    /// Stages the invalidation of `region`, whose registration has completed. The queue pair must
    /// serve the region, and the device's limits have `invalidation`.
    ///
    /// Context: process or bottom half.
    pub(crate) fn invalidate(&mut self, region: &Deferred<Region>) -> Result<(), PostError> {
        self.stage_for(region, bindings::IB_WR_LOCAL_INV, |request| {
            request.sges[0].lkey = region.key();
            region.begin_invalidating()
        })
    }

    /// Stages a registration or an invalidation, if `fill` makes its request and allows it.
    fn stage_for(
        &mut self,
        region: &Deferred<Region>,
        opcode: bindings::ib_wr_opcode,
        fill: impl FnOnce(&mut Request) -> bool,
    ) -> Result<(), PostError> {
        if !self.serves(region) {
            return Err(PostError::Fatal(ENODEV));
        }
        self.make_room()?;
        let (slot, request) = self.sends.next_operation().map_err(PostError::Fatal)?;
        if !fill(request) {
            return Err(PostError::Fatal(EINVAL));
        }
        slot.region = Some(region.clone());
        slot.awaits_completion = true;
        // SAFETY: The request is filled in for its opcode, and the slot keeps the region.
        unsafe { self.sends.stage(opcode, bindings::IB_SEND_SIGNALED, 0) };
        self.sends.occupy();
        Ok(())
    }
}
