// SPDX-License-Identifier: GPL-2.0

//! What a connection does about its paths, under its spinlock, if it has several or is a monitor.

use super::{
    super::paths::Paths,
    Connection,
    Locked,
    State, //
};
use crate::{
    proto::{
        lifecycle::{
            Demand,
            Phase, //
        },
        path::{
            Dial,
            Health,
            Joined,
            Motive,
            Path,
            Placement,
            Survey, //
        },
        time::{
            Duration,
            Instant, //
        },
        wire::join::Purpose, //
    },
    stats::Counter,
    time,
    trace::{
        self,
        Change, //
    },
    transport::{
        Cause,
        Link, //
    }, //
};
use core::{
    cmp::Ordering,
    mem, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// An address that is found to be down this soon after a switch away from it was its cause.
const LATE_NEWS: Duration = Duration::from_millis(1000);

/// A change of a connection's path.
#[derive(Clone, Copy)]
pub(crate) struct Switch {
    /// When the link on the new path opened.
    pub(crate) time: Instant,
    /// The old path.
    pub(crate) from: Path,
    /// The new one.
    pub(crate) to: Path,
    /// Why the link on the old one ended.
    pub(crate) cause: Cause,
}

/// A snapshot of one of a connection's paths.
pub(crate) struct PathInfo {
    /// The path.
    pub(crate) path: Path,
    /// How it fares.
    pub(crate) health: Health,
    /// Why it is not up, if that is known.
    pub(crate) cause: Option<Cause>,
    /// The connection's link is on it, and is live.
    pub(crate) is_active: bool,
}

/// A connection's hold on its paths.
pub(super) struct Placed {
    /// Those that there are.
    paths: Arc<Paths>,
    /// Which of them it is on.
    placement: Placement,
    /// It is the monitor of that one.
    is_monitor: bool,
    /// A frame has come since the last round.
    has_heard: bool,
    /// What goes with the request that is pending, if that is a join.
    offered: Option<Joined>,
    /// The sequence number that was expected when the link opened.
    expected: u64,
    /// Why the last link ended that was open.
    cause: Option<Cause>,
    /// Its last few switches, the latest first.
    switches: [Option<Switch>; 4],
}

impl Placed {
    /// Whether it is a monitor.
    pub(super) fn is_monitor(&self) -> bool {
        self.is_monitor
    }

    /// Its link has traffic again.
    #[cold]
    pub(super) fn wake(&self) {
        self.paths.wake();
    }

    /// Frames have come. They may have acknowledged all that was sent, so that it `is_answered`.
    #[inline(always)]
    pub(super) fn heard(&mut self, is_answered: bool) {
        self.has_heard = true;
        if self.is_monitor {
            self.monitor_heard(is_answered);
        }
    }

    /// Does the rest of that for a monitor.
    #[cold]
    fn monitor_heard(&self, is_answered: bool) {
        if is_answered {
            let path = self.placement.path();
            self.paths
                .with(None, |table| table.answered(time::now(), path));
        }
        self.wake();
    }

    /// The attempt or the link has to end, which is in this `phase`.
    pub(super) fn failed(&mut self, phase: Phase, cause: Cause) {
        let path = self.placement.path();
        if self.is_monitor {
            return self.paths.lost(path, cause);
        } else if cause.blames_path() {
            self.paths
                .with(Some(cause), |table| table.suspect(time::now(), path));
        }
        if phase == Phase::Up {
            self.cause.get_or_insert(cause);
        }
    }

    /// A link can fail, and be replaced, before the news comes that its interface is going down.
    fn explain_switch(&mut self, now: Instant) {
        let is_open = |last: &&mut Switch| now < last.time + LATE_NEWS && !last.cause.is_planned();
        if let Some(last) = self.switches[0].as_mut().filter(is_open) {
            if matches!(self.paths.cause(last.from), Some(Cause::AddressDown)) {
                last.cause = Cause::AddressDown;
            }
        }
    }

    /// Keeps what goes with the request that is being left for the worker.
    pub(super) fn offer(&mut self, joined: Option<Joined>) {
        self.offered = joined;
    }

    /// Takes that.
    pub(super) fn take_offered(&mut self) -> Option<Joined> {
        self.offered.take()
    }

    /// See [`Placement::compare`].
    pub(super) fn compare(&mut self, joined: Option<&Joined>) -> Option<Ordering> {
        self.placement.compare(joined)
    }

    /// The peer's request is being accepted.
    pub(super) fn accept(&mut self, joined: Option<&Joined>) {
        let (now, path) = (
            time::now(),
            joined.map_or(self.paths.first(), |joined| joined.path),
        );
        if let Some(failed) = self.placement.accept(now, path, joined) {
            self.paths.with(Some(Cause::PeerFailedOver), |table| {
                table.suspect(now, failed)
            });
        }
        // To this end it would only look as if the peer had hung up.
        let has_own = self
            .cause
            .is_some_and(|cause| cause.blames_path() || cause.is_planned());
        match joined.map(|joined| joined.reply.purpose) {
            Some(Purpose::Failover) if !has_own => self.cause = Some(Cause::PeerFailedOver),
            Some(Purpose::Planned) if !has_own => self.cause = Some(Cause::PeerMoved),
            _ => {}
        }
    }
}

impl State {
    /// Whether the link has completed a message in either direction.
    fn is_fruitful(&self, placed: &Placed) -> bool {
        self.progressed || self.session.receive_sequence().expected() != placed.expected
    }

    /// Describes the connection, if it has paths.
    fn survey(&self, now: Instant) -> Option<Survey> {
        let (placed, phase) = (self.placed.as_ref()?, self.lifecycle.phase());
        let is_waiting = match phase {
            Phase::Up => !self.session.outbox().is_empty(),
            _ => self.session.demand() == Demand::Pending,
        };
        Some(
            placed
                .placement
                .survey(now, phase, is_waiting, self.is_fruitful(placed)),
        )
    }
}

impl Connection {
    /// Gives it these `paths`, unless it has them. A monitor has the one that its key names.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn place(&self, paths: &Arc<Paths>, is_monitor: bool) -> Result {
        let has_them = |state: &State| {
            state
                .placed
                .as_ref()
                .is_some_and(|placed| Arc::ptr_eq(&placed.paths, paths))
        };
        if has_them(&self.lock().state) {
            return Ok(());
        }
        let (room, mut locked) = (KBox::new_uninit(GFP_KERNEL)?, self.lock());
        let state = &mut *locked.state;
        // Those that are closed let go of each connection once, and may have done so.
        if state.placed.is_some() || paths.is_closed() {
            return has_them(state).then_some(()).ok_or(EAGAIN);
        }
        let placed = Placed {
            paths: paths.clone(),
            placement: Placement::new(time::now(), Path::of(&self.key), state.lifecycle.phase()),
            is_monitor,
            has_heard: false,
            offered: None,
            expected: state.session.receive_sequence().expected(),
            cause: None,
            switches: [None; 4],
        };
        state.placed = Some(KBox::write(room, placed));
        Ok(())
    }

    /// Undoes that. A link on any but the first path ends.
    pub(in crate::connection) fn unplace(&self, paths: &Arc<Paths>) {
        let mut locked = self.lock();
        let placed = locked
            .state
            .placed
            .take_if(|placed| Arc::ptr_eq(&placed.paths, paths));
        if placed.is_some_and(|placed| placed.placement.path() != paths.first()) {
            locked.fail(Cause::PathWithdrawn);
        }
    }

    /// Gives it the paths to its peer, if there are any. Without memory it goes without for now.
    ///
    /// Context: process; it sleeps.
    pub(in crate::connection) fn find_paths(&self) {
        if let Some(paths) = self
            .host
            .directory()
            .and_then(|directory| directory.paths(&self.key))
        {
            let _ = self.place(&paths, false);
        }
    }

    /// Precedes a message with an RDMA operation. From the first on, the connection keeps to its
    /// first path for as long as that is steady, since the peer's cookies are valid there as they are.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn expect_operations(&self) {
        let mut locked = self.lock();
        if locked.state.placed.is_none() && locked.phase() == Phase::Down {
            drop(locked);
            self.find_paths();
            locked = self.lock();
        }
        let is_down = locked.phase() == Phase::Down;
        let Some(Placed {
            paths, placement, ..
        }) = locked.state.placed.as_deref_mut()
        else {
            return;
        };
        let first = placement
            .pin()
            .then(|| paths.with(None, |table| table.first_if_steady(time::now())));
        if let Some(first) = first
            .flatten()
            .filter(|&first| is_down || first != placement.path())
        {
            placement.plan(first);
            locked.fail(Cause::BetterPath);
        }
    }

    /// Calls `visit`, under the spinlock, for each of its paths, if it has been given any.
    pub(crate) fn for_each_path(&self, mut visit: impl FnMut(&PathInfo)) {
        let locked = self.lock();
        let Some(Placed {
            paths, placement, ..
        }) = locked.state.placed.as_deref()
        else {
            return;
        };
        for (path, health) in (0..).map_while(|place| paths.get(place)) {
            visit(&PathInfo {
                path,
                health,
                cause: paths.cause(path),
                is_active: locked.is_up() && placement.path() == path,
            });
        }
    }

    /// Calls `visit`, under the spinlock, for each of its last switches, the latest first.
    pub(crate) fn for_each_switch(&self, visit: impl FnMut(&Switch)) {
        if let Some(placed) = &self.lock().state.placed {
            placed.switches.iter().flatten().for_each(visit);
        }
    }
}

impl Locked<'_> {
    /// Whether the peer of its last link knows how to use several paths.
    pub(in crate::connection) fn peer_has_paths(&self) -> bool {
        self.state.peer_has_paths
    }

    /// Whether it has several paths, or is the monitor of one.
    pub(in crate::connection) fn has_paths(&self) -> bool {
        self.state.placed.is_some()
    }

    /// Whether it is a monitor.
    pub(in crate::connection) fn is_monitor(&self) -> bool {
        self.state.placed.as_deref().is_some_and(Placed::is_monitor)
    }

    /// Whether a monitor's link is open, and whether it came without a proof.
    pub(in crate::connection) fn monitor_state(&self) -> (bool, bool) {
        let is_plain = |placed: &Placed| {
            placed.placement.is_plain() && placed.placement.path() == placed.paths.first()
        };
        (
            self.is_up(),
            self.state.placed.as_deref().is_some_and(is_plain),
        )
    }

    /// Chooses the path of the attempt that has begun, which follows so many `failures`.
    pub(in crate::connection) fn dial(&mut self, failures: u32) -> Option<Dial> {
        let Placed {
            paths,
            placement,
            is_monitor,
            ..
        } = self.state.placed.as_deref_mut()?;
        let tos = self.connection.key.tos;
        paths.wake();
        Some(paths.with(None, |table| match is_monitor {
            true => table.dial_monitor(placement),
            false => table.dial(time::now(), placement, tos, failures),
        }))
    }

    /// Records that the link is open, and any switch that this completes.
    pub(super) fn placed_opened(&mut self, now: Instant) {
        let State {
            placed: Some(placed),
            session,
            peer_has_paths,
            ..
        } = &mut *self.state
        else {
            return;
        };
        placed.expected = session.receive_sequence().expected();
        let (cause, to) = (placed.cause.take(), placed.placement.path());
        if let Some(from) = placed.placement.opened(now) {
            let cause = match (cause, placed.paths.cause(from)) {
                (Some(cause), _) if cause.is_planned() => cause,
                (_, Some(Cause::AddressDown)) => Cause::AddressDown,
                (Some(Cause::PathFailed) | None, of_path) => of_path.unwrap_or(Cause::PathFailed),
                (Some(cause), _) => cause,
            };
            placed.switches.rotate_right(1);
            placed.switches[0] = Some(Switch {
                time: now,
                from,
                to,
                cause,
            });
            self.connection.counters.count(match cause.is_planned() {
                true => Counter::PathMoved,
                false => Counter::PathFailover,
            });
            trace::path(&self.connection.key, &to, Change::Switch, &cause);
        }
        // The peer has gone back to an older module, or has forgotten what only it had set.
        let is_set = placed.paths.with(None, |table| table.is_set());
        if !*peer_has_paths || (placed.placement.has_fallen_back() && !is_set) {
            placed.paths.close();
        }
        placed.wake();
    }

    /// Records that the attempt or the link has ended for this `cause`. The phase is still its own.
    pub(super) fn placed_ended(&mut self, cause: Cause) {
        let state = &mut *self.state;
        let is_fruitful = state
            .placed
            .as_deref()
            .is_some_and(|placed| state.is_fruitful(placed));
        if let Some(placed) = &mut state.placed {
            placed
                .placement
                .ended(state.lifecycle.phase(), cause.is_refusal(), is_fruitful);
            match placed.is_monitor {
                // Any probe that was queued since the failure has just been discarded.
                true => placed.paths.lost(placed.placement.path(), cause),
                false => placed.wake(),
            }
        }
    }

    /// Has a round count it in. Returns whether its link has had traffic of late.
    pub(in crate::connection) fn be_counted(&mut self) -> bool {
        let (state, now) = (&mut *self.state, time::now());
        if let Some(placed) = state.placed.as_deref_mut() {
            let activity = state
                .link
                .as_mut()
                .map(Link::take_activity)
                .unwrap_or_default();
            placed
                .placement
                .note(now, mem::take(&mut placed.has_heard), activity);
            placed.explain_switch(now);
        }
        if let Some((placed, survey)) = state.placed.as_ref().zip(state.survey(now)) {
            placed.paths.with(None, |table| table.count(&survey));
        }
        state.ticking_since.is_some()
    }

    /// Leaves its path, if it has to.
    pub(in crate::connection) fn follow_advice(&mut self) {
        let (now, has_failed, state) = (time::now(), self.has_failed(), &mut *self.state);
        let survey = state.survey(now).filter(|_| !has_failed);
        let Some((placed, survey)) = state.placed.as_mut().zip(survey) else {
            return;
        };
        let Some(motive) = placed.paths.with(None, |table| table.advise(now, &survey)) else {
            return;
        };
        if let Motive::Return(to) | Motive::Spreading(to) = motive {
            placed.placement.plan(to);
        }
        if state.lifecycle.phase() == Phase::Down {
            state.lifecycle.path_came_up(now);
            return self.connection.work.run_now();
        }
        self.fail(match motive {
            Motive::Failure => Cause::PathFailed,
            Motive::Withdrawal => Cause::PathWithdrawn,
            Motive::Return(_) => Cause::BetterPath,
            Motive::Spreading(_) => Cause::Spreading,
        });
    }
}
