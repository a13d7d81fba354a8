// SPDX-License-Identifier: GPL-2.0

//! The seam between connections and the transports that carry their frames.
//!
//! A transport listens, makes an [`Attempt`], carries frames on a [`Link`] and drains it. Each of
//! those is an enum with a variant for each transport, so no frame costs an indirect call. A
//! transport reports upward through [`Events`] alone.
//!
//! A link is used under its connection's spinlock, but for its [`Reception`]. What it cannot do there
//! it leaves to the connection's worker, which calls [`Link::plan`] under the lock, [`Step::run`]
//! without it, and [`Link::commit`] under it again. RDMA posts under the lock, and takes that way
//! only for memory.
//!
//! [`loopback`] has no link: it delivers in the sender's call.

#![forbid(unsafe_code)]
#![warn(clippy::missing_docs_in_private_items)]

mod cause;
pub(crate) mod loopback;
pub(crate) mod rdma;

pub(crate) use cause::{
    Action,
    Cause, //
};
pub(crate) use rdma::SelfConnection;

use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey, //
        },
        congestion::Groups,
        lifecycle::{
            Lifecycle,
            Origin, //
        },
        link::Tick,
        outbox,
        rdma::TransportType,
        Mode,
        Peer, //
    },
    session::{
        self,
        congestion::LocalCongestion,
        delivery::Batch, //
    },
    sys::{
        cleanup::CleanupQueue,
        counted::CountedRef,
        net::pernet::WeakNet, //
    },
    trace, //
};
use kernel::{
    prelude::*,
    seq_file::SeqFile,
    sync::Arc, //
};

/// What a transport can carry out ahead of a message.
pub(crate) type Operation = KBox<rdma::Operation>;
/// What is kept with a queued message.
pub(crate) type Body = session::message::Body<Operation>;
/// A message to send.
pub(crate) type Message = outbox::Message<Body>;
/// The state that a link sends from and receives into.
pub(crate) type Session = session::Session<Operation>;

/// A connection, as its attempt and its link see it. No method may sleep, and none is called under
/// the connection's spinlock or after the attempt and the link have been dropped.
pub(crate) trait Events: Send + Sync + 'static {
    /// The addresses and the TOS of the connection.
    fn key(&self) -> &ConnectionKey;

    /// The handshake has come a step further, and [`Attempt::advance`] is due.
    ///
    /// Context: process, on a queue that the whole machine shares.
    fn progressed(&self, progress: Progress);

    /// The attempt or the link is of no more use, and has to be ended.
    ///
    /// Context: process, on a shared queue or in the removal of a device.
    fn failed(&self, cause: Cause);

    /// Whether the attempt is to be ended anyway, so that slow work for it would be wasted.
    ///
    /// Context: the worker.
    fn has_failed(&self) -> bool;

    /// [`Link::poll`] is due.
    ///
    /// Context: softirq.
    fn ready(&self);
}

/// The module's hold on the transports. Dropping it sleeps until every [`Context`] is gone.
pub(crate) struct Transports {
    /// The registration with ib_core.
    rdma: rdma::Stack,
}

impl Transports {
    /// Registers with the subsystems that the transports use.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            rdma: rdma::Stack::new()?,
        })
    }

    /// Gives out what a [`Context`] is made from.
    pub(crate) fn handle(&self) -> Handle {
        Handle {
            rdma: self.rdma.resources(),
        }
    }
}

/// A counted reference to the [`Transports`].
pub(crate) struct Handle {
    /// The devices and the cleanup workqueues.
    rdma: rdma::Resources,
}

/// The transports' state for one network namespace. It does not keep the namespace alive.
#[pin_data]
pub(crate) struct Context {
    /// RDMA's part.
    #[pin]
    rdma: rdma::Context,
}

impl Context {
    /// Makes the state of `net`.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(handle: &Handle, net: WeakNet) -> Result<Arc<Self>> {
        let context = try_pin_init!(Self {
            rdma <- rdma::Context::new(handle.rdma.clone(), net),
        });
        Arc::pin_init(context, GFP_KERNEL)
    }

    /// Frees what the transports hold for the namespace, which has no socket and no link left.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn close(&self) {
        self.rdma.close();
    }

    /// Whether a task, an open file or a mount has the namespace. If not, it is trying to end.
    ///
    /// Context: process.
    pub(crate) fn is_active(&self) -> bool {
        self.rdma.is_active()
    }

    /// Fails with `EADDRNOTAVAIL` unless a transport serves the local `address` now, and listens
    /// on it.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn claim(&self, address: Address) -> Result {
        let (_, limits) = self.rdma.claim(address)?;
        self.rdma.check_listener(address, &limits)
    }

    /// The workqueue for values that are let go of in atomic context, and whose destructors sleep.
    ///
    /// Context: any.
    pub(crate) fn cleanup(&self) -> &CountedRef<CleanupQueue> {
        self.rdma.cleanup()
    }

    /// The way to devices and memory regions.
    ///
    /// Context: any.
    pub(crate) fn rdma(&self) -> &rdma::Context {
        &self.rdma
    }
}

/// Where peers' requests arrive. It keeps its namespace alive. Dropping it sleeps.
pub(crate) struct Listeners {
    /// Those of rdma_cm.
    _rdma: rdma::Listeners,
}

impl Listeners {
    /// Listens, and calls `take` with each request that the protocol admits. That returns whether
    /// it kept the request, and runs as [`Events::progressed`] does, except that it may allocate.
    /// `wake` is called, in process context, when peers may have become reachable.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(
        context: &Context,
        take: impl Fn(Incoming<'_>) -> Option<()> + Send + Sync + 'static,
        wake: impl Fn() + Send + Sync + 'static,
    ) -> Result<Self> {
        Ok(Self {
            _rdma: rdma::Listeners::new(&context.rdma, take, wake)?,
        })
    }
}

/// A peer's request while the listener reports it. Unless it is kept, it is rejected.
pub(crate) enum Incoming<'a> {
    /// From rdma_cm.
    Rdma(rdma::Incoming<'a>),
}

impl Incoming<'_> {
    /// The connection that it asks for, as this node sees it.
    pub(crate) fn key(&self) -> ConnectionKey {
        match self {
            Self::Rdma(incoming) => incoming.key(),
        }
    }

    /// Keeps it for the worker to answer.
    ///
    /// Context: it may be called under the connection's spinlock.
    pub(crate) fn keep(self) -> Request {
        match self {
            Self::Rdma(incoming) => Request::Rdma(incoming.keep()),
        }
    }
}

/// A peer's request that waits for an answer. Dropping it rejects it, which only the worker may do.
pub(crate) enum Request {
    /// From rdma_cm.
    Rdma(rdma::Request),
}

impl Request {
    /// The mode of the link that it would lead to.
    pub(crate) fn mode(&self) -> Mode {
        match self {
            Self::Rdma(request) => request.mode(),
        }
    }

    /// Who can have sent it.
    pub(crate) fn origin(&self) -> Origin {
        match self {
            Self::Rdma(request) => request.origin(),
        }
    }

    /// Accepts it. [`Events::ready`] is not called before [`Link::start`].
    ///
    /// Context: the worker, without the spinlock; it sleeps.
    pub(crate) fn accept<E: Events>(self, context: &Context, events: &Arc<E>) -> Result<Link<E>> {
        match self {
            Self::Rdma(request) => request.accept(&context.rdma, events).map(Link::Rdma),
        }
    }
}

/// A finished step of a handshake, which only its transport understands.
#[derive(Clone, Copy)]
pub(crate) enum Progress {
    /// From rdma_cm.
    Rdma(rdma::Progress),
}

impl Progress {
    /// Whether the next step sends the peer a request.
    pub(crate) fn leads_to_request(self) -> bool {
        matches!(self, Self::Rdma(rdma::Progress::RouteResolved))
    }
}

/// This node's attempt to make a link.
///
/// Context: the worker, without the spinlock. Every method sleeps.
pub(crate) enum Attempt<E: Events> {
    /// Through rdma_cm.
    Rdma(rdma::Attempt<E>),
}

/// The attempts that have come before one, by which it picks its source port.
#[derive(Clone, Copy)]
pub(crate) struct Tries {
    /// It is one more for each attempt of a connection.
    pub(crate) number: u32,
    /// Those that have failed since the last sound link.
    pub(crate) failures: u32,
}

/// Where [`Attempt::advance`] has got to.
pub(crate) enum Advance<E: Events> {
    /// The peer has heard nothing yet.
    Resolving,
    /// The request is on its way, over this kind of transport.
    Requested(TransportType),
    /// The peer has accepted, and the attempt is spent.
    Linked(Link<E>),
}

impl<E: Events> Attempt<E> {
    /// Starts to connect. The link is sized for the `expected` mode, before the peer has chosen.
    pub(crate) fn connect(
        context: &Context,
        events: &Arc<E>,
        expected: Mode,
        tries: Tries,
    ) -> Result<Self> {
        rdma::Attempt::connect(&context.rdma, events, expected, tries).map(Self::Rdma)
    }

    /// Takes the step that follows `progress`. After an error only [`Self::abandon`] is left.
    pub(crate) fn advance(
        &mut self,
        context: &Context,
        progress: Progress,
    ) -> Result<Advance<E>, Cause> {
        match (self, progress) {
            (Self::Rdma(attempt), Progress::Rdma(progress)) => {
                attempt.advance(&context.rdma, progress)
            }
        }
    }

    /// Gives it up without waiting for the peer. No event of it follows.
    pub(crate) fn abandon(self, context: &Context) {
        match self {
            Self::Rdma(attempt) => attempt.abandon(&context.rdma),
        }
    }
}

/// Whether a link got through its work under the spinlock.
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub(crate) enum Flow {
    /// It did, or it waits for an event that is on its way.
    Done,
    /// The rest has to sleep, so the worker must call [`Link::plan`].
    NeedsWorker,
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
    events: usize,
    /// How many of them were frames.
    frames: usize,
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
}

/// Calls the same method of whichever transport has the link.
macro_rules! dispatch {
    ($link:ident.$method:ident($($argument:expr),*)) => {
        match $link {
            Link::Rdma(link) => link.$method($($argument),*),
        }
    };
}

impl<E: Events> Link<E> {
    /// Lets [`Events::ready`] be called. The peer will hear that these groups of local ports have
    /// `congested` ones.
    pub(crate) fn start(&mut self, congested: &Groups) {
        dispatch!(self.start(congested));
    }

    /// Passes on a step of the handshake that ended after the link was made, or that made it.
    pub(crate) fn progressed(&mut self, progress: Progress) {
        match (self, progress) {
            (Self::Rdma(link), Progress::Rdma(progress)) => link.progressed(progress),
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
        dispatch!(self.transmit(session, local))
    }

    /// Makes its [`Reception`], before anything has arrived.
    pub(crate) fn reception(&self) -> Reception {
        match self {
            Self::Rdma(link) => Reception::Rdma(link.reception()),
        }
    }

    /// Whether [`Self::poll`] would find anything. If so, the caller does what [`Events::ready`]
    /// does, since that may not be called for it.
    pub(crate) fn has_events(&mut self) -> bool {
        dispatch!(self.has_events())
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
        }
    }

    /// Reports the operations that have succeeded. It follows the release of acknowledged messages.
    #[inline]
    pub(crate) fn report_operations(&mut self, session: &Session) {
        dispatch!(self.report_operations(session));
    }

    /// Makes room for more frames, and works out the peer's allowance. It follows [`Self::poll`],
    /// and precedes [`Self::transmit`].
    #[inline]
    pub(crate) fn refill(&mut self) -> Result<Flow, Cause> {
        dispatch!(self.refill())
    }

    /// The peer is to be told that these groups of local ports have `changed`.
    pub(crate) fn ports_changed(&mut self, changed: &Groups) {
        dispatch!(self.ports_changed(changed));
    }

    /// Marks the passing of one [`TICK`](crate::proto::link::TICK).
    pub(crate) fn tick(&mut self, session: &Session) -> Tick {
        dispatch!(self.tick(session))
    }

    /// The next step that has to sleep, after [`Flow::NeedsWorker`]. It changes nothing.
    pub(crate) fn plan(&self) -> Option<Step> {
        match self {
            Self::Rdma(link) => link.plan().map(Step::Rdma),
        }
    }

    /// Takes the result of the step that this link last planned.
    pub(crate) fn commit(&mut self, result: StepResult) -> Result<(), Cause> {
        match (self, result) {
            (Self::Rdma(link), StepResult::Rdma(memory)) => link.commit(memory),
        }
    }

    /// What `RDS_INFO_*` shows of it.
    pub(crate) fn info(&self) -> LinkInfo {
        match self {
            Self::Rdma(link) => LinkInfo::Rdma(link.info()),
        }
    }

    /// Prints its lines of the debugfs report. `flow` says whether it waits for the worker.
    pub(crate) fn report(&self, file: &SeqFile, flow: Flow) {
        dispatch!(self.report(file, flow));
    }

    /// Records the connection's new phase, with the link's own fields.
    pub(crate) fn trace_state(&self, key: &ConnectionKey, lifecycle: &Lifecycle) {
        match self {
            Self::Rdma(link) => trace::state(key, Some(link.protocol()), lifecycle),
        }
    }

    /// Ends it without waiting for the peer. Afterwards no event of it follows, and no device uses
    /// the memory of a message.
    ///
    /// Context: the worker, without the spinlock; it sleeps.
    pub(crate) fn drain(self) -> Drained {
        match self {
            Self::Rdma(link) => Drained::Rdma(KBox::into_inner(link).drain()),
        }
    }
}

/// Work that a link has planned, and that may sleep. It borrows nothing that the spinlock guards.
pub(crate) enum Step {
    /// An allocation that failed under the spinlock.
    Rdma(rdma::Allocation),
}

/// What a [`Step`] gives to [`Link::commit`].
pub(crate) enum StepResult {
    /// The memory that was allocated.
    Rdma(rdma::Memory),
}

impl Step {
    /// Does the work. After an error the link is unharmed, and can plan the step again.
    ///
    /// Context: the worker, without the spinlock; it sleeps.
    pub(crate) fn run(self) -> Result<StepResult> {
        match self {
            Self::Rdma(allocation) => allocation.run().map(StepResult::Rdma),
        }
    }
}

/// What a link leaves for its session.
///
/// Context: the worker, under the spinlock.
pub(crate) enum Drained {
    /// Of a queue pair.
    Rdma(rdma::Drained),
}

impl Drained {
    /// What the peer has shown of itself, if the link was ever open.
    pub(crate) fn peer(&self) -> Option<Peer> {
        match self {
            Self::Rdma(drained) => drained.peer(),
        }
    }

    /// Reports or resumes the link's operations, and records what the next link owes the peer.
    pub(crate) fn settle(self, session: &mut Session, local: &LocalCongestion) {
        match self {
            Self::Rdma(drained) => drained.settle(session, local),
        }
    }
}

/// What `RDS_INFO_*` shows of a link. Each transport has a table of its own there.
pub(crate) enum LinkInfo {
    /// For `RDS_INFO_IB_CONNECTIONS`.
    Rdma(rdma::LinkInfo),
}
