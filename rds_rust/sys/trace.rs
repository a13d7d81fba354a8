// SPDX-License-Identifier: GPL-2.0

//! The trace events of `events.h`, with a module for each. They may be used in any context.

use super::bindings;
use core::{
    fmt::Arguments,
    net::IpAddr,
    ptr, //
};
use kernel::prelude::*;

/// The fields that every event has.
pub(crate) struct Common {
    /// This node's address.
    pub(crate) local: IpAddr,
    /// The peer's address.
    pub(crate) peer: IpAddr,
    /// The type of service.
    pub(crate) tos: u8,
    /// The requests that were ever posted to the link's send ring.
    pub(crate) head: u32,
    /// Those that were ever retired.
    pub(crate) tail: u32,
    /// The send credits that are held, on a link that uses credits.
    pub(crate) credits: Option<u16>,
}

impl Common {
    /// Lends `emit` the C form, whose format arguments are valid during that call only.
    fn with_raw(&self, emit: impl FnOnce(&bindings::rds_rust_trace)) {
        emit(&bindings::rds_rust_trace {
            local: ptr::from_ref(&format_args!("{}", self.local)).cast(),
            peer: ptr::from_ref(&format_args!("{}", self.peer)).cast(),
            tos: self.tos,
            head: self.head,
            tail: self.tail,
            credits: self.credits.map_or(-1, c_int::from),
        });
    }
}

/// The type of an event's field.
trait Field {
    /// The type of the tracepoint's argument.
    type Raw;

    /// The argument, which is valid for as long as `self` is.
    fn raw(&self) -> Self::Raw;
}

/// Makes fields of types that C takes as they are.
macro_rules! plain_fields {
    ($($type:ty),*) => { $(
        impl Field for $type {
            type Raw = Self;

            fn raw(&self) -> Self {
                *self
            }
        }
    )* };
}

plain_fields!(bool, u32, u64);

impl Field for Error {
    type Raw = c_int;

    fn raw(&self) -> c_int {
        self.to_errno()
    }
}

impl Field for Arguments<'_> {
    type Raw = *const c_void;

    fn raw(&self) -> *const c_void {
        ptr::from_ref(self).cast()
    }
}

/// Declares enums whose numbers are those of `events.h`, and makes fields of them.
macro_rules! enums {
    ($(#[$doc:meta] $name:ident { $(#[$variant_doc:meta] $variant:ident = $c:ident,)* })*) => { $(
        #[$doc]
        #[derive(Clone, Copy)]
        #[repr(u8)]
        pub(crate) enum $name {
            $(#[$variant_doc] $variant = bindings::$c as u8,)*
        }

        impl Field for $name {
            type Raw = u8;

            fn raw(&self) -> u8 {
                *self as u8
            }
        }
    )* };
}

enums! {
    /// How far a connection has come.
    Phase {
        /// There is no link and no attempt.
        Down = RDS_RUST_PHASE_DOWN,
        /// An attempt is looking for a route.
        Resolving = RDS_RUST_PHASE_RESOLVING,
        /// A request is on its way to the peer.
        Connecting = RDS_RUST_PHASE_CONNECTING,
        /// A link waits for its first frame.
        Opening = RDS_RUST_PHASE_OPENING,
        /// A link carries messages.
        Up = RDS_RUST_PHASE_UP,
    }

    /// Why an attempt or a link ended.
    Cause {
        /// Nothing has ended.
        None = RDS_RUST_CAUSE_NONE,
        /// The connection manager reported a rejection, a disconnect or an error.
        CmEvent = RDS_RUST_CAUSE_CM_EVENT,
        /// A call on this node failed.
        LocalError = RDS_RUST_CAUSE_LOCAL_ERROR,
        /// A work request completed with an error.
        Completion = RDS_RUST_CAUSE_COMPLETION,
        /// The peer broke the protocol.
        Violation = RDS_RUST_CAUSE_VIOLATION,
        /// A message could not be queued on its socket.
        Refused = RDS_RUST_CAUSE_REFUSED,
        /// The peer's reply to a request was not usable.
        BadReply = RDS_RUST_CAUSE_BAD_REPLY,
        /// The handshake took too long.
        HandshakeTimeout = RDS_RUST_CAUSE_HANDSHAKE_TIMEOUT,
        /// The peer owed an answer and was silent.
        PeerTimeout = RDS_RUST_CAUSE_PEER_TIMEOUT,
        /// The peer asked for a new link.
        Replaced = RDS_RUST_CAUSE_REPLACED,
        /// The RDMA device was removed.
        DeviceRemoved = RDS_RUST_CAUSE_DEVICE_REMOVED,
        /// An administrator reset the connection.
        Reset = RDS_RUST_CAUSE_RESET,
        /// The connection is being shut down.
        Closed = RDS_RUST_CAUSE_CLOSED,
        /// It is changing its path.
        Moved = RDS_RUST_CAUSE_MOVED,
    }

    /// What has become of a path.
    Change {
        /// It is down.
        Down = RDS_RUST_CHANGE_DOWN,
        /// It is in doubt.
        Suspect = RDS_RUST_CHANGE_SUSPECT,
        /// It answers.
        Up = RDS_RUST_CHANGE_UP,
        /// A connection has switched to it.
        Switch = RDS_RUST_CHANGE_SWITCH,
    }

    /// Whether a request asks for a completion, and why.
    Signal {
        /// It does not.
        No = RDS_RUST_SIGNAL_NO,
        /// It would on an unthrottled link too.
        Routine = RDS_RUST_SIGNAL_ROUTINE,
        /// The sender has to stop after it.
        Throttle = RDS_RUST_SIGNAL_THROTTLE,
    }

    /// What a throttled sender waits for.
    Wait {
        /// A free slot in the send ring.
        Slot = RDS_RUST_WAIT_SLOT,
        /// A credit from the peer.
        Credit = RDS_RUST_WAIT_CREDIT,
    }

    /// The queue that a completion belongs to.
    Queue {
        /// The send queue.
        Send = RDS_RUST_QUEUE_SEND,
        /// The receive queue.
        Receive = RDS_RUST_QUEUE_RECEIVE,
    }

    /// Whose ports a congestion update is about.
    Side {
        /// This node's.
        Local = RDS_RUST_SIDE_LOCAL,
        /// The peer's.
        Peer = RDS_RUST_SIDE_PEER,
    }
}

/// Declares a module for each event. `kernel::declare_trace!` works only inside the kernel's tree.
macro_rules! events {
    ($(#[$doc:meta] $name:ident($($field:ident: $type:ty),*);)*) => { kernel::macros::paste! { $(
        #[$doc]
        pub(crate) mod $name {
            use super::*;

            /// Whether anyone listens. It is a static branch, so an event that is off is free.
            #[inline(always)]
            pub(crate) fn is_enabled() -> bool {
                #[cfg(all(CONFIG_TRACEPOINTS, static_branch_asm))]
                // SAFETY: It is a tracepoint, whose key can be tested at any time.
                return unsafe {
                    kernel::jump_label::static_branch_unlikely!(
                        bindings::[<__tracepoint_rds_rust_ $name>],
                        bindings::tracepoint,
                        key
                    )
                };
                #[cfg(all(CONFIG_TRACEPOINTS, not(static_branch_asm)))]
                // SAFETY: As above.
                return unsafe {
                    let key = &raw mut bindings::[<__tracepoint_rds_rust_ $name>].key;
                    kernel::bindings::static_key_count(key.cast()) > 0
                };
                #[cfg(not(CONFIG_TRACEPOINTS))]
                false
            }

            /// Records the event, if it is enabled.
            #[cold]
            pub(crate) fn emit(common: &Common, $($field: $type),*) {
                // SAFETY: Each pointer that C prints with `%pA` is to format arguments, which are
                // read during the call only.
                common.with_raw(|common| unsafe {
                    bindings::[<rds_rust_trace_ $name>](common, $($field.raw()),*)
                });
            }
        }
    )* } };
}

events! {
    /// A connection has entered a phase.
    state(phase: Phase, failures: u32, cause: Cause, detail: Arguments<'_>);
    /// A path has changed its state, or has taken a connection over.
    path(change: Change, path: Arguments<'_>, detail: Arguments<'_>);
    /// A request has taken a slot in the send ring.
    post(len: u32, signal: Signal);
    /// Posting has failed, which ends the link.
    post_failed(len: u32, error: Error);
    /// A request could not be built.
    prepare_failed(error: Error, fatal: bool);
    /// A work request has completed successfully.
    completion(queue: Queue, slots: u32, len: u32);
    /// The sender has stopped.
    throttle(wait: Wait, unsignaled: u32);
    /// The sender goes on.
    resume(wait: Wait);
    /// The peer has granted credits.
    grant(granted: u32);
    /// A congestion update is due to the peer, or has come from it.
    congestion(side: Side, groups: u32, congested: bool, cleared: u64);
    /// A link is about to be drained.
    drain_begin(unsignaled: u32);
    /// A link has been drained.
    drain_end(retired: u32, flushed: bool);
}
