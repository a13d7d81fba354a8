// SPDX-License-Identifier: GPL-2.0

//! What the regions of one network namespace allow, by which its links answer cookie checks.
//! They also find there a region that a peer says it has used.

use crate::{
    proto::{
        control::Cookie,
        region::{
            touched_key,
            Access,
            Permission, //
        }, //
    },
    sys::{
        cleanup::Deferred,
        lock::{
            new_bh_lock,
            BhLock, //
        },
        rdma::{
            device::DeviceId,
            memory::Region, //
        }, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::Arc, //
};

/// A region's device, and its key there.
type Key = (DeviceId, u32);

/// The regions that peers can use.
///
/// Context: process or bottom half, under any spinlock.
#[pin_data]
pub(super) struct Permissions {
    /// Each, with what it allows. No reference is taken from here, so that the owner's is the last.
    #[pin]
    table: BhLock<RBTree<Key, (Deferred<Region>, Permission)>>,
}

/// Keeps a region among the [`Permissions`] until it is dropped.
pub(super) struct Listing {
    /// Where it is listed.
    permissions: Arc<Permissions>,
    /// Under what.
    key: Key,
}

impl Permissions {
    /// Makes an empty table.
    ///
    /// Context: process; it sleeps.
    pub(super) fn new() -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            table <- new_bh_lock!(RBTree::new(), c"rds permissions"),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Lists a region of `len` bytes.
    ///
    /// Context: process; it sleeps.
    pub(super) fn list(this: &Arc<Self>, region: &Deferred<Region>, len: u64) -> Result<Listing> {
        let key = (region.domain().id(), region.key());
        let permission = Permission {
            len,
            writes: region.allows_writes(),
            atomics: region.allows_atomics(),
        };
        let node = RBTreeNode::new(key, (region.clone(), permission), GFP_KERNEL_ACCOUNT)?;
        this.table.lock().insert(node);
        let permissions = this.clone();
        Ok(Listing { permissions, key })
    }

    /// Whether `access` would succeed on a link of `device`.
    pub(super) fn allow(&self, device: DeviceId, access: &Access) -> bool {
        let table = self.table.lock();
        let found = table.get(&(device, access.cookie.key()));
        // The whole cookie must match, so that checks are a poor way to guess one.
        found.is_some_and(|(region, permission)| {
            access.cookie == Cookie::new(region.key(), region.start()) && permission.allows(access)
        })
    }

    /// Makes what peers did to a region visible to its process, whichever socket their message is
    /// for. `used_key` is that of the message, and may name no region.
    pub(super) fn sync_for_cpu(&self, device: DeviceId, used_key: u32) {
        let table = self.table.lock();
        let find = |key| table.get(&(device, key));
        if let Some((region, _)) = find(used_key).or_else(|| find(touched_key(used_key))) {
            region.sync_for_cpu();
        }
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.permissions.table.lock().remove(&self.key);
    }
}
