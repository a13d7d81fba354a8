// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, and the queue that they are posted to.

use super::{
    super::{
        block::Block,
        bytes::Span,
        counted::CountedRef,
        numa, //
    },
    audit,
    bindings,
    domain::Domain, //
};
use core::{
    ops::Range,
    ptr, //
};
use kernel::{
    alloc::{
        Flags,
        NumaNode, //
    },
    error::to_result,
    prelude::*, //
};

/// The direction of every receive buffer's mapping.
const FROM_DEVICE: bindings::dma_data_direction = bindings::dma_data_direction::DMA_FROM_DEVICE;
/// The most receives that one `ib_post_recv()` posts.
const CHAIN: usize = 16;

/// The id of every receive request. Receives complete in order.
pub(super) const RECEIVE_ID: u64 = 1 << 32;

/// A block and its DMA mapping, which is undone when this is dropped.
///
/// # Invariants
///
/// `address` is a mapping of the whole of `block`, for the device of `domain` to write.
struct Mapped {
    /// It is mapped for the device of this domain.
    domain: CountedRef<Domain>,
    /// The DMA address.
    address: u64,
    /// The memory.
    block: Block,
}

impl Drop for Mapped {
    fn drop(&mut self) {
        self.domain.audit.unmapped();
        let (device, len) = (self.domain.raw_device(), self.block.capacity());
        // SAFETY: By the invariant. A sync could write the block while others read it.
        unsafe { bindings::rds_rust_dma_unmap_synced(device, self.address, len, FROM_DEVICE) }
    }
}

/// Memory that is mapped for a device, and ready to be posted as a receive.
///
/// Context: process or bottom half, also to drop it.
///
/// # Invariants
///
/// There is no other reference to the block.
pub(crate) struct ReceiveBuffer(Mapped);

impl ReceiveBuffer {
    /// Allocates and maps `len` bytes.
    ///
    /// Context: process, or bottom half if `flags` allows.
    pub(crate) fn new(domain: &CountedRef<Domain>, len: u32, flags: Flags) -> Result<Self> {
        let len = len as usize;
        let block = Block::new(len, flags, domain.node())?;
        let (start, mut address) = (block.as_ptr().cast(), 0);
        // SAFETY: The block is `len` bytes from `kmalloc`, and outlives the mapping.
        to_result(unsafe {
            bindings::rds_rust_dma_map(domain.raw_device(), start, len, FROM_DEVICE, &mut address)
        })?;
        domain.audit.mapped();
        Ok(Self(Mapped {
            domain: domain.clone(),
            address,
            block,
        }))
    }

    /// The size in bytes.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.0.block.capacity()
    }
}

/// A buffer that the device has filled. The slices that are taken from it hold no device.
///
/// Context: process or bottom half, also to drop it.
///
/// # Invariants
///
/// The first `len` bytes of the block are initialised, and the device has let go of it.
pub(crate) struct Received {
    /// The memory, which stays mapped for a later receive.
    mapped: Mapped,
    /// The bytes that arrived.
    len: usize,
}

impl Received {
    /// What the peer sent.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> &[u8] {
        self.span(0..self.len).bytes()
    }

    /// The part of that which `range` covers.
    #[inline(always)]
    pub(crate) fn span(&self, range: Range<usize>) -> Span<'_> {
        let end = range.end.min(self.len);
        // SAFETY: The range is initialised, and only a block that is unique is posted again.
        unsafe { Span::new(&self.mapped.block, range.start.min(end)..end) }
    }

    /// The size of the buffer.
    #[inline]
    pub(crate) fn size(&self) -> usize {
        self.mapped.block.capacity()
    }

    /// Whether no slice of it is left.
    #[inline]
    pub(crate) fn is_free(&self) -> bool {
        self.mapped.block.is_unique()
    }

    /// The buffer, to be posted again, if it [`Self::is_free`].
    #[inline(always)]
    pub(crate) fn recycle(self) -> Result<ReceiveBuffer, Self> {
        if !self.is_free() {
            return Err(self);
        }
        let (device, address) = (self.mapped.domain.raw_device(), self.mapped.address);
        // SAFETY: The range is within the mapping.
        unsafe { bindings::rds_rust_dma_sync_for_device(device, address, self.len, FROM_DEVICE) };
        Ok(ReceiveBuffer(self.mapped))
    }
}

/// The buffers of a receive queue.
///
/// Context: process or bottom half.
///
/// # Invariants
///
/// `ring` holds, from `tail` on, the `len` buffers that are posted or staged, oldest first.
pub(super) struct ReceiveQueue {
    /// A cell for each slot of the queue.
    ring: KVVec<Option<ReceiveBuffer>>,
    /// The index of the oldest buffer.
    tail: usize,
    /// The number of buffers.
    len: usize,
    /// Their bytes.
    memory: usize,
    /// Requests for the newest buffers, which the device has not been given yet.
    staged: KVec<(bindings::ib_recv_wr, bindings::ib_sge)>,
}

impl ReceiveQueue {
    /// An empty queue for so many buffers, on `node`.
    ///
    /// Context: process; it may sleep.
    pub(super) fn new(slots: u32, node: NumaNode) -> Result<Self> {
        Ok(Self {
            ring: numa::filled(slots as usize, node, || None)?,
            tail: 0,
            len: 0,
            memory: 0,
            staged: KVec::with_capacity(CHAIN, GFP_KERNEL)?,
        })
    }

    /// The number of its buffers.
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The bytes of its buffers.
    #[inline]
    pub(super) fn memory(&self) -> usize {
        self.memory
    }

    /// Wraps an `index` that is less than twice the ring's length.
    fn wrap(&self, index: usize) -> usize {
        index.checked_sub(self.ring.len()).unwrap_or(index)
    }

    /// Whether the chain has to be posted before another receive is staged.
    pub(super) fn is_chain_full(&self) -> bool {
        self.staged.len() == CHAIN
    }

    /// Adds a buffer to the ring and to the chain. Fails with `EINVAL` if either is full, or the
    /// buffer is not mapped for `domain`.
    #[inline]
    pub(super) fn stage(&mut self, domain: &Domain, buffer: ReceiveBuffer) -> Result {
        if self.len == self.ring.len() || buffer.0.domain.pd() != domain.pd() {
            audit::check(false);
            return Err(EINVAL);
        }
        let sge = bindings::ib_sge {
            addr: buffer.0.address,
            length: buffer.size() as u32,
            lkey: domain.local_key(),
        };
        let index = self.wrap(self.tail + self.len);
        let slot = self.ring.get_mut(index).ok_or(EINVAL)?;
        self.staged
            .push_within_capacity((Default::default(), sge))?;
        self.memory += buffer.size();
        *slot = Some(buffer);
        self.len += 1;
        Ok(())
    }

    /// Posts the chain, if there is one.
    ///
    /// # Safety
    ///
    /// `qp` is the valid queue pair of this queue, and is destroyed before this is dropped.
    #[inline]
    pub(super) unsafe fn post(&mut self, qp: *mut bindings::ib_qp) -> Result {
        if self.staged.is_empty() {
            return Ok(());
        }
        let mut chain = ptr::null_mut();
        for (request, sge) in self.staged.iter_mut().rev() {
            request.__bindgen_anon_1.wr_id = RECEIVE_ID;
            request.sg_list = sge;
            request.num_sge = 1;
            request.next = chain;
            chain = request;
        }
        // SAFETY: The buffers stay in the ring until they complete or the queue pair is gone.
        let posted = unsafe { bindings::rds_rust_post_recv(qp, chain) };
        self.staged.clear();
        to_result(posted)
    }

    /// Takes the oldest buffer.
    ///
    /// # Safety
    ///
    /// Its receive has completed successfully, with `len` bytes.
    #[inline(always)]
    pub(super) unsafe fn complete(&mut self, len: u32) -> Option<Received> {
        let ReceiveBuffer(mapped) = self.ring.get_mut(self.tail)?.take()?;
        self.tail = self.wrap(self.tail + 1);
        self.len -= 1;
        self.memory -= mapped.block.capacity();
        let (device, len) = (
            mapped.domain.raw_device(),
            mapped.block.capacity().min(len as usize),
        );
        // SAFETY: The range is within the mapping.
        unsafe { bindings::rds_rust_dma_sync_for_cpu(device, mapped.address, len, FROM_DEVICE) };
        Some(Received { mapped, len })
    }
}
