// SPDX-License-Identifier: GPL-2.0

//! Shared, immutable bytes in memory that a device can reach.

use super::numa;
use core::{
    mem::MaybeUninit,
    ops::{
        Deref,
        Range, //
    },
    ptr::NonNull,
    slice, //
};
use kernel::{
    alloc::{
        Flags,
        NumaNode, //
    },
    iov::IovIterSource,
    prelude::*,
    sync::Arc, //
};

/// One `kmalloc` allocation. Its users agree among themselves who may touch which bytes.
///
/// # Invariants
///
/// `start` and `capacity` are the raw parts of an empty `KVec<u8>`.
pub(super) struct Block {
    /// The first byte.
    start: NonNull<u8>,
    /// The size in bytes.
    capacity: usize,
}

// SAFETY: It is plain memory, and gives no access to it.
unsafe impl Send for Block {}
// SAFETY: As above.
unsafe impl Sync for Block {}

impl Block {
    /// Allocates at least `capacity` bytes, which are not initialised, for use near `node`.
    ///
    /// Context: any that `flags` allows.
    pub(super) fn new(capacity: usize, flags: Flags, node: NumaNode) -> Result<Arc<Self>> {
        let bytes: KVec<u8> = numa::with_capacity(capacity, flags, node)?;
        let (start, _, capacity) = bytes.into_raw_parts();
        let start = NonNull::new(start).ok_or(ENOMEM)?;
        Ok(Arc::new(Self { start, capacity }, flags)?)
    }

    /// The first byte.
    ///
    /// Context: any.
    pub(super) fn as_ptr(&self) -> *mut u8 {
        self.start.as_ptr()
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // SAFETY: By the invariant.
        drop(unsafe { KVec::from_raw_parts(self.as_ptr(), 0, self.capacity) });
    }
}

/// A counted reference to part of a block.
///
/// Context: any, also to drop it.
///
/// # Invariants
///
/// The part lies within the block, is initialised, and is not written while this exists.
#[derive(Clone)]
pub(crate) struct Slice {
    /// Keeps the memory alive.
    block: Arc<Block>,
    /// The offset of the part in the block.
    start: u32,
    /// The length of the part.
    len: u32,
}

impl Slice {
    /// Takes a reference to `range` of `block`.
    ///
    /// # Safety
    ///
    /// `range` meets the invariants, and ends below 4 GiB.
    pub(super) unsafe fn new(block: &Arc<Block>, range: Range<usize>) -> Self {
        Self {
            block: block.clone(),
            start: range.start as u32,
            len: range.len() as u32,
        }
    }

    /// Another reference, to the part of this one that `range` covers.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let end = range.end.min(self.len());
        let base = self.start as usize;
        // SAFETY: The range is cut to lie within this slice.
        unsafe { Self::new(&self.block, base + range.start.min(end)..base + end) }
    }

    /// The address and size of the allocation that this keeps alive, for memory accounting.
    pub(crate) fn allocation(&self) -> (usize, usize) {
        (self.block.as_ptr().addr(), self.block.capacity)
    }
}

impl Deref for Slice {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: By the invariants.
        unsafe {
            slice::from_raw_parts(
                self.block.as_ptr().add(self.start as usize),
                self.len as usize,
            )
        }
    }
}

/// Fills a block from front to back, and hands out what it has written as [`Slice`]s.
///
/// Bytes are never written twice, so it does not matter for how long a provider reads them.
///
/// Context: any, also to drop it.
///
/// # Invariants
///
/// `taken <= filled <= capacity < 4 GiB`. The first `filled` bytes are initialised, and slices
/// cover only the first `taken`.
pub(crate) struct Appender {
    /// The memory that is being filled.
    block: Arc<Block>,
    /// The bytes that have been handed out as slices.
    taken: usize,
    /// The bytes that have been written.
    filled: usize,
}

impl Appender {
    /// Allocates an empty block. Fails with `ENOMEM`, also for 4 GiB or more.
    ///
    /// Context: any that `flags` allows.
    pub(crate) fn new(capacity: usize, flags: Flags) -> Result<Self> {
        Self::on_node(capacity, flags, NumaNode::NO_NODE)
    }

    /// Like [`Self::new`], on `node` if that has the memory.
    pub(crate) fn on_node(capacity: usize, flags: Flags, node: NumaNode) -> Result<Self> {
        if u32::try_from(capacity).is_err() {
            return Err(ENOMEM);
        }
        Ok(Self {
            block: Block::new(capacity, flags, node)?,
            taken: 0,
            filled: 0,
        })
    }

    /// The size of the block.
    pub(crate) fn capacity(&self) -> usize {
        self.block.capacity
    }

    /// How many more bytes fit.
    pub(crate) fn room(&self) -> usize {
        self.block.capacity - self.filled
    }

    /// The next `len` bytes, which have not been written. Fails with `ENOSPC`.
    #[inline]
    fn spare(&mut self, len: usize) -> Result<&mut [MaybeUninit<u8>]> {
        if len > self.room() {
            return Err(ENOSPC);
        }
        // SAFETY: The range is within the block, and by the invariants no slice covers it.
        Ok(unsafe { slice::from_raw_parts_mut(self.block.as_ptr().add(self.filled).cast(), len) })
    }

    /// Appends all of `bytes`, or fails with `ENOSPC` and appends none.
    #[inline]
    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result {
        let spare = self.spare(bytes.len())?.as_mut_ptr().cast::<u8>();
        // SAFETY: `spare` is as long as `bytes`, and is borrowed exclusively.
        unsafe { spare.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.filled += bytes.len();
        Ok(())
    }

    /// Appends exactly `len` bytes from a process, or fails with `ENOSPC` or `EFAULT` and appends
    /// none.
    ///
    /// Context: process; it may sleep.
    #[inline]
    pub(crate) fn append_from(&mut self, source: &mut IovIterSource<'_>, len: usize) -> Result {
        if source.copy_from_iter_raw(self.spare(len)?).len() != len {
            return Err(EFAULT);
        }
        self.filled += len;
        Ok(())
    }

    /// How much was appended since the last [`Self::take`].
    pub(crate) fn pending(&self) -> usize {
        self.filled - self.taken
    }

    /// Hands out what was appended since the last call.
    #[inline]
    pub(crate) fn take(&mut self) -> Slice {
        let range = self.taken..self.filled;
        self.taken = self.filled;
        // SAFETY: The range is initialised, and from now on only what follows it is written.
        unsafe { Slice::new(&self.block, range) }
    }
}
