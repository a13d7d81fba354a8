// SPDX-License-Identifier: GPL-2.0

//! The threads of a run, and what they share with the thread that times them.

use anyhow::{anyhow, Result};
use std::{
    sync::{
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        Arc, Mutex,
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

pub type Task<S> = Box<dyn FnOnce(&S) -> Result<()> + Send>;

pub fn task<S>(work: impl FnOnce(&S) -> Result<()> + Send + 'static) -> Task<S> {
    Box::new(work)
}

/// Shared by all of a client's tasks.
#[derive(Default)]
pub struct Run {
    stopped: AtomicBool,
    round_trips: Mutex<Vec<(Instant, Duration)>>,
}

impl Run {
    pub fn goes_on(&self) -> bool {
        !self.stopped.load(Relaxed)
    }

    pub fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    pub fn record_reply(&self, asked: Instant) {
        let time = asked.elapsed();
        self.round_trips.lock().unwrap().push((asked, time));
    }

    /// The round trips that began in this period, however late they ended.
    pub fn round_trips(&self, from: Instant, to: Instant) -> Vec<Duration> {
        let all = self.round_trips.lock().unwrap();
        let within = all.iter().filter(|(asked, _)| (from..to).contains(asked));
        within.map(|(_, time)| *time).collect()
    }
}

/// The messages that one of a server's tasks got, on a cache line of their own.
#[derive(Default)]
#[repr(align(128))]
pub struct Meter(AtomicU64);

impl Meter {
    pub fn count(&self) {
        self.0.fetch_add(1, Relaxed);
    }

    pub fn read(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

#[derive(Default)]
pub struct Threads(Vec<JoinHandle<Result<()>>>);

impl Threads {
    pub fn spawn<S: Send + Sync + 'static>(&mut self, task: Task<S>, shared: Arc<S>) -> Result<()> {
        self.0
            .push(thread::Builder::new().spawn(move || task(&shared))?);
        Ok(())
    }

    /// Fails if a task already has. It does not wait.
    pub fn check(&mut self) -> Result<()> {
        let (ended, running) = self.0.drain(..).partition(JoinHandle::is_finished);
        self.0 = running;
        Self(ended).join()
    }

    pub fn join(self) -> Result<()> {
        self.0
            .into_iter()
            .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a task panicked"))?)
    }
}
