// SPDX-License-Identifier: GPL-2.0

//! Memory that an RDMA device may touch.

use crate::abi;
use std::{
    io, ptr, slice,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

/// Zeroed memory in pages of its own.
///
/// A peer is given whole pages, and may reach them for a while after a [`Region`] is released.
/// So a buffer shares its pages with nothing, and is copied to and from but never borrowed.
///
/// [`Region`]: crate::Region
#[derive(Debug)]
pub struct Buffer {
    start: *mut AtomicU8,
    size: usize,
}

// SAFETY: The buffer owns its mapping, which belongs to no thread.
unsafe impl Send for Buffer {}
// SAFETY: Every access is atomic.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Maps `size` bytes, which must be more than 0. RDS moves at most 1 MiB at once.
    pub fn new(size: usize) -> io::Result<Self> {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
        // SAFETY: A new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), size, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let start = start.cast();
        Ok(Self { start, size })
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    /// Fills `bytes` from `offset` on. Panics if that passes the end.
    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) {
        for (cell, byte) in self.cells()[offset..][..bytes.len()].iter().zip(bytes) {
            *byte = cell.load(Relaxed);
        }
    }

    /// Stores `bytes` from `offset` on. Panics if that passes the end.
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        for (cell, byte) in self.cells()[offset..][..bytes.len()].iter().zip(bytes) {
            cell.store(*byte, Relaxed);
        }
    }

    pub(crate) fn iovec(&self) -> abi::Iovec {
        abi::Iovec {
            addr: self.start.expose_provenance() as u64,
            bytes: self.size as u64,
        }
    }

    fn cells(&self) -> &[AtomicU8] {
        // SAFETY: The mapping is `size` initialized bytes, and lives as long as `self`.
        unsafe { slice::from_raw_parts(self.start, self.size) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: Nothing borrows the mapping. Pages that a device still uses stay pinned.
        unsafe { libc::munmap(self.start.cast(), self.size) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copies_in_and_out() {
        let mut buffer = Buffer::new(5000).unwrap();
        buffer.write_at(4997, b"end");
        let mut tail = [1; 4];
        buffer.read_at(4996, &mut tail);
        assert_eq!(&tail, b"\0end");
    }

    #[test]
    #[should_panic(expected = "out of range")]
    fn ends_before_its_last_page_does() {
        Buffer::new(5000).unwrap().write_at(4998, b"end");
    }
}
