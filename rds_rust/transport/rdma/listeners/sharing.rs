// SPDX-License-Identifier: GPL-2.0

//! Shares TCP port 16385 between RDS over TCP and the IPv6 listeners of iWARP.
//!
//! One address cannot serve both. One that an iWARP device has stays with that, since released nodes
//! know no other way to it, and every other goes to TCP. So while there is such a device, neither
//! has a wildcard for IPv6.

use super::{
    family::Family,
    Supervisor, //
};
use crate::{
    proto::address::Address,
    sys::{
        net::interfaces,
        parameters,
        rdma::cm, //
    }, //
};
use core::net::{
    IpAddr,
    Ipv4Addr,
    Ipv6Addr, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The listeners of RDS over TCP. An unspecified address stands for a wildcard.
///
/// Context: process, also to drop it; it sleeps.
pub(crate) trait PortUser: Send + Sync {
    /// Drops those that are not for one of these `addresses`.
    fn keep_only(&self, addresses: &[Address]);

    /// Makes those that are missing for these. One that fails is logged and tried again.
    fn listen_on(&self, addresses: &[Address]) -> Result;
}

/// Brings all listeners up to date. Returns whether that has to be done again without an event.
pub(super) fn update(
    supervisor: &Arc<Supervisor>,
    families: &mut [Family],
    tcp: &dyn PortUser,
) -> bool {
    let is_on = parameters::is_tcp_on();
    let is_shared = is_on && !supervisor.registry.iwarp.is_empty();
    let (mut addresses, mut needs_retry) = (KVec::new(), false);
    // TCP lets go first and takes last, so that an address can pass either way in one run.
    if is_on {
        match find_addresses(supervisor, is_shared, &mut addresses) {
            Ok(is_complete) => {
                tcp.keep_only(&addresses);
                needs_retry = !is_complete;
            }
            Err(_) => needs_retry = true,
        }
    }
    for family in families {
        let shares_port = is_shared && family.has(Ipv6Addr::UNSPECIFIED.into());
        needs_retry |= family.update(supervisor, shares_port).needs_retry();
    }
    needs_retry | tcp.listen_on(&addresses).is_err()
}

/// Adds to `found` the addresses on which TCP is to listen. Returns whether none is tentative.
fn find_addresses(
    supervisor: &Supervisor,
    is_shared: bool,
    found: &mut KVec<Address>,
) -> Result<bool> {
    let allowed = &supervisor.registry.allowed;
    let is_wild = |ip: IpAddr| allowed.is_all() && (ip.is_ipv4() || !is_shared);
    for any in [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()] {
        if is_wild(any) {
            found.push(Address::new(any, 0), GFP_KERNEL)?;
        }
    }
    let mut is_complete = true;
    for assigned in interfaces::addresses(&supervisor.net)? {
        let address = Address::new(assigned.ip, assigned.interface);
        if is_wild(address.ip) || !allowed.contains(address.ip) {
            continue;
        }
        if assigned.is_tentative {
            is_complete = false;
        } else if address.ip.is_ipv4() || !is_iwarp(supervisor, address)? {
            found.push(address, GFP_KERNEL)?;
        }
    }
    Ok(is_complete)
}

/// Whether an iWARP device serves `address`.
fn is_iwarp(supervisor: &Supervisor, address: Address) -> Result<bool> {
    match cm::device_of(&supervisor.net, address.with_port(0)) {
        Ok(device) => Ok(supervisor
            .registry
            .devices
            .limits(device)
            .is_some_and(|limits| limits.iwarp)),
        Err(ENOMEM) => Err(ENOMEM),
        Err(_) => Ok(false),
    }
}
