// SPDX-License-Identifier: GPL-2.0

//! The sockets and ports of each network namespace.
//!
//! A listener keeps its namespace alive. So any namespace but the initial one has a node only while
//! it has sockets, and for a moment after.

use super::{
    Name,
    Socket, //
};
use crate::{
    proto::address::Address,
    sys::{
        self,
        clock,
        job::{
            Job,
            Run, //
        },
        lock::{
            new_bh_lock,
            BhLock, //
        },
        net::Net,
        report::{
            Report,
            Show, //
        }, //
    },
    transport::{
        Fabric,
        Listening,
        Node,
        Ports,
        Receiver, //
    },
};
use core::ops::Deref;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode,
        RBTreeNodeReservation, //
    },
    seq_file::SeqFile,
    seq_print,
    sync::{
        Arc,
        Mutex, //
    },
};

/// Milliseconds for which a node outlives its last socket, whose last messages may still be leaving.
const AFTERLIFE: u64 = 1000;
/// Port 0 is for pings, and port 1 is reserved.
const FIRST_PORT: u16 = 2;

type Sockets = RBTree<usize, Arc<Socket>>;

#[pin_data]
pub(super) struct Namespace {
    #[pin]
    ports: BhLock<RBTree<Name, Arc<Socket>>>,
    /// The sockets that have ever met a congested port.
    #[pin]
    watchers: BhLock<Sockets>,
    #[pin]
    sockets: Mutex<Sockets>,
}

impl Namespace {
    pub(super) fn list(&self, socket: &Arc<Socket>) -> Result {
        let mut sockets = self.sockets.lock();
        sockets.try_create_and_insert(socket.id(), socket.clone(), GFP_KERNEL_ACCOUNT)?;
        Ok(())
    }

    /// Removes a socket from every table.
    pub(super) fn unlist(&self, socket: &Socket) {
        if let Ok(binding) = socket.bound() {
            self.ports.lock().remove(&binding.name);
        }
        self.watchers.lock().remove(&socket.id());
        self.sockets.lock().remove(&socket.id());
    }

    pub(super) fn for_each_socket(&self, visit: impl FnMut(&Arc<Socket>)) {
        self.sockets.lock().values().for_each(visit);
    }

    /// Gives `socket` the port of `name`, or a random free one for port 0. `bound` is called with
    /// the name before any message can arrive.
    pub(super) fn bind(
        &self,
        socket: &Arc<Socket>,
        name: Name,
        bound: impl FnOnce(Name),
    ) -> Result {
        let entry = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let (first, count) = match name.port {
            0 => (sys::random() as u16, usize::from(u16::MAX) + 1),
            port => (port, 1),
        };
        let candidates = (0..count).map(|step| first.wrapping_add(step as u16));
        for port in candidates.filter(|&port| port >= FIRST_PORT) {
            let (name, mut ports) = (Name { port, ..name }, self.ports.lock());
            if ports.get(&name).is_none() {
                bound(name);
                ports.insert(entry.into_node(name, socket.clone()));
                return Ok(());
            }
        }
        Err(EADDRINUSE)
    }

    /// Has `socket` told of ports that clear, from now on.
    pub(super) fn watch(&self, socket: &Arc<Socket>) -> Result {
        if self.watchers.lock().get(&socket.id()).is_none() {
            let entry = RBTreeNode::new(socket.id(), socket.clone(), GFP_KERNEL_ACCOUNT)?;
            self.watchers.lock().insert(entry);
        }
        Ok(())
    }
}

impl Ports for Namespace {
    #[inline]
    fn find(&self, &address: &Address, port: u16) -> Option<Arc<dyn Receiver>> {
        let socket = self.ports.lock().get(&Name { port, address })?.clone();
        Some(socket)
    }

    fn cleared(&self, bits: u64) {
        self.watchers
            .lock()
            .values()
            .for_each(|socket| socket.ports_cleared(bits));
    }
}

struct Entry {
    namespace: Arc<Namespace>,
    listening: Listening,
    sockets: usize,
    /// When the last socket was closed.
    idle_since: u64,
}

#[pin_data]
pub(crate) struct Namespaces {
    fabric: Fabric,
    #[pin]
    table: Mutex<RBTree<usize, Entry>>,
    /// Ends the nodes that have no sockets.
    #[pin]
    sweeper: Job<Self>,
}

impl Namespaces {
    pub(super) fn join(this: Arc<Self>, net: Net) -> Result<Membership> {
        let (id, mut table) = (net.id(), this.table.lock());
        if table.get(&id).is_none() {
            table.try_create_and_insert(id, this.new_entry(net)?, GFP_KERNEL)?;
        }
        let entry = table.get_mut(&id).ok_or(ENOENT)?;
        entry.sockets += 1;
        let (namespace, node) = (entry.namespace.clone(), entry.listening.node().clone());
        drop(table);
        Ok(Membership {
            namespaces: this,
            namespace,
            node,
        })
    }

    fn new_entry(&self, net: Net) -> Result<Entry> {
        let namespace = pin_init!(Namespace {
            ports <- new_bh_lock!(RBTree::new(), c"rds ports"),
            watchers <- new_bh_lock!(RBTree::new(), c"rds watchers"),
            sockets <- new_mutex!(RBTree::new(), "rds sockets"),
        });
        let namespace = Arc::pin_init(namespace, GFP_KERNEL)?;
        Ok(Entry {
            listening: Listening::new(net, namespace.clone(), self.fabric.clone())?,
            namespace,
            sockets: 0,
            idle_since: 0,
        })
    }
}

impl Run for Namespaces {
    fn run(this: &Arc<Self>) {
        let now = clock::monotonic_ms();
        // A node ends under the lock, so that its successor finds the listening ports free.
        let mut table = this.table.lock();
        let mut next = table.cursor_front_mut();
        while let Some(cursor) = next {
            let (_, entry) = cursor.current();
            let is_unused = entry.sockets == 0;
            let is_old = now.saturating_sub(entry.idle_since) >= AFTERLIFE;
            if is_unused && !is_old {
                this.sweeper.run_after(AFTERLIFE);
            }
            next = match is_unused && is_old {
                true => cursor.remove_current().0,
                false => cursor.move_next(),
            };
        }
    }
}

impl Show for Namespaces {
    fn show(&self, file: &SeqFile) {
        for entry in self.table.lock().values() {
            let node = entry.listening.node();
            seq_print!(file, "net:[{}]\n", node.net().inode());
            entry.namespace.for_each_socket(|socket| {
                if socket.is_congested() {
                    seq_print!(file, "socket:[{}] congested\n", socket.sock.inode());
                }
            });
            node.report(file);
        }
    }
}

/// A socket's place in its namespace, which is counted until [`Self::leave`].
#[derive(Clone)]
pub(super) struct Membership {
    namespaces: Arc<Namespaces>,
    namespace: Arc<Namespace>,
    node: Arc<Node>,
}

impl Membership {
    pub(super) fn node(&self) -> &Arc<Node> {
        &self.node
    }

    pub(super) fn leave(&self) {
        if let Some(entry) = self.namespaces.table.lock().get_mut(&self.node.net().id()) {
            entry.sockets -= 1;
            if entry.sockets == 0 {
                entry.idle_since = clock::monotonic_ms();
                self.namespaces.sweeper.run_after(AFTERLIFE);
            }
        }
    }
}

impl Deref for Membership {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

/// Keeps the initial namespace in service. Dropping it, once no socket is left, ends every node.
pub(crate) struct Service {
    namespaces: Arc<Namespaces>,
    _report: Report<Namespaces>,
}

impl Service {
    pub(crate) fn start(fabric: Fabric) -> Result<Self> {
        let namespaces = pin_init!(Namespaces {
            fabric,
            table <- new_mutex!(RBTree::new(), "rds namespaces"),
            sweeper <- Job::new(kernel::static_lock_class!()),
        });
        let namespaces = Arc::pin_init(namespaces, GFP_KERNEL)?;
        let service = Self {
            _report: Report::new(c"connections", namespaces.clone())?,
            namespaces,
        };
        service.namespaces.sweeper.start(service.namespaces());
        // This member never leaves, so the node answers pings and takes requests at all times.
        Namespaces::join(service.namespaces(), Net::initial())?;
        Ok(service)
    }

    pub(crate) fn namespaces(&self) -> Arc<Namespaces> {
        self.namespaces.clone()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.namespaces.sweeper.stop();
        *self.namespaces.table.lock() = RBTree::new();
    }
}
