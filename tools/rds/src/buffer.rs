// SPDX-License-Identifier: GPL-2.0

//! Memory that an RDMA device may touch.

use crate::abi;
use memmap2::{MmapOptions, MmapRaw};
use std::{
    io, slice,
    sync::atomic::{AtomicU8, Ordering::Relaxed},
};

/// Zeroed memory in pages of its own.
///
/// The C module gives a peer whole pages, and lets it reach them for a while after a [`Region`] is
/// released. So a buffer shares its pages with nothing, and is copied to and from but never
/// borrowed. Dropping it unmaps them, so no later allocation gets a page that a device still holds.
///
/// [`Region`]: crate::Region
#[derive(Debug)]
pub struct Buffer(MmapRaw);

impl Buffer {
    /// Maps `size` bytes, which must be more than 0. RDS moves at most 1 MiB at once.
    pub fn new(size: usize) -> io::Result<Self> {
        // memmap2 accepts an empty mapping, which mmap(2) refuses with this error.
        if size == 0 {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let mapping = MmapOptions::new().len(size).populate().map_anon()?;
        Ok(Self(mapping.into()))
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.0.len()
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
            addr: self.0.as_mut_ptr().expose_provenance() as u64,
            bytes: self.size() as u64,
        }
    }

    fn cells(&self) -> &[AtomicU8] {
        // SAFETY: The mapping is `size` initialized bytes, and lives as long as `self`.
        // This process reaches it only through these atomics.
        unsafe { slice::from_raw_parts(self.0.as_mut_ptr().cast(), self.size()) }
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
    fn cannot_be_empty() {
        assert_eq!(
            Buffer::new(0).unwrap_err().raw_os_error(),
            Some(libc::EINVAL)
        );
    }

    #[test]
    #[should_panic(expected = "out of range")]
    fn ends_before_its_last_page_does() {
        Buffer::new(5000).unwrap().write_at(4998, b"end");
    }
}
