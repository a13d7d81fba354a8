// SPDX-License-Identifier: GPL-2.0

//! RDMA reads and writes, atomics and registrations. Each takes one slot, and all but a write
//! are always signaled.

use super::{
    super::{
        atomic,
        deferred::Deferred,
        pinned::UserMemory, //
    },
    bindings,
    cm::Handler,
    memory::{
        MappedMemory,
        Region, //
    },
    queue_pair::QueuePair,
    send_queue::Request,
    PostError, //
};
use kernel::prelude::*;

/// An address in a peer's region.
#[derive(Clone, Copy)]
pub(crate) struct Remote {
    pub(crate) key: u32,
    pub(crate) address: u64,
}

/// How much of a transfer one slot has taken on.
pub(crate) struct Progress {
    pub(crate) pages: usize,
    pub(crate) bytes: u64,
}

/// An operation on eight bytes of a peer's memory.
#[derive(Clone, Copy)]
pub(crate) enum Atomic {
    FetchAdd {
        add: u64,
        /// The bits from which nothing is carried; 0 for a plain addition.
        boundaries: u64,
    },
    CompareSwap {
        compare: u64,
        swap: u64,
        compare_mask: u64,
        swap_mask: u64,
    },
}

impl Atomic {
    /// Whether it needs a device with masked atomics.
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

fn fatal(error: Error) -> PostError {
    PostError::Fatal(error)
}

/// Points a request's elements at `memory`. Returns how many they are, and their length.
fn scatter(request: &mut Request, memory: &MappedMemory, lkey: u32) -> (usize, u64) {
    let (mut count, mut bytes) = (0, 0);
    for (element, (addr, length)) in request.elements.iter_mut().zip(memory.stretches()) {
        *element = bindings::ib_sge { addr, length, lkey };
        count += 1;
        bytes += u64::from(length);
    }
    (count, bytes)
}

fn aim(request: &mut Request, remote: Remote) {
    request.verb.rdma = bindings::ib_rdma_wr {
        wr: Default::default(),
        remote_addr: remote.address,
        rkey: remote.key,
    };
}

impl<H: Handler> QueuePair<H> {
    fn map(
        &mut self,
        memory: &Deferred<UserMemory>,
        first: usize,
        count: usize,
    ) -> Result<MappedMemory, PostError> {
        self.make_room()?;
        MappedMemory::new(&self.device, memory, first, count, atomic()).map_err(|error| {
            if error == ENOMEM {
                PostError::NoMemory
            } else {
                fatal(error)
            }
        })
    }

    /// Writes some of `memory`, from its page `first` on, to the peer. The request is signaled if
    /// that is asked for, or if it reaches the end of the memory.
    pub(crate) fn write(
        &mut self,
        memory: &Deferred<UserMemory>,
        first: usize,
        to: Remote,
        signaled: bool,
    ) -> Result<Progress, PostError> {
        let mapped = self.map(memory, first, self.max_elements)?;
        let signaled = signaled || first + mapped.page_count() == memory.page_count();
        self.transfer(bindings::IB_WR_RDMA_WRITE, mapped, to, signaled)
    }

    /// Whether [`Self::read`] can be called. If not, a read is under way that will complete.
    pub(crate) fn can_read(&self) -> bool {
        !self.device.limits().iwarp || !self.sends.sinks.is_empty()
    }

    /// Reads from the peer into some of `memory`, from its page `first` on.
    pub(crate) fn read(
        &mut self,
        memory: &Deferred<UserMemory>,
        first: usize,
        from: Remote,
    ) -> Result<Progress, PostError> {
        let limits = *self.device.limits();
        if !memory.is_writable() {
            return Err(fatal(EINVAL));
        }
        if limits.iwarp {
            let count = memory.unbroken_pages(first).min(self.sink_pages);
            let memory = self.map(memory, first, count)?;
            return self.read_into_sink(memory, from).map_err(fatal);
        }
        let memory = self.map(
            memory,
            first,
            self.max_elements.min(limits.max_sge_rd as usize),
        )?;
        self.transfer(bindings::IB_WR_RDMA_READ, memory, from, true)
    }

    fn transfer(
        &mut self,
        opcode: bindings::ib_wr_opcode,
        memory: MappedMemory,
        remote: Remote,
        signaled: bool,
    ) -> Result<Progress, PostError> {
        let (slot, request) = self.sends.vacancy().map_err(fatal)?;
        let pages = memory.page_count();
        let (elements, bytes) = scatter(request, &memory, self.device.local_key());
        aim(request, remote);
        slot.memory = Some(memory);
        slot.awaits_completion = signaled;
        let flags = if signaled {
            bindings::IB_SEND_SIGNALED
        } else {
            0
        };
        // SAFETY: The request is an RDMA one, and the slot keeps the memory.
        unsafe { self.sends.stage(opcode, flags, elements) };
        self.sends.occupy();
        Ok(Progress { pages, bytes })
    }

    /// An iWARP peer answers a read by writing, so the memory is registered for that one read.
    fn read_into_sink(&mut self, mut memory: MappedMemory, from: Remote) -> Result<Progress> {
        self.sends.vacancy()?;
        let sink = self.sends.sinks.pop().ok_or(EBUSY)?;
        let (slot, request) = self.sends.vacancy()?;
        // A sink cannot be freed here. If this fails, it is swept with the slot.
        let sink = slot.sink.insert(sink);
        let pages = memory.page_count();
        let length = memory.stretches().map(|(_, len)| len).sum();
        // SAFETY: The sink's last read has invalidated it, as this one will before it completes.
        // Otherwise the sweep frees it before the memory.
        let addr = unsafe { sink.prepare(&mut memory) }?;
        let lkey = sink.local_key();
        request.verb.register =
            sink.registration(bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE);
        slot.memory = Some(memory);
        slot.awaits_completion = true;
        // SAFETY: The request is a registration, and the slot keeps the region and its memory.
        unsafe { self.sends.stage(bindings::IB_WR_REG_MR, 0, 0) };

        let (_, request) = self.sends.vacancy()?;
        request.elements[0] = bindings::ib_sge { addr, length, lkey };
        aim(request, from);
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

    /// Carries out `operation` at the peer. The old value goes to `result`, which is eight bytes.
    pub(crate) fn atomic(
        &mut self,
        operation: Atomic,
        result: &Deferred<UserMemory>,
        at: Remote,
    ) -> Result<(), PostError> {
        let memory = self.map(result, 0, 1)?;
        let (slot, request) = self.sends.vacancy().map_err(fatal)?;
        if scatter(request, &memory, self.device.local_key()) != (1, 8) || !result.is_writable() {
            return Err(fatal(EINVAL));
        }
        let mut verb = bindings::ib_atomic_wr {
            remote_addr: at.address,
            rkey: at.key,
            ..Default::default()
        };
        let (plain, masked) = match operation {
            Atomic::FetchAdd { add, boundaries } => {
                (verb.compare_add, verb.compare_add_mask) = (add, boundaries);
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
                (verb.compare_add, verb.compare_add_mask) = (compare, compare_mask);
                (verb.swap, verb.swap_mask) = (swap, swap_mask);
                (
                    bindings::IB_WR_ATOMIC_CMP_AND_SWP,
                    bindings::IB_WR_MASKED_ATOMIC_CMP_AND_SWP,
                )
            }
        };
        let opcode = if operation.is_masked() { masked } else { plain };
        request.verb.atomic = verb;
        slot.memory = Some(memory);
        slot.awaits_completion = true;
        // SAFETY: The request is an atomic one, and the slot keeps the memory.
        unsafe { self.sends.stage(opcode, bindings::IB_SEND_SIGNALED, 1) };
        self.sends.occupy();
        Ok(())
    }

    /// Opens `region` to every peer of this device.
    pub(crate) fn register(&mut self, region: &Deferred<Region>) -> Result<(), PostError> {
        if region.device().id() != self.device.id() {
            return Err(fatal(ENODEV));
        }
        self.make_room()?;
        let (slot, request) = self.sends.vacancy().map_err(fatal)?;
        request.verb.register = region.registration();
        slot.region = Some(region.clone());
        slot.awaits_completion = true;
        // SAFETY: The request is a registration, and the slot keeps the region.
        unsafe {
            self.sends
                .stage(bindings::IB_WR_REG_MR, bindings::IB_SEND_SIGNALED, 0)
        };
        self.sends.occupy();
        Ok(())
    }
}
