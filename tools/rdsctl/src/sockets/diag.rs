// SPDX-License-Identifier: GPL-2.0

//! Listing and destroying sockets through `NETLINK_SOCK_DIAG`, as `rds_diag.h` defines it.

use super::{Backlog, Socket};
use crate::{
    netlink::{self, Attributes, SOCK_DIAG_BY_FAMILY},
    record::Record,
};
use netlink_sys::protocols::NETLINK_SOCK_DIAG;
use nix::libc;
use serde::Serialize;
use std::{io, net::SocketAddr};

const SOCK_DESTROY: u16 = 21;
const F_BOUND: u8 = 0x01;
const F_CONNECTED: u8 = 0x02;
const F_CONGESTED: u8 = 0x04;
const F_DESTROYED: u8 = 0x08;
const MEMINFO: u16 = 1;
const CGROUP_ID: u16 = 2;

/// What the `RDS_INFO_*` snapshots do not tell of a socket.
pub struct Diagnosis {
    /// Unlike an inode's number, it is never used again.
    pub cookie: u64,
    pub uid: u32,
    pub cgroup_id: Option<u64>,
    pub tos: u8,
    pub transport: Option<&'static str>,
    pub is_destroyed: bool,
    pub memory: Memory,
}

/// The bytes of kernel memory that its messages take.
#[derive(Clone, Copy, Serialize)]
pub struct Memory {
    pub unread: u32,
    pub unacknowledged: u32,
}

/// `None` if the module or the kernel has no sock_diag.
pub fn list() -> io::Result<Option<Vec<Socket>>> {
    let is_missing = |error: &io::Error| {
        matches!(
            error.raw_os_error(),
            Some(libc::ENOENT | libc::EPROTONOSUPPORT)
        )
    };
    match netlink::dump(NETLINK_SOCK_DIAG, SOCK_DIAG_BY_FAMILY, request(0, 0)) {
        Err(error) if is_missing(&error) => Ok(None),
        answers => {
            let sockets = answers?.into_iter().map(|answer| parse(&answer));
            let sockets = sockets.collect::<Option<_>>();
            sockets.map(Some).ok_or_else(netlink::malformed)
        }
    }
}

pub fn destroy(inode: u64, cookie: u64) -> io::Result<()> {
    netlink::command(NETLINK_SOCK_DIAG, SOCK_DESTROY, request(inode, cookie))
}

/// A `struct rds_diag_req`.
fn request(inode: u64, cookie: u64) -> Vec<u8> {
    let head = [libc::AF_RDS as u8, 0, 0, 0, 0, 0, 0, 0];
    [head, inode.to_ne_bytes(), cookie.to_ne_bytes()].concat()
}

/// Reads a `struct rds_diag_msg` and its attributes.
fn parse(bytes: &[u8]) -> Option<Socket> {
    let mut record = Record(bytes);
    let [_family, flags, tos, transport] = record.bytes()?;
    let (port, peer_port) = (record.port()?, record.port()?);
    let local = SocketAddr::new(record.ip()?, port);
    let peer = SocketAddr::new(record.ip()?, peer_port);
    let (_interface, uid) = (record.u32()?, record.u32()?);
    let (inode, cookie) = (record.u64()?, record.u64()?);
    let (unread, unacknowledged) = (record.u64()?, record.u64()?);
    let mut backlog = |bytes| {
        let messages = record.u32()?.into();
        Some(Backlog { messages, bytes })
    };
    let (unread, unacknowledged) = (backlog(unread)?, backlog(unacknowledged)?);

    let attributes = Attributes::parse(record.0).ok()?;
    let meminfo = attributes.get(MEMINFO)?;
    let figure = |index: libc::c_int| Record(meminfo.get(index as usize * 4..)?).u32();
    Some(Socket {
        local: (flags & F_BOUND != 0).then_some(local),
        peer: (flags & F_CONNECTED != 0).then_some(peer),
        unread,
        // The kernel doubles the value that a program sets, and RDS lets half of that be payload.
        receive_limit: figure(libc::SK_MEMINFO_RCVBUF)? / 2,
        unacknowledged,
        send_limit: figure(libc::SK_MEMINFO_SNDBUF)? / 2,
        congested: Some(flags & F_CONGESTED != 0),
        inode,
        processes: Vec::new(),
        diagnosis: Some(Diagnosis {
            cookie,
            uid,
            cgroup_id: attributes.get(CGROUP_ID).and_then(|id| Record(id).u64()),
            tos,
            transport: crate::names::transport(transport),
            is_destroyed: flags & F_DESTROYED != 0,
            memory: Memory {
                unread: figure(libc::SK_MEMINFO_RMEM_ALLOC)?,
                unacknowledged: figure(libc::SK_MEMINFO_WMEM_QUEUED)?,
            },
        }),
    })
}
