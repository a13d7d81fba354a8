// SPDX-License-Identifier: GPL-2.0

//! The seam's link, which carries frames and is then drained.

use super::{
    rdma,
    tcp,
    Cause,
    Events,
    Input,
    Progress,
    Request,
    Session, //
};
use crate::{
    proto::{
        address::ConnectionKey,
        congestion::Groups,
        lifecycle::Lifecycle,
        link::Tick,
        path::Activity,
        Mode,
        Peer, //
    },
    session::{
        congestion::LocalCongestion,
        delivery::Batch, //
    },
    trace, //
};
use kernel::{
    prelude::*,
    seq_file::SeqFile, //
};

/// Whether a link got through its work under the spinlock.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Flow {
    /// It did, or it waits for an event that is on its way.
    Done,
    /// The rest has to sleep, so the worker must call [`Link::plan`].
    NeedsWorker,
    /// The rest is to write, for which any task that may sleep can call [`Link::plan_write`].
    NeedsWrite,
}

/// What [`Link::poll`] found.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Polled {
    /// There is nothing more for now.
    Done,
    /// A frame has messages, so [`Reception::deliver`] and [`Link::delivered`] are due.
    Messages,
}

/// How far one run of [`Events::ready`] has come.
#[derive(Default)]
pub(crate) struct Round {
    /// The events that it has taken from the transport.
    pub(super) events: usize,
    /// How many of them were frames.
    pub(super) frames: usize,
}

impl Round {
    /// Whether anything has come from the peer.
    #[inline]
    pub(crate) fn has_frames(&self) -> bool {
        self.frames > 0
    }
}

/// The part of a link that delivers messages. It is dropped before the link is drained.
///
/// Context: process or bottom half, without the connection's spinlock.
pub(crate) enum Reception {
    /// Of a queue pair.
    Rdma(rdma::Reception),
}

impl Reception {
    /// Gives `batch` messages of the frame that [`Link::poll`] has found.
    #[inline(always)]
    pub(crate) fn deliver(&mut self, batch: &mut Batch<'_>) -> Result<(), Cause> {
        match self {
            Self::Rdma(reception) => reception.deliver(batch),
        }
    }
}

/// What carries a session's frames, from a handshake until a failure. It is never reused.
///
/// Context: under the connection's spinlock, in a process or a bottom half, but for
/// [`Self::drain`]. Dropping it drains too. After a method has failed, only draining is left.
pub(crate) enum Link<E: Events> {
    /// A queue pair.
    Rdma(KBox<rdma::Link<E>>),
    /// TCP streams.
    Tcp(KBox<tcp::Link>),
}

/// Calls the same method of whichever transport has the link.
macro_rules! dispatch {
    ($link:ident.$method:ident($($argument:expr),*)) => {
        match $link {
            Link::Rdma(link) => link.$method($($argument),*),
            Link::Tcp(link) => link.$method($($argument),*),
        }
    };
}

impl<E: Events> Link<E> {
    /// Lets [`Events::ready`] be called. The peer will hear that these groups of local ports have
    /// `congested` ones.
    pub(crate) fn start(&mut self, session: &mut Session, congested: &Groups) -> Flow {
        match self {
            Self::Rdma(link) => {
                link.start(congested);
                Flow::Done
            }
            Self::Tcp(link) => link.start(session, congested),
        }
    }

    /// Passes on a step of the handshake that ended after the link was made, or that made it.
    pub(crate) fn progressed(&mut self, progress: Progress) {
        if let (Self::Rdma(link), Progress::Rdma(progress)) = (self, progress) {
            link.progressed(progress);
        }
    }

    /// How the two ends talk.
    pub(crate) fn mode(&self) -> Mode {
        dispatch!(self.mode())
    }

    /// What the peer has shown of itself, once the link is open.
    pub(crate) fn peer(&self) -> Peer {
        dispatch!(self.peer())
    }

    /// Whether messages can flow.
    #[inline]
    pub(crate) fn is_open(&self) -> bool {
        dispatch!(self.is_open())
    }

    /// Whether a message that was just queued waits to share a frame, so that [`Self::transmit`]
    /// would do nothing.
    #[inline(always)]
    pub(crate) fn is_packing(&self, session: &Session) -> bool {
        dispatch!(self.is_packing(session))
    }

    /// Sends what can be sent. It follows every event that may let the sender go on.
    #[inline]
    pub(crate) fn transmit(
        &mut self,
        session: &mut Session,
        local: &LocalCongestion,
    ) -> Result<Flow, Cause> {
        match self {
            Self::Rdma(link) => link.transmit(session, local),
            Self::Tcp(link) => Ok(link.transmit(session)),
        }
    }

    /// Makes its [`Reception`], before anything has arrived. A link that has [`Input`] needs none.
    pub(crate) fn reception(&self) -> Option<Reception> {
        match self {
            Self::Rdma(link) => Some(Reception::Rdma(link.reception())),
            Self::Tcp(_) => None,
        }
    }

    /// Whether [`Self::poll`] would find anything. If so, the caller does what [`Events::ready`]
    /// does, since that may not be called for it.
    pub(crate) fn has_events(&mut self) -> bool {
        match self {
            Self::Rdma(link) => link.has_events(),
            Self::Tcp(_) => false,
        }
    }

    /// Takes in frames, up to one with messages. A `round` takes a bounded number; if more are left,
    /// [`Events::ready`] is called again.
    #[inline(always)]
    pub(crate) fn poll(
        &mut self,
        session: &mut Session,
        reception: &mut Reception,
        batch: &mut Batch<'_>,
        round: &mut Round,
    ) -> Result<Polled, Cause> {
        match (self, reception) {
            (Self::Rdma(link), Reception::Rdma(its)) => link.poll(session, its, batch, round),
            (Self::Tcp(_), _) => Ok(Polled::Done),
        }
    }

    /// Follows [`Reception::deliver`] with its `result`, even if the link has failed meanwhile.
    #[inline(always)]
    pub(crate) fn delivered(
        &mut self,
        session: &mut Session,
        reception: &mut Reception,
        result: Result<(), Cause>,
    ) -> Result<(), Cause> {
        match (self, reception) {
            (Self::Rdma(link), Reception::Rdma(its)) => link.delivered(session, its, result),
            (Self::Tcp(_), _) => result,
        }
    }

    /// Takes in what `input` has for the link, even if that has failed. After
    /// [`Polled::Messages`], [`Input::deliver`] is due, and then this again.
    #[inline]
    pub(crate) fn take_input(
        &mut self,
        session: &mut Session,
        input: &mut Input<'_>,
        batch: &mut Batch<'_>,
        round: &mut Round,
    ) -> Result<Polled, Cause> {
        let polled = match self {
            Self::Rdma(_) => Ok(Polled::Done),
            Self::Tcp(link) => link.take_input(session, input, batch),
        };
        round.frames += usize::from(matches!(polled, Ok(Polled::Messages)));
        polled
    }

    /// Reports the operations that have succeeded. It follows the release of acknowledged messages.
    #[inline]
    pub(crate) fn report_operations(&mut self, session: &Session) {
        if let Self::Rdma(link) = self {
            link.report_operations(session);
        }
    }

    /// Makes room for more frames, and works out the peer's allowance. It follows [`Self::poll`],
    /// and precedes [`Self::transmit`].
    #[inline]
    pub(crate) fn refill(&mut self) -> Result<Flow, Cause> {
        match self {
            Self::Rdma(link) => link.refill(),
            Self::Tcp(link) => {
                link.refill();
                Ok(Flow::Done)
            }
        }
    }

    /// The peer is to be told that these groups of local ports have `changed`.
    pub(crate) fn ports_changed(&mut self, changed: &Groups) {
        dispatch!(self.ports_changed(changed));
    }

    /// Marks the passing of one [`TICK`](crate::proto::link::TICK).
    pub(crate) fn tick(&mut self, session: &mut Session) -> Tick {
        dispatch!(self.tick(session))
    }

    /// The next step that has to sleep, after [`Flow::NeedsWorker`]. If that has a result,
    /// [`Self::commit`] has to follow.
    pub(crate) fn plan(&mut self, session: &mut Session, local: &LocalCongestion) -> Option<Step> {
        match self {
            Self::Rdma(link) => link.plan().map(Step::Rdma),
            Self::Tcp(link) => link.plan(session, local).map(Step::Tcp),
        }
    }

    /// Like [`Self::plan`], after [`Flow::NeedsWrite`].
    #[inline]
    pub(crate) fn plan_write(
        &mut self,
        session: &mut Session,
        local: &LocalCongestion,
    ) -> Option<Step> {
        match self {
            Self::Rdma(_) => None,
            Self::Tcp(link) => link.plan_write(session, local).map(Step::Tcp),
        }
    }

    /// The next step that has to precede [`Self::drain`], while the link can still take input.
    pub(crate) fn plan_close(&mut self) -> Option<Step> {
        match self {
            Self::Rdma(_) => None,
            Self::Tcp(link) => link.plan_close().map(Step::Tcp),
        }
    }

    /// Whether a stream from `port` that has said nothing is likely to be one of its lanes.
    pub(crate) fn awaits(&self, port: u16, session: &Session) -> bool {
        matches!(self, Self::Tcp(link) if link.awaits(port, session))
    }

    /// The lane that `request` would be, if it can join this link.
    pub(crate) fn lane_for(&self, request: &Request, session: &Session) -> Option<usize> {
        match (self, request) {
            (Self::Tcp(link), Request::Tcp(request)) => link.lane_for(request, session),
            _ => None,
        }
    }

    /// Takes the result of a step. That of an earlier link changes nothing.
    pub(crate) fn commit(
        &mut self,
        session: &mut Session,
        result: StepResult,
    ) -> Result<(), Cause> {
        match (self, result) {
            (Self::Rdma(link), StepResult::Rdma(memory)) => link.commit(memory),
            (Self::Tcp(link), StepResult::Tcp(result)) => link.commit(session, result),
            _ => Ok(()),
        }
    }

    /// What it has done since the last call.
    pub(crate) fn take_activity(&mut self) -> Activity {
        match self {
            Self::Rdma(link) => link.take_activity(),
            Self::Tcp(_) => Activity::default(),
        }
    }

    /// What `RDS_INFO_*` shows of it.
    pub(crate) fn info(&self) -> LinkInfo {
        match self {
            Self::Rdma(link) => LinkInfo::Rdma(link.info()),
            Self::Tcp(_) => LinkInfo::Tcp,
        }
    }

    /// What that shows of its TCP streams.
    pub(crate) fn lanes(&self, visit: impl FnMut(tcp::LaneInfo)) {
        if let Self::Tcp(link) = self {
            link.info().for_each(visit);
        }
    }

    /// Prints its lines of the debugfs report. `flow` says whether it waits for the worker.
    pub(crate) fn report(&self, file: &SeqFile, session: &Session, flow: Flow) {
        match self {
            Self::Rdma(link) => link.report(file, flow),
            Self::Tcp(link) => link.report(file, session),
        }
    }

    /// Records the connection's new phase, with the link's own fields.
    pub(crate) fn trace_state(&self, key: &ConnectionKey, lifecycle: &Lifecycle) {
        match self {
            Self::Rdma(link) => trace::state(key, Some(link.protocol()), lifecycle),
            Self::Tcp(_) => trace::state(key, None, lifecycle),
        }
    }

    /// Ends it without waiting for the peer. Afterwards no event of it follows, and no device uses
    /// the memory of a message.
    ///
    /// A connection that `has_paths` does not wait for a queue pair to be destroyed either. On rxe
    /// that lasts for as long as a dead interface holds any of its packets.
    ///
    /// Context: the worker, without the spinlock; it sleeps.
    pub(crate) fn drain(self, context: &super::Context, has_paths: bool) -> Drained {
        match self {
            Self::Rdma(link) => {
                Drained::Rdma(KBox::into_inner(link).drain(has_paths.then_some(&context.rdma)))
            }
            Self::Tcp(link) => Drained::Tcp(KBox::into_inner(link).drain()),
        }
    }
}

/// Work that a link has planned, and that may sleep. It borrows nothing that the spinlock guards.
pub(crate) enum Step {
    /// An allocation that failed under the spinlock.
    Rdma(rdma::Allocation),
    /// Anything that is done to a TCP socket.
    Tcp(tcp::Step),
}

/// What a [`Step`] gives to [`Link::commit`].
pub(crate) enum StepResult {
    /// The memory that was allocated.
    Rdma(rdma::Memory),
    /// What has become of a TCP socket.
    Tcp(tcp::StepResult),
}

impl Step {
    /// Does the work. After an error the link is unharmed, and can plan the step again.
    ///
    /// Context: whoever planned it, without the spinlock; it sleeps.
    pub(crate) fn run(self) -> Result<StepResult> {
        match self {
            Self::Rdma(allocation) => allocation.run().map(StepResult::Rdma),
            Self::Tcp(step) => step.run().map(StepResult::Tcp),
        }
    }
}

/// What a link leaves for its session.
///
/// Context: the worker, under the spinlock.
#[allow(clippy::large_enum_variant, reason = "ending a link must not allocate")]
pub(crate) enum Drained {
    /// Of a queue pair.
    Rdma(rdma::Drained),
    /// Of TCP streams.
    Tcp(tcp::Drained),
}

impl Drained {
    /// What the peer has shown of itself, if the link was ever open.
    pub(crate) fn peer(&self) -> Option<Peer> {
        match self {
            Self::Rdma(drained) => drained.peer(),
            Self::Tcp(drained) => drained.peer(),
        }
    }

    /// Why its device says that it failed, if that has said anything.
    pub(crate) fn cause(&self) -> Option<Cause> {
        match self {
            Self::Rdma(drained) => drained.cause,
            Self::Tcp(_) => None,
        }
    }

    /// Reports or resumes the link's operations, and records what the next link owes the peer.
    pub(crate) fn settle(self, session: &mut Session, local: &LocalCongestion) {
        match self {
            Self::Rdma(drained) => drained.settle(session, local),
            Self::Tcp(drained) => drained.settle(session, local),
        }
    }
}

/// What `RDS_INFO_*` shows of a link. Each transport has a table of its own there.
pub(crate) enum LinkInfo {
    /// For `RDS_INFO_IB_CONNECTIONS`.
    Rdma(rdma::LinkInfo),
    /// `RDS_INFO_TCP_SOCKETS` has a row for each of its [`Link::lanes`].
    Tcp,
}
