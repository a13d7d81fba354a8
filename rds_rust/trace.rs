// SPDX-License-Identifier: GPL-2.0

//! The tracepoints, in the protocol's own types. `Documentation/administration.rst` lists them.
//!
//! Each function may be called in any context. It is inlined as a static branch, and reads its
//! arguments only if the event is enabled.

#![warn(clippy::missing_docs_in_private_items)]

pub(crate) use crate::sys::trace::{
    Cause,
    Change, //
};
use crate::{
    proto::{
        address::ConnectionKey,
        congestion::{
            Groups,
            PortMap, //
        },
        lifecycle::{
            Lifecycle,
            Phase, //
        },
        link::Wait,
        path::Path,
        rdma::{
            ring::Signal,
            Link, //
        }, //
    },
    sys::{
        rdma::{
            queue_pair::DrainResult,
            PostError, //
        },
        trace::{
            self as events,
            Common,
            Queue,
            Side, //
        }, //
    }, //
};
use core::ops::DerefMut;
use kernel::{
    fmt,
    prelude::*, //
};

/// Records `event` with the common fields and then its own, which are evaluated only if it is on.
macro_rules! record {
    ($event:ident, $key:expr, $link:expr, $($field:expr),*) => {
        if events::$event::is_enabled() {
            events::$event::emit(&common($key, $link), $($field),*);
        }
    };
}

/// The fields that every event has.
#[cold]
fn common(key: &ConnectionKey, link: Option<&Link>) -> Common {
    Common {
        local: key.local.ip,
        peer: key.peer.ip,
        tos: key.tos,
        head: link.map_or(0, |link| link.ring().head()),
        tail: link.map_or(0, |link| link.ring().tail()),
        credits: link.and_then(Link::credits),
    }
}

impl From<Phase> for events::Phase {
    fn from(phase: Phase) -> Self {
        match phase {
            Phase::Down => Self::Down,
            Phase::Resolving => Self::Resolving,
            Phase::Connecting => Self::Connecting,
            Phase::Opening => Self::Opening,
            Phase::Up => Self::Up,
        }
    }
}

impl From<Signal> for events::Signal {
    fn from(signal: Signal) -> Self {
        match signal {
            Signal::No => Self::No,
            Signal::Routine => Self::Routine,
            Signal::Throttle => Self::Throttle,
        }
    }
}

/// What the sender waits for, if that is a throttle and not one of its ordinary pauses.
fn throttle_of(wait: Wait) -> Option<events::Wait> {
    match wait {
        Wait::Slot => Some(events::Wait::Slot),
        Wait::Credit => Some(events::Wait::Credit),
        _ => None,
    }
}

/// The connection has entered a phase of an attempt, or has come up.
#[inline(always)]
pub(crate) fn state(key: &ConnectionKey, link: Option<&Link>, lifecycle: &Lifecycle) {
    ended(key, link, lifecycle, Cause::None, &"");
}

/// An attempt or a link has ended. `detail` is the cause in the words of the kernel log.
#[inline(always)]
pub(crate) fn ended(
    key: &ConnectionKey,
    link: Option<&Link>,
    lifecycle: &Lifecycle,
    cause: Cause,
    detail: &impl fmt::Display,
) {
    record!(
        state,
        key,
        link,
        lifecycle.phase().into(),
        lifecycle.failures(),
        cause,
        fmt!("{}", detail)
    );
}

/// A `path` of the connection of `key` has had a `change`, for the cause in `detail`.
#[inline(always)]
pub(crate) fn path(key: &ConnectionKey, path: &Path, change: Change, detail: &impl fmt::Display) {
    record!(
        path,
        key,
        None,
        change,
        fmt!("{}", path),
        fmt!("{}", detail)
    );
}

/// A request of `len` bytes has taken a slot in the send ring.
#[inline(always)]
pub(crate) fn post(key: &ConnectionKey, link: &Link, len: usize, signal: Signal) {
    record!(post, key, Some(link), len as u32, signal.into());
}

/// Posting has failed. `len` is that of the last request.
#[inline(always)]
pub(crate) fn post_failed(key: &ConnectionKey, link: &Link, len: usize, error: Error) {
    record!(post_failed, key, Some(link), len as u32, error);
}

/// A request could not be built.
#[inline(always)]
pub(crate) fn prepare_failed(key: &ConnectionKey, link: &Link, error: PostError) {
    let (error, fatal) = match error {
        PostError::NoMemory => (ENOMEM, false),
        PostError::Fatal(error) => (error, true),
    };
    record!(prepare_failed, key, Some(link), error, fatal);
}

/// A completion has retired so many `slots` of the send ring.
#[inline(always)]
pub(crate) fn send_completion(key: &ConnectionKey, link: &Link, slots: u32) {
    record!(completion, key, Some(link), Queue::Send, slots, 0);
}

/// A frame of `len` bytes has arrived.
#[inline(always)]
pub(crate) fn receive_completion(key: &ConnectionKey, link: &Link, len: usize) {
    record!(completion, key, Some(link), Queue::Receive, 0, len as u32);
}

/// The sender has stopped. Only a wait for a slot or a credit is recorded.
#[inline(always)]
pub(crate) fn throttle(key: &ConnectionKey, link: &Link, wait: Wait) {
    if let Some(wait) = throttle_of(wait) {
        record!(throttle, key, Some(link), wait, link.ring().unsignaled());
    }
}

/// The sender goes on after `wait`. Only a wait for a slot or a credit is recorded.
#[inline(always)]
pub(crate) fn resume(key: &ConnectionKey, link: &Link, wait: Wait) {
    if !events::resume::is_enabled() {
        return;
    }
    if let Some(wait) = throttle_of(wait) {
        events::resume::emit(&common(key, Some(link)), wait);
    }
}

/// A frame has arrived, `before` which the link held so many credits. Only a gain is recorded.
#[inline(always)]
pub(crate) fn grant(key: &ConnectionKey, link: &Link, before: Option<u16>) {
    if !events::grant::is_enabled() {
        return;
    }
    let granted = link.credits().zip(before);
    if let Some(granted @ 1..) = granted.map(|(now, before)| now.saturating_sub(before)) {
        events::grant::emit(&common(key, Some(link)), granted.into());
    }
}

/// The peer is to be told that these groups of local ports have `changed`.
#[inline(always)]
pub(crate) fn local_congestion(key: &ConnectionKey, link: &Link, changed: &Groups) {
    record!(
        congestion,
        key,
        Some(link),
        Side::Local,
        changed.len() as u32,
        false,
        0
    );
}

/// An update has changed `peer_map`. `cleared` has a bit for each port that cleared, modulo 64.
#[inline(always)]
pub(crate) fn peer_congestion(
    key: &ConnectionKey,
    link: &Link,
    peer_map: &PortMap<impl DerefMut<Target = [u8]>>,
    cleared: u64,
) {
    record!(
        congestion,
        key,
        Some(link),
        Side::Peer,
        0,
        !peer_map.is_empty(),
        cleared
    );
}

/// The link is about to be drained.
#[inline(always)]
pub(crate) fn drain_begin(key: &ConnectionKey, link: &Link) {
    record!(drain_begin, key, Some(link), link.ring().unsignaled());
}

/// The link has been drained, and has been told of the slots that this retired.
#[inline(always)]
pub(crate) fn drain_end(key: &ConnectionKey, link: &Link, result: DrainResult) {
    record!(drain_end, key, Some(link), result.retired, result.flushed);
}
