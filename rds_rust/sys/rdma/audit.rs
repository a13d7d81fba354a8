// SPDX-License-Identifier: GPL-2.0

//! Rules that hardware enforces and that rxe and siw forgive, checked in debug builds.
//!
//! Context: any.

pub(super) use super::super::check;
use kernel::sync::atomic::{
    Atomic,
    Relaxed, //
};

/// Counts a device's DMA mappings. None may be undone twice, or outlive the device.
pub(super) struct Mappings(Atomic<usize>);

impl Mappings {
    /// A count of none.
    pub(super) fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// Counts a mapping that was made.
    #[inline]
    pub(super) fn mapped(&self) {
        if cfg!(debug_assertions) {
            self.0.add(1usize, Relaxed);
        }
    }

    /// Counts a mapping that was undone, and warns if there was none.
    #[inline]
    pub(super) fn unmapped(&self) {
        if cfg!(debug_assertions) {
            check(self.0.fetch_sub(1usize, Relaxed) > 0);
        }
    }
}

impl Drop for Mappings {
    fn drop(&mut self) {
        check(self.0.load(Relaxed) == 0);
    }
}
