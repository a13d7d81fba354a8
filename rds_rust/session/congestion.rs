// SPDX-License-Identifier: GPL-2.0

//! The congestion maps of local addresses and of peers.

use crate::{
    proto::{
        congestion::{
            LocalPorts,
            PortMap,
            MAP_BYTES, //
        },
        handoff::Lock, //
    },
    sys::lock::{
        new_bh_lock,
        BhBackend,
        BhLock, //
    }, //
};
use kernel::{
    alloc::Flags,
    prelude::*,
    sync::{
        lock::Guard,
        Arc, //
    }, //
};

/// The congested ports of one address.
pub(crate) type Map = PortMap<KVec<u8>>;

/// Makes a map in which no port is congested.
///
/// Context: any that `flags` allows.
pub(crate) fn new_map(flags: Flags) -> Result<Map> {
    Ok(PortMap::new(KVec::from_elem(0, MAP_BYTES, flags)?))
}

/// A [`LocalCongestion`] whose lock is held.
pub(crate) type LocalGuard<'a> = Guard<'a, LocalPorts<KVec<u8>>, BhBackend>;

/// The congested ports of a local address. All connections from the address share it.
///
/// Context: its lock comes last in the order, so it may be used under any other.
#[pin_data]
pub(crate) struct LocalCongestion {
    /// The map, and the changes that the connections have not been told of.
    #[pin]
    ports: BhLock<LocalPorts<KVec<u8>>>,
}

impl LocalCongestion {
    /// Starts with no port congested.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new() -> Result<Arc<Self>> {
        let ports = LocalPorts::new(KVec::from_elem(0, MAP_BYTES, GFP_KERNEL)?);
        let this = pin_init!(Self {
            ports <- new_bh_lock!(ports, c"rds local address"),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// Records a port's state. Once the caller holds no lock, it has the change sent with
    /// [`Ports::publish_congestion`](super::delivery::Ports::publish_congestion).
    pub(crate) fn set_congested(&self, port: u16, congested: bool) {
        self.ports.lock().set_congested(port, congested);
    }

    /// Locks the map for as long as the result is held.
    #[inline]
    pub(crate) fn read(&self) -> LocalGuard<'_> {
        self.ports.lock()
    }
}

impl Lock<LocalPorts<KVec<u8>>> for LocalCongestion {
    fn with<R>(&self, f: impl FnOnce(&mut LocalPorts<KVec<u8>>) -> R) -> R {
        f(&mut self.ports.lock())
    }
}
