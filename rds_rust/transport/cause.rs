// SPDX-License-Identifier: GPL-2.0

//! Why an attempt or a link ended.

use super::Refusal;
use crate::proto::{
    address::Path,
    Violation, //
};
use kernel::{
    fmt,
    prelude::*, //
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    /// An event of the connection manager, and its status.
    Event(&'static str, i32),
    /// A step on this node that failed.
    Failed(&'static str, Error),
    /// The status of a work completion.
    Completion(&'static str),
    Violation(Violation),
    Refused(Refusal),
    BadReply,
    HandshakeTimeout,
    PeerTimeout,
    /// The peer asked for a new link.
    Replaced,
    DeviceRemoved,
    Reset,
    Closed,
}

impl Cause {
    /// For `map_err`: names the step that gave an error.
    pub(super) fn of(step: &'static str) -> impl Fn(Error) -> Self {
        move |error| Self::Failed(step, error)
    }
}

impl From<Violation> for Cause {
    fn from(violation: Violation) -> Self {
        Self::Violation(violation)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(event, 0) => f.write_str(event),
            Self::Event(event, status) => write!(f, "{event} (status {status})"),
            Self::Failed(step, error) => write!(f, "cannot {step} ({error:?})"),
            Self::Completion(status) => write!(f, "work completion: {status}"),
            Self::Violation(violation) => write!(f, "the peer broke the protocol ({violation:?})"),
            Self::Refused(Refusal::NoMemory) => f.write_str("no memory for a message"),
            Self::Refused(Refusal::Overrun) => f.write_str("the peer overran a congested port"),
            Self::BadReply => f.write_str("the peer's reply is not usable"),
            Self::HandshakeTimeout => f.write_str("the handshake timed out"),
            Self::PeerTimeout => f.write_str("the peer is silent"),
            Self::Replaced => f.write_str("the peer connected anew"),
            Self::DeviceRemoved => f.write_str("the device was removed"),
            Self::Reset => f.write_str("reset on request"),
            Self::Closed => f.write_str("shutting down"),
        }
    }
}

/// How log lines name a connection.
impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        core::fmt::Display::fmt(self, f)
    }
}
