// SPDX-License-Identifier: GPL-2.0

//! Buffers that others may still be reading, kept so that they can be used again.
//!
//! It uses nothing but [`super::deque`], so `tools/sim` tests this very file.

use super::deque::Deque;

/// Buffers in the order in which they were lent, which is about that in which they come free.
///
/// It never waits for a buffer. One that is let go of lives on for as long as its readers need it.
///
/// Context: any in which a `T` may be dropped. No method sleeps.
pub(crate) struct Recycler<T> {
    /// The buffers, oldest first.
    queue: Deque<T>,
    /// How many of them were there at the last [`Self::expire`].
    stale: usize,
}

impl<T> Default for Recycler<T> {
    fn default() -> Self {
        Self {
            queue: Deque::new(),
            stale: 0,
        }
    }
}

impl<T> Recycler<T> {
    /// The number of buffers.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Takes out the oldest.
    fn pop(&mut self) -> Option<T> {
        self.stale = self.stale.saturating_sub(1);
        self.queue.pop()
    }

    /// Keeps a buffer if there is memory for that, and lets go of the oldest beyond `limit`.
    pub(crate) fn put(&mut self, buffer: T, limit: usize) {
        drop(self.queue.push(buffer));
        while self.len() > limit {
            self.pop();
        }
    }

    /// The oldest buffer, if it `is_free`.
    pub(crate) fn take(&mut self, is_free: impl FnOnce(&T) -> bool) -> Option<T> {
        self.queue.get(0).is_some_and(is_free).then(|| self.pop())?
    }

    /// Lets go of those that have not been taken since the last call. So it follows a load that
    /// falls, and a reader that has stopped holds up the others for two calls at most.
    pub(crate) fn expire(&mut self) {
        while self.stale > 0 {
            self.pop();
        }
        self.stale = self.len();
        if self.stale == 0 {
            *self = Self::default();
        }
    }
}
