// SPDX-License-Identifier: GPL-2.0

//! The local memory of a transfer: one buffer or several, whole or in part.

use crate::{abi, Buffer};
use std::{fmt::Debug, io, ops::Range};

/// A buffer, of which a transfer uses only a part.
///
/// ```no_run
/// # fn f(buffer: rds::Buffer) -> std::io::Result<()> {
/// let slice: rds::Slice = buffer.slice(100..200);
/// let whole = slice.buffer;
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Slice {
    /// The whole buffer.
    pub buffer: Buffer,
    /// The part. A send refuses one that is empty or passes the end, with `InvalidInput`.
    pub range: Range<usize>,
}

impl Slice {
    pub(crate) fn iovec(&self) -> io::Result<abi::Iovec> {
        let (range, size) = (&self.range, self.buffer.size());
        if range.is_empty() || range.end > size {
            let message = format!("{range:?} is no part of a buffer of {size} bytes");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        Ok(abi::Iovec {
            addr: self.buffer.iovec().addr + range.start as u64,
            bytes: range.len() as u64,
        })
    }
}

impl From<Buffer> for Slice {
    fn from(buffer: Buffer) -> Self {
        let size = buffer.size();
        buffer.slice(0..size)
    }
}

/// A [`Buffer`], a [`Slice`], or a `Vec` of up to 1024 of either. They are used in their order, as
/// if they were one.
///
/// ```no_run
/// # fn f(buffer: rds::Buffer, cookie: rds::Cookie) -> std::io::Result<()> {
/// fn write<B: rds::Buffers>(cookie: rds::Cookie, buffer: B) -> rds::Transfer<B> {
///     rds::Transfer { direction: rds::Direction::Write, cookie, offset: 0, buffer }
/// }
/// let (header, body) = (rds::Buffer::new(64)?, rds::Buffer::new(4096)?);
/// let both = vec![header.slice(0..16), body.into()];
/// # Ok(()) }
/// ```
pub trait Buffers: Sealed + Debug + Send + 'static {}

impl<T: Sealed + Debug + Send + 'static> Buffers for T {}

#[doc(hidden)]
pub trait Sealed {
    fn into_slices(self) -> Vec<Slice>;
    /// Undoes `into_slices`.
    fn from_slices(slices: Vec<Slice>) -> Self;
}

impl Sealed for Vec<Slice> {
    fn into_slices(self) -> Self {
        self
    }

    fn from_slices(slices: Self) -> Self {
        slices
    }
}

impl Sealed for Vec<Buffer> {
    fn into_slices(self) -> Vec<Slice> {
        self.into_iter().map(Slice::from).collect()
    }

    fn from_slices(slices: Vec<Slice>) -> Self {
        slices.into_iter().map(|slice| slice.buffer).collect()
    }
}

impl Sealed for Slice {
    fn into_slices(self) -> Vec<Slice> {
        vec![self]
    }

    fn from_slices(mut slices: Vec<Slice>) -> Self {
        slices.remove(0)
    }
}

impl Sealed for Buffer {
    fn into_slices(self) -> Vec<Slice> {
        vec![self.into()]
    }

    fn from_slices(slices: Vec<Slice>) -> Self {
        Slice::from_slices(slices).buffer
    }
}
