// SPDX-License-Identifier: GPL-2.0

//! The sockets of a network namespace, and the ports that they are bound to.

use super::{
    AddressKey,
    Member, //
};
use crate::{
    proto::{
        address::Address,
        congestion::bit_of, //
    },
    sys::{
        self,
        compat::EADDRINUSE,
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
/// The tables that bound sockets are spread over, so that links seldom meet at one's lock.
const BUCKETS: usize = 256;

/// An address and a port.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Name {
    /// The port.
    pub(crate) port: u16,
    /// The address.
    pub(crate) address: Address,
}

impl Name {
    /// What a [`Bucket`] knows it by.
    #[inline(always)]
    fn key(&self) -> (u16, AddressKey) {
        (self.port, (&self.address).into())
    }
}

/// Bound sockets by their names.
type Bucket<S> = RBTree<(u16, AddressKey), Arc<S>>;

/// Sockets by their [`id`].
type SocketSet<S> = RBTree<usize, Arc<S>>;

/// Tells a socket from every other.
fn id<S>(socket: &S) -> usize {
    core::ptr::from_ref(socket).addr()
}

/// The classes of ports that have these `bits`.
fn classes(mut bits: u64) -> impl Iterator<Item = u16> {
    core::iter::from_fn(move || {
        let class = (bits != 0).then(|| bits.trailing_zeros() as u16)?;
        bits &= bits - 1;
        Some(class)
    })
}

/// The tables that refer to the sockets of one namespace.
///
/// Context: process, unless a method says more; it may sleep.
#[pin_data]
pub(crate) struct Sockets<S> {
    /// The bound ones, by their port numbers modulo [`BUCKETS`].
    #[pin]
    bound: [BhLock<Bucket<S>>; BUCKETS],
    /// For each port number modulo 64, those that wait for such a port to clear.
    #[pin]
    watchers: BhLock<[SocketSet<S>; 64]>,
    /// All of them, by their cookies.
    #[pin]
    all: Mutex<RBTree<u64, Arc<S>>>,
}

impl<S: Member> Sockets<S> {
    /// Empty tables.
    pub(super) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            bound <- pin_init::pin_init_array_from_fn(|_| new_bh_lock!(RBTree::new(), c"rds ports")),
            watchers <- new_bh_lock!(core::array::from_fn(|_| RBTree::new()), c"rds watchers"),
            all <- new_mutex!(RBTree::new(), "rds sockets"),
        })
    }

    /// The table that has `port`.
    #[inline(always)]
    #[expect(clippy::indexing_slicing, reason = "the remainder is in range")]
    fn bucket(&self, port: u16) -> &BhLock<Bucket<S>> {
        &self.bound[usize::from(port) % BUCKETS]
    }

    /// Lists a new socket.
    pub(super) fn insert(&self, socket: &Arc<S>) -> Result {
        self.all.lock().try_create_and_insert(
            socket.cookie(),
            socket.clone(),
            GFP_KERNEL_ACCOUNT,
        )?;
        Ok(())
    }

    /// Removes a socket from every table. It is bound to `name` if to anything, and has at most
    /// `watched` the classes with these bits.
    pub(crate) fn remove(&self, socket: &S, name: Option<&Name>, watched: u64) {
        if let Some(name) = name {
            self.unbind(socket, name);
        }
        for class in classes(watched) {
            self.with_watchers(class, |watchers| watchers.remove(&id(socket)));
        }
        self.all.lock().remove(&socket.cookie());
    }

    /// Frees the port of `name`, if `socket` still has it.
    pub(crate) fn unbind(&self, socket: &S, name: &Name) {
        let mut ports = self.bucket(name.port).lock();
        if ports
            .get(&name.key())
            .is_some_and(|holder| id(&**holder) == id(socket))
        {
            ports.remove(&name.key());
        }
    }

    /// The socket that has the lowest cookie from `cookie` on.
    pub(crate) fn first_from(&self, cookie: u64) -> Option<Arc<S>> {
        let all = self.all.lock();
        Some(all.cursor_lower_bound(&cookie)?.current().1.clone())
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
            let (name, mut ports) = (Name { port, ..name }, self.bucket(port).lock());
            if ports.get(&name.key()).is_none() {
                bound(name);
                ports.insert(entry.into_node(name.key(), socket.clone()));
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
        self.bucket(name.port).lock().get(&name.key()).cloned()
    }

    /// Calls `f` with the sockets that watch the class of `port`, under a spinlock.
    fn with_watchers<R>(&self, port: u16, f: impl FnOnce(&mut SocketSet<S>) -> R) -> Option<R> {
        self.watchers.lock().get_mut(usize::from(port % 64)).map(f)
    }

    /// Has `socket` told, once, when a port in the class of `port` next clears.
    pub(crate) fn watch(&self, socket: &Arc<S>, port: u16) -> Result {
        let id = id(&**socket);
        if self.with_watchers(port, |watchers| watchers.get(&id).is_none()) == Some(true) {
            let entry = RBTreeNode::new(id, socket.clone(), GFP_KERNEL_ACCOUNT)?;
            self.with_watchers(port, |watchers| watchers.insert(entry));
        }
        Ok(())
    }

    /// Tells those that watch the classes with these `bits` that a port has cleared in each.
    ///
    /// Context: process or bottom half, with no spinlock held.
    pub(super) fn ports_cleared(&self, bits: u64) {
        for class in classes(bits) {
            for socket in self
                .with_watchers(class, core::mem::take)
                .iter()
                .flat_map(RBTree::values)
            {
                socket.ports_cleared(bit_of(class));
            }
        }
    }
}
