// SPDX-License-Identifier: GPL-2.0

//! Reading the structures that the kernel returns.

use std::net::{IpAddr, Ipv6Addr};

/// What is left of one. Each method takes the next field, and gives `None` past the end.
pub struct Record<'a>(pub &'a [u8]);

impl Record<'_> {
    pub fn bytes<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*field)
    }

    pub fn u32(&mut self) -> Option<u32> {
        self.bytes().map(u32::from_ne_bytes)
    }

    pub fn u64(&mut self) -> Option<u64> {
        self.bytes().map(u64::from_ne_bytes)
    }

    pub fn port(&mut self) -> Option<u16> {
        self.bytes().map(u16::from_be_bytes)
    }

    /// Sixteen bytes, in which an IPv4 address is mapped.
    pub fn ip(&mut self) -> Option<IpAddr> {
        Some(Ipv6Addr::from(self.bytes::<16>()?).to_canonical())
    }
}
