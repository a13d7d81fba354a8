// SPDX-License-Identifier: GPL-2.0

//! What has been set for the local addresses of a network namespace, and the paths to its peers.

use super::{
    super::{
        Connection,
        Host, //
    },
    Paths, //
};
use crate::{
    proto::{
        address::ConnectionKey,
        lifecycle::Origin,
        path::{
            Group,
            Joined,
            Path, //
        },
        wire::join::Join,
        Role, //
    },
    sys::{
        cleanup::Deferred,
        lock::{
            new_bh_lock,
            BhLock, //
        }, //
    }, //
};
use core::{
    mem,
    net::IpAddr, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc, //
};

/// The addresses of a namespace for which alternates can be set.
const MAX_GROUPS: usize = 256;

/// Ends the work of [`Paths`] when it is dropped, which sleeps.
struct Running(Arc<Paths>);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.close();
        self.0.work.stop();
    }
}

/// What the spinlock of a [`Directory`] guards.
#[derive(Default)]
struct Tables {
    /// By their first addresses. Each has more than that.
    groups: RBTree<IpAddr, Group>,
    /// By their first paths.
    peers: RBTree<Path, Deferred<Running>>,
    /// The same, by the tokens that their peers name them by.
    tokens: RBTree<u64, Arc<Paths>>,
    /// The namespace listens, and so may have paths.
    is_open: bool,
}

/// The groups and the paths of a network namespace.
///
/// Context: process, with no spinlock held; it may sleep.
#[pin_data]
pub(crate) struct Directory {
    /// The tables.
    #[pin]
    tables: BhLock<Tables>,
}

impl Directory {
    /// An empty one, which is closed.
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            tables <- new_bh_lock!(Tables::default(), c"rds directory"),
        })
    }

    /// Lets peers have paths.
    pub(crate) fn open(&self) {
        self.tables.lock().is_open = true;
    }

    /// Undoes that, and waits until no monitor is left. The groups stay. `host` is the namespace.
    pub(crate) fn close(&self, host: &dyn Host) {
        let mut tables = self.tables.lock();
        tables.is_open = false;
        let (peers, tokens) = (mem::take(&mut tables.peers), mem::take(&mut tables.tokens));
        drop(tables);
        tokens.values().for_each(|paths| paths.close());
        // Those that have left by themselves may be with the cleanup workqueue too.
        drop(peers);
        host.transports().cleanup().flush();
    }

    /// What is set for the local address `first`.
    pub(crate) fn group(&self, first: IpAddr) -> Option<Group> {
        self.tables.lock().groups.get(&first).copied()
    }

    /// Every group. No lock is held between one and the next.
    pub(crate) fn groups(&self) -> impl Iterator<Item = Group> + '_ {
        let mut last = None;
        core::iter::from_fn(move || {
            let tables = self.tables.lock();
            let (first, group) = tables
                .groups
                .iter()
                .find(|(first, _)| Some(**first) > last)?;
            last = Some(*first);
            Some(*group)
        })
    }

    /// Sets the `group` of a local address, or clears it. [`Self::announce`] has to follow.
    /// Fails with `ENOSPC` if there are too many.
    pub(crate) fn set_group(&self, group: Group) -> Result {
        let first = group.first();
        let node = group
            .is_set()
            .then(|| RBTreeNode::new(first, group, GFP_KERNEL));
        let (node, groups) = (node.transpose()?, &mut self.tables.lock().groups);
        let was_set = groups.remove(&first).is_some();
        match node {
            Some(_) if !was_set && groups.iter().count() == MAX_GROUPS => return Err(ENOSPC),
            Some(node) => _ = groups.insert(node),
            None => {}
        }
        Ok(())
    }

    /// Has the paths to every peer looked at, since groups, interfaces or devices have changed.
    pub(crate) fn announce(&self) {
        for paths in self.tables.lock().tokens.values() {
            paths.shared.lock().has_news = true;
            paths.wake();
        }
    }

    /// The paths of the connection of `key`, if it has several.
    pub(crate) fn paths(&self, key: &ConnectionKey) -> Option<Arc<Paths>> {
        Some(self.tables.lock().peers.get(&Path::of(key))?.0.clone())
    }

    /// Gives `connection` its paths, if its address has a group and its peer knows of such things.
    pub(crate) fn consider(&self, connection: &Connection) {
        let is_set =
            connection.role == Role::Active && self.group(connection.key.local.ip).is_some();
        if is_set && connection.lock().peer_has_paths() {
            // Without memory it has only its first, until it connects again or the peer asks.
            let _ = self.find_or_make(&connection.host, &connection.key);
        }
    }

    /// Finds the paths of the connection of `key`, or makes them.
    fn find_or_make(&self, host: &Arc<dyn Host>, key: &ConnectionKey) -> Result<Arc<Paths>> {
        let (first, transports) = (Path::of(key), host.transports());
        if let Some(paths) = self.paths(key) {
            return Ok(paths);
        } else if !Group::allows(first.local)
            || !Group::allows(first.peer)
            || transports.tcp().is_local(&key.peer)
        {
            return Err(EINVAL);
        }
        let paths = Paths::new(host.clone(), first)?;
        let running = Deferred::new(Running(paths.clone()), transports.cleanup())?;
        let by_path = RBTreeNode::new(first, running, GFP_KERNEL)?;
        let by_token = RBTreeNode::new(paths.token, paths.clone(), GFP_KERNEL)?;
        let mut tables = self.tables.lock();
        if let Some(running) = tables.peers.get(&first) {
            return Ok(running.0.clone());
        } else if !tables.is_open || tables.tokens.get(&paths.token).is_some() {
            return Err(EAGAIN);
        }
        tables.peers.insert(by_path);
        tables.tokens.insert(by_token);
        paths.work.start(paths.clone());
        paths.wake();
        Ok(paths)
    }

    /// Takes out `paths`, which are closed. Returns whether they were there.
    pub(super) fn remove(&self, paths: &Paths) -> bool {
        let mut tables = self.tables.lock();
        let was_listed = tables.tokens.remove(&paths.token).is_some();
        if was_listed {
            tables.peers.remove(&paths.first);
        }
        was_listed
    }

    /// Whether a request for `key` that has no proof may be the peer's.
    pub(crate) fn admits_plain(&self, key: &ConnectionKey) -> bool {
        self.paths(key).is_none_or(|paths| {
            let is_admitted = paths.with(None, |table| table.admits_plain());
            paths.wake();
            is_admitted
        })
    }

    /// Checks a `join` that has come by the path of `key`, from this `origin`, to `host`.
    pub(crate) fn admit(
        &self,
        host: &Arc<dyn Host>,
        key: &ConnectionKey,
        join: &Join,
        origin: Origin,
    ) -> Option<(Arc<Paths>, Joined)> {
        let paths = if join.is_plain() {
            // Only a peer that has a connection gets paths, so their number has the same limit.
            let mut is_known = false;
            host.for_each_beside(key, &mut |_| is_known = true);
            let is_sound = is_known && origin == Origin::Privileged;
            is_sound.then(|| self.find_or_make(host, key))?.ok()?
        } else {
            self.tables.lock().tokens.get(&join.token)?.clone()
        };
        let joined = paths.with(None, |table| table.admit(Path::of(key), join, origin));
        if join.is_plain() {
            paths.wake();
        }
        Some((paths, joined?))
    }
}
