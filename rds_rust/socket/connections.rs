// SPDX-License-Identifier: GPL-2.0

//! The options that remove a connection and sum up its queue. `<linux/rds.h>` has neither, and
//! `Documentation/monitoring.rst` gives the layouts.

use super::{
    paths::Ends,
    Socket, //
};
use crate::{
    connection::Connection,
    sys::{
        self,
        net::option::OptionIn, //
    }, //
};
use kernel::prelude::*;
use zerocopy_derive::{
    Immutable,
    IntoBytes, //
};

/// Removes the connection that has these [`Ends`].
pub(super) const RDS_CONN_REMOVE: i32 = 20003;
/// Lists a [`QueueRow`] for each connection.
pub(super) const RDS_INFO_QUEUES: i32 = 20004;

/// What one connection has queued.
#[derive(IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct QueueRow {
    connection: Ends,
    messages: u64,
    bytes: u64,
    oldest_ms: u64,
    drops: u64,
    congested_ports: u32,
    padding: [u8; 4],
}

impl QueueRow {
    pub(super) fn new(connection: &Connection) -> Self {
        let info = connection.queue_info();
        Self {
            connection: Ends::of(connection.key()),
            messages: info.usage.messages as u64,
            bytes: info.usage.bytes as u64,
            oldest_ms: info.oldest.map_or(0, |age| age.as_millis().unsigned_abs()),
            drops: info.drops,
            congested_ports: info.congested_ports,
            padding: [0; _],
        }
    }
}

/// The argument has no scope, so it names a link-local connection on each interface that has one.
pub(super) fn remove(socket: &Socket, value: &OptionIn<'_>) -> Result {
    if !socket.sock.net().may_administer() {
        return Err(EPERM);
    }
    let (ends, connections): (Ends, _) = (value.read_value()?, socket.namespace.connections());
    let mut result = Err(ENOENT);
    for connection in connections
        .active()
        .filter(|one| Ends::of(one.key()) == ends)
    {
        let messages = connection.queue_info().usage.messages;
        let removed = connections.remove(&connection);
        if removed.is_ok() && sys::may_log_order() {
            let key = connection.key();
            pr_warn!(
                "{}: removed on request, with {messages} unacknowledged messages\n",
                *key
            );
        }
        result = result.or(removed);
    }
    result
}
