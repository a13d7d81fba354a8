// SPDX-License-Identifier: GPL-2.0

//! The RDMA devices, and who has to let go of each when it is removed.

use crate::sys::{
    lend::Loan,
    rdma::device::{
        Device,
        DeviceId,
        Limits,
        Watcher, //
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        Arc,
        Mutex, //
    },
};

/// A user of a device.
pub(super) trait Tenant: Send + Sync {
    /// Drops its loans of the device, or sees to it that they soon are. It may sleep, but may not
    /// drop its [`Lease`] here.
    fn evict(&self);
}

struct Adapter {
    device: Loan<Device>,
    tenants: RBTree<u64, Arc<dyn Tenant>>,
}

#[derive(Default)]
struct Table {
    adapters: RBTree<DeviceId, Adapter>,
    next_lease: u64,
}

#[pin_data]
pub(super) struct Adapters {
    #[pin]
    table: Mutex<Table>,
}

/// While this exists, its tenant is evicted when the device is removed.
pub(super) struct Lease {
    adapters: Arc<Adapters>,
    device: DeviceId,
    number: u64,
}

impl Adapters {
    pub(super) fn new() -> Result<Arc<Self>> {
        let adapters = pin_init!(Self {
            table <- new_mutex!(Table::default(), "rds adapters"),
        });
        Arc::pin_init(adapters, GFP_KERNEL)
    }

    pub(super) fn limits(&self, device: DeviceId) -> Option<Limits> {
        Some(*self.table.lock().adapters.get(&device)?.device.limits())
    }

    /// The only way to a loan of a device. Fails with `ENODEV` if that is gone.
    pub(super) fn lease(
        this: &Arc<Self>,
        device: DeviceId,
        tenant: Arc<dyn Tenant>,
    ) -> Result<(Lease, Loan<Device>)> {
        let mut table = this.table.lock();
        let number = table.next_lease;
        table.next_lease += 1;
        let adapter = table.adapters.get_mut(&device).ok_or(ENODEV)?;
        adapter
            .tenants
            .try_create_and_insert(number, tenant, GFP_KERNEL)?;
        let lease = Lease {
            adapters: this.clone(),
            device,
            number,
        };
        Ok((lease, adapter.device.clone()))
    }
}

impl Watcher for Adapters {
    fn added(&self, device: Loan<Device>) -> Result {
        let (id, tenants) = (device.id(), RBTree::new());
        let adapters = &mut self.table.lock().adapters;
        adapters.try_create_and_insert(id, Adapter { device, tenants }, GFP_KERNEL)?;
        Ok(())
    }

    fn removed(&self, device: DeviceId) {
        // The lock is kept, so that a tenant is never evicted after its lease has ended.
        let mut table = self.table.lock();
        if let Some(adapter) = table.adapters.remove(&device) {
            adapter.tenants.values().for_each(|tenant| tenant.evict());
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Some(adapter) = self.adapters.table.lock().adapters.get_mut(&self.device) {
            adapter.tenants.remove(&self.number);
        }
    }
}
