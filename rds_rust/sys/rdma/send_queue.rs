// SPDX-License-Identifier: GPL-2.0

//! The send queue: requests on their way to the device, and what each slot keeps alive.

use super::{
    super::{
        block::Block,
        cleanup::Deferred,
        numa, //
    },
    audit,
    bindings,
    domain::Domain,
    mapping::MappedMemory,
    memory::{
        Mr,
        Region, //
    }, //
};
use core::ptr;
use kernel::{
    alloc::NumaNode,
    error::to_result,
    prelude::*, //
};

/// The most SGEs of any request.
pub(super) const MAX_SGES: usize = 16;
/// The most SGEs of a SEND.
pub(super) const MAX_SEND_SGES: usize = 6;
/// The most bytes that a SEND carries inline.
pub(super) const MAX_INLINE: usize = 256;
/// The most requests that one `ib_post_send()` posts.
const CHAIN: usize = 6;

/// The direction of the mappings of a SEND.
pub(super) const TO_DEVICE: bindings::dma_data_direction =
    bindings::dma_data_direction::DMA_TO_DEVICE;

/// The C structure of a request of any kind. Each starts with an `ib_send_wr`.
#[repr(C)]
pub(super) union WorkRequest {
    /// A SEND, and the common part of the others.
    pub(super) send: bindings::ib_send_wr,
    /// An RDMA READ or WRITE.
    pub(super) rdma: bindings::ib_rdma_wr,
    /// An atomic operation.
    pub(super) atomic: bindings::ib_atomic_wr,
    /// A fast registration.
    pub(super) register: bindings::ib_reg_wr,
}

/// A work request, with room for what it points to. The device copies all of it when it is posted.
pub(super) struct Request {
    /// The request itself.
    pub(super) wr: WorkRequest,
    /// Its scatter/gather list.
    pub(super) sges: [bindings::ib_sge; MAX_SGES],
    /// The bytes of an inline SEND.
    pub(super) inline: [u8; MAX_INLINE],
}

// SAFETY: It consists of integers and raw pointers.
unsafe impl Zeroable for Request {}

/// The bytes of a SEND that are mapped for the device to read, from the front and without a gap.
#[derive(Default)]
pub(super) struct SendSlot {
    /// For each SGE, the block that keeps its bytes alive, and their DMA address.
    mapped: [Option<(Block, u64)>; MAX_SEND_SGES],
    /// Their lengths.
    lens: [u16; MAX_SEND_SGES],
}

impl SendSlot {
    /// Keeps the `len` bytes of an SGE.
    ///
    /// # Safety
    ///
    /// They lie in `block`, and are mapped at `address` for the queue's device. The SGEs before this
    /// `index` are kept too.
    #[inline]
    pub(super) unsafe fn keep(&mut self, index: usize, block: Block, address: u64, len: u16) {
        if let Some((mapped, own)) = self.mapped.get_mut(index).zip(self.lens.get_mut(index)) {
            (*mapped, *own) = (Some((block, address)), len);
        }
    }
}

/// What the requests of an operation use.
#[derive(Default)]
pub(super) struct OperationSlot {
    /// The local memory of a read, a write or an atomic.
    pub(super) memory: Option<MappedMemory>,
    /// The region through which an iWARP read fills its memory.
    pub(super) sink: Option<KBox<Mr>>,
    /// The region that is being registered or invalidated.
    pub(super) region: Option<Deferred<Region>>,
    /// Only its own completion retires it: on siw a SEND can overtake a READ.
    pub(super) awaits_completion: bool,
}

/// What a slot's requests use, until it is retired. An empty one is of either kind.
pub(super) enum Slot {
    /// Those of a SEND.
    Send(SendSlot),
    /// Those of an operation.
    Operation(OperationSlot),
}

// The allocator rounds up to a power of two, so any more would double these for every idle link.
static_assert!(size_of::<Slot>() <= 128 && size_of::<[Request; CHAIN]>() <= 4096);

impl Default for Slot {
    fn default() -> Self {
        Self::Send(SendSlot::default())
    }
}

impl Slot {
    /// Makes it the slot of a SEND, unless it holds what an operation has left that failed.
    #[inline]
    pub(super) fn send(&mut self) -> Result<&mut SendSlot> {
        if let Self::Operation(OperationSlot {
            memory: None,
            sink: None,
            region: None,
            ..
        }) = self
        {
            *self = Self::default();
        }
        match self {
            Self::Send(send) => Ok(send),
            Self::Operation(_) => Err(EBUSY),
        }
    }

    /// Makes it the slot of an operation, unless it holds a SEND.
    fn operation(&mut self) -> Result<&mut OperationSlot> {
        if matches!(self, Self::Send(send) if send.mapped[0].is_none()) {
            *self = Self::Operation(OperationSlot::default());
        }
        match self {
            Self::Operation(operation) => Ok(operation),
            Self::Send(_) => Err(EBUSY),
        }
    }

    /// Unmaps the slot's bytes.
    ///
    /// # Safety
    ///
    /// They were mapped for `domain`, which does not use them any more.
    #[inline]
    pub(super) unsafe fn release_bytes(&mut self, domain: &Domain) {
        let Self::Send(SendSlot { mapped, lens }) = self else {
            return;
        };
        for ((_block, address), &len) in mapped.iter_mut().map_while(Option::take).zip(&*lens) {
            domain.audit.unmapped();
            // SAFETY: By the caller's promise.
            unsafe {
                bindings::rds_rust_dma_unmap(domain.raw_device(), address, len.into(), TO_DEVICE)
            };
        }
    }
}

/// The slots of a send queue, and the chain of requests that are staged. A request's `wr_id` is the
/// number of its slot.
///
/// Context: process or bottom half, but process to drop it.
///
/// # Invariants
///
/// The slots from `tail` up to `head` hold what the device may still use; the others are empty,
/// but for the one at `head` while a request is being built. The first `staged` of `chain` are
/// complete requests for the newest of those slots.
pub(super) struct SendQueue {
    /// Its length is a power of two, so that slot numbers can wrap.
    slots: KVVec<Slot>,
    /// How many slots may be in use at once.
    capacity: u32,
    /// The number of the next slot to be taken.
    head: u32,
    /// The number of the oldest slot that is not retired.
    tail: u32,
    /// One past the newest slot whose completion has been polled.
    completed: u32,
    /// Room for the requests of one `ib_post_send()`.
    chain: KVVec<Request>,
    /// How many of them are complete.
    staged: usize,
    /// Idle regions into which iWARP can read.
    pub(super) sinks: KVec<KBox<Mr>>,
}

impl SendQueue {
    /// An empty queue of `capacity` slots, on `node`.
    ///
    /// Context: process; it may sleep.
    pub(super) fn new(capacity: u32, sinks: KVec<KBox<Mr>>, node: NumaNode) -> Result<Self> {
        let len = (capacity as usize).next_power_of_two();
        Ok(Self {
            slots: numa::filled(len, node, Slot::default)?,
            capacity,
            head: 0,
            tail: 0,
            completed: 0,
            chain: numa::filled(CHAIN, node, pin_init::zeroed)?,
            staged: 0,
            sinks,
        })
    }

    /// Uses no more than `capacity` slots at once.
    pub(super) fn limit(&mut self, capacity: u32) {
        self.capacity = self.capacity.min(capacity);
    }

    /// The slot that has this number.
    fn slot(&mut self, number: u32) -> Option<&mut Slot> {
        let index = number as usize & (self.slots.len() - 1);
        self.slots.get_mut(index)
    }

    /// Whether the chain has to be posted before the requests of another slot are staged.
    pub(super) fn is_chain_full(&self) -> bool {
        self.staged + 2 > CHAIN
    }

    /// The next slot and the next request, to be filled in.
    ///
    /// Fails if the queue is full as hardware counts it, which rxe and siw would forgive.
    #[inline]
    pub(super) fn next_slot(&mut self) -> Result<(&mut Slot, &mut Request)> {
        if self.head.wrapping_sub(self.tail) >= self.capacity {
            audit::check(false);
            return Err(EOVERFLOW);
        }
        let index = self.head as usize & (self.slots.len() - 1);
        let slot = self.slots.get_mut(index).ok_or(EOVERFLOW)?;
        Ok((slot, self.chain.get_mut(self.staged).ok_or(EOVERFLOW)?))
    }

    /// Like [`Self::next_slot`], for an operation.
    pub(super) fn next_operation(&mut self) -> Result<(&mut OperationSlot, &mut Request)> {
        let (slot, request) = self.next_slot()?;
        Ok((slot.operation()?, request))
    }

    /// Adds the request that [`Self::next_slot`] gave to the chain. One that invalidates takes the
    /// key from the place of its first SGE.
    ///
    /// # Safety
    ///
    /// The fields that `opcode` needs are set, and so are the first `sges` SGEs. The slot, or the
    /// request itself, keeps alive whatever they name.
    #[inline]
    pub(super) unsafe fn stage(
        &mut self,
        opcode: bindings::ib_wr_opcode,
        flags: c_int,
        sges: usize,
    ) {
        let Some(request) = self.chain.get_mut(self.staged) else {
            return;
        };
        let mut send = bindings::ib_send_wr {
            sg_list: request.sges.as_mut_ptr(),
            num_sge: sges as c_int,
            opcode,
            send_flags: flags,
            ..Default::default()
        };
        send.__bindgen_anon_1.wr_id = self.head.into();
        if let bindings::IB_WR_RDMA_READ_WITH_INV | bindings::IB_WR_LOCAL_INV = opcode {
            send.ex.invalidate_rkey = request.sges[0].lkey;
        }
        request.wr.send = send;
        self.staged += 1;
    }

    /// Takes the slot that [`Self::next_slot`] gave.
    pub(super) fn occupy(&mut self) {
        self.head = self.head.wrapping_add(1);
    }

    /// Whether any request waits to be posted.
    pub(super) fn has_staged(&self) -> bool {
        self.staged > 0
    }

    /// Posts the chain, if there is one.
    ///
    /// # Safety
    ///
    /// `qp` is the valid queue pair of this queue, and is destroyed before [`Self::release_all`].
    pub(super) unsafe fn post(&mut self, qp: *mut bindings::ib_qp) -> Result {
        let mut chain: *mut bindings::ib_send_wr = ptr::null_mut();
        let staged = core::mem::take(&mut self.staged);
        for request in self.chain.iter_mut().take(staged).rev() {
            request.wr.send.next = chain;
            chain = ptr::from_mut(&mut request.wr).cast();
        }
        if chain.is_null() {
            return Ok(());
        }
        // SAFETY: The requests are complete, and their slots keep what they name. If only some are
        // posted, the slots of the others are never retired.
        to_result(unsafe { bindings::rds_rust_post_send(qp, chain) })
    }

    /// Retires what a completion proves to be done, and returns how many slots that is.
    ///
    /// # Safety
    ///
    /// The request with this `id` has completed successfully, on this queue's `domain`.
    pub(super) unsafe fn complete(&mut self, domain: &Domain, id: u32) -> u32 {
        let (tail, position) = (self.tail, id.wrapping_sub(self.tail));
        if position >= self.head.wrapping_sub(tail) {
            return 0;
        }
        if let Some(Slot::Operation(slot)) = self.slot(id) {
            slot.awaits_completion = false;
        }
        if position >= self.completed.wrapping_sub(tail) {
            self.completed = id.wrapping_add(1);
        }
        while self.tail != self.completed {
            match self.slot(self.tail) {
                // SAFETY: A later request has completed, so this one is done.
                Some(slot @ Slot::Send(_)) => unsafe { slot.release_bytes(domain) },
                Some(Slot::Operation(slot)) if !slot.awaits_completion => {
                    slot.memory = None;
                    if let Some(region) = slot.region.take() {
                        // SAFETY: The slot awaited its own completion.
                        unsafe { region.completed() };
                    }
                    if let Some(mut sink) = slot.sink.take() {
                        // SAFETY: The slot awaited the completion of the read, which invalidates.
                        unsafe { sink.invalidated() };
                        // It came out of this vector, so there is room.
                        let _ = self.sinks.push_within_capacity(sink);
                    }
                }
                _ => break,
            }
            self.tail = self.tail.wrapping_add(1);
        }
        self.tail.wrapping_sub(tail)
    }

    /// Releases what never completed.
    ///
    /// Context: process; it may sleep.
    ///
    /// # Safety
    ///
    /// The queue pair, which was on `domain`, has been destroyed, or has flushed every request.
    pub(super) unsafe fn release_all(&mut self, domain: &Domain) {
        for slot in &mut self.slots {
            // SAFETY: By the caller's promise.
            unsafe { slot.release_bytes(domain) };
            *slot = Slot::default();
        }
    }
}
