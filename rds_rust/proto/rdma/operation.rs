// SPDX-License-Identifier: GPL-2.0

//! RDMA transfers, atomics and registrations: which requests are signaled, and how each ends.
//!
//! An operation succeeds once its requests have completed and the peer has acknowledged the message
//! behind it. If the link ends first, it fails and is never repeated.

use super::{
    super::{
        control::Status,
        outbox::{
            Operation,
            Outbox,
            Queue, //
        }, //
    },
    ring::Signal,
    Dialect,
    Link,
    TransportType, //
};

/// The kind of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Verb {
    /// An RDMA write.
    Write,
    /// An RDMA read.
    Read,
    /// A fetch-and-add or a compare-and-swap.
    Atomic,
    /// The registration of a local region.
    Register,
}

impl Verb {
    /// Whether a result comes back from the peer.
    fn fetches(self) -> bool {
        matches!(self, Self::Read | Self::Atomic)
    }
}

/// How much of a message's operations is posted, with the request in question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Posted {
    /// The operation needs more requests.
    Part,
    /// The operation is whole, and the message has another.
    Operation,
    /// The message's last operation is whole.
    All,
}

/// The completion with an error that ended a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Fault {
    /// The request at fault, as the send ring numbers it.
    pub(crate) slot: u32,
    /// What its status means.
    pub(crate) kind: FaultKind,
}

/// The classes of completion status that a process can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum FaultKind {
    /// The peer refused access to its memory.
    RemoteAccess,
    /// The request failed only because the connection did.
    LostContact,
    /// Any other error.
    Other,
}

/// Follows one operation from its first request to its status. It is valid for one link.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tracker {
    /// The send ring's head before its first request.
    start: u32,
    /// The head after its last request, once that is posted.
    end: Option<u32>,
    /// The message that must be acknowledged too.
    sequence: Option<u64>,
}

impl Tracker {
    /// Whether all its requests are posted.
    pub(crate) fn is_posted(&self) -> bool {
        self.end.is_some()
    }

    /// Whether the operation can be reported as a success.
    #[inline]
    pub(crate) fn has_succeeded<Q: Queue>(&self, link: &Link, outbox: &Outbox<Q>) -> bool {
        self.end.is_some_and(|end| link.ring().has_retired(end))
            && self
                .sequence
                .is_none_or(|sequence| outbox.is_acknowledged(sequence))
    }

    /// The status to report after the link has been drained, and before [`Outbox::rewind`]. Only
    /// the operation whose own request is at `fault` gets the blame.
    pub(crate) fn final_status<Q: Queue>(
        &self,
        link: &Link,
        outbox: &Outbox<Q>,
        fault: Option<Fault>,
    ) -> Status {
        if self.has_succeeded(link, outbox) {
            return Status::Success;
        }
        let end = self.end.unwrap_or(link.ring().head());
        let is_own =
            |fault: &Fault| fault.slot.wrapping_sub(self.start) < end.wrapping_sub(self.start);
        match fault.filter(is_own).map(|fault| fault.kind) {
            Some(FaultKind::RemoteAccess) => Status::RemoteError,
            Some(FaultKind::Other) => Status::OtherError,
            Some(FaultKind::LostContact) | None => Status::Dropped,
        }
    }
}

impl Link {
    /// Starts the next operation of the current message, if there is a message. From here on the
    /// message is not retransmitted.
    pub(crate) fn start_operation<Q: Queue>(&self, outbox: &mut Outbox<Q>) -> Option<Tracker> {
        let message = outbox.current()?;
        let tracker = Tracker {
            start: self.ring().head(),
            end: None,
            sequence: (!message.silent).then_some(message.header.sequence),
        };
        outbox.advance_operation(Operation::Started);
        Some(tracker)
    }

    /// How the next request of an operation is to be signaled.
    ///
    /// The status waits for the last request's completion, and a later request may wait for that
    /// of a fetch. Neither can count on other traffic to retire it.
    pub(crate) fn operation_signal(&self, verb: Verb, posted: Posted) -> Signal {
        match posted != Posted::Part || verb.fetches() {
            true => Signal::Routine,
            false => self.ring().next_signal(false),
        }
    }

    /// Records a request of the current message's operation, and returns its
    /// [`Self::operation_signal`].
    pub(crate) fn operation_sent<Q: Queue>(
        &mut self,
        tracker: &mut Tracker,
        verb: Verb,
        posted: Posted,
        outbox: &mut Outbox<Q>,
    ) -> Signal {
        let signal = self.operation_signal(verb, posted);
        let common = &mut self.common;
        common.ring.post(signal);
        tracker.end = (posted != Posted::Part).then_some(common.ring.head());
        if let Dialect::Native(native) = &mut self.dialect {
            native.operation_sent(outbox);
        }
        // The message may make the peer release the region, so it has to wait for a fetch.
        common.fence |= verb.fetches() && outbox.current().is_some_and(|message| !message.silent);
        if common.fence && common.transport == TransportType::Iwarp {
            common.read_end = Some(common.ring.head());
        }
        if posted == Posted::All {
            outbox.advance_operation(Operation::Posted);
        }
        signal
    }
}
