// SPDX-License-Identifier: GPL-2.0

//! The options that set and list paths. `<linux/rds.h>` has none of this, and
//! `Documentation/paths.rst` gives the layouts.

use super::{
    options::number_of,
    Socket, //
};
use crate::{
    connection::{
        PathInfo,
        Switch, //
    },
    proto::{
        address::ConnectionKey,
        path::{
            Group,
            Path,
            State,
            MAX_ADDRESSES, //
        },
        wire::mapped, //
    },
    sys::net::option::OptionIn,
    time,
    transport::Cause, //
};
use core::{
    fmt::Write as _,
    net::Ipv6Addr, //
};
use kernel::{
    prelude::*,
    str::NullTerminatedFormatter, //
};
use zerocopy_derive::{
    FromBytes,
    Immutable,
    IntoBytes, //
};

/// Sets one [`GroupRow`], or lists all.
pub(super) const RDS_PATH_GROUPS: i32 = 20000;
/// Lists a [`PathRow`] for each path of each connection that has been given any.
pub(super) const RDS_INFO_PATHS: i32 = 20001;
/// Lists a [`SwitchRow`] for each of their last switches.
pub(super) const RDS_INFO_PATH_SWITCHES: i32 = 20002;

/// A flag of a group: its connections may fall back to TCP.
const TCP: u32 = 0x1;

/// The room for a cause in words.
type Text = [u8; 96];

/// What is set for a local address.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct GroupRow {
    flags: u32,
    count: u32,
    addresses: [[u8; 16]; MAX_ADDRESSES],
}

/// A connection's key, or a path, whose TOS is 0.
#[derive(PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Ends {
    local: [u8; 16],
    peer: [u8; 16],
    tos: u8,
    transport: u8,
    padding: [u8; 6],
}

/// One path of a connection.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct PathRow {
    connection: Ends,
    path: Ends,
    age_ms: u64,
    hold_ms: u32,
    state: u8,
    is_active: u8,
    padding: [u8; 2],
    cause: Text,
}

/// One switch of a connection.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct SwitchRow {
    connection: Ends,
    from: Ends,
    to: Ends,
    age_ms: u64,
    cause: Text,
}

/// Sets or clears the group of a local address.
pub(super) fn set(socket: &Socket, value: &OptionIn<'_>) -> Result {
    if !socket.sock.net().may_administer() {
        return Err(EPERM);
    }
    let row: GroupRow = value.read_value()?;
    let addresses = row.addresses.get(..row.count as usize).ok_or(E2BIG)?;
    let ips = addresses
        .iter()
        .map(|&ip| Ipv6Addr::from(ip).to_canonical());
    let group = Group::new(ips, row.flags & TCP != 0).filter(|_| row.flags & !TCP == 0);
    socket.namespace.set_group(group.ok_or(EINVAL)?)
}

impl GroupRow {
    pub(super) fn new(group: &Group) -> Self {
        let mut ips = group.iter().map(|endpoint| mapped(endpoint.ip));
        Self {
            flags: u32::from(group.tcp) * TCP,
            count: group.iter().count() as u32,
            addresses: core::array::from_fn(|_| ips.next().unwrap_or_default()),
        }
    }
}

impl Ends {
    pub(super) fn of(key: &ConnectionKey) -> Self {
        Self::new(Path::of(key), key.tos)
    }

    fn new(path: Path, tos: u8) -> Self {
        Self {
            local: mapped(path.local),
            peer: mapped(path.peer),
            tos,
            transport: number_of(path.transport) as u8,
            padding: [0; 6],
        }
    }
}

impl PathRow {
    pub(super) fn new(key: &ConnectionKey, info: &PathInfo) -> Self {
        let (now, health) = (time::now(), &info.health);
        let (state, hold) = match health.state() {
            State::Down => (0, 0),
            State::Suspect => (1, 0),
            State::Up => (
                2,
                health
                    .steady_at()
                    .saturating_duration_since(now)
                    .as_millis(),
            ),
        };
        Self {
            connection: Ends::of(key),
            path: Ends::new(info.path, 0),
            age_ms: now.saturating_duration_since(health.since()).as_millis(),
            hold_ms: hold as u32,
            state,
            is_active: info.is_active.into(),
            padding: [0; 2],
            cause: text(info.cause),
        }
    }
}

impl SwitchRow {
    pub(super) fn new(key: &ConnectionKey, switch: &Switch) -> Self {
        Self {
            connection: Ends::of(key),
            from: Ends::new(switch.from, 0),
            to: Ends::new(switch.to, 0),
            age_ms: time::now()
                .saturating_duration_since(switch.time)
                .as_millis(),
            cause: text(Some(switch.cause)),
        }
    }
}

/// A cause in the words of the kernel log, as far as they fit, with at least one zero behind them.
fn text(cause: Option<Cause>) -> Text {
    let mut text = [0; _];
    if let Some((mut out, cause)) = NullTerminatedFormatter::new(&mut text).zip(cause) {
        let _ = out.write_fmt(fmt!("{}", cause));
    }
    text
}
