// SPDX-License-Identifier: GPL-2.0

//! The owner of a connection: the one task that starts and ends its links.
//!
//! Callbacks and senders leave [`Mail`] and schedule it. It runs in process context, and may block
//! without holding up any other connection.

use super::{
    adapters::{
        Adapters,
        Lease,
        Tenant, //
    },
    cause::Cause,
    connection::{
        Body,
        Connection,
        Released,
        State, //
    },
    endpoint::Endpoint,
    local::{
        new_map,
        socket_address, //
    },
    stats::Counter,
    tuning,
    Status, //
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
        outbox::Message,
        wire::{
            handshake::{
                self,
                Hello, //
            },
            native::FRAME_SIZE, //
        },
        Envelope,
        Mode, //
    },
    sys::{
        self,
        bytes::Appender,
        clock,
        job::Run,
        rdma::{
            cm::{
                Event,
                Handler,
                Id, //
            },
            device::DeviceId,
            listener::Request,
            queue_pair::QueuePair,
            receive::ReceiveBuffer, //
        }, //
    },
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Milliseconds until the next try, when even an allocation that may sleep has failed.
const MEMORY_RETRY: u64 = 10;

/// A request from the peer, and the answer that it is to get.
pub(super) struct Incoming {
    pub(super) request: Request,
    pub(super) reply: Hello,
    pub(super) device: DeviceId,
}

/// A step of the handshake that the connection manager has finished.
#[derive(Clone, Copy)]
enum Progress {
    AddressResolved,
    RouteResolved,
    /// With the peer's reply, if it sent a usable one.
    Established(Option<Hello>),
}

/// What the owner has yet to act on.
#[derive(Default)]
pub(super) struct Mail {
    pub(super) request: Option<Incoming>,
    pub(super) failure: Option<Cause>,
    progress: Option<Progress>,
    /// An allocation has failed under the spinlock.
    starved: bool,
}

impl Mail {
    pub(super) fn ask_for_memory(&mut self, connection: &Connection) {
        if !mem::replace(&mut self.starved, true) {
            connection.job.run_now();
        }
    }
}

/// What the owner holds of an attempt until that becomes an [`Endpoint`].
#[derive(Default)]
pub(super) struct Attempt {
    id: Option<Id<Connection>>,
    qp: Option<QueuePair<Connection>>,
    /// This stays until the link has ended.
    lease: Option<Lease>,
}

impl Handler for Connection {
    fn event(&self, event: Event<'_>) {
        let progress = match event {
            Event::AddressResolved => Progress::AddressResolved,
            Event::RouteResolved => Progress::RouteResolved,
            Event::Established(data) => {
                let reply = Hello::parse(data, self.key.path.peer.ip.is_ipv6());
                Progress::Established(reply.ok().filter(Hello::is_usable_reply))
            }
            Event::Ended(what, status) => {
                return self.fail(&mut self.state.lock(), Cause::Event(what, status));
            }
        };
        self.state.lock().mail.progress = Some(progress);
        self.job.run_now();
    }

    fn completions(&self) {
        self.handle_completions();
    }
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
        let progress = self.this.state.lock().mail.progress.take();
        if let Some(progress) = progress {
            self.advance(progress)?;
        }
        self.note_opening();
        if !self.supply_memory()? {
            self.this.job.run_after(MEMORY_RETRY);
        }
        self.tick()?;
        self.follow_schedule()
    }

    fn follow_schedule(&mut self) -> Result<(), Cause> {
        let (this, now) = (self.this, clock::monotonic_ms());
        let mut state = this.state.lock();
        let is_congested = state.peer_map.as_ref().is_some_and(|map| !map.is_empty());
        let needed = !state.session.outbox.is_empty() || is_congested || state.owes_map;
        let passive = this.key.twin || state.closed;
        let due = match state.lifecycle.phase() {
            Phase::Down if passive => Due::Nothing,
            _ => state.lifecycle.due(now, needed),
        };
        let next_tick = state.next_tick.map(|tick| tick.saturating_sub(now));
        let delay = match due {
            Due::GiveUp => return Err(Cause::HandshakeTimeout),
            Due::Connect => {
                let timeout = begin(&mut state);
                drop(state);
                this.job.run_after(timeout as u64);
                return self
                    .connect(timeout)
                    .map_err(Cause::of("resolve the address"));
            }
            Due::After(delay) => Some(next_tick.map_or(delay, |tick| tick.min(delay))),
            Due::Nothing => next_tick,
        };
        if let Some(delay) = delay {
            this.job.run_after(delay);
        }
        Ok(())
    }

    fn connect(&mut self, timeout: usize) -> Result {
        let path = &self.this.key.path;
        let from = socket_address(&path.local, 0);
        let to = socket_address(&path.peer, handshake::port(path.peer.ip));
        let id = Id::new(&self.this.node.net, self.this.clone())?;
        self.attempt
            .id
            .insert(id)
            .resolve_address(from, to, timeout)
    }

    fn advance(&mut self, progress: Progress) -> Result<(), Cause> {
        let path = &self.this.key.path;
        match progress {
            Progress::AddressResolved => self.attempt.id.as_ref().map_or(Ok(()), |id| {
                let resolving = id.resolve_route(path.tos, tuning::connect_timeout_ms());
                resolving.map_err(Cause::of("resolve the route"))
            }),
            Progress::RouteResolved => self.send_request().map_err(Cause::of("connect")),
            Progress::Established(reply) => {
                if let Some(qp) = self.attempt.qp.take() {
                    let is_usable =
                        |mode: &Mode| *mode == Mode::Native || !qp.device().limits().iwarp;
                    let mode = reply.map(|reply| reply.mode).filter(is_usable);
                    let endpoint = Endpoint::new(qp, mode.ok_or(Cause::BadReply)?, true);
                    self.install(endpoint.map_err(Cause::of("post receives"))?);
                }
                let mut state = self.this.state.lock();
                if let Some(endpoint) = &mut state.endpoint {
                    endpoint.link.established();
                }
                self.this.pump(&mut state);
                Ok(())
            }
        }
    }

    fn queue_pair(
        &mut self,
        id: Id<Connection>,
        device: DeviceId,
    ) -> Result<QueuePair<Connection>> {
        let this = self.this;
        if this.state.lock().peer_map.is_none() {
            let map = new_map()?;
            this.state.lock().peer_map = Some(map);
        }
        let (lease, device) = Adapters::lease(&this.node.fabric.adapters, device, this.clone())?;
        self.attempt.lease = Some(lease);
        QueuePair::new(id, device, tuning::slots())
    }

    fn send_request(&mut self) -> Result {
        let id = self.attempt.id.take().ok_or(EINVAL)?;
        let device = id.device().ok_or(ENODEV)?;
        let qp = self.queue_pair(id, device)?;
        self.this.state.lock().lifecycle.request_sent();
        let path = &self.this.key.path;
        let hello = Hello::request(path).encode();
        self.attempt
            .qp
            .insert(qp)
            .connect(hello.bytes(), path.tos & 0xf)
    }

    fn answer_request(&mut self) -> Result<(), Cause> {
        let (this, path) = (self.this, &self.this.key.path);
        let mut state = this.state.lock();
        let Some(incoming) = state.mail.request.take() else {
            return Ok(());
        };
        let phase = state.lifecycle.phase();
        Counter::ConnectRaced.add((phase == Phase::Connecting).into());
        if state.closed
            || !state
                .lifecycle
                .admits(incoming.reply.mode, path.local.ip < path.peer.ip)
        {
            drop(state);
            return Ok(());
        }
        Counter::ListenClosedStale.add((phase == Phase::Up).into());
        if phase == Phase::Down {
            begin(&mut state);
            drop(state);
        } else {
            this.fail(&mut state, Cause::Replaced);
            drop(state);
            self.end_link(true);
        }
        self.accept(incoming).map_err(Cause::of("accept"))
    }

    /// Completions are not polled before [`Self::install`], so none can find the link missing.
    fn accept(&mut self, incoming: Incoming) -> Result {
        let (id, depths) = incoming.request.adopt(self.this.clone())?;
        let qp = self.queue_pair(id, incoming.device)?;
        let mut endpoint = Endpoint::new(qp, incoming.reply.mode, false)?;
        endpoint
            .qp
            .accept(incoming.reply.encode().bytes(), depths)?;
        self.install(endpoint);
        Ok(())
    }

    fn install(&mut self, mut endpoint: KBox<Endpoint>) {
        let mut state = self.this.state.lock();
        if let Some(local) = &self.this.local {
            endpoint
                .link
                .ports_changed(&local.state.lock().map.occupied());
        }
        state.lifecycle.linked();
        state.endpoint.insert(endpoint).qp.schedule();
        self.this.keep_ticking(&mut state);
    }

    fn note_opening(&mut self) {
        let mut state = self.this.state.lock();
        if state.lifecycle.phase() == Phase::Opening && state.is_live() {
            opened(&mut state);
        }
    }

    /// Allocates what the handler could not. Returns whether that is done.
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
        let Some(endpoint) = state.endpoint.as_mut().filter(|_| is_due) else {
            return Ok(());
        };
        let tick = endpoint.link.tick(&state.session.outbox);
        state.next_tick = (tick != Tick::Rest).then_some(now + TICK);
        if tick == Tick::PeerIsDead {
            Counter::PeerTimeout.count();
            return Err(Cause::PeerTimeout);
        } else if tick == Tick::Probe {
            // Without memory for it, the next tick asks again.
            let _ = state.session.outbox.push(Message {
                wants_ack: true,
                fragile: true,
                ..Message::new(Envelope::default(), Body::default())
            });
        }
        self.this.pump(state);
        Ok(())
    }

    fn end_failed_link(&mut self) {
        if self.this.state.lock().mail.failure.is_some() {
            self.end_link(false);
        }
    }

    /// Drains and frees the attempt or link, and readies the outbox for the next. With `replaced`
    /// the next attempt begins at once, so that the connection is never seen to be down.
    fn end_link(&mut self, replaced: bool) {
        let this = self.this;
        let endpoint = this.state.lock().endpoint.take();
        let remains = endpoint.map(|endpoint| {
            let Endpoint {
                mut qp,
                mut link,
                operations,
                progressed,
                ..
            } = KBox::into_inner(endpoint);
            Counter::Drain.count();
            Counter::DrainUnsignaled.add((link.ring().unsignaled() > 0).into());
            let (retired, flushed) = qp.drain();
            Counter::DrainFailed.add((!flushed).into());
            link.retire(retired);
            (link, operations, qp.failure(), progressed)
        });
        // Once the id is gone, no event of this attempt can follow.
        *self.attempt = Attempt::default();

        let mut state = this.state.lock();
        let was_linked = remains.is_some();
        let mut progressed = false;
        if let Some((link, operations, failure, link_progressed)) = remains {
            progressed = link_progressed;
            if state.lifecycle.phase() == Phase::Opening && link.is_open() {
                count_mode(link.mode());
                state.lifecycle.opened(clock::monotonic_ms());
            }
            let is_congested = this
                .local
                .as_ref()
                .is_some_and(|local| !local.state.lock().map.is_empty());
            state.owes_map |= link.is_open() && (link.owes_updates() || is_congested);
            operations.report_all(&link, &state.session.outbox, failure);
            state.settle();
        }
        let mut released = Released::default();
        state
            .session
            .outbox
            .rewind(|message| released.discard(message, Status::Dropped));
        drop(released);

        let cause = state.mail.failure.take().unwrap_or(Cause::Closed);
        let was_up = state.lifecycle.phase() == Phase::Up;
        let is_news = was_up || (state.lifecycle.failures() == QUIET_FAILURES && !replaced);
        progressed |= matches!(cause, Cause::Reset);
        (state.mail.progress, state.mail.starved, state.next_tick) = (None, false, None);
        state.lifecycle.ended(
            clock::monotonic_ms(),
            progressed,
            tuning::backoff(),
            sys::random() as u32,
        );
        if replaced {
            begin(&mut state);
        }
        drop(state);

        Counter::ConnReset.add(was_linked.into());
        if is_news && !matches!(cause, Cause::Closed) && sys::may_log() {
            let what = if was_up { "dropped" } else { "cannot connect" };
            pr_info!("{}: {what}: {}\n", this.key.path, cause);
        }
    }
}

/// Attempts that fail, as crossed ones do, before one is worth a line in the log.
const QUIET_FAILURES: u32 = 3;

/// Starts an attempt, and returns how long it may take.
fn begin(state: &mut State) -> usize {
    let timeout = tuning::connect_timeout_ms();
    state
        .lifecycle
        .begin(clock::monotonic_ms() + timeout as u64);
    timeout
}

fn opened(state: &mut State) {
    if let Some(endpoint) = &state.endpoint {
        count_mode(endpoint.link.mode());
    }
    state.lifecycle.opened(clock::monotonic_ms());
    state.owes_map = false;
}

fn count_mode(mode: Mode) {
    match mode {
        Mode::Classic => Counter::ConnectClassic.count(),
        Mode::Native => Counter::ConnectNative.count(),
    }
}
