// SPDX-License-Identifier: GPL-2.0

//! A process's memory as a device sees it: mapped, and registered for peers.

use super::{
    super::{
        cleanup::Deferred,
        counted::CountedRef,
        pinned::UserMemory,
        random, //
    },
    bindings::{
        self,
        dma_data_direction as Direction, //
    },
    domain::Domain,
    quarantine::QuarantinedPages, //
};
use crate::sys::compat::EOPNOTSUPP;
use core::mem::ManuallyDrop;
use kernel::{
    alloc::Flags,
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*,
    task::might_sleep, //
};

/// Some pages of a [`UserMemory`], mapped for a device.
///
/// Context: process or bottom half, also to drop it. Its owner drops it only once the device is
/// done with it.
///
/// # Invariants
///
/// `list` names pages of `memory` and is mapped in `direction`, which gave `mapped` entries.
pub(super) struct MappedMemory {
    /// It is mapped for the device of this domain.
    domain: CountedRef<Domain>,
    /// Keeps the pages pinned.
    memory: Deferred<UserMemory>,
    /// An entry for each page.
    list: KVec<bindings::scatterlist>,
    /// The number of DMA segments, which an IOMMU can make fewer than the pages.
    mapped: usize,
    /// The direction of the mapping.
    direction: Direction,
}

// SAFETY: A mapping can be used and undone from any thread.
unsafe impl Send for MappedMemory {}
// SAFETY: A shared reference only reads the list.
unsafe impl Sync for MappedMemory {}

impl MappedMemory {
    /// Maps up to `count` pages from the `first` on. The device may write them if they were pinned
    /// for that.
    ///
    /// Context: process, or bottom half if `flags` allows.
    pub(super) fn new(
        domain: &CountedRef<Domain>,
        memory: &Deferred<UserMemory>,
        first: usize,
        count: usize,
        flags: Flags,
    ) -> Result<Self> {
        let count = count.min(memory.page_count().saturating_sub(first));
        if count == 0 {
            return Err(EINVAL);
        }
        // Mapping both ways keeps the bytes that a bounce buffer's device does not write.
        let direction = match memory.is_writable() {
            true => Direction::DMA_BIDIRECTIONAL,
            false => Direction::DMA_TO_DEVICE,
        };
        let mut list = KVec::from_elem(bindings::scatterlist::default(), count, flags)?;
        // SAFETY: The list has `count` entries, and the pages stay pinned while it is mapped.
        let mapped = unsafe {
            bindings::sg_init_table(list.as_mut_ptr(), count as u32);
            for (entry, (page, extent)) in list.iter_mut().zip(memory.pages(first)) {
                bindings::rds_rust_sg_set_page(entry, page, extent.len, extent.offset);
            }
            bindings::rds_rust_dma_map_sg(
                domain.raw_device(),
                list.as_mut_ptr(),
                count as c_int,
                direction,
            )
        };
        if mapped <= 0 {
            return Err(ENOMEM);
        }
        domain.audit.mapped();
        Ok(Self {
            domain: domain.clone(),
            memory: memory.clone(),
            list,
            mapped: mapped as usize,
            direction,
        })
    }

    /// The number of pages that are mapped.
    pub(super) fn page_count(&self) -> usize {
        self.list.len()
    }

    /// The DMA address and length of each segment.
    pub(super) fn segments(&self) -> impl Iterator<Item = (u64, u32)> + '_ {
        // SAFETY: These entries are mapped, by the invariant.
        self.list.iter().take(self.mapped).map(|entry| unsafe {
            (
                bindings::rds_rust_sg_dma_address(entry),
                bindings::rds_rust_sg_dma_len(entry),
            )
        })
    }
}

impl Drop for MappedMemory {
    fn drop(&mut self) {
        let (list, count) = (self.list.as_mut_ptr(), self.list.len() as c_int);
        self.domain.audit.unmapped();
        // SAFETY: The list is mapped by the invariant, and the owner knows that the device is done.
        unsafe {
            bindings::rds_rust_dma_unmap_sg(self.domain.raw_device(), list, count, self.direction)
        }
    }
}

/// An `ib_mr` for fast registration.
///
/// Context: process or bottom half, but process to drop it, which revokes its key.
///
/// # Invariants
///
/// `raw` is owned, and is on `_domain`.
pub(super) struct Mr {
    /// The region.
    raw: *mut bindings::ib_mr,
    /// Keeps its protection domain alive.
    _domain: CountedRef<Domain>,
}

// SAFETY: A region can be used and freed from any thread.
unsafe impl Send for Mr {}
// SAFETY: A shared reference only reads it.
unsafe impl Sync for Mr {}

impl Mr {
    /// Allocates a region that can cover so many `pages`.
    ///
    /// Context: process; it may sleep.
    pub(super) fn new(domain: &CountedRef<Domain>, pages: usize) -> Result<Self> {
        // SAFETY: The protection domain lives as long as the device reference.
        let raw = unsafe { bindings::rds_rust_alloc_mr(domain.pd(), pages.try_into()?) };
        Ok(Self {
            raw: from_err_ptr(raw)?,
            _domain: domain.clone(),
        })
    }

    /// Points the region at `memory`, under a new key, and returns the address of its first byte.
    ///
    /// Only those two keep a peer from memory that it was not offered. So the byte of the key that
    /// is ours to choose is random, and so are the address's 32 bits but for the offset in a page.
    ///
    /// # Safety
    ///
    /// The region is not registered, and is invalidated or dropped before `memory` is.
    pub(super) unsafe fn prepare(&mut self, memory: &mut MappedMemory) -> Result<u64> {
        let (list, count) = (memory.list.as_mut_ptr(), memory.mapped as c_int);
        // SAFETY: The region is idle, and the list has that many mapped entries.
        unsafe {
            let mapped = bindings::rds_rust_map_mr_sg(self.raw, list, count);
            to_result(mapped)?;
            if mapped != count {
                return Err(EINVAL);
            }
            // It must differ from the last, so that a late request does not find the new memory.
            let key = u64::from(self.remote_key()) + 1 + random() % 255;
            bindings::rds_rust_mr_set_key(self.raw, key as u8);
            let start = bindings::rds_rust_mr_iova(self.raw);
            let in_page = PAGE_SIZE as u64 - 1;
            *start = (u64::from(random() as u32) & !in_page) | (*start & in_page);
            Ok(*start)
        }
    }

    /// The key by which a local SGE names it.
    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: The region is valid.
        unsafe { bindings::rds_rust_mr_lkey(self.raw) }
    }

    /// The key by which a peer names it.
    fn remote_key(&self) -> u32 {
        // SAFETY: The region is valid.
        unsafe { bindings::rds_rust_mr_rkey(self.raw) }
    }

    /// The `IB_WR_REG_MR` request that registers it with these `IB_ACCESS_*` flags. The caller
    /// fills in the common part.
    pub(super) fn registration(&self, access: u32) -> bindings::ib_reg_wr {
        bindings::ib_reg_wr {
            wr: Default::default(),
            mr: self.raw,
            key: self.remote_key(),
            access: access as c_int,
        }
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: The region is ours.
        unsafe { bindings::rds_rust_dereg_mr(self.raw) };
    }
}

/// The shim's functions that synchronise a scatterlist.
type SyncList =
    unsafe extern "C" fn(*mut bindings::ib_device, *mut bindings::scatterlist, c_int, Direction);

/// Memory that peers can read, and write if it is writable, once [`QueuePair::register`] has completed.
///
/// Context: process or bottom half, but process to drop it, which revokes the peers' access.
///
/// # Invariants
///
/// `mr` is prepared for `memory`, and is dropped before it.
///
/// [`QueuePair::register`]: super::queue_pair::QueuePair::register
pub(crate) struct Region {
    /// The region.
    mr: ManuallyDrop<Mr>,
    /// What it covers.
    memory: ManuallyDrop<MappedMemory>,
    /// For the device's quarantine, if it has one.
    quarantined: Option<KBox<QuarantinedPages>>,
    /// The address of the first byte, for a peer.
    start: u32,
}

impl Region {
    /// Maps `memory`, and allocates a region for it.
    ///
    /// Fails with `EINVAL` unless the memory is one range, with `EOPNOTSUPP` if the device
    /// has no fast registration, and with `EMSGSIZE` if it cannot cover so much.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn new(domain: &CountedRef<Domain>, memory: &Deferred<UserMemory>) -> Result<Self> {
        let (pages, limits) = (memory.page_count(), domain.limits());
        if !limits.regions {
            return Err(EOPNOTSUPP);
        } else if memory.contiguous_pages(0) != pages {
            return Err(EINVAL);
        } else if pages > limits.max_region_pages as usize {
            return Err(EMSGSIZE);
        }
        let quarantined = match domain.quarantine {
            Some(_) => Some(QuarantinedPages::new(memory.references()?)?),
            None => None,
        };
        let mut memory = MappedMemory::new(domain, memory, 0, pages, GFP_KERNEL_ACCOUNT)?;
        let mut mr = Mr::new(domain, pages)?;
        // SAFETY: The region is new, and goes before the memory both here and in `drop`.
        let start = unsafe { mr.prepare(&mut memory) }? as u32;
        Ok(Self {
            mr: ManuallyDrop::new(mr),
            memory: ManuallyDrop::new(memory),
            quarantined,
            start,
        })
    }

    /// The `rkey`, for a peer.
    pub(crate) fn key(&self) -> u32 {
        self.mr.remote_key()
    }

    /// The address of its first byte, for a peer.
    pub(crate) fn start(&self) -> u32 {
        self.start
    }

    /// The protection domain that it is in.
    pub(super) fn domain(&self) -> &Domain {
        &self.memory.domain
    }

    /// Whether peers may write it.
    pub(crate) fn allows_writes(&self) -> bool {
        self.memory.memory.is_writable()
    }

    /// Whether they may use atomics on it.
    pub(crate) fn allows_atomics(&self) -> bool {
        self.allows_writes() && self.domain().limits().atomics
    }

    /// The request that opens it to peers.
    pub(super) fn registration(&self) -> bindings::ib_reg_wr {
        let mut access = bindings::IB_ACCESS_REMOTE_READ;
        if self.allows_writes() {
            access |= bindings::IB_ACCESS_LOCAL_WRITE | bindings::IB_ACCESS_REMOTE_WRITE;
        }
        if self.allows_atomics() {
            access |= bindings::IB_ACCESS_REMOTE_ATOMIC;
        }
        self.mr.registration(access)
    }

    /// Makes what peers wrote visible to the process, where the device is not coherent.
    pub(crate) fn sync_for_cpu(&self) {
        self.sync(bindings::rds_rust_dma_sync_sg_for_cpu);
    }

    /// Makes what the process wrote visible to peers.
    pub(crate) fn sync_for_device(&self) {
        self.sync(bindings::rds_rust_dma_sync_sg_for_device);
    }

    /// Applies `sync` to the whole mapping.
    fn sync(&self, sync: SyncList) {
        let memory = &self.memory;
        let (list, count) = (memory.list.as_ptr().cast_mut(), memory.list.len() as c_int);
        // SAFETY: The list is mapped for this device in this direction, and is only read.
        unsafe { sync(self.domain().raw_device(), list, count, memory.direction) };
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        might_sleep();
        let pages = self.memory.memory.clone();
        // SAFETY: The field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.mr) };
        let quarantined = self.quarantined.take();
        if let (Some(pages), Some(quarantine)) = (quarantined, &self.domain().quarantine) {
            quarantine.admit(pages);
        }
        // SAFETY: The field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.memory) };
        // This is process context, so the pages can be unpinned before the caller goes on.
        pages.release();
    }
}
