// SPDX-License-Identifier: GPL-2.0

//! RDMA transfers, atomics and registrations: which requests are signaled, and how each ends.
//!
//! An operation succeeds once its requests have completed and the peer has acknowledged the message
//! behind it. If the link ends first, [`super::recovery`] decides what becomes of it.

use super::{
    super::{
        outbox::{
            Operation,
            Outbox,
            Queue, //
        },
        region::Access, //
    },
    ring::Signal,
    Dialect,
    Link,
    TransportType, //
};

/// A long transfer gives a sign of progress after so many bytes.
const PROGRESS_BYTES: usize = 128 << 10;
/// The requests of a write that take that much at most.
const PROGRESS_REQUESTS: u32 = 2;

/// The kind of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Verb {
    /// An RDMA write.
    Write,
    /// An RDMA read.
    Read,
    /// A fetch-and-add or a compare-and-swap.
    Atomic,
    /// The registration or the invalidation of a local region.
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
    pub(super) start: u32,
    /// The head after its last request, once that is posted.
    pub(super) end: Option<u32>,
    /// The message that must be acknowledged too.
    pub(super) sequence: Option<u64>,
    /// The bytes that are posted since its start, or since the last frame that came between them.
    unmarked: usize,
    /// That message tells a process of the operation, and is not just a probe.
    pub(super) is_announced: bool,
    /// What this link does to the peer's memory for it.
    pub(super) access: Option<Access>,
}

impl Tracker {
    /// Whether all its requests are posted.
    pub(crate) fn is_posted(&self) -> bool {
        self.end.is_some()
    }

    /// Whether the two precede the same message.
    pub(crate) fn shares_message(&self, other: &Self) -> bool {
        self.sequence.is_some() && self.sequence == other.sequence
    }

    /// Whether the operation can be reported as a success.
    #[inline]
    pub(crate) fn has_succeeded<Q: Queue>(&self, link: &Link, outbox: &Outbox<Q>) -> bool {
        self.end.is_some_and(|end| link.ring().has_retired(end))
            && self
                .sequence
                .is_none_or(|sequence| outbox.is_acknowledged(sequence))
    }

    /// The kind of `fault`, if one of its own requests has it.
    pub(super) fn own_fault(&self, link: &Link, fault: Option<Fault>) -> Option<FaultKind> {
        let end = self.end.unwrap_or(link.ring().head());
        let is_own =
            |fault: &Fault| fault.slot.wrapping_sub(self.start) < end.wrapping_sub(self.start);
        fault.filter(is_own).map(|fault| fault.kind)
    }
}

impl Link {
    /// Starts the next operation of the current message, if there is a message. A registration
    /// has no `access`.
    pub(crate) fn start_operation<Q: Queue>(
        &self,
        outbox: &mut Outbox<Q>,
        access: Option<Access>,
    ) -> Option<Tracker> {
        let message = outbox.current()?;
        let tracker = Tracker {
            start: self.ring().head(),
            end: None,
            sequence: (!message.silent).then_some(message.header.sequence),
            unmarked: 0,
            is_announced: !message.header.is_probe(),
            access,
        };
        outbox.advance_operation(Operation::Started);
        Some(tracker)
    }

    /// Records that the operation which was just started needs no request, because an earlier link
    /// has carried it out. It is not [`Posted::Part`].
    pub(crate) fn operation_skipped<Q: Queue>(
        &self,
        tracker: &mut Tracker,
        posted: Posted,
        outbox: &mut Outbox<Q>,
    ) {
        let tail = self.ring().tail();
        (tracker.start, tracker.end, tracker.access) = (tail, Some(tail), None);
        if posted == Posted::All {
            outbox.advance_operation(Operation::Posted);
        }
    }

    /// How the next request of an operation is to be signaled.
    ///
    /// The status waits for the last request's completion, and a later request may wait for that
    /// of a fetch. Neither can count on other traffic to retire it. On iWARP every request is
    /// signaled: siw leaves the pages of any other with TCP, which reads them for as long as it
    /// likes. Elsewhere some are, since on a slow link nothing else shows that a write goes on.
    pub(crate) fn operation_signal(&self, verb: Verb, posted: Posted) -> Signal {
        let is_iwarp = self.common.transport == TransportType::Iwarp;
        let shows_progress = self.common.unsignaled_writes + 1 >= PROGRESS_REQUESTS;
        match posted != Posted::Part || verb.fetches() || is_iwarp || shows_progress {
            true => Signal::Routine,
            false => self.ring().next_signal(false),
        }
    }

    /// Records a request for `len` bytes of the current message's operation, and returns its
    /// [`Self::operation_signal`].
    pub(crate) fn operation_sent<Q: Queue>(
        &mut self,
        tracker: &mut Tracker,
        verb: Verb,
        posted: Posted,
        len: usize,
        outbox: &mut Outbox<Q>,
    ) -> Signal {
        let signal = self.operation_signal(verb, posted);
        let common = &mut self.common;
        common.ring.post(signal);
        common.unsignaled_writes = match signal {
            Signal::No => common.unsignaled_writes + 1,
            Signal::Routine | Signal::Throttle => 0,
        };
        tracker.end = (posted != Posted::Part).then_some(common.ring.head());
        if let Dialect::Native(native) = &mut self.dialect {
            native.operation_sent(tracker, verb, &common.ring, outbox);
            // On iWARP the completion of a write shows no progress, so the peer is asked. Elsewhere
            // the peer sees nothing of a transfer, and no frame reaches it that is behind one.
            let needs_frames = match common.transport {
                TransportType::Iwarp => verb == Verb::Write,
                TransportType::Ib => !native.is_fast(),
            };
            tracker.unmarked += len;
            if needs_frames && posted == Posted::Part && tracker.unmarked >= PROGRESS_BYTES {
                (native.asks_for_answer, tracker.unmarked) = (true, 0);
            }
        }
        // The message may make the peer release the region, so it has to wait for a fetch.
        common.fence |= verb.fetches();
        if common.fence && !common.device_fences {
            common.read_end = Some(common.ring.head());
        }
        if posted == Posted::All {
            outbox.advance_operation(Operation::Posted);
        }
        signal
    }
}
