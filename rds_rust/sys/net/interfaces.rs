// SPDX-License-Identifier: GPL-2.0

//! The IP addresses of a namespace's interfaces.

use super::{
    bindings,
    Net, //
};
use core::net::{
    IpAddr,
    Ipv6Addr, //
};
use kernel::prelude::*;

/// An address that an interface has.
#[derive(Clone, Copy)]
pub(crate) struct Assigned {
    /// The address.
    pub(crate) ip: IpAddr,
    /// The interface's index.
    pub(crate) interface: u32,
    /// IPv6 has yet to find that no other host has it. No notifier tells when it has.
    pub(crate) is_tentative: bool,
    /// The interface is up, and has a carrier.
    pub(crate) is_up: bool,
}

/// What one walk over the addresses has found.
struct Walk {
    /// As many as there was room for, since a walk cannot sleep.
    found: KVVec<Assigned>,
    /// How many there were.
    count: usize,
}

/// Every address of `net`, of both families.
///
/// Context: process; it may sleep.
pub(crate) fn addresses(net: &Net) -> Result<KVVec<Assigned>> {
    let mut room = 0;
    loop {
        let found = KVVec::with_capacity(room, GFP_KERNEL)?;
        let mut walk = Walk { found, count: 0 };
        // SAFETY: The namespace is alive, and `visit` is called only during this call.
        unsafe {
            bindings::rds_rust_for_each_address(net.as_ptr(), (&raw mut walk).cast(), Some(visit))
        };
        if walk.count == walk.found.len() {
            return Ok(walk.found);
        }
        room = 2 * walk.count;
    }
}

/// Whether `ip` is an address of `net`: of the `interface` with this index, or of any for 0.
///
/// Context: process or bottom half.
pub(crate) fn is_local(net: &Net, ip: IpAddr, interface: u32) -> bool {
    let bytes = match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    };
    // SAFETY: The namespace is alive, and the function reads 16 bytes.
    unsafe { bindings::rds_rust_is_local(net.as_ptr(), bytes.as_ptr(), interface) }
}

/// Records one address.
///
/// # Safety
///
/// `walk` is a [`Walk`] that nothing else uses, and `ip` points to 16 bytes.
unsafe extern "C" fn visit(
    walk: *mut c_void,
    ip: *const u8,
    interface: u32,
    is_tentative: bool,
    is_up: bool,
) {
    // SAFETY: By the caller's promise.
    let (walk, ip) = unsafe { (&mut *walk.cast::<Walk>(), ip.cast::<[u8; 16]>().read()) };
    walk.count += 1;
    // The count shows whether it had no room.
    let _ = walk.found.push_within_capacity(Assigned {
        ip: Ipv6Addr::from(ip).to_canonical(),
        interface,
        is_tentative,
        is_up,
    });
}
