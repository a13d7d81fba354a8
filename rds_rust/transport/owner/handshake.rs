// SPDX-License-Identifier: GPL-2.0

//! From no link to an open one, in either direction.

use super::{
    super::{
        adapters::Adapters,
        cause::Cause,
        connection::{
            Connection,
            State, //
        },
        endpoint::Endpoint,
        local::{
            new_map,
            socket_address, //
        },
        stats::Counter,
        tuning, //
    },
    Owner, //
};
use crate::{
    proto::{
        lifecycle::Phase,
        wire::handshake::{
            self,
            Hello, //
        },
        Mode, //
    },
    sys::{
        clock,
        lend::Loan,
        rdma::{
            cm::{
                Event,
                Handler,
                Id, //
            },
            device::{
                Device,
                DeviceId, //
            },
            listener::Request,
            queue_pair::QueuePair, //
        }, //
    },
};
use kernel::prelude::*;

/// ib_core misses a neighbour's reply that comes before it has queued the lookup, and looks again
/// only when this has passed. A slower neighbour is in the cache for the next attempt.
const ADDRESS_TIMEOUT_MS: usize = 200;

/// A request from the peer, and the answer that it is to get.
pub(in super::super) struct Incoming {
    pub(in super::super) request: Request,
    pub(in super::super) reply: Hello,
    pub(in super::super) device: DeviceId,
}

/// A step of the handshake that the connection manager has finished.
#[derive(Clone, Copy)]
pub(super) enum Progress {
    AddressResolved,
    RouteResolved,
    /// With the peer's reply, if it sent a usable one.
    Established(Option<Hello>),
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

impl Owner<'_> {
    pub(super) fn begin(&self, state: &mut State) {
        let timeout = tuning::connect_timeout_ms() as u64;
        state.lifecycle.begin(clock::monotonic_ms() + timeout);
        self.trace_state(state, None);
    }

    pub(super) fn connect(&mut self) -> Result {
        let (this, path) = (self.this, &self.this.key.path);
        let mut state = this.state.lock();
        self.begin(&mut state);
        state.lifecycle.expect_prompt_answer(clock::monotonic_ms());
        drop(state);
        let from = socket_address(&path.local, 0);
        let to = socket_address(&path.peer, handshake::port(path.peer.ip));
        let id = Id::new(&this.node.net, this.clone())?;
        let device = self.lease(id.bind(from)?)?;
        let id = self.attempt.id.insert(id);
        id.resolve_address(device, to, ADDRESS_TIMEOUT_MS)
    }

    pub(super) fn advance_handshake(&mut self) -> Result<(), Cause> {
        let this = self.this;
        let progress = this.state.lock().mail.progress.take();
        match progress {
            Some(Progress::AddressResolved) => self
                .resolve_route()
                .map_err(Cause::of("resolve the route"))?,
            Some(Progress::RouteResolved) => self.send_request().map_err(Cause::of("connect"))?,
            Some(Progress::Established(reply)) => self.established(reply)?,
            None => {}
        }
        let mut state = this.state.lock();
        let mode = state.endpoint.as_ref().map(|endpoint| endpoint.link.mode());
        if let Some(mode) = mode.filter(|_| state.is_live()) {
            self.opened(&mut state, mode);
        }
        Ok(())
    }

    fn lease(&mut self, device: DeviceId) -> Result<Loan<Device>> {
        let this = self.this;
        let (lease, device) = Adapters::lease(&this.node.fabric.adapters, device, this.clone())?;
        self.attempt.lease = Some(lease);
        Ok(device)
    }

    fn resolve_route(&self) -> Result {
        let id = self.attempt.id.as_ref().ok_or(EINVAL)?;
        id.resolve_route(self.this.key.path.tos, tuning::connect_timeout_ms())
    }

    /// Queue pairs are made in turn. If hundreds shared the CPU, all would be late, and each would
    /// be given up and made again.
    fn queue_pair(
        &self,
        id: Id<Connection>,
        device: Loan<Device>,
        mode: Mode,
    ) -> Result<QueuePair<Connection>> {
        let this = self.this;
        if this.state.lock().peer_map.is_none() {
            let map = new_map()?;
            this.state.lock().peer_map = Some(map);
        }
        let _turn = this.node.setup.lock();
        if this.state.lock().mail.failure.is_some() {
            return Err(ECANCELED);
        }
        QueuePair::new(id, device, tuning::slots(mode))
    }

    fn send_request(&mut self) -> Result {
        let id = self.attempt.id.take().ok_or(EINVAL)?;
        let device = id.lent_device().ok_or(ENODEV)?;
        let qp = self.queue_pair(id, device, self.attempt.last_mode.unwrap_or(Mode::Native))?;
        let mut state = self.this.state.lock();
        state.lifecycle.request_sent();
        // On iWARP, TCP repeats the request.
        if !qp.device().limits().iwarp {
            state.lifecycle.expect_prompt_answer(clock::monotonic_ms());
        }
        self.trace_state(&state, None);
        drop(state);
        let path = &self.this.key.path;
        let qp = self.attempt.qp.insert(qp);
        qp.connect(Hello::request(path).encode().bytes(), path.service_level())
    }

    fn established(&mut self, reply: Option<Hello>) -> Result<(), Cause> {
        if let Some(qp) = self.attempt.qp.take() {
            let iwarp = qp.device().limits().iwarp;
            let reply = reply.filter(|reply| reply.mode == Mode::Native || !iwarp);
            let endpoint = Endpoint::new(
                qp,
                self.this.key.path,
                reply.ok_or(Cause::BadReply)?.mode,
                true,
            );
            self.install(endpoint.map_err(Cause::of("post receives"))?);
        }
        let mut state = self.this.state.lock();
        if let Some(endpoint) = &mut state.endpoint {
            endpoint.link.established();
        }
        self.this.pump(&mut state);
        Ok(())
    }

    pub(super) fn answer_request(&mut self) -> Result<(), Cause> {
        let (this, path) = (self.this, &self.this.key.path);
        let mut state = this.state.lock();
        let Some(incoming) = state.mail.request.take() else {
            return Ok(());
        };
        let (phase, is_lower) = (state.lifecycle.phase(), path.local.ip < path.peer.ip);
        Counter::ConnectRaced.add((phase == Phase::Connecting).into());
        state.lifecycle.request_arrived(clock::monotonic_ms());
        if state.closed || !state.lifecycle.admits(incoming.reply.mode, is_lower) {
            // Rejecting it sleeps.
            drop(state);
            return Ok(());
        }
        Counter::ListenClosedStale.add((phase == Phase::Up).into());
        if phase == Phase::Down {
            self.begin(&mut state);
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
        let device = self.lease(incoming.device)?;
        let qp = self.queue_pair(id, device, incoming.reply.mode)?;
        let mut endpoint = Endpoint::new(qp, self.this.key.path, incoming.reply.mode, false)?;
        endpoint
            .qp
            .accept(incoming.reply.encode().bytes(), depths)?;
        self.install(endpoint);
        Ok(())
    }

    fn install(&mut self, mut endpoint: KBox<Endpoint>) {
        self.attempt.last_mode = Some(endpoint.link.mode());
        let mut state = self.this.state.lock();
        if let Some(local) = &self.this.local {
            let congested = local.state.lock().map.occupied();
            endpoint.link.ports_changed(&congested);
        }
        state.lifecycle.linked();
        state.endpoint.insert(endpoint).qp.schedule();
        self.this.keep_ticking(&mut state);
        self.trace_state(&state, None);
    }

    /// Messages can flow, or could until a moment ago.
    pub(super) fn opened(&self, state: &mut State, mode: Mode) {
        if state.lifecycle.phase() != Phase::Opening {
            return;
        }
        match mode {
            Mode::Classic => Counter::ConnectClassic.count(),
            Mode::Native => Counter::ConnectNative.count(),
        }
        state.lifecycle.opened(clock::monotonic_ms());
        state.owes_map = false;
        self.this.node.note_handshake();
        self.trace_state(state, None);
    }
}
