// SPDX-License-Identifier: GPL-2.0

//! The TCP sockets that listen in this namespace, as `ss -lt` shows them.

use crate::netlink::{self, SOCK_DIAG_BY_FAMILY};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use nix::libc;
use std::{
    io,
    net::{IpAddr, SocketAddr},
};

const TCP_LISTEN: u32 = 10;
/// The size of `struct inet_diag_sockid`.
const ID_SIZE: usize = 48;

pub struct Listener {
    pub address: SocketAddr,
    /// The index of the interface that it is bound to, or 0.
    pub interface: u32,
    pub uid: u32,
    pub inode: u64,
}

/// Those of both families, since one of IPv6 can hold a port of IPv4 too.
pub fn on_port(port: u16) -> io::Result<Vec<Listener>> {
    let mut found = Vec::new();
    for family in [libc::AF_INET, libc::AF_INET6] {
        // This is a `struct inet_diag_req_v2`.
        let head = [family as u8, libc::IPPROTO_TCP as u8, 0, 0];
        let request = [
            &head[..],
            &(1u32 << TCP_LISTEN).to_ne_bytes(),
            &[0; ID_SIZE],
        ]
        .concat();
        for answer in netlink::dump(NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, request)? {
            found.push(parse(&answer).ok_or_else(netlink::malformed)?);
        }
    }
    found.retain(|each| each.address.port() == port);
    Ok(found)
}

/// Reads a `struct inet_diag_msg`.
fn parse(bytes: &[u8]) -> Option<Listener> {
    let word = |at| Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?));
    let ip: IpAddr = match i32::from(*bytes.first()?) {
        libc::AF_INET => (*bytes.get(8..)?.first_chunk::<4>()?).into(),
        _ => (*bytes.get(8..)?.first_chunk::<16>()?).into(),
    };
    Some(Listener {
        address: SocketAddr::new(ip, u16::from_be_bytes(*bytes.get(4..)?.first_chunk()?)),
        interface: word(40)?,
        uid: word(64)?,
        inode: word(68)?.into(),
    })
}
