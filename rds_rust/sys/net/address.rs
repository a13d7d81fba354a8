// SPDX-License-Identifier: GPL-2.0

//! `sockaddr_in` and `sockaddr_in6`.
//!
//! Context: any.

use super::bindings;
use crate::sys::compat::EAFNOSUPPORT;
use core::net::{
    SocketAddr,
    SocketAddrV4,
    SocketAddrV6, //
};
use kernel::prelude::*;

/// The size of a `sockaddr_in`.
pub(crate) const V4_LEN: usize = 16;
/// The size of a `sockaddr_in6`.
pub(crate) const V6_LEN: usize = 28;

/// The family of a `sockaddr_in`.
const AF_INET: u16 = bindings::AF_INET as u16;
/// The family of a `sockaddr_in6`.
const AF_INET6: u16 = bindings::AF_INET6 as u16;

/// `struct sockaddr_in`.
#[derive(FromBytes, IntoBytes, zerocopy_derive::Immutable, Default)]
#[repr(C)]
struct V4 {
    /// [`AF_INET`].
    family: u16,
    /// In network byte order.
    port: [u8; 2],
    /// In network byte order.
    ip: [u8; 4],
    /// Padding.
    zero: [u32; 2],
}

/// `struct sockaddr_in6`.
#[derive(FromBytes, IntoBytes, zerocopy_derive::Immutable, Default)]
#[repr(C)]
struct V6 {
    /// [`AF_INET6`].
    family: u16,
    /// In network byte order.
    port: [u8; 2],
    /// The flow label, which is written as 0 and never read.
    flow: u32,
    /// In network byte order.
    ip: [u8; 16],
    /// The interface of a link-local address.
    scope: u32,
}

/// A socket address as C code wants it.
#[repr(C, align(8))]
pub(crate) struct RawAddress {
    /// The structure, and zeros after it.
    bytes: [u8; V6_LEN],
    /// The size of the structure.
    len: usize,
}

impl RawAddress {
    /// A `sockaddr_in` of family `AF_UNSPEC`.
    pub(crate) const UNSPECIFIED: Self = Self {
        bytes: [0; V6_LEN],
        len: V4_LEN,
    };

    /// The `sockaddr_in` or `sockaddr_in6` of `address`.
    #[inline(always)]
    pub(crate) fn new(address: SocketAddr) -> Self {
        let mut raw = Self::UNSPECIFIED;
        let port = address.port().to_be_bytes();
        match address {
            SocketAddr::V4(address) => {
                let v4 = V4 {
                    family: AF_INET,
                    port,
                    ip: address.ip().octets(),
                    zero: [0; 2],
                };
                raw.bytes[..V4_LEN].copy_from_slice(v4.as_bytes());
            }
            SocketAddr::V6(address) => {
                let v6 = V6 {
                    family: AF_INET6,
                    port,
                    flow: 0,
                    ip: address.ip().octets(),
                    scope: address.scope_id(),
                };
                raw.bytes.copy_from_slice(v6.as_bytes());
                raw.len = V6_LEN;
            }
        }
        raw
    }

    /// For a C function that tells the length from the family.
    pub(in super::super) fn as_mut_ptr(&mut self) -> *mut bindings::sockaddr {
        self.bytes.as_mut_ptr().cast()
    }

    /// The size of the structure.
    pub(super) fn len(&self) -> c_int {
        self.len as c_int
    }

    /// Writes it out, and returns its length.
    ///
    /// # Safety
    ///
    /// `storage` is valid for writing a `sockaddr_storage`.
    pub(super) unsafe fn write_to(&self, storage: *mut c_void) -> c_int {
        // SAFETY: The array is smaller than a `sockaddr_storage`.
        unsafe { storage.cast::<[u8; V6_LEN]>().write(self.bytes) };
        self.len as c_int
    }
}

/// Reads an address of either family.
///
/// Fails with `EINVAL` if `bytes` is too short, and `EAFNOSUPPORT` if it is of another family.
#[inline(always)]
pub(crate) fn parse(bytes: &[u8]) -> Result<SocketAddr> {
    match u16::read_from_prefix(bytes).map_err(|_| EINVAL)?.0 {
        AF_INET => parse_v4(bytes),
        AF_INET6 if cfg!(CONFIG_IPV6) => parse_v6(bytes),
        _ => Err(EAFNOSUPPORT),
    }
}

/// Reads a `sockaddr_in` without a look at its family.
#[inline(always)]
pub(crate) fn parse_v4(bytes: &[u8]) -> Result<SocketAddr> {
    let (v4, _) = V4::read_from_prefix(bytes).map_err(|_| EINVAL)?;
    Ok(SocketAddrV4::new(v4.ip.into(), u16::from_be_bytes(v4.port)).into())
}

/// Reads a `sockaddr_in6` without a look at its family.
pub(crate) fn parse_v6(bytes: &[u8]) -> Result<SocketAddr> {
    let (v6, _) = V6::read_from_prefix(bytes).map_err(|_| EINVAL)?;
    Ok(SocketAddrV6::new(v6.ip.into(), u16::from_be_bytes(v6.port), 0, v6.scope).into())
}
