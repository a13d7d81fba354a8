// SPDX-License-Identifier: GPL-2.0

//! What becomes of the operations that the end of a link interrupts.
//!
//! If the peer answers cookie checks, each goes back to its message, and the next greeting settles
//! those whose message had arrived. Every other is checked before it goes on, so one with a bad
//! cookie fails alone. A read or a write is then repeated: the peer's process has not been told of
//! it yet. An atomic must not be. Nor must a silent write, which that process may be polling for and
//! have acted on, unless a later message is to tell it of the write.

use super::{
    super::{
        congestion::PortMap,
        control::Status,
        link::Wait,
        outbox::{
            Outbox,
            Queue, //
        },
        region::{
            Access,
            AccessKind, //
        },
        session::Session,
        wire::native::ANSWERS_CHECKS, //
    },
    operation::{
        Fault,
        FaultKind,
        Tracker, //
    },
    Dialect,
    Frame,
    Link,
    TransportType, //
};
use core::ops::DerefMut;

/// An operation fails once the device has blamed it this often. The blame can fall on a neighbour
/// of the culprit, so once proves nothing.
const MAX_FAULTS: u8 = 3;
/// It is not repeated once this many links have ended under it, in case it is what ends them.
const MAX_INTERRUPTIONS: u8 = 64;

/// How far earlier links have taken an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Stage {
    /// None has started it.
    Fresh,
    /// It may have run in part or in whole, and can run again.
    Interrupted,
    /// It is a silent write that may have run. It runs again only if a message announces it.
    Unannounced,
    /// It may have run, and must not run again.
    InDoubt,
    /// It has run, and only its message is left to send.
    Done,
}

/// What an operation keeps from one link to the next.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct History {
    access: Access,
    stage: Stage,
    /// The generation of the peer on which it has run, unless it is fresh.
    peer_generation: u64,
    interruptions: u8,
    faults: u8,
}

impl History {
    /// That of a new operation.
    pub(crate) fn new(access: Access) -> Self {
        Self {
            access,
            stage: Stage::Fresh,
            peer_generation: 0,
            interruptions: 0,
            faults: 0,
        }
    }

    /// What the operation does to the peer's memory.
    pub(crate) fn access(&self) -> Access {
        self.access
    }

    /// How far it has come.
    pub(crate) fn stage(&self) -> Stage {
        self.stage
    }
}

/// What the end of its link means for an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sequel {
    /// It is over.
    Ends(Status),
    /// It goes back to the message with this number, by [`Outbox::resume`], unless that has been
    /// cancelled or its other operation is over.
    Resumes(u64),
}

impl Sequel {
    /// The status of an operation that does not go back.
    pub(crate) fn status(self) -> Status {
        match self {
            Self::Ends(status) => status,
            Self::Resumes(_) => Status::Dropped,
        }
    }
}

/// What to do with the current message, none of whose operations this link has started.
#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "nothing here allocates")]
pub(crate) enum Admission {
    /// Start them.
    Start,
    /// Post this cookie check, then call [`Link::sent`].
    Check(Frame),
    /// Post nothing more for now.
    Stop(Wait),
    /// End them, and call [`Outbox::skip_current`]. The one whose index is `refused` has a
    /// [`Status::RemoteError`], and any other is [`Status::Dropped`].
    Fail { refused: Option<usize> },
}

impl Link {
    /// Decides on a message's `operations`, which are given in order. Like [`Self::plan`], it
    /// changes nothing.
    ///
    /// `is_followed` says whether the same socket has queued a later message, other than a probe,
    /// for the same port. That would be delivered over a hole if a silent write were given up.
    pub(crate) fn admit<'a, Q: Queue, S: DerefMut<Target = [u8]>>(
        &self,
        session: &Session<Q>,
        map: Option<&PortMap<S>>,
        operations: impl Iterator<Item = &'a History> + Clone,
        is_followed: impl FnOnce() -> bool,
    ) -> Admission {
        let any = |test: &dyn Fn(&History) -> bool| operations.clone().any(test);
        let has_begun = |history: &History| history.stage != Stage::Fresh;
        let native = match &self.dialect {
            Dialect::Native(native) if self.peer_has(ANSWERS_CHECKS) => native,
            _ if any(&has_begun) => return Admission::Fail { refused: None },
            _ if any(&|history| self.remote(history.access.cookie).is_none()) => {
                return Admission::Fail { refused: None }
            }
            _ => return Admission::Start,
        };
        let generation = session.receive_sequence.peer_generation();
        if any(&|history| has_begun(history) && history.peer_generation != generation) {
            return Admission::Fail { refused: None };
        }

        let outbox = &session.outbox;
        let sequence = outbox.current().map_or(0, |next| next.header.sequence);
        let Some(answers) = native.checks.answers(sequence) else {
            return Admission::Stop(Wait::Check);
        };
        // The answer also acknowledges all that is ahead. So no operation there will end the link
        // under an atomic, and no read there will be repeated behind a write.
        let needs_check = session.checks_due > 0
            || any(&|history| has_begun(history) || history.access.kind == AccessKind::Atomic)
            || any(&|history| native.overwrites_read(&history.access, outbox))
            || any(&|history| native.remote(history.access.cookie).is_none());
        let unanswered = operations
            .clone()
            .enumerate()
            .filter(|(_, history)| history.stage != Stage::Done)
            .nth(answers.allowed);
        match unanswered {
            Some((index, _)) if answers.refused => Admission::Fail {
                refused: Some(index),
            },
            Some((_, history)) if needs_check => native
                .check(&self.common, outbox, map, &history.access)
                .map_or(Admission::Stop(Wait::Credit), Admission::Check),
            _ if any(&|history| history.stage == Stage::InDoubt)
                || (any(&|history| history.stage == Stage::Unannounced) && !is_followed()) =>
            {
                Admission::Fail { refused: None }
            }
            _ => Admission::Start,
        }
    }

    /// Decides on an operation once the link has been drained, and before [`Outbox::rewind`].
    /// `later` are the operations that were started after it. A registration has no `history`.
    pub(crate) fn interrupted<'a, Q: Queue>(
        &self,
        session: &Session<Q>,
        fault: Option<Fault>,
        tracker: &Tracker,
        history: Option<&mut History>,
        later: impl Iterator<Item = &'a Tracker>,
    ) -> Sequel {
        if self.has_arrived(tracker, &session.outbox) {
            return Sequel::Ends(Status::Success);
        }
        let failure = match tracker.own_fault(self, fault) {
            Some(FaultKind::RemoteAccess) => Status::RemoteError,
            Some(FaultKind::Other) => Status::OtherError,
            Some(FaultKind::LostContact) | None => Status::Dropped,
        };
        let (Some(sequence), Some(history), true) =
            (tracker.sequence, history, self.peer_has(ANSWERS_CHECKS))
        else {
            return Sequel::Ends(failure);
        };
        history.peer_generation = session.receive_sequence.peer_generation();
        if let Some(access) = &tracker.access {
            history.stage = self.stage_reached(tracker, access, later);
            history.interruptions += 1;
            history.faults += u8::from(failure != Status::Dropped);
        }
        // Its message may have arrived, which only the next greeting can tell.
        if history.stage != Stage::Done && history.interruptions >= MAX_INTERRUPTIONS {
            history.stage = Stage::InDoubt;
        }
        match history.faults >= MAX_FAULTS && history.stage != Stage::Done {
            true => Sequel::Ends(failure),
            false => Sequel::Resumes(sequence),
        }
    }

    /// The acknowledgement proves it, even if the device was stopped before it could say so.
    fn has_arrived<Q: Queue>(&self, tracker: &Tracker, outbox: &Outbox<Q>) -> bool {
        match tracker.sequence {
            Some(sequence) => tracker.is_posted() && outbox.is_acknowledged(sequence),
            None => self.has_completed(tracker),
        }
    }

    fn has_completed(&self, tracker: &Tracker) -> bool {
        tracker.end.is_some_and(|end| self.ring().has_retired(end))
    }

    /// Nothing behind a read or an atomic runs before that has completed. So one that has not can
    /// be repeated, and one that has is not, since it might find what came after it.
    fn stage_reached<'a>(
        &self,
        tracker: &Tracker,
        access: &Access,
        mut later: impl Iterator<Item = &'a Tracker>,
    ) -> Stage {
        let is_done = self.has_completed(tracker)
            && match access.kind {
                AccessKind::Atomic => true,
                // When rxe fails a queue pair for responses that are out of order, it completes
                // the unfinished read as a success. So the link's last completion is doubted.
                // `admit` has held back any write that would change what it finds.
                AccessKind::Read => tracker.end != Some(self.ring().tail()),
                // On iWARP only what comes back shows that a write has arrived.
                AccessKind::Write => {
                    self.common.transport != TransportType::Iwarp
                        || later.any(|later| {
                            later.access.is_some_and(|a| a.kind != AccessKind::Write)
                                && self.has_completed(later)
                        })
                }
            };
        match access.kind {
            _ if is_done => Stage::Done,
            AccessKind::Read => Stage::Interrupted,
            AccessKind::Write if tracker.is_announced => Stage::Interrupted,
            AccessKind::Write => Stage::Unannounced,
            AccessKind::Atomic => Stage::InDoubt,
        }
    }
}
