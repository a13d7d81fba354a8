// SPDX-License-Identifier: GPL-2.0

//! Byte layouts, all big-endian. `Documentation/protocol.rst` describes them.

pub(crate) mod classic;
pub(crate) mod handshake;
pub(crate) mod native;

use super::Violation;

/// Takes fields off the front of received bytes.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl Reader<'_> {
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], Violation> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Violation::Truncated)?;
        self.0 = rest;
        Ok(*field)
    }

    pub(crate) fn u8(&mut self) -> Result<u8, Violation> {
        self.array().map(u8::from_be_bytes)
    }

    pub(crate) fn u16(&mut self) -> Result<u16, Violation> {
        self.array().map(u16::from_be_bytes)
    }

    pub(crate) fn u32(&mut self) -> Result<u32, Violation> {
        self.array().map(u32::from_be_bytes)
    }

    pub(crate) fn u64(&mut self) -> Result<u64, Violation> {
        self.array().map(u64::from_be_bytes)
    }
}

/// Up to `N` encoded bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Encoded<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Encoded<N> {
    pub(crate) fn new() -> Self {
        Self {
            bytes: [0; N],
            len: 0,
        }
    }

    /// Appends a field. Every layout has a fixed largest size, and `N` is chosen to hold it.
    #[inline]
    pub(crate) fn put(&mut self, field: &[u8]) -> &mut Self {
        let room = self.bytes.get_mut(self.len..self.len + field.len());
        debug_assert!(room.is_some());
        if let Some(room) = room {
            room.copy_from_slice(field);
            self.len += field.len();
        }
        self
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}
