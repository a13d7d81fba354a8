// SPDX-License-Identifier: GPL-2.0

//! The `RDS_INFO_*` snapshots, in the layouts of `<linux/rds.h>`.

use super::{
    connections::*,
    oracle::*,
    paths::*,
    Socket, //
};
use crate::{
    connection::{
        ConnectionInfo,
        Host,
        MessageList, //
    },
    netns::Name,
    proto::{
        address::{
            ConnectionKey,
            Transport, //
        },
        lifecycle::Phase,
        Header, //
    },
    sys::{
        compat::ENOPROTOOPT,
        net::option::OptionOut,
        parameters::is_tcp_on,
        uapi::*, //
    },
    transport::{
        tcp::LaneInfo,
        LinkInfo, //
    }, //
};
use core::net::{
    IpAddr,
    Ipv6Addr, //
};
use kernel::prelude::*;
use zerocopy::Immutable;

#[derive(Clone, Copy)]
enum Kind {
    Counters,
    Connections,
    Sent(MessageList),
    Received,
    Sockets,
    Links,
    Streams,
    Groups,
    Paths,
    Switches,
    Queues,
    Histories,
}

/// The two families of structures.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Layout {
    /// `rds_info_*`, which leave out whatever has a local IPv6 address.
    V4,
    /// `rds6_info_*`, which list IPv4 addresses as mapped.
    V6,
}

impl Layout {
    /// Whether it lists what has this local address.
    fn has(self, local: IpAddr) -> bool {
        self == Self::V6 || local.is_ipv4()
    }
}

/// Collects the rows that fit in memory allocated ahead, and counts all.
struct Table {
    layout: Layout,
    bytes: KVVec<u8>,
    needed: usize,
}

/// Returns the size of a row, as the C module does.
pub(super) fn get(socket: &Socket, name: i32, mut value: OptionOut<'_>) -> Result<i32> {
    use {Kind::*, Layout::*, MessageList::*};
    let (kind, layout, row_len) = match name {
        RDS_INFO_COUNTERS => (Counters, V4, size_of::<rds_info_counter>()),
        RDS_INFO_CONNECTIONS => (Connections, V4, size_of::<rds_info_connection>()),
        RDS_INFO_SEND_MESSAGES => (Sent(Unposted), V4, size_of::<rds_info_message>()),
        RDS_INFO_RETRANS_MESSAGES => (Sent(Posted), V4, size_of::<rds_info_message>()),
        RDS_INFO_RECV_MESSAGES => (Received, V4, size_of::<rds_info_message>()),
        RDS_INFO_SOCKETS => (
            Sockets,
            V4,
            size_of::<rds_info_socket>() + size_of::<SocketTail>(),
        ),
        RDS_INFO_IB_CONNECTIONS => (Links, V4, size_of::<rds_info_rdma_connection>()),
        RDS6_INFO_CONNECTIONS => (Connections, V6, size_of::<rds6_info_connection>()),
        RDS6_INFO_SEND_MESSAGES => (Sent(Unposted), V6, size_of::<rds6_info_message>()),
        RDS6_INFO_RETRANS_MESSAGES => (Sent(Posted), V6, size_of::<rds6_info_message>()),
        RDS6_INFO_RECV_MESSAGES => (Received, V6, size_of::<rds6_info_message>()),
        RDS6_INFO_SOCKETS => (
            Sockets,
            V6,
            size_of::<rds6_info_socket>() + size_of::<SocketTail>(),
        ),
        RDS6_INFO_IB_CONNECTIONS => (Links, V6, size_of::<rds6_info_rdma_connection>()),
        RDS_INFO_TCP_SOCKETS if is_tcp_on() => (Streams, V4, size_of::<rds_info_tcp_socket>()),
        RDS6_INFO_TCP_SOCKETS if is_tcp_on() => (Streams, V6, size_of::<rds6_info_tcp_socket>()),
        RDS_PATH_GROUPS => (Groups, V6, size_of::<GroupRow>()),
        RDS_INFO_PATHS => (Paths, V6, size_of::<PathRow>()),
        RDS_INFO_PATH_SWITCHES => (Switches, V6, size_of::<SwitchRow>()),
        RDS_INFO_QUEUES => (Queues, V6, size_of::<QueueRow>()),
        RDS_INFO_CONN_PATHS => (Histories, V4, size_of::<PathsRow>()),
        RDS6_INFO_CONN_PATHS => (Histories, V6, size_of::<PathsRow>()),
        _ => return Err(ENOPROTOOPT),
    };
    // The rows are collected under spinlocks, so a first pass finds out how many there are.
    let (room, mut capacity) = (value.len(), 0);
    loop {
        let mut table = Table {
            layout,
            bytes: KVVec::with_capacity(capacity, GFP_KERNEL_ACCOUNT)?,
            needed: 0,
        };
        table.fill(socket, kind);
        value.set_len(table.needed);
        if table.needed > room {
            return Err(ENOSPC);
        } else if table.needed == table.bytes.len() {
            value.append(&table.bytes)?;
            return Ok(row_len as i32);
        }
        capacity = room.min(table.needed * 2);
    }
}

/// Adds a row in the table's layout, unless that leaves out the first address. The two structures
/// share the names of their fields, and any that is not given is zero.
macro_rules! add_row {
    ($table:expr, $v4:ident | $v6:ident {
        [$local:ident: $local_ip:expr, $peer:ident: $peer_ip:expr],
        $($field:ident: $value:expr,)*
    } $(and in V4 { $only:ident: $only_value:expr })?) => {
        #[allow(clippy::needless_update, reason = "only some of the structures have more fields")]
        match $table.layout {
            layout if !layout.has($local_ip) => {}
            Layout::V4 => $table.add(&$v4 {
                $local: v4($local_ip),
                $peer: v4($peer_ip),
                $($field: $value,)*
                $($only: $only_value,)?
                ..Default::default()
            }),
            Layout::V6 => $table.add(&$v6 {
                $local: v6($local_ip),
                $peer: v6($peer_ip),
                $($field: $value,)*
                ..Default::default()
            }),
        }
    };
}

impl Table {
    fn fill(&mut self, socket: &Socket, kind: Kind) {
        let (connections, sockets) = (socket.namespace.connections(), socket.namespace.sockets());
        match kind {
            Kind::Counters => socket.counters.all().for_each(|(name, value)| {
                let name = padded(name);
                self.add(&rds_info_counter { name, value });
            }),
            Kind::Connections => connections
                .active()
                .for_each(|c| self.connection(&c.info())),
            Kind::Links => connections.active().for_each(|c| self.link(&c.info())),
            Kind::Streams => connections
                .active()
                .for_each(|c| c.for_each_lane(|lane| self.stream(&lane))),
            Kind::Sent(list) => connections.iter(None).for_each(|connection| {
                connection.for_each_message(list, |header| self.message(connection.key(), header));
            }),
            Kind::Groups => (socket.namespace.directory().into_iter())
                .flat_map(|directory| directory.groups())
                .for_each(|group| self.add(&GroupRow::new(&group))),
            Kind::Paths => connections
                .active()
                .for_each(|c| c.for_each_path(|info| self.add(&PathRow::new(c.key(), info)))),
            Kind::Switches => connections
                .active()
                .for_each(|c| c.for_each_switch(|one| self.add(&SwitchRow::new(c.key(), one)))),
            Kind::Queues => connections
                .active()
                .for_each(|c| self.add(&QueueRow::new(&c))),
            Kind::Histories => connections.active().for_each(|c| self.history(&c.info())),
            Kind::Received => sockets.for_each(|socket| self.received(socket)),
            Kind::Sockets => sockets.for_each(|socket| self.socket(socket)),
        }
    }

    fn add(&mut self, row: &(impl IntoBytes + Immutable)) {
        self.needed += row.as_bytes().len();
        if self.needed <= self.bytes.capacity() {
            // It is within the capacity, so nothing is allocated and nothing can fail.
            let _ = self.bytes.extend_from_slice(row.as_bytes(), GFP_NOWAIT);
        }
    }

    fn connection(&mut self, info: &ConnectionInfo) {
        let key = &info.key;
        let (transport, flags) = transport_and_flags(info);
        add_row!(self, rds_info_connection | rds6_info_connection {
            [laddr: key.local.ip, faddr: key.peer.ip],
            next_tx_seq: info.next_sent,
            next_rx_seq: info.next_received,
            transport: transport,
            flags: flags,
        } and in V4 { tos: key.tos });
    }

    fn history(&mut self, info: &ConnectionInfo) {
        if self.layout.has(info.key.local.ip) {
            let (transport, flags) = transport_and_flags(info);
            self.add(&PathsRow::new(info, transport, flags));
        }
    }

    fn link(&mut self, info: &ConnectionInfo) {
        let key = &info.key;
        let link = match info.link {
            _ if key.transport != Transport::Rdma => return,
            Some(LinkInfo::Rdma(link)) => link,
            Some(LinkInfo::Tcp) | None => Default::default(),
        };
        let [local_gid, peer_gid] = link.gids;
        add_row!(self, rds_info_rdma_connection | rds6_info_rdma_connection {
            [src_addr: key.local.ip, dst_addr: key.peer.ip],
            src_gid: local_gid,
            dst_gid: peer_gid,
            max_send_wr: link.send_slots,
            max_recv_wr: link.receive_slots,
            max_send_sge: link.max_sges,
            rdma_mr_max: link.max_regions,
            rdma_mr_size: link.max_region_pages,
            tos: key.tos,
            sl: key.service_level(),
        });
    }

    /// The C module gives the start of its last message too, which a packed frame does not have.
    fn stream(&mut self, lane: &LaneInfo) {
        let ([local, peer], (queued, acknowledged)) = (lane.ends, lane.sequences);
        add_row!(self, rds_info_tcp_socket | rds6_info_tcp_socket {
            [local_addr: local.ip(), peer_addr: peer.ip()],
            local_port: local.port().to_be(),
            peer_port: peer.port().to_be(),
            hdr_rem: lane.awaited.0 as u64,
            data_rem: lane.awaited.1 as u64,
            last_sent_nxt: queued,
            last_expected_una: queued,
            last_seen_una: acknowledged,
        });
    }

    /// The header's source port is the local one.
    fn message(&mut self, key: &ConnectionKey, header: &Header) {
        add_row!(self, rds_info_message | rds6_info_message {
            [laddr: key.local.ip, faddr: key.peer.ip],
            seq: header.sequence,
            len: header.len,
            lport: header.source_port.to_be(),
            fport: header.dest_port.to_be(),
            tos: key.tos,
        });
    }

    fn received(&mut self, socket: &Socket) {
        let Ok(binding) = socket.bound() else {
            return;
        };
        for datagram in socket.state.lock().inbound.iter() {
            let key = ConnectionKey {
                local: binding.name.address,
                peer: datagram.from.address,
                tos: datagram.tos,
                transport: binding.transport,
            };
            let header = Header {
                sequence: datagram.sequence,
                len: datagram.len,
                source_port: binding.name.port,
                dest_port: datagram.from.port,
                ..Header::default()
            };
            self.message(&key, &header);
        }
    }

    fn socket(&mut self, socket: &Socket) {
        let own = socket.held_name();
        let peer = socket.state.lock().peer;
        let ip =
            |name: Option<Name>| name.map_or(Ipv6Addr::UNSPECIFIED.into(), |name| name.address.ip);
        let port = |name: Option<Name>| name.map_or(0, |name| name.port.to_be());
        if !self.layout.has(ip(own)) {
            return;
        }
        add_row!(self, rds_info_socket | rds6_info_socket {
            [bound_addr: ip(own), connected_addr: ip(peer)],
            bound_port: port(own),
            connected_port: port(peer),
            sndbuf: socket.sock.send_limit() as u32,
            rcvbuf: socket.sock.receive_limit() as u32,
            inum: socket.sock.inode(),
        });
        self.add(&SocketTail::new(socket));
    }
}

/// The name of a connection's transport, and the flags of its state.
fn transport_and_flags(info: &ConnectionInfo) -> ([u8; 16], u8) {
    let flags = match info.phase {
        Phase::Down => 0,
        Phase::Resolving | Phase::Connecting | Phase::Opening => {
            RDS_INFO_CONNECTION_FLAG_CONNECTING
        }
        Phase::Up if info.sending => {
            RDS_INFO_CONNECTION_FLAG_CONNECTED | RDS_INFO_CONNECTION_FLAG_SENDING
        }
        Phase::Up => RDS_INFO_CONNECTION_FLAG_CONNECTED,
    };
    let transport = match info.key.transport {
        Transport::Rdma => "infiniband",
        Transport::Tcp => "tcp",
        Transport::Loopback => "loopback",
    };
    (padded(transport), flags as u8)
}

/// An address as a `__be32`. One that has no such form is 0.
fn v4(ip: IpAddr) -> u32 {
    match ip {
        IpAddr::V4(ip) => ip.to_bits().to_be(),
        IpAddr::V6(_) => 0,
    }
}

fn v6(ip: IpAddr) -> in6_addr {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().into(),
        IpAddr::V6(ip) => ip.into(),
    }
}

/// `text` with at least one zero after it.
fn padded<const N: usize>(text: &str) -> [u8; N] {
    let mut bytes = [0; N];
    bytes
        .iter_mut()
        .zip(text.bytes())
        .take(N - 1)
        .for_each(|(to, from)| *to = from);
    bytes
}
