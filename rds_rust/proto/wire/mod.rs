// SPDX-License-Identifier: GPL-2.0

//! Byte layouts, which `Documentation/protocol.rst` describes.
//!
//! Each is a `Raw` structure of big-endian fields, with a checked type in front of it.

pub(crate) mod classic;
pub(crate) mod handshake;
pub(crate) mod join;
pub(crate) mod native;
pub(crate) mod offer;
pub(crate) mod tcp;

use super::{
    Layout,
    Violation, //
};
use core::net::IpAddr;
use zerocopy::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

/// An address of either family in 16 bytes.
pub(crate) fn mapped(ip: IpAddr) -> [u8; 16] {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

/// Takes structures off the front of received bytes, and holds what is left.
pub(crate) struct Reader<'a>(pub(crate) &'a [u8]);

impl Reader<'_> {
    /// Takes a `T`, if there are enough bytes.
    #[inline]
    pub(crate) fn take<T: FromBytes>(&mut self) -> Option<T> {
        let (value, rest) = T::read_from_prefix(self.0).ok()?;
        self.0 = rest;
        Some(value)
    }

    /// Takes a `T` that must be there, as part of `layout`.
    #[inline]
    fn read<T: FromBytes>(&mut self, layout: Layout) -> Result<T, Violation> {
        self.take().ok_or(Violation::Truncated(layout))
    }
}

/// Up to `N` encoded bytes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Encoded<const N: usize> {
    bytes: [u8; N],
    len: usize,
}

impl<const N: usize> Encoded<N> {
    /// No bytes yet.
    pub(crate) fn new() -> Self {
        Self {
            bytes: [0; N],
            len: 0,
        }
    }

    /// Appends a field. Every layout has a fixed largest size, and `N` is chosen to hold it.
    #[inline]
    pub(crate) fn put(&mut self, field: &(impl IntoBytes + Immutable)) -> &mut Self {
        let field = field.as_bytes();
        let room = self.bytes.get_mut(self.len..self.len + field.len());
        debug_assert!(room.is_some());
        if let Some(room) = room {
            room.copy_from_slice(field);
            self.len += field.len();
        }
        self
    }

    /// The bytes so far.
    pub(crate) fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.len).unwrap_or_default()
    }
}
