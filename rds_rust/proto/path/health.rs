// SPDX-License-Identifier: GPL-2.0

//! What the probes of one path have shown, and when traffic may go back to it.

use super::super::time::{
    Duration,
    Instant, //
};

/// The time between two probes while nothing is in doubt.
const INTERVAL: Duration = Duration::from_millis(1000);
/// The least time between two while something is.
const QUICK_INTERVAL: Duration = Duration::from_millis(40);
/// A probe that has had no answer for this long puts its path in doubt.
const LATE: Duration = Duration::from_millis(80);
/// A path is silent once another has answered a probe that left so much later than its own. A peer
/// that is only slow, or this node itself, delays both.
const SILENT: Duration = Duration::from_millis(200);
/// The monitor's link is given up after this long without an answer, whatever the others do.
const DEAD: Duration = Duration::from_millis(2000);
/// How long a path that has failed once must work before traffic goes back to it.
const HOLD: Duration = Duration::from_millis(2000);
/// That doubles with each failure, so many times at most.
const MAX_DOUBLINGS: u32 = 4;
/// Failures are forgotten once a path has been steady for this long.
const FORGIVEN: Duration = Duration::from_millis(60_000);

/// How a path fares.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum State {
    /// Its monitor has no link, or has had no answer on it.
    Down,
    /// It is silent, or a connection has failed on it, and no later probe has been answered.
    Suspect,
    /// It answers.
    Up,
}

/// The record of one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Health {
    state: State,
    /// When it entered that state.
    since: Instant,
    /// When the last probe left.
    asked: Option<Instant>,
    /// The next is due at once.
    is_hastened: bool,
    /// That probe is under way.
    is_asking: bool,
    /// Its answer would be older than the suspicion.
    is_outdated: bool,
    /// When the last probe left that has been answered, if any has.
    answered: Option<Instant>,
    /// How often it has failed while it was steady.
    failures: u32,
}

impl Health {
    /// That of a path which has not been tried.
    pub(super) fn new(now: Instant) -> Self {
        Self {
            state: State::Down,
            since: now,
            asked: None,
            is_hastened: false,
            is_asking: false,
            is_outdated: false,
            answered: None,
            failures: 0,
        }
    }

    /// How it fares.
    pub(crate) fn state(&self) -> State {
        self.state
    }

    /// Since when.
    pub(crate) fn since(&self) -> Instant {
        self.since
    }

    /// Whether the peer has ever shown that it is at the other end.
    pub(super) fn is_proven(&self) -> bool {
        self.answered.is_some()
    }

    /// When it becomes steady, if it is up and stays so.
    pub(crate) fn steady_at(&self) -> Instant {
        let hold = match self.failures.checked_sub(1) {
            Some(repeats) => HOLD.as_millis() << repeats.min(MAX_DOUBLINGS),
            None => 0,
        };
        self.since + Duration::from_millis(hold)
    }

    /// Whether a connection that works elsewhere may move to it.
    pub(super) fn is_steady(&self, now: Instant) -> bool {
        self.state == State::Up && now >= self.steady_at()
    }

    /// For how long the present probe has gone unanswered.
    fn waited(&self, now: Instant) -> Duration {
        let asked = self.asked.filter(|_| self.is_asking);
        now.saturating_duration_since(asked.unwrap_or(now))
    }

    /// Whether it counts as up, though its answer is late.
    pub(super) fn is_late(&self, now: Instant) -> bool {
        self.state == State::Up && self.waited(now) >= LATE
    }

    /// Whether it counts as up, and has let down a probe that left well before that `answered` one.
    pub(super) fn is_silent(&self, answered: Instant) -> bool {
        self.state == State::Up && self.waited(answered) >= SILENT
    }

    /// Whether its monitor's link has to be given up.
    pub(super) fn is_dead(&self, now: Instant) -> bool {
        self.state != State::Down && self.waited(now) >= DEAD
    }

    /// When the last probe left that it has answered.
    pub(super) fn last_answered(&self) -> Option<Instant> {
        self.answered
    }

    /// Whether a probe may be under way no sooner than `interval` after the last.
    pub(super) fn may_ask(&self, now: Instant, interval: Duration) -> bool {
        let has_passed = self.asked.is_none_or(|asked| now >= asked + interval);
        !self.is_asking && (has_passed || self.is_hastened)
    }

    /// Whether a monitor that has a link is due to probe, given whether any path is `in_doubt`.
    pub(super) fn is_due(&self, now: Instant, in_doubt: bool) -> bool {
        let is_quick = in_doubt || self.state != State::Up;
        self.may_ask(now, if is_quick { QUICK_INTERVAL } else { INTERVAL })
    }

    /// Whether a probe is under way on a link that has worked.
    pub(super) fn awaits_answer(&self) -> bool {
        self.is_asking && self.state != State::Down
    }

    /// Has the next probe leave as soon as it can.
    pub(super) fn hasten(&mut self) {
        self.is_hastened = true;
    }

    /// A probe is leaving.
    pub(super) fn ask(&mut self, now: Instant) {
        (self.asked, self.is_asking) = (Some(now), true);
        (self.is_hastened, self.is_outdated) = (false, false);
    }

    /// It has not left after all.
    pub(super) fn retract(&mut self) {
        (self.is_asking, self.is_hastened) = (false, true);
    }

    /// It has been answered.
    pub(super) fn answer(&mut self, now: Instant) {
        if !core::mem::take(&mut self.is_asking) {
            return;
        }
        self.answered = self.asked;
        if self.state == State::Down || (self.state == State::Suspect && !self.is_outdated) {
            (self.state, self.since) = (State::Up, now);
        }
    }

    /// Something has failed on it, though its monitor has not.
    pub(super) fn suspect(&mut self, now: Instant) {
        if self.state == State::Up {
            self.fall(now, State::Suspect);
            (self.is_hastened, self.is_outdated) = (true, true);
        }
    }

    /// Its monitor's attempt or link has failed, and any probe with it.
    pub(super) fn lose(&mut self, now: Instant) {
        if self.state != State::Down {
            self.fall(now, State::Down);
        }
        self.is_asking = false;
    }

    /// A failure that comes before it is steady again only has its hold start over.
    fn fall(&mut self, now: Instant, state: State) {
        if self.is_steady(now) {
            let is_forgiven = now >= self.steady_at() + FORGIVEN;
            self.failures = if is_forgiven {
                1
            } else {
                self.failures.saturating_add(1)
            };
        }
        (self.state, self.since) = (state, now);
    }
}
