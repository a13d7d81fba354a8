// SPDX-License-Identifier: GPL-2.0

//! Addresses, and what names a connection.

use super::Role;
use core::{
    fmt,
    net::{
        IpAddr,
        SocketAddr,
        SocketAddrV6, //
    }, //
};

/// An IP address. IPv4 is never held in its mapped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    /// The address itself.
    pub(crate) ip: IpAddr,
    /// The interface of a link-local address; 0 for any other.
    pub(crate) scope: u32,
}

impl Address {
    /// Keeps `scope` only where it has a meaning.
    #[inline(always)]
    pub(crate) fn new(ip: IpAddr, scope: u32) -> Self {
        let ip = ip.to_canonical();
        let scope = if is_link_local(ip) { scope } else { 0 };
        Self { ip, scope }
    }

    /// The socket address of its `port`.
    #[inline]
    pub(crate) fn with_port(&self, port: u16) -> SocketAddr {
        match self.ip {
            IpAddr::V4(ip) => (ip, port).into(),
            IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, self.scope).into(),
        }
    }

    /// Whether it names one host.
    pub(crate) fn is_unicast(&self) -> bool {
        let broadcast = matches!(self.ip, IpAddr::V4(ip) if ip.is_broadcast());
        !(self.ip.is_unspecified() || self.ip.is_multicast() || broadcast)
    }

    /// Whether it is link-local and does not say on which interface.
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

/// What carries the messages of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Transport {
    /// A queue pair.
    Rdma,
    /// TCP.
    Tcp,
    /// Memory, since the peer is in the same network namespace.
    Loopback,
}

/// What identifies a connection, which is the unit of ordering.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ConnectionKey {
    /// This end's address.
    pub(crate) local: Address,
    /// The other end's address.
    pub(crate) peer: Address,
    /// The type of service.
    pub(crate) tos: u8,
    /// The transport. Two addresses can have a connection over each.
    pub(crate) transport: Transport,
}

impl ConnectionKey {
    /// The InfiniBand service level, as the C module picks it.
    pub(crate) fn service_level(&self) -> u8 {
        self.tos & 0xf
    }

    /// Whether messages go through memory instead of a device.
    pub(crate) fn is_loopback(&self) -> bool {
        self.transport == Transport::Loopback
    }

    /// Whether either address is in 127/8 or is ::1, so that nothing else can carry its messages.
    pub(crate) fn has_loopback_address(&self) -> bool {
        self.local.ip.is_loopback() || self.peer.ip.is_loopback()
    }

    /// The role of the connection that takes a request for this key. An address that talks to
    /// itself needs both ends of a link, so it has a second connection that only accepts.
    pub(crate) fn role_of_listener(&self) -> Role {
        match self.local == self.peer {
            true => Role::Passive,
            false => Role::Active,
        }
    }
}

impl fmt::Display for ConnectionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "<{},{},{}>", self.local.ip, self.peer.ip, self.tos)
    }
}
