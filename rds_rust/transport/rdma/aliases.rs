// SPDX-License-Identifier: GPL-2.0

//! A region's further registrations, for peers whose links end on other devices than its own.
//!
//! One is made when a check first asks for it, so a region costs no more while every path is well.
//! The link that was asked registers it.

use super::{
    devices::{
        Devices,
        RemovalNotifier,
        Subscription, //
    },
    permissions::{
        Key,
        Permissions, //
    }, //
};
use crate::{
    stats::Counter,
    sys::{
        cleanup::Deferred,
        compat::EOPNOTSUPP,
        counted::CountedRef,
        pinned::UserMemory,
        rdma::{
            device::DeviceId,
            domain::Domain,
            memory::Region, //
        }, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// What an alias is made from.
///
/// Context: any, to clone and drop it.
#[derive(Clone)]
pub(crate) struct Order {
    /// Where its region is listed.
    pub(super) permissions: Arc<Permissions>,
    /// Under what.
    pub(super) key: Key,
    /// What that covers.
    pub(super) memory: Deferred<UserMemory>,
    /// Where the alias is to be.
    pub(super) domain: CountedRef<Domain>,
}

impl Order {
    /// Makes the alias, which is not registered yet. Fails with `EOPNOTSUPP` if the device might
    /// have its own copy of the memory, which would overwrite what peers store through the other.
    ///
    /// Context: process; it sleeps.
    pub(super) fn fill(self) -> Result<Deferred<Alias>> {
        let (permissions, device) = (&self.permissions, self.domain.id());
        let remover = Remover {
            permissions: permissions.clone(),
            key: self.key,
            device,
        };
        let subscription =
            Devices::watch(&permissions.devices, device, Arc::new(remover, GFP_KERNEL)?)?;
        let region = Region::new(&self.domain, &self.memory)?;
        self.memory.release();
        if region.needs_sync() {
            return Err(EOPNOTSUPP);
        }
        let alias = Alias {
            region: Deferred::new(region, &permissions.cleanup)?,
            key: self.key,
            _subscription: subscription,
        };
        permissions.counters.count(Counter::RegionAliased);
        Deferred::new(alias, &permissions.cleanup)
    }
}

/// A region that covers the memory of another.
///
/// Context: any, but process to drop it.
pub(crate) struct Alias {
    /// The region.
    region: Deferred<Region>,
    /// What the other is listed under.
    pub(super) key: Key,
    /// Has it taken off that list when its device is removed.
    _subscription: Subscription,
}

impl Alias {
    /// The region.
    pub(super) fn region(&self) -> &Deferred<Region> {
        &self.region
    }

    /// Ends the peers' access. Fails with `EIO` if the device may still let them in.
    ///
    /// Context: process; it sleeps.
    pub(super) fn free(this: Deferred<Self>) -> Result {
        let region = this.region.clone();
        this.release();
        Region::free(region)
    }
}

/// Lets go of the alias that a region has on a device.
struct Remover {
    /// Where the region is listed.
    permissions: Arc<Permissions>,
    /// Under what.
    key: Key,
    /// The device.
    device: DeviceId,
}

impl RemovalNotifier for Remover {
    fn device_removed(&self) {
        self.permissions.remove_alias(self.key, self.device);
    }
}
