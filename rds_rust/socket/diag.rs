// SPDX-License-Identifier: GPL-2.0

//! What `NETLINK_SOCK_DIAG` and `/proc/net/rds` show of each socket.
//!
//! Any user may ask, and the owner of a socket can keep its mutexes for as long as it likes. So
//! only spinlocks are taken here.

use super::{
    options::transport_number,
    Socket, //
};
use crate::{
    netns::{
        Member,
        Name,
        Namespaces, //
    },
    proto::wire::mapped,
    sys::{
        net::{
            diag::{
                Answer,
                Handler, //
            },
            family::AF_RDS,
            proc::Table,
            Reader, //
        },
        uapi::*, //
    }, //
};
use core::fmt;
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    seq_print,
    sync::Arc, //
};

/// The states by which UDP too says whether a socket is connected.
const TCP_ESTABLISHED: u8 = 1;
const TCP_CLOSE: u8 = 7;

impl Socket {
    /// Its addresses and its queues, and the memory that each of those takes.
    fn describe(&self, reader: &Reader<'_>) -> (rds_diag_msg, [usize; 2]) {
        let (sent, is_destroyed) = (self.account.usage(), self.is_destroyed());
        let (uid, inode, transport) = (
            self.sock.uid_for(reader),
            self.inode(),
            transport_number(self),
        );
        let state = self.state.lock();
        let (own, peer, unread) = (self.held_name(), state.peer, state.inbound.usage());
        let ip = |name: Option<Name>| name.map_or([0; _], |name| mapped(name.address.ip));
        let port = |name: Option<Name>| name.map_or(0, |name| name.port.to_be());
        let scopes = [own, peer].map(|name| name.map_or(0, |name| name.address.scope));
        let flag = |flag, condition| if condition { flag as u8 } else { 0 };
        let message = rds_diag_msg {
            rdiag_family: AF_RDS as u8,
            rdiag_flags: flag(RDS_DIAG_F_BOUND, own.is_some())
                | flag(RDS_DIAG_F_CONNECTED, peer.is_some())
                | flag(RDS_DIAG_F_CONGESTED, state.inbound.is_congested())
                | flag(RDS_DIAG_F_DESTROYED, is_destroyed),
            rdiag_tos: state.tos,
            rdiag_transport: transport as u8,
            rdiag_sport: port(own),
            rdiag_dport: port(peer),
            rdiag_src: ip(own),
            rdiag_dst: ip(peer),
            rdiag_if: scopes[0].max(scopes[1]),
            rdiag_uid: uid,
            rdiag_ino: inode,
            rdiag_cookie: self.cookie(),
            rdiag_rqueue: unread.bytes as u64,
            rdiag_wqueue: sent.bytes as u64,
            rdiag_rmessages: saturate(unread.messages),
            rdiag_wmessages: saturate(sent.messages),
        };
        (message, [state.inbound.memory(), sent.memory()])
    }

    /// That as a netlink message.
    fn answer(&self, reader: &Reader<'_>) -> Result<Answer> {
        let (message, [unread, sent]) = self.describe(reader);
        let memory: [u32; SK_MEMINFO_VARS as usize] = core::array::from_fn(|field| {
            saturate(match field as u32 {
                SK_MEMINFO_RMEM_ALLOC => unread,
                SK_MEMINFO_RCVBUF => 2 * self.sock.receive_limit(),
                SK_MEMINFO_WMEM_QUEUED => sent,
                SK_MEMINFO_SNDBUF => 2 * self.sock.send_limit(),
                _ => 0,
            })
        });
        let mut answer = Answer::new(message.as_bytes())?;
        answer.put(RDS_DIAG_MEMINFO as u16, memory.as_bytes())?;
        if let Some(id) = self.sock.cgroup_id() {
            answer.put(RDS_DIAG_CGROUP_ID as u16, id.as_bytes())?;
        }
        Ok(answer)
    }
}

fn saturate(value: usize) -> u32 {
    value.try_into().unwrap_or(u32::MAX)
}

/// Reads a request. One of a later release may be longer.
fn parse(bytes: &[u8]) -> Result<rds_diag_req> {
    let (request, _) = rds_diag_req::read_from_prefix(bytes).map_err(|_| EINVAL)?;
    let is_sound = request.sdiag_protocol == 0 && request.pad == [0; _];
    is_sound.then_some(request).ok_or(EINVAL)
}

impl Namespaces<Socket> {
    /// The reader's socket that has the lowest cookie from `cookie` on.
    fn first_from(&self, reader: &Reader<'_>, cookie: u64) -> Option<Arc<Socket>> {
        self.peek(&reader.net).sockets().first_from(cookie)
    }

    /// The one that `request` names.
    fn named(&self, reader: &Reader<'_>, request: &[u8]) -> Result<Arc<Socket>> {
        let request = parse(request)?;
        let has_inode = |socket: &Arc<Socket>| [0, socket.inode()].contains(&request.rdiag_ino);
        let found = match (request.rdiag_cookie, request.rdiag_ino) {
            (0, 0) => return Err(EINVAL),
            (0, _) => {
                let after = |socket: &Arc<Socket>| self.first_from(reader, socket.cookie() + 1);
                core::iter::successors(self.first_from(reader, 0), after).find(has_inode)
            }
            (cookie, _) => (self.first_from(reader, cookie))
                .filter(|socket| socket.cookie() == cookie && has_inode(socket)),
        };
        found.ok_or(ENOENT)
    }
}

impl Handler for Namespaces<Socket> {
    const FAMILY: u32 = AF_RDS;

    fn check(request: &[u8]) -> Result {
        parse(request).map(drop)
    }

    fn next(&self, reader: &Reader<'_>, position: u64) -> Result<Option<(Answer, u64)>> {
        let next = |socket: Arc<Socket>| Ok((socket.answer(reader)?, socket.cookie() + 1));
        self.first_from(reader, position).map(next).transpose()
    }

    fn get(&self, reader: &Reader<'_>, request: &[u8]) -> Result<Answer> {
        self.named(reader, request)?.answer(reader)
    }

    fn destroy(&self, reader: &Reader<'_>, request: &[u8]) -> Result {
        self.named(reader, request)?.destroy();
        Ok(())
    }
}

/// Prints an address and a port as `/proc/net/udp6` does: the words of the first in the machine's
/// own byte order.
struct Hex([u8; 16], u16);

impl kernel::fmt::Display for Hex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [a, b, c, d]: [u32; 4] = zerocopy::transmute!(self.0);
        write!(
            f,
            "{a:08X}{b:08X}{c:08X}{d:08X}:{:04X}",
            u16::from_be(self.1)
        )
    }
}

/// The heading has position 0, and each socket that of its cookie.
impl Table for Namespaces<Socket> {
    const NAME: &'static CStr = c"rds";

    fn find(&self, reader: &Reader<'_>, position: u64) -> Option<u64> {
        match position {
            0 => Some(0),
            _ => Some(self.first_from(reader, position)?.cookie()),
        }
    }

    fn show(&self, reader: &Reader<'_>, position: u64, file: &SeqFile) {
        if position == 0 {
            return seq_print!(
                file,
                "   sl  {:37} {:37} st tx_queue rx_queue   uid      inode tos transport congested\n",
                "local_address",
                "remote_address"
            );
        }
        let found = self.first_from(reader, position);
        let Some(socket) = found.filter(|socket| socket.cookie() == position) else {
            return;
        };
        let (row, _) = socket.describe(reader);
        let has = |flag| row.rdiag_flags & flag as u8 != 0;
        seq_print!(
            file,
            "{:5}: {} {} {:02X} {:08X}:{:08X} {:5} {:10} {:3} {:9} {}\n",
            position,
            Hex(row.rdiag_src, row.rdiag_sport),
            Hex(row.rdiag_dst, row.rdiag_dport),
            if has(RDS_DIAG_F_CONNECTED) {
                TCP_ESTABLISHED
            } else {
                TCP_CLOSE
            },
            row.rdiag_wqueue,
            row.rdiag_rqueue,
            row.rdiag_uid,
            row.rdiag_ino,
            row.rdiag_tos,
            match i32::from(row.rdiag_transport) {
                RDS_TRANS_IB => "rdma",
                RDS_TRANS_TCP => "tcp",
                RDS_DIAG_TRANS_LOOP => "loopback",
                _ => "-",
            },
            u8::from(has(RDS_DIAG_F_CONGESTED))
        );
    }
}
