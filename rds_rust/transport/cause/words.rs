// SPDX-License-Identifier: GPL-2.0

//! The words in which the log, the tracepoints and the reports give a cause. Each has fewer than 96
//! characters, which is the room in the snapshots of paths.

use super::{
    Action,
    Cause, //
};
use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey, //
        },
        notice::Notice,
        path::Path, //
    },
    session::delivery::Refusal,
    sys::{
        compat::ECONNREFUSED,
        errno::Errno,
        rdma::cm::rejection, //
    }, //
};
use kernel::{
    fmt,
    prelude::*, //
};

impl Action {
    /// The words that follow "cannot" in the text of a [`Cause`].
    fn name(self) -> &'static str {
        match self {
            Self::ResolveAddress => "resolve the address",
            Self::ResolveRoute => "resolve the route",
            Self::Connect => "connect",
            Self::Accept => "accept",
            Self::PostReceives => "post receives",
            Self::PostReceive => "post a receive",
            Self::Post => "post",
            Self::Poll => "poll",
        }
    }
}

/// What a rejection with this `status` means.
fn rejected(status: i32) -> &'static str {
    match status {
        _ if status == rejection::NO_LISTENER || status == ECONNREFUSED.to_errno() => {
            "nothing listens for RDS at the peer's address"
        }
        rejection::TIMEOUT => "the peer gave the handshake up",
        rejection::STALE => "the peer's connection manager still has an old link",
        _ => "the peer turned the request down",
    }
}

/// What the peer means by `notice`.
fn told(notice: Notice) -> &'static str {
    match notice {
        Notice::Other => "something failed on the peer, whose log names it",
        Notice::Reset => "the peer was reset on request",
        Notice::Cancelled => "the peer reset it to stop a cancelled RDMA operation",
        Notice::Closed => "the peer's namespace had no socket left",
        Notice::Violation => "the peer found this node to break the protocol",
        Notice::NoMemory => "the peer had no memory for a message",
        Notice::Overrun => "this node overran a congested port of the peer",
        Notice::DeviceRemoved => "the peer's device was removed",
        Notice::DeviceFailed => "the peer's device failed",
        Notice::PortDown => "the peer's port went down",
        Notice::AddressLost => "the peer's address had gone, or moved to another device",
        Notice::Silence => "the peer heard nothing from this node",
        Notice::Moved => "the peer has moved the connection",
        Notice::UsedBadCookie => {
            "the peer used a cookie that is stale or does not allow the access"
        }
        Notice::RefusedCookie => {
            "the peer refused a cookie that is stale or does not allow the access"
        }
    }
}

/// Prints an `event` of the connection manager or of a TCP handshake.
fn write_event(f: &mut fmt::Formatter<'_>, event: &str, status: i32) -> fmt::Result {
    let what = match event {
        "disconnected" => "the peer disconnected",
        "address error" => "the peer's address did not resolve",
        "route error" => "the route to the peer did not resolve",
        "unreachable" => "the peer did not answer the request",
        "connect error" | "connect failed" => "the handshake failed",
        "device removal" => "the device was removed",
        "address change" => "the address moved to another interface",
        other => other,
    };
    match status {
        0 => f.write_str(what),
        ..0 => f.write_fmt(fmt!("{what}: {}", Errno(status))),
        _ => write!(f, "{what} (status {status})"),
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::Rejected(0, _) => rejected(0),
            Self::Rejected(status, _) => {
                return write!(f, "{} (rejected, status {status})", rejected(status))
            }
            Self::PeerCannotAccept(_) => {
                "the peer could not make its end of the link, and its log says why"
            }
            Self::Event(event, status) => return write_event(f, event, status),
            Self::Failed(
                action @ (Action::Accept | Action::PostReceives | Action::PostReceive),
                ENOSPC,
            ) => {
                let why = "receive buffers have taken their third of memory (ENOSPC)";
                return write!(f, "cannot {}: {why}", action.name());
            }
            Self::Failed(action, error) => {
                return f.write_fmt(fmt!("cannot {}: {}", action.name(), Errno::from(error)))
            }
            Self::Completion(status) => return write!(f, "the device failed a request ({status})"),
            Self::RetriesExceeded(status) => {
                return write!(f, "the peer's device did not answer ({status})")
            }
            Self::Flushed => "the device ended the link, as it does when the peer disconnects",
            Self::CookieRefused => told(Notice::RefusedCookie),
            Self::BadCookie => told(Notice::UsedBadCookie),
            Self::Told(notice) => told(notice),
            Self::Violation(violation) => {
                return write!(f, "the peer broke the protocol ({violation})")
            }
            Self::Refused(Refusal::NoMemory) => "no memory for a message",
            Self::Refused(Refusal::Overrun) => "the peer overran a congested port",
            Self::BadReply => "the peer's reply is not usable",
            Self::Unanswered => "the peer closed the stream without answering",
            Self::StreamEnded(None) => "the peer closed the stream",
            Self::StreamEnded(Some(error)) => {
                return f.write_fmt(fmt!("the stream ended: {}", Errno::from(error)))
            }
            Self::HandshakeTimeout => "the handshake timed out",
            Self::PeerTimeout => "the peer is silent",
            Self::Replaced => "the peer connected anew",
            Self::AddressMoved => "the address moved to another device",
            Self::DeviceRemoved => "the device was removed",
            Self::DeviceFailed => "the device failed",
            Self::PortDown => "the port went down",
            Self::AddressDown => "the address has gone, or its interface is down",
            Self::PathSilent => "the path is silent",
            Self::PathFailed => "the path has failed",
            Self::PeerFailedOver => "the peer has failed over",
            Self::PeerMoved => "the peer has moved the connection",
            Self::PathWithdrawn => "the path was withdrawn",
            Self::BetterPath => "a better path is up",
            Self::Spreading => "another path has fewer connections",
            Self::Reset => "reset on request",
            Self::Cancelled => "reset to stop a cancelled RDMA operation",
            Self::Closed => "shutting down",
        })
    }
}

/// Prints a cause for `rdsctl` to match on: an event by its name and its status, and any other in
/// its words. That of an event, of [`Cause::HandshakeTimeout`] and of [`Cause::Unanswered`] is stable.
pub(crate) struct Terse(pub(crate) Cause);

impl fmt::Display for Terse {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Cause::Rejected(status, _) | Cause::PeerCannotAccept(status) => {
                write!(f, "rejected (status {status})")
            }
            Cause::Event(event, 0) => f.write_str(event),
            Cause::Event(event, status) => write!(f, "{event} (status {status})"),
            cause => fmt::Display::fmt(&cause, f),
        }
    }
}

/// How log lines name a connection.
impl fmt::Display for ConnectionKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::fmt::Display::fmt(self, f)
    }
}

/// How they name a path.
impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::fmt::Display::fmt(self, f)
    }
}

/// How reports name an address.
impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::fmt::Display::fmt(&self.ip, f)
    }
}

/// Prints an address and a port.
pub(in crate::transport) struct Name(pub(in crate::transport) core::net::SocketAddr);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::fmt::Display::fmt(&self.0, f)
    }
}
