// SPDX-License-Identifier: GPL-2.0

//! Socket options and ioctls.

use super::{
    connections,
    inbound::Stages,
    info,
    paths,
    Socket, //
};
use crate::{
    proto::{
        address::{
            Address,
            Transport, //
        },
        control::{
            Cookie,
            Flags,
            MapRequest, //
        }, //
    },
    sys::{
        compat::{
            ENOPROTOOPT,
            EOPNOTSUPP, //
        },
        net::{
            address,
            option::{
                OptionIn,
                OptionOut, //
            },
            sock::{
                Timestamp,
                WaitQueue, //
            }, //
        },
        parameters,
        uapi::*, //
    }, //
};
use core::net::IpAddr;
use kernel::{
    bindings,
    prelude::*,
    uaccess::UserSlice, //
};

/// Oracle's `RDS6_CONN_RESET`.
const RESET_V6: i32 = 11;
const TIMESTAMP_OLD: i32 = bindings::SO_TIMESTAMP_OLD as i32;
const TIMESTAMP_NEW: i32 = bindings::SO_TIMESTAMP_NEW as i32;

/// With an argument of this size, `SO_RDS_TRANSPORT` is Oracle's `RDS_CONN_RESET`.
const RESET_LEN: usize = 12;
const RESET_V6_LEN: usize = 36;

const SET_TOS: u32 = SIOCRDSSETTOS as u32;
const GET_TOS: u32 = SIOCRDSGETTOS as u32;
const NEXT_SIZE: u32 = FIONREAD as u32;
const QUEUED_SIZE: u32 = TIOCOUTQ as u32;

pub(super) fn set(
    socket: &Socket,
    queue: &WaitQueue,
    level: i32,
    name: i32,
    value: OptionIn<'_>,
) -> Result {
    if level != SOL_RDS {
        return Err(ENOPROTOOPT);
    }
    let is_on = || value.read().map(|bytes| i32::from_ne_bytes(bytes) != 0);
    match name {
        RDS_CANCEL_SENT_TO => cancel(socket, queue, &value)?,
        RDS_GET_MR => {
            let args: rds_get_mr_args = value.read_value()?;
            map_region(socket, queue, args.vec, args.cookie_addr, args.flags)?;
        }
        RDS_GET_MR_FOR_DEST => {
            let args: rds_get_mr_for_dest_args = value.read_value()?;
            map_region(socket, queue, args.vec, args.cookie_addr, args.flags)?;
        }
        RDS_FREE_MR => free_region(socket, value.read_value()?)?,
        paths::RDS_PATH_GROUPS => paths::set(socket, &value)?,
        connections::RDS_CONN_REMOVE => connections::remove(socket, &value)?,
        RDS_RECVERR => {
            let on = is_on()?;
            socket.state.lock().statuses.report_failures = on;
        }
        RDS_CONG_MONITOR => {
            let on = is_on()?;
            socket.state.lock().watch.set_monitor(on);
        }
        SO_RDS_TRANSPORT if value.len() == RESET_LEN => {
            reset::<4>(socket, &value.read::<RESET_LEN>()?)?
        }
        RESET_V6 if value.len() == RESET_V6_LEN => {
            reset::<16>(socket, &value.read::<RESET_V6_LEN>()?)?
        }
        SO_RDS_TRANSPORT => choose_transport(socket, &value)?,
        SO_RDS_MSG_RXPATH_LATENCY => trace_latency(socket, &value).map_err(|_| EFAULT)?,
        TIMESTAMP_OLD | TIMESTAMP_NEW => {
            let on = i32::from_ne_bytes(value.read_exact().map_err(|_| EFAULT)?) != 0;
            let kind = if name == TIMESTAMP_NEW {
                Timestamp::New
            } else {
                Timestamp::Old
            };
            socket.sock.set_timestamp(kind, on);
        }
        _ => return Err(ENOPROTOOPT),
    }
    Ok(())
}

pub(super) fn get(socket: &Socket, level: i32, name: i32, mut value: OptionOut<'_>) -> Result<i32> {
    let number: i32 = match (level, name) {
        (SOL_RDS, RDS_RECVERR) => socket.state.lock().statuses.report_failures.into(),
        (SOL_RDS, SO_RDS_TRANSPORT) => transport_number(socket),
        (SOL_RDS, _) => return info::get(socket, name, value),
        _ => return Err(ENOPROTOOPT),
    };
    if value.len() < size_of::<i32>() {
        return Err(EINVAL);
    }
    value.append(number.as_bytes())?;
    value.set_len(size_of::<i32>());
    Ok(0)
}

pub(super) fn ioctl(socket: &Socket, command: u32, argument: UserPtr) -> Result {
    let argument = |len| UserSlice::new(argument, len);
    let put_size = |size: usize| {
        argument(size_of::<i32>())
            .writer()
            .write(&i32::try_from(size).unwrap_or(i32::MAX))
    };
    match command {
        SET_TOS => {
            let tos = argument(1).reader().read()?;
            let sender = socket.sender.lock();
            let tos = match transport(socket) {
                Some(Transport::Rdma) => tos,
                // Two addresses have one connection over TCP.
                Some(Transport::Tcp) => 0,
                Some(Transport::Loopback) | None => return Err(ENOIOCTLCMD),
            };
            let mut state = socket.state.lock();
            if state.tos != 0 || sender.has_sent() {
                return Err(EINVAL);
            }
            state.tos = tos;
            Ok(())
        }
        GET_TOS => {
            let tos = socket.state.lock().tos;
            argument(1).writer().write(&tos)
        }
        // As for UDP, the size of the next message.
        NEXT_SIZE => {
            let reader = socket.reader.lock();
            let next = socket
                .state
                .lock()
                .inbound
                .iter()
                .next()
                .map_or(0, |next| next.len);
            drop(reader);
            put_size(next as usize)
        }
        QUEUED_SIZE => put_size(socket.account.usage().bytes),
        _ => Err(ENOIOCTLCMD),
    }
}

/// The transport that `socket` is bound with, or else that which it has chosen.
fn transport(socket: &Socket) -> Option<Transport> {
    let bound = socket.bound().ok().map(|binding| binding.transport);
    bound.or_else(|| socket.state.lock().chosen)
}

/// Its number in `SO_RDS_TRANSPORT`.
pub(super) fn transport_number(socket: &Socket) -> i32 {
    transport(socket).map_or(RDS_TRANS_NONE, number_of)
}

/// That of `transport`. `<linux/rds.h>` lacks the one that the C module gives for loopback.
pub(super) fn number_of(transport: Transport) -> i32 {
    match transport {
        Transport::Rdma => RDS_TRANS_IB,
        Transport::Tcp => RDS_TRANS_TCP,
        Transport::Loopback => RDS_DIAG_TRANS_LOOP,
    }
}

fn choose_transport(socket: &Socket, value: &OptionIn<'_>) -> Result {
    let _sender = socket.sender.lock();
    if transport(socket).is_some() {
        return Err(EOPNOTSUPP);
    }
    let chosen = match i32::from_ne_bytes(value.read_exact()?) {
        RDS_TRANS_IB => Transport::Rdma,
        // That opens a port in every namespace, which is not for any user to do.
        RDS_TRANS_TCP if parameters::try_to_turn_tcp_on() => Transport::Tcp,
        RDS_TRANS_GAP | RDS_TRANS_TCP => return Err(ENOPROTOOPT),
        _ => return Err(EINVAL),
    };
    socket.state.lock().chosen = Some(chosen);
    Ok(())
}

fn cancel(socket: &Socket, queue: &WaitQueue, value: &OptionIn<'_>) -> Result {
    socket.bound()?;
    // As in the C module, the length tells the family.
    let to = match value.len() {
        0 => None,
        1..address::V6_LEN => Some(address::parse_v4(&value.read::<{ address::V4_LEN }>()?)?),
        _ => Some(address::parse_v6(&value.read::<{ address::V6_LEN }>()?)?),
    };
    socket.cancel(queue, to.map(|to| (to.ip().to_canonical(), to.port())));
    Ok(())
}

fn map_region(
    socket: &Socket,
    queue: &WaitQueue,
    memory: rds_iovec,
    cookie_address: u64,
    flags: u64,
) -> Result {
    let request = MapRequest {
        address: memory.addr,
        len: memory.bytes,
        cookie_address,
        flags: Flags(flags),
    };
    socket.map_region(queue, &request)
}

fn free_region(socket: &Socket, rds_free_mr_args { cookie, .. }: rds_free_mr_args) -> Result {
    if cookie != 0 {
        return socket.free_region(Cookie(cookie));
    } else if transport_number(socket) != RDS_TRANS_IB {
        return Err(EINVAL);
    }
    socket.cleanup().flush();
    Ok(())
}

/// The argument is a TOS, padding, and two addresses of `N` bytes. With the unspecified address as
/// the peer, every connection from the source is reset.
fn reset<const N: usize>(socket: &Socket, argument: &[u8]) -> Result
where
    IpAddr: From<[u8; N]>,
{
    if !socket.sock.net().may_administer() {
        return Err(EPERM);
    }
    let (&[tos, ..], addresses) = argument.split_first_chunk::<4>().ok_or(EINVAL)?;
    let [local, peer] = [addresses.first_chunk::<N>(), addresses.last_chunk::<N>()]
        .map(|ip| ip.map(|&ip| Address::new(ip.into(), 0).ip));
    let (local, peer) = local.zip(peer).ok_or(EINVAL)?;
    for connection in socket.namespace.connections().active() {
        let key = connection.key();
        if key.local.ip == local && (peer.is_unspecified() || (key.peer.ip, key.tos) == (peer, tos))
        {
            connection.reset();
        }
    }
    Ok(())
}

fn trace_latency(socket: &Socket, value: &OptionIn<'_>) -> Result {
    let rds_rx_trace_so {
        rx_traces: count,
        rx_trace_pos: given,
    } = value.read_value()?;
    let mut stages = Stages {
        count,
        ..Stages::default()
    };
    let given = given.get(..count.into()).ok_or(EINVAL)?;
    let is_valid = given
        .iter()
        .all(|&stage| usize::from(stage) < stages.which.len());
    stages
        .which
        .iter_mut()
        .zip(given)
        .for_each(|(to, from)| *to = *from);
    socket.state.lock().inbound.stages = if is_valid { stages } else { Stages::default() };
    is_valid.then_some(()).ok_or(EINVAL)
}
