// SPDX-License-Identifier: GPL-2.0

//! The RDMA devices, which address each serves, and who has to let go of one when it is removed.
//!
//! Each network namespace has its own protection domain on a device, so that its cookies are of no
//! use on the connections of another.

use super::{
    Context,
    MAX_REGION_PAGES, //
};
use crate::{
    proto::{
        address::Address,
        rdma::TransportType, //
    },
    sys::{
        compat::{
            EADDRNOTAVAIL,
            EOPNOTSUPP, //
        },
        counted::{
            Counted,
            CountedRef, //
        },
        rdma::{
            cm,
            device::{
                ClientOps,
                Device,
                DeviceId,
                Limits, //
            },
            domain::Domain,
            operation::Atomic, //
        }, //
    },
    transport::Cause, //
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::{
        Arc,
        Mutex, //
    }, //
};

/// A user of a device.
pub(super) trait RemovalNotifier: Send + Sync {
    /// Drops its references to the device, or sees to it that they soon are.
    ///
    /// Context: process, under the table's mutex. It may sleep, but may not drop its
    /// [`Subscription`].
    fn device_removed(&self);

    /// The device or its port has stopped working, or no longer has its address.
    ///
    /// Context: as for [`Self::device_removed`].
    fn device_failed(&self, _cause: Cause) {}
}

/// What a [`Subscription`] keeps in the table.
struct User {
    /// The inode number of its namespace.
    namespace: u32,
    /// The port and the local address that it uses, if it is an attempt or a link.
    end: Option<(u32, Address)>,
    /// What it is told through.
    notifier: Arc<dyn RemovalNotifier>,
}

/// A device and its users.
struct Entry {
    /// The reference from which all others are cloned.
    device: CountedRef<Device>,
    /// By the inode number of their namespace. Dropping one waits for all that uses it.
    domains: RBTree<u32, Counted<Domain>>,
    /// By the number of their subscription.
    users: RBTree<u64, User>,
}

/// What the mutex of [`Devices`] guards.
#[derive(Default)]
struct Table {
    /// The devices that have been added and not removed.
    entries: RBTree<DeviceId, Entry>,
    /// The number of the next subscription.
    next_number: u64,
}

/// The devices that the module can use.
///
/// Context: process; every method sleeps.
#[pin_data]
pub(super) struct Devices {
    /// The devices and their users.
    #[pin]
    table: Mutex<Table>,
}

/// While this exists, its notifier is called when the device is removed. Dropping it sleeps.
pub(super) struct Subscription {
    /// The table that has the notifier.
    devices: Arc<Devices>,
    /// The device.
    device: DeviceId,
    /// The notifier's key in the device's entry.
    number: u64,
}

impl Devices {
    /// Makes an empty table.
    pub(super) fn new() -> Result<Arc<Self>> {
        let devices = pin_init!(Self {
            table <- new_mutex!(Table::default(), "rds devices"),
        });
        Arc::pin_init(devices, GFP_KERNEL)
    }

    /// What a device can do, unless it is gone or unusable.
    pub(super) fn limits(&self, device: DeviceId) -> Option<Limits> {
        Some(*self.table.lock().entries.get(&device)?.device.limits())
    }

    /// The only way to a reference to a device. Fails with `ENODEV` if that is gone.
    fn subscribe(
        this: &Arc<Self>,
        device: DeviceId,
        user: User,
    ) -> Result<(Subscription, CountedRef<Device>)> {
        let mut table = this.table.lock();
        let number = table.next_number;
        table.next_number += 1;
        let entry = table.entries.get_mut(&device).ok_or(ENODEV)?;
        entry
            .users
            .try_create_and_insert(number, user, GFP_KERNEL)?;
        let subscription = Subscription {
            devices: this.clone(),
            device,
            number,
        };
        Ok((subscription, entry.device.clone()))
    }

    /// Has `notifier` called when `device`, to which the caller holds a reference, is removed.
    pub(super) fn watch(
        this: &Arc<Self>,
        device: DeviceId,
        notifier: Arc<dyn RemovalNotifier>,
    ) -> Result<Subscription> {
        let user = User {
            namespace: 0,
            end: None,
            notifier,
        };
        Ok(Self::subscribe(this, device, user)?.0)
    }

    /// Calls `visit` for each user of `device`, under the mutex.
    fn for_each_user(&self, device: DeviceId, visit: impl Fn(&User)) {
        if let Some(entry) = self.table.lock().entries.get(&device) {
            entry.users.values().for_each(visit);
        }
    }

    /// Tells the users of `device` in a `namespace` that it no longer serves `address`.
    fn address_left(&self, device: DeviceId, namespace: u32, address: Address) {
        self.for_each_user(device, |user| {
            if user.namespace == namespace && user.end.is_some_and(|(_, own)| own == address) {
                user.notifier.device_failed(Cause::AddressMoved);
            }
        });
    }

    /// Tells the users of a `port` of `device`, or of the whole device, that it has stopped working.
    pub(super) fn fail(&self, device: DeviceId, port: Option<u32>) {
        self.for_each_user(device, |user| match port {
            None => user.notifier.device_failed(Cause::DeviceFailed),
            Some(_) if user.end.map(|(own, _)| own) == port => {
                user.notifier.device_failed(Cause::PortDown)
            }
            Some(_) => {}
        });
    }

    /// The protection domain of a `namespace` on `device`, which is made at its first use.
    fn domain(&self, device: DeviceId, namespace: u32) -> Result<CountedRef<Domain>> {
        let mut table = self.table.lock();
        let entry = table.entries.get_mut(&device).ok_or(ENODEV)?;
        if let Some(domain) = entry.domains.get(&namespace) {
            return Ok(domain.get());
        }
        let node = RBTreeNodeReservation::new(GFP_KERNEL)?;
        let domain = Counted::new(Domain::new(entry.device.clone(), MAX_REGION_PAGES)?)?;
        let reference = domain.get();
        entry.domains.insert(node.into_node(namespace, domain));
        Ok(reference)
    }

    /// Takes one of the protection domains of a `namespace` out of the table.
    fn take_domain(&self, namespace: u32) -> Option<Counted<Domain>> {
        let mut table = self.table.lock();
        let mut entries = table.entries.values_mut();
        entries.find_map(|entry| entry.domains.remove(&namespace))
    }
}

impl ClientOps for Devices {
    fn added(&self, device: CountedRef<Device>) -> Result {
        if device.limits().unfixed_siw {
            pr_warn!(
                "{}: this siw is not safe, install the fixed one that comes with rds_rust\n",
                device.name()
            );
        }
        let id = device.id();
        let entry = Entry {
            device,
            domains: RBTree::new(),
            users: RBTree::new(),
        };
        let entries = &mut self.table.lock().entries;
        entries.try_create_and_insert(id, entry, GFP_KERNEL)?;
        Ok(())
    }

    fn removed(&self, device: DeviceId) {
        // The lock is kept, so that a notifier is never called after its subscription has ended.
        let mut table = self.table.lock();
        let entry = table.entries.remove(&device);
        for user in entry.iter().flat_map(|entry| entry.users.values()) {
            user.notifier.device_removed();
        }
        // The domains wait for their users, which need the lock to go.
        drop(table);
        drop(entry);
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(entry) = self.devices.table.lock().entries.get_mut(&self.device) {
            entry.users.remove(&self.number);
        }
    }
}

/// The kind of fabric that a device is on.
pub(super) fn transport_type(limits: &Limits) -> TransportType {
    match limits.iwarp {
        true => TransportType::Iwarp,
        false => TransportType::Ib,
    }
}

impl Context {
    /// Takes a reference to the namespace's protection domain on `device`. `notifier` has to let go
    /// of it when the device is removed. Fails with `ENODEV` if that is gone.
    pub(super) fn subscribe(
        &self,
        device: DeviceId,
        end: Option<(u32, Address)>,
        notifier: Arc<dyn RemovalNotifier>,
    ) -> Result<(Subscription, CountedRef<Domain>)> {
        let (devices, namespace) = (&self.resources.devices, self.net.inode());
        let user = User {
            namespace,
            end,
            notifier,
        };
        // The reference keeps a later device from getting the same id meanwhile.
        let (subscription, _device) = Devices::subscribe(devices, device, user)?;
        Ok((subscription, devices.domain(device, namespace)?))
    }

    /// Frees the namespace's protection domains. Its links have ended, and its regions are freed.
    pub(in crate::transport) fn close(&self) {
        while let Some(domain) = self.resources.devices.take_domain(self.net.inode()) {
            drop(domain);
        }
    }

    /// Looks up the device that serves `address` now, and records it. Links that the address has
    /// on another are ended, since they could not reach its new regions. Fails with `EADDRNOTAVAIL`
    /// if there is no usable one.
    pub(in crate::transport) fn claim(&self, address: Address) -> Result<(DeviceId, Limits)> {
        let mut addresses = self.addresses.lock();
        let changes = self.resources.listening.changes();
        let found = cm::device_of(&self.net()?, address.with_port(0));
        let device = found.map_err(|error| match error {
            ENOMEM => ENOMEM,
            _ => EADDRNOTAVAIL,
        })?;
        let limits = self.resources.devices.limits(device).ok_or(EADDRNOTAVAIL)?;
        let old = addresses.try_create_and_insert(address, (device, changes), GFP_KERNEL)?;
        let old = old.map(|node| node.to_key_value().1 .0);
        if let Some(old) = old.filter(|&old| old != device) {
            let devices = &self.resources.devices;
            devices.address_left(old, self.net.inode(), address);
        }
        Ok((device, limits))
    }

    /// The device of an address that has been claimed. Fails with `ENODEV` if none serves it any
    /// more.
    pub(super) fn device(&self, address: Address) -> Result<(DeviceId, Limits)> {
        let known = self.addresses.lock().get(&address).copied();
        let changes = self.resources.listening.changes();
        let known = known.and_then(|(device, seen)| (seen == changes).then_some(device));
        match known.and_then(|device| Some((device, self.resources.devices.limits(device)?))) {
            Some(found) => Ok(found),
            None => self.claim(address).map_err(|_| ENODEV),
        }
    }

    /// Fails with `EOPNOTSUPP` unless the device of the local `address` can do `atomic`.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn check_atomic(&self, address: Address, atomic: &Atomic) -> Result {
        let (_, limits) = self.device(address)?;
        let is_supported = match atomic.is_masked() {
            true => limits.masked_atomics,
            false => limits.atomics,
        };
        is_supported.then_some(()).ok_or(EOPNOTSUPP)
    }
}
