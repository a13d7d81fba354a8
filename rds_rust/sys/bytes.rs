// SPDX-License-Identifier: GPL-2.0

//! Shared, immutable bytes in memory that a device can reach.

use super::{
    bindings,
    block::Block, //
};
use core::{
    mem::MaybeUninit,
    ops::{
        Deref,
        Range, //
    },
    slice, //
};
use kernel::{
    alloc::{
        Flags,
        NumaNode, //
    },
    iov::IovIterSource,
    page::PAGE_SIZE,
    prelude::*, //
};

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
    block: Block,
    /// The offset of the part in the block.
    start: u32,
    /// The length of the part.
    len: u32,
}

impl Slice {
    /// What keeps its bytes alive, and from being written.
    #[inline(always)]
    pub(super) fn into_block(self) -> Block {
        self.block
    }

    /// The first page of its block and its offset from that, if TCP can send from there.
    #[inline]
    pub(super) fn place_in_pages(&self) -> Option<(*mut bindings::page, usize)> {
        Some((self.block.page()?, self.start as usize))
    }

    /// Borrows the part of it that `range` covers.
    #[inline(always)]
    pub(crate) fn span(&self, range: Range<usize>) -> Span<'_> {
        let (end, base) = (range.end.min(self.len()), self.start as usize);
        // SAFETY: The range is cut to lie within this slice, which stays borrowed.
        unsafe { Span::new(&self.block, base + range.start.min(end)..base + end) }
    }

    /// Takes `next` in, if that begins where this ends. Returns whether it does.
    #[inline]
    pub(crate) fn join(&mut self, next: Span<'_>) -> bool {
        let adjoins = self.block == *next.block && self.start + self.len == next.start;
        if adjoins {
            // INVARIANT: Those bytes are not written either while the block is shared.
            self.len += next.len;
        }
        adjoins
    }

    /// Cuts it to at most `len` bytes.
    pub(crate) fn truncate(&mut self, len: usize) {
        self.len = self.len().min(len) as u32;
    }

    /// The address and size of the allocation that this keeps alive, for memory accounting.
    #[inline]
    pub(crate) fn allocation(&self) -> (usize, usize) {
        (self.block.as_ptr().addr(), self.block.capacity())
    }
}

impl Deref for Slice {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        let (block, start, len) = (&self.block, self.start, self.len);
        Span { block, start, len }.bytes()
    }
}

/// Part of a block, like a [`Slice`], but borrowed.
///
/// Context: any.
///
/// # Invariants
///
/// The part lies within the block and is initialised. It is not written while the block has more
/// than one reference, nor during `'a`.
#[derive(Clone, Copy)]
pub(crate) struct Span<'a> {
    /// The memory.
    block: &'a Block,
    /// The offset of the part in the block.
    start: u32,
    /// The length of the part.
    len: u32,
}

impl<'a> Span<'a> {
    /// Borrows `range` of `block`.
    ///
    /// # Safety
    ///
    /// `range` meets the invariants, does not end before it starts, and ends below 4 GiB.
    #[inline(always)]
    pub(super) unsafe fn new(block: &'a Block, range: Range<usize>) -> Self {
        Self {
            block,
            start: range.start as u32,
            len: (range.end - range.start) as u32,
        }
    }

    /// Its bytes.
    #[inline(always)]
    pub(crate) fn bytes(self) -> &'a [u8] {
        let (start, len) = (self.start as usize, self.len as usize);
        // SAFETY: By the invariants.
        unsafe { slice::from_raw_parts(self.block.as_ptr().add(start), len) }
    }

    /// Takes `next` in, if that begins where this ends. Returns whether it does.
    #[inline(always)]
    pub(crate) fn join(&mut self, next: Self) -> bool {
        let adjoins = self.block == next.block && self.start + self.len == next.start;
        if adjoins {
            self.len += next.len;
        }
        adjoins
    }
}

impl From<Span<'_>> for Slice {
    #[inline(always)]
    fn from(Span { block, start, len }: Span<'_>) -> Self {
        let block = block.clone();
        Self { block, start, len }
    }
}

/// Fills a block from front to back, and hands out what it has written as [`Slice`]s.
///
/// No byte is written again while anything may read it.
///
/// Context: any, also to drop it.
///
/// # Invariants
///
/// `taken <= filled <= capacity < 4 GiB`. The first `filled` bytes are initialised, and slices
/// cover only the first `taken`.
pub(crate) struct Appender {
    /// The memory that is being filled.
    block: Block,
    /// The bytes that have been handed out as slices.
    taken: usize,
    /// The bytes that have been written.
    filled: usize,
    /// TCP cannot be reading the block once that is unique: it would copy from it, or is counted.
    is_reusable: bool,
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
        let block = Block::new(capacity, flags, node)?;
        Ok(Self {
            // SAFETY: The memory is from `kmalloc`, or else is empty and is not looked at.
            is_reusable: capacity > 0 && !unsafe { bindings::rds_rust_may_splice(block.as_ptr()) },
            block,
            taken: 0,
            filled: 0,
        })
    }

    /// Like [`Self::new`], of pages that TCP can send from without a copy, unless it is smaller than
    /// one.
    pub(crate) fn for_tcp(capacity: usize, flags: Flags) -> Result<Self> {
        if capacity < PAGE_SIZE || u32::try_from(capacity).is_err() {
            return Self::new(capacity, flags);
        }
        Ok(Self {
            block: Block::of_pages(capacity, flags)?,
            taken: 0,
            filled: 0,
            is_reusable: true,
        })
    }

    /// The size of the block.
    #[inline]
    pub(crate) fn capacity(&self) -> usize {
        self.block.capacity()
    }

    /// How many more bytes fit.
    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        self.block.capacity() - self.filled
    }

    /// Whether nothing reads the block any more.
    #[inline]
    pub(crate) fn is_free(&self) -> bool {
        self.is_reusable && self.block.is_unique()
    }

    /// Empties the block, if it [`Self::is_free`]. Returns whether it was.
    #[inline]
    pub(crate) fn rewind(&mut self) -> bool {
        let is_free = self.is_free();
        if is_free {
            // INVARIANT: No slice is left.
            (self.taken, self.filled) = (0, 0);
        }
        is_free
    }

    /// The next `len` bytes, which have not been written. Fails with `ENOSPC`.
    #[inline(always)]
    fn spare(&mut self, len: usize) -> Result<&mut [MaybeUninit<u8>]> {
        if len > self.room() {
            return Err(ENOSPC);
        }
        // SAFETY: The range is within the block, and by the invariants no slice covers it.
        Ok(unsafe { slice::from_raw_parts_mut(self.block.as_ptr().add(self.filled).cast(), len) })
    }

    /// Appends all of `bytes`, or fails with `ENOSPC` and appends none.
    #[inline(always)]
    pub(crate) fn append(&mut self, bytes: &[u8]) -> Result {
        let spare = self.spare(bytes.len())?.as_mut_ptr().cast::<u8>();
        // SAFETY: `spare` is as long as `bytes`, and is borrowed exclusively.
        unsafe { spare.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        self.filled += bytes.len();
        Ok(())
    }

    /// Appends exactly `len` bytes from a process, or fails with `ENOSPC` or `EFAULT`, and then has
    /// neither appended nor consumed any.
    ///
    /// Context: process; it may sleep.
    #[inline(always)]
    pub(crate) fn append_from(&mut self, source: &mut IovIterSource<'_>, len: usize) -> Result {
        let copied = source.copy_from_iter_raw(self.spare(len)?).len();
        if copied != len {
            // SAFETY: It has just been advanced by that much.
            unsafe { source.revert(copied) };
            return Err(EFAULT);
        }
        self.filled += len;
        Ok(())
    }

    /// Appends what `write` puts at the start of the room that is left.
    ///
    /// # Safety
    ///
    /// `write` initialises as many bytes as it returns.
    #[inline]
    pub(super) unsafe fn append_with(
        &mut self,
        write: impl FnOnce(&mut [MaybeUninit<u8>]) -> usize,
    ) {
        self.filled += self.spare(self.room()).map_or(0, write);
    }

    /// How much was appended since the last [`Self::take`].
    #[inline(always)]
    pub(crate) fn pending(&self) -> usize {
        self.filled - self.taken
    }

    /// Those bytes, which nothing else can see yet.
    #[inline(always)]
    pub(crate) fn pending_mut(&mut self) -> &mut [u8] {
        // SAFETY: By the invariants they are initialised, and no slice covers them.
        unsafe { slice::from_raw_parts_mut(self.block.as_ptr().add(self.taken), self.pending()) }
    }

    /// Takes them out again.
    pub(crate) fn discard(&mut self) {
        self.filled = self.taken;
    }

    /// Appends `ROOM` zeros and then `len` bytes from a process, for `accept` to [`Self::take`]. If
    /// that gives `None`, or the bytes cannot be had, `source` and the block are left as they were.
    ///
    /// Context: process; it may sleep.
    #[inline(always)]
    pub(crate) fn offer<const ROOM: usize, R>(
        &mut self,
        source: &mut IovIterSource<'_>,
        len: usize,
        accept: impl FnOnce(&mut Self) -> Option<R>,
    ) -> Option<R> {
        let copied = self
            .append(&[0; ROOM])
            .and_then(|()| self.append_from(source, len));
        let accepted = copied.ok().and_then(|()| accept(self));
        if accepted.is_none() {
            self.discard();
            // SAFETY: It has been advanced by that much, and has been borrowed ever since.
            unsafe { source.revert(copied.map_or(0, |()| len)) };
        }
        accepted
    }

    /// Hands out what was appended since the last call.
    #[inline(always)]
    pub(crate) fn take(&mut self) -> Slice {
        let range = self.taken..self.filled;
        self.taken = self.filled;
        // SAFETY: The range is initialised, and is not written until the block is unique again.
        unsafe { Span::new(&self.block, range) }.into()
    }

    /// Hands that to `slice`, if that ends where it begins. Returns whether it does.
    #[inline(always)]
    pub(crate) fn extend(&mut self, slice: &mut Slice) -> bool {
        let adjoins = slice.block == self.block && (slice.start + slice.len) as usize == self.taken;
        if adjoins {
            // INVARIANT: The bytes are initialised, and count as taken from now on.
            slice.len += self.pending() as u32;
            self.taken = self.filled;
        }
        adjoins
    }
}
