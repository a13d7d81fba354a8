// SPDX-License-Identifier: GPL-2.0

//! Why an attempt or a link ended.

use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey, //
        },
        lifecycle::{
            Origin,
            Reason, //
        },
        path::Path,
        Violation, //
    },
    session::delivery::Refusal,
    sys::compat::{
        EADDRINUSE,
        EADDRNOTAVAIL,
        ECONNREFUSED,
        EHOSTUNREACH,
        ENETUNREACH, //
    },
    trace, //
};
use kernel::{
    fmt,
    prelude::*, //
};

/// Why an attempt or a link ended.
///
/// Its text appears in the debugfs report, where `rdsctl` matches on it, so that text is stable.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    /// The request was rejected with this status, by a node whose own have this origin.
    Rejected(i32, Origin),
    /// Another event of the connection manager or of a TCP handshake, and its status.
    Event(&'static str, i32),
    /// A step on this node failed.
    Failed(Action, Error),
    /// A work request completed with this status.
    Completion(&'static str),
    /// It did since the peer's device was silent.
    RetriesExceeded(&'static str),
    /// The peer broke the protocol.
    Violation(Violation),
    /// A socket did not take a message.
    Refused(Refusal),
    /// The peer accepted in a way that this node cannot work with.
    BadReply,
    /// The peer's TCP listener closed the stream without a word. A C node with the lower address
    /// does, and then calls back.
    Unanswered,
    /// A TCP stream was closed by the peer, or ended with this error.
    StreamEnded(Option<Error>),
    /// The attempt reached its deadline.
    HandshakeTimeout,
    /// The peer owed an answer, and was silent for too long.
    PeerTimeout,
    /// The peer asked for a new link.
    Replaced,
    /// The local address has moved to another device.
    AddressMoved,
    /// The link's device is being removed.
    DeviceRemoved,
    /// It has reported a fatal error.
    DeviceFailed,
    /// The link's port has gone down.
    PortDown,
    /// The local address of its path has gone, or its interface is down.
    AddressDown,
    /// The probes of its path have had no answer.
    PathSilent,
    /// Its path is not up, and another is.
    PathFailed,
    /// The peer has found its path to have failed.
    PeerFailedOver,
    /// The peer has moved it to another path, though its own worked.
    PeerMoved,
    /// Its path is no longer one.
    PathWithdrawn,
    /// It belongs on another path, which is steady.
    BetterPath,
    /// Another path has fewer connections.
    Spreading,
    /// An administrator asked for it.
    Reset,
    /// A cancelled RDMA operation was slow to finish, and nothing else can stop it.
    Cancelled,
    /// The connection is being closed.
    Closed,
}

/// A step on this node that can fail.
#[derive(Clone, Copy)]
pub(crate) enum Action {
    /// Starting an attempt.
    ResolveAddress,
    /// Finding the way to the peer.
    ResolveRoute,
    /// Sending a request.
    Connect,
    /// Answering the peer's request.
    Accept,
    /// Providing a new link's receive buffers.
    PostReceives,
    /// Replacing a receive buffer.
    PostReceive,
    /// Sending.
    Post,
    /// Taking completions.
    Poll,
}

impl Action {
    /// For `map_err`: blames an error on this step.
    pub(crate) fn failed(self) -> impl Fn(Error) -> Cause {
        move |error| Cause::Failed(self, error)
    }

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

impl Cause {
    /// Whether the path is to blame, rather than the peer or one of the link's users.
    pub(crate) fn blames_path(self) -> bool {
        let is_unreachable = Reason::from(self) == Reason::Unreachable;
        is_unreachable
            || matches!(
                self,
                Self::RetriesExceeded(_)
                    | Self::HandshakeTimeout
                    | Self::PeerTimeout
                    | Self::DeviceRemoved
                    | Self::DeviceFailed
                    | Self::PortDown
                    | Self::Failed(Action::ResolveAddress | Action::ResolveRoute, _)
            )
    }

    /// Whether a connection has left a path that worked.
    pub(crate) fn is_planned(self) -> bool {
        matches!(
            self,
            Self::PeerMoved | Self::PathWithdrawn | Self::BetterPath | Self::Spreading
        )
    }

    /// Whether a listener, or the lack of one, has turned a request down.
    pub(crate) fn is_refusal(self) -> bool {
        matches!(self, Self::Rejected(..) | Self::Unanswered | Self::BadReply)
            || matches!(self, Self::Event(_, status) if status == ECONNREFUSED.to_errno())
    }

    /// Whether a process or a device waits for the link to be gone.
    pub(crate) fn is_urgent(self) -> bool {
        matches!(
            self,
            Self::Replaced
                | Self::AddressMoved
                | Self::DeviceRemoved
                | Self::Cancelled
                | Self::Closed
        )
    }
}

impl From<Violation> for Cause {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl From<Cause> for Reason {
    fn from(cause: Cause) -> Self {
        let is_shortage = |errno| {
            [EADDRINUSE, EADDRNOTAVAIL, ENOMEM]
                .map(Error::to_errno)
                .contains(&errno)
        };
        let is_unreachable = |errno| {
            [ETIMEDOUT, EHOSTUNREACH, ENETUNREACH]
                .map(Error::to_errno)
                .contains(&errno)
        };
        match cause {
            Cause::Reset | Cause::Cancelled => Self::Reset,
            Cause::PathFailed | Cause::PathWithdrawn | Cause::BetterPath | Cause::Spreading => {
                Self::Reset
            }
            Cause::DeviceRemoved | Cause::DeviceFailed | Cause::PortDown => Self::Local,
            Cause::AddressMoved | Cause::AddressDown => Self::Local,
            Cause::RetriesExceeded(_) | Cause::PeerTimeout | Cause::PathSilent => Self::Silence,
            Cause::Failed(_, error) if is_shortage(error.to_errno()) => Self::Local,
            Cause::Event(_, status) if is_shortage(status) => Self::Local,
            Cause::Event(_, status) if is_unreachable(status) => Self::Unreachable,
            Cause::HandshakeTimeout => Self::HandshakeTimeout,
            Cause::Rejected(_, Origin::Privileged) => Self::RejectedByPrivileged,
            Cause::Unanswered => Self::RejectedByUnproven,
            _ => Self::Other,
        }
    }
}

impl From<Cause> for trace::Cause {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Rejected(..) | Cause::Event(..) | Cause::Unanswered | Cause::StreamEnded(_) => {
                Self::CmEvent
            }
            Cause::Failed(..) | Cause::AddressMoved | Cause::DeviceFailed | Cause::PortDown => {
                Self::LocalError
            }
            Cause::Completion(_) | Cause::RetriesExceeded(_) => Self::Completion,
            Cause::AddressDown => Self::LocalError,
            Cause::PathSilent | Cause::PathFailed | Cause::PeerFailedOver | Cause::PeerMoved => {
                Self::Moved
            }
            Cause::PathWithdrawn | Cause::BetterPath | Cause::Spreading => Self::Moved,
            Cause::Violation(_) => Self::Violation,
            Cause::Refused(_) => Self::Refused,
            Cause::BadReply => Self::BadReply,
            Cause::HandshakeTimeout => Self::HandshakeTimeout,
            Cause::PeerTimeout => Self::PeerTimeout,
            Cause::Replaced => Self::Replaced,
            Cause::DeviceRemoved => Self::DeviceRemoved,
            Cause::Reset | Cause::Cancelled => Self::Reset,
            Cause::Closed => Self::Closed,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rejected(status, _) => write!(f, "rejected (status {status})"),
            Self::Event(event, 0) => f.write_str(event),
            Self::Event(event, status) => write!(f, "{event} (status {status})"),
            Self::Failed(action, error) => write!(f, "cannot {} ({error:?})", action.name()),
            Self::Completion(status) | Self::RetriesExceeded(status) => {
                write!(f, "work completion: {status}")
            }
            Self::Violation(violation) => write!(f, "the peer broke the protocol ({violation})"),
            Self::Refused(Refusal::NoMemory) => f.write_str("no memory for a message"),
            Self::Refused(Refusal::Overrun) => f.write_str("the peer overran a congested port"),
            Self::BadReply => f.write_str("the peer's reply is not usable"),
            Self::Unanswered => f.write_str("the peer closed the stream without answering"),
            Self::StreamEnded(None) => f.write_str("the peer closed the stream"),
            Self::StreamEnded(Some(error)) => write!(f, "the stream ended ({error:?})"),
            Self::HandshakeTimeout => f.write_str("the handshake timed out"),
            Self::PeerTimeout => f.write_str("the peer is silent"),
            Self::Replaced => f.write_str("the peer connected anew"),
            Self::AddressMoved => f.write_str("the address moved to another device"),
            Self::DeviceRemoved => f.write_str("the device was removed"),
            Self::DeviceFailed => f.write_str("the device failed"),
            Self::PortDown => f.write_str("the port went down"),
            Self::AddressDown => f.write_str("the address has gone, or its interface is down"),
            Self::PathSilent => f.write_str("the path is silent"),
            Self::PathFailed => f.write_str("the path has failed"),
            Self::PeerFailedOver => f.write_str("the peer has failed over"),
            Self::PeerMoved => f.write_str("the peer has moved the connection"),
            Self::PathWithdrawn => f.write_str("the path was withdrawn"),
            Self::BetterPath => f.write_str("a better path is up"),
            Self::Spreading => f.write_str("another path has fewer connections"),
            Self::Reset => f.write_str("reset on request"),
            Self::Cancelled => f.write_str("reset to stop a cancelled RDMA operation"),
            Self::Closed => f.write_str("shutting down"),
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
pub(super) struct Name(pub(super) core::net::SocketAddr);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::fmt::Display::fmt(&self.0, f)
    }
}
