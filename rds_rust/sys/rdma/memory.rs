// SPDX-License-Identifier: GPL-2.0

//! A process's memory as a device sees it: mapped, and registered for peers.

use super::{
    super::{
        deferred::Deferred,
        lend::Loan,
        pinned::UserMemory, //
    },
    bindings::{
        self,
        dma_data_direction as Direction, //
    },
    device::Device,
    quarantine::Held, //
};
use core::mem::ManuallyDrop;
use kernel::{
    alloc::Flags,
    error::{
        from_err_ptr,
        to_result, //
    },
    page::PAGE_SIZE,
    prelude::*, //
};

/// Some pages of a [`UserMemory`], mapped for a device.
///
/// # Invariants
///
/// `list` names pages of `memory` and is mapped in `direction`, which gave `mapped` entries.
pub(super) struct MappedMemory {
    device: Loan<Device>,
    memory: Deferred<UserMemory>,
    list: KVec<bindings::scatterlist>,
    mapped: usize,
    direction: Direction,
}

// SAFETY: A mapping can be used and undone from any thread.
unsafe impl Send for MappedMemory {}
// SAFETY: A shared reference only reads the list.
unsafe impl Sync for MappedMemory {}

impl MappedMemory {
    /// Maps up to `count` pages from the `first` on. The device may write them if they were pinned
    /// for that.
    pub(super) fn new(
        device: &Loan<Device>,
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
        let mut list = KVec::<bindings::scatterlist>::zeroed(count, flags)?;
        // SAFETY: The list has `count` entries, and the pages stay pinned while it is mapped.
        let mapped = unsafe {
            bindings::sg_init_table(list.as_mut_ptr(), count as u32);
            for (entry, (page, extent)) in list.iter_mut().zip(memory.pages(first)) {
                bindings::rds_rust_sg_set_page(entry, page, extent.len, extent.offset);
            }
            bindings::rds_rust_dma_map_sg(
                device.as_ptr(),
                list.as_mut_ptr(),
                count as c_int,
                direction,
            )
        };
        if mapped <= 0 {
            return Err(ENOMEM);
        }
        device.audit.mapped();
        Ok(Self {
            device: device.clone(),
            memory: memory.clone(),
            list,
            mapped: mapped as usize,
            direction,
        })
    }

    pub(super) fn page_count(&self) -> usize {
        self.list.len()
    }

    /// The address and length of each stretch, as the device sees them.
    pub(super) fn stretches(&self) -> impl Iterator<Item = (u64, u32)> + '_ {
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
        self.device.audit.unmapped();
        // SAFETY: The list is mapped by the invariant, and the owner knows that the device is done.
        unsafe {
            bindings::rds_rust_dma_unmap_sg(self.device.as_ptr(), list, count, self.direction)
        }
    }
}

/// A memory region for fast registration. Dropping it revokes its key, and sleeps.
///
/// # Invariants
///
/// `raw` is owned, and is on `_device`.
pub(super) struct Mr {
    raw: *mut bindings::ib_mr,
    _device: Loan<Device>,
}

// SAFETY: A region can be used and freed from any thread.
unsafe impl Send for Mr {}
// SAFETY: A shared reference only reads it.
unsafe impl Sync for Mr {}

impl Mr {
    pub(super) fn new(device: &Loan<Device>, pages: usize) -> Result<Self> {
        // SAFETY: The protection domain lives as long as the loan.
        let raw = unsafe { bindings::rds_rust_alloc_mr(device.pd(), pages.try_into()?) };
        Ok(Self {
            raw: from_err_ptr(raw)?,
            _device: device.clone(),
        })
    }

    /// Points the region at `memory`, under a new key. Its addresses start at the offset of the
    /// memory in its first page, which is returned.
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
            bindings::rds_rust_mr_next_key(self.raw);
            let start = bindings::rds_rust_mr_iova(self.raw);
            *start %= PAGE_SIZE as u64;
            Ok(*start)
        }
    }

    pub(super) fn local_key(&self) -> u32 {
        // SAFETY: The region is valid.
        unsafe { bindings::rds_rust_mr_lkey(self.raw) }
    }

    fn remote_key(&self) -> u32 {
        // SAFETY: The region is valid.
        unsafe { bindings::rds_rust_mr_rkey(self.raw) }
    }

    /// The particular fields of the request that registers it.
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
        // SAFETY: The region is ours.
        unsafe { bindings::rds_rust_dereg_mr(self.raw) };
    }
}

type SyncList =
    unsafe extern "C" fn(*mut bindings::ib_device, *mut bindings::scatterlist, c_int, Direction);

/// Memory that peers can read and write, once a queue pair has registered it. Dropping it revokes
/// their access, and sleeps.
pub(crate) struct Region {
    mr: ManuallyDrop<Mr>,
    memory: ManuallyDrop<MappedMemory>,
    /// For the device's quarantine, if it has one.
    held: Option<KBox<Held>>,
    start: u32,
}

impl Region {
    /// `memory` is one writable range. Fails with `EMSGSIZE` if the device cannot cover it.
    pub(crate) fn new(device: &Loan<Device>, memory: &Deferred<UserMemory>) -> Result<Self> {
        let (pages, limits) = (memory.page_count(), device.limits());
        if !limits.regions {
            return Err(EOPNOTSUPP);
        } else if !memory.is_writable() || memory.unbroken_pages(0) != pages {
            return Err(EINVAL);
        } else if pages > limits.max_region_pages as usize {
            return Err(EMSGSIZE);
        }
        let held = match device.quarantine {
            Some(_) => Some(Held::new(memory.references()?)?),
            None => None,
        };
        let mut memory = MappedMemory::new(device, memory, 0, pages, GFP_KERNEL_ACCOUNT)?;
        let mut mr = Mr::new(device, pages)?;
        // SAFETY: The region is new, and goes before the memory both here and in `drop`.
        let start = unsafe { mr.prepare(&mut memory) }? as u32;
        Ok(Self {
            mr: ManuallyDrop::new(mr),
            memory: ManuallyDrop::new(memory),
            held,
            start,
        })
    }

    pub(crate) fn key(&self) -> u32 {
        self.mr.remote_key()
    }

    /// The address of its first byte, for a peer.
    pub(crate) fn start(&self) -> u32 {
        self.start
    }

    pub(super) fn device(&self) -> &Device {
        &self.memory.device
    }

    pub(super) fn registration(&self) -> bindings::ib_reg_wr {
        let mut access = bindings::IB_ACCESS_LOCAL_WRITE
            | bindings::IB_ACCESS_REMOTE_READ
            | bindings::IB_ACCESS_REMOTE_WRITE;
        if self.device().limits().atomics {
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

    fn sync(&self, sync: SyncList) {
        let memory = &self.memory;
        let (list, count) = (memory.list.as_ptr().cast_mut(), memory.list.len() as c_int);
        // SAFETY: The list is mapped for this device in this direction, and is only read.
        unsafe { sync(self.device().as_ptr(), list, count, memory.direction) };
    }
}

impl Drop for Region {
    fn drop(&mut self) {
        let pages = self.memory.memory.clone();
        // SAFETY: The field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.mr) };
        if let (Some(held), Some(quarantine)) = (self.held.take(), &self.device().quarantine) {
            quarantine.admit(held);
        }
        // SAFETY: The field is not used again.
        unsafe { ManuallyDrop::drop(&mut self.memory) };
        // This is process context, so the pages can be unpinned before the caller goes on.
        pages.release();
    }
}
