// SPDX-License-Identifier: GPL-2.0

//! When a connection connects, whose attempt wins, and when it gives one up.
//!
//! Times are milliseconds on any clock that does not go back.

use super::Mode;

/// Attempts that a connection with nothing to say makes after a drop, before it rests.
const IDLE_ATTEMPTS: u32 = 8;
/// A link that lasted this long was sound, even if it carried nothing.
const SOUND_AFTER: u64 = 1000;
/// How long an attempt usually waits for an answer. The connection manager repeats a lost request
/// only after four seconds, so a new attempt finds a returning fabric sooner.
const PROMPT: u64 = 1500;
/// One attempt in so many waits until its deadline, for the sake of a peer that is merely slow.
const PATIENT_EVERY: u32 = 16;
/// For this long an attempt may just be slower than the peer's next request.
const YOUNG: u64 = 200;
/// How far a crowd of other handshakes can put an attempt's deadline off.
const MAX_DELAY: u64 = 60_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Phase {
    Down,
    /// Looking for a route. The peer has heard nothing yet.
    Resolving,
    /// A request is on its way to the peer.
    Connecting,
    /// A link exists, and waits for the first word from the other end.
    Opening,
    Up,
}

/// The delays between attempts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    pub(crate) min: u64,
    pub(crate) max: u64,
}

/// What the owner of a connection has to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Due {
    Nothing,
    Connect,
    GiveUp,
    /// Nothing for this long.
    After(u64),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lifecycle {
    phase: Phase,
    /// Down: the earliest next attempt. Up: since when. Otherwise the attempt's deadline.
    time: u64,
    /// What the attempt's deadline can be put off to.
    limit: u64,
    /// When an attempt that has had no answer is given up, if that is before its deadline.
    answer_by: Option<u64>,
    /// Attempts since the last sound link.
    failures: u32,
    idle_attempts: u32,
    /// This attempt has already won against one of the peer's.
    crossed: bool,
    young_until: u64,
}

impl Lifecycle {
    pub(crate) fn new() -> Self {
        Self {
            phase: Phase::Down,
            time: 0,
            limit: 0,
            answer_by: None,
            failures: 0,
            idle_attempts: 0,
            crossed: false,
            young_until: 0,
        }
    }

    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    /// `needed` says that messages or congestion updates wait for a link.
    pub(crate) fn due(&self, now: u64, needed: bool) -> Due {
        let time = self.answer_by.map_or(self.time, |by| by.min(self.time));
        match self.phase {
            Phase::Up => Due::Nothing,
            Phase::Down if !needed && self.idle_attempts == 0 => Due::Nothing,
            _ if now < time => Due::After(time - now),
            Phase::Down => Due::Connect,
            _ => Due::GiveUp,
        }
    }

    /// Whether a request from the peer replaces whatever this end has.
    ///
    /// When requests cross, the lower address wins, but the C module never yields. A peer that
    /// asks a second time has not seen this end's request, so that one is stuck and gives way.
    pub(crate) fn admits(&mut self, peer: Mode, lower_address: bool) -> bool {
        let wins = self.phase == Phase::Connecting
            && peer == Mode::Native
            && lower_address
            && !self.crossed;
        self.crossed |= wins;
        !wins
    }

    /// Precedes [`Self::admits`]. An attempt that is young is not stuck, so it may win again.
    pub(crate) fn request_arrived(&mut self, now: u64) {
        self.crossed &= now >= self.young_until;
    }

    /// Starts an attempt, in either direction, that must be up by `deadline`.
    pub(crate) fn begin(&mut self, deadline: u64) {
        self.phase = Phase::Resolving;
        self.time = deadline;
        self.limit = deadline + MAX_DELAY;
        self.crossed = false;
    }

    /// The step that was just taken is lost for good if the fabric is down.
    pub(crate) fn expect_prompt_answer(&mut self, now: u64) {
        let is_patient = self.failures % PATIENT_EVERY == PATIENT_EVERY - 1;
        self.answer_by = (!is_patient).then_some(now + PROMPT);
        self.young_until = now + YOUNG;
    }

    /// While other handshakes of this node succeed, an answer that is late is probably queued
    /// behind them, and starting again would only add to the load.
    pub(crate) fn other_handshake_ended(&mut self, at: u64) {
        self.answer_by = self.answer_by.map(|by| by.max(at + PROMPT));
        if !matches!(self.phase, Phase::Down | Phase::Up) {
            self.time = self.time.max(at + PROMPT).min(self.limit);
        }
    }

    pub(crate) fn request_sent(&mut self) {
        self.answer_by = None;
        self.phase = Phase::Connecting;
    }

    pub(crate) fn linked(&mut self) {
        self.answer_by = None;
        self.phase = Phase::Opening;
    }

    pub(crate) fn opened(&mut self, now: u64) {
        self.phase = Phase::Up;
        self.time = now;
        self.idle_attempts = IDLE_ATTEMPTS;
    }

    /// Ends an attempt or a link. After a sound link, or one that made `progress`, the next attempt
    /// follows at once; otherwise after a random delay whose ceiling doubles.
    pub(crate) fn ended(&mut self, now: u64, progress: bool, backoff: Backoff, random: u32) {
        let lasted = self.phase == Phase::Up && now.saturating_sub(self.time) >= SOUND_AFTER;
        self.phase = Phase::Down;
        self.time = now;
        self.answer_by = None;
        if lasted || progress {
            self.failures = 0;
            return;
        }
        let doubled = backoff.min.saturating_mul(1 << self.failures.min(32));
        let ceiling = doubled.min(backoff.max);
        self.time += ceiling - u64::from(random) % (ceiling / 2 + 1);
        self.failures = self.failures.saturating_add(1);
        self.idle_attempts = self.idle_attempts.saturating_sub(1);
    }
}
