// SPDX-License-Identifier: GPL-2.0

//! What the snapshots of Oracle's kernels have beyond `<linux/rds.h>`, and its `rds-info` prints.

use super::Socket;
use crate::{
    connection::ConnectionInfo,
    proto::{
        notice::Notice,
        wire::mapped, //
    },
    session::delivery::Receiver,
    sys::clock,
    transport::{
        Action,
        Cause, //
    }, //
};
use kernel::time::{
    Instant,
    Monotonic, //
};
use zerocopy_derive::{
    Immutable,
    IntoBytes, //
};

/// Lists a [`PathsRow`] for each IPv4 connection.
pub(super) const RDS_INFO_CONN_PATHS: i32 = 10020;
/// The same for each connection.
pub(super) const RDS6_INFO_CONN_PATHS: i32 = 10021;

/// What follows each `rds_info_socket` and `rds6_info_socket`.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct SocketTail {
    pid: i32,
    /// It is -1 for a port that is not congested, since 0 stands for a kernel that cannot say.
    congested: i32,
}

impl SocketTail {
    pub(super) fn new(socket: &Socket) -> Self {
        Self {
            pid: socket.owner.number(),
            congested: if socket.is_congested() { 1 } else { -1 },
        }
    }
}

/// `rds_info_connection_paths` with one `rds_path_info`. What Oracle calls a path has a sequence
/// space of its own, and a connection here has one link that delivers.
#[derive(IntoBytes, Immutable)]
#[repr(C, packed)]
pub(super) struct PathsRow {
    local: [u8; 16],
    peer: [u8; 16],
    transport: [u8; 16],
    tos: u8,
    paths: u8,
    attempted: i64,
    connected: i64,
    dropped: i64,
    reason: u32,
    attempts: u32,
    index: u32,
    flags: u8,
}

impl PathsRow {
    /// `transport` and `flags` are as in `rds_info_connection`.
    pub(super) fn new(info: &ConnectionInfo, transport: [u8; 16], flags: u8) -> Self {
        let (history, last_drop) = (&info.history, info.last_drop);
        Self {
            local: mapped(info.key.local.ip),
            peer: mapped(info.key.peer.ip),
            transport,
            tos: info.key.tos,
            paths: 1,
            attempted: seconds(history.attempted),
            connected: seconds(history.connected),
            dropped: seconds(last_drop.map(|ending| ending.time)),
            reason: last_drop.map_or(0, |ending| reason(ending.cause())),
            attempts: history.attempts,
            index: 0,
            flags,
        }
    }
}

/// The seconds since 1970, or 0 for what has not happened.
fn seconds(time: Option<Instant<Monotonic>>) -> i64 {
    time.map_or(0, |time| {
        (clock::since_epoch() - time.elapsed()).as_millis() / 1000
    })
}

/// The nearest of the reasons that `rds-info` has words for.
fn reason(cause: Cause) -> u32 {
    const USER_RESET: u32 = 1;
    const DESTROYED: u32 = 4;
    const HEARTBEAT_TIMEOUT: u32 = 6;
    const CANCEL: u32 = 8;
    const QP_EVENT: u32 = 11;
    const REQUEST_WHILE_UP: u32 = 12;
    const DEVICE_REMOVED: u32 = 22;
    const ADDRESS_CHANGE: u32 = 25;
    const DISCONNECTED: u32 = 26;
    const POST_RECEIVE: u32 = 28;
    const CORRUPTED_HEADER: u32 = 31;
    const RECEIVE_ERROR: u32 = 33;
    const SEND_ERROR: u32 = 34;
    const POST_SEND: u32 = 35;
    const FAILOVER: u32 = 37;
    const FAILBACK: u32 = 39;
    const TCP_CLOSE: u32 = 40;
    match cause {
        Cause::Reset | Cause::Told(Notice::Reset) => USER_RESET,
        Cause::Closed => DESTROYED,
        Cause::PeerTimeout => HEARTBEAT_TIMEOUT,
        Cause::Cancelled | Cause::Told(Notice::Cancelled) => CANCEL,
        Cause::DeviceFailed
        | Cause::PortDown
        | Cause::BadCookie
        | Cause::Told(Notice::UsedBadCookie) => QP_EVENT,
        Cause::Replaced => REQUEST_WHILE_UP,
        Cause::DeviceRemoved => DEVICE_REMOVED,
        Cause::AddressMoved | Cause::AddressDown => ADDRESS_CHANGE,
        Cause::Failed(Action::PostReceive, _) => POST_RECEIVE,
        Cause::Failed(..) => POST_SEND,
        Cause::Violation(_) => CORRUPTED_HEADER,
        Cause::Flushed | Cause::Refused(_) => RECEIVE_ERROR,
        Cause::Completion(_)
        | Cause::RetriesExceeded(_)
        | Cause::CookieRefused
        | Cause::Told(Notice::RefusedCookie) => SEND_ERROR,
        Cause::PathSilent | Cause::PathFailed | Cause::PeerFailedOver => FAILOVER,
        Cause::StreamEnded(_) => TCP_CLOSE,
        _ if cause.is_planned() => FAILBACK,
        _ => DISCONNECTED,
    }
}
