// SPDX-License-Identifier: GPL-2.0

//! Every name in the module's report that rdsctl acts on.
//!
//! The module and rdsctl are installed apart, so these never change. A name that only a newer
//! module has is kept as `Other` and shown. Users see each name in lower case.

use serde::{Serialize, Serializer};
use std::fmt;

macro_rules! names {
    ($(#[$doc:meta])* $name:ident { $($(#[$attribute:meta])* $variant:ident = $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub enum $name {
            $($(#[$attribute])* $variant,)*
            Other(String),
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                match text {
                    $($text => Self::$variant,)*
                    other => Self::Other(other.into()),
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let text = match self {
                    $(Self::$variant => $text,)*
                    Self::Other(text) => text,
                };
                f.write_str(&text.to_lowercase())
            }
        }

        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }
    };
}

names! {
    /// How far a connection has come in making a link.
    Phase {
        #[default]
        Down = "Down",
        Resolving = "Resolving",
        Connecting = "Connecting",
        Opening = "Opening",
        Up = "Up",
    }
}

names! {
    /// The wire protocol of a link.
    Mode {
        Classic = "Classic",
        #[default]
        Native = "Native",
    }
}

names! {
    /// What the sender on a link is waiting for.
    Wait {
        #[default]
        Nothing = "Nothing",
        Handshake = "Handshake",
        Slot = "Slot",
        Credit = "Credit",
        Read = "Read",
        Packing = "Packing",
        Memory = "Memory",
        Buffer = "Buffer",
    }
}

/// The name of a transport's number in sock_diag and in the snapshot of queues.
pub fn transport(number: u8) -> Option<&'static str> {
    match number {
        0 => Some("rdma"),
        2 => Some("tcp"),
        3 => Some("loopback"),
        _ => None,
    }
}

/// Why a link or an attempt ended, in the module's words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    /// What rdsctl matches on.
    terse: String,
    /// What users see, if the module gives it. Its wording may change.
    pub plain: Option<String>,
    /// How far the attempt or the link had come, if the module says.
    pub phase: Option<Phase>,
}

impl From<&str> for Cause {
    fn from(terse: &str) -> Self {
        Self {
            terse: terse.into(),
            plain: None,
            phase: None,
        }
    }
}

/// What a [`Cause`] says about the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    /// Its node answered that nothing listens for RDS.
    NotListening,
    /// Its RDS module rejected the request.
    Refused,
    /// Its address or the route to it did not resolve.
    NotFound,
    /// The request got no answer.
    Unanswered,
    /// This node gave the attempt up, which it can do in any phase.
    TimedOut,
    /// Its TCP port closed the stream, as a C node does that is going to call back.
    HungUp,
    Other,
}

const HANDSHAKE_TIMEOUT: &str = "the handshake timed out";
const HUNG_UP: &str = "the peer closed the stream without answering";
/// The status of a rejection on InfiniBand and RoCE. Other statuses are negative error numbers.
const IB_CM_REJ_INVALID_SERVICE_ID: i32 = 8;

impl Cause {
    pub fn timed_out() -> Self {
        HANDSHAKE_TIMEOUT.into()
    }

    /// An event of the connection manager, named by the kernel's `rdma_event_msg`, and its status.
    fn event(&self) -> (&str, Option<i32>) {
        let parts = self.terse.strip_suffix(')').and_then(|text| {
            let (event, status) = text.split_once(" (status ")?;
            Some((event, Some(status.parse().ok()?)))
        });
        parts.unwrap_or((&self.terse, None))
    }

    /// Whether it is an answer from the fabric, as opposed to a decision of this node.
    pub fn has_status(&self) -> bool {
        self.event().1.is_some()
    }

    pub fn reason(&self) -> Reason {
        use nix::errno::Errno::{self, ECONNREFUSED, EHOSTUNREACH, ETIMEDOUT};
        let (event, status) = self.event();
        let errno = status.and_then(i32::checked_neg).map(Errno::from_raw);
        match (event, errno) {
            (HANDSHAKE_TIMEOUT, _) => Reason::TimedOut,
            (HUNG_UP, _) => Reason::HungUp,
            ("rejected", _) if status == Some(IB_CM_REJ_INVALID_SERVICE_ID) => Reason::NotListening,
            (_, Some(ECONNREFUSED)) => Reason::NotListening,
            ("rejected", _) => Reason::Refused,
            ("address error" | "route error", _) | (_, Some(EHOSTUNREACH)) => Reason::NotFound,
            ("unreachable", _) | (_, Some(ETIMEDOUT)) => Reason::Unanswered,
            _ => Reason::Other,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.plain.as_ref().unwrap_or(&self.terse))
    }
}

impl Serialize for Cause {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_name_of_the_report_has_its_variant() {
        use {Phase::*, Wait::*};
        assert_eq!(
            ["Down", "Resolving", "Connecting", "Opening", "Up"].map(Phase::from),
            [Down, Resolving, Connecting, Opening, Up]
        );
        assert_eq!(
            ["Classic", "Native"].map(Mode::from),
            [Mode::Classic, Mode::Native]
        );
        let waits = "Nothing Handshake Slot Credit Read Packing Memory Buffer";
        assert_eq!(
            waits.split(' ').map(Wait::from).collect::<Vec<_>>(),
            [Nothing, Handshake, Slot, Credit, Read, Packing, Memory, Buffer]
        );
    }

    #[test]
    fn a_newer_modules_name_is_shown_and_not_mistaken() {
        let wait = Wait::from("Path");
        assert_eq!(wait, Wait::Other("Path".into()));
        let json = serde_json::to_string(&[wait, Wait::Credit]).unwrap();
        assert_eq!(json, r#"["path","credit"]"#);
    }

    #[test]
    fn causes_are_told_apart_by_event_and_status() {
        for (text, reason) in [
            ("rejected (status 8)", Reason::NotListening),
            ("rejected (status -111)", Reason::NotListening),
            ("rejected (status 28)", Reason::Refused),
            ("rejected", Reason::Refused),
            ("address error (status -110)", Reason::NotFound),
            ("route error (status -22)", Reason::NotFound),
            ("connect error (status -113)", Reason::NotFound),
            ("unreachable (status -5)", Reason::Unanswered),
            ("connect error (status -110)", Reason::Unanswered),
            ("the handshake timed out", Reason::TimedOut),
            ("disconnected (status 8)", Reason::Other),
            ("the peer broke the protocol (rejected)", Reason::Other),
        ] {
            assert_eq!(Cause::from(text).reason(), reason, "{text}");
        }
    }
}
