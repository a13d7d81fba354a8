// SPDX-License-Identifier: GPL-2.0

//! What the regions of one network namespace allow, by which its links answer cookie checks.
//! They also find there a region that a peer says it has used.

use super::{
    aliases::{
        Alias,
        Order, //
    },
    devices::Devices,
    Resources, //
};
use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey, //
        },
        control::Cookie,
        path::MAX_ADDRESSES,
        rdma::Verdict,
        region::{
            touched_key,
            AccessKind,
            AtomicOwner,
            Permission, //
        },
        wire::native::Check, //
    },
    stats::Counters,
    sys::{
        cleanup::{
            CleanupQueue,
            Deferred, //
        },
        counted::CountedRef,
        lock::{
            new_bh_lock,
            BhLock, //
        },
        rdma::{
            device::DeviceId,
            domain::Domain,
            memory::Region, //
        }, //
    },
    time, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc, //
};

/// The key in a region's cookie, and its device, which is `None` only in a search.
pub(super) type Key = (u32, Option<DeviceId>);

/// A region's aliases.
pub(super) type Aliases = [Option<Deferred<Alias>>; MAX_ADDRESSES - 1];

/// One region. No reference is taken from here, so that the owner's is the last.
struct Entry {
    /// The region.
    region: Deferred<Region>,
    /// What peers know it by.
    cookie: Cookie,
    /// Its length.
    len: u64,
    /// The address of its socket, whose connections reach it by any device.
    address: Address,
    /// How they do that.
    aliases: Aliases,
    /// The device that takes its atomics.
    atomics: AtomicOwner<DeviceId, ConnectionKey>,
}

impl Entry {
    /// Its registration on `device`.
    fn on(&self, device: DeviceId) -> Option<&Deferred<Region>> {
        let aliases = self.aliases.iter().flatten().map(|alias| alias.region());
        Iterator::chain(core::iter::once(&self.region), aliases)
            .find(|region| region.domain().id() == device)
    }
}

/// The regions that peers can use.
///
/// Context: process or bottom half, under any spinlock.
#[pin_data]
pub(super) struct Permissions {
    /// Tells of the removal of an alias's device.
    pub(super) devices: Arc<Devices>,
    /// Where aliases are dropped.
    pub(super) cleanup: CountedRef<CleanupQueue>,
    /// Those of the namespace.
    pub(super) counters: Counters,
    /// The regions.
    #[pin]
    table: BhLock<RBTree<Key, Entry>>,
}

/// Keeps a region among the [`Permissions`] until it is dropped.
pub(super) struct Listing {
    /// Where it is listed.
    permissions: Arc<Permissions>,
    /// Under what, while it is.
    key: Option<Key>,
}

impl Permissions {
    /// Makes an empty table.
    ///
    /// Context: process; it sleeps.
    pub(super) fn new(resources: &Resources, counters: Counters) -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            devices: resources.devices.clone(),
            cleanup: resources.cleanup.clone(),
            counters,
            table <- new_bh_lock!(RBTree::new(), c"rds permissions"),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Lists a region of `len` bytes, which a socket at `address` offers as `cookie`. Fails with
    /// `EAGAIN` if that is indirect, and has by chance the key of another.
    ///
    /// Context: process; it sleeps.
    pub(super) fn list(
        this: &Arc<Self>,
        region: &Deferred<Region>,
        len: u64,
        address: Address,
        cookie: Cookie,
    ) -> Result<Listing> {
        let key = (cookie.key(), Some(region.domain().id()));
        let entry = Entry {
            region: region.clone(),
            cookie,
            len,
            address,
            aliases: Aliases::default(),
            atomics: AtomicOwner::default(),
        };
        let node = RBTreeNode::new(key, entry, GFP_KERNEL_ACCOUNT)?;
        let mut table = this.table.lock();
        let next = table.cursor_lower_bound(&(key.0, None));
        let is_taken = next.is_some_and(|next| {
            let ((other_key, _), other) = next.current();
            *other_key == key.0 && (cookie.is_indirect() || other.cookie.is_indirect())
        });
        if is_taken {
            return Err(EAGAIN);
        }
        table.insert(node);
        let permissions = this.clone();
        Ok(Listing {
            permissions,
            key: Some(key),
        })
    }

    /// The verdict on a `check` that has come over a link of `connection` in `domain`. Fails with
    /// the order for an alias if that is needed first.
    pub(super) fn judge(
        this: &Arc<Self>,
        domain: &CountedRef<Domain>,
        connection: &ConnectionKey,
        check: &Check,
    ) -> Result<Verdict, Order> {
        let (access, device, mut table) = (&check.access, domain.id(), this.table.lock());
        // The whole cookie must match, so that checks are a poor way to guess one.
        let is_meant = |key: &Key, entry: &Entry| {
            entry.cookie == access.cookie
                && match check.translates {
                    true => entry.address == connection.local,
                    false => key.1 == Some(device) && !entry.cookie.is_indirect(),
                }
        };
        let first = table.cursor_lower_bound(&(access.cookie.key(), None));
        let key = core::iter::successors(first.map(|first| *first.current().0), |key| {
            Some(*table.cursor_lower_bound(key)?.peek_next()?.0)
        })
        .take_while(|key| key.0 == access.cookie.key())
        .find(|key| table.get(key).is_some_and(|entry| is_meant(key, entry)));
        let Some((key, entry)) = key.and_then(|key| Some((key, table.get_mut(&key)?))) else {
            return Ok(Verdict::Refused);
        };
        let permission = Permission {
            len: entry.len,
            writes: entry.region.allows_writes(),
            atomics: entry.region.allows_writes() && domain.limits().atomic_access,
        };
        if !permission.allows(access) {
            return Ok(Verdict::Refused);
        }
        let Some(region) = entry.on(device) else {
            let can_have = entry.aliases.iter().any(Option::is_none) && !entry.region.needs_sync();
            return entry.region.memory().filter(|_| can_have).map_or(
                Ok(Verdict::Refused),
                |memory| {
                    Err(Order {
                        permissions: this.clone(),
                        key,
                        memory: memory.clone(),
                        domain: domain.clone(),
                    })
                },
            );
        };
        let cookie = Cookie::new(region.key(), region.start());
        match access.kind != AccessKind::Atomic
            || entry.atomics.claim(time::now(), device, *connection)
        {
            true => Ok(Verdict::Allowed(cookie)),
            false => Ok(Verdict::Refused),
        }
    }

    /// Lists an `alias` that is open, unless its region has gone or has got one there meanwhile.
    pub(super) fn add_alias(&self, alias: Deferred<Alias>) {
        let (device, mut table) = (alias.region().domain().id(), self.table.lock());
        // The key may be that of a later region by now.
        let covers_same = |entry: &Entry| match (entry.region.memory(), alias.region().memory()) {
            (Some(own), Some(other)) => core::ptr::eq(&**own, &**other),
            _ => false,
        };
        let entry = table.get_mut(&alias.key);
        let entry = entry.filter(|entry| covers_same(entry) && entry.on(device).is_none());
        if let Some(free) =
            entry.and_then(|entry| entry.aliases.iter_mut().find(|one| one.is_none()))
        {
            *free = Some(alias);
        }
    }

    /// Lets go of the alias that the region listed under `key` has on `device`.
    pub(super) fn remove_alias(&self, key: Key, device: DeviceId) {
        let mut table = self.table.lock();
        for alias in table
            .get_mut(&key)
            .into_iter()
            .flat_map(|entry| &mut entry.aliases)
        {
            alias.take_if(|alias| alias.region().domain().id() == device);
        }
    }

    /// Makes what peers did to a region visible to its process, whichever socket their message is
    /// for. `used_key` is that of the message, and may name no region. One with an alias needs none
    /// of this.
    pub(super) fn sync_for_cpu(&self, device: DeviceId, used_key: u32) {
        let table = self.table.lock();
        let find = |key| table.get(&(key, Some(device)));
        if let Some(entry) = find(used_key).or_else(|| find(touched_key(used_key))) {
            entry.region.sync_for_cpu();
        }
    }
}

impl Listing {
    /// Takes the region off the list, unless that has been done, and returns its aliases.
    pub(super) fn end(&mut self) -> Aliases {
        let entry = self
            .key
            .take()
            .and_then(|key| self.permissions.table.lock().remove(&key));
        entry.map(|entry| entry.aliases).unwrap_or_default()
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.end();
    }
}
