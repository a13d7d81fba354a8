// SPDX-License-Identifier: GPL-2.0

//! A bound on the receive buffers of all links together, which peers could otherwise multiply.

use crate::sys;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::atomic::{
        Atomic,
        Relaxed, //
    }, //
};

/// Links may hold one part in so many of the machine's memory.
const SHARE: usize = 3;

/// The bytes that all links hold.
static TAKEN: Atomic<usize> = Atomic::new(0);

/// The bytes that one link holds.
#[derive(Default)]
pub(super) struct Budget(usize);

/// Whether the links hold so little that they may keep spare buffers.
pub(super) fn is_ample() -> bool {
    TAKEN.load(Relaxed) / PAGE_SIZE < sys::total_pages() / SHARE / 2
}

impl Budget {
    /// The bytes.
    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.0
    }

    /// Changes the amount. Fails with `ENOSPC`, having changed nothing, if there is not that much.
    #[inline]
    pub(super) fn resize(&mut self, bytes: usize) -> Result {
        if let Some(more @ 1..) = bytes.checked_sub(self.0) {
            if (TAKEN.fetch_add(more, Relaxed) + more) / PAGE_SIZE > sys::total_pages() / SHARE {
                TAKEN.fetch_sub(more, Relaxed);
                return Err(ENOSPC);
            }
        } else if bytes != self.0 {
            TAKEN.fetch_sub(self.0 - bytes, Relaxed);
        }
        self.0 = bytes;
        Ok(())
    }
}

impl Drop for Budget {
    fn drop(&mut self) {
        TAKEN.fetch_sub(self.0, Relaxed);
    }
}
