// SPDX-License-Identifier: GPL-2.0

//! The `RDS_INFO_*` snapshots, in the layouts of `<linux/rds.h>`.

use super::{
    Name,
    Socket, //
};
use crate::{
    proto::{
        address::Path,
        lifecycle::Phase,
        wire::Encoded,
        Envelope, //
    },
    sys::net::option::OptionOut,
    transport::{
        snapshot::ConnectionView,
        stats, //
    },
};
use core::net::{
    IpAddr,
    Ipv6Addr, //
};
use kernel::prelude::*;

const COUNTER_NAME_LEN: usize = 32;
const TRANSPORT_NAME_LEN: usize = 16;
const SENDING: u8 = 0x01;
const CONNECTING: u8 = 0x02;
const CONNECTED: u8 = 0x04;

type Row = Encoded<92>;

#[derive(Clone, Copy)]
enum Kind {
    Counters,
    Connections,
    Unposted,
    Posted,
    Received,
    Sockets,
    Links,
}

/// Collects the rows that fit in memory allocated ahead, and counts all.
struct Table {
    /// Addresses take 16 bytes, and IPv4 ones are listed as mapped.
    wide: bool,
    bytes: KVVec<u8>,
    needed: usize,
}

/// Returns the size of a row, as the C module does.
pub(super) fn get(socket: &Socket, name: i32, mut value: OptionOut<'_>) -> Result<i32> {
    let (kind, wide, row_len) = match name {
        10000 => (Kind::Counters, false, 40),
        10001 => (Kind::Connections, false, 42),
        10003 => (Kind::Unposted, false, 26),
        10004 => (Kind::Posted, false, 26),
        10005 => (Kind::Received, false, 26),
        10006 => (Kind::Sockets, false, 28),
        10008 => (Kind::Links, false, 68),
        10011 => (Kind::Connections, true, 65),
        10012 => (Kind::Unposted, true, 50),
        10013 => (Kind::Posted, true, 50),
        10014 => (Kind::Received, true, 50),
        10015 => (Kind::Sockets, true, 52),
        10017 => (Kind::Links, true, 92),
        _ => return Err(ENOPROTOOPT),
    };
    // The rows are collected under spinlocks, so a first pass finds out how many there are.
    let (room, mut capacity) = (value.len(), 0);
    loop {
        let mut table = Table {
            wide,
            bytes: KVVec::with_capacity(capacity, GFP_KERNEL_ACCOUNT)?,
            needed: 0,
        };
        table.fill(socket, kind);
        value.set_len(table.needed);
        if table.needed > room {
            return Err(ENOSPC);
        } else if table.needed == table.bytes.len() {
            value.append(&table.bytes)?;
            return Ok(row_len);
        }
        capacity = room.min(table.needed * 2);
    }
}

impl Table {
    fn fill(&mut self, socket: &Socket, kind: Kind) {
        let node = socket.node();
        match kind {
            Kind::Counters => stats::all().for_each(|(name, value)| {
                self.add(
                    Row::new()
                        .put(&padded::<COUNTER_NAME_LEN>(name))
                        .put(value.as_bytes()),
                );
            }),
            Kind::Connections => node
                .view_connections()
                .for_each(|view| self.connection(&view)),
            Kind::Links => node.view_connections().for_each(|view| self.link(view)),
            Kind::Unposted => {
                node.view_messages(false, |path, envelope| self.message(path, envelope))
            }
            Kind::Posted => node.view_messages(true, |path, envelope| self.message(path, envelope)),
            Kind::Received => socket
                .member
                .for_each_socket(|socket| self.received(socket)),
            Kind::Sockets => socket.member.for_each_socket(|socket| self.socket(socket)),
        }
    }

    fn add(&mut self, row: &Row) {
        self.needed += row.bytes().len();
        if self.needed <= self.bytes.capacity() {
            // It is within the capacity, so nothing is allocated and nothing can fail.
            let _ = self.bytes.extend_from_slice(row.bytes(), GFP_NOWAIT);
        }
    }

    fn lists(&self, local: IpAddr) -> bool {
        self.wide || local.is_ipv4()
    }

    fn put_addresses(&self, row: &mut Row, addresses: [IpAddr; 2]) {
        for ip in addresses {
            match ip {
                IpAddr::V4(ip) if self.wide => row.put(&ip.to_ipv6_mapped().octets()),
                IpAddr::V4(ip) => row.put(&ip.octets()),
                IpAddr::V6(ip) if self.wide => row.put(&ip.octets()),
                IpAddr::V6(_) => row.put(&[0; 4]),
            };
        }
    }

    fn connection(&mut self, view: &ConnectionView) {
        let path = &view.path;
        if !self.lists(path.local.ip) {
            return;
        }
        let flags = match view.phase {
            Phase::Down => 0,
            Phase::Resolving | Phase::Connecting | Phase::Opening => CONNECTING,
            Phase::Up if view.sending => CONNECTED | SENDING,
            Phase::Up => CONNECTED,
        };
        let transport = if path.is_loopback() {
            "loopback"
        } else {
            "infiniband"
        };
        let mut row = Row::new();
        row.put(view.next_sent.as_bytes())
            .put(view.next_received.as_bytes());
        self.put_addresses(&mut row, [path.local.ip, path.peer.ip]);
        row.put(&padded::<TRANSPORT_NAME_LEN>(transport))
            .put(&[flags]);
        if !self.wide {
            row.put(&[path.tos]);
        }
        self.add(&row);
    }

    fn link(&mut self, view: ConnectionView) {
        let (path, link) = (view.path, view.link.unwrap_or_default());
        if !self.lists(path.local.ip) || path.is_loopback() {
            return;
        }
        let sizes = [
            link.send_slots,
            link.receive_slots,
            link.max_elements,
            link.max_regions,
            link.max_region_pages,
        ];
        let mut row = Row::new();
        self.put_addresses(&mut row, [path.local.ip, path.peer.ip]);
        row.put(link.gids.as_bytes()).put(sizes.as_bytes());
        // The service level, padding, and the size of a cache that this module does not have.
        row.put(&[path.tos, path.service_level(), 0, 0])
            .put(&[0; 4]);
        self.add(&row);
    }

    /// The envelope's source port is the local one.
    fn message(&mut self, path: &Path, envelope: &Envelope) {
        if !self.lists(path.local.ip) {
            return;
        }
        let mut row = Row::new();
        row.put(envelope.sequence.as_bytes())
            .put(envelope.len.as_bytes());
        self.put_addresses(&mut row, [path.local.ip, path.peer.ip]);
        row.put(&envelope.source_port.to_be_bytes())
            .put(&envelope.dest_port.to_be_bytes());
        self.add(row.put(&[0, path.tos]));
    }

    fn received(&mut self, socket: &Socket) {
        let Ok(binding) = socket.bound() else {
            return;
        };
        for datagram in socket.state.lock().inbound.iter() {
            let path = Path {
                local: binding.name.address,
                peer: datagram.from.address,
                tos: datagram.tos,
            };
            let envelope = Envelope {
                sequence: datagram.sequence,
                len: datagram.len,
                source_port: binding.name.port,
                dest_port: datagram.from.port,
                ..Envelope::default()
            };
            self.message(&path, &envelope);
        }
    }

    fn socket(&mut self, socket: &Socket) {
        let names = [
            socket.bound().ok().map(|binding| binding.name),
            socket.state.lock().peer,
        ];
        let ip =
            |name: Option<Name>| name.map_or(Ipv6Addr::UNSPECIFIED.into(), |name| name.address.ip);
        if !self.lists(ip(names[0])) {
            return;
        }
        let mut row = Row::new();
        row.put((socket.sock.send_limit() as u32).as_bytes());
        self.put_addresses(&mut row, names.map(ip));
        for name in names {
            row.put(&name.map_or(0, |name| name.port).to_be_bytes());
        }
        row.put((socket.sock.receive_limit() as u32).as_bytes());
        self.add(row.put(socket.sock.inode().as_bytes()));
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
