// SPDX-License-Identifier: GPL-2.0

//! The work that probes the paths to a peer, and moves its connections among them.
//!
//! Context: process, with no spinlock held; it sleeps.

use super::{
    super::{
        worker::MEMORY_RETRY,
        Connection, //
    },
    monitor::probe,
    Directory,
    Monitor,
    Paths, //
};
use crate::{
    proto::path::{
        Path,
        Table, //
    },
    sys::work::WorkItem,
    time,
    transport::Cause, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};

impl WorkItem for Paths {
    fn run(this: &Arc<Self>) {
        let Some(directory) = this.host.directory() else {
            return;
        };
        if !this.is_closed() {
            match round(this, directory) {
                Ok(delay) => this.work.run_after(delay),
                Err(_) => this.work.run_after(MEMORY_RETRY),
            }
        }
        if this.is_closed() {
            end(this, directory);
        }
    }
}

/// Calls `visit` for each connection that has these `paths`, or ought to.
fn for_each(paths: &Paths, mut visit: impl FnMut(&Connection)) {
    paths.host.for_each_beside(&paths.first.key(0), &mut visit);
}

/// Makes one round, and returns the time until the next.
fn round(paths: &Arc<Paths>, directory: &Directory) -> Result<kernel::time::Delta> {
    let group = directory.group(paths.first.local);
    paths.with(None, |table| {
        table.set_group(time::now(), group);
        table.begin_round();
    });
    let (mut result, mut is_used, mut is_busy) = (Ok(()), false, false);
    for_each(paths, |connection| {
        result = result.and(connection.place(paths, false));
        is_used = true;
        is_busy |= connection.lock().be_counted();
    });
    paths.with(Some(Cause::PathSilent), |table| table.review(time::now()));
    for_each(paths, |connection| connection.lock().follow_advice());

    end_monitors(paths, |table, path| table.state(path).is_none());
    let has_news = mem::take(&mut paths.shared.lock().has_news);
    for (path, _) in (0..).map_while(|place| paths.get(place)) {
        result = result.and(tend(paths, path, has_news));
    }
    let mut shared = paths.shared.lock();
    shared.is_closed |= !is_used || shared.table.is_unwanted(time::now());
    result.map(|()| time::delta(shared.table.next_round(is_busy)))
}

/// Gives up the link of the monitor of `path` if that is dead, and has it probe if that is due.
fn tend(paths: &Arc<Paths>, path: Path, has_news: bool) -> Result {
    let monitor = Paths::monitor(paths, path)?;
    let failure = paths.with(None, |table| match table.has_address(path) {
        true => table
            .is_dead(time::now(), path)
            .then_some(Cause::PathSilent),
        false => Some(Cause::AddressDown),
    });
    match failure {
        Some(cause) => monitor.lock().fail(cause),
        None if has_news => monitor.port_came_up(),
        None => {}
    }
    // A probe would be discarded, and count as a call. Another round follows the end.
    if monitor.lock().has_failed() {
        return Ok(());
    }
    let (is_open, is_plain) = monitor.lock().monitor_state();
    let is_due = |table: &mut Table| table.probe(time::now(), path, is_open);
    let Some(offer) = paths.with(None, |table| is_due(table).then(|| table.offer(is_plain))) else {
        return Ok(());
    };
    let sent = probe(&offer).and_then(|probe| monitor.send_probe(probe));
    sent.inspect_err(|_| paths.with(None, |table| table.unsent(path)))
}

/// Ends the monitors whose path `is_over`, all at once.
fn end_monitors(paths: &Paths, is_over: impl Fn(&Table, Path) -> bool) {
    let mut shared = paths.shared.lock();
    let shared_mut = &mut *shared;
    let over = shared_mut.monitors.each_mut().map(|slot| {
        let monitor = slot.take_if(|monitor| is_over(&shared_mut.table, monitor.path));
        monitor.map(|Monitor { connection, .. }| connection)
    });
    drop(shared);
    over.iter().flatten().for_each(|monitor| monitor.close());
    over.iter().flatten().for_each(|monitor| monitor.stop());
}

/// Lets go of the connections and the monitors, and leaves the directory. It can be done again.
fn end(paths: &Arc<Paths>, directory: &Directory) {
    for_each(paths, |connection| connection.unplace(paths));
    end_monitors(paths, |_, _| true);
    if directory.remove(paths) {
        // Alternates may have been set while these were closing.
        for_each(paths, |connection| {
            if connection.is_up() {
                directory.consider(connection);
            }
        });
    }
}
