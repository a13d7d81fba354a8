// SPDX-License-Identifier: GPL-2.0

//! The send queue: requests on their way to the device, and what each slot keeps alive.

use super::{
    super::{
        bytes::Slice,
        deferred::Deferred, //
    },
    audit,
    bindings,
    device::Device,
    memory::{
        MappedMemory,
        Mr,
        Region, //
    }, //
};
use core::ptr;
use kernel::{
    error::to_result,
    prelude::*, //
};

/// The most scatter elements of any request, and of a SEND.
pub(super) const MAX_ELEMENTS: usize = 16;
pub(super) const MAX_SEND_ELEMENTS: usize = 6;
pub(super) const MAX_INLINE: usize = 256;
const CHAIN: usize = 16;

pub(super) const TO_DEVICE: bindings::dma_data_direction =
    bindings::dma_data_direction::DMA_TO_DEVICE;

/// Every kind of request starts with an `ib_send_wr`.
#[repr(C)]
pub(super) union Verb {
    pub(super) send: bindings::ib_send_wr,
    pub(super) rdma: bindings::ib_rdma_wr,
    pub(super) atomic: bindings::ib_atomic_wr,
    pub(super) register: bindings::ib_reg_wr,
}

/// A work request, with room for what it points to. The device copies all of it when it is posted.
pub(super) struct Request {
    pub(super) verb: Verb,
    pub(super) elements: [bindings::ib_sge; MAX_ELEMENTS],
    pub(super) inline: [u8; MAX_INLINE],
}

// SAFETY: It consists of integers and raw pointers.
unsafe impl Zeroable for Request {}

/// Bytes that are mapped for the device to read.
pub(super) struct Mapped {
    pub(super) slice: Slice,
    pub(super) address: u64,
}

/// What a slot's requests use, until it is retired.
#[derive(Default)]
pub(super) struct Slot {
    pub(super) bytes: [Option<Mapped>; MAX_SEND_ELEMENTS],
    pub(super) memory: Option<MappedMemory>,
    pub(super) sink: Option<Mr>,
    pub(super) region: Option<Deferred<Region>>,
    /// Only its own completion retires it: on siw a SEND can overtake a READ.
    pub(super) awaits_completion: bool,
}

impl Slot {
    /// Unmaps the slot's bytes.
    ///
    /// # Safety
    ///
    /// They were mapped for `device`, which does not use them any more.
    #[inline]
    pub(super) unsafe fn release_bytes(&mut self, device: &Device) {
        for Mapped { slice, address } in self.bytes.iter_mut().map_while(Option::take) {
            device.audit.unmapped();
            // SAFETY: By the caller's promise.
            unsafe {
                bindings::rds_rust_dma_unmap(device.as_ptr(), address, slice.len(), TO_DEVICE)
            };
        }
    }
}

/// A request's id is the number of its slot.
///
/// # Invariants
///
/// The slots from `tail` up to `head` hold what the device may still use; the others are empty,
/// but for the one at `head` while a request is being built. The first `staged` of `chain` are
/// complete requests for the newest of those slots.
pub(super) struct SendQueue {
    /// Its length is a power of two, so that slot numbers can wrap.
    slots: KVVec<Slot>,
    capacity: u32,
    head: u32,
    tail: u32,
    /// One past the newest slot whose completion has been polled.
    completed: u32,
    chain: KVVec<Request>,
    staged: usize,
    /// Idle regions into which iWARP can read.
    pub(super) sinks: KVec<Mr>,
}

impl SendQueue {
    pub(super) fn new(capacity: u32, sinks: KVec<Mr>) -> Result<Self> {
        let len = (capacity as usize).next_power_of_two();
        let mut slots = KVVec::with_capacity(len, GFP_KERNEL)?;
        for _ in 0..len {
            slots.push(Slot::default(), GFP_KERNEL)?;
        }
        Ok(Self {
            slots,
            capacity,
            head: 0,
            tail: 0,
            completed: 0,
            chain: KVVec::zeroed(CHAIN, GFP_KERNEL)?,
            staged: 0,
            sinks,
        })
    }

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
    pub(super) fn vacancy(&mut self) -> Result<(&mut Slot, &mut Request)> {
        if self.head.wrapping_sub(self.tail) >= self.capacity {
            audit::check(false);
            return Err(EOVERFLOW);
        }
        let index = self.head as usize & (self.slots.len() - 1);
        let slot = self.slots.get_mut(index).ok_or(EOVERFLOW)?;
        Ok((slot, self.chain.get_mut(self.staged).ok_or(EOVERFLOW)?))
    }

    /// Adds the request that [`Self::vacancy`] gave to the chain.
    ///
    /// # Safety
    ///
    /// The fields that `opcode` needs are set, and so are the first `elements` elements. The
    /// slot, or the request itself, keeps alive whatever they name.
    #[inline]
    pub(super) unsafe fn stage(
        &mut self,
        opcode: bindings::ib_wr_opcode,
        flags: c_int,
        elements: usize,
    ) {
        let Some(request) = self.chain.get_mut(self.staged) else {
            return;
        };
        let mut send = bindings::ib_send_wr {
            sg_list: request.elements.as_mut_ptr(),
            num_sge: elements as c_int,
            opcode,
            send_flags: flags,
            ..Default::default()
        };
        send.__bindgen_anon_1.wr_id = self.head.into();
        if opcode == bindings::IB_WR_RDMA_READ_WITH_INV {
            send.ex.invalidate_rkey = request.elements[0].lkey;
        }
        request.verb.send = send;
        self.staged += 1;
    }

    /// Takes the slot that [`Self::vacancy`] gave.
    pub(super) fn occupy(&mut self) {
        self.head = self.head.wrapping_add(1);
    }

    pub(super) fn has_staged(&self) -> bool {
        self.staged > 0
    }

    /// # Safety
    ///
    /// `qp` is the valid queue pair of this queue, and is destroyed before [`Self::sweep`].
    pub(super) unsafe fn flush(&mut self, qp: *mut bindings::ib_qp) -> Result {
        let mut chain: *mut bindings::ib_send_wr = ptr::null_mut();
        let staged = core::mem::take(&mut self.staged);
        for request in self.chain.iter_mut().take(staged).rev() {
            request.verb.send.next = chain;
            chain = ptr::from_mut(&mut request.verb).cast();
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
    /// The request with this `id` has completed successfully, on this queue's `device`.
    pub(super) unsafe fn complete(&mut self, device: &Device, id: u32) -> u32 {
        let (tail, position) = (self.tail, id.wrapping_sub(self.tail));
        if position >= self.head.wrapping_sub(tail) {
            return 0;
        }
        if let Some(slot) = self.slot(id) {
            slot.awaits_completion = false;
        }
        if position >= self.completed.wrapping_sub(tail) {
            self.completed = id.wrapping_add(1);
        }
        while self.tail != self.completed {
            let Some(slot) = self.slot(self.tail).filter(|slot| !slot.awaits_completion) else {
                break;
            };
            // SAFETY: A later request has completed, so this one is done.
            unsafe { slot.release_bytes(device) };
            (slot.memory, slot.region) = (None, None);
            if let Some(sink) = slot.sink.take() {
                // It came out of this vector, so there is room.
                let _ = self.sinks.push_within_capacity(sink);
            }
            self.tail = self.tail.wrapping_add(1);
        }
        self.tail.wrapping_sub(tail)
    }

    /// Releases what never completed.
    ///
    /// # Safety
    ///
    /// The queue pair, which was on `device`, has been destroyed.
    pub(super) unsafe fn sweep(&mut self, device: &Device) {
        for slot in &mut self.slots {
            // SAFETY: By the caller's promise.
            unsafe { slot.release_bytes(device) };
            // The peer can write through a sink, so that goes before its memory.
            slot.sink = None;
            *slot = Slot::default();
        }
    }
}
