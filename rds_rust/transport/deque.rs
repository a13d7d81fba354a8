// SPDX-License-Identifier: GPL-2.0

//! A queue that can grow under a spinlock, because it does so in small chunks.

use crate::{
    proto::outbox::{
        Message,
        Queue, //
    },
    sys, //
};
use kernel::prelude::*;

const CHUNK: usize = 16;
/// A ring of up to this many chunks keeps them when they are empty, so that bursts allocate nothing.
const KEPT_RING: usize = 16;

type Chunk<T> = KBox<[Option<T>; CHUNK]>;

pub(crate) struct Deque<T> {
    /// Its length is 0 or a power of two.
    ring: KVec<Option<Chunk<T>>>,
    /// The last chunk that a larger ring emptied, so that a steady flow allocates nothing.
    spare: Option<Chunk<T>>,
    /// The position of the first item. Positions wrap.
    head: usize,
    len: usize,
}

impl<T> Deque<T> {
    pub(crate) const fn new() -> Self {
        Self {
            ring: KVec::new(),
            spare: None,
            head: 0,
            len: 0,
        }
    }

    #[inline]
    fn locate(&self, index: usize) -> (usize, usize) {
        let position = self.head.wrapping_add(index);
        let mask = self.ring.len().wrapping_sub(1);
        ((position / CHUNK) & mask, position % CHUNK)
    }

    #[inline]
    fn cell(&mut self, index: usize) -> Option<&mut Option<T>> {
        let (chunk, offset) = self.locate(index);
        self.ring.get_mut(chunk)?.as_mut()?.get_mut(offset)
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        let (chunk, offset) = self.locate(index);
        let chunk = self.ring.get(chunk).filter(|_| index < self.len)?;
        chunk.as_ref()?.get(offset)?.as_ref()
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        if index >= self.len {
            return None;
        }
        self.cell(index)?.as_mut()
    }

    pub(crate) fn last_mut(&mut self) -> Option<&mut T> {
        self.get_mut(self.len.checked_sub(1)?)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        (0..).map_while(|index| self.get(index))
    }

    /// Makes sure that the next push succeeds.
    #[inline]
    pub(crate) fn reserve(&mut self) -> Result {
        if self.len > 0 && self.locate(self.len).1 != 0 {
            return Ok(());
        }
        let chunks = (self.head % CHUNK + self.len) / CHUNK + 1;
        if chunks > self.ring.len() {
            self.grow()?;
        }
        let (chunk, _) = self.locate(self.len);
        if let Some(slot @ None) = self.ring.get_mut(chunk) {
            *slot = Some(match self.spare.take() {
                Some(spare) => spare,
                None => KBox::init(pin_init::init_array_from_fn(|_| None), sys::atomic())?,
            });
        }
        Ok(())
    }

    #[cold]
    fn grow(&mut self) -> Result {
        let (old_len, (first, offset)) = (self.ring.len(), self.locate(0));
        let len = (old_len * 2).max(1);
        let mut ring = KVec::with_capacity(len, sys::atomic())?;
        for index in 0..len {
            let old = (index < old_len).then(|| (first + index) % old_len);
            let chunk = old.and_then(|old| self.ring.get_mut(old)?.take());
            ring.push_within_capacity(chunk)?;
        }
        (self.ring, self.head) = (ring, offset);
        Ok(())
    }

    /// Gives the item back if there is no memory for it.
    #[inline]
    pub(crate) fn push(&mut self, item: T) -> Result<(), T> {
        let Some(cell) = self.reserve().ok().and_then(|()| self.cell(self.len)) else {
            return Err(item);
        };
        *cell = Some(item);
        self.len += 1;
        Ok(())
    }

    #[inline]
    pub(crate) fn pop(&mut self) -> Option<T> {
        let item = self.cell(0)?.take()?;
        let (chunk, offset) = self.locate(0);
        self.head = self.head.wrapping_add(1);
        self.len -= 1;
        if offset == CHUNK - 1 && self.ring.len() > KEPT_RING {
            self.spare = self.ring.get_mut(chunk).and_then(Option::take);
        }
        if self.len == 0 && self.ring.len() > KEPT_RING {
            *self = Self::new();
        }
        Some(item)
    }

    pub(crate) fn retain(&mut self, mut keep: impl FnMut(&mut T) -> bool) {
        let mut kept = 0;
        for index in 0..self.len {
            let mut item = self.cell(index).and_then(Option::take);
            if let (true, Some(cell)) = (item.as_mut().is_some_and(&mut keep), self.cell(kept)) {
                *cell = item;
                kept += 1;
            }
        }
        self.len = kept;
        if kept == 0 {
            *self = Self::new();
        }
    }
}

impl<B> Queue for Deque<Message<B>> {
    type Body = B;

    fn len(&self) -> usize {
        self.len
    }

    #[inline]
    fn get(&self, index: usize) -> Option<&Message<B>> {
        self.get(index)
    }

    fn get_mut(&mut self, index: usize) -> Option<&mut Message<B>> {
        self.get_mut(index)
    }

    #[inline]
    fn push(&mut self, message: Message<B>) -> Result<(), Message<B>> {
        self.push(message)
    }

    #[inline]
    fn pop(&mut self) -> Option<Message<B>> {
        self.pop()
    }

    fn retain(&mut self, keep: impl FnMut(&mut Message<B>) -> bool) {
        self.retain(keep);
    }
}
