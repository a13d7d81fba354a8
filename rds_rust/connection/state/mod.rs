// SPDX-License-Identifier: GPL-2.0

//! What a connection's spinlock guards. Only the methods of [`Locked`] reach it.
//!
//! Those in this file serve senders and the link's handlers, and those in [`phases`] the worker.

mod phases;
mod report;

pub(super) use phases::{
    Answer,
    Ended,
    Next, //
};
pub(crate) use report::{
    ConnectionInfo,
    MessageList, //
};

use super::{
    history::History,
    pending::Pending,
    route::Obstacle,
    Connection, //
};
use crate::{
    proto::{
        congestion::Groups,
        lifecycle::{
            Demand,
            Lifecycle,
            Phase, //
        },
        link::TICK,
        quota::{
            Reserved,
            Usage, //
        },
        sequence::ReceiveSequence,
        Role, //
    },
    session::{
        backlog::Backlog,
        delivery::{
            Batch,
            Ports, //
        }, //
    },
    stats::Counter,
    sys::lock::BhBackend,
    time,
    transport::{
        Cause,
        Flow,
        Incoming,
        Link,
        Message,
        Operation,
        Polled,
        Progress,
        Session, //
    }, //
};
use kernel::{
    prelude::*,
    sync::lock::Guard,
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

/// Whether a connection makes and accepts links.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Service {
    /// It does.
    Open,
    /// It does not for now.
    Suspended,
    /// It never will again.
    Closed,
}

/// The changing part of a connection.
///
/// # Invariants
///
/// There is a link only in the phases `Opening` and `Up`. Once a failure is pending, the link is
/// neither polled nor sent on.
pub(super) struct State {
    /// The messages and the sequence numbers.
    session: Session,
    /// The phase, and when to connect or give up.
    lifecycle: Lifecycle,
    /// What carries the session. Only the worker puts one in or takes it out.
    link: Option<Link<Connection>>,
    /// A message has been acknowledged over that link.
    progressed: bool,
    /// When messages were first seen to wait, since the last was acknowledged.
    waiting_since: Option<Instant<Monotonic>>,
    /// When the wait for the link's next tick began, unless it rests.
    ticking_since: Option<Instant<Monotonic>>,
    /// What the worker has yet to act on.
    pending: Pending,
    /// Why the last attempts and links ended.
    history: History,
    /// Whether it may have a link.
    service: Service,
}

impl State {
    /// The state of a new connection.
    pub(super) fn new(role: Role) -> Self {
        Self {
            session: Session::new(),
            lifecycle: Lifecycle::new(role),
            link: None,
            progressed: false,
            waiting_since: None,
            ticking_since: None,
            pending: Pending::new(),
            history: History::default(),
            service: Service::Open,
        }
    }

    /// The link, if messages are flowing on it.
    fn live_link(&self) -> Option<&Link<Connection>> {
        self.link
            .as_ref()
            .filter(|link| link.is_open() && !self.pending.has_failure())
    }

    /// The link and its session, unless the link has failed.
    #[inline]
    fn usable_link(&mut self) -> Option<(&mut Link<Connection>, &mut Session)> {
        let link = self.link.as_mut().filter(|_| !self.pending.has_failure())?;
        Some((link, &mut self.session))
    }
}

/// A connection whose spinlock is held.
pub(super) struct Locked<'a> {
    /// Its unchanging part.
    connection: &'a Connection,
    /// The lock.
    state: Guard<'a, State, BhBackend>,
    /// It comes last, so that it acts once the lock is free.
    wake: Option<Wake<'a>>,
}

/// Wakes, when it is dropped, the senders that wait for these classes of ports.
struct Wake<'a>(&'a dyn Ports, u64);

impl Drop for Wake<'_> {
    #[cold]
    fn drop(&mut self) {
        self.0.wake_senders(self.1);
    }
}

impl Drop for Locked<'_> {
    /// Whichever way the allowance has got room, those that were refused are told.
    #[inline]
    fn drop(&mut self) {
        if let opened @ 1.. = self.state.session.protocol_mut().allowance.take_opened() {
            self.wake = Some(Wake(self.connection.host.ports(), opened));
        }
    }
}

impl<'a> Locked<'a> {
    /// Takes the lock.
    #[inline]
    pub(super) fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            state: connection.state.lock(),
            wake: None,
        }
    }

    /// Stops all sending, and has the worker end the attempt or the link, if there is one.
    pub(super) fn fail(&mut self, cause: Cause) {
        if self.state.lifecycle.phase() != Phase::Down && self.state.pending.add_failure(cause) {
            self.connection.work.run_now();
        }
    }

    /// Like [`Self::fail`], but leaves an attempt alone.
    pub(super) fn fail_link(&mut self, cause: Cause) {
        if self.state.link.is_some() {
            self.fail(cause);
        }
    }

    /// Whether messages can flow.
    #[inline]
    pub(super) fn is_up(&self) -> bool {
        self.state.live_link().is_some()
    }

    /// For how long messages have been waiting with none of them acknowledged. The worker asks
    /// too, on each run, which spares the senders a reading of the clock.
    pub(super) fn stalled_for(&mut self) -> Delta {
        let state = &mut *self.state;
        match state.session.outbox().is_empty() {
            true => Delta::ZERO,
            false => state
                .waiting_since
                .get_or_insert_with(Instant::now)
                .elapsed(),
        }
    }

    /// Whether the attempt or the link is to be ended.
    pub(super) fn has_failed(&self) -> bool {
        self.state.pending.has_failure()
    }

    /// Leaves a step of the handshake for the worker.
    pub(super) fn progressed(&mut self, progress: Progress) {
        self.state.pending.set_progress(progress);
        self.connection.work.run_now();
    }

    /// Leaves a peer's request for the worker, unless another waits.
    pub(super) fn offer(&mut self, incoming: Incoming<'_>) -> Option<()> {
        self.state.pending.add_request(incoming)?;
        self.connection.work.run_now();
        Some(())
    }

    /// See [`Lifecycle::port_came_up`].
    pub(super) fn port_came_up(&mut self) {
        if self.state.lifecycle.port_came_up(time::now()) {
            self.connection.work.run_now();
        }
    }

    /// Opens, suspends or closes the connection. One that is closed stays so.
    pub(super) fn set_service(&mut self, service: Service) {
        if self.state.service == Service::Closed {
            return;
        }
        self.state.service = service;
        let has_work = match service {
            Service::Open => self.state.session.demand() == Demand::Pending,
            Service::Suspended | Service::Closed => {
                self.fail(Cause::Closed);
                self.state.pending.has_request()
            }
        };
        if has_work {
            self.connection.work.run_now();
        }
    }

    /// Sets how far the peer's messages have been delivered. It precedes the first link.
    pub(super) fn set_receive_sequence(&mut self, sequence: ReceiveSequence) {
        self.state.session.resume(sequence);
    }

    /// How far they have been, if the connection is down and nothing waits in it.
    pub(super) fn idle_sequence(&self) -> Option<ReceiveSequence> {
        let state = &*self.state;
        let is_idle = state.lifecycle.phase() == Phase::Down
            && state.session.outbox().is_empty()
            && !state.pending.has_request();
        is_idle.then(|| state.session.receive_sequence())
    }

    /// Fails if the peer's `port` takes no message of `backlog` now. Senders are woken when it may.
    #[inline]
    pub(super) fn check_port(&mut self, backlog: &Backlog, port: u16) -> Result<(), Obstacle> {
        let session = &mut self.state.session;
        if session.peer_map().is_some_and(|map| map.contains(port)) {
            return Err(Obstacle::Congestion);
        }
        let allowance = &mut session.protocol_mut().allowance;
        let is_admitted = allowance.admits(port, backlog.usage().memory());
        is_admitted.then_some(()).ok_or(Obstacle::Allowance)
    }

    /// See [`super::Route::reserve`].
    #[inline]
    pub(super) fn reserve(
        &mut self,
        backlog: &Backlog,
        port: u16,
        len: usize,
        in_buffer: impl FnOnce(bool) -> Option<Reserved>,
    ) -> Result<Reserved, Obstacle> {
        self.check_port(backlog, port)?;
        let own = backlog.usage().memory();
        let mut reserved = in_buffer(self.is_up()).ok_or(Obstacle::SendBuffer)?;
        let allowance = &mut self.state.session.protocol_mut().allowance;
        reserved.wants_ack |= allowance.take(port, Usage::message(len).memory(), own);
        Ok(reserved)
    }

    /// Gives back to the allowance what [`Self::reserve`] took for a message that was not queued.
    pub(super) fn unreserve(&mut self, port: u16, len: usize) {
        let allowance = &mut self.state.session.protocol_mut().allowance;
        allowance.release(port, Usage::message(len).memory());
    }

    /// Numbers a message that is delivered without a link.
    pub(super) fn take_sequence(&mut self) -> u64 {
        self.state.session.take_sequence()
    }

    /// Queues a message, and sends it or has the worker connect.
    #[inline]
    pub(super) fn queue(&mut self, message: Message) -> Result {
        let state = &mut *self.state;
        let was_empty = state.session.outbox().is_empty();
        state.session.queue(message)?;
        if was_empty {
            state.waiting_since = None;
        }
        if let Some(link) = &state.link {
            let joins_others = link.is_packing(&state.session);
            self.keep_ticking();
            if !joins_others {
                self.transmit();
            }
        } else if was_empty {
            self.connection.work.run_now();
        }
        Ok(())
    }

    /// Precedes [`Self::cancel`].
    pub(super) fn begin_cancelling(&self, backlog: &Backlog) {
        self.state.session.begin_cancelling(backlog);
    }

    /// See [`Session::cancel`]. Returns whether it has to be called again.
    pub(super) fn cancel(
        &mut self,
        backlog: &Backlog,
        chosen: impl FnMut(&Message) -> bool,
        to_end: &mut Option<Operation>,
    ) -> bool {
        let has_more = self.state.session.cancel(backlog, chosen, to_end);
        if !has_more {
            self.transmit();
        }
        has_more
    }

    /// Has the link, if there is one, report these groups of local ports.
    pub(super) fn ports_changed(&mut self, changed: &Groups) {
        if let Some(link) = &mut self.state.link {
            Counter::CongUpdateQueued.count();
            link.ports_changed(changed);
            self.transmit();
        }
    }

    /// Takes in what has arrived, and releases what that has acknowledged.
    #[inline]
    pub(super) fn poll(&mut self, batch: &mut Batch<'_>) {
        // After a message has been refused, no later one may be delivered.
        match self
            .state
            .usable_link()
            .map(|(link, session)| link.poll(session, batch))
        {
            Some(Ok(Polled::Frames)) => self.keep_ticking(),
            Some(Ok(Polled::NoFrames)) | None => {}
            Some(Err(cause)) => self.fail(cause),
        }
        let state = &mut *self.state;
        let has_released = state.session.release_acknowledged() > 0;
        if has_released {
            state.waiting_since = None;
        }
        if let Some(link) = &mut state.link {
            state.progressed |= has_released;
            link.report_operations(&state.session);
        }
    }

    /// Makes room for more frames, and sends what [`Self::poll`] has made possible.
    #[inline]
    pub(super) fn finish_poll(&mut self) {
        if let Some(result) = self.state.usable_link().map(|(link, _)| link.refill()) {
            self.follow_up(result);
        }
        self.transmit();
        if self.state.lifecycle.phase() == Phase::Opening && self.state.live_link().is_some() {
            self.connection.work.run_now();
        }
    }

    /// Sends what can be sent. It follows every event that may let the sender go on.
    #[inline]
    fn transmit(&mut self) {
        let result = self.try_transmit();
        self.follow_up(result);
    }

    /// Like [`Self::transmit`], but leaves the result to the caller.
    #[inline]
    fn try_transmit(&mut self) -> Result<Flow, Cause> {
        match (self.state.usable_link(), &self.connection.local) {
            (Some((link, session)), Some(local)) => link.transmit(session, local),
            _ => Ok(Flow::Done),
        }
    }

    /// Calls the worker if the link needs it. If it has been called before, it is on its way.
    #[inline]
    fn follow_up(&mut self, result: Result<Flow, Cause>) {
        match result {
            Ok(Flow::NeedsWorker) if self.state.pending.flow() == Flow::Done => {
                self.state.pending.set_flow(Flow::NeedsWorker);
                self.connection.work.run_now();
            }
            Ok(_) => {}
            Err(cause) => self.fail(cause),
        }
    }

    /// Something was sent or received, so the link needs ticks until it says otherwise.
    #[inline]
    fn keep_ticking(&mut self) {
        if self.state.ticking_since.is_none() {
            self.state.ticking_since = Some(Instant::now());
            self.connection.work.run_after(time::delta(TICK));
        }
    }
}
