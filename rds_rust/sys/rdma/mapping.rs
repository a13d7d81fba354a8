// SPDX-License-Identifier: GPL-2.0

//! A process's pinned pages, mapped for a device.

use super::{
    super::{
        cleanup::Deferred,
        counted::CountedRef,
        pinned::UserMemory, //
    },
    bindings::{
        self,
        dma_data_direction as Direction, //
    },
    device::Device,
    domain::Domain, //
};
use kernel::{
    alloc::Flags,
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{
        AtomicFlag,
        Relaxed, //
    }, //
};

/// How the entries of a scatterlist are mapped.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// By one `dma_map_sg()`.
    List,
    /// Each by a mapping of its whole page, of which only the entry's part is ever synchronised.
    WholePages,
}

/// The shim's functions that synchronise a single mapping.
type SyncOne = unsafe extern "C" fn(*mut bindings::ib_device, u64, usize, Direction);
/// Those that synchronise a scatterlist.
type SyncList =
    unsafe extern "C" fn(*mut bindings::ib_device, *mut bindings::scatterlist, c_int, Direction);

/// A scatterlist and its DMA mapping. Its owner keeps the pages and the device, and undoes it.
///
/// # Invariants
///
/// The first `mapped` entries of `list` have DMA addresses, for `direction` and in this `form`.
struct Mapping {
    /// An entry for each page.
    list: KVec<bindings::scatterlist>,
    /// The number of DMA segments, which an IOMMU can make fewer than the pages.
    mapped: usize,
    /// The direction of the mapping.
    direction: Direction,
    /// How it was made.
    form: Form,
}

// SAFETY: A mapping can be used and undone from any thread.
unsafe impl Send for Mapping {}
// SAFETY: A shared reference only reads the list.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// The DMA address and length of each segment.
    fn segments(&self) -> impl Iterator<Item = (u64, u32)> + '_ {
        // SAFETY: These entries are mapped, by the invariant.
        self.list.iter().take(self.mapped).map(|entry| unsafe {
            (
                bindings::rds_rust_sg_dma_address(entry),
                bindings::rds_rust_sg_dma_len(entry),
            )
        })
    }

    /// Applies the function for its form.
    ///
    /// # Safety
    ///
    /// It is mapped for `device`.
    unsafe fn sync(&self, device: &Device, one: SyncOne, whole: SyncList) {
        let (list, count) = (self.list.as_ptr().cast_mut(), self.list.len() as c_int);
        match self.form {
            // SAFETY: By the invariant and the caller's promise. The list is only read.
            Form::List => unsafe { whole(device.as_ptr(), list, count, self.direction) },
            // SAFETY: As above, and each segment lies within the mapping of its page.
            Form::WholePages => self.segments().for_each(|(address, len)| unsafe {
                one(device.as_ptr(), address, len as usize, self.direction)
            }),
        }
    }

    /// Undoes it, if it is mapped. The pages get what the device wrote only if `syncs`.
    ///
    /// # Safety
    ///
    /// It is mapped for `device`, which is done with it.
    unsafe fn unmap(&mut self, device: &Device, syncs: bool) {
        if self.mapped == 0 {
            return;
        }
        device.audit.unmapped();
        let (raw, direction) = (device.as_ptr(), self.direction);
        if self.form == Form::List {
            let (list, count) = (self.list.as_mut_ptr(), self.list.len() as c_int);
            // SAFETY: By the invariant and the caller's promise.
            unsafe { bindings::rds_rust_dma_unmap_sg(raw, list, count, direction, syncs) };
            self.mapped = 0;
        }
        for (address, len) in self.segments() {
            // SAFETY: As above.
            unsafe {
                if syncs {
                    bindings::rds_rust_dma_sync_for_cpu(raw, address, len as usize, direction);
                }
                bindings::rds_rust_dma_unmap_page(raw, address, direction);
            }
        }
        self.mapped = 0;
    }
}

/// Some pages of a [`UserMemory`], mapped for a device.
///
/// Context: process or bottom half, also to drop it. Its owner drops it only once the device is
/// done with it.
///
/// # Invariants
///
/// `mapping` names pages of `memory`, and is for the device of `domain`.
pub(super) struct MappedMemory {
    /// The mapping.
    mapping: Mapping,
    /// The process has been given the memory since the device last was. Behind a bounce buffer,
    /// another sync would undo what the process has written meanwhile.
    is_with_process: AtomicFlag,
    /// Keeps the device.
    domain: CountedRef<Domain>,
    /// Keeps the pages pinned.
    memory: Deferred<UserMemory>,
}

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
        let mut list = KVec::with_capacity(count, flags)?;
        // SAFETY: The list has room for `count` entries, which `sg_init_table` initialises. The pages
        // stay pinned while it is mapped.
        let mapped = unsafe {
            bindings::sg_init_table(list.as_mut_ptr(), count as u32);
            list.inc_len(count);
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
            mapping: Mapping {
                list,
                mapped: mapped as usize,
                direction,
                form: Form::List,
            },
            is_with_process: AtomicFlag::new(false),
            domain: domain.clone(),
            memory: memory.clone(),
        })
    }

    /// Sees to it that each byte has the same offset in its page for the device as for the CPU,
    /// which a region needs. A bounce buffer moves a part of a page, but not a whole one.
    pub(super) fn keep_page_offsets(mut self) -> Result<Self> {
        // Only the first page can start in the middle, however the segments have been merged.
        let offsets = self
            .mapping
            .list
            .iter()
            .map(|entry| u64::from(entry.offset));
        let has_moved = |((address, _), offset)| address % PAGE_SIZE as u64 != offset;
        if !self.segments().zip(offsets).any(has_moved) {
            return Ok(self);
        }
        let (mapping, domain) = (&mut self.mapping, &self.domain);
        // SAFETY: By the invariant, and the device has not been told of it.
        unsafe { mapping.unmap(domain, false) };
        mapping.form = Form::WholePages;
        self.is_with_process.store(true, Relaxed);
        for entry in &mut mapping.list {
            // SAFETY: The entry's page stays pinned while it is mapped.
            let mapped = unsafe {
                bindings::rds_rust_dma_map_page(domain.raw_device(), entry, mapping.direction)
            };
            to_result(mapped).map_err(|_| ENOMEM)?;
            if mapping.mapped == 0 {
                domain.audit.mapped();
            }
            mapping.mapped += 1;
        }
        self.is_with_process.store(false, Relaxed);
        Ok(self)
    }

    /// The memory that it is a part of.
    pub(super) fn memory(&self) -> &Deferred<UserMemory> {
        &self.memory
    }

    /// The number of pages that are mapped.
    pub(super) fn page_count(&self) -> usize {
        self.mapping.list.len()
    }

    /// The DMA address and length of each segment.
    pub(super) fn segments(&self) -> impl Iterator<Item = (u64, u32)> + '_ {
        self.mapping.segments()
    }

    /// The entries of the scatterlist that have a segment.
    pub(super) fn entries(&mut self) -> &mut [bindings::scatterlist] {
        let Mapping { list, mapped, .. } = &mut self.mapping;
        list.get_mut(..*mapped).unwrap_or_default()
    }

    /// Makes what the device wrote visible to the process, where the two are not coherent.
    pub(super) fn sync_for_cpu(&self) {
        self.is_with_process.store(true, Relaxed);
        // SAFETY: By the invariant.
        unsafe {
            self.mapping.sync(
                &self.domain,
                bindings::rds_rust_dma_sync_for_cpu,
                bindings::rds_rust_dma_sync_sg_for_cpu,
            )
        }
    }

    /// Makes what the process wrote visible to the device.
    pub(super) fn sync_for_device(&self) {
        self.is_with_process.store(false, Relaxed);
        // SAFETY: By the invariant.
        unsafe {
            self.mapping.sync(
                &self.domain,
                bindings::rds_rust_dma_sync_for_device,
                bindings::rds_rust_dma_sync_sg_for_device,
            )
        }
    }

    /// Gives the memory back to its process, though the device may still reach it.
    pub(super) fn abandon(mut self) -> AbandonedMapping {
        if !self.is_with_process.load(Relaxed) {
            self.sync_for_cpu();
        }
        let mapping = Mapping {
            list: core::mem::take(&mut self.mapping.list),
            mapped: core::mem::take(&mut self.mapping.mapped),
            ..self.mapping
        };
        for entry in &mapping.list {
            // SAFETY: The entry's page is still pinned.
            unsafe { bindings::rds_rust_get_page(bindings::rds_rust_sg_page(entry)) };
        }
        AbandonedMapping(mapping)
    }
}

impl Drop for MappedMemory {
    fn drop(&mut self) {
        let syncs = !self.is_with_process.load(Relaxed);
        // SAFETY: By the invariant, and the owner knows that the device is done.
        unsafe { self.mapping.unmap(&self.domain, syncs) }
    }
}

/// Keeps pages mapped and from reuse, without holding up their process, their device or the module.
/// Dropping it keeps them so for ever.
///
/// # Invariants
///
/// It owns a reference to each page of the mapping.
pub(super) struct AbandonedMapping(Mapping);

impl AbandonedMapping {
    /// Unmaps the pages, and lets them be reused.
    ///
    /// Context: process or bottom half.
    ///
    /// # Safety
    ///
    /// They were mapped for `device`, which cannot reach them any more.
    pub(super) unsafe fn release(mut self, device: &Device) {
        // SAFETY: By the invariant and the caller's promise.
        unsafe {
            self.0.unmap(device, false);
            for entry in &self.0.list {
                bindings::rds_rust_put_page(bindings::rds_rust_sg_page(entry));
            }
        }
    }
}
