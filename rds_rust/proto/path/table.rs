// SPDX-License-Identifier: GPL-2.0

//! The paths to one peer, which all connections between the two first addresses share.
//!
//! The caller makes a round of it after each event and when [`Table::next_round`] says: it has
//! each connection [counted](Table::count), calls [`Table::review`], moves the connections that it
//! is [advised](Table::advise) to, and sends the probes that [`Table::probe`] allows.

mod choice;
mod requests;

pub(crate) use choice::Motive;
pub(crate) use requests::{
    Dial,
    Joined, //
};

use super::{
    super::{
        lifecycle::Phase,
        time::{
            Duration,
            Instant, //
        },
        wire::offer::Offer, //
    },
    Credentials,
    Group,
    Health,
    Path,
    State,
    Survey,
    MAX_PATHS, //
};

/// The time between two rounds while there is traffic, or anything is in doubt.
const BUSY_ROUND: Duration = Duration::from_millis(50);
/// That at any other time.
const IDLE_ROUND: Duration = Duration::from_millis(1000);
/// A connection that waits, and has heard nothing for this long, has the paths probed.
const UNANSWERED: Duration = Duration::from_millis(40);
/// An address that has never answered is called so often in a row. It is only the peer's word that
/// the address is its own.
const FIRST_CALLS: u64 = 8;
/// After those it is called once in this time. So is a peer that is gone, if nothing waits for it.
const CALL_INTERVAL: Duration = Duration::from_millis(5000);
/// A peer counts as gone once no path has been up for this long.
const GONE: Duration = Duration::from_millis(30_000);
/// The table outlasts the last setting at either end by this much, for the peer to hear of that.
const LINGER: Duration = Duration::from_millis(2000);

/// One path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Entry {
    path: Path,
    health: Health,
    /// The connections that are on it.
    load: u32,
    /// Those that the present round has found so far. An attempt may begin in mid-count.
    counted: u32,
}

/// What the peer has told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct Told {
    credentials: Credentials,
    version: u64,
    group: Group,
}

/// What a round has found among the connections.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Census {
    /// Some connection is up, or waits to be.
    is_used: bool,
    /// One waits for the peer.
    is_waiting: bool,
    /// It has heard nothing for a while.
    is_unanswered: bool,
    /// Those that are connecting, or have been told to in this round.
    moving: u32,
}

/// The paths to one peer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Table {
    /// The path that the connections' keys name.
    first: Path,
    /// From the best to the worst, which begins with `first`.
    entries: [Option<Entry>; MAX_PATHS],
    /// For each place in that, when its calls to unproven addresses will have been earned back. It
    /// does not move with the paths, so a new offer buys no calls.
    calls: [Instant; MAX_PATHS],
    own: Group,
    /// It counts up whenever that changes.
    version: u64,
    credentials: Credentials,
    peer: Option<Told>,
    /// That of this end's last request.
    epoch: u32,
    census: Census,
    /// When a path was last seen to be up.
    alive: Instant,
    /// When either end was last seen to have anything set.
    wanted: Instant,
}

impl Table {
    /// A table with only the `first` path.
    pub(crate) fn new(now: Instant, first: Path, credentials: Credentials) -> Self {
        let mut this = Self {
            first,
            entries: [None; MAX_PATHS],
            calls: [Instant::default(); MAX_PATHS],
            own: Group::alone(first.local),
            version: 0,
            credentials,
            peer: None,
            epoch: 0,
            census: Census::default(),
            alive: now,
            wanted: now,
        };
        this.pair(now);
        this
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> + Clone {
        self.entries.iter().flatten()
    }

    fn entry(&self, path: Path) -> Option<&Entry> {
        self.entries().find(|entry| entry.path == path)
    }

    fn entry_mut(&mut self, path: Path) -> Option<&mut Entry> {
        let mut entries = self.entries.iter_mut().flatten();
        entries.find(|entry| entry.path == path)
    }

    /// The path that has this `place`, from the best to the worst, and its record.
    pub(crate) fn get(&self, place: usize) -> Option<(Path, Health)> {
        let entry = self.entries.get(place)?.as_ref()?;
        Some((entry.path, entry.health))
    }

    /// How `path` fares, if it is one.
    pub(crate) fn state(&self, path: Path) -> Option<State> {
        Some(self.entry(path)?.health.state())
    }

    /// Whether the local address of `path` is there, on an interface that is up.
    pub(crate) fn has_address(&self, path: Path) -> bool {
        self.own.find(path.local).is_some_and(|own| own.is_up)
    }

    /// Whether anything is set for this end's address.
    pub(crate) fn is_set(&self) -> bool {
        self.own.is_set()
    }

    /// Whether the peer is known to be there, with the credentials that it has told.
    fn is_alive(&self) -> bool {
        self.peer.is_some()
            && self
                .entries()
                .any(|entry| entry.health.state() != State::Down)
    }

    /// Works out the paths again. Those that stay keep their records.
    fn pair(&mut self, now: Instant) {
        let peer = self
            .peer
            .map_or(Group::alone(self.first.peer), |peer| peer.group);
        let mut paths = self.own.paths(&peer, self.first);
        self.entries = core::array::from_fn(|_| {
            let path = paths.next()?;
            Some(self.entry(path).copied().unwrap_or(Entry {
                path,
                health: Health::new(now),
                load: 0,
                counted: 0,
            }))
        });
    }

    /// Has every path probed without delay.
    pub(crate) fn hasten(&mut self) {
        let entries = self.entries.iter_mut().flatten();
        entries.for_each(|entry| entry.health.hasten());
    }

    /// Sets this end's addresses. `None` stands for the first alone.
    pub(crate) fn set_group(&mut self, now: Instant, group: Option<Group>) {
        let group = group.unwrap_or(Group::alone(self.first.local));
        if core::mem::replace(&mut self.own, group) != group {
            self.version += 1;
            self.pair(now);
            self.hasten();
        }
    }

    /// What a probe says. The secret goes only on a link that `is_plain`, where it is still needed.
    pub(crate) fn offer(&self, is_plain: bool) -> Offer {
        Offer {
            token: self.credentials.token,
            secret: is_plain.then_some(self.credentials.secret),
            version: self.version,
            group: self.own,
        }
    }

    /// Takes in what a probe of the peer's has said, unless a later one has come by another path.
    pub(crate) fn offered(&mut self, now: Instant, offer: &Offer) {
        let known = self
            .peer
            .filter(|peer| peer.credentials.token == offer.token);
        let secret = known.map(|peer| peer.credentials.secret).or(offer.secret);
        let is_new = known.is_none_or(|peer| offer.version > peer.version);
        let is_its_own = offer.group.first() == self.first.peer;
        let Some(secret) = secret.filter(|_| is_new && is_its_own) else {
            return;
        };
        self.peer = Some(Told {
            credentials: Credentials {
                token: offer.token,
                secret,
            },
            version: offer.version,
            group: offer.group,
        });
        self.pair(now);
    }

    /// The monitor of `path` has had its probe acknowledged.
    pub(crate) fn answered(&mut self, now: Instant, path: Path) {
        if let Some(entry) = self.entry_mut(path) {
            entry.health.answer(now);
        }
    }

    /// Its attempt or its link has failed.
    pub(crate) fn lost(&mut self, now: Instant, path: Path) {
        if let Some(entry) = self.entry_mut(path) {
            entry.health.lose(now);
        }
    }

    /// A connection has failed on `path`, in a way that the path may be to blame for.
    pub(crate) fn suspect(&mut self, now: Instant, path: Path) {
        if let Some(entry) = self.entry_mut(path) {
            entry.health.suspect(now);
        }
    }

    /// Begins a round.
    pub(crate) fn begin_round(&mut self) {
        self.census = Census::default();
        let entries = self.entries.iter_mut().flatten();
        entries.for_each(|entry| entry.counted = 0);
    }

    /// Counts a connection in.
    pub(crate) fn count(&mut self, survey: &Survey) {
        let (census, is_down) = (&mut self.census, survey.phase == Phase::Down);
        census.is_used |= !is_down || survey.is_waiting;
        census.is_waiting |= survey.is_waiting;
        census.is_unanswered |= survey.is_waiting && survey.quiet >= UNANSWERED;
        // A move takes several rounds, which would send others after it if it counted where it is.
        let is_planned = survey.target.is_some();
        census.moving += u32::from(!is_down && (is_planned || survey.phase != Phase::Up));
        if let Some(entry) = self.entry_mut(survey.target.unwrap_or(survey.path)) {
            let is_due = is_planned || (survey.is_waiting && survey.has_had_link);
            entry.counted += u32::from(!is_down || is_due);
        }
    }

    /// Ends the count, and suspects the paths that are silent.
    pub(crate) fn review(&mut self, now: Instant) {
        let newest = self
            .entries()
            .filter_map(|entry| entry.health.last_answered())
            .max();
        for entry in self.entries.iter_mut().flatten() {
            entry.load = entry.counted;
            if newest.is_some_and(|answered| entry.health.is_silent(answered)) {
                entry.health.suspect(now);
            }
        }
        if self.is_alive() {
            self.alive = now;
        }
        if self.own.is_set() || self.peer.is_some_and(|peer| peer.group.is_set()) {
            self.wanted = now;
        }
    }

    /// Whether the link of the monitor of `path` has to be given up, for want of an answer.
    pub(crate) fn is_dead(&self, now: Instant, path: Path) -> bool {
        self.entry(path)
            .is_some_and(|entry| entry.health.is_dead(now))
    }

    /// Whether any path may have failed without a sign.
    fn is_in_doubt(&self, now: Instant) -> bool {
        self.census.is_unanswered || self.entries().any(|entry| entry.health.is_late(now))
    }

    /// Whether a probe is to be queued on the monitor of `path`, which counts as done if so. Unless
    /// that `is_open`, it makes one attempt for the probe. Only an end with a setting does that,
    /// or on the first path one that has had a setting, since the peer has to hear that it is gone.
    pub(crate) fn probe(&mut self, now: Instant, path: Path, is_open: bool) -> bool {
        let has_reason = self.own.is_set() || (self.version > 0 && path == self.first);
        let may_call = has_reason && self.has_address(path);
        let (in_doubt, is_alive, census) = (self.is_in_doubt(now), self.is_alive(), self.census);
        let is_gone = now >= self.alive + GONE && !census.is_waiting;
        let mut places = self.entries.iter_mut().flatten().zip(&mut self.calls);
        let Some((Entry { health, .. }, calls)) = places.find(|(entry, _)| entry.path == path)
        else {
            return false;
        };
        let is_due = if is_open {
            health.is_due(now, in_doubt)
        } else if health.is_proven() {
            may_call
                && health.may_ask(
                    now,
                    if is_gone {
                        CALL_INTERVAL
                    } else {
                        Duration::ZERO
                    },
                )
        } else {
            let credit = Duration::from_millis((FIRST_CALLS - 1) * CALL_INTERVAL.as_millis());
            let is_due = may_call
                && (is_alive || census.is_used)
                && health.may_ask(now, Duration::ZERO)
                && *calls <= now + credit;
            if is_due {
                *calls = now.max(*calls) + CALL_INTERVAL;
            }
            is_due
        };
        if is_due {
            health.ask(now);
        }
        is_due
    }

    /// That probe could not be queued.
    pub(crate) fn unsent(&mut self, path: Path) {
        if let Some(entry) = self.entry_mut(path) {
            entry.health.retract();
        }
    }

    /// The time until the next round. Some link `is_busy` if it has had traffic of late.
    pub(crate) fn next_round(&self, is_busy: bool) -> Duration {
        let is_asking =
            |entry: &Entry| entry.health.awaits_answer() || entry.health.state() == State::Suspect;
        match is_busy
            || ((self.census.moving > 0 || self.census.is_waiting) && self.is_alive())
            || self.entries().any(is_asking)
        {
            true => BUSY_ROUND,
            false => IDLE_ROUND,
        }
    }

    /// Whether neither end has had anything set for a while, so that the table can go.
    pub(crate) fn is_unwanted(&self, now: Instant) -> bool {
        now >= self.wanted + LINGER
    }
}
