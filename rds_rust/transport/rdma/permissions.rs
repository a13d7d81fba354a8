// SPDX-License-Identifier: GPL-2.0

//! What the regions of one network namespace allow, by which its links answer cookie checks.

use crate::{
    proto::{
        control::Cookie,
        region::{
            Access,
            Permission, //
        }, //
    },
    sys::{
        lock::{
            new_bh_lock,
            BhLock, //
        },
        rdma::device::DeviceId, //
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

/// A region is found by its whole cookie, so that checks are a poor way to guess one.
type Key = (DeviceId, Cookie);

/// The regions that peers can use.
///
/// Context: process or bottom half, under any spinlock.
#[pin_data]
pub(super) struct Permissions {
    /// What each allows.
    #[pin]
    table: BhLock<RBTree<Key, Permission>>,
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

    /// Lists a region.
    ///
    /// Context: process; it sleeps.
    pub(super) fn list(this: &Arc<Self>, key: Key, permission: Permission) -> Result<Listing> {
        let node = RBTreeNode::new(key, permission, GFP_KERNEL_ACCOUNT)?;
        this.table.lock().insert(node);
        let permissions = this.clone();
        Ok(Listing { permissions, key })
    }

    /// Whether `access` would succeed on a link of `device`.
    pub(super) fn allow(&self, device: DeviceId, access: &Access) -> bool {
        let table = self.table.lock();
        let permission = table.get(&(device, access.cookie));
        permission.is_some_and(|permission| permission.allows(access))
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        self.permissions.table.lock().remove(&self.key);
    }
}
