// SPDX-License-Identifier: GPL-2.0

//! How the two ends tell each other why their last link ended.
//!
//! A disconnect carries no data, and a queue pair that has failed sends nothing. So the end that
//! knows the cause states it in its next greeting.

/// Defines [`Notice`] with the number that each has on the wire.
macro_rules! notices {
    ($($(#[$doc:meta])* $name:ident = $number:literal,)*) => {
        /// Why a link ended, as the end that says so saw it.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub(crate) enum Notice {
            $($(#[$doc])* $name = $number,)*
        }

        impl Notice {
            /// That which has `number`. The cause of a later release counts as [`Self::Other`].
            pub(crate) fn from_number(number: u8) -> Option<Self> {
                match number {
                    0 => None,
                    $($number => Some(Self::$name),)*
                    _ => Some(Self::Other),
                }
            }
        }
    };
}

notices! {
    /// Something failed there, which its own log names.
    Other = 1,
    /// An administrator reset the connection.
    Reset = 2,
    /// It had to stop a cancelled RDMA operation.
    Cancelled = 3,
    /// Its namespace had no socket left.
    Closed = 4,
    /// The other end broke the protocol.
    Violation = 5,
    /// It had no memory for a message.
    NoMemory = 6,
    /// The other end overran a congested port.
    Overrun = 7,
    /// Its device was removed.
    DeviceRemoved = 8,
    /// Its device failed.
    DeviceFailed = 9,
    /// Its port went down.
    PortDown = 10,
    /// Its address went away, or to another device.
    AddressLost = 11,
    /// The other end was silent.
    Silence = 12,
    /// It chose another path, though this one worked.
    Moved = 13,
    /// It used a cookie that the other end refused.
    UsedBadCookie = 14,
    /// It refused a cookie that the other end used.
    RefusedCookie = 15,
}

/// What the two ends know of the end of their last open link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Notices {
    /// What the next greeting says.
    own: Option<Notice>,
    /// What the peer has said, until that is taken.
    heard: Option<Notice>,
    /// The peer has greeted since, and neither end knew the cause.
    is_unexplained: bool,
    /// The peer that has greeted since reads notices.
    peer_listens: bool,
}

impl Notices {
    /// An open link has ended, for a cause that this end may know. Returns whether it is worth one
    /// attempt to connect only to say so: after the other causes, either a message calls for a link,
    /// or there can be none.
    #[must_use]
    pub(crate) fn link_ended(&mut self, own: Option<Notice>) -> bool {
        let peer_listens = self.peer_listens;
        *self = Self {
            own,
            ..Self::default()
        };
        peer_listens && matches!(own, Some(Notice::Reset | Notice::Cancelled))
    }

    /// What a greeting says.
    pub(super) fn own(&self) -> Option<Notice> {
        self.own
    }

    /// Takes in a greeting. Only a peer that `knows_session` can mean the same link.
    pub(super) fn greeted(&mut self, notice: Option<Notice>, knows_session: bool, listens: bool) {
        self.heard = notice.filter(|_| knows_session);
        self.is_unexplained = knows_session && notice.is_none() && self.own.is_none();
        self.peer_listens = listens;
    }

    /// A cookie check has been refused, which the peer would describe as `notice`.
    ///
    /// Some devices end a queue pair for a bad cookie and tell neither end why. The operation is
    /// then checked on the next link, and that explains the end of the last.
    pub(crate) fn check_refused(&mut self, notice: Notice) {
        if core::mem::take(&mut self.is_unexplained) {
            self.heard = Some(notice);
        }
    }

    /// What has been learned from the peer since the last call.
    pub(crate) fn take_heard(&mut self) -> Option<Notice> {
        self.heard.take()
    }
}
