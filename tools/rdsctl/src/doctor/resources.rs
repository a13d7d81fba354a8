// SPDX-License-Identifier: GPL-2.0

//! What exists on an RDMA device, as `rdma resource` shows it. It needs no privilege.

use crate::netlink::{self, Attributes};
use netlink_sys::protocols::NETLINK_RDMA;
use nix::libc;
use std::{
    io,
    net::{IpAddr, SocketAddr},
};

// From <rdma/rdma_netlink.h>. A message's type is the client, RDMA_NL_NLDEV, and its command.
const NLDEV: u16 = 5 << 10;
const CMD_GET: u16 = 1;
const ATTR_DEV_INDEX: u16 = 1;
const ATTR_DEV_NAME: u16 = 2;
const ATTR_PORT_INDEX: u16 = 3;
const ATTR_RES_TYPE: u16 = 26;
const ATTR_RES_STATE: u16 = 27;
const ATTR_RES_KERN_NAME: u16 = 29;
const ATTR_RES_SRC_ADDR: u16 = 33;

const IB_QPT_GSI: u8 = 1;
const IB_QPS_ERR: u8 = 6;
const RDMA_CM_LISTEN: u8 = 8;

/// A kind of resource: the command that lists it, and the attributes that nest its entries.
struct Kind {
    command: u16,
    table: u16,
    entry: u16,
}

const QUEUE_PAIRS: Kind = Kind {
    command: 10,
    table: 19,
    entry: 20,
};
const CM_IDS: Kind = Kind {
    command: 11,
    table: 30,
    entry: 31,
};

/// Whether queue pair 1 of a port, which carries all connection requests, is in the error state.
pub fn has_management_failed(device: &str, port: u32) -> io::Result<bool> {
    let states = list(device, &QUEUE_PAIRS, |entry| {
        let is_it = entry.u8(ATTR_RES_TYPE)? == IB_QPT_GSI && entry.u32(ATTR_PORT_INDEX)? == port;
        entry.u8(ATTR_RES_STATE).filter(|_| is_it)
    })?;
    let state = states.first();
    let state = state.ok_or_else(|| io::Error::other("the kernel does not list it"))?;
    Ok(*state == IB_QPS_ERR)
}

/// The addresses on which a kernel module listens on a device.
pub fn listeners(device: &str, module: &str) -> io::Result<Vec<SocketAddr>> {
    list(device, &CM_IDS, |entry| {
        let is_one = entry.u8(ATTR_RES_STATE)? == RDMA_CM_LISTEN
            && entry.text(ATTR_RES_KERN_NAME)? == module.as_bytes();
        address(entry.get(ATTR_RES_SRC_ADDR).filter(|_| is_one)?)
    })
}

fn list<T>(
    device: &str,
    kind: &Kind,
    read: impl Fn(&Attributes<'_>) -> Option<T>,
) -> io::Result<Vec<T>> {
    let request = netlink::attribute(ATTR_DEV_INDEX, &index_of(device)?.to_ne_bytes())?;
    let mut found = Vec::new();
    for answer in netlink::dump(NETLINK_RDMA, NLDEV | kind.command, request)? {
        let table = Attributes::parse(&answer)?.get(kind.table);
        for entry in Attributes::parse(table.unwrap_or_default())?.all(kind.entry) {
            found.extend(read(&Attributes::parse(entry)?));
        }
    }
    Ok(found)
}

fn index_of(device: &str) -> io::Result<u32> {
    for answer in netlink::dump(NETLINK_RDMA, NLDEV | CMD_GET, Vec::new())? {
        let attributes = Attributes::parse(&answer)?;
        let is_it = attributes.text(ATTR_DEV_NAME) == Some(device.as_bytes());
        if let Some(index) = attributes.u32(ATTR_DEV_INDEX).filter(|_| is_it) {
            return Ok(index);
        }
    }
    Err(io::Error::from_raw_os_error(libc::ENODEV))
}

/// Reads a `sockaddr_storage`.
fn address(bytes: &[u8]) -> Option<SocketAddr> {
    let (family, rest) = bytes.split_first_chunk()?;
    let (port, rest) = rest.split_first_chunk()?;
    let ip: IpAddr = match u16::from_ne_bytes(*family).into() {
        libc::AF_INET => (*rest.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*rest.get(4..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some(SocketAddr::new(ip, u16::from_be_bytes(*port)))
}
