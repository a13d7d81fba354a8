// SPDX-License-Identifier: GPL-2.0

//! Addresses, and what names a connection.

use core::{
    fmt,
    net::IpAddr, //
};

/// An IP address. IPv4 is never held in its mapped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub(crate) ip: IpAddr,
    /// The interface of a link-local address; 0 for any other.
    pub(crate) scope: u32,
}

impl Address {
    /// Keeps `scope` only where it has a meaning.
    pub(crate) fn new(ip: IpAddr, scope: u32) -> Self {
        let ip = ip.to_canonical();
        let scope = if is_link_local(ip) { scope } else { 0 };
        Self { ip, scope }
    }

    pub(crate) fn is_unicast(&self) -> bool {
        let broadcast = matches!(self.ip, IpAddr::V4(ip) if ip.is_broadcast());
        !(self.ip.is_unspecified() || self.ip.is_multicast() || broadcast)
    }

    pub(crate) fn lacks_scope(&self) -> bool {
        is_link_local(self.ip) && self.scope == 0
    }

    /// Whether the two are link-local on different links.
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        self.scope != 0 && other.scope != 0 && self.scope != other.scope
    }
}

fn is_link_local(ip: IpAddr) -> bool {
    matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local())
}

/// The unit of ordering: each path has one connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Path {
    pub(crate) local: Address,
    pub(crate) peer: Address,
    pub(crate) tos: u8,
}

impl Path {
    /// The InfiniBand service level, as the C module picks it.
    pub(crate) fn service_level(&self) -> u8 {
        self.tos & 0xf
    }

    /// Whether messages go through memory instead of a device.
    pub(crate) fn is_loopback(&self) -> bool {
        self.local.ip.is_loopback() || self.peer.ip.is_loopback()
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{},{},{}>", self.local.ip, self.peer.ip, self.tos)
    }
}
