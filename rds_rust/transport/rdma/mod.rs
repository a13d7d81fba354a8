// SPDX-License-Identifier: GPL-2.0

//! The transport over InfiniBand, RoCE and iWARP.
//!
//! Connections reach it through the seam in [`super`], whose methods state the calling contexts.
//! Sockets use it directly for what only RDMA has: devices, memory regions and operations.

mod aliases;
mod attempt;
mod budget;
mod devices;
mod link;
mod listen;
mod listeners;
mod operations;
mod permissions;
mod regions;

pub(crate) use crate::sys::rdma::operation::Atomic;
pub(crate) use attempt::{
    Attempt,
    Progress,
    Request, //
};

pub(crate) use link::{
    Allocation,
    Drained,
    Link,
    LinkInfo,
    Memory,
    Reception, //
};
pub(crate) use listen::Incoming;
pub(crate) use listeners::{
    Listeners,
    PortUser, //
};
pub(crate) use operations::{
    Operation,
    Outcome,
    Work, //
};
pub(crate) use regions::{
    Registration,
    SelfConnection,
    MAX_REGION_PAGES, //
};

use crate::{
    proto::address::Address,
    stats::Counters,
    sys::{
        cleanup::CleanupQueue,
        compat::ENETDOWN,
        counted::{
            Counted,
            CountedRef, //
        },
        net::{
            pernet::WeakNet,
            Net, //
        },
        rdma::device::{
            Client,
            DeviceId, //
        }, //
    }, //
};
use devices::Devices;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{
        Arc,
        Mutex, //
    }, //
};
use permissions::Permissions;

/// The module's hold on the RDMA stack. The fields are dropped in this order.
pub(super) struct Stack {
    /// Keeps `devices` up to date.
    _client: Client<Devices>,
    /// The devices that the module can use.
    devices: Arc<Devices>,
    /// It is registered before the client, so it knows of every device that `devices` has.
    listening: listeners::Registered,
    /// Drops what may take seconds, so that flushing `cleanup` never does.
    slow_cleanup: Counted<CleanupQueue>,
    /// Drops pinned pages and regions that were let go of in atomic context.
    cleanup: Counted<CleanupQueue>,
}

impl Stack {
    /// Registers with ib_core, which reports the devices that it has.
    pub(super) fn new() -> Result<Self> {
        let cleanup = Counted::new(CleanupQueue::new()?)?;
        let slow_cleanup = Counted::new(CleanupQueue::new()?)?;
        let devices = Devices::new()?;
        let listening = listeners::Registered::new(devices.clone())?;
        Ok(Self {
            _client: Client::register(devices.clone())?,
            devices,
            listening,
            slow_cleanup,
            cleanup,
        })
    }

    /// References that dropping the stack waits for.
    pub(super) fn resources(&self) -> Resources {
        Resources {
            devices: self.devices.clone(),
            listening: self.listening.registry(),
            cleanup: self.cleanup.get(),
            slow_cleanup: self.slow_cleanup.get(),
        }
    }
}

/// What all namespaces share of the [`Stack`].
#[derive(Clone)]
pub(super) struct Resources {
    /// The devices that the module can use.
    devices: Arc<Devices>,
    /// The listeners of every namespace.
    listening: Arc<listeners::Registry>,
    /// For destructors that sleep briefly.
    pub(super) cleanup: CountedRef<CleanupQueue>,
    /// For destructors that may wait for a peer.
    slow_cleanup: CountedRef<CleanupQueue>,
}

/// RDMA's state for one network namespace.
#[pin_data]
pub(crate) struct Context {
    /// What it shares with the other namespaces.
    resources: Resources,
    /// The namespace, which each rdma_cm id then holds for itself.
    net: WeakNet,
    /// Its counters.
    pub(super) counters: Counters,
    /// What its regions allow.
    permissions: Arc<Permissions>,
    /// Held while a queue pair is made.
    #[pin]
    setup: Mutex<()>,
    /// The device that served each local address when it was last looked up, and the number of
    /// changes of devices and addresses that there had been then.
    #[pin]
    addresses: Mutex<RBTree<Address, (DeviceId, u64)>>,
}

impl Context {
    /// Makes the state of `net`.
    pub(super) fn new(
        resources: Resources,
        net: WeakNet,
        counters: Counters,
    ) -> impl PinInit<Self, Error> {
        try_pin_init!(Self {
            permissions: Permissions::new(&resources, counters.clone())?,
            counters,
            resources,
            net,
            setup <- new_mutex!((), "rds setup"),
            addresses <- new_mutex!(RBTree::new(), "rds addresses"),
        })
    }

    /// The workqueue for values that are let go of in atomic context, and whose destructors sleep.
    pub(super) fn cleanup(&self) -> &CountedRef<CleanupQueue> {
        &self.resources.cleanup
    }

    /// Whether a task, an open file or a mount has the namespace.
    pub(super) fn is_active(&self) -> bool {
        self.net().is_ok_and(|net| net.is_active())
    }

    /// The namespace. Fails with `ENETDOWN` if it is dying.
    fn net(&self) -> Result<Net> {
        self.net.upgrade().ok_or(ENETDOWN)
    }
}
