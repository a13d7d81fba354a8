// SPDX-License-Identifier: GPL-2.0

//! The connections and local addresses of one network namespace.

use super::{
    cause::Cause,
    connection::{
        Connection,
        Key,
        Route, //
    },
    local::{
        socket_address,
        LocalAddress, //
    },
    stats::Counter,
    Fabric,
    Ports, //
};
use crate::{
    proto::{
        address::{
            Address,
            Path, //
        },
        inbox::Inbox, //
    },
    sys::{
        clock,
        deferred::{
            Deferred,
            Reaper, //
        },
        lend::Loan,
        lock::{
            new_bh_lock,
            BhLock, //
        },
        net::Net,
        rdma::cm, //
    },
};
use core::net::Ipv4Addr;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode,
        RBTreeNodeReservation, //
    },
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc,
        Mutex,
        SetOnce, //
    },
};

const MAX_CONNECTIONS: usize = 8192;
/// Evicted connections whose place in their peer's sequence is remembered.
const MAX_REMEMBERED: usize = 65536;

#[derive(Default)]
struct Tables {
    connections: RBTree<Key, Arc<Connection>>,
    connection_count: usize,
    remembered: RBTree<Key, Inbox>,
    remembered_count: usize,
    addresses: RBTree<Address, Arc<LocalAddress>>,
}

#[pin_data]
pub(crate) struct Node {
    pub(super) net: Net,
    pub(super) ports: Arc<dyn Ports>,
    pub(super) fabric: Fabric,
    /// When a handshake last led to an open link.
    last_handshake: Atomic<u64>,
    /// Held while a queue pair is made.
    #[pin]
    pub(super) setup: Mutex<()>,
    #[pin]
    tables: BhLock<Tables>,
}

/// Stops a connection's owner when it is dropped, which sleeps.
struct Evicted(Arc<Connection>);

impl Drop for Evicted {
    fn drop(&mut self) {
        self.0.job.stop();
    }
}

impl Node {
    pub(super) fn new(net: Net, ports: Arc<dyn Ports>, fabric: Fabric) -> Result<Arc<Self>> {
        let node = pin_init!(Self {
            net,
            ports,
            fabric,
            last_handshake: Atomic::new(0),
            setup <- new_mutex!((), "rds setup"),
            tables <- new_bh_lock!(Tables::default(), c"rds node"),
        });
        Arc::pin_init(node, GFP_KERNEL)
    }

    pub(crate) fn net(&self) -> &Net {
        &self.net
    }

    pub(crate) fn reaper(&self) -> &Loan<Reaper> {
        &self.fabric.reaper
    }

    pub(super) fn note_handshake(&self) {
        self.last_handshake.store(clock::monotonic_ms(), Relaxed);
    }

    pub(super) fn last_handshake(&self) -> u64 {
        self.last_handshake.load(Relaxed)
    }

    /// Fails with `EADDRNOTAVAIL` unless a usable RDMA device serves `address` now.
    pub(crate) fn claim(&self, address: Address) -> Result<Arc<LocalAddress>> {
        let device =
            cm::device_of(&self.net, socket_address(&address, 0)).map_err(|error| match error {
                ENOMEM => ENOMEM,
                _ => EADDRNOTAVAIL,
            })?;
        self.fabric.adapters.limits(device).ok_or(EADDRNOTAVAIL)?;
        let local = self.local(address)?;
        local.set_device(device);
        Ok(local)
    }

    pub(super) fn find_local(&self, address: &Address) -> Option<Arc<LocalAddress>> {
        self.tables.lock().addresses.get(address).cloned()
    }

    fn local(&self, address: Address) -> Result<Arc<LocalAddress>> {
        if let Some(local) = self.find_local(&address) {
            return Ok(local);
        }
        let new = LocalAddress::new(address)?;
        let entry = RBTreeNode::new(address, new.clone(), GFP_KERNEL)?;
        let mut tables = self.tables.lock();
        if let Some(local) = tables.addresses.get(&address) {
            return Ok(local.clone());
        }
        tables.addresses.insert(entry);
        Ok(new)
    }

    /// The connection for `path`. Fails with `ENOSPC` if there are too many that are in use.
    pub(crate) fn route(this: &Arc<Self>, path: Path) -> Result<Route> {
        Self::connection(this, Key { path, twin: false })
    }

    pub(super) fn connection(this: &Arc<Self>, key: Key) -> Result<Route> {
        loop {
            if let Some(connection) = this.tables.lock().connections.get(&key) {
                return Ok(Route::new(connection));
            }
            let local = (!key.path.is_loopback()).then(|| this.local(key.path.local));
            let connection = Connection::new(this.clone(), key, local.transpose()?)?;
            let entry = RBTreeNode::new(key, connection.clone(), GFP_KERNEL)?;
            if let Some(route) = this.insert(entry, &connection) {
                return Ok(route);
            }
            this.evict_one()?;
        }
    }

    /// Returns `None` if the table is full.
    fn insert(
        &self,
        entry: RBTreeNode<Key, Arc<Connection>>,
        new: &Arc<Connection>,
    ) -> Option<Route> {
        let mut tables = self.tables.lock();
        if let Some(connection) = tables.connections.get(&new.key) {
            return Some(Route::new(connection));
        } else if tables.connection_count >= MAX_CONNECTIONS {
            return None;
        }
        if let Some(inbox) = tables.remembered.remove(&new.key) {
            tables.remembered_count -= 1;
            new.state.lock().session.inbox = inbox;
        }
        new.job.start(new.clone());
        tables.connections.insert(entry);
        tables.connection_count += 1;
        Some(Route::new(new))
    }

    /// Removes a connection that is down and has nothing queued. What it has received stays on
    /// record, since the peer may yet resend it.
    fn evict_one(&self) -> Result {
        let record = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let may_remember = self.tables.lock().remembered_count < MAX_REMEMBERED;
        let is_removable = |inbox: &Inbox| may_remember || *inbox == Inbox::default();
        let connection = self
            .connections(None)
            .find(|c| c.idle_inbox().is_some_and(|i| is_removable(&i)));
        let connection = connection.ok_or(ENOSPC)?;
        // The owner may be in rdma_cm, waiting for the very handler that this runs in.
        let evicted = Deferred::new(SetOnce::new(), self.reaper())?;

        let mut tables = self.tables.lock();
        let listed = tables.connections.get(&connection.key);
        let inbox = listed
            .filter(|listed| Arc::ptr_eq(listed, &connection))
            .and_then(|_| connection.idle_inbox());
        let Some(inbox) = inbox else {
            // It came to life meanwhile, or has gone already. The caller looks again.
            return Ok(());
        };
        connection.state.lock().closed = true;
        tables.connections.remove(&connection.key);
        tables.connection_count -= 1;
        if inbox != Inbox::default() {
            tables
                .remembered
                .insert(record.into_node(connection.key, inbox));
            tables.remembered_count += 1;
        }
        evicted.populate(Evicted(connection));
        Counter::ConnEvicted.count();
        Ok(())
    }

    /// The connections from `local`, or all of them. No lock is held between one and the next.
    pub(super) fn connections(
        &self,
        local: Option<Address>,
    ) -> impl Iterator<Item = Arc<Connection>> + '_ {
        let lowest = Address::new(Ipv4Addr::UNSPECIFIED.into(), 0);
        let path = Path {
            local: local.unwrap_or(lowest),
            peer: lowest,
            tos: 0,
        };
        // No peer has the unspecified address, so this comes before every real key.
        let mut last = Key { path, twin: false };
        core::iter::from_fn(move || {
            let tables = self.tables.lock();
            let cursor = tables.connections.cursor_lower_bound(&last)?;
            let (key, connection) = match cursor.current() {
                (key, _) if *key == last => cursor.peek_next()?,
                current => current,
            };
            last = *key;
            local
                .is_none_or(|local| local == key.path.local)
                .then(|| connection.clone())
        })
    }

    /// Drops the links whose path `chosen` picks. Their messages stay queued.
    pub(crate) fn reset(&self, chosen: impl Fn(&Path) -> bool) {
        for connection in self.connections(None) {
            if !connection.key.twin && chosen(&connection.key.path) {
                connection.fail(&mut connection.state.lock(), Cause::Reset);
            }
        }
    }

    /// Ends every connection, all at once. Nothing may add one from now on.
    pub(super) fn close(&self) {
        for connection in self.connections(None) {
            let mut state = connection.state.lock();
            state.closed = true;
            connection.fail(&mut state, Cause::Closed);
            connection.job.run_now();
        }
        self.connections(None)
            .for_each(|connection| connection.job.stop());
        let tables = core::mem::take(&mut *self.tables.lock());
        drop(tables);
    }
}
