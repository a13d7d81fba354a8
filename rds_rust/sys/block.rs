// SPDX-License-Identifier: GPL-2.0

//! Counted memory that a device can reach. An `Arc` cannot tell that it is the only reference, and
//! so could not be used a second time.

use super::{
    bindings,
    cleanup::Deferred,
    numa,
    pinned::UserMemory, //
};
use core::ptr::NonNull;
use kernel::{
    alloc::{
        Flags,
        NumaNode, //
    },
    prelude::*,
    sync::{
        atomic::Acquire,
        Refcount, //
    }, //
};

/// What the references to a block share. It lies apart, since a device may write the whole block.
struct Header {
    /// The [`Block`]s that point here.
    references: Refcount,
    /// The memory is from the page allocator, so TCP can take references to it.
    is_pages: bool,
    /// The first byte.
    start: NonNull<u8>,
    /// The size in bytes.
    capacity: usize,
    /// Pages that an empty block stands for, so that whatever keeps blocks can keep those too.
    pinned: Option<Deferred<UserMemory>>,
}

/// A reference to one allocation. Its users agree among themselves who may touch which
/// bytes.
///
/// Context: any, also to clone and drop it.
///
/// # Invariants
///
/// The header is a leaked `KBox` that counts this reference. Its `start` and `capacity` are the raw
/// parts of an empty `KVec<u8>`, or if it `is_pages` those of a compound page that it has a
/// reference to.
#[derive(PartialEq)]
pub(super) struct Block(NonNull<Header>);

// SAFETY: It is plain memory, and gives no access to it. The count is atomic.
unsafe impl Send for Block {}
// SAFETY: As above.
unsafe impl Sync for Block {}

impl Block {
    /// Allocates `capacity` bytes, which are not initialised, for use near `node`.
    ///
    /// Context: any that `flags` allows.
    pub(super) fn new(capacity: usize, flags: Flags, node: NumaNode) -> Result<Self> {
        Self::keeping(None, capacity, flags, node)
    }

    /// Allocates `capacity` bytes, which are not initialised, as whole pages.
    ///
    /// Context: any that `flags` allows.
    pub(super) fn of_pages(capacity: usize, flags: Flags) -> Result<Self> {
        let header = KBox::new_uninit(flags)?;
        // SAFETY: `Flags` is a `gfp_t`, as the size check shows, and any length can be asked for.
        let start = unsafe {
            bindings::rds_rust_alloc_pages(
                capacity,
                core::mem::transmute::<Flags, bindings::gfp_t>(flags),
            )
        };
        let header = header.write(Header {
            references: Refcount::new(1),
            is_pages: true,
            start: NonNull::new(start).ok_or(ENOMEM)?,
            capacity,
            pinned: None,
        });
        Ok(Self(KBox::leak(header).into()))
    }

    /// The first of its pages, if it was made of those.
    #[inline]
    pub(super) fn page(&self) -> Option<*mut bindings::page> {
        let is_pages = self.header().is_pages;
        // SAFETY: By the invariant that is the address of a page.
        is_pages.then(|| unsafe { bindings::rds_rust_page_of(self.as_ptr()) })
    }

    /// Makes an empty block that keeps `memory` pinned.
    ///
    /// Context: process; it may sleep.
    pub(super) fn for_pinned(memory: Deferred<UserMemory>) -> Result<Self> {
        Self::keeping(Some(memory), 0, GFP_KERNEL_ACCOUNT, NumaNode::NO_NODE)
    }

    /// Does either.
    #[inline(always)]
    fn keeping(
        pinned: Option<Deferred<UserMemory>>,
        capacity: usize,
        flags: Flags,
        node: NumaNode,
    ) -> Result<Self> {
        let header = KBox::new_uninit(flags)?;
        let bytes: KVec<u8> = numa::with_capacity(capacity, flags, node)?;
        let (start, _, capacity) = bytes.into_raw_parts();
        let header = header.write(Header {
            references: Refcount::new(1),
            is_pages: false,
            start: NonNull::new(start).ok_or(ENOMEM)?,
            capacity,
            pinned,
        });
        Ok(Self(KBox::leak(header).into()))
    }

    /// The header.
    #[inline(always)]
    fn header(&self) -> &Header {
        // SAFETY: This reference keeps it alive.
        unsafe { self.0.as_ref() }
    }

    /// The first byte.
    #[inline(always)]
    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.header().start.as_ptr()
    }

    /// The size in bytes.
    #[inline(always)]
    pub(super) fn capacity(&self) -> usize {
        self.header().capacity
    }

    /// The pages that it stands for, if any.
    pub(super) fn pinned(&self) -> Option<&UserMemory> {
        self.header().pinned.as_deref()
    }

    /// Whether this is the only reference, TCP's to its pages included. If so, all use through the
    /// others is over.
    #[inline]
    pub(super) fn is_unique(&self) -> bool {
        let header = self.header();
        // SAFETY: By the invariant that is the address of a page.
        let is_unshared = || unsafe { bindings::rds_rust_pages_are_unshared(self.as_ptr()) };
        header.references.as_atomic().load(Acquire) == 1 && (!header.is_pages || is_unshared())
    }

    /// Frees the memory and the header.
    ///
    /// # Safety
    ///
    /// The count has fallen to zero.
    #[cold]
    unsafe fn free(header: NonNull<Header>) {
        // SAFETY: By the invariant, and nothing else refers to either.
        unsafe {
            let header = KBox::from_raw(header.as_ptr());
            if header.is_pages {
                return bindings::rds_rust_put_page(bindings::rds_rust_page_of(
                    header.start.as_ptr(),
                ));
            }
            drop(KVec::from_raw_parts(
                header.start.as_ptr(),
                0,
                header.capacity,
            ));
        }
    }
}

impl Clone for Block {
    #[inline(always)]
    fn clone(&self) -> Self {
        self.header().references.inc();
        Self(self.0)
    }
}

impl Drop for Block {
    #[inline(always)]
    fn drop(&mut self) {
        if self.header().references.dec_and_test() {
            // SAFETY: That was the last reference.
            unsafe { Self::free(self.0) }
        }
    }
}
