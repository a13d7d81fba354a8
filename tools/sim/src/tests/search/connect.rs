// SPDX-License-Identifier: GPL-2.0

//! Searches crossed connects: two ends that both need a link, and the connection manager between.

use super::explore;
use crate::{
    proto::{
        lifecycle::{Admission, Backoff, Demand, Due, Ending, Lifecycle, Origin, Phase, Reason},
        rdma::TransportType,
        time::{Duration, Instant},
        Mode, Role,
    },
    rig::key,
};
use stateright::{Model, Property};

const BACKOFF: Backoff = Backoff {
    min: Duration::from_millis(1),
    max: Duration::from_millis(1000),
};
const TIMEOUT: Duration = Duration::from_millis(5000);
const FAILURE: Ending = Ending {
    reason: Reason::Other,
    progressed: false,
};
const ADDRESSES: [&str; 2] = ["192.0.2.1", "192.0.2.2"];

/// Names a request, and the link that comes of it: who asked, and that host's count of requests.
type Attempt = (usize, u32);

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Packet {
    Request,
    Reply,
    /// The connecting side's greeting, or on a classic link its ready-to-use.
    Confirm,
    /// The accepting side's greeting.
    Answer,
    /// A rejection or a disconnect.
    End,
}

#[derive(Clone, Debug, PartialEq, Hash)]
enum Module {
    Rust { lifecycle: Lifecycle, now: Instant },
    C(Phase),
}

#[derive(Clone, Debug, PartialEq, Hash)]
struct Host {
    module: Module,
    attempt: Option<Attempt>,
    requests: u32,
    /// The packets on their way to it.
    incoming: Vec<(Packet, Attempt)>,
}

impl Host {
    fn phase(&self) -> Phase {
        match &self.module {
            Module::Rust { lifecycle, .. } => lifecycle.phase(),
            Module::C(phase) => *phase,
        }
    }

    fn enter(&mut self, phase: Phase) {
        match &mut self.module {
            Module::C(own) => *own = phase,
            Module::Rust { lifecycle, now } => match phase {
                Phase::Down => lifecycle.ended(*now, FAILURE, BACKOFF, 0),
                // The clock stands still between deadlines, so an attempt that could be young would
                // stay so. These two calls leave that rule out, and the unit tests have it.
                Phase::Resolving => lifecycle.accept(*now, TIMEOUT),
                Phase::Connecting => lifecycle.request_sent(*now, TransportType::Iwarp),
                Phase::Opening => lifecycle.linked(),
                Phase::Up => lifecycle.opened(*now, Origin::Privileged),
            },
        }
    }

    /// Sleeps until something is due.
    fn wake(&mut self) -> Due {
        match &mut self.module {
            Module::C(Phase::Down) => Due::Connect,
            Module::C(_) => Due::GiveUp,
            Module::Rust { lifecycle, now } => {
                if let Due::After(delay) = lifecycle.due(*now, Demand::Pending) {
                    *now = *now + delay;
                }
                lifecycle.due(*now, Demand::Pending)
            }
        }
    }
}

/// Host 0 has the lower address.
#[derive(Clone, Debug, PartialEq, Hash)]
struct State {
    hosts: [Host; 2],
    mishaps_left: u32,
    has_crossed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    Retry,
    RouteFound,
    Packet,
    /// A deadline passes with nothing on the way that could meet it.
    Deadline,
    Mishap(Mishap),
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
        match self
            .hosts
            .iter()
            .any(|host| matches!(host.module, Module::C(_)))
        {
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

    fn allows(&self, side: usize, event: Event) -> bool {
        let (host, peer) = (&self.hosts[side], &self.hosts[1 - side]);
        let waits = matches!(host.phase(), Phase::Connecting | Phase::Opening);
        match event {
            // The C module refuses any number of requests while it is connecting. The delay
            // between attempts is taken to outlast that.
            Event::Retry if self.mode() == Mode::Classic && host.requests > 0 => {
                let peer_is_done = matches!(peer.phase(), Phase::Down | Phase::Up);
                host.phase() == Phase::Down && self.is_quiet() && peer_is_done
            }
            Event::Retry => host.phase() == Phase::Down,
            Event::RouteFound => host.phase() == Phase::Resolving,
            Event::Packet => !host.incoming.is_empty(),
            Event::Deadline => waits && self.is_quiet() && peer.phase() != Phase::Resolving,
            Event::Mishap(_) if self.mishaps_left == 0 => false,
            Event::Mishap(Mishap::Delay) => host.incoming.len() > 1,
            Event::Mishap(Mishap::Loss) => !host.incoming.is_empty(),
            Event::Mishap(Mishap::EarlyTimer) => waits || host.phase() == Phase::Down,
            Event::Mishap(Mishap::Failure) => host.phase() != Phase::Down,
        }
    }

    fn apply(&mut self, side: usize, event: Event) {
        self.mishaps_left -= u32::from(matches!(event, Event::Mishap(_)));
        let host = &mut self.hosts[side];
        match event {
            Event::Retry | Event::Deadline | Event::Mishap(Mishap::EarlyTimer) => {
                match host.wake() {
                    Due::Connect => host.enter(Phase::Resolving),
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
        }
        self.has_crossed |= self.hosts.iter().all(|h| h.phase() == Phase::Connecting);
    }

    fn send(&mut self, from: usize, packet: Packet, attempt: Attempt) {
        self.hosts[1 - from].incoming.push((packet, attempt));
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
        let host = &mut self.hosts[side];
        match packet {
            Packet::Request => self.requested(side, attempt),
            Packet::Reply if host.attempt != Some(attempt) => self.send(side, Packet::End, attempt),
            _ if host.attempt != Some(attempt) => {}
            Packet::Reply => {
                host.enter(Phase::Opening);
                if !is_native {
                    host.enter(Phase::Up);
                }
                self.send(side, Packet::Confirm, attempt);
            }
            Packet::Confirm | Packet::Answer => {
                host.enter(Phase::Up);
                if is_native && packet == Packet::Confirm {
                    self.send(side, Packet::Answer, attempt);
                }
            }
            Packet::End => {
                host.attempt = None;
                self.give_up(side);
            }
        }
    }

    fn requested(&mut self, side: usize, attempt: Attempt) {
        let mode = self.mode();
        let admitted = match &mut self.hosts[side].module {
            Module::Rust { lifecycle, now } => {
                let key = key(ADDRESSES[side], ADDRESSES[1 - side]);
                lifecycle.request_arrived(*now, &key, mode, Origin::Privileged) != Admission::Reject
            }
            Module::C(phase) => *phase == Phase::Down,
        };
        // The C module refuses a request while it is up, and drops its link as well.
        if admitted || self.hosts[side].module == Module::C(Phase::Up) {
            self.give_up(side);
        }
        if admitted {
            let host = &mut self.hosts[side];
            host.attempt = Some(attempt);
            host.enter(Phase::Resolving);
            host.enter(Phase::Opening);
        }
        self.send(
            side,
            if admitted { Packet::Reply } else { Packet::End },
            attempt,
        );
    }
}

struct Search {
    c_side: Option<usize>,
    mishaps: u32,
    max_requests: u32,
}

impl Search {
    fn is_within_bounds(&self, state: &State) -> bool {
        state
            .hosts
            .iter()
            .all(|host| host.requests <= self.max_requests)
    }
}

impl Model for Search {
    type State = State;
    type Action = (usize, Event);

    fn init_states(&self) -> Vec<State> {
        let host = |side| Host {
            module: match self.c_side == Some(side) {
                true => Module::C(Phase::Down),
                false => Module::Rust {
                    lifecycle: Lifecycle::new(Role::Active),
                    now: Instant::default(),
                },
            },
            attempt: None,
            requests: 0,
            incoming: Vec::new(),
        };
        vec![State {
            hosts: [0, 1].map(host),
            mishaps_left: self.mishaps,
            has_crossed: false,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Self::Action>) {
        let regular = [
            Event::Retry,
            Event::RouteFound,
            Event::Packet,
            Event::Deadline,
        ];
        let mishaps = [
            Mishap::Delay,
            Mishap::Loss,
            Mishap::EarlyTimer,
            Mishap::Failure,
        ];
        for event in regular.into_iter().chain(mishaps.map(Event::Mishap)) {
            actions.extend([(0, event), (1, event)]);
        }
        actions.retain(|&(side, event)| self.is_within_bounds(state) && state.allows(side, event));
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
            Property::always("at rest on one link", |_, state: &State| {
                let is_up = state.hosts.iter().all(|host| host.phase() == Phase::Up);
                !(is_up && state.is_quiet()) || state.is_connected()
            }),
            Property::sometimes("crossed, then connected", |_, state: &State| {
                state.has_crossed && state.is_connected()
            }),
        ]
    }
}

fn search(c_side: Option<usize>, mishaps: u32, max_requests: u32) {
    let states = explore(Search {
        c_side,
        mishaps,
        max_requests,
    });
    println!("{states} states");
}

#[test]
fn crossed_connects_settle_in_one_round() {
    search(None, 0, 1);
}

#[test]
fn crossed_connects_with_c_settle_in_one_round() {
    search(Some(0), 0, 1);
    search(Some(1), 0, 1);
}

#[test]
fn connects_settle_after_mishaps() {
    search(None, 2, 6);
}

#[test]
fn connects_with_c_settle_after_mishaps() {
    search(Some(0), 2, 6);
    search(Some(1), 2, 6);
}
