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
        Violation, //
    },
    session::delivery::Refusal,
    sys::compat::{
        EADDRINUSE,
        EADDRNOTAVAIL, //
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
        match cause {
            Cause::Reset | Cause::Cancelled => Self::Reset,
            Cause::DeviceRemoved | Cause::DeviceFailed | Cause::PortDown | Cause::AddressMoved => {
                Self::Local
            }
            Cause::Failed(_, error) if is_shortage(error.to_errno()) => Self::Local,
            Cause::Event(_, status) if is_shortage(status) => Self::Local,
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
            Cause::Completion(_) => Self::Completion,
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
            Self::Completion(status) => write!(f, "work completion: {status}"),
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
