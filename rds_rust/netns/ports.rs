// SPDX-License-Identifier: GPL-2.0

//! The sockets of a network namespace, and the ports that they are bound to.

use super::Member;
use crate::{
    proto::address::Address,
    sys::{
        self,
        lock::{
            new_bh_lock,
            BhLock, //
        }, //
    }, //
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode,
        RBTreeNodeReservation, //
    },
    sync::{
        Arc,
        Mutex, //
    }, //
};

/// Port 0 is for pings, and port 1 is reserved.
const FIRST_PORT: u16 = 2;

/// An address and a port.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Name {
    /// The port. It comes first, because it is the cheaper to compare.
    pub(crate) port: u16,
    /// The address.
    pub(crate) address: Address,
}

/// Sockets by their [`id`].
type SocketSet<S> = RBTree<usize, Arc<S>>;

/// Tells a socket from every other.
fn id<S>(socket: &S) -> usize {
    core::ptr::from_ref(socket).addr()
}

/// The tables that refer to the sockets of one namespace.
///
/// Context: process, unless a method says more; it may sleep.
#[pin_data]
pub(crate) struct Sockets<S> {
    /// The bound ones.
    #[pin]
    bound: BhLock<RBTree<Name, Arc<S>>>,
    /// Those that have ever met a congested port.
    #[pin]
    watchers: BhLock<SocketSet<S>>,
    /// All of them.
    #[pin]
    all: Mutex<SocketSet<S>>,
}

impl<S: Member> Sockets<S> {
    /// Empty tables.
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            bound <- new_bh_lock!(RBTree::new(), c"rds ports"),
            watchers <- new_bh_lock!(RBTree::new(), c"rds watchers"),
            all <- new_mutex!(RBTree::new(), "rds sockets"),
        })
    }

    /// Lists a new socket.
    pub(super) fn insert(&self, socket: &Arc<S>) -> Result {
        self.all
            .lock()
            .try_create_and_insert(id(&**socket), socket.clone(), GFP_KERNEL_ACCOUNT)?;
        Ok(())
    }

    /// Removes a socket, which is bound to `name` if to anything, from every table.
    pub(crate) fn remove(&self, socket: &S, name: Option<&Name>) {
        if let Some(name) = name {
            self.bound.lock().remove(name);
        }
        self.watchers.lock().remove(&id(socket));
        self.all.lock().remove(&id(socket));
    }

    /// Visits every socket, under a mutex.
    pub(crate) fn for_each(&self, visit: impl FnMut(&Arc<S>)) {
        self.all.lock().values().for_each(visit);
    }

    /// Gives `socket` the port of `name`, or a random free one for port 0. `bound` is called with
    /// the name, under a spinlock, before any message can arrive.
    pub(crate) fn bind(&self, socket: &Arc<S>, name: Name, bound: impl FnOnce(Name)) -> Result {
        let entry = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let (first, count) = match name.port {
            0 => (sys::random() as u16, usize::from(u16::MAX) + 1),
            port => (port, 1),
        };
        let candidates = (0..count).map(|step| first.wrapping_add(step as u16));
        for port in candidates.filter(|&port| port >= FIRST_PORT) {
            let (name, mut ports) = (Name { port, ..name }, self.bound.lock());
            if ports.get(&name).is_none() {
                bound(name);
                ports.insert(entry.into_node(name, socket.clone()));
                return Ok(());
            }
        }
        Err(EADDRINUSE)
    }

    /// The socket that is bound to `name`.
    ///
    /// Context: process or bottom half.
    #[inline]
    pub(super) fn find(&self, name: &Name) -> Option<Arc<S>> {
        self.bound.lock().get(name).cloned()
    }

    /// Has `socket` told of ports that clear, from now on.
    pub(crate) fn watch(&self, socket: &Arc<S>) -> Result {
        let id = id(&**socket);
        if self.watchers.lock().get(&id).is_none() {
            let entry = RBTreeNode::new(id, socket.clone(), GFP_KERNEL_ACCOUNT)?;
            self.watchers.lock().insert(entry);
        }
        Ok(())
    }

    /// Tells the watchers that a port has cleared for each of these `bits`.
    ///
    /// Context: process or bottom half.
    pub(super) fn ports_cleared(&self, bits: u64) {
        self.watchers
            .lock()
            .values()
            .for_each(|socket| socket.ports_cleared(bits));
    }
}
