// SPDX-License-Identifier: GPL-2.0

//! The paths to one peer, as [`crate::proto::path`] decides on them.
//!
//! They exist only while either end has alternates set. Each connection between the two first
//! addresses then holds a reference, and so does the monitor of each path.

mod directory;
mod monitor;
mod round;

pub(crate) use directory::Directory;

use super::{
    Connection,
    Host, //
};
use crate::{
    proto::path::{
        Credentials,
        Health,
        Path,
        State,
        Table,
        MAX_PATHS, //
    },
    session::congestion::LocalCongestion,
    stats::Counter,
    sys::{
        self,
        lock::{
            new_bh_lock,
            BhLock, //
        },
        work::DelayedWork, //
    },
    time,
    trace::{
        self,
        Change, //
    },
    transport::Cause, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The monitor of one path.
struct Monitor {
    /// The path.
    path: Path,
    /// What carries its probes.
    connection: Arc<Connection>,
    /// The path's state, as it was last counted and traced.
    state: State,
    /// Why that is not [`State::Up`], if a failure has been seen.
    cause: Option<Cause>,
}

/// What the spinlock of [`Paths`] guards.
struct Shared {
    /// The paths and their records.
    table: Table,
    /// One for each path, but for a moment after those have changed.
    monitors: [Option<Monitor>; MAX_PATHS],
    /// An interface or a device may have come up since the last round.
    has_news: bool,
    /// The next round is the last.
    is_closed: bool,
}

impl Shared {
    /// The monitor of `path`.
    fn monitor(&mut self, path: Path) -> Option<&mut Monitor> {
        let mut all = self.monitors.iter_mut().flatten();
        all.find(|monitor| monitor.path == path)
    }
}

/// The paths to one peer.
///
/// Context: process or bottom half, also under a connection's spinlock, unless a method says more.
#[pin_data]
pub(crate) struct Paths {
    /// The path that the connections' keys name.
    first: Path,
    /// By this the peer's requests name them.
    token: u64,
    /// Their network namespace.
    host: Arc<dyn Host>,
    /// The monitors' congested ports, of which there are none.
    local: Arc<LocalCongestion>,
    /// What the connections, the monitors and the rounds share.
    #[pin]
    shared: BhLock<Shared>,
    /// Makes the rounds.
    #[pin]
    work: DelayedWork<Self>,
}

impl Paths {
    /// Makes those of the connections whose own is `first`. Their work has yet to be started.
    ///
    /// Context: process; it sleeps.
    fn new(host: Arc<dyn Host>, first: Path) -> Result<Arc<Self>> {
        let credentials = Credentials::new(core::array::from_fn(|_| sys::random()));
        let (local, shared) = (
            LocalCongestion::new()?,
            Shared {
                table: Table::new(time::now(), first, credentials),
                monitors: Default::default(),
                has_news: false,
                is_closed: false,
            },
        );
        let this = pin_init!(Self {
            first,
            token: credentials.token,
            host,
            local,
            shared <- new_bh_lock!(shared, c"rds paths"),
            work <- DelayedWork::new(kernel::static_lock_class!()),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// The path that the connections' keys name.
    pub(crate) fn first(&self) -> Path {
        self.first
    }

    /// Has a round made.
    pub(super) fn wake(&self) {
        self.work.run_now();
    }

    /// Has the connections go back to their one path.
    pub(super) fn close(&self) {
        self.shared.lock().is_closed = true;
        self.wake();
    }

    /// Whether that has been done.
    pub(super) fn is_closed(&self) -> bool {
        self.shared.lock().is_closed
    }

    /// Calls `work` with the table. It may have changed the state of paths only for this `cause`.
    pub(super) fn with<R>(&self, cause: Option<Cause>, work: impl FnOnce(&mut Table) -> R) -> R {
        let Shared {
            table, monitors, ..
        } = &mut *self.shared.lock();
        let result = work(table);
        for monitor in monitors.iter_mut().flatten() {
            if let Some(state) = table
                .state(monitor.path)
                .filter(|&state| state != monitor.state)
            {
                self.report(monitor, state, cause);
            }
        }
        result
    }

    /// Counts, traces and logs that the path of `monitor` has entered `state`.
    fn report(&self, monitor: &mut Monitor, state: State, cause: Option<Cause>) {
        let (key, path) = (self.first.key(0), &monitor.path);
        let was_up = core::mem::replace(&mut monitor.state, state) == State::Up;
        let change = match state {
            State::Down => Change::Down,
            State::Suspect => Change::Suspect,
            State::Up => {
                monitor.cause = None;
                return trace::path(&key, path, Change::Up, &"");
            }
        };
        let cause = *monitor
            .cause
            .get_or_insert(cause.unwrap_or(Cause::PathFailed));
        trace::path(&key, path, change, &cause);
        self.host
            .transports()
            .counters()
            .add(Counter::PathFailed, was_up.into());
        if was_up && !matches!(cause, Cause::Closed) && sys::may_log() {
            pr_info!("path {} has failed: {}\n", *path, cause);
        }
    }

    /// The attempt or the link of the monitor of `path` has failed.
    pub(super) fn lost(&self, path: Path, cause: Cause) {
        self.with(Some(cause), |table| table.lost(time::now(), path));
        // The cause that took the path down tells more than those of the attempts since.
        if let Some(monitor) = self.shared.lock().monitor(path) {
            monitor.cause.get_or_insert(cause);
        }
        self.wake();
    }

    /// Why `path` is not up, if that is known.
    pub(super) fn cause(&self, path: Path) -> Option<Cause> {
        let mut shared = self.shared.lock();
        match shared.table.state(path) {
            Some(_) if !shared.table.has_address(path) => Some(Cause::AddressDown),
            _ => shared.monitor(path)?.cause,
        }
    }

    /// The path that has this `place`, from the best to the worst, and its record.
    pub(super) fn get(&self, place: usize) -> Option<(Path, Health)> {
        self.shared.lock().table.get(place)
    }
}
