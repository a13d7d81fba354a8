// SPDX-License-Identifier: GPL-2.0

//! Where one connection is among the paths to its peer.

use super::{
    super::{
        lifecycle::Phase,
        time::{
            Duration,
            Instant, //
        },
        wire::join::Purpose, //
    },
    Joined,
    Path, //
};
use core::cmp::Ordering;

/// A link stays on a path that is not up for as long as it has heard the peer this recently.
const QUIET: Duration = Duration::from_millis(160);
/// That doubles, so many times at most, whenever a link is left that has completed no message. Else
/// one that is long for a slow path would be begun again for ever.
const MAX_DOUBLINGS: u32 = 6;
/// A link that works is not moved before it has lasted this long, nor this soon after an operation
/// that could not be repeated.
const SETTLED: Duration = Duration::from_millis(1000);

/// What a link has done since it was last asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Activity {
    /// Either end has begun an RDMA operation.
    pub(crate) has_operation: bool,
    /// One that is or was under way would fail if the link ended: an atomic, or a silent one.
    pub(crate) has_unrepeatable: bool,
}

/// What the choice of path needs to know of a connection.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Survey {
    /// The path of its attempt or link, or of the last.
    pub(super) path: Path,
    /// How far it has come.
    pub(super) phase: Phase,
    /// Where it has been told to move.
    pub(super) target: Option<Path>,
    /// It has had a link. If not, and it is down, it has yet to be given a path.
    pub(super) has_had_link: bool,
    /// It waits for the peer, to acknowledge or to connect.
    pub(super) is_waiting: bool,
    /// For how long it has heard nothing.
    pub(super) quiet: Duration,
    /// That is so long that it does not stay on a path that is not up.
    pub(super) may_leave: bool,
    /// It may be moved though it works.
    pub(super) may_move: bool,
    /// It belongs on the first path.
    pub(super) is_pinned: bool,
}

/// The path of one connection, or of a monitor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Placement {
    /// The path of the present attempt or link, or of the last.
    pub(super) path: Path,
    /// That of the last link that was open.
    pub(super) carried: Option<Path>,
    /// Where a planned move is to end, until a link is open.
    pub(super) target: Option<Path>,
    /// Why this end made the present attempt, if it did.
    pub(super) purpose: Option<Purpose>,
    /// That attempt has no proof.
    pub(super) is_plain: bool,
    /// The last one had, and was refused.
    pub(super) was_refused: bool,
    /// The peer's token and the epoch of its newest request.
    newest: Option<(u64, u32)>,
    /// When the peer was last known to be heard on `path`.
    heard: Instant,
    /// When the link may be moved though it works.
    settled: Instant,
    /// The links in a row that have ended without completing a message.
    fruitless: u32,
    /// It has carried an RDMA operation. Those cost least on the first path.
    is_pinned: bool,
}

impl Placement {
    /// That of a connection which is in this `phase` on its `first` path.
    pub(crate) fn new(now: Instant, first: Path, phase: Phase) -> Self {
        Self {
            path: first,
            carried: (phase == Phase::Up).then_some(first),
            target: None,
            purpose: None,
            is_plain: true,
            was_refused: false,
            newest: None,
            heard: now,
            settled: now + SETTLED,
            fruitless: 0,
            is_pinned: false,
        }
    }

    /// The path of the present attempt or link, or of the last.
    pub(crate) fn path(&self) -> Path {
        self.path
    }

    /// Whether the present attempt or link came without a proof.
    pub(crate) fn is_plain(&self) -> bool {
        self.is_plain
    }

    /// Whether this end has had to do without one, since the peer refused it.
    pub(crate) fn has_fallen_back(&self) -> bool {
        self.is_plain && self.was_refused
    }

    /// Has the next attempts go to `path`, for as long as that is up.
    pub(crate) fn plan(&mut self, path: Path) {
        self.target = Some(path);
    }

    /// Records that it carries RDMA operations. Returns whether that is new.
    pub(crate) fn pin(&mut self) -> bool {
        !core::mem::replace(&mut self.is_pinned, true)
    }

    /// Compares this end's attempt with the peer's request, which is `joined` unless it is plain.
    /// Returns `None` for one that has been overtaken by a later, on whichever path.
    ///
    /// An end that connects again only because its link has gone knows less than one that moves.
    pub(crate) fn compare(&mut self, joined: Option<&Joined>) -> Option<Ordering> {
        if let Some(joined) = joined.filter(|joined| !joined.reply.is_plain()) {
            let (token, epoch) = (joined.peer_token, joined.reply.epoch);
            let is_old = |(last_token, last): (u64, u32)| {
                last_token == token && epoch.wrapping_sub(last) as i32 <= 0
            };
            if self.newest.is_some_and(is_old) {
                return None;
            }
            self.newest = Some((token, epoch));
        }
        let rank = |purpose: Option<Purpose>| purpose.unwrap_or(Purpose::Stay).max(Purpose::Stay);
        Some(rank(self.purpose).cmp(&rank(joined.map(|joined| joined.reply.purpose))))
    }

    /// The peer's request on `path` is being accepted. Returns the path that the peer has found to
    /// have failed, if any.
    pub(crate) fn accept(
        &mut self,
        now: Instant,
        path: Path,
        joined: Option<&Joined>,
    ) -> Option<Path> {
        (self.path, self.purpose, self.target, self.heard) = (path, None, None, now);
        self.is_plain = joined.is_none_or(|joined| joined.reply.is_plain());
        self.was_refused = false;
        let has_fled = joined.is_some_and(|joined| joined.reply.purpose == Purpose::Failover);
        self.carried.filter(|&carried| has_fled && carried != path)
    }

    /// The link is open. Returns the path of the last, if that was another.
    pub(crate) fn opened(&mut self, now: Instant) -> Option<Path> {
        (self.target, self.heard, self.settled) = (None, now, now + SETTLED);
        self.carried
            .replace(self.path)
            .filter(|&last| last != self.path)
    }

    /// The attempt or the link has ended in this `phase`. It `was_refused` by the peer, or else
    /// perhaps `was_fruitful`, by completing a message in either direction.
    pub(crate) fn ended(&mut self, phase: Phase, was_refused: bool, was_fruitful: bool) {
        self.was_refused = was_refused && !self.is_plain;
        self.purpose = None;
        if phase == Phase::Up {
            self.fruitless = if was_fruitful {
                0
            } else {
                self.fruitless.saturating_add(1)
            };
        }
    }

    /// Takes in what the link has done since the last call, and whether it `has_heard` the peer.
    pub(crate) fn note(&mut self, now: Instant, has_heard: bool, activity: Activity) {
        self.is_pinned |= activity.has_operation;
        if has_heard {
            self.heard = now;
        }
        if activity.has_unrepeatable {
            self.settled = now + SETTLED;
        }
    }

    /// Describes a connection in this `phase`. Its link `is_fruitful` as for [`Self::ended`].
    pub(crate) fn survey(
        &self,
        now: Instant,
        phase: Phase,
        is_waiting: bool,
        is_fruitful: bool,
    ) -> Survey {
        let quiet = now.saturating_duration_since(self.heard);
        let doublings = if is_fruitful {
            0
        } else {
            self.fruitless.min(MAX_DOUBLINGS)
        };
        Survey {
            path: self.path,
            phase,
            target: self.target,
            has_had_link: self.carried.is_some(),
            is_waiting,
            quiet,
            may_leave: match phase {
                Phase::Up => quiet.as_millis() >= QUIET.as_millis() << doublings,
                // The peer may be the first to know that the path works.
                _ => self.purpose.is_some() || quiet >= QUIET,
            },
            may_move: self.target.is_none() && phase == Phase::Up && now >= self.settled,
            is_pinned: self.is_pinned,
        }
    }
}
