// SPDX-License-Identifier: GPL-2.0

//! The worker's steps under the spinlock, which take a connection from one phase to the next.

use super::{
    Connection,
    Locked,
    Service,
    State, //
};
use crate::{
    proto::{
        handoff,
        lifecycle::{
            Admission,
            Due,
            Origin,
            Phase, //
        },
        link::{
            Tick,
            TICK, //
        },
        path::Joined,
        Mode,
        Peer, //
    },
    session::congestion::Map,
    stats::Counter,
    sys,
    sysctl,
    time,
    trace,
    transport::{
        Body,
        Cause,
        Flow,
        Link,
        Message,
        Progress,
        Request,
        Step,
        StepResult, //
    }, //
};
use core::cmp::Ordering;
use kernel::time::{
    Delta,
    Instant, //
};

/// What the worker does with a peer's request.
pub(in crate::connection) enum Answer {
    /// Accept it. The attempt has begun.
    Accept(Request),
    /// End the present attempt or link, and then accept it.
    Replace(Request),
    /// Make it this lane of the present link.
    Join(Request, usize),
    /// Drop it, which rejects it and sleeps.
    Reject(Request),
    /// Keep it, and have it decided again on the next run.
    Hold(Request),
}

/// What the worker does when it has dealt with every event.
pub(in crate::connection) enum Next {
    /// Start the attempt that has just begun, and that follows so many failures.
    Connect(u32),
    /// Wait for a turn to connect. So many attempts have failed.
    AwaitTurn(u32),
    /// Run again after this long.
    RunAfter(Delta),
    /// Wait for an event.
    Rest,
}

impl Locked<'_> {
    /// Adds one to the namesake of `counter` for the connection's transport.
    fn count(&self, counter: Counter) {
        let Connection { counters, key, .. } = self.connection;
        counters.count(counter.of(key.transport));
    }

    /// Whether the worker has to end the attempt or the link.
    pub(in crate::connection) fn must_end(&mut self) -> bool {
        // It may have been closed while one link was giving way to the next.
        if self.state.service != Service::Open {
            self.fail(Cause::Closed);
        }
        self.follow_up_reset();
        self.has_failed()
    }

    /// Ends the link or the attempt. Only the worker knows whether a request is just leaving.
    pub(in crate::connection) fn reset(&mut self) {
        if matches!(self.phase(), Phase::Resolving | Phase::Connecting) {
            self.state.pending.add_reset();
            self.connection.work.run_now();
        } else {
            self.fail(Cause::Reset);
        }
    }

    /// Carries out the reset of an attempt, unless that has to wait for the peer's answer.
    fn follow_up_reset(&mut self) {
        if self.state.pending.has_reset() && self.state.lifecycle.can_withdraw() {
            self.fail(Cause::Reset);
        }
    }

    /// Whether what has to end is a link that nobody waits to be rid of.
    pub(in crate::connection) fn can_end_later(&self) -> bool {
        self.state.lifecycle.phase() == Phase::Up && !self.state.pending.is_urgent()
    }

    /// How far the connection has come.
    pub(in crate::connection) fn phase(&self) -> Phase {
        self.state.lifecycle.phase()
    }

    /// The attempts that have failed since the last sound link.
    pub(in crate::connection) fn failures(&self) -> u32 {
        self.state.lifecycle.failures()
    }

    /// Takes the peer's request, if one waits, and what goes with it if it is a join.
    pub(in crate::connection) fn take_request(&mut self) -> Option<(Request, Option<Joined>)> {
        let request = self.state.pending.take_request()?;
        if self.phase() == Phase::Connecting {
            self.count(Counter::ConnectRaced);
        }
        Some((
            request,
            self.state
                .placed
                .as_mut()
                .and_then(|placed| placed.take_offered()),
        ))
    }

    /// Decides on a request of the peer's.
    pub(in crate::connection) fn answer(
        &mut self,
        request: Request,
        joined: Option<&Joined>,
    ) -> Answer {
        let (state, key) = (&mut *self.state, &self.connection.key);
        let phase = state.lifecycle.phase();
        let origin = joined.map_or(request.origin(), |_| Origin::Privileged);
        let link = state.usable_link();
        if let Some(lane) = link.and_then(|(link, session)| link.lane_for(&request, session)) {
            return Answer::Join(request, lane);
        }
        // The paths that a join has come by may have been withdrawn since.
        let standing = match &mut state.placed {
            _ if request.is_join() != joined.is_some() => None,
            Some(placed) => placed.compare(joined),
            None => joined.is_none().then_some(Ordering::Equal),
        };
        let Some(standing) = standing else {
            return Answer::Reject(request);
        };
        let admission = match state.service {
            Service::Open if request.asks_for_call() => state.lifecycle.call_requested(time::now()),
            Service::Open => {
                state
                    .lifecycle
                    .request_arrived(time::now(), key, request.mode(), origin, standing)
            }
            Service::Suspended | Service::Closed => Admission::Reject,
        };
        match admission {
            Admission::Hold => Answer::Hold(request),
            Admission::Reject => {
                if origin == Origin::Unproven && !request.asks_for_call() {
                    self.count(Counter::ConnectUnproven);
                }
                Answer::Reject(request)
            }
            Admission::Probe => {
                self.count(Counter::ConnectUnproven);
                self.probe();
                Answer::Reject(request)
            }
            Admission::Accept => {
                self.begin_accepting(joined);
                Answer::Accept(request)
            }
            Admission::Replace => {
                if phase == Phase::Up {
                    self.count(Counter::ListenClosedStale);
                }
                self.fail(Cause::Replaced);
                Answer::Replace(request)
            }
        }
    }

    /// Has the link, or else one attempt, show whether the peer is there.
    pub(in crate::connection) fn probe(&mut self) {
        if self.state.session.outbox().is_empty() {
            // Without memory there is no probe, and whoever wanted it asks again.
            let _ = self.queue(Message::probe(Body::default()));
            self.transmit();
        }
    }

    /// Begins an attempt that the peer has asked for. The connection is down.
    pub(in crate::connection) fn begin_accepting(&mut self, joined: Option<&Joined>) {
        self.state
            .lifecycle
            .accept(time::now(), sysctl::connect_timeout());
        match &mut self.state.placed {
            Some(placed) => placed.accept(joined),
            None if joined.is_some() => self.fail(Cause::PathWithdrawn),
            None => {}
        }
        self.trace_state();
    }

    /// Decides what is next, and begins an attempt if one is due and it `has_turn`. Fails if one
    /// has timed out.
    pub(in crate::connection) fn next(&mut self, has_turn: bool) -> Result<Next, Cause> {
        self.stalled_for();
        // A monitor makes one attempt for each probe that it is given.
        let rests = self.is_monitor() && self.state.session.outbox().is_empty();
        let (state, now) = (&mut *self.state, time::now());
        state
            .lifecycle
            .other_handshake_ended(self.connection.host.last_handshake());
        let due = match state.lifecycle.phase() {
            Phase::Down if rests || state.service != Service::Open => Due::Nothing,
            _ => state.lifecycle.due(now, state.session.demand()),
        };
        let tick = state
            .ticking_since
            .map(|since| time::delta(TICK) - since.elapsed());
        match due {
            Due::GiveUp => Err(Cause::HandshakeTimeout),
            Due::Connect if !has_turn => Ok(Next::AwaitTurn(state.lifecycle.failures())),
            Due::Connect => {
                state.lifecycle.connect(now, sysctl::connect_timeout());
                state.history.attempted();
                self.trace_state();
                Ok(Next::Connect(self.state.lifecycle.failures()))
            }
            Due::After(delay) => {
                let delay = time::delta(delay);
                Ok(Next::RunAfter(tick.map_or(delay, |tick| tick.min(delay))))
            }
            Due::Nothing => Ok(tick.map_or(Next::Rest, Next::RunAfter)),
        }
    }

    /// Takes the step of the handshake that has finished, if one has.
    pub(in crate::connection) fn take_progress(&mut self) -> Option<Progress> {
        self.state.pending.take_progress()
    }

    /// Leaves that for a later run.
    pub(in crate::connection) fn put_progress_back(&mut self, progress: Progress) {
        self.state.pending.set_progress(progress);
    }

    /// The attempt may send its request.
    pub(in crate::connection) fn turn_came(&mut self) {
        self.state
            .lifecycle
            .turn_came(time::now(), sysctl::connect_timeout());
    }

    /// The attempt's request is on its way to the peer.
    pub(in crate::connection) fn request_sent(&mut self, is_over_tcp: bool) {
        self.state.lifecycle.request_sent(time::now(), is_over_tcp);
        self.trace_state();
    }

    /// Whether [`Self::provide_peer_map`] has to be called.
    pub(in crate::connection) fn lacks_peer_map(&self) -> bool {
        self.state.session.lacks_peer_map()
    }

    /// Supplies the map of the peer's ports, which has to be there before a link is.
    pub(in crate::connection) fn provide_peer_map(&mut self, map: Map) {
        self.state.session.provide_peer_map(map);
    }

    /// Puts a new link to use. The last one has been taken out.
    pub(in crate::connection) fn install(&mut self, link: Link<Connection>) {
        let (state, mut flow) = (&mut *self.state, Flow::Done);
        let start =
            |link: &mut Link<_>, congested: &_| flow = link.start(&mut state.session, congested);
        match &self.connection.local {
            Some(local) => _ = handoff::attach(&mut state.link, link, &**local, start),
            None => state.link = Some(link),
        }
        state.lifecycle.linked();
        self.follow_up(Ok(flow));
        self.keep_ticking();
        self.trace_state();
        self.follow_up_reset();
    }

    /// Tells the link, if there is one, of a step of its handshake.
    pub(in crate::connection) fn link_progressed(&mut self, progress: Progress) {
        if let Some(link) = &mut self.state.link {
            link.progressed(progress);
            self.transmit();
        }
    }

    /// Enters the phase `Up` if messages have begun to flow. Returns whether it has just now.
    pub(in crate::connection) fn open_if_live(&mut self) -> bool {
        let is_opening = self.state.lifecycle.phase() == Phase::Opening;
        let peer = self.state.live_link().map(Link::peer);
        peer.inspect(|&peer| self.opened(peer)).is_some() && is_opening
    }

    /// Messages can flow, or could until a moment ago.
    pub(super) fn opened(&mut self, peer: Peer) {
        if self.state.lifecycle.phase() != Phase::Opening {
            return;
        }
        match peer.mode {
            Mode::Classic => self.count(Counter::ConnectClassic),
            Mode::Native => self.count(Counter::ConnectNative),
        }
        let now = time::now();
        if self.state.lifecycle.is_slow(now) {
            self.connection.host.set_last_handshake(now);
        }
        self.state.lifecycle.opened(now, peer.origin);
        self.state.history.connected();
        self.state.peer_has_paths = peer.has_paths;
        self.placed_opened(now);
        self.trace_state();
    }

    /// Whether the link has work that must sleep.
    pub(in crate::connection) fn flow(&self) -> Flow {
        self.state.pending.flow()
    }

    /// The next step of that work.
    pub(in crate::connection) fn plan(&mut self) -> Option<Step> {
        let (link, session) = self.state.usable_link()?;
        link.plan(session, self.connection.local.as_deref()?)
    }

    /// The next step that has to precede the drain of the link, which has failed.
    pub(in crate::connection) fn plan_close(&mut self) -> Option<Step> {
        self.state.link.as_mut()?.plan_close()
    }

    /// Has the link's work looked at again, now that it has another lane.
    pub(in crate::connection) fn lane_added(&mut self) {
        self.keep_ticking();
        self.transmit();
    }

    /// Gives the link the result of the step that it planned.
    pub(in crate::connection) fn commit(&mut self, result: StepResult) -> Result<(), Cause> {
        let State { link, session, .. } = &mut *self.state;
        link.as_mut()
            .map_or(Ok(()), |link| link.commit(session, result))
    }

    /// Sends, now that the worker's `steps` are done or stuck. Returns whether any work is left.
    pub(in crate::connection) fn finish_steps(&mut self, steps: Flow) -> Result<Flow, Cause> {
        // This does not call the worker again, so that a send that still fails cannot spin.
        let flow = match self.try_transmit()? {
            Flow::Done => steps,
            Flow::NeedsWorker | Flow::NeedsWrite => Flow::NeedsWorker,
        };
        self.state.pending.set_flow(flow);
        Ok(flow)
    }

    /// Gives the link its tick, if that is due. Fails if the peer has been silent for too long.
    pub(in crate::connection) fn tick(&mut self) -> Result<(), Cause> {
        let state = &mut *self.state;
        let is_due = state
            .ticking_since
            .is_some_and(|since| since.elapsed() >= time::delta(TICK));
        let Some(link) = state.link.as_mut().filter(|_| is_due) else {
            return Ok(());
        };
        let tick = link.tick(&mut state.session);
        state.ticking_since = (tick != Tick::Rest).then(Instant::now);
        match tick {
            Tick::Again => {}
            Tick::Rest => state.session.protocol_mut().outbox.trim(),
            Tick::PeerIsDead => {
                self.count(Counter::PeerTimeout);
                return Err(Cause::PeerTimeout);
            }
        }
        self.transmit();
        Ok(())
    }

    /// Warns unless the phase agrees with what is held for it.
    pub(in crate::connection) fn check_phase(&self, has_attempt: bool) {
        let expected = match self.state.lifecycle.phase() {
            Phase::Down => (false, false),
            Phase::Resolving | Phase::Connecting => (true, false),
            Phase::Opening | Phase::Up => (false, true),
        };
        sys::check((has_attempt, self.state.link.is_some()) == expected);
    }

    /// Records a new phase. That of a monitor would pass for one of the connection with its key.
    fn trace_state(&self) {
        let (key, lifecycle) = (&self.connection.key, &self.state.lifecycle);
        match &self.state.link {
            _ if self.is_monitor() => {}
            Some(link) => link.trace_state(key, lifecycle),
            None => trace::state(key, None, lifecycle),
        }
    }
}
