// SPDX-License-Identifier: GPL-2.0

//! Searches connects: two ends, the connection manager between, and a process that poses as its
//! host's kernel.

use super::explore;
use crate::{
    proto::{
        lifecycle::{Admission, Backoff, Demand, Due, Ending, Lifecycle, Origin, Phase, Reason},
        time::{Duration, Instant},
        Mode, Role,
    },
    rig::key,
    world::Module,
};
use stateright::{Model, Property};
use std::cmp::Ordering;

const BACKOFF: Backoff = Backoff {
    min: Duration::from_millis(1),
    max: Duration::from_millis(1000),
};
const TIMEOUT: Duration = Duration::from_millis(5000);
/// Longer than an attempt is young.
const ROUTE_TIME: Duration = Duration::from_millis(200);
const FAILURE: Ending = Ending {
    reason: Reason::Other,
    progressed: false,
};
const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];

/// Names a request, and the link that comes of it: who asked, and that host's count of requests.
type Attempt = (usize, u32);
/// The request of an impostor.
const FORGED: Attempt = (2, 0);

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Packet {
    Request,
    Reply,
    /// The connecting side's greeting, or on a classic link its ready-to-use.
    Confirm,
    /// The accepting side's greeting.
    Answer,
    /// A frame on a link that is up. It ends the link if the other host no longer has it.
    Probe,
    Rejection,
    /// A disconnect.
    End,
}

#[derive(Clone, Debug, PartialEq, Hash)]
enum Machine {
    Rust { lifecycle: Lifecycle, now: Instant },
    C(Phase),
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct Host {
    module: Module,
    machine: Machine,
    has_messages: bool,
    attempt: Option<Attempt>,
    held: Option<Attempt>,
    requests: u32,
    /// The packets on their way to it.
    incoming: Vec<(Packet, Attempt)>,
    /// Its last link was to this version, or this version has rejected it since.
    has_met_current: bool,
}

impl Host {
    fn new(module: Module) -> Self {
        Self {
            module,
            machine: match module {
                Module::C => Machine::C(Phase::Down),
                Module::Current | Module::Released => Machine::Rust {
                    lifecycle: Lifecycle::new(Role::Active),
                    now: Instant::default(),
                },
            },
            has_messages: true,
            attempt: None,
            held: None,
            requests: 0,
            incoming: Vec::new(),
            has_met_current: false,
        }
    }

    /// Has it remember a link to `peer`, which it has stopped trying to bring back.
    fn remember(&mut self, peer: Module) {
        self.has_messages = false;
        self.connect();
        self.open(peer);
        self.enter(Phase::Down);
        while self.wake() == Due::Connect {
            self.connect();
            self.enter(Phase::Down);
        }
    }

    fn phase(&self) -> Phase {
        match &self.machine {
            Machine::Rust { lifecycle, .. } => lifecycle.phase(),
            Machine::C(phase) => *phase,
        }
    }

    /// The clock stands still between deadlines, so an attempt that could be young would stay so.
    /// This leaves that rule out, and the unit tests have it.
    fn connect(&mut self) {
        match &mut self.machine {
            Machine::C(phase) => *phase = Phase::Resolving,
            Machine::Rust { lifecycle, now } => {
                lifecycle.connect(*now, TIMEOUT);
                *now = *now + ROUTE_TIME;
            }
        }
    }

    fn open(&mut self, peer: Module) {
        self.has_met_current = peer == Module::Current;
        match &mut self.machine {
            Machine::C(phase) => *phase = Phase::Up,
            Machine::Rust { lifecycle, now } => {
                lifecycle.opened(*now, origin(peer));
                // As in `connect`, the link would otherwise stay young.
                *now = *now + ROUTE_TIME;
            }
        }
    }

    fn rejected_by(&mut self, peer: Module) {
        self.has_met_current |= peer == Module::Current;
        match (&mut self.machine, self.module, peer) {
            (Machine::Rust { lifecycle, now }, Module::Current, Module::Current) => {
                let reason = Reason::RejectedByPrivileged;
                lifecycle.ended(*now, Ending { reason, ..FAILURE }, BACKOFF, 0);
            }
            _ => self.enter(Phase::Down),
        }
    }

    fn enter(&mut self, phase: Phase) {
        match &mut self.machine {
            Machine::C(own) => *own = phase,
            Machine::Rust { lifecycle, now } => match phase {
                Phase::Down => lifecycle.ended(*now, FAILURE, BACKOFF, 0),
                Phase::Resolving => lifecycle.accept(*now, TIMEOUT),
                Phase::Connecting => lifecycle.request_sent(*now, true),
                Phase::Opening => lifecycle.linked(),
                Phase::Up => unreachable!(),
            },
        }
    }

    fn due(&self) -> Due {
        let demand = match self.has_messages {
            true => Demand::Pending,
            false => Demand::Idle,
        };
        match &self.machine {
            Machine::C(Phase::Down) => Due::Connect,
            Machine::C(_) => Due::GiveUp,
            Machine::Rust { lifecycle, now } => lifecycle.due(*now, demand),
        }
    }

    fn will_connect(&self) -> bool {
        self.phase() == Phase::Down && self.due() != Due::Nothing
    }

    /// Sleeps until something is due.
    fn wake(&mut self) -> Due {
        if let (Due::After(delay), Machine::Rust { now, .. }) = (self.due(), &mut self.machine) {
            *now = *now + delay;
        }
        self.due()
    }
}

fn origin(sender: Module) -> Origin {
    match sender {
        Module::Current => Origin::Privileged,
        Module::Released | Module::C => Origin::Unproven,
    }
}

/// Host 0 has the lower address.
#[derive(Clone, Debug, PartialEq, Hash)]
struct State {
    hosts: [Host; 2],
    mishaps_left: u32,
    forgeries_left: u32,
    has_crossed: bool,
    /// The host that has accepted an impostor, and its phase then. The search goes no further.
    taken: Option<(usize, Phase)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Retry,
    RouteFound,
    Packet,
    /// A deadline passes with nothing on the way that could meet it.
    Deadline,
    Mishap(Mishap),
    /// A request comes from an ordinary process of the other host.
    Forgery,
}

impl Event {
    /// What is bound to happen once it can.
    const REGULAR: [Self; 4] = [Self::Retry, Self::RouteFound, Self::Packet, Self::Deadline];
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    /// The next packet falls behind all others.
    Delay,
    Loss,
    EarlyTimer,
    /// The host drops what it has, and the peer is not told.
    Failure,
}

impl State {
    fn mode(&self) -> Mode {
        match self.hosts.iter().any(|host| host.module == Module::C) {
            true => Mode::Classic,
            false => Mode::Native,
        }
    }

    fn is_quiet(&self) -> bool {
        self.hosts.iter().all(|host| host.incoming.is_empty())
    }

    fn is_connected(&self) -> bool {
        let [low, high] = &self.hosts;
        low.phase() == Phase::Up && high.phase() == Phase::Up && low.attempt == high.attempt
    }

    /// With an older module, any number of requests can be refused while the other end connects or
    /// is about to. The random delay between attempts is taken to outlast that.
    fn delay_is_over(&self, side: usize) -> bool {
        let (host, peer) = (&self.hosts[side], &self.hosts[1 - side]);
        if host.module == peer.module || host.requests == 0 || host.held.is_some() {
            return true;
        }
        let peer_connects_back = host.module != Module::Current
            && peer.will_connect()
            && (peer.has_met_current || peer.held.is_some());
        self.is_quiet() && matches!(peer.phase(), Phase::Down | Phase::Up) && !peer_connects_back
    }

    fn allows(&self, side: usize, event: Event) -> bool {
        let (host, peer) = (&self.hosts[side], &self.hosts[1 - side]);
        let waits = matches!(host.phase(), Phase::Connecting | Phase::Opening);
        match event {
            Event::Retry => host.will_connect() && self.delay_is_over(side),
            Event::RouteFound => host.phase() == Phase::Resolving,
            Event::Packet => !host.incoming.is_empty(),
            Event::Deadline => {
                let is_awaited = peer.held.is_some() && peer.held == host.attempt;
                waits && self.is_quiet() && peer.phase() != Phase::Resolving && !is_awaited
            }
            Event::Forgery => self.forgeries_left > 0 && host.module == Module::Current,
            Event::Mishap(_) if self.mishaps_left == 0 => false,
            Event::Mishap(Mishap::Delay) => host.incoming.len() > 1,
            Event::Mishap(Mishap::Loss) => !host.incoming.is_empty(),
            Event::Mishap(Mishap::EarlyTimer) => waits || host.will_connect(),
            Event::Mishap(Mishap::Failure) => host.phase() != Phase::Down,
        }
    }

    fn apply(&mut self, side: usize, event: Event) {
        self.mishaps_left -= u32::from(matches!(event, Event::Mishap(_)));
        let host = &mut self.hosts[side];
        match event {
            Event::Retry | Event::Deadline | Event::Mishap(Mishap::EarlyTimer) => {
                match host.wake() {
                    Due::Connect => host.connect(),
                    Due::GiveUp => self.give_up(side),
                    due => panic!("{due:?} is due in phase {:?}", host.phase()),
                }
            }
            Event::RouteFound => {
                host.requests += 1;
                let attempt = (side, host.requests);
                host.attempt = Some(attempt);
                host.enter(Phase::Connecting);
                self.send(side, Packet::Request, attempt);
            }
            Event::Packet => {
                let (packet, attempt) = host.incoming.remove(0);
                self.receive(side, packet, attempt);
            }
            Event::Mishap(Mishap::Delay) => host.incoming.rotate_left(1),
            Event::Mishap(Mishap::Loss) => _ = host.incoming.remove(0),
            Event::Mishap(Mishap::Failure) => {
                host.attempt = None;
                self.give_up(side);
            }
            Event::Forgery => {
                self.forgeries_left -= 1;
                self.requested(side, FORGED);
            }
        }
        if let Some(held) = self.hosts[side].held.take() {
            self.requested(side, held);
        }
        self.has_crossed |= self.hosts.iter().all(|h| h.phase() == Phase::Connecting);
    }

    fn send(&mut self, from: usize, packet: Packet, attempt: Attempt) {
        if attempt != FORGED {
            self.hosts[1 - from].incoming.push((packet, attempt));
        }
    }

    fn give_up(&mut self, side: usize) {
        if let Some(attempt) = self.hosts[side].attempt.take() {
            self.send(side, Packet::End, attempt);
        }
        if self.hosts[side].phase() != Phase::Down {
            self.hosts[side].enter(Phase::Down);
        }
    }

    fn receive(&mut self, side: usize, packet: Packet, attempt: Attempt) {
        let is_native = self.mode() == Mode::Native;
        let peer = self.hosts[1 - side].module;
        let host = &mut self.hosts[side];
        match packet {
            Packet::Request => self.requested(side, attempt),
            Packet::Reply | Packet::Probe if host.attempt != Some(attempt) => {
                self.send(side, Packet::End, attempt)
            }
            _ if host.attempt != Some(attempt) => {}
            Packet::Probe => {}
            Packet::Reply => {
                host.enter(Phase::Opening);
                if !is_native {
                    host.open(peer);
                }
                self.send(side, Packet::Confirm, attempt);
            }
            Packet::Confirm | Packet::Answer => {
                host.open(peer);
                if is_native && packet == Packet::Confirm {
                    self.send(side, Packet::Answer, attempt);
                }
            }
            Packet::Rejection => {
                host.attempt = None;
                host.rejected_by(peer);
            }
            Packet::End => {
                host.attempt = None;
                self.give_up(side);
            }
        }
    }

    fn admission(&mut self, side: usize, attempt: Attempt) -> Admission {
        let origin = match self.hosts[side].module {
            // It takes every request at its word.
            Module::Released => Origin::Privileged,
            _ if attempt == FORGED => Origin::Unproven,
            _ => origin(self.hosts[1 - side].module),
        };
        let (key, mode) = (key(ADDRESSES[side], ADDRESSES[1 - side]), self.mode());
        match &mut self.hosts[side].machine {
            Machine::Rust { lifecycle, now } => {
                lifecycle.request_arrived(*now, &key, mode, origin, Ordering::Equal)
            }
            Machine::C(Phase::Down) => Admission::Accept,
            Machine::C(_) => Admission::Reject,
        }
    }

    fn requested(&mut self, side: usize, attempt: Attempt) {
        let rejected = match self.admission(side, attempt) {
            Admission::Hold => self.hosts[side].held.replace(attempt),
            Admission::Probe => {
                self.send(side, Packet::Probe, self.hosts[side].attempt.unwrap());
                Some(attempt)
            }
            Admission::Reject => {
                // The C module refuses a request while it is up, and drops its link as well.
                if self.hosts[side].machine == Machine::C(Phase::Up) {
                    self.give_up(side);
                }
                Some(attempt)
            }
            Admission::Accept | Admission::Replace => {
                if attempt == FORGED {
                    self.taken = Some((side, self.hosts[side].phase()));
                }
                self.give_up(side);
                self.send(side, Packet::Reply, attempt);
                let host = &mut self.hosts[side];
                host.attempt = Some(attempt);
                host.enter(Phase::Resolving);
                host.enter(Phase::Opening);
                host.held.take()
            }
        };
        if let Some(rejected) = rejected {
            self.send(side, Packet::Rejection, rejected);
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Search {
    modules: [Module; 2],
    /// What a host of this version last had a link to.
    earlier: Option<Module>,
    /// The host that has nothing to send.
    idle: Option<usize>,
    mishaps: u32,
    forgeries: u32,
    max_requests: u32,
}

const FIRST_CONTACT: Search = Search {
    modules: [Module::Current; 2],
    earlier: None,
    idle: None,
    mishaps: 0,
    forgeries: 0,
    max_requests: 1,
};

impl Search {
    fn is_within_bounds(&self, state: &State) -> bool {
        state
            .hosts
            .iter()
            .all(|host| host.requests <= self.max_requests)
    }

    /// A host that is down cannot tell an impostor from an older module. It must have cause to
    /// expect one: an earlier link, or an attempt of its own that has gone wrong.
    fn may_be_taken(&self, state: &State, side: usize, phase: Phase) -> bool {
        let has_cause = self.earlier.is_some()
            || self.modules != [Module::Current; 2]
            || state.mishaps_left < self.mishaps;
        phase != Phase::Up && !state.hosts[side].has_met_current && has_cause
    }

    fn run(self) {
        println!("{self:?}");
        println!("{} states", explore(self));
    }
}

impl Model for Search {
    type State = State;
    type Action = (usize, Event);

    fn init_states(&self) -> Vec<State> {
        let host = |side: usize| {
            let mut host = Host::new(self.modules[side]);
            if let (Module::Current, Some(earlier)) = (host.module, self.earlier) {
                host.remember(earlier);
            }
            host.has_messages = self.idle != Some(side);
            host
        };
        vec![State {
            hosts: [0, 1].map(host),
            mishaps_left: self.mishaps,
            forgeries_left: self.forgeries,
            has_crossed: false,
            taken: None,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Self::Action>) {
        if state.taken.is_some() || !self.is_within_bounds(state) {
            return;
        }
        let mishaps = [
            Mishap::Delay,
            Mishap::Loss,
            Mishap::EarlyTimer,
            Mishap::Failure,
        ];
        let events = Event::REGULAR.into_iter().chain(mishaps.map(Event::Mishap));
        for event in events.chain([Event::Forgery]) {
            actions.extend([(0, event), (1, event)]);
        }
        actions.retain(|&(side, event)| state.allows(side, event));
    }

    fn next_state(&self, state: &State, (side, event): Self::Action) -> Option<State> {
        let mut state = state.clone();
        state.apply(side, event);
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("few requests", |search: &Self, state| {
                search.is_within_bounds(state)
            }),
            // A host that is up alone has messages, whose timeout ends its link.
            Property::always("at rest on one link", |search: &Self, state: &State| {
                let can_move = |side| Event::REGULAR.iter().any(|&e| state.allows(side, e));
                let is_up_alone = search.idle.is_some_and(|idle| {
                    state.hosts[idle].phase() == Phase::Down
                        && state.hosts[1 - idle].phase() == Phase::Up
                });
                can_move(0)
                    || can_move(1)
                    || state.is_connected()
                    || state.taken.is_some()
                    || (is_up_alone && state.mishaps_left < search.mishaps)
            }),
            Property::always("no impostor is accepted", |search: &Self, state: &State| {
                let is_excused = |(side, phase)| search.may_be_taken(state, side, phase);
                state.taken.is_none_or(is_excused)
            }),
            Property::sometimes("connected in the end", |search: &Self, state: &State| {
                let has_crossed = state.has_crossed || search.idle.is_some();
                has_crossed && state.forgeries_left == 0 && state.is_connected()
            }),
        ]
    }
}

/// Runs `search` with an `older` module at either address, and with and without messages for it.
fn with_older(older: Module, search: Search) {
    for current in [0, 1] {
        let mut modules = [older; 2];
        modules[current] = Module::Current;
        for idle in [None, Some(current)] {
            let search = Search {
                modules,
                idle,
                ..search
            };
            search.run();
        }
    }
}

#[test]
fn crossed_connects_settle_in_one_round() {
    FIRST_CONTACT.run();
}

#[test]
fn crossed_connects_with_c_settle_in_one_round() {
    let search = Search {
        earlier: Some(Module::C),
        ..FIRST_CONTACT
    };
    with_older(Module::C, search);
}

#[test]
fn connects_settle_after_mishaps() {
    let search = Search {
        mishaps: 2,
        max_requests: 6,
        ..FIRST_CONTACT
    };
    search.run();
}

#[test]
fn connects_with_older_modules_settle_after_mishaps() {
    for older in [Module::C, Module::Released] {
        let search = Search {
            earlier: Some(older),
            mishaps: 2,
            max_requests: 6,
            ..FIRST_CONTACT
        };
        with_older(older, search);
    }
}

#[test]
fn an_older_module_connects_at_first_contact_and_after_a_downgrade() {
    for older in [Module::C, Module::Released] {
        for earlier in [None, Some(Module::Current)] {
            for (mishaps, max_requests) in [(0, 2), (1, 5)] {
                let search = Search {
                    earlier,
                    mishaps,
                    max_requests,
                    ..FIRST_CONTACT
                };
                with_older(older, search);
            }
        }
    }
}

#[test]
fn an_impostor_takes_no_link_between_nodes_of_this_version() {
    // The last is an upgrade.
    for earlier in [None, Some(Module::Current), Some(Module::C)] {
        for idle in [None, Some(0), Some(1)] {
            for (mishaps, forgeries, max_requests) in [(0, 2, 4), (1, 1, 5)] {
                let search = Search {
                    earlier,
                    idle,
                    mishaps,
                    forgeries,
                    max_requests,
                    ..FIRST_CONTACT
                };
                search.run();
            }
        }
    }
}

#[test]
fn an_impostor_replaces_no_link_to_an_older_module() {
    for older in [Module::C, Module::Released] {
        let search = Search {
            earlier: Some(older),
            forgeries: 2,
            max_requests: 4,
            ..FIRST_CONTACT
        };
        with_older(older, search);
    }
}
