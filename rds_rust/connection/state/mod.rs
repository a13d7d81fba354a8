// SPDX-License-Identifier: GPL-2.0

//! What a connection's spinlock guards. Only the methods of [`Locked`] reach it.
//!
//! Those in this file serve the link's handlers, those in [`sending`] senders, and those in
//! [`phases`] and [`ending`] the worker.

mod ending;
mod phases;
mod placed;
mod report;
mod sending;
mod service;

pub(super) use ending::Ended;
pub(super) use phases::{
    Answer,
    Next, //
};
pub(crate) use placed::{
    PathInfo,
    Switch, //
};
pub(crate) use report::{
    ConnectionInfo,
    MessageList,
    QueueInfo, //
};
pub(super) use service::Service;

use super::{
    history::History,
    pending::Pending,
    Connection, //
};
use crate::{
    proto::{
        congestion::Groups,
        lifecycle::{
            Lifecycle,
            Phase, //
        },
        link::TICK,
        path::Joined,
        Role, //
    },
    session::delivery::Batch,
    stats::{
        Counter,
        Counters, //
    },
    sys::lock::BhBackend,
    time,
    transport::{
        Cause,
        Flow,
        Incoming,
        Input,
        Link,
        Polled,
        Progress,
        Reception,
        Round,
        Session, //
    }, //
};
use kernel::{
    alloc::KBox,
    sync::lock::Guard,
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};
use placed::Placed;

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
    /// Its paths, if it has several or is the monitor of one.
    placed: Option<KBox<Placed>>,
    /// The peer of its last link knows how to use several.
    peer_has_paths: bool,
}

impl State {
    /// The state of a new connection.
    pub(super) fn new(role: Role, counters: Counters) -> Self {
        Self {
            session: Session::new(counters),
            lifecycle: Lifecycle::new(role),
            link: None,
            progressed: false,
            waiting_since: None,
            ticking_since: None,
            pending: Pending::new(),
            history: History::default(),
            service: Service::Open,
            placed: None,
            peer_has_paths: false,
        }
    }

    /// The link, if messages are flowing on it.
    #[inline(always)]
    fn live_link(&self) -> Option<&Link<Connection>> {
        self.link
            .as_ref()
            .filter(|link| link.is_open() && !self.pending.has_failure())
    }

    /// The link and its session, unless the link has failed.
    #[inline(always)]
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
    wake: Wake<'a>,
}

/// Wakes, when it is dropped, the senders that wait for these classes of ports.
struct Wake<'a>(&'a Connection, u64);

impl Drop for Wake<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        /// Is kept out of line, since every unlock has this test.
        #[cold]
        fn wake(connection: &Connection, bits: u64) {
            connection.host.ports().wake_senders(bits);
        }
        if self.1 != 0 {
            wake(self.0, self.1);
        }
    }
}

impl Drop for Locked<'_> {
    /// Whichever way the allowance has got room, those that were refused are told.
    #[inline(always)]
    fn drop(&mut self) {
        self.wake.1 = self.state.session.protocol_mut().allowance.take_opened();
    }
}

impl<'a> Locked<'a> {
    /// Takes the lock.
    #[inline(always)]
    pub(super) fn new(connection: &'a Connection) -> Self {
        Self {
            connection,
            state: connection.state.lock(),
            wake: Wake(connection, 0),
        }
    }

    /// Takes the lock if it is free.
    pub(super) fn try_new(connection: &'a Connection) -> Option<Self> {
        Some(Self {
            connection,
            state: connection.state.try_lock()?,
            wake: Wake(connection, 0),
        })
    }

    /// Stops all sending, and has the worker end the attempt or the link, if there is one.
    #[cold]
    pub(super) fn fail(&mut self, cause: Cause) {
        let (phase, is_first) = (self.state.lifecycle.phase(), !self.has_failed());
        if phase != Phase::Down && self.state.pending.add_failure(cause) {
            if let Some(placed) = self.state.placed.as_mut().filter(|_| is_first) {
                placed.failed(phase, cause);
            }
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
    #[inline(always)]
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

    /// Leaves a peer's request for the worker, unless another waits or the worker has stopped.
    pub(super) fn offer(&mut self, incoming: Incoming<'_>, joined: Option<Joined>) -> Option<()> {
        if self.is_closed() {
            return None;
        }
        self.state.pending.add_request(incoming)?;
        if let Some(placed) = &mut self.state.placed {
            placed.offer(joined);
        }
        self.connection.work.run_now();
        Some(())
    }

    /// See [`Link::awaits`].
    pub(super) fn awaits(&mut self, port: u16) -> bool {
        let link = self.state.usable_link();
        link.is_some_and(|(link, session)| link.awaits(port, session))
    }

    /// See [`Lifecycle::port_came_up`].
    pub(super) fn port_came_up(&mut self) {
        if self.state.lifecycle.port_came_up(time::now()) {
            self.connection.work.run_now();
        }
    }

    /// Has the link, if there is one, report these groups of local ports.
    pub(super) fn ports_changed(&mut self, changed: &Groups) {
        if let Some(link) = &mut self.state.link {
            self.connection.counters.count(Counter::CongUpdateQueued);
            link.ports_changed(changed);
            self.transmit();
        }
    }

    /// Whether [`Self::poll`] would find anything.
    pub(super) fn has_events(&mut self) -> bool {
        self.state
            .usable_link()
            .is_some_and(|(link, _)| link.has_events())
    }

    /// Takes in what has arrived, up to a frame with messages.
    #[inline(always)]
    pub(super) fn poll(
        &mut self,
        reception: &mut Reception,
        batch: &mut Batch<'_>,
        round: &mut Round,
    ) -> Polled {
        // After a message has been refused, no later one may be delivered.
        let Some((link, session)) = self.state.usable_link() else {
            return Polled::Done;
        };
        link.poll(session, reception, batch, round)
            .unwrap_or_else(|cause| {
                self.fail(cause);
                Polled::Done
            })
    }

    /// Records what has been delivered of that frame, with this `result`.
    #[inline(always)]
    pub(super) fn delivered(&mut self, reception: &mut Reception, result: Result<(), Cause>) {
        let State { link, session, .. } = &mut *self.state;
        if let Some(Err(cause)) = link
            .as_mut()
            .map(|link| link.delivered(session, reception, result))
        {
            self.fail(cause);
        }
    }

    /// Takes in what `input` has for the link. What a C peer has sent cannot come again, so that goes
    /// on after a failure.
    pub(super) fn take_input(
        &mut self,
        input: &mut Input<'_>,
        batch: &mut Batch<'_>,
        round: &mut Round,
    ) -> Polled {
        let State {
            link: Some(link),
            session,
            ..
        } = &mut *self.state
        else {
            return Polled::Done;
        };
        link.take_input(session, input, batch, round)
            .unwrap_or_else(|cause| {
                self.fail(cause);
                Polled::Done
            })
    }

    /// Releases what a `round` of [`Self::poll`] has acknowledged, and goes on from there.
    #[inline(always)]
    pub(super) fn finish_round(&mut self, round: &Round) {
        if round.has_frames() {
            self.keep_ticking();
        }
        let state = &mut *self.state;
        let has_released = state.session.release_acknowledged() > 0;
        if has_released {
            state.waiting_since = None;
        }
        if let Some(placed) = state.placed.as_mut().filter(|_| round.has_frames()) {
            placed.heard(has_released && state.session.outbox().is_empty());
        }
        if let Some(link) = &mut state.link {
            state.progressed |= has_released;
            link.report_operations(&state.session);
        }
        self.refill();
    }

    /// Makes room for more frames, and sends what can be sent.
    #[inline(always)]
    pub(super) fn refill(&mut self) {
        if let Some(result) = self.state.usable_link().map(|(link, _)| link.refill()) {
            self.follow_up(result);
        }
        self.transmit();
        if self.state.lifecycle.phase() == Phase::Opening && self.state.live_link().is_some() {
            self.connection.work.run_now();
        }
    }

    /// Sends what can be sent. It follows every event that may let the sender go on.
    #[inline(never)]
    fn transmit(&mut self) {
        let result = self.try_transmit();
        self.follow_up(result);
    }

    /// Like [`Self::transmit`], but leaves the result to the caller.
    #[inline(always)]
    fn try_transmit(&mut self) -> Result<Flow, Cause> {
        match (self.state.usable_link(), &self.connection.local) {
            (Some((link, session)), Some(local)) => link.transmit(session, local),
            _ => Ok(Flow::Done),
        }
    }

    /// Calls the worker if the link needs it. If it has been called before, it is on its way.
    #[inline(always)]
    fn follow_up(&mut self, result: Result<Flow, Cause>) {
        match result {
            Ok(Flow::NeedsWorker | Flow::NeedsWrite) if self.state.pending.flow() == Flow::Done => {
                self.state.pending.set_flow(Flow::NeedsWorker);
                self.connection.work.run_now();
            }
            Ok(_) => {}
            Err(cause) => self.fail(cause),
        }
    }

    /// Something was sent or received, so the link needs ticks until it says otherwise.
    #[inline(always)]
    fn keep_ticking(&mut self) {
        if self.state.ticking_since.is_none() {
            self.state.ticking_since = Some(Instant::now());
            self.connection.work.run_after(time::delta(TICK));
            if let Some(placed) = &self.state.placed {
                placed.wake();
            }
        }
    }
}
