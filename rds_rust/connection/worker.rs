// SPDX-License-Identifier: GPL-2.0

//! A connection's worker: the one task that starts and ends its links.
//!
//! Handlers and senders leave it pending events and schedule it. It runs in process context, and
//! may block without holding up any other connection.

use super::{
    pacing::{
        Outcome,
        Turn, //
    },
    state::{
        Answer,
        Ended,
        Next, //
    },
    Connection, //
};
use crate::{
    proto::{
        address::Transport,
        lifecycle::Phase,
        pacing::Task,
        path::Joined,
        Mode, //
    },
    session::{
        congestion::new_map,
        overflow, //
    },
    stats::Counter,
    sys::{
        self,
        work::WorkItem, //
    },
    transport::{
        Action,
        Advance,
        Attempt,
        Cause,
        Flow,
        Link,
        Progress,
        Request,
        Tries, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta, //
};

/// The time until the next try, when even an allocation that may sleep has failed.
pub(super) const MEMORY_RETRY: Delta = Delta::from_millis(10);
/// The steps of a link that one run takes.
const STEP_BUDGET: usize = 64;
/// Attempts that fail, as crossed ones do, before one is worth a line in the log.
const QUIET_FAILURES: u32 = 3;

/// What the worker keeps between its runs.
#[derive(Default)]
pub(super) struct Handshake {
    /// This node's attempt, until it has become a link.
    attempt: Option<Attempt<Connection>>,
    /// The number of the last attempt. The first is random, since TCP may yet hold the source
    /// ports of an earlier connection.
    last_number: Option<u32>,
    /// A request that waits for the outcome of that attempt.
    held: Option<Request>,
    /// The mode of the last link. A request's queues are sized before the reply tells the next.
    last_mode: Option<Mode>,
    /// The connection's turn to drain or to connect.
    turn: Turn,
    /// Its turn to have a request unanswered, for which it keeps the other.
    request_turn: Turn,
}

impl WorkItem for Connection {
    fn run(this: &Arc<Self>) {
        run(this);
    }
}

/// Acts on every pending event, and on the timers that are due.
pub(super) fn run(connection: &Arc<Connection>) {
    let handshake = &mut connection.handshake.lock();
    let mut worker = Worker {
        connection,
        handshake,
    };
    if connection.lock().must_end() {
        let can_wait = connection.lock().can_end_later();
        if can_wait && !worker.handshake.turn.take(connection, Task::Drain, 0) {
            return;
        }
        worker.end(Then::Rest);
    }
    if let Err(cause) = worker.step() {
        connection.lock().fail(cause);
    } else if cfg!(debug_assertions) {
        connection
            .lock()
            .check_phase(worker.handshake.attempt.is_some());
    }
}

/// What follows the end of an attempt or a link.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Then {
    /// The connection is down until the next attempt is due.
    Rest,
    /// The peer's request is accepted at once, so that the connection is never seen to be down.
    Accept(Option<Joined>),
}

/// One run of the worker.
struct Worker<'a> {
    /// Whose worker it is.
    connection: &'a Arc<Connection>,
    /// Locked for the run.
    handshake: &'a mut Handshake,
}

impl Worker<'_> {
    /// Does all but end things. After an error the next run ends the attempt or the link.
    fn step(&mut self) -> Result<(), Cause> {
        let request = self.connection.lock().take_request();
        self.answer(request)?;
        let progress = self.connection.lock().take_progress();
        let awaits_turn = progress.is_some_and(|progress| self.awaits_request_turn(progress));
        if !awaits_turn {
            self.advance_handshake(progress)?;
        }
        let held = self.handshake.held.take();
        self.answer(held.map(|held| (held, None)))?;
        // The attempt has no deadline while it waits.
        if awaits_turn && self.handshake.attempt.is_some() {
            return Ok(());
        }
        if self.run_link_steps()? == Flow::NeedsWorker {
            self.connection.work.run_after(MEMORY_RETRY);
        }
        self.connection.lock().hear_notice();
        self.connection.lock().tick()?;
        self.proceed()
    }

    /// Starts an attempt if one is due, and sees to it that the worker runs when it next has to.
    fn proceed(&mut self) -> Result<(), Cause> {
        let (connection, mut has_turn) = (self.connection, false);
        let delay = loop {
            let next = connection.lock().next(has_turn)?;
            match next {
                Next::AwaitTurn(failures) => {
                    has_turn = self
                        .handshake
                        .turn
                        .take(connection, Task::Connect, failures);
                    if !has_turn {
                        return Ok(());
                    }
                }
                Next::Connect(failures) => self
                    .connect(failures)
                    .map_err(Action::ResolveAddress.failed())?,
                Next::RunAfter(delay) => break Some(delay),
                Next::Rest => break None,
            }
        };
        let (phase, request) = (connection.lock().phase(), &mut self.handshake.request_turn);
        let lease = request
            .time_left()
            .filter(|&left| left > Delta::ZERO && phase == Phase::Connecting);
        if lease.is_none() {
            request.end(connection, Outcome::Other);
        }
        match phase {
            Phase::Up => self.end_turns(Outcome::Connected),
            Phase::Down => self.end_turns(Outcome::Other),
            Phase::Resolving | Phase::Connecting | Phase::Opening => {}
        }
        if let Some(delay) = [delay, lease].into_iter().flatten().min() {
            connection.work.run_after(delay);
        }
        Ok(())
    }

    /// Whether a request follows `progress`, and has to wait for its turn. That is then left pending.
    fn awaits_request_turn(&mut self, progress: Progress) -> bool {
        if !progress.leads_to_request() {
            return false;
        }
        let (connection, handshake) = (self.connection, &mut *self.handshake);
        let failures = connection.lock().failures();
        let task = Task::request(failures, handshake.turn.follows_success());
        let has_turn = handshake.request_turn.take(connection, task, failures);
        match has_turn {
            true => connection.lock().turn_came(),
            false => connection.lock().put_progress_back(progress),
        }
        !has_turn
    }

    /// Ends the connection's turns, or its wait for them.
    fn end_turns(&mut self, outcome: Outcome) {
        self.handshake.request_turn.end(self.connection, outcome);
        self.handshake.turn.end(self.connection, outcome);
    }

    /// Starts an attempt of this node's own.
    fn connect(&mut self, failures: u32) -> Result {
        let last = self
            .handshake
            .last_number
            .unwrap_or_else(|| sys::random() as u32);
        let number = *self.handshake.last_number.insert(last.wrapping_add(1));
        let (context, expected) = (self.connection.host.transports(), self.handshake.last_mode);
        self.connection.find_paths();
        let dial = self.connection.lock().dial(failures);
        let expected = expected.filter(|_| dial.is_none_or(|dial| dial.join.is_none()));
        let attempt = Attempt::connect(
            context,
            self.connection,
            expected.unwrap_or(Mode::Native),
            Tries { number, failures },
            dial,
        )?;
        self.handshake.attempt = Some(attempt);
        Ok(())
    }

    /// Follows up a step of the handshake that has finished.
    fn advance_handshake(&mut self, progress: Option<Progress>) -> Result<(), Cause> {
        let connection = self.connection;
        if let Some(progress) = progress {
            let attempt = self.handshake.attempt.as_mut();
            match attempt
                .map(|attempt| attempt.advance(connection.host.transports(), progress))
                .transpose()?
            {
                Some(Advance::Waiting) | None => {}
                Some(Advance::Requested { is_over_tcp }) => {
                    connection.lock().request_sent(is_over_tcp)
                }
                Some(Advance::Linked(link)) => {
                    self.handshake.attempt = None;
                    self.install(link).map_err(Action::Connect.failed())?;
                }
            }
            connection.lock().link_progressed(progress);
        }
        let has_opened = connection.lock().open_if_live();
        if let Some(directory) = connection.host.directory().filter(|_| has_opened) {
            directory.consider(connection);
        }
        Ok(())
    }

    /// Accepts, rejects or holds a request of the peer's.
    fn answer(&mut self, request: Option<(Request, Option<Joined>)>) -> Result<(), Cause> {
        let joined = request.as_ref().and_then(|(_, joined)| *joined);
        let answer =
            request.map(|(request, _)| self.connection.lock().answer(request, joined.as_ref()));
        match answer {
            None => Ok(()),
            Some(Answer::Hold(request)) => {
                self.handshake.held = Some(request);
                Ok(())
            }
            Some(Answer::Reject(request)) => {
                drop(request);
                Ok(())
            }
            Some(Answer::Join(request, lane)) => {
                let lane = request.join(lane, self.connection);
                let mut state = self.connection.lock();
                state.commit(lane.map_err(Action::Accept.failed())?)?;
                state.lane_added();
                Ok(())
            }
            Some(Answer::Accept(request)) => self.accept(request, joined),
            Some(Answer::Replace(request)) => {
                self.end(Then::Accept(joined));
                self.accept(request, joined)
            }
        }
    }

    /// Makes a link from the peer's request.
    fn accept(&mut self, request: Request, joined: Option<Joined>) -> Result<(), Cause> {
        self.handshake.held = None;
        self.end_turns(Outcome::Other);
        let link = request.accept(
            self.connection.host.transports(),
            self.connection,
            joined.as_ref(),
        );
        link.and_then(|link| self.install(link))
            .map_err(Action::Accept.failed())
    }

    /// Puts a new link to use. On an error it is dropped, which drains it.
    fn install(&mut self, link: Link<Connection>) -> Result {
        if self.connection.lock().lacks_peer_map() {
            let map = new_map(GFP_KERNEL)?;
            self.connection.lock().provide_peer_map(map);
        }
        self.handshake.last_mode = Some(link.mode());
        *self.connection.reception.lock() = link.reception();
        self.connection.lock().install(link);
        if overflow::links_have_doubled() {
            self.connection.host.restate_allowances();
        }
        Ok(())
    }

    /// Does the link's work that must sleep: plans under the spinlock, runs without, and commits.
    fn run_link_steps(&mut self) -> Result<Flow, Cause> {
        let mut state = self.connection.lock();
        if state.flow() == Flow::Done {
            return Ok(Flow::Done);
        }
        self.connection.counters.add(
            Counter::RxRefillFromThread,
            (self.connection.key.transport == Transport::Rdma).into(),
        );
        for _ in 0..STEP_BUDGET {
            let Some(step) = state.plan() else {
                return state.finish_steps(Flow::Done);
            };
            drop(state);
            let result = step.run();
            state = self.connection.lock();
            match result {
                Ok(result) => state.commit(result)?,
                Err(_) => return state.finish_steps(Flow::NeedsWorker),
            }
        }
        // Senders can keep a link busy for ever, and its other events must have their turn.
        self.connection.work.run_now();
        Ok(Flow::Done)
    }

    /// Drains and frees the attempt or the link. It never waits for the peer.
    fn end(&mut self, then: Then) {
        let connection = self.connection;
        let attempt = self.handshake.attempt.take();
        if let Some(link) =
            attempt.and_then(|attempt| attempt.abandon(connection.host.transports()))
        {
            connection.lock().install(link);
        }
        let next_step = || connection.lock().plan_close();
        while let Some(step) = next_step() {
            drop(step.run());
        }
        // Whoever is delivering records that before the link goes.
        *connection.reception.lock() = None;
        let link = connection.lock().take_link();
        let has_paths = connection.lock().has_paths();
        let drained = link.map(|link| link.drain(connection.host.transports(), has_paths));
        self.end_turns(Outcome::Other);
        // No event of the attempt or the link can follow.
        let mut state = connection.lock();
        let Ended {
            cause,
            was_up,
            earlier_failures,
        } = state.end(drained);
        if let Then::Accept(joined) = &then {
            state.begin_accepting(joined.as_ref());
        }
        let is_monitor = state.is_monitor();
        drop(state);
        connection
            .host
            .transports()
            .connection_went_down(&connection.key);
        let is_news = was_up || (earlier_failures == QUIET_FAILURES && then == Then::Rest);
        if is_news
            && !is_monitor
            && !matches!(cause, Cause::Closed)
            && !cause.is_planned()
            && sys::may_log()
        {
            let what = if was_up { "dropped" } else { "cannot connect" };
            pr_info!("{}: {what}: {}\n", connection.key, cause);
        }
    }
}
