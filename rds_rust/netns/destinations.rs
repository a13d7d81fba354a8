// SPDX-License-Identifier: GPL-2.0

//! The peers that one socket sends to, each with what it has queued there.

use crate::{
    connection::Connection,
    proto::address::{
        Address,
        ConnectionKey, //
    },
    session::backlog::{
        Backlog,
        Sender, //
    },
    sys::bytes::Appender, //
};
use core::net::IpAddr;
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc, //
};

/// Up to this many are kept though they are empty, so that a server seldom has to make one.
const KEPT: usize = 1024;

/// What a socket keeps for one peer.
pub(crate) struct Destination {
    /// Its messages there.
    pub(crate) backlog: Arc<Backlog>,
    /// The connection when it last looked. That is not kept from being evicted.
    pub(crate) connection: Option<Arc<Connection>>,
    /// The block that the next message goes into. One peer acknowledges them in order, so a dead
    /// peer's messages keep no block of another's.
    pub(crate) block: Option<Appender>,
}

/// An address as numbers, of which the first nearly always decides a comparison.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AddressKey(u64, u64, u64);

impl From<&Address> for AddressKey {
    #[inline(always)]
    fn from(peer: &Address) -> Self {
        match peer.ip {
            // No scope has this value.
            IpAddr::V4(ip) => Self(u32::from_ne_bytes(ip.octets()).into(), 0, u64::MAX),
            IpAddr::V6(ip) => {
                let bits = ip.to_bits();
                Self(bits as u64, (bits >> 64) as u64, peer.scope.into())
            }
        }
    }
}

/// A socket's destinations. It has one local address and one TOS, so the peer tells them apart.
///
/// Context: process; it may sleep. After [`Self::close`] it can also be dropped in a bottom half.
#[derive(Default)]
pub(crate) struct Destinations {
    /// The destinations.
    by_peer: RBTree<AddressKey, Destination>,
    /// How many of them were left when the empty ones were last removed.
    left: usize,
    /// How many have been made since.
    made: usize,
}

impl Destinations {
    /// Whether the socket has never had one.
    pub(crate) fn is_empty(&self) -> bool {
        self.by_peer.is_empty()
    }

    /// That of `peer`, if there is one.
    #[inline(always)]
    pub(crate) fn get(&mut self, peer: impl Into<AddressKey>) -> Option<&mut Destination> {
        self.by_peer.get_mut(&peer.into())
    }

    /// Makes sure that there is one for `connection`, and that it leads there.
    pub(crate) fn add(
        &mut self,
        connection: Arc<Connection>,
        sender: impl FnOnce() -> Arc<dyn Sender>,
    ) -> Result {
        let key: ConnectionKey = *connection.key();
        if let Some(known) = self.get(&key.peer) {
            known.connection = Some(connection);
            return Ok(());
        }
        let destination = Destination {
            backlog: Backlog::new(sender(), key)?,
            connection: Some(connection),
            block: None,
        };
        let node = RBTreeNode::new(AddressKey::from(&key.peer), destination, GFP_KERNEL_ACCOUNT)?;
        if self.made > self.left.max(KEPT) {
            self.remove_empty();
        }
        self.by_peer.insert(node);
        self.made += 1;
        Ok(())
    }

    /// Those that have messages.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &Destination> {
        self.by_peer.values().filter(|one| has_messages(one))
    }

    /// All of them.
    pub(crate) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Destination> {
        self.by_peer.values_mut()
    }

    /// Keeps only the backlogs that have messages, since the socket sends no more.
    pub(super) fn close(&mut self) {
        self.remove_empty();
        for destination in self.iter_mut() {
            (destination.connection, destination.block) = (None, None);
        }
    }

    /// Frees those that have no messages.
    fn remove_empty(&mut self) {
        (self.left, self.made) = (0, 0);
        let mut next = self.by_peer.cursor_front_mut();
        while let Some(cursor) = next {
            next = match has_messages(cursor.current().1) {
                true => {
                    self.left += 1;
                    cursor.move_next()
                }
                false => cursor.remove_current().0,
            };
        }
    }
}

/// Whether the backlog of `destination` is not empty.
fn has_messages(destination: &Destination) -> bool {
    destination.backlog.usage().messages > 0
}
