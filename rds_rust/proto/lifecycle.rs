// SPDX-License-Identifier: GPL-2.0

//! When a connection connects, whose attempt wins, and when it gives one up.

use super::{
    address::ConnectionKey,
    time::{
        Duration,
        Instant, //
    },
    Mode,
    Role, //
};
use core::cmp::Ordering;

/// Attempts that a connection with nothing to say makes after a drop, before it rests.
const IDLE_ATTEMPTS: u32 = 8;
/// A link that lasted this long was sound, even if it carried nothing.
const SOUND_AFTER: Duration = Duration::from_millis(1000);
/// How long an attempt waits at first for an answer. The connection manager repeats a lost request
/// only after four seconds, so a new attempt finds a returning fabric sooner.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(1500);
/// It waits only this long if the last link was cut off, and the peer used to be prompt.
const CUT_OFF_TIMEOUT: Duration = Duration::from_millis(300);
/// So many attempts do. By then the neighbour entry has gone, whose probes are a second apart.
const CUT_OFF_ATTEMPTS: u32 = 64;
/// One unanswered attempt in so many waits until its deadline, however far off that is.
const FULL_TIMEOUT_EVERY: u32 = 16;
/// For this long an attempt may just be slower than the peer's next request, and a link faster than
/// its last.
const YOUNG: Duration = Duration::from_millis(200);
/// An attempt that has been young, and then goes on for this long, is slow.
const SLOW_AFTER_YOUNG: Duration = Duration::from_millis(300);
/// How far a crowd of other handshakes can put an attempt's deadline off.
const MAX_DELAY: Duration = Duration::from_millis(60_000);

/// How far a connection has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Phase {
    /// There is neither a link nor an attempt.
    Down,
    /// Looking for a route. The peer has heard nothing yet.
    Resolving,
    /// A request is on its way to the peer.
    Connecting,
    /// A link exists, and waits for the first word from the other end.
    Opening,
    /// Messages can flow.
    Up,
}

impl Phase {
    /// The name in debugfs. `rdsctl` parses it, so it must not change.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Down => "Down",
            Self::Resolving => "Resolving",
            Self::Connecting => "Connecting",
            Self::Opening => "Opening",
            Self::Up => "Up",
        }
    }
}

/// Whether a connection has a use for a link. See [`super::session::Session::demand`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Demand {
    /// Nothing waits for one.
    Idle,
    /// Messages or congestion updates wait for one.
    Pending,
}

/// Who can have sent a connection request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Origin {
    /// It comes from a privileged port, as those of this module do.
    Privileged,
    /// Any process of the peer can have. Those of the C module and of version 0.1.0 are like this.
    Unproven,
}

/// What to do with a connection request from the peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// Accept it. The connection is down.
    Accept,
    /// End the present attempt or link, and then accept it.
    Replace,
    /// Reject it, since this end's own request wins.
    Reject,
    /// Reject it, and probe the link that is up. If that is dead, it ends, and the peer's next
    /// request finds the connection down.
    Probe,
    /// Keep it, and ask again after each event. This end's own attempt will show whether the peer's
    /// kernel would have sent it.
    Hold,
}

/// Why an attempt or a link ended, as far as that bears on the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reason {
    /// A process asked for a reset.
    Reset,
    /// [`Due::GiveUp`] came due.
    HandshakeTimeout,
    /// The peer rejected the request, and said that its own come from privileged ports.
    RejectedByPrivileged,
    /// The peer's TCP listener closed the stream without a word, as only the C module does.
    RejectedByUnproven,
    /// The link's packets went unanswered.
    Silence,
    /// No neighbour or no route was found.
    Unreachable,
    /// This node lacked a port, memory or its device, which says nothing about the peer.
    Local,
    /// Anything else.
    Other,
}

/// How an attempt or a link ended.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ending {
    /// Why it ended.
    pub(crate) reason: Reason,
    /// A message was acknowledged over the link.
    pub(crate) progressed: bool,
}

/// The delays between attempts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Backoff {
    /// The ceiling of the first delay.
    pub(crate) min: Duration,
    /// The ceiling of every delay.
    pub(crate) max: Duration,
}

impl Backoff {
    /// A delay in the upper half of the range that so many earlier `failures` allow.
    fn delay(self, failures: u32, random: u32) -> Duration {
        let doubled = self.min.as_millis().saturating_mul(1 << failures.min(32));
        let ceiling = doubled.min(self.max.as_millis());
        Duration::from_millis(ceiling - u64::from(random) % (ceiling / 2 + 1))
    }
}

/// What the worker of a connection has to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Due {
    /// Nothing until the next event.
    Nothing,
    /// Start an attempt.
    Connect,
    /// End the attempt, which has timed out.
    GiveUp,
    /// Nothing for this long.
    After(Duration),
}

/// The phase and the timeouts of one connection.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Lifecycle {
    role: Role,
    phase: Phase,
    /// Down: the earliest next attempt. Up: since when. Otherwise the attempt's deadline.
    time: Instant,
    /// What the attempt's deadline can be put off to.
    limit: Instant,
    /// When an attempt that has had no answer is given up, if that is before its deadline.
    answer_by: Option<Instant>,
    /// How long the peer last took to answer, if it has.
    answer_time: Option<Duration>,
    /// The attempts that have timed out since the last link.
    unanswered: u32,
    /// The attempts that may yet be given [`CUT_OFF_TIMEOUT`].
    cut_off: u32,
    /// Attempts since the last sound link.
    failures: u32,
    idle_attempts: u32,
    /// This attempt, or its link, has already won against one of the peer's.
    crossed: bool,
    young_until: Instant,
    /// Where the requests of the peer's kernel come from, once that is known.
    peer_origin: Option<Origin>,
    /// The attempt or the link is this end's own, and so has reached the peer's listener.
    is_own: bool,
    /// The attempt was started for a request that is held.
    verifies: bool,
    /// The last attempt ended for a [`Reason::Local`].
    failed_locally: bool,
    /// The last request went by TCP.
    is_over_tcp: bool,
}

impl Lifecycle {
    /// A connection that is down. A passive one never connects, and only accepts.
    pub(crate) fn new(role: Role) -> Self {
        Self {
            role,
            phase: Phase::Down,
            time: Instant::default(),
            limit: Instant::default(),
            answer_by: None,
            answer_time: None,
            unanswered: 0,
            cut_off: 0,
            failures: 0,
            idle_attempts: 0,
            crossed: false,
            young_until: Instant::default(),
            // The peer of a passive connection is this very module.
            peer_origin: (role == Role::Passive).then_some(Origin::Privileged),
            is_own: false,
            verifies: false,
            failed_locally: false,
            is_over_tcp: false,
        }
    }

    /// The present phase.
    pub(crate) fn phase(&self) -> Phase {
        self.phase
    }

    /// The attempts that have failed since the last sound link.
    pub(crate) fn failures(&self) -> u32 {
        self.failures
    }

    /// What to do at `now`.
    pub(crate) fn due(&self, now: Instant, demand: Demand) -> Due {
        let time = self.answer_by.map_or(self.time, |by| by.min(self.time));
        match self.phase {
            Phase::Up => Due::Nothing,
            Phase::Down if self.role == Role::Passive => Due::Nothing,
            Phase::Down if demand == Demand::Idle && self.idle_attempts == 0 => Due::Nothing,
            _ if now < time => Due::After(time.saturating_duration_since(now)),
            Phase::Down => Due::Connect,
            _ => Due::GiveUp,
        }
    }

    /// Decides on a request from a `peer` that speaks this mode.
    ///
    /// When requests cross, the lower address wins, but the C module never yields. A peer that
    /// asks a second time has not seen this end's request, so that one is stuck and gives way.
    ///
    /// Among several paths, the `standing` of this end's attempt against the request comes first.
    pub(crate) fn request_arrived(
        &mut self,
        now: Instant,
        key: &ConnectionKey,
        peer: Mode,
        origin: Origin,
        standing: Ordering,
    ) -> Admission {
        if origin == Origin::Privileged {
            (self.peer_origin, self.verifies) = (Some(origin), false);
        } else if let Some(admission) = self.doubt(now) {
            return admission;
        }
        // An attempt that is young is not stuck, so it may win again.
        self.crossed &= now >= self.young_until;
        let has_priority = match self.phase {
            Phase::Down => false,
            _ if standing.is_lt() => false,
            Phase::Resolving => standing.is_gt() && !self.crossed,
            Phase::Connecting => (standing.is_gt() || key.local.ip < key.peer.ip) && !self.crossed,
            // The request that the peer gave up for this end's can be handled after its reply.
            Phase::Opening => self.is_own && !self.crossed,
            Phase::Up => self.is_own && now < self.time + YOUNG,
        };
        let wins = has_priority && peer == Mode::Native;
        self.crossed |= wins;
        match self.phase {
            _ if wins => Admission::Reject,
            Phase::Down => Admission::Accept,
            _ => Admission::Replace,
        }
    }

    /// Decides on an unproven request, unless it can be taken for one of the peer's kernel.
    ///
    /// Only that kernel can answer on the listening port, so this end finds out by connecting.
    fn doubt(&mut self, now: Instant) -> Option<Admission> {
        let is_down = self.phase == Phase::Down;
        let admission = match self.peer_origin {
            _ if self.phase == Phase::Up => return Some(Admission::Probe),
            Some(Origin::Unproven) => return None,
            // The peer may have gone back to the C module, which accepts only once it is rejected.
            Some(Origin::Privileged) => Admission::Reject,
            // This end cannot find out at present. A real peer asks again.
            None if self.failed_locally => Admission::Reject,
            None => {
                if is_down {
                    (self.time, self.verifies) = (now, true);
                }
                Admission::Hold
            }
        };
        self.idle_attempts = self.idle_attempts.max(is_down.into());
        Some(admission)
    }

    /// The peer may be a C node, which cannot connect over TCP to a lower address, and it has asked
    /// to be called. If a link is up, then either that is dead or a stranger has asked.
    pub(crate) fn call_requested(&mut self, now: Instant) -> Admission {
        match self.phase {
            Phase::Up => return Admission::Probe,
            Phase::Down => self.time = now,
            Phase::Resolving | Phase::Connecting | Phase::Opening => {}
        }
        self.idle_attempts = IDLE_ATTEMPTS;
        Admission::Reject
    }

    /// Starts an attempt of this end's own, which must be up within `timeout`.
    pub(crate) fn connect(&mut self, now: Instant, timeout: Duration) {
        self.accept(now, timeout);
        self.is_own = true;
        self.expect_prompt_answer(now);
    }

    /// Starts an attempt that the peer has asked for, which must be up within `timeout`.
    pub(crate) fn accept(&mut self, now: Instant, timeout: Duration) {
        self.phase = Phase::Resolving;
        self.time = now + timeout;
        self.limit = self.time + MAX_DELAY;
        (self.crossed, self.is_own) = (false, false);
        self.young_until = now + YOUNG;
    }

    /// The step that was just taken is lost for good if the fabric is down.
    fn expect_prompt_answer(&mut self, now: Instant) {
        self.young_until = now + YOUNG;
        let last = self.answer_time.map(|time| 2 * time.as_millis());
        if let Some(last) = last.filter(|_| self.cut_off > 0) {
            self.answer_by = Some(now + CUT_OFF_TIMEOUT.max(Duration::from_millis(2 * last)));
            return;
        }
        let first = last.unwrap_or(0).max(ANSWER_TIMEOUT.as_millis());
        let is_prompt = last.is_some_and(|last| last < first);
        let factor = match self.unanswered {
            n if n % FULL_TIMEOUT_EVERY == FULL_TIMEOUT_EVERY - 1 => None,
            // A prompt peer that has let the longest wait pass is probably cut off. The waits grow
            // again later, or they could keep one that has become slow behind for ever.
            3..FULL_TIMEOUT_EVERY if is_prompt => Some(1),
            n => Some(1 << n.min(2)),
        };
        self.answer_by = factor.map(|factor| now + Duration::from_millis(first * factor));
    }

    /// The attempt has waited for its turn to send a request. Its `timeout` starts again.
    pub(crate) fn turn_came(&mut self, now: Instant, timeout: Duration) {
        self.time = now + timeout;
        self.limit = self.time + MAX_DELAY;
        self.young_until = now + YOUNG;
    }

    /// Whether the attempt has taken so long that others must be slow too.
    pub(crate) fn is_slow(&self, now: Instant) -> bool {
        now >= self.young_until + SLOW_AFTER_YOUNG
    }

    /// While other handshakes of this node succeed slowly, an answer that is late is probably queued
    /// behind them, and starting again would only add to the load.
    pub(crate) fn other_handshake_ended(&mut self, at: Instant) {
        self.answer_by = self.answer_by.map(|by| by.max(at + ANSWER_TIMEOUT));
        if !matches!(self.phase, Phase::Down | Phase::Up) {
            self.time = self.time.max(at + ANSWER_TIMEOUT).min(self.limit);
        }
    }

    /// The connection request has left. TCP repeats one that it carries, as it does on iWARP.
    pub(crate) fn request_sent(&mut self, now: Instant, is_over_tcp: bool) {
        (self.answer_by, self.is_over_tcp) = (None, is_over_tcp);
        self.phase = Phase::Connecting;
        if !is_over_tcp {
            self.expect_prompt_answer(now);
        }
    }

    /// Whether the attempt can be ended without risk. The peer's ib_cm can handle the withdrawal of
    /// a request before the request, and ignore it. A C node then refuses all others for a minute.
    pub(crate) fn can_withdraw(&self) -> bool {
        self.phase != Phase::Connecting || self.is_over_tcp
    }

    /// The attempt has a link, which is not open yet.
    pub(crate) fn linked(&mut self) {
        (self.answer_by, self.crossed) = (None, false);
        self.phase = Phase::Opening;
    }

    /// Messages can flow on the link, whose peer says that its requests have this `origin`.
    pub(crate) fn opened(&mut self, now: Instant, origin: Origin) {
        if self.is_own {
            (self.peer_origin, self.verifies) = (Some(origin), false);
        }
        // The request left, or came, when the attempt was last young.
        self.answer_time = Some((now + YOUNG).saturating_duration_since(self.young_until));
        self.phase = Phase::Up;
        self.time = now;
        (self.idle_attempts, self.unanswered, self.cut_off) = (IDLE_ATTEMPTS, 0, 0);
    }

    /// A local port has come up, so earlier failures say little, and a request that is on its way
    /// was probably lost. Returns whether something has become due.
    pub(crate) fn port_came_up(&mut self, now: Instant) -> bool {
        match self.phase {
            Phase::Down if self.failures > 0 => {}
            Phase::Resolving | Phase::Connecting if now >= self.young_until => {}
            _ => return false,
        }
        (self.time, self.limit, self.unanswered) = (now, now, 0);
        // The peer may not know that the last link has ended, so even an idle one connects.
        (self.failures, self.idle_attempts) = (0, IDLE_ATTEMPTS);
        true
    }

    /// Another path has come up, so a connection that is down need not wait for its next attempt.
    pub(crate) fn path_came_up(&mut self, now: Instant) {
        if self.phase == Phase::Down {
            (self.time, self.failures) = (now, 0);
        }
    }

    /// Ends an attempt or a link. After a reset, or a link that lasted or made progress, the next
    /// attempt follows at once; otherwise after a `random` delay whose ceiling doubles.
    pub(crate) fn ended(&mut self, now: Instant, ending: Ending, backoff: Backoff, random: u32) {
        let lasted =
            self.phase == Phase::Up && now.saturating_duration_since(self.time) >= SOUND_AFTER;
        match (ending.reason, core::mem::take(&mut self.verifies)) {
            (Reason::RejectedByPrivileged, _) if self.is_own => {
                self.peer_origin = Some(Origin::Privileged);
            }
            (Reason::RejectedByUnproven, _) => self.peer_origin = Some(Origin::Unproven),
            (Reason::Reset | Reason::Local, _) | (_, false) => {}
            // This module would have answered.
            (_, true) => self.peer_origin = Some(Origin::Unproven),
        }
        if ending.reason == Reason::HandshakeTimeout && self.cut_off == 0 {
            self.unanswered = self.unanswered.saturating_add(1);
        }
        self.cut_off = match ending.reason {
            Reason::Silence => CUT_OFF_ATTEMPTS,
            Reason::HandshakeTimeout | Reason::Unreachable => self.cut_off.saturating_sub(1),
            _ => 0,
        };
        self.failed_locally = ending.reason == Reason::Local;
        self.phase = Phase::Down;
        self.time = now;
        self.answer_by = None;
        if lasted || ending.progressed || ending.reason == Reason::Reset {
            self.failures = 0;
            return;
        }
        let delay = match ending.reason {
            // The wait for an answer was the delay.
            Reason::HandshakeTimeout => Duration::ZERO,
            _ if self.cut_off > 0 => backoff.delay(self.failures, random).min(YOUNG),
            _ => backoff.delay(self.failures, random),
        };
        self.time = now + delay;
        self.failures = self.failures.saturating_add(1);
        // Those that follow each other quickly would soon leave an idle connection none.
        self.idle_attempts = self
            .idle_attempts
            .saturating_sub((self.cut_off == 0).into());
    }
}
