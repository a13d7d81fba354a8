// SPDX-License-Identifier: GPL-2.0

//! Receive buffers, and the queue that they are posted to.

use super::{
    super::{
        bytes::{
            Block,
            Slice, //
        },
        counted::CountedRef,
        numa, //
    },
    audit,
    bindings,
    domain::Domain, //
};
use core::{
    ops::Range,
    ptr,
    slice, //
};
use kernel::{
    alloc::{
        Flags,
        NumaNode, //
    },
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// The direction of every receive buffer's mapping.
const FROM_DEVICE: bindings::dma_data_direction = bindings::dma_data_direction::DMA_FROM_DEVICE;
/// The most receives that one `ib_post_recv()` posts.
const CHAIN: usize = 16;

/// The id of every receive request. Receives complete in order.
pub(super) const RECEIVE_ID: u64 = 1 << 32;

/// The DMA mapping of a receive buffer, which is undone when this is dropped.
///
/// # Invariants
///
/// `address` is a mapping of `len` bytes for `domain` to write.
struct Mapping {
    /// It is mapped for the device of this domain.
    domain: CountedRef<Domain>,
    /// The DMA address.
    address: u64,
    /// The length in bytes.
    len: usize,
}

impl Drop for Mapping {
    fn drop(&mut self) {
        self.domain.audit.unmapped();
        // SAFETY: By the invariant.
        unsafe {
            bindings::rds_rust_dma_unmap(
                self.domain.raw_device(),
                self.address,
                self.len,
                FROM_DEVICE,
            )
        }
    }
}

/// Memory that is mapped for a device, and ready to be posted as a receive.
///
/// Context: process or bottom half, also to drop it.
///
/// # Invariants
///
/// `mapping` covers `block`, to which there is no other reference.
pub(crate) struct ReceiveBuffer {
    /// It comes first, so that it is undone before the memory is freed.
    mapping: Mapping,
    /// The memory.
    block: Arc<Block>,
}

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
        let domain = domain.clone();
        Ok(Self {
            mapping: Mapping {
                domain,
                address,
                len,
            },
            block,
        })
    }
}

/// A buffer that the device has filled.
///
/// Context: process or bottom half, also to drop it.
///
/// # Invariants
///
/// The first `len` bytes of the block are initialised, and the device has let go of it. While
/// there is a `mapping`, there is no other reference to the block.
pub(crate) struct Received {
    /// It is kept for the next receive, until the bytes are shared.
    mapping: Option<Mapping>,
    /// The memory.
    block: Arc<Block>,
    /// The bytes that arrived.
    len: usize,
}

impl Received {
    /// What the peer sent.
    pub(crate) fn bytes(&self) -> &[u8] {
        // SAFETY: By the invariant.
        unsafe { slice::from_raw_parts(self.block.as_ptr(), self.len) }
    }

    /// Shares the part of the bytes that `range` covers. That ends the buffer's use for receiving.
    pub(crate) fn share(&mut self, range: Range<usize>) -> Slice {
        self.mapping = None;
        let end = range.end.min(self.len);
        // SAFETY: The range is initialised, and without a mapping nothing writes the block again.
        unsafe { Slice::new(&self.block, range.start.min(end)..end) }
    }

    /// The buffer, to be posted again, unless it has been shared.
    pub(crate) fn recycle(self) -> Option<ReceiveBuffer> {
        let (mapping, block) = (self.mapping?, self.block);
        let device = mapping.domain.raw_device();
        // SAFETY: The range is within the mapping.
        unsafe {
            bindings::rds_rust_dma_sync_for_device(device, mapping.address, self.len, FROM_DEVICE)
        };
        Some(ReceiveBuffer { mapping, block })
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
            staged: KVec::with_capacity(CHAIN, GFP_KERNEL)?,
        })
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
    pub(super) fn stage(&mut self, domain: &Domain, buffer: ReceiveBuffer) -> Result {
        if self.len == self.ring.len() || buffer.mapping.domain.id() != domain.id() {
            audit::check(false);
            return Err(EINVAL);
        }
        let sge = bindings::ib_sge {
            addr: buffer.mapping.address,
            length: buffer.mapping.len as u32,
            lkey: domain.local_key(),
        };
        let index = self.wrap(self.tail + self.len);
        let slot = self.ring.get_mut(index).ok_or(EINVAL)?;
        self.staged
            .push_within_capacity((Default::default(), sge))?;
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
    pub(super) unsafe fn complete(&mut self, len: u32) -> Option<Received> {
        let ReceiveBuffer { mapping, block } = self.ring.get_mut(self.tail)?.take()?;
        self.tail = self.wrap(self.tail + 1);
        self.len -= 1;
        let len = mapping.len.min(len as usize);
        // SAFETY: The range is within the mapping.
        unsafe {
            bindings::rds_rust_dma_sync_for_cpu(
                mapping.domain.raw_device(),
                mapping.address,
                len,
                FROM_DEVICE,
            )
        };
        let mapping = Some(mapping);
        Some(Received {
            mapping,
            block,
            len,
        })
    }
}
