// SPDX-License-Identifier: GPL-2.0

//! The messages that a peer does not take, and the send buffers that they fill.

use super::{finding::Finding, peer, queues::Queues, Scope};
use crate::{
    conns::Connection,
    report::Key,
    sockets::{Backlog, Socket},
};
use std::{
    collections::{BTreeMap, HashSet},
    net::{IpAddr, SocketAddr},
    time::Duration,
};

/// The connections that are worth watching. On a link that is up, a C peer acknowledges a message
/// only when it is asked to, as a full buffer does.
pub fn suspects(
    scope: &Scope,
    sockets: &[Socket],
    connections: &[Connection],
    mut outgoing: Queues<Key>,
) -> Queues<Key> {
    let full = sockets
        .iter()
        .filter(|each| each.is_filled_by(each.unacknowledged));
    let full: HashSet<_> = full.filter_map(|each| each.local).collect();
    let down = connections.iter().filter(|each| is_down(scope, each));
    let down: HashSet<_> = down.map(key_of).collect();
    outgoing.retain(|key, messages| {
        let fills = messages.iter().any(|each| full.contains(&each.local));
        down.contains(key) || (fills && scope.has_sender(key.0, key.1))
    });
    outgoing
}

fn is_down(scope: &Scope, connection: &Connection) -> bool {
    !connection.is_up() && scope.has_peer(connection.peer) && !scope.is_explained
}

/// The kernel leaves out the TOS of an IPv6 connection over TCP, which is 0.
fn key_of(connection: &Connection) -> Key {
    (
        connection.local,
        connection.peer,
        connection.tos.unwrap_or(0),
    )
}

/// The connections in `still` had no message acknowledged in that `time`.
pub fn examine(
    scope: &Scope,
    sockets: &[Socket],
    connections: &[Connection],
    still: &Queues<Key>,
    time: Duration,
) -> Vec<Finding> {
    let down = connections.iter().filter(|each| is_down(scope, each));
    let down = down.filter_map(|each| {
        let waiting = still.get(&key_of(each))?.len();
        Some(peer::explain_waiting(each, waiting))
    });
    let full = sockets.iter().filter_map(|socket| {
        let (total, peers) = held(socket.local?, still);
        socket
            .is_filled_by(total)
            .then(|| full_buffer(socket, &peers, time))?
    });
    down.chain(full).collect()
}

/// What the socket at `local` has on those connections: in all, and for each peer.
fn held(local: SocketAddr, still: &Queues<Key>) -> (Backlog, BTreeMap<IpAddr, Backlog>) {
    let (mut total, mut peers) = (Backlog::default(), BTreeMap::<_, Backlog>::new());
    for message in still.values().flatten().filter(|each| each.local == local) {
        total.add(message);
        peers.entry(message.peer.ip()).or_default().add(message);
    }
    (total, peers)
}

fn full_buffer(
    socket: &Socket,
    peers: &BTreeMap<IpAddr, Backlog>,
    time: Duration,
) -> Option<Finding> {
    let (peer, most) = peers
        .iter()
        .max_by_key(|(_, each)| (each.bytes, each.messages))?;
    let others = match peers.len() - 1 {
        0 => String::new(),
        count => format!(" Other such peers: {count}."),
    };
    Some(Finding::fail(
        "send-buffer-full",
        format!(
            "The send buffer of {}, held by {}, is full of messages for {peer}, which has \
             acknowledged nothing for {} s. Messages: {}, of {} bytes.{others} A send to such a \
             peer blocks or fails with EAGAIN, which can keep the program from its healthy peers.",
            socket.local?,
            socket.owner(),
            time.as_secs_f64(),
            most.messages,
            most.bytes
        ),
        format!(
            "Bring {peer} back; \"rdsctl doctor {peer}\" says what is wrong. If it is gone for \
             good, have the program cancel them with RDS_CANCEL_SENT_TO, or run \
             \"rdsctl forget {peer}\"."
        ),
    ))
}
