// SPDX-License-Identifier: GPL-2.0

//! A queue that can grow under a spinlock, because it does so in small chunks.
//!
//! It uses nothing but `core` and [`super::atomic_alloc`], so `tools/sim` tests this very file.

use super::atomic_alloc::{
    empty_array,
    empty_box,
    AllocError,
    Array,
    Boxed, //
};

/// The items in a chunk.
const CHUNK: usize = 16;
/// A ring of up to this many chunks keeps its empty ones, so that bursts allocate nothing.
const KEPT_RING: usize = 16;

/// The unit of allocation.
type Chunk<T> = Boxed<[Option<T>; CHUNK]>;

/// A first-in, first-out queue with access by index.
///
/// Context: any in which a `T` may be dropped. No method sleeps.
///
/// # Invariants
///
/// The `len` cells from position `head` on are full, and all others are empty. A position that is
/// not the first of its chunk has that chunk, if it is `head` or follows a full cell.
pub(crate) struct Deque<T> {
    /// The chunks, some of which may be missing. Its length is 0 or a power of two.
    ring: Array<Option<Chunk<T>>>,
    /// The last chunk that a larger ring emptied, so that a steady flow allocates nothing.
    spare: Option<Chunk<T>>,
    /// The position of the first item. Positions wrap.
    head: usize,
    /// The number of items.
    len: usize,
}

impl<T> Deque<T> {
    /// An empty queue, which has no memory yet.
    pub(crate) const fn new() -> Self {
        Self {
            ring: Array::new(),
            spare: None,
            head: 0,
            len: 0,
        }
    }

    /// The chunk that holds the item at `index`, and the item's offset in it.
    #[inline(always)]
    fn locate(&self, index: usize) -> (usize, usize) {
        let position = self.head.wrapping_add(index);
        let mask = self.ring.len().wrapping_sub(1);
        ((position / CHUNK) & mask, position % CHUNK)
    }

    /// The cell for the item at `index`, if its chunk is there.
    #[inline(always)]
    fn cell(&mut self, index: usize) -> Option<&mut Option<T>> {
        let (chunk, offset) = self.locate(index);
        self.ring.get_mut(chunk)?.as_mut()?.get_mut(offset)
    }

    /// The item at `index`, counted from the oldest.
    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        let (chunk, offset) = self.locate(index);
        let chunk = self.ring.get(chunk).filter(|_| index < self.len)?;
        chunk.as_ref()?.get(offset)?.as_ref()
    }

    /// As [`Self::get`], to change it.
    #[inline]
    fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        if index >= self.len {
            return None;
        }
        self.cell(index)?.as_mut()
    }

    /// The newest item.
    pub(crate) fn last_mut(&mut self) -> Option<&mut T> {
        self.get_mut(self.len.checked_sub(1)?)
    }

    /// The number of items.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The items, oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        (0..).map_while(|index| self.get(index))
    }

    /// Makes sure that the next push succeeds.
    #[inline(always)]
    pub(crate) fn reserve(&mut self) -> Result<(), AllocError> {
        match self.locate(self.len).1 {
            0 => self.add_chunk(),
            _ => Ok(()),
        }
    }

    /// Makes sure that the chunk is there which the next item starts.
    #[inline(never)]
    fn add_chunk(&mut self) -> Result<(), AllocError> {
        let chunks = (self.head % CHUNK + self.len) / CHUNK + 1;
        if chunks > self.ring.len() {
            self.grow()?;
        }
        let (chunk, _) = self.locate(self.len);
        if let Some(slot @ None) = self.ring.get_mut(chunk) {
            *slot = Some(match self.spare.take() {
                Some(spare) => spare,
                None => empty_box()?,
            });
        }
        Ok(())
    }

    /// Doubles the ring. The chunks move to its start, and the items stay in them.
    #[cold]
    fn grow(&mut self) -> Result<(), AllocError> {
        let (old_len, (first, offset)) = (self.ring.len(), self.locate(0));
        let mut ring = empty_array((old_len * 2).max(1))?;
        for (index, chunk) in ring.iter_mut().take(old_len).enumerate() {
            let old = self.ring.get_mut((first + index) % old_len);
            *chunk = old.and_then(Option::take);
        }
        (self.ring, self.head) = (ring, offset);
        Ok(())
    }

    /// Adds an item at the back, or gives it back if there is no memory for it.
    #[inline(always)]
    pub(crate) fn push(&mut self, item: T) -> Result<(), T> {
        let Some(cell) = self.reserve().ok().and_then(|()| self.cell(self.len)) else {
            return Err(item);
        };
        // The cell is empty, so this drops nothing.
        core::mem::forget(cell.replace(item));
        self.len += 1;
        Ok(())
    }

    /// Takes the oldest item. A large queue frees its memory as it empties.
    #[inline(always)]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let item = self.cell(0)?.take()?;
        self.advance();
        Some(item)
    }

    /// Drops the oldest item where it is, if `read` gives anything for it.
    #[inline(always)]
    pub(crate) fn consume<R>(&mut self, read: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let cell = self.cell(0)?;
        let result = read(cell.as_ref()?)?;
        *cell = None;
        self.advance();
        Some(result)
    }

    /// Moves past the first cell, which has been emptied.
    #[inline(always)]
    fn advance(&mut self) {
        self.head = self.head.wrapping_add(1);
        self.len -= 1;
        if self.len == 0 || self.head % CHUNK == 0 {
            self.leave_chunk();
        }
    }

    /// Follows the last item of a chunk. A large ring gives that up, and with the last one itself.
    #[inline(never)]
    fn leave_chunk(&mut self) {
        let (chunk, _) = self.locate(usize::MAX);
        match (self.ring.len() > KEPT_RING, self.len) {
            (true, 0) => *self = Self::new(),
            (true, _) => self.spare = self.ring.get_mut(chunk).and_then(Option::take),
            // Items that come one at a time then touch no other memory.
            (false, 0) => self.head = chunk * CHUNK,
            (false, _) => {}
        }
    }

    /// The most bytes that it keeps once it is empty.
    pub(crate) fn retained(&self) -> usize {
        self.ring.len().min(KEPT_RING) * size_of::<[Option<T>; CHUNK]>()
    }
}
