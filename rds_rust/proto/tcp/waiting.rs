// SPDX-License-Identifier: GPL-2.0

//! The streams that a listener has accepted and no link has taken: what they ask for, how long they
//! may wait, and which gives way when there are too many.
//!
//! A stream gets no connection before it has sent a sound header, so a stranger disturbs none.

use super::super::{
    address::ConnectionKey,
    lifecycle::Origin,
    time::Duration,
    wire::{
        join::Join,
        tcp::{
            origin,
            Bytes,
            Opening,
            PORT, //
        }, //
    }, //
};
use core::net::IpAddr;

/// The streams that may wait in a namespace. Beyond that, new ones stay in the listener's backlog.
pub(crate) const MAX_WAITING: usize = 1024;
/// Those that may come from one address, which is room for a C peer's lanes several times over.
const MAX_PER_ADDRESS: usize = 32;

/// How long a stream of a C peer waits for its lane. TCP has acknowledged what it holds, so it has
/// to outlast the 30 s in which keepalive finds that the lane's last stream is dead.
pub(crate) const LANE_TIMEOUT: Duration = Duration::from_millis(35_000);

/// What a stream asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wish {
    /// A native link.
    Native,
    /// One on a path that the two ends have agreed on.
    Join(Join),
    /// To be a lane of a classic link.
    Classic,
    /// That this end call, since in classic mode only the lower address does.
    Call,
}

/// What the stream of `key` asks for, if anything, which has the local port `to` and comes from
/// `port`. It has sent this `first` header, or has ended with nothing.
pub(crate) fn wish(key: &ConnectionKey, to: u16, port: u16, first: Option<&Bytes>) -> Option<Wish> {
    if let Some(join) = first.and_then(|first| Join::parse(first)) {
        return Some(Wish::Join(join));
    } else if to != PORT {
        return None;
    }
    let is_from_lower = key.peer.ip < key.local.ip;
    match (first.map(Opening::parse), origin(port)) {
        (Some(Ok(Opening::Native)), Origin::Privileged) => Some(Wish::Native),
        (Some(Ok(Opening::Classic)), _) if is_from_lower => Some(Wish::Classic),
        (None, Origin::Unproven) if !is_from_lower => Some(Wish::Call),
        _ => None,
    }
}

/// A stream that waits, as far as that bears on which gives way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Waiter {
    /// Where it comes from.
    pub(crate) peer: IpAddr,
    /// Who can have opened it.
    pub(crate) origin: Origin,
    /// It has sent a sound header, and so perhaps messages that nobody will send again.
    pub(crate) has_spoken: bool,
}

/// The index of the one among `waiters`, the oldest first, that is closed for another from `peer`.
pub(crate) fn gives_way(
    waiters: impl Iterator<Item = Waiter> + Clone,
    peer: IpAddr,
) -> Option<usize> {
    let is_crowded = waiters.clone().filter(|one| one.peer == peer).count() >= MAX_PER_ADDRESS;
    let is_full = waiters.clone().count() + 1 >= MAX_WAITING;
    let rivals = waiters.enumerate().filter(|(_, one)| match is_crowded {
        true => one.peer == peer,
        false => is_full && !one.has_spoken,
    });
    let first = rivals.min_by_key(|(_, one)| (one.origin == Origin::Privileged, one.has_spoken));
    first.map(|(index, _)| index)
}
