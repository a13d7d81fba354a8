// SPDX-License-Identifier: GPL-2.0

//! The paths to a peer: which there are, how they fare, and which of them a connection takes.
//!
//! A connection has one link at a time, and changes its path by connecting again. So the rules of
//! reconnecting keep its messages in order and single, whatever is decided here. Each path has a
//! *monitor*, a connection of its own that carries only probes. Those also state the sender's
//! addresses.

mod group;
mod health;
mod keys;
mod placement;
mod table;

pub(crate) use group::{
    Endpoint,
    Group,
    MAX_ADDRESSES,
    MAX_PATHS, //
};
pub(crate) use health::{
    Health,
    State, //
};
pub(crate) use keys::Credentials;
pub(crate) use placement::{
    Activity,
    Placement,
    Survey, //
};
pub(crate) use table::{
    Dial,
    Joined,
    Motive,
    Table, //
};

use super::address::{
    Address,
    ConnectionKey,
    Transport, //
};
use core::{
    fmt,
    net::IpAddr, //
};

/// One way to a peer. Neither address is link-local.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Path {
    /// This end's address.
    pub(crate) local: IpAddr,
    /// The other end's.
    pub(crate) peer: IpAddr,
    /// What carries frames between them.
    pub(crate) transport: Transport,
}

impl Path {
    /// The path that `key` itself names, which is the first of that connection.
    pub(crate) fn of(key: &ConnectionKey) -> Self {
        Self {
            local: key.local.ip,
            peer: key.peer.ip,
            transport: key.transport,
        }
    }

    /// The key that names this path, with this `tos`.
    pub(crate) fn key(&self, tos: u8) -> ConnectionKey {
        ConnectionKey {
            local: Address::new(self.local, 0),
            peer: Address::new(self.peer, 0),
            tos,
            transport: self.transport,
        }
    }

    /// The same path as the peer sees it.
    pub(crate) fn reversed(&self) -> Self {
        Self {
            local: self.peer,
            peer: self.local,
            transport: self.transport,
        }
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let transport = match self.transport {
            Transport::Tcp => "tcp",
            Transport::Rdma | Transport::Loopback => "rdma",
        };
        write!(f, "<{},{},{transport}>", self.local, self.peer)
    }
}
