// SPDX-License-Identifier: GPL-2.0

//! Which path a connection takes, and when it leaves the one that it has.

use super::{
    super::{
        super::{
            lifecycle::Phase,
            time::{
                Duration,
                Instant, //
            }, //
        },
        Path,
        State,
        Survey, //
    },
    Entry,
    Table, //
};
use core::net::IpAddr;

/// No link that works is moved while so many connections are without one, so that few wait at once.
const MAX_MOVING: u32 = 4;
/// The last resort fails RDMA operations, so the other paths get this long to answer again.
const GRACE: Duration = Duration::from_millis(200);

/// Why a connection is to change its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Motive {
    /// Its own is not up, and another is.
    Failure,
    /// Its own is no longer a path.
    Withdrawal,
    /// It belongs on this one, which is steady.
    Return(Path),
    /// This one has fewer connections.
    Spreading(Path),
}

impl Table {
    /// Whether `entry` is over TCP, for connections that would rather have RDMA.
    fn is_last_resort(&self, entry: &Entry) -> bool {
        entry.path.transport != self.first.transport
    }

    /// The paths that are up, each with its place in the order among equals.
    ///
    /// That order starts at a path which depends on the addresses, so that a node which has one
    /// connection to each of many peers uses all its ports. Neighbours start at the first.
    fn usable(&self) -> impl Iterator<Item = (&Entry, usize)> {
        let low = |ip| match ip {
            IpAddr::V4(ip) => ip.to_bits(),
            IpAddr::V6(ip) => ip.to_bits() as u32,
        };
        let start = low(self.first.local)
            .abs_diff(low(self.first.peer))
            .wrapping_sub(1) as usize;
        let count = self
            .entries()
            .filter(|entry| !self.is_last_resort(entry))
            .count()
            .max(1);
        let ordered = self
            .entries()
            .enumerate()
            .map(move |(place, entry)| match place < count {
                true => (entry, (place + count - start % count) % count),
                false => (entry, place),
            });
        ordered.filter(|(entry, _)| self.is_up(entry.path))
    }

    /// Whether `path` can be used.
    pub(super) fn is_up(&self, path: Path) -> bool {
        self.state(path) == Some(State::Up) && self.has_address(path)
    }

    /// Whether the other paths have had their grace. That is measured by the probes of `resort`,
    /// so that it does not run out while either node is only slow.
    fn is_needed(&self, resort: &Entry) -> bool {
        let mut others = self.entries().filter(|entry| !self.is_last_resort(entry));
        others.all(|entry| Some(entry.health.since() + GRACE) <= resort.health.last_answered())
    }

    /// The path for a connection that has none, if any is up. One that `is_stuck` has failed again
    /// and again on paths that answer, and grants them no grace.
    pub(super) fn best(&self, now: Instant, is_stuck: bool) -> Option<Path> {
        let rank = |&(entry, order): &(&Entry, usize)| {
            (
                self.is_last_resort(entry),
                !entry.health.is_steady(now),
                entry.load,
                order,
            )
        };
        let allowed = self
            .usable()
            .filter(|(entry, _)| !self.is_last_resort(entry) || is_stuck || self.is_needed(entry));
        allowed.min_by_key(rank).map(|(entry, _)| entry.path)
    }

    /// The first path, if a connection that works elsewhere may move to it.
    pub(crate) fn first_if_steady(&self, now: Instant) -> Option<Path> {
        let first = self
            .entry(self.first)
            .filter(|entry| entry.health.is_steady(now));
        first
            .map(|entry| entry.path)
            .filter(|&path| self.is_up(path))
    }

    /// Counts a connection over from one path to another.
    pub(super) fn shift_load(&mut self, from: Option<Path>, to: Path) {
        if let Some(entry) = from.and_then(|from| self.entry_mut(from)) {
            entry.load = entry.load.saturating_sub(1);
        }
        if let Some(entry) = self.entry_mut(to) {
            entry.load += 1;
        }
    }

    /// Why a connection has to end its attempt or link, or its wait for the next, if it has to.
    pub(crate) fn advise(&mut self, now: Instant, survey: &Survey) -> Option<Motive> {
        let path = survey.path;
        if survey.phase == Phase::Down && !survey.is_waiting {
            return None;
        } else if self.entry(path).is_none() {
            return Some(Motive::Withdrawal);
        } else if !self.is_up(path) {
            let may_leave = survey.may_leave || !self.has_address(path);
            return self
                .best(now, false)
                .filter(|_| may_leave)
                .map(|_| Motive::Failure);
        }
        // Only one end plans, since the two may not agree on what is steady.
        let plans = self.first.local < self.first.peer;
        if !plans || !survey.may_move || self.census.moving >= MAX_MOVING {
            return None;
        }
        let motive = self.plan(now, survey)?;
        if let Motive::Return(to) | Motive::Spreading(to) = motive {
            self.shift_load(Some(path), to);
        }
        self.census.moving += 1;
        Some(motive)
    }

    /// Where a connection that works would be better off. Each such move improves the whole, so
    /// they come to an end.
    fn plan(&self, now: Instant, survey: &Survey) -> Option<Motive> {
        if let Some(first) = self.first_if_steady(now).filter(|_| survey.is_pinned) {
            return (first != survey.path).then_some(Motive::Return(first));
        }
        let (own, own_order) = self.usable().find(|(entry, _)| entry.path == survey.path)?;
        let steady = self
            .usable()
            .filter(|(entry, _)| entry.health.is_steady(now));
        let others = steady.filter(|(entry, _)| entry.path != own.path);
        let (other, order) =
            others.min_by_key(|&(entry, order)| (self.is_last_resort(entry), entry.load, order))?;
        match (self.is_last_resort(own), self.is_last_resort(other)) {
            (true, false) => Some(Motive::Return(other.path)),
            (false, true) => None,
            _ if survey.is_pinned => None,
            _ if other.load + 1 < own.load => Some(Motive::Spreading(other.path)),
            _ if other.load + 1 == own.load && order < own_order => {
                Some(Motive::Return(other.path))
            }
            _ => None,
        }
    }
}
