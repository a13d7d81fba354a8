// SPDX-License-Identifier: GPL-2.0

//! Finds the listeners of a namespace, and wakes them when devices or addresses change.

use super::{
    super::devices::Devices,
    allowed::Allowed,
    Supervisor, //
};
use crate::sys::{
    lock::{
        new_bh_lock,
        BhLock, //
    },
    parameters::{
        self,
        TcpWatch, //
    },
    rdma::{
        device::DeviceId,
        watch::{
            Health,
            IwarpDevices,
            Observer,
            Watch, //
        }, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNode, //
    },
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// What the listeners of all namespaces share.
///
/// Context: process.
#[pin_data]
pub(in super::super) struct Registry {
    /// The addresses to listen on.
    pub(super) allowed: Allowed,
    /// The devices that need a real TCP port.
    pub(super) iwarp: Arc<IwarpDevices>,
    /// Their users are told of failures.
    pub(super) devices: Arc<Devices>,
    /// See [`Self::changes`].
    changes: Atomic<u64>,
    /// The namespaces that listen, by their inode numbers.
    #[pin]
    namespaces: BhLock<RBTree<u32, Arc<Supervisor>>>,
}

impl Registry {
    /// How many events of devices and addresses there have been. Any may have moved an address.
    pub(in super::super) fn changes(&self) -> u64 {
        self.changes.load(Relaxed)
    }

    /// Has `supervisor` woken from now on.
    pub(super) fn insert(&self, supervisor: &Arc<Supervisor>) -> Result {
        let entry = RBTreeNode::new(supervisor.inode, supervisor.clone(), GFP_KERNEL)?;
        self.namespaces.lock().insert(entry);
        Ok(())
    }

    /// Undoes [`Self::insert`].
    pub(super) fn remove(&self, supervisor: &Supervisor) {
        self.namespaces.lock().remove(&supervisor.inode);
    }

    /// Waits until every namespace has brought its listeners up to date.
    fn update_all(&self) {
        let first_from = |inode| {
            let namespaces = self.namespaces.lock();
            Some(namespaces.cursor_lower_bound(&inode)?.current().1.clone())
        };
        let mut next = Some(0);
        while let Some(supervisor) = next.and_then(first_from) {
            supervisor.run_and_wait();
            next = supervisor.inode.checked_add(1);
        }
    }

    /// The supervisor of a namespace, if that listens.
    pub(super) fn get(&self, inode: u32) -> Option<Arc<Supervisor>> {
        self.namespaces.lock().get(&inode).cloned()
    }
}

impl Observer for Registry {
    fn devices_changed(&self) {
        self.changes.add(1u64, Relaxed);
        for supervisor in self.namespaces.lock().values() {
            supervisor.work.run_now();
        }
    }

    fn health_changed(&self, device: DeviceId, health: Health) {
        match health {
            Health::Fatal => self.devices.fail(device, None),
            Health::PortDown(port) => self.devices.fail(device, Some(port)),
            Health::PortUp => {
                for supervisor in self.namespaces.lock().values() {
                    supervisor.has_new_port.store(true, Relaxed);
                }
            }
        }
    }

    fn addresses_changed(&self, net_inode: u32) {
        self.changes.add(1u64, Relaxed);
        if let Some(supervisor) = self.namespaces.lock().get(&net_inode) {
            supervisor.work.run_now();
        }
    }
}

/// A [`Registry`] that gets the kernel's events until this is dropped.
///
/// Context: process, also to drop it.
pub(in super::super) struct Registered {
    /// The source of the events.
    _watch: Watch,
    /// Whoever turns TCP on waits until its port is open.
    _tcp_watch: TcpWatch,
    /// What they go to.
    registry: Arc<Registry>,
}

impl Registered {
    /// Fails with `EINVAL` if the `listen` parameter is wrong.
    pub(in super::super) fn new(devices: Arc<Devices>) -> Result<Self> {
        let allowed = Allowed::parse(parameters::listen().to_bytes())?;
        let iwarp = IwarpDevices::new()?;
        let registry = pin_init!(Registry {
            allowed,
            iwarp,
            devices,
            changes: Atomic::new(0),
            namespaces <- new_bh_lock!(RBTree::new(), c"rds listening namespaces"),
        });
        let registry = Arc::pin_init(registry, GFP_KERNEL)?;
        let watcher = registry.clone();
        Ok(Self {
            _tcp_watch: TcpWatch::new(KBox::new(move || watcher.update_all(), GFP_KERNEL)?)?,
            _watch: Watch::new(registry.clone(), registry.iwarp.clone())?,
            registry,
        })
    }

    /// The registry.
    pub(in super::super) fn registry(&self) -> Arc<Registry> {
        self.registry.clone()
    }
}
