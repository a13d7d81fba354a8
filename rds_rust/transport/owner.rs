// SPDX-License-Identifier: GPL-2.0

//! The owner of a connection: the one task that starts and ends its links.
//!
//! Callbacks and senders leave [`Mail`] and schedule it. It runs in process context, and may block
//! without holding up any other connection.

mod handshake;
mod teardown;

use super::{
    adapters::{
        Lease,
        Tenant, //
    },
    cause::Cause,
    connection::{
        Connection,
        State, //
    },
    stats::Counter,
    trace::trace, //
};
use crate::{
    proto::{
        lifecycle::{
            Due,
            Phase, //
        },
        link::{
            Tick,
            TICK, //
        },
        wire::native::FRAME_SIZE,
        Mode, //
    },
    sys::{
        bytes::Appender,
        clock,
        job::Run,
        rdma::{
            cm::Id,
            queue_pair::QueuePair,
            receive::ReceiveBuffer, //
        }, //
    },
};
use core::mem;
pub(super) use handshake::Incoming;
use handshake::Progress;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Milliseconds until the next try, when even an allocation that may sleep has failed.
const MEMORY_RETRY: u64 = 10;

/// What the owner has yet to act on.
#[derive(Default)]
pub(super) struct Mail {
    pub(super) request: Option<Incoming>,
    pub(super) failure: Option<Cause>,
    progress: Option<Progress>,
    /// An allocation has failed under the spinlock.
    pub(super) starved: bool,
}

impl Mail {
    pub(super) fn ask_for_memory(&mut self, connection: &Connection) {
        if !mem::replace(&mut self.starved, true) {
            connection.job.run_now();
        }
    }
}

/// What the owner holds of an attempt until that becomes an endpoint.
#[derive(Default)]
pub(super) struct Attempt {
    id: Option<Id<Connection>>,
    qp: Option<QueuePair<Connection>>,
    /// This stays until the link has ended.
    lease: Option<Lease>,
    /// The mode of the last link. A request's queues are sized before the reply tells the next.
    last_mode: Option<Mode>,
}

impl Tenant for Connection {
    fn evict(&self) {
        self.fail(&mut self.state.lock(), Cause::DeviceRemoved);
    }
}

impl Run for Connection {
    fn run(this: &Arc<Self>) {
        let attempt = &mut this.attempt.lock();
        let mut owner = Owner { this, attempt };
        owner.end_failed_link();
        if let Err(cause) = owner.step() {
            this.fail(&mut this.state.lock(), cause);
        } else if cfg!(debug_assertions) {
            owner.check_consistency();
        }
    }
}

struct Owner<'a> {
    this: &'a Arc<Connection>,
    attempt: &'a mut Attempt,
}

impl Owner<'_> {
    fn step(&mut self) -> Result<(), Cause> {
        self.answer_request()?;
        self.advance_handshake()?;
        if !self.supply_memory()? {
            self.this.job.run_after(MEMORY_RETRY);
        }
        self.tick()?;
        self.follow_schedule()
    }

    /// The phase and what is held for it must agree.
    fn check_consistency(&self) {
        let state = self.this.state.lock();
        let held = (
            self.attempt.id.is_some(),
            self.attempt.qp.is_some(),
            state.endpoint.is_some(),
        );
        let phase = state.lifecycle.phase();
        let linked = matches!(phase, Phase::Opening | Phase::Up);
        let expected = (
            phase == Phase::Resolving,
            phase == Phase::Connecting,
            linked,
        );
        crate::sys::check(held == expected);
    }

    fn trace_state(&self, state: &State, cause: Option<Cause>) {
        let link = state.endpoint.as_ref().map(|endpoint| &endpoint.link);
        let (path, lifecycle) = (&self.this.key.path, &state.lifecycle);
        match cause {
            Some(cause) => trace!(
                State,
                path,
                link,
                lifecycle.failures(),
                "{:?}: {}",
                lifecycle.phase(),
                cause
            ),
            None => trace!(
                State,
                path,
                link,
                lifecycle.failures(),
                "{:?}",
                lifecycle.phase()
            ),
        }
    }

    fn follow_schedule(&mut self) -> Result<(), Cause> {
        let (this, now) = (self.this, clock::monotonic_ms());
        let mut state = this.state.lock();
        state
            .lifecycle
            .other_handshake_ended(this.node.last_handshake());
        let needed =
            !state.session.outbox.is_empty() || state.peer_is_congested() || state.owes_map;
        let due = match state.lifecycle.phase() {
            Phase::Down if this.key.twin || state.closed => Due::Nothing,
            _ => state.lifecycle.due(now, needed),
        };
        let next_tick = state.next_tick.map(|tick| tick.saturating_sub(now));
        drop(state);
        let delay = match due {
            Due::GiveUp => return Err(Cause::HandshakeTimeout),
            Due::Connect => {
                self.connect().map_err(Cause::of("resolve the address"))?;
                return self.follow_schedule();
            }
            Due::After(delay) => Some(next_tick.map_or(delay, |tick| tick.min(delay))),
            Due::Nothing => next_tick,
        };
        if let Some(delay) = delay {
            this.job.run_after(delay);
        }
        Ok(())
    }

    /// Allocates what could not be had under the spinlock. Returns whether that is done.
    fn supply_memory(&mut self) -> Result<bool, Cause> {
        let this = self.this;
        if !this.state.lock().mail.starved {
            return Ok(true);
        }
        Counter::RxRefillFromThread.count();
        let flags = GFP_KERNEL | __GFP_NOWARN;
        let Ok(scratch) = Appender::new(FRAME_SIZE, flags) else {
            return Ok(false);
        };
        let mut state = this.state.lock();
        let mut complete = true;
        while let Some(endpoint) = state
            .endpoint
            .as_ref()
            .filter(|e| e.link.receives_wanted() > 0)
        {
            let (device, size) = (endpoint.qp.device().clone(), endpoint.link.receive_size());
            drop(state);
            let buffer = ReceiveBuffer::new(&device, size as u32, flags);
            state = this.state.lock();
            let (Ok(buffer), Some(endpoint)) = (buffer, &mut state.endpoint) else {
                complete = false;
                break;
            };
            endpoint
                .post_receive(buffer)
                .map_err(Cause::of("post a receive"))?;
        }
        if let Some(endpoint) = &mut state.endpoint {
            endpoint.qp.replenish(scratch);
        }
        // The flag stays set meanwhile, so that a send that still fails does not call us at once.
        complete &= this.pump(&mut state);
        state.mail.starved = !complete;
        Ok(complete)
    }

    fn tick(&mut self) -> Result<(), Cause> {
        let now = clock::monotonic_ms();
        let state = &mut *self.this.state.lock();
        let is_due = state.next_tick.is_some_and(|tick| tick <= now);
        let is_blocked = state.peer_is_congested();
        let Some(endpoint) = state.endpoint.as_mut().filter(|_| is_due) else {
            return Ok(());
        };
        let tick = endpoint.link.tick(&state.session.outbox);
        let tick = endpoint.link.watch_congestion(tick, is_blocked);
        state.next_tick = (tick != Tick::Rest).then_some(now + TICK);
        if tick == Tick::PeerIsDead {
            Counter::PeerTimeout.count();
            return Err(Cause::PeerTimeout);
        }
        self.this.pump(state);
        Ok(())
    }
}
