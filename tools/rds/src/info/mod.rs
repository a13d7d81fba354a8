// SPDX-License-Identifier: GPL-2.0

//! What the kernel holds: the `RDS_INFO_*` snapshots of rds_rust or of the C module.
//!
//! They need no privilege. All but the counters are of the caller's network namespace. Each call
//! opens an RDS socket, which on some systems loads a module.
//!
//! ```no_run
//! # fn f() -> std::io::Result<()> {
//! println!("{} sockets are open", rds::info::sockets()?.len());
//! # Ok(()) }
//! ```

pub(crate) mod snapshot;
#[cfg(test)]
mod tests;

use crate::abi;
use snapshot::{Form, Record, Source};
use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    fs::File,
    io,
    net::{IpAddr, Ipv6Addr, SocketAddr},
    os::{fd::OwnedFd, unix::fs::MetadataExt},
};

/// What carries all datagrams of one type of service between two addresses.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// for rds::info::Connection { local, peer, .. } in rds::info::connections()? {
///     println!("{local} to {peer}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Connection {
    /// This node's address.
    pub local: IpAddr,
    /// The other end's.
    pub peer: IpAddr,
    /// The kernel tells it for every IPv4 connection, but for IPv6 only over RDMA.
    pub tos: Option<u8>,
    /// `infiniband`, which stands for any RDMA device, `loopback` or `tcp`.
    pub transport: String,
    /// Whether datagrams can flow.
    pub state: State,
    /// The sequence number of the next datagram to be queued.
    pub next_sent: u64,
    /// That of the next one expected.
    pub next_received: u64,
}

impl Connection {
    /// Whether it runs over an RDMA device.
    ///
    /// ```no_run
    /// # fn f() -> std::io::Result<()> {
    /// let uses_rdma = rds::info::connections()?.iter().any(|each| each.is_rdma());
    /// # Ok(()) }
    /// ```
    pub fn is_rdma(&self) -> bool {
        self.transport == "infiniband"
    }

    /// Whether it runs over TCP.
    ///
    /// ```no_run
    /// # fn f() -> std::io::Result<()> {
    /// let uses_tcp = rds::info::connections()?.iter().any(|each| each.is_tcp());
    /// # Ok(()) }
    /// ```
    pub fn is_tcp(&self) -> bool {
        self.transport == "tcp"
    }
}

/// The state of a [`Connection`].
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let all_up = rds::info::connections()?.iter().all(|each| each.state == rds::info::State::Up);
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It is idle, or between two attempts.
    Down,
    /// An attempt is under way.
    Connecting,
    /// Datagrams can flow.
    Up,
}

/// The RDMA side of a connection. While that is not up, the GIDs and sizes are zero.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// for rds::info::Link { peer, peer_gid, .. } in rds::info::links()? {
///     println!("{peer} has {peer_gid}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Link {
    /// This node's address.
    pub local: IpAddr,
    /// The other end's.
    pub peer: IpAddr,
    /// The type of service.
    pub tos: u8,
    /// The GID of the local port.
    pub local_gid: Ipv6Addr,
    /// The GID of the peer's.
    pub peer_gid: Ipv6Addr,
    /// The size of the send ring.
    pub send_slots: u32,
    /// The size of the receive ring.
    pub receive_slots: u32,
}

/// An open socket.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// for rds::info::Socket { local, inode, .. } in rds::info::sockets()? {
///     println!("{inode} is bound to {local:?}");
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Socket {
    /// What it is bound to.
    pub local: Option<SocketAddr>,
    /// Its default destination.
    pub peer: Option<SocketAddr>,
    /// How many bytes may be unacknowledged.
    pub send_limit: u32,
    /// How many unread bytes its port holds before it is congested.
    pub receive_limit: u32,
    /// As in `socket:[N]` under `/proc/PID/fd`.
    pub inode: u64,
}

/// A datagram in a [`Queue`].
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let unread: Vec<rds::info::Message> = rds::info::messages(rds::info::Queue::Unread)?;
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Message {
    /// This node's end, whichever way it travels.
    pub local: SocketAddr,
    /// The other end.
    pub peer: SocketAddr,
    /// The type of service.
    pub tos: u8,
    /// Its number on its connection.
    pub sequence: u64,
    /// Bytes of payload.
    pub length: u32,
}

/// Where a datagram waits.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let is_idle = rds::info::messages(rds::info::Queue::Unsent)?.is_empty();
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Queue {
    /// It has yet to be handed to the device.
    Unsent,
    /// The peer has yet to acknowledge it.
    Unacknowledged,
    /// A local socket has yet to read it.
    Unread,
}

/// Every counter, by name.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// println!("{} resets", rds::info::counters()?["conn_reset"]);
/// # Ok(()) }
/// ```
pub fn counters() -> io::Result<BTreeMap<String, u64>> {
    let counters = Source::open()?.take(abi::INFO_COUNTERS, Form::Narrow, counter)?;
    Ok(counters.into_iter().collect())
}

/// Every connection.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// println!("{} connections", rds::info::connections()?.len());
/// # Ok(()) }
/// ```
pub fn connections() -> io::Result<Vec<Connection>> {
    let source = Source::open()?;
    // Only the narrow form has the type of service, and only the wide one has IPv6.
    let [narrow, wide] = abi::INFO_CONNECTIONS;
    let mut all = source.take(narrow, Form::Narrow, connection)?;
    let mut ipv6 = or_none(source.take(wide, Form::Wide, connection))?;
    ipv6.retain(|connection| connection.local.is_ipv6());
    if !ipv6.is_empty() {
        learn_tos(&mut ipv6, &links()?);
    }
    all.append(&mut ipv6);
    Ok(all)
}

/// The RDMA side of every connection that has one.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let slots: u32 = rds::info::links()?.iter().map(|link| link.receive_slots).sum();
/// # Ok(()) }
/// ```
pub fn links() -> io::Result<Vec<Link>> {
    or_none(Source::open()?.widest(abi::INFO_IB_CONNECTIONS, link))
}

/// Every socket, but for the one that this call asks through.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let bound = rds::info::sockets()?.into_iter().filter_map(|each| each.local);
/// # Ok(()) }
/// ```
pub fn sockets() -> io::Result<Vec<Socket>> {
    let source = Source::open()?;
    let mut sockets = source.widest(abi::INFO_SOCKETS, socket)?;
    let own = File::from(OwnedFd::from(source.0)).metadata()?.ino();
    sockets.retain(|socket| socket.inode != own);
    Ok(sockets)
}

/// Every datagram that waits in this way.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let unsent = rds::info::messages(rds::info::Queue::Unsent)?;
/// # Ok(()) }
/// ```
pub fn messages(queue: Queue) -> io::Result<Vec<Message>> {
    let options = match queue {
        Queue::Unsent => abi::INFO_SEND_MESSAGES,
        Queue::Unacknowledged => abi::INFO_RETRANS_MESSAGES,
        Queue::Unread => abi::INFO_RECV_MESSAGES,
    };
    Source::open()?.widest(options, message)
}

fn or_none<T>(result: io::Result<Vec<T>>) -> io::Result<Vec<T>> {
    match result {
        Err(error) if snapshot::is_missing(&error) => Ok(Vec::new()),
        result => result,
    }
}

/// Both snapshots walk the same table, so between two addresses they have the same order.
fn learn_tos(connections: &mut [Connection], links: &[Link]) {
    let mut values = HashMap::<_, VecDeque<u8>>::new();
    for link in links {
        let ends = (link.local, link.peer);
        values.entry(ends).or_default().push_back(link.tos);
    }
    for connection in connections.iter_mut().filter(|each| each.is_rdma()) {
        let left = values.get_mut(&(connection.local, connection.peer));
        connection.tos = left.and_then(VecDeque::pop_front);
    }
}

fn counter(record: &mut Record<'_>) -> Option<(String, u64)> {
    Some((record.text::<32>()?, record.u64()?))
}

fn connection(record: &mut Record<'_>) -> Option<Connection> {
    Some(Connection {
        next_sent: record.u64()?,
        next_received: record.u64()?,
        local: record.ip()?,
        peer: record.ip()?,
        transport: record.text::<16>()?,
        state: match record.u8()? {
            flags if flags & abi::CONNECTION_CONNECTED != 0 => State::Up,
            flags if flags & abi::CONNECTION_CONNECTING != 0 => State::Connecting,
            _ => State::Down,
        },
        tos: match record.form {
            Form::Narrow => Some(record.u8()?),
            Form::Wide => None,
        },
    })
}

fn link(record: &mut Record<'_>) -> Option<Link> {
    let (local, peer) = (record.ip()?, record.ip()?);
    let (local_gid, peer_gid) = (record.bytes::<16>()?.into(), record.bytes::<16>()?.into());
    let (send_slots, receive_slots) = (record.u32()?, record.u32()?);
    let _limits_of_the_device = record.bytes::<12>()?;
    Some(Link {
        local,
        peer,
        tos: record.u8()?,
        local_gid,
        peer_gid,
        send_slots,
        receive_slots,
    })
}

fn socket(record: &mut Record<'_>) -> Option<Socket> {
    let send_limit = record.u32()?;
    let (local, peer) = record.ends()?;
    let if_set = |end: SocketAddr| (!end.ip().is_unspecified()).then_some(end);
    Some(Socket {
        local: if_set(local),
        peer: if_set(peer),
        send_limit,
        receive_limit: record.u32()?,
        inode: record.u64()?,
    })
}

fn message(record: &mut Record<'_>) -> Option<Message> {
    let (sequence, length) = (record.u64()?, record.u32()?);
    let (local, peer) = record.ends()?;
    let [_flags, tos] = record.bytes()?;
    Some(Message {
        local,
        peer,
        tos,
        sequence,
        length,
    })
}
