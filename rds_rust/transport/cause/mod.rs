// SPDX-License-Identifier: GPL-2.0

//! Why an attempt or a link ended.

mod words;

pub(super) use words::Name;
pub(crate) use words::Terse;

use crate::{
    proto::{
        lifecycle::{
            Origin,
            Reason, //
        },
        notice::Notice,
        Violation, //
    },
    session::delivery::Refusal,
    sys::compat::{
        EADDRINUSE,
        EADDRNOTAVAIL,
        ECONNREFUSED,
        ECONNRESET,
        EHOSTUNREACH,
        ENETUNREACH, //
    },
    trace, //
};
use kernel::prelude::*;

/// Why an attempt or a link ended.
#[derive(Clone, Copy)]
pub(crate) enum Cause {
    /// The request was rejected with this status, by a node whose own have this origin.
    Rejected(i32, Origin),
    /// It was, since the peer could not make its end of the link.
    PeerCannotAccept(i32),
    /// Another event of the connection manager or of a TCP handshake, and its status.
    Event(&'static str, i32),
    /// A step on this node failed.
    Failed(Action, Error),
    /// A work request completed with this status.
    Completion(&'static str),
    /// It did since the peer's device was silent.
    RetriesExceeded(&'static str),
    /// It did since the queue pair had failed, for a cause that the device does not give.
    Flushed,
    /// It did since the peer refused its cookie.
    CookieRefused,
    /// This node's device refused a cookie of the peer's.
    BadCookie,
    /// The peer has told why.
    Told(Notice),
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
        matches!(
            self,
            Self::Rejected(..) | Self::PeerCannotAccept(_) | Self::Unanswered | Self::BadReply
        ) || matches!(self, Self::Event(_, status) if status == ECONNREFUSED.to_errno())
    }

    /// What the peer is told of a link that has ended so. It is nothing if this is only what
    /// follows from the peer's doing.
    pub(crate) fn notice(self) -> Option<Notice> {
        Some(match self {
            Self::Event("disconnected", _) | Self::Flushed | Self::Told(_) => return None,
            Self::StreamEnded(None | Some(ECONNRESET | EPIPE)) => return None,
            Self::Replaced | Self::PeerFailedOver | Self::PeerMoved => return None,
            Self::Reset => Notice::Reset,
            Self::Cancelled => Notice::Cancelled,
            Self::Closed => Notice::Closed,
            Self::Violation(_) => Notice::Violation,
            Self::Refused(Refusal::NoMemory) => Notice::NoMemory,
            Self::Refused(Refusal::Overrun) => Notice::Overrun,
            Self::DeviceRemoved | Self::Event("device removal", _) => Notice::DeviceRemoved,
            Self::DeviceFailed => Notice::DeviceFailed,
            Self::PortDown => Notice::PortDown,
            Self::AddressMoved | Self::AddressDown => Notice::AddressLost,
            Self::RetriesExceeded(_) | Self::PeerTimeout | Self::StreamEnded(Some(ETIMEDOUT)) => {
                Notice::Silence
            }
            Self::PathSilent | Self::PathFailed => Notice::Silence,
            Self::PathWithdrawn | Self::BetterPath | Self::Spreading => Notice::Moved,
            Self::CookieRefused => Notice::UsedBadCookie,
            Self::BadCookie => Notice::RefusedCookie,
            _ => Notice::Other,
        })
    }

    /// Whether it can have followed from what the peer says in `notice`.
    pub(crate) fn follows_from(self, notice: Notice) -> bool {
        match self.notice() {
            None => true,
            Some(own) => own == Notice::Silence && notice != Notice::Silence,
        }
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
            Cause::Rejected(_, Origin::Privileged) | Cause::PeerCannotAccept(_) => {
                Self::RejectedByPrivileged
            }
            Cause::Unanswered => Self::RejectedByUnproven,
            _ => Self::Other,
        }
    }
}

impl From<Cause> for trace::Cause {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::Rejected(..)
            | Cause::PeerCannotAccept(_)
            | Cause::Told(_)
            | Cause::Event(..)
            | Cause::Unanswered
            | Cause::StreamEnded(_) => Self::CmEvent,
            Cause::Failed(..) | Cause::AddressMoved | Cause::DeviceFailed | Cause::PortDown => {
                Self::LocalError
            }
            Cause::Completion(_) | Cause::RetriesExceeded(_) => Self::Completion,
            Cause::Flushed | Cause::CookieRefused | Cause::BadCookie => Self::Completion,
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
