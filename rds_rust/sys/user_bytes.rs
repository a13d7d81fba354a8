// SPDX-License-Identifier: GPL-2.0

//! Bytes that are sent from the pages of a process. That can change them at any time, so Rust gets
//! no reference to them: only a device, TCP or a copy reads them.

use super::{
    bindings,
    block::Block,
    cleanup::Deferred,
    pinned::{
        UserMemory,
        UserRange, //
    }, //
};
use core::{
    marker::PhantomData,
    mem::MaybeUninit,
    ops::Range, //
};
use kernel::{
    iov::IovIterSource,
    prelude::*, //
};

/// The buffers of the process that `source` has left, but for the empty ones. Fails with `EINVAL` if
/// they are not a process's.
///
/// Context: process; it may sleep.
pub(crate) fn ranges(source: &mut IovIterSource<'_>) -> Result<KVec<UserRange>> {
    let (mut count, mut skip, mut left) = (0, 0, source.len());
    // SAFETY: The iterator is valid.
    let vectors =
        unsafe { bindings::rds_rust_user_vectors(source.as_raw(), &mut count, &mut skip) };
    if vectors.is_null() {
        return Err(EINVAL);
    }
    let mut ranges = KVec::new();
    // SAFETY: The iterator has so many, which last as long as it is borrowed.
    for vector in unsafe { core::slice::from_raw_parts(vectors, count) } {
        let (start, len) = (
            vector.iov_base.addr() + skip,
            left.min(vector.iov_len - skip),
        );
        if len > 0 {
            ranges.push(UserRange::new(start as u64, len as u64)?, GFP_KERNEL)?;
        }
        (skip, left) = (0, left - len);
    }
    Ok(ranges)
}

/// A counted reference to some of the bytes of pinned memory.
///
/// Context: any, also to clone and drop it.
#[derive(Clone)]
pub(crate) struct UserBytes {
    /// Keeps the pages pinned.
    block: Block,
    /// Which of their bytes these are.
    range: Range<usize>,
}

impl UserBytes {
    /// All of `memory`.
    ///
    /// Context: process; it may sleep.
    pub(crate) fn new(memory: Deferred<UserMemory>) -> Result<Self> {
        let range = 0..memory.len() as usize;
        Ok(Self {
            block: Block::for_pinned(memory)?,
            range,
        })
    }

    /// Their number.
    pub(crate) fn len(&self) -> usize {
        self.range.len()
    }

    /// Those of them that `range` covers.
    pub(crate) fn part(&self, range: Range<usize>) -> Self {
        let at = |offset: usize| self.range.start.saturating_add(offset).min(self.range.end);
        Self {
            block: self.block.clone(),
            range: at(range.start)..at(range.end),
        }
    }

    /// What keeps the pages pinned.
    pub(super) fn block(&self) -> &Block {
        &self.block
    }

    /// The parts of pages that they lie in, but for the first `skip` bytes.
    pub(super) fn pages(&self, skip: usize) -> impl Iterator<Item = PagePart<'_>> {
        let (wanted, mut end) = (self.range.start + skip..self.range.end, 0);
        let mut pages = self.block.pinned().map(|memory| memory.pages(0));
        let pages = core::iter::from_fn(move || pages.as_mut()?.next());
        let parts = pages.map_while(move |(page, extent)| {
            let start = end;
            end = start + extent.len as usize;
            let part = wanted.start.clamp(start, end)..wanted.end.clamp(start, end);
            // INVARIANT: The part lies within the extent, whose page the block keeps pinned.
            (start < wanted.end).then(|| PagePart {
                page,
                offset: extent.offset as usize + part.start - start,
                len: part.len(),
                _bytes: PhantomData,
            })
        });
        parts.filter(|part| part.len > 0)
    }
}

/// Part of one page of [`UserBytes`].
///
/// # Invariants
///
/// The part lies within the page, which is pinned during `'a`.
pub(super) struct PagePart<'a> {
    /// The page.
    pub(super) page: *mut bindings::page,
    /// Where the part starts in it.
    pub(super) offset: usize,
    /// Its length.
    pub(super) len: usize,
    /// What keeps the page.
    _bytes: PhantomData<&'a UserBytes>,
}

impl PagePart<'_> {
    /// Copies as much of it as fits to the start of `to`, and returns the length of that.
    pub(super) fn copy_to(&self, to: &mut [MaybeUninit<u8>]) -> usize {
        let len = self.len.min(to.len());
        // SAFETY: By the invariant, and `to` has the room.
        unsafe {
            bindings::rds_rust_copy_from_page(to.as_mut_ptr().cast(), self.page, self.offset, len)
        };
        len
    }
}
