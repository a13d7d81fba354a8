// SPDX-License-Identifier: GPL-2.0

//! Memory that an RDMA device may touch.

use crate::{abi, Slice};
use memmap2::{MmapOptions, MmapRaw};
use std::{
    alloc::{handle_alloc_error, Layout},
    io,
    ops::{Deref, DerefMut, Range},
    slice,
    sync::{
        atomic::{AtomicU64, AtomicU8, Ordering::Relaxed},
        OnceLock,
    },
};

/// Zeroed memory in pages of its own, which is used in place as a `[u8]`.
///
/// A region or a transfer takes the buffer and gives the same pages back, so one buffer serves any
/// number of them without a copy. Dropping it unmaps the pages, so no later allocation gets one
/// that a device still holds.
///
/// The C module and rds_rust 0.1.0 may let a peer reach the pages after a [`Region`] has been
/// released or a transfer has failed. There, the next use as a slice first copies the bytes to new
/// pages. [`read_at`](Self::read_at) and [`write_at`](Self::write_at) never do that.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let mut buffer = rds::Buffer::new(4096)?;
/// buffer[..5].copy_from_slice(b"hello");
/// # Ok(()) }
/// ```
///
/// [`Region`]: crate::Region
#[derive(Debug)]
pub struct Buffer {
    pages: MmapRaw,
    /// A device may write `pages`, so this process uses them only through atomics.
    is_reachable: bool,
    /// It takes the place of reachable `pages` once a slice is asked for.
    copy: OnceLock<MmapRaw>,
}

fn map(size: usize) -> io::Result<MmapRaw> {
    Ok(MmapOptions::new().len(size).populate().map_anon()?.into())
}

impl Buffer {
    /// Maps `size` bytes, which must be more than 0. RDS moves at most 1 MiB at once.
    ///
    /// ```no_run
    /// # fn f() -> std::io::Result<()> {
    /// let buffer = rds::Buffer::new(1 << 20)?;
    /// # Ok(()) }
    /// ```
    pub fn new(size: usize) -> io::Result<Self> {
        // memmap2 accepts an empty mapping, which mmap(2) refuses with this error.
        if size == 0 {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        Ok(Self {
            pages: map(size)?,
            is_reachable: false,
            copy: OnceLock::new(),
        })
    }

    /// The size in bytes.
    ///
    /// ```no_run
    /// # fn f() -> std::io::Result<()> {
    /// assert_eq!(rds::Buffer::new(100)?.size(), 100);
    /// # Ok(()) }
    /// ```
    pub fn size(&self) -> usize {
        self.pages.len()
    }

    /// Fills `bytes` from `offset` on. Panics if that passes the end.
    ///
    /// ```no_run
    /// # fn f(buffer: rds::Buffer) -> std::io::Result<()> {
    /// let mut header = [0; 16];
    /// buffer.read_at(0, &mut header);
    /// # Ok(()) }
    /// ```
    pub fn read_at(&self, offset: usize, bytes: &mut [u8]) {
        let Some(cells) = self.cells() else {
            return bytes.copy_from_slice(&self[offset..][..bytes.len()]);
        };
        for (cell, byte) in cells[offset..][..bytes.len()].iter().zip(bytes) {
            *byte = cell.load(Relaxed);
        }
    }

    /// Stores `bytes` from `offset` on. Panics if that passes the end.
    ///
    /// ```no_run
    /// # fn f(mut buffer: rds::Buffer) -> std::io::Result<()> {
    /// buffer.write_at(16, b"body");
    /// # Ok(()) }
    /// ```
    pub fn write_at(&mut self, offset: usize, bytes: &[u8]) {
        let Some(cells) = self.cells() else {
            return self[offset..][..bytes.len()].copy_from_slice(bytes);
        };
        for (cell, byte) in cells[offset..][..bytes.len()].iter().zip(bytes) {
            cell.store(*byte, Relaxed);
        }
    }

    /// The word at `offset`, as an [`Atomic`](crate::Atomic) leaves it. Panics if `offset` is no
    /// multiple of 8, or the word passes the end.
    ///
    /// ```no_run
    /// # fn f(buffer: rds::Buffer) -> std::io::Result<()> {
    /// let first_word = buffer.read_u64(0);
    /// # Ok(()) }
    /// ```
    pub fn read_u64(&self, offset: usize) -> u64 {
        assert!(offset % 8 == 0, "offset {offset} is not a multiple of 8");
        let Some(cells) = self.cells() else {
            let mut word = [0; 8];
            self.read_at(offset, &mut word);
            return u64::from_ne_bytes(word);
        };
        let word = cells[offset..][..8].as_ptr().cast_mut().cast();
        // SAFETY: The word is in the mapping, which starts on a page, so it is aligned. Stores of
        // another size need `&mut self`.
        unsafe { AtomicU64::from_ptr(word) }.load(Relaxed)
    }

    /// Chooses the part that a transfer or a zero-copy send is to use.
    ///
    /// ```no_run
    /// # fn f(buffer: rds::Buffer) -> std::io::Result<()> {
    /// let second_page = buffer.slice(4096..8192);
    /// # Ok(()) }
    /// ```
    pub fn slice(self, range: Range<usize>) -> Slice {
        Slice {
            buffer: self,
            range,
        }
    }

    /// Says whether a device may write the memory that `iovec` names.
    pub(crate) fn set_reachable(&mut self, is_reachable: bool) {
        if let Some(copy) = self.copy.take() {
            self.pages = copy;
        }
        self.is_reachable = is_reachable;
    }

    pub(crate) fn iovec(&self) -> abi::Iovec {
        let pages = self.copy.get().unwrap_or(&self.pages);
        abi::Iovec {
            addr: pages.as_mut_ptr().expose_provenance() as u64,
            bytes: self.size() as u64,
        }
    }

    /// The bytes, if they are where a device may write them.
    fn cells(&self) -> Option<&[AtomicU8]> {
        (self.is_reachable && self.copy.get().is_none()).then(|| {
            // SAFETY: The mapping is `size` initialized bytes, and lives as long as this borrow.
            // While it is reachable, this process uses it only through atomics.
            unsafe { slice::from_raw_parts(self.pages.as_mut_ptr().cast(), self.size()) }
        })
    }

    /// The bytes, in pages that no device writes.
    fn private(&self) -> &MmapRaw {
        if !self.is_reachable {
            return &self.pages;
        }
        self.copy.get_or_init(|| {
            let layout = Layout::array::<u8>(self.size()).expect("it has been mapped once");
            let mut copy = Self::new(self.size()).unwrap_or_else(|_| handle_alloc_error(layout));
            self.read_at(0, &mut copy);
            copy.pages
        })
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: The mapping is `size` initialized bytes that no device writes. To lend it to one
        // takes the buffer by value, which ends this borrow.
        unsafe { slice::from_raw_parts(self.private().as_ptr(), self.size()) }
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: As in `deref`, and this borrow is the only one.
        unsafe { slice::from_raw_parts_mut(self.private().as_mut_ptr(), self.size()) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        self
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

    #[test]
    fn a_slice_is_never_of_pages_that_a_device_may_write() {
        let mut buffer = Buffer::new(16).unwrap();
        let lent = buffer.iovec().addr;
        buffer.set_reachable(true);
        buffer.write_at(8, &7u64.to_ne_bytes());
        assert_eq!((buffer.read_u64(8), buffer.iovec().addr), (7, lent));

        assert_eq!(buffer[8..], 7u64.to_ne_bytes());
        let moved = buffer.as_ptr().addr() as u64;
        assert_ne!(moved, lent);
        buffer[8..].fill(0xff);
        buffer.set_reachable(true);
        assert_eq!((buffer.read_u64(8), buffer.iovec().addr), (u64::MAX, moved));
    }
}
