// SPDX-License-Identifier: GPL-2.0

//! The ports of this node that are not being read.

use super::{finding::Finding, queues::Queues};
use crate::{processes, sockets::Socket};
use std::{net::SocketAddr, time::Duration};

/// Of the ports that were `watched`, those in `still` had no message read in that `time`.
pub fn examine(
    sockets: &[Socket],
    watched: &[SocketAddr],
    still: &Queues<SocketAddr>,
    time: Duration,
) -> Vec<Finding> {
    let examine = |socket: &Socket| {
        let local = socket.local.filter(|local| watched.contains(local))?;
        let port = format!("Port {} of {}", local.port(), local.ip());
        match still.contains_key(&local) {
            true => Some(unread(socket, &port, time)),
            false => (socket.congested == Some(true)).then(|| busy(socket, &port)),
        }
    };
    sockets.iter().filter_map(examine).collect()
}

fn unread(socket: &Socket, port: &str, time: Duration) -> Finding {
    let what = format!(
        "{} has read nothing for {} s. Messages waiting: {}.",
        socket.owner(),
        time.as_secs_f64(),
        socket.unread.messages
    );
    let holders = &socket.processes;
    let is_stopped = holders.iter().all(|each| processes::is_stopped(each.pid));
    let stopped = holders.first().filter(|_| is_stopped);
    let cure = match stopped {
        Some(holder) => format!(
            "It is stopped. Continue it with \"kill -CONT {}\", or end it.",
            holder.pid
        ),
        None => {
            "Get it reading again, or end it. If it only pauses, watch for longer with -w.".into()
        }
    };
    match socket.congested {
        Some(true) => Finding::fail(
            "port-congested",
            format!("{port} is congested, so sends to it block or fail with ENOBUFS: {what}"),
            cure,
        ),
        _ if stopped.is_some() => Finding::fail(
            "reader-stopped",
            format!("{port} is not read: {what}"),
            cure,
        ),
        Some(false) => Finding::note(
            "port-unread",
            format!("{port} still has room, but {what}"),
            cure,
        ),
        None => Finding::note(
            "congestion-unknown",
            format!("{port} may be congested, which could not be checked: {what}"),
            cure,
        ),
    }
}

fn busy(socket: &Socket, port: &str) -> Finding {
    Finding::note(
        "port-busy",
        format!(
            "{port} is congested, but {} is reading. Its senders wait for it.",
            socket.owner()
        ),
        "Nothing, unless they must not wait. Then make it faster, or give it a larger SO_RCVBUF.",
    )
}
