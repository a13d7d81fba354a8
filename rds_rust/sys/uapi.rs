// SPDX-License-Identifier: GPL-2.0

//! The constants and structures of `<linux/rds.h>`, generated from the target kernel's header,
//! and those of `uapi/rds_diag.h`.
//!
//! The structures are [`FromBytes`] and [`IntoBytes`], so safe code can copy them from and to a
//! process. Their padding is a named field, which `..Default::default()` zeroes. A field that C
//! declares as `__be16` or `__be32` is a plain integer that holds network byte order.

#![allow(
    clippy::all,
    clippy::indexing_slicing,
    clippy::missing_docs_in_private_items,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub
)]

use core::net::Ipv6Addr;
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

/// An IPv6 address, in network byte order.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct in6_addr([u8; 16]);

impl From<Ipv6Addr> for in6_addr {
    fn from(address: Ipv6Addr) -> Self {
        Self(address.octets())
    }
}

/// Room for a socket address of any family.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct __kernel_sockaddr_storage([usize; 128 / size_of::<usize>()]);

include!(env!("RDS_RUST_UAPI"));
