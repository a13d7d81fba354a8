// SPDX-License-Identifier: GPL-2.0

//! Why a connection's last attempts and links ended, for whoever has to find out why it is down.

use crate::{
    proto::{
        lifecycle::Phase,
        notice::Notice, //
    },
    transport::{
        Cause,
        Terse, //
    }, //
};
use kernel::{
    seq_file::SeqFile,
    seq_print,
    time::{
        Instant,
        Monotonic, //
    }, //
};

/// How many endings, and how many losses, are kept.
const KEPT: usize = 4;

/// The end of an attempt or a link.
#[derive(Clone, Copy)]
pub(crate) struct Ending {
    /// When it came.
    pub(crate) time: Instant<Monotonic>,
    /// Its cause, as this node saw it.
    seen: Cause,
    /// What the peer has said of it, if that came first.
    told: Option<Notice>,
    /// How far it had come.
    phase: Phase,
}

impl Ending {
    /// Whether messages had been able to flow.
    fn was_up(&self) -> bool {
        self.phase == Phase::Up
    }

    /// Its first cause, as far as that is known.
    pub(crate) fn cause(&self) -> Cause {
        self.told.map_or(self.seen, Cause::Told)
    }
}

/// What outlasts the last few endings.
#[derive(Clone, Copy, Default)]
pub(crate) struct Totals {
    /// The attempts that this node has begun.
    pub(crate) attempts: u32,
    /// When it began the last.
    pub(crate) attempted: Option<Instant<Monotonic>>,
    /// When the last link came up.
    pub(crate) connected: Option<Instant<Monotonic>>,
    /// The links that were up and have ended.
    pub(crate) drops: u64,
}

/// What has become of a connection's attempts and links. Each is recorded at the time of the call.
#[derive(Default)]
pub(super) struct History {
    /// The last few endings, the latest first. That of the last link stays however many attempts
    /// fail, since it tells how an outage began.
    endings: [Option<Ending>; KEPT],
    /// When the last few links were lost, which leaves out those that ended as planned.
    losses: [Option<Instant<Monotonic>>; KEPT],
    /// The rest.
    totals: Totals,
}

impl History {
    /// This node begins an attempt.
    pub(super) fn attempted(&mut self) {
        self.totals.attempts = self.totals.attempts.saturating_add(1);
        self.totals.attempted = Some(Instant::now());
    }

    /// A link has come up.
    pub(super) fn connected(&mut self) {
        self.totals.connected = Some(Instant::now());
    }

    /// An attempt or a link has ended in `phase`.
    pub(super) fn ended(&mut self, seen: Cause, phase: Phase) {
        let was_up = phase == Phase::Up;
        let ending = Some(Ending {
            time: Instant::now(),
            seen,
            told: None,
            phase,
        });
        let last_drop = self
            .endings
            .iter()
            .position(|one| one.is_some_and(|one| one.was_up()));
        if !was_up && last_drop == Some(KEPT - 1) {
            self.endings.swap(KEPT - 2, KEPT - 1);
        }
        self.endings.rotate_right(1);
        self.endings[0] = ending;
        self.totals.drops += u64::from(was_up);
        if was_up && !seen.is_planned() && !matches!(seen, Cause::Closed) {
            self.losses.rotate_right(1);
            self.losses[0] = ending.map(|ending| ending.time);
        }
    }

    /// Takes in what the peer says of the last drop. Returns whether that is its first cause.
    pub(super) fn explain(&mut self, notice: Notice) -> bool {
        let is_news = |last: &&mut Ending| last.told.is_none() && last.seen.follows_from(notice);
        let last = self.endings.iter_mut().flatten().find(|one| one.was_up());
        let Some(last) = last.filter(is_news) else {
            return false;
        };
        last.told = Some(notice);
        let was_lost = self.losses[0].is_some_and(|time| (time - last.time).is_zero());
        if was_lost && matches!(notice, Notice::Moved | Notice::Closed) {
            self.losses[0] = None;
            self.losses.rotate_left(1);
        }
        true
    }

    /// The end of the last link that was up.
    pub(super) fn last_drop(&self) -> Option<Ending> {
        self.endings
            .iter()
            .flatten()
            .find(|one| one.was_up())
            .copied()
    }

    /// See [`Totals`].
    pub(super) fn totals(&self) -> Totals {
        self.totals
    }

    /// Prints its fields of the debugfs report.
    pub(super) fn report_fields(&self, file: &SeqFile) {
        seq_print!(file, " drops={}", self.totals.drops);
        for (index, time) in self.losses.iter().flatten().enumerate() {
            let before = if index == 0 { " lost_ms=" } else { "," };
            seq_print!(file, "{}{}", before, time.elapsed().as_millis());
        }
    }

    /// Prints two lines of the debugfs report for each ending.
    pub(super) fn report(&self, file: &SeqFile) {
        for ending in self.endings.iter().flatten() {
            seq_print!(
                file,
                "  ended {} ms ago: {}\n    while {}: {}\n",
                ending.time.elapsed().as_millis(),
                Terse(ending.seen),
                ending.phase.name(),
                ending.cause()
            );
        }
    }
}
