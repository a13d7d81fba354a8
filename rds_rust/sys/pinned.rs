// SPDX-License-Identifier: GPL-2.0

//! Pages of the calling process, pinned for a device.

use super::{
    bindings,
    memlock::Charge, //
};
use kernel::{
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
    task::might_sleep, //
};

/// A range of user addresses that does not wrap and is not empty.
///
/// Context: any.
#[derive(Clone, Copy)]
pub(crate) struct UserRange {
    /// The first address.
    start: usize,
    /// One past the last.
    end: usize,
}

impl UserRange {
    /// Checks a range that a process gave. Fails with `EINVAL` if it is empty, wraps, or is 4 GiB
    /// or longer.
    pub(crate) fn new(address: u64, len: u64) -> Result<Self> {
        let start = usize::try_from(address).map_err(|_| EINVAL)?;
        let len = u32::try_from(len).map_err(|_| EINVAL)? as usize;
        let end = start.checked_add(len).ok_or(EINVAL)?;
        if len == 0 || end.checked_next_multiple_of(PAGE_SIZE).is_none() {
            return Err(EINVAL);
        }
        Ok(Self { start, end })
    }

    /// The length in bytes.
    pub(crate) fn len(&self) -> usize {
        self.end - self.start
    }

    /// How many pages it touches.
    pub(crate) fn pages(&self) -> usize {
        self.end.div_ceil(PAGE_SIZE) - self.start / PAGE_SIZE
    }
}

/// What a device may do to pinned pages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    /// It only reads them.
    ReadOnly,
    /// It may also write them, so they must be writable and are dirtied when they are unpinned.
    ReadWrite,
}

/// The part of one page that belongs to the memory.
#[derive(Clone, Copy)]
pub(super) struct Extent {
    /// Where the part starts in its page.
    pub(super) offset: u32,
    /// Its length in bytes.
    pub(super) len: u32,
}

/// Pinned pages. Their owner has them charged by [`super::memlock`] before it keeps them.
///
/// Context: any, but process to drop it.
///
/// # Invariants
///
/// Each of `pages` is pinned, for writing if `writable`. Each of `extents` lies within a page.
pub(crate) struct UserMemory {
    /// The pages of all ranges, in order.
    pages: KVVec<*mut bindings::page>,
    /// For each page, the part that its range covers.
    extents: KVVec<Extent>,
    /// Whether they were pinned for [`Access::ReadWrite`].
    writable: bool,
    /// What their user is charged, unless that has no limit.
    pub(super) charge: Option<Charge>,
}

// SAFETY: Pins and the charge can be given up from any thread.
unsafe impl Send for UserMemory {}
// SAFETY: A shared reference changes nothing.
unsafe impl Sync for UserMemory {}

impl UserMemory {
    /// Pins `ranges` of the calling process, for the long term.
    ///
    /// Fails with `EPERM` if the process may lock no memory, and with `EFAULT` if a range does
    /// not allow `access`.
    ///
    /// Context: a system call of that process; it may sleep.
    pub(crate) fn pin(ranges: &[UserRange], access: Access) -> Result<Self> {
        // SAFETY: It can be called by any task.
        if !unsafe { bindings::can_do_mlock() } {
            return Err(EPERM);
        }
        let count = ranges.iter().map(UserRange::pages).sum();
        let mut memory = Self {
            pages: KVVec::with_capacity(count, GFP_KERNEL_ACCOUNT)?,
            extents: KVVec::with_capacity(count, GFP_KERNEL_ACCOUNT)?,
            writable: access == Access::ReadWrite,
            charge: None,
        };
        for range in ranges {
            memory.add(range)?;
        }
        Ok(memory)
    }

    /// Pins one more range. What it pinned before a failure is left for `drop`.
    fn add(&mut self, range: &UserRange) -> Result {
        let spare = self.pages.spare_capacity_mut();
        let spare = spare.get_mut(..range.pages()).ok_or(EINVAL)?;
        let write = if self.writable {
            bindings::FOLL_WRITE
        } else {
            0
        };
        // SAFETY: `spare` has room for the number of pages that is asked for.
        let pinned = unsafe {
            bindings::pin_user_pages_fast(
                range.start,
                spare.len().try_into()?,
                bindings::FOLL_LONGTERM | write,
                spare.as_mut_ptr().cast(),
            )
        };
        to_result(pinned)?;
        // SAFETY: That many entries have been written.
        unsafe { self.pages.inc_len(pinned as usize) };
        if pinned as usize != range.pages() {
            return Err(EFAULT);
        }
        let mut at = range.start;
        while at < range.end {
            let offset = at % PAGE_SIZE;
            let len = (range.end - at).min(PAGE_SIZE - offset);
            at += len;
            let (offset, len) = (offset as u32, len as u32);
            self.extents
                .push(Extent { offset, len }, GFP_KERNEL_ACCOUNT)?;
        }
        Ok(())
    }

    /// A number for each page, which no other page has.
    pub(super) fn ids(&self) -> impl Iterator<Item = usize> + Clone + '_ {
        self.pages.iter().map(|page| page.addr())
    }

    /// The number of pages. One that two ranges share counts twice.
    pub(crate) fn page_count(&self) -> usize {
        self.extents.len()
    }

    /// The bytes of all ranges together.
    pub(crate) fn len(&self) -> u64 {
        self.extents.iter().map(|part| u64::from(part.len)).sum()
    }

    /// Whether a device may write the pages.
    pub(super) fn is_writable(&self) -> bool {
        self.writable
    }

    /// The pages from the `first` on, each with the part of it that counts.
    pub(super) fn pages(
        &self,
        first: usize,
    ) -> impl Iterator<Item = (*mut bindings::page, Extent)> + '_ {
        let pages = self.pages.get(first..).unwrap_or_default().iter();
        let extents = self.extents.get(first..).unwrap_or_default().iter();
        pages.copied().zip(extents.copied())
    }

    /// Takes a plain reference to each page, which outlasts the pin.
    ///
    /// Context: process; it may sleep.
    pub(super) fn references(&self) -> Result<PageReferences> {
        let mut pages = KVVec::new();
        pages.extend_from_slice(&self.pages, GFP_KERNEL_ACCOUNT)?;
        for &page in &pages {
            // SAFETY: The page is pinned by the invariant.
            unsafe { bindings::rds_rust_get_page(page) };
        }
        Ok(PageReferences(pages))
    }

    /// How many pages from the `first` on follow each other without a gap.
    pub(super) fn contiguous_pages(&self, first: usize) -> usize {
        let extents = self.extents.get(first..).unwrap_or_default();
        let joins = extents.iter().zip(extents.iter().skip(1));
        let joined =
            joins.take_while(|(a, b)| (a.offset + a.len) as usize == PAGE_SIZE && b.offset == 0);
        extents.len().min(joined.count() + 1)
    }
}

impl Drop for UserMemory {
    fn drop(&mut self) {
        might_sleep();
        if let Some(charge) = self.charge.take() {
            charge.end(self.ids());
        }
        // SAFETY: The pages are pinned by the invariant.
        unsafe {
            bindings::unpin_user_pages_dirty_lock(
                self.pages.as_mut_ptr(),
                self.pages.len(),
                self.writable,
            );
        }
    }
}

/// Keeps pages from being reused, though they are neither pinned nor charged any more.
///
/// Context: process or bottom half.
///
/// # Invariants
///
/// It owns a reference to each page.
pub(super) struct PageReferences(KVVec<*mut bindings::page>);

// SAFETY: A reference can be given up from any thread.
unsafe impl Send for PageReferences {}
// SAFETY: A shared reference changes nothing.
unsafe impl Sync for PageReferences {}

impl PageReferences {
    /// The number of pages.
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }
}

impl Drop for PageReferences {
    fn drop(&mut self) {
        for &page in &self.0 {
            // SAFETY: The reference is ours by the invariant.
            unsafe { bindings::rds_rust_put_page(page) };
        }
    }
}
