// SPDX-License-Identifier: GPL-2.0

//! Counted memory that a device can reach. An `Arc` cannot tell that it is the only reference, and
//! so could not be used a second time.

use super::numa;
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
    /// The first byte.
    start: NonNull<u8>,
    /// The size in bytes.
    capacity: usize,
}

/// A reference to one `kmalloc` allocation. Its users agree among themselves who may touch which
/// bytes.
///
/// Context: any, also to clone and drop it.
///
/// # Invariants
///
/// The header is a leaked `KBox` that counts this reference. Its `start` and `capacity` are the raw
/// parts of an empty `KVec<u8>`.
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
        let header = KBox::new_uninit(flags)?;
        let bytes: KVec<u8> = numa::with_capacity(capacity, flags, node)?;
        let (start, _, capacity) = bytes.into_raw_parts();
        let header = header.write(Header {
            references: Refcount::new(1),
            start: NonNull::new(start).ok_or(ENOMEM)?,
            capacity,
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

    /// Whether this is the only reference. If so, all use through the others is over.
    #[inline]
    pub(super) fn is_unique(&self) -> bool {
        self.header().references.as_atomic().load(Acquire) == 1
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
