// SPDX-License-Identifier: GPL-2.0

//! rds_rust's socket options for the queue of each connection, and for removing a connection.

use crate::{names, record::Record};
use nix::{errno::Errno, libc};
use socket2::{Domain, Socket, Type};
use std::{io, net::IpAddr, os::fd::AsRawFd, time::Duration};

const SOL_RDS: libc::c_int = 276;
const RDS_CONN_REMOVE: libc::c_int = 20003;
const RDS_INFO_QUEUES: libc::c_int = 20004;
/// A row starts with what names its connection.
const KEY_SIZE: usize = 40;

pub struct Queue {
    key: [u8; KEY_SIZE],
    pub local: IpAddr,
    pub peer: IpAddr,
    pub tos: u8,
    pub transport: &'static str,
    /// Those that are not yet acknowledged, whether or not they have been sent.
    pub messages: u64,
    pub bytes: u64,
    /// The age of the oldest.
    pub oldest: Duration,
    /// The links that have been up and have ended.
    pub drops: u64,
    /// How many of the peer's ports are congested.
    pub congested_ports: u32,
}

/// One for each connection. `None` with the C module and the first release of rds_rust.
pub fn list() -> io::Result<Option<Vec<Queue>>> {
    let (socket, mut bytes) = (open()?, Vec::new());
    loop {
        match get(&socket, &mut bytes) {
            (Ok(row_size), length) => {
                let rows = bytes[..length].chunks(row_size.max(1)).map(parse);
                let rows = rows.collect::<Option<_>>().map(Some);
                return rows.ok_or_else(|| io::Error::other("a row is too short"));
            }
            // With room to spare, so that a growing table cannot stay ahead.
            (Err(Errno::ENOSPC), needed) => bytes.resize(needed + needed / 2, 0),
            (Err(Errno::ENOPROTOOPT), _) => return Ok(None),
            (Err(error), _) => return Err(error.into()),
        }
    }
}

impl Queue {
    /// Removes the connection, and drops its messages. `EISCONN` if it has a link.
    #[expect(unsafe_code, reason = "no library has this option")]
    pub fn remove(&self) -> io::Result<()> {
        let socket = open()?;
        let (fd, key) = (socket.as_raw_fd(), self.key.as_ptr().cast());
        // SAFETY: The kernel reads at most `KEY_SIZE` bytes, which `key` has.
        let result = unsafe { libc::setsockopt(fd, SOL_RDS, RDS_CONN_REMOVE, key, KEY_SIZE as _) };
        Ok(Errno::result(result).map(drop)?)
    }
}

fn open() -> io::Result<Socket> {
    Socket::new(
        Domain::from(libc::AF_RDS),
        Type::from(libc::SOCK_SEQPACKET),
        None,
    )
}

/// Returns the size of a row, and the bytes that were written or else are needed.
#[expect(unsafe_code, reason = "no library has this option")]
fn get(socket: &Socket, room: &mut [u8]) -> (nix::Result<usize>, usize) {
    let mut length =
        libc::c_int::try_from(room.len()).unwrap_or(libc::c_int::MAX) as libc::socklen_t;
    let (fd, room) = (socket.as_raw_fd(), room.as_mut_ptr().cast());
    // SAFETY: The kernel writes at most `length` bytes, which `room` has.
    let result = unsafe { libc::getsockopt(fd, SOL_RDS, RDS_INFO_QUEUES, room, &mut length) };
    (
        Errno::result(result).map(|size| size as usize),
        length as usize,
    )
}

fn parse(row: &[u8]) -> Option<Queue> {
    let mut record = Record(row);
    let (local, peer) = (record.ip()?, record.ip()?);
    let [tos, transport, ..] = record.bytes::<8>()?;
    Some(Queue {
        key: *row.first_chunk()?,
        local,
        peer,
        tos,
        transport: names::transport(transport).unwrap_or("unknown"),
        messages: record.u64()?,
        bytes: record.u64()?,
        oldest: Duration::from_millis(record.u64()?),
        drops: record.u64()?,
        congested_ports: record.u32()?,
    })
}
