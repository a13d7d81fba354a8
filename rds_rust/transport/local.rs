// SPDX-License-Identifier: GPL-2.0

//! An address of this node that an RDMA device serves.

use super::{
    node::Node,
    stats::Counter,
    trace::trace, //
};
use crate::{
    proto::{
        address::Address,
        congestion::{
            group_of,
            Groups,
            PortMap,
            MAP_BYTES, //
        }, //
    },
    sys::{
        lock::{
            new_bh_lock,
            BhLock, //
        },
        rdma::{
            cm,
            device::{
                DeviceId,
                Limits, //
            }, //
        }, //
    },
};
use core::net::{
    IpAddr,
    SocketAddr,
    SocketAddrV6, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

pub(super) type Map = PortMap<KVec<u8>>;

pub(super) fn new_map() -> Result<Map> {
    Ok(PortMap::new(KVec::zeroed(MAP_BYTES, GFP_KERNEL)?))
}

/// An address as rdma_cm and processes want it.
pub(crate) fn socket_address(address: &Address, port: u16) -> SocketAddr {
    match address.ip {
        IpAddr::V4(ip) => (ip, port).into(),
        IpAddr::V6(ip) => SocketAddrV6::new(ip, port, 0, address.scope).into(),
    }
}

pub(super) struct LocalState {
    pub(super) map: Map,
    /// What has changed in the map, and has not been passed to the connections.
    unpublished: Groups,
    /// The device that served the address when it was last looked up.
    device: Option<DeviceId>,
}

#[pin_data]
pub(crate) struct LocalAddress {
    pub(super) address: Address,
    #[pin]
    pub(super) state: BhLock<LocalState>,
}

impl LocalAddress {
    pub(super) fn new(address: Address) -> Result<Arc<Self>> {
        let state = LocalState {
            map: new_map()?,
            unpublished: Groups::default(),
            device: None,
        };
        let local = pin_init!(Self {
            address,
            state <- new_bh_lock!(state, c"rds local address"),
        });
        Arc::pin_init(local, GFP_KERNEL)
    }

    /// Notes a port's state. The caller follows it with [`Self::publish`] once it holds no lock.
    pub(crate) fn set_congested(&self, port: u16, congested: bool) {
        let mut state = self.state.lock();
        state.map.set(port, congested);
        state.unpublished.insert(group_of(port));
    }

    /// Has every connection from this address tell its peer what has changed.
    pub(crate) fn publish(&self, node: &Node) {
        let changed = core::mem::take(&mut self.state.lock().unpublished);
        if changed.is_empty() {
            return;
        }
        for connection in node.connections(Some(self.address)) {
            let mut state = connection.state.lock();
            if let Some(endpoint) = &mut state.endpoint {
                Counter::CongUpdateQueued.count();
                endpoint.link.ports_changed(&changed);
                trace!(
                    Congestion,
                    &endpoint.path,
                    Some(&endpoint.link),
                    changed.len(),
                    "local groups changed"
                );
                connection.pump(&mut state);
            }
        }
    }

    /// The device that serves the address. Fails with `ENODEV` if none does any more.
    pub(crate) fn device(&self, node: &Node) -> Result<(DeviceId, Limits)> {
        let usable = |device| Some((device, node.fabric.adapters.limits(device)?));
        let known = self.state.lock().device;
        if let Some(found) = known.and_then(usable) {
            return Ok(found);
        }
        let device = cm::device_of(&node.net, socket_address(&self.address, 0)).ok();
        self.state.lock().device = device;
        device.and_then(usable).ok_or(ENODEV)
    }

    pub(super) fn set_device(&self, device: DeviceId) {
        self.state.lock().device = Some(device);
    }
}
