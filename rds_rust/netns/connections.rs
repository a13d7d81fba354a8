// SPDX-License-Identifier: GPL-2.0

//! The connections and the local addresses of a network namespace.

use crate::{
    connection::{
        Connection,
        Host,
        Route, //
    },
    proto::{
        address::{
            Address,
            ConnectionKey,
            Transport, //
        },
        handoff,
        session::ReceiveState,
        Role, //
    },
    session::congestion::LocalCongestion,
    stats::Counter,
    sys::{
        cleanup::Deferred,
        lock::{
            new_bh_lock,
            BhLock, //
        }, //
    },
    transport::Events, //
};
use core::net::Ipv4Addr;
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode,
        RBTreeNodeReservation, //
    },
    sync::{
        Arc,
        SetOnce, //
    }, //
};

/// The connections that a namespace has before any is evicted, and the most that an owner can make.
const MAX_CONNECTIONS: usize = 8192;
/// Those that an owner can make whatever the others have.
const GUARANTEED: usize = 2048;
/// The evicted connections whose receive sequence number is kept.
const MAX_EVICTED: usize = 65536;

/// An address that talks to itself has a connection in each role.
type Key = (ConnectionKey, Role);

/// For whom a connection was made. All share it from then on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    /// The user that has this id, and was the first to send on it.
    User(u32),
    /// The peers, all together, since each can have any number of addresses.
    Peers,
}

/// An entry of the table.
type Listed = (Arc<Connection>, Owner);

/// What the spinlock of [`Connections`] guards.
#[derive(Default)]
struct Tables {
    /// The connections, of which those from one local address are neighbours.
    connections: RBTree<Key, Listed>,
    /// How many there are.
    connection_count: usize,
    /// How many each owner has that has any.
    owned: RBTree<Owner, usize>,
    /// How far evicted connections had received, by which a retransmission is known for one.
    evicted: RBTree<Key, ReceiveState>,
    /// How many of those there are.
    evicted_count: usize,
    /// The congested ports of each local address that has had a socket or a connection.
    addresses: RBTree<Address, Arc<LocalCongestion>>,
}

impl Tables {
    /// How many connections have been made for `owner`.
    fn owned_by(&self, owner: Owner) -> usize {
        self.owned.get(&owner).copied().unwrap_or(0)
    }

    /// Whether `connection` is the one that is listed under its key.
    fn has(&self, connection: &Arc<Connection>) -> bool {
        let listed = self.connections.get(&key_of(connection));
        listed.is_some_and(|(listed, _)| Arc::ptr_eq(listed, connection))
    }

    /// Takes out a connection that is closed, and keeps its `sequence` in `record`. The caller has
    /// another reference to it.
    fn remove(
        &mut self,
        key: Key,
        sequence: ReceiveState,
        record: RBTreeNodeReservation<Key, ReceiveState>,
    ) {
        let Some((_, owner)) = self.connections.remove(&key) else {
            return;
        };
        self.connection_count -= 1;
        match self.owned.get_mut(&owner) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = self.owned.remove(&owner),
        }
        if sequence != ReceiveState::default() {
            self.evicted.insert(record.into_node(key, sequence));
            self.evicted_count += 1;
        }
    }
}

/// Stops an evicted connection's worker when it is dropped, which sleeps.
struct Evicted(Arc<Connection>);

impl Drop for Evicted {
    fn drop(&mut self) {
        self.0.stop();
    }
}

/// The table of connections.
///
/// Context: process; it may sleep. [`Self::iter`] and [`Self::publish_congestion`] do not, and may
/// also run in a bottom half.
#[pin_data]
pub(crate) struct Connections {
    /// The tables.
    #[pin]
    tables: BhLock<Tables>,
}

impl Connections {
    /// An empty table.
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            tables <- new_bh_lock!(Tables::default(), c"rds connections"),
        })
    }

    /// The congested ports of `address`, which start out clear.
    pub(super) fn local_congestion(&self, address: Address) -> Result<Arc<LocalCongestion>> {
        if let Some(local) = self.tables.lock().addresses.get(&address) {
            return Ok(local.clone());
        }
        let new = LocalCongestion::new()?;
        let entry = RBTreeNode::new(address, new.clone(), GFP_KERNEL)?;
        let mut tables = self.tables.lock();
        if let Some(local) = tables.addresses.get(&address) {
            return Ok(local.clone());
        }
        tables.addresses.insert(entry);
        Ok(new)
    }

    /// Has every connection from `address` tell its peer which local ports have changed.
    pub(super) fn publish_congestion(&self, address: &Address) {
        let local = self.tables.lock().addresses.get(address).cloned();
        if let Some(local) = local {
            handoff::publish(&*local, |changed| {
                self.iter(Some(*address))
                    .for_each(|connection| connection.ports_changed(changed));
            });
        }
    }

    /// The connection that sends on `key`, if there is one.
    pub(crate) fn get(&self, key: &ConnectionKey) -> Option<Arc<Connection>> {
        let tables = self.tables.lock();
        Some(tables.connections.get(&(*key, Role::Active))?.0.clone())
    }

    /// The connection on which messages for `key` arrive, if there is one.
    pub(crate) fn receiving(&self, key: &ConnectionKey) -> Option<Arc<Connection>> {
        let (tables, key) = (self.tables.lock(), (*key, key.role_of_listener()));
        Some(tables.connections.get(&key)?.0.clone())
    }

    /// Finds a connection of `host`, or makes it for `owner`. Fails with `ENOSPC` if the table is
    /// full, none can be evicted, and the owner has had its share.
    pub(super) fn route(
        &self,
        host: Arc<dyn Host>,
        key: ConnectionKey,
        role: Role,
        owner: Owner,
    ) -> Result<Route> {
        let mut has_evicted = false;
        loop {
            if let Some((connection, _)) = self.tables.lock().connections.get(&(key, role)) {
                return Ok(Route::new(connection));
            }
            let local = (!key.is_loopback()).then(|| self.local_congestion(key.local));
            let connection = Connection::new(host.clone(), key, role, local.transpose()?)?;
            if let Some(route) = self.insert(&connection, owner, has_evicted)? {
                return Ok(route);
            }
            has_evicted = self.evict_one(&*host)?;
        }
    }

    /// Lists `new`, unless another task was quicker. Returns `None` if one has to be evicted first.
    fn insert(
        &self,
        new: &Arc<Connection>,
        owner: Owner,
        has_evicted: bool,
    ) -> Result<Option<Route>> {
        let key = key_of(new);
        let entry = RBTreeNode::new(key, (new.clone(), owner), GFP_KERNEL_ACCOUNT)?;
        let sum = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let mut tables = self.tables.lock();
        if let Some((connection, _)) = tables.connections.get(&key) {
            return Ok(Some(Route::new(connection)));
        }
        let owned = tables.owned_by(owner);
        let limit = match tables.connection_count < MAX_CONNECTIONS || has_evicted {
            true => MAX_CONNECTIONS,
            false => GUARANTEED,
        };
        if owned >= limit {
            return Ok(None);
        }
        let sequence = tables.evicted.remove(&key);
        tables.evicted_count -= usize::from(sequence.is_some());
        Connection::start(new, sequence);
        tables.connections.insert(entry);
        tables.connection_count += 1;
        tables.owned.insert(sum.into_node(owner, owned + 1));
        Ok(Some(Route::new(new)))
    }

    /// Removes a connection that is down and has nothing queued. Its receive sequence number is
    /// kept, since the peer may yet retransmit. Returns whether it did.
    fn evict_one(&self, host: &dyn Host) -> Result<bool> {
        let record = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let has_room = self.tables.lock().evicted_count < MAX_EVICTED;
        let can_go = |sequence| has_room || sequence == ReceiveState::default();
        let connection = self
            .iter(None)
            .find(|connection| connection.unused().is_some_and(can_go));
        let connection = connection.ok_or(ENOSPC)?;
        // The worker may be in a transport, waiting for the very handler that this runs in.
        let evicted = Deferred::new(SetOnce::new(), host.transports().cleanup())?;

        let (key, mut tables) = (key_of(&connection), self.tables.lock());
        let unused = tables
            .has(&connection)
            .then(|| connection.close_if_unused());
        let Some(sequence) = unused.flatten() else {
            // It came to life meanwhile, or has gone already. The caller looks again.
            return Ok(false);
        };
        tables.remove(key, sequence, record);
        evicted.populate(Evicted(connection));
        host.transports().counters().count(Counter::ConnEvicted);
        Ok(true)
    }

    /// Removes a connection for an administrator, as [`Connection::give_up`] allows. Its peer may be
    /// back after all, so the receive sequence number is kept as for one that is evicted.
    pub(crate) fn remove(&self, connection: &Arc<Connection>) -> Result {
        let record = RBTreeNodeReservation::new(GFP_KERNEL)?;
        // It stays listed until it is empty. A socket's backlog must not be in two connections.
        let sequence = Connection::give_up(connection)?;
        self.tables
            .lock()
            .remove(key_of(connection), sequence, record);
        connection.stop();
        connection.counters().count(Counter::ConnRemoved);
        Ok(())
    }

    /// The connections from `local`, or all of them. No lock is held between one and the next.
    pub(crate) fn iter(
        &self,
        local: Option<Address>,
    ) -> impl Iterator<Item = Arc<Connection>> + '_ {
        let lowest = Address::new(Ipv4Addr::UNSPECIFIED.into(), 0);
        let first = ConnectionKey {
            local: local.unwrap_or(lowest),
            peer: lowest,
            tos: 0,
            transport: Transport::Rdma,
        };
        self.iter_from(first)
            .take_while(move |one| local.is_none_or(|local| local == one.key().local))
    }

    /// Those that have the addresses and the transport of `key`, whatever their TOS.
    pub(super) fn beside(&self, key: ConnectionKey) -> impl Iterator<Item = Arc<Connection>> + '_ {
        self.iter_from(ConnectionKey { tos: 0, ..key })
            .take_while(move |one| (one.key().local, one.key().peer) == (key.local, key.peer))
            .filter(move |one| one.key().transport == key.transport)
    }

    /// Those from the key `first` on.
    fn iter_from(&self, first: ConnectionKey) -> impl Iterator<Item = Arc<Connection>> + '_ {
        let mut last = None;
        core::iter::from_fn(move || {
            let tables = self.tables.lock();
            let cursor = tables
                .connections
                .cursor_lower_bound(&last.unwrap_or((first, Role::Active)))?;
            let (key, connection) = match cursor.current() {
                (key, _) if Some(*key) == last => cursor.peek_next()?,
                current => current,
            };
            last = Some(*key);
            Some(connection.0.clone())
        })
    }

    /// The connections that users know of, which leaves out the accepting ends of local ones.
    pub(crate) fn active(&self) -> impl Iterator<Item = Arc<Connection>> + '_ {
        self.iter(None)
            .filter(|connection| connection.role() == Role::Active)
    }

    /// Ends every link, all at once, and waits for that. Nothing may add a connection meanwhile.
    pub(super) fn suspend(&self) {
        self.iter(None).for_each(|connection| connection.suspend());
        self.iter(None)
            .for_each(|connection| Connection::await_suspension(&connection));
    }

    /// Undoes [`Self::suspend`].
    pub(super) fn resume(&self) {
        self.iter(None).for_each(|connection| connection.resume());
    }

    /// Ends every connection, all at once, and waits for that. Nothing may add one from now on.
    pub(super) fn close(&self) {
        self.iter(None).for_each(|connection| connection.close());
        self.iter(None).for_each(|connection| connection.stop());
        let tables = core::mem::take(&mut *self.tables.lock());
        drop(tables);
    }
}

/// Where a connection is listed.
fn key_of(connection: &Connection) -> Key {
    (*connection.key(), connection.role())
}
