// SPDX-License-Identifier: GPL-2.0

//! The addresses that the `listen` parameter allows.

use crate::proto::address::Address;
use core::net::IpAddr;
use kernel::{
    prelude::*,
    str::BStr, //
};

/// The addresses that the list can have. The parameter's description in `shim.c` repeats it.
const MAX_ADDRESSES: usize = 32;

/// A list of addresses. An empty one allows all.
pub(super) struct Allowed(KVec<IpAddr>);

impl Allowed {
    /// Reads addresses that are separated by commas. Logs what is wrong, and fails with `EINVAL`.
    ///
    /// Context: process; it may sleep.
    pub(super) fn parse(text: &[u8]) -> Result<Self> {
        let mut list = KVec::new();
        if text.trim_ascii().is_empty() {
            return Ok(Self(list));
        }
        for entry in text.split(|&byte| byte == b',').map(<[u8]>::trim_ascii) {
            let ip = match list.len() {
                MAX_ADDRESSES => Err("is one address too many"),
                _ => parse_address(entry),
            };
            let ip = ip.map_err(|fault| {
                pr_err!("listen: '{}' {fault}\n", BStr::from_bytes(entry));
                EINVAL
            })?;
            list.push(ip, GFP_KERNEL)?;
        }
        Ok(Self(list))
    }

    /// Whether no list was given.
    pub(super) fn is_all(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether `ip` is to have a listener. A link-local one is allowed on any interface.
    pub(super) fn contains(&self, ip: IpAddr) -> bool {
        can_listen(ip) && (self.is_all() || self.0.contains(&ip))
    }
}

/// Reads one entry of the list, or says what is wrong with it.
fn parse_address(entry: &[u8]) -> Result<IpAddr, &'static str> {
    let ip = core::str::from_utf8(entry).ok();
    let ip = ip.and_then(|text| text.parse::<IpAddr>().ok());
    let ip = ip.ok_or("is not an IP address")?.to_canonical();
    can_listen(ip)
        .then_some(ip)
        .ok_or("is a wildcard, loopback, multicast or broadcast address")
}

/// Whether a listener on `ip` is for that address alone. rdma_cm takes loopback for a wildcard.
fn can_listen(ip: IpAddr) -> bool {
    Address::new(ip, 0).is_unicast() && !ip.is_loopback()
}
