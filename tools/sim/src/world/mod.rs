// SPDX-License-Identifier: GPL-2.0

//! Two hosts and the connection between them.
//!
//! A world changes only through [`World::apply`], so a script, a random schedule and an exhaustive
//! search all drive the same model. A broken rule is a panic.

mod action;
mod c_node;
mod checks;
mod coverage;
mod ledger;
mod node;
pub(crate) mod ports;
mod queue_pair;

pub(crate) use action::{Action, Budget};
pub(crate) use coverage::Event;
pub(crate) use ledger::{Letter, Transfer};
pub(crate) use queue_pair::Fabric;

use crate::proto::{
    rdma::{Settings, TransportType},
    Mode, Role,
};
use c_node::CNode;
use coverage::Coverage;
use ledger::Ledger;
use node::Node;
use ports::PortSet;
use queue_pair::End;

/// Indexes [`World::sides`].
pub(crate) const SIDES: [usize; 2] = [0, 1];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Config {
    pub(crate) fabric: Fabric,
    /// Side 1 starts with the C module.
    pub(crate) has_c_peer: bool,
    pub(crate) settings: [Settings; 2],
    /// On a native link, only a solicited frame wakes the receiver.
    pub(crate) solicited_only: bool,
    pub(crate) first_sequence: u64,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Host {
    Rust(Box<Node>),
    C(Box<CNode>),
}

#[derive(Clone, PartialEq, Hash)]
pub(crate) struct Side {
    host: Host,
    /// Its queues, from the start of a connection until it closes that.
    pub(crate) end: Option<End>,
    /// The messages that it sends.
    pub(crate) ledger: Ledger,
    pub(crate) coverage: Coverage,
    congested: PortSet,
    restarts: u64,
}

impl Side {
    pub(crate) fn node(&self) -> Option<&Node> {
        match &self.host {
            Host::Rust(node) => Some(node),
            Host::C(_) => None,
        }
    }

    fn has_given_up(&self) -> bool {
        self.node().is_some_and(|node| node.has_given_up)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Handshake {
    Over,
    Replied { connecting: usize },
    Confirmed { accepting: usize },
}

#[derive(Clone, PartialEq, Hash)]
pub(crate) struct World {
    config: Config,
    pub(crate) sides: [Side; 2],
    handshake: Handshake,
    pub(crate) connections: u32,
    /// Prints each action.
    pub(crate) is_traced: bool,
}

impl World {
    pub(crate) fn new(config: Config) -> Self {
        let side = |index| Side {
            host: new_host(&config, index, config.has_c_peer && index == 1, 0),
            end: None,
            ledger: Ledger::default(),
            coverage: Coverage::default(),
            congested: 0,
            restarts: 0,
        };
        Self {
            config,
            sides: SIDES.map(side),
            handshake: Handshake::Over,
            connections: 0,
            is_traced: false,
        }
    }

    pub(crate) fn mode(&self) -> Mode {
        match self.sides.iter().all(|side| side.node().is_some()) {
            true => Mode::Native,
            false => Mode::Classic,
        }
    }

    pub(crate) fn count(&self, event: Event) -> u32 {
        let counts = self.sides.iter().map(|side| side.coverage.count(event));
        counts.sum()
    }

    pub(crate) fn allows(&self, index: usize, action: Action) -> bool {
        let (side, peer) = (&self.sides[index], &self.sides[1 - index]);
        let node = side.node();
        match action {
            Action::Accept => return side.end.is_none() && peer.end.is_none(),
            Action::Establish => {
                return self.handshake == Handshake::Replied { connecting: index }
                    || self.handshake == Handshake::Confirmed { accepting: index }
            }
            Action::Submit(letter) => return node.is_some() || letter.transfer.is_none(),
            Action::Cancel { .. } => return node.is_some(),
            Action::Congest(_) | Action::Restart { swap: false } => return true,
            Action::Restart { swap: true } => {
                return self.config.has_c_peer && peer.node().is_some()
            }
            _ => {}
        }
        let Some(end) = &side.end else { return false };
        match action {
            Action::Close => end.is_doomed() || side.has_given_up(),
            Action::Transmit => {
                let retries = self.mode() == Mode::Classic;
                let to = peer.end.as_ref();
                to.is_some_and(|to| end.can_transmit(to, retries))
            }
            Action::Land => end.can_land(),
            Action::Break { .. } | Action::Overflow | Action::RefusePost(_) => true,
            _ if side.has_given_up() => false,
            Action::Run(_) => match &side.host {
                Host::Rust(node) => node.is_scheduled,
                Host::C(node) => node.is_scheduled(),
            },
            Action::Complete => node.is_some() && end.has_completion(),
            Action::Receive => end.is_woken(),
            Action::Peek => end.has_frame(),
            Action::ReceiveWithoutMemory => node.is_some() && end.has_frame(),
            Action::Tick => node.is_some_and(|node| node.is_ticking),
            _ => unreachable!(),
        }
    }

    /// Applies the action if it is allowed, and says whether it was.
    pub(crate) fn attempt(&mut self, index: usize, action: Action) -> bool {
        let allowed = self.allows(index, action);
        if allowed {
            self.step(index, action);
        }
        allowed
    }

    pub(crate) fn apply(&mut self, index: usize, action: Action) {
        assert!(self.attempt(index, action), "{index} cannot {action:?}");
    }

    fn step(&mut self, index: usize, action: Action) {
        if self.is_traced {
            println!("{index} {action:?}");
        }
        match action {
            Action::Accept => self.accept(index),
            Action::Establish => self.establish(index),
            Action::Transmit | Action::Land => self.carry(index, action),
            Action::Close => self.close(index),
            Action::Break { flushes_unsignaled } => self.fail(flushes_unsignaled),
            Action::Restart { swap } => self.restart(index, swap),
            Action::Overflow => {
                self.fail(false);
                self.sides[index].end.as_mut().unwrap().lose_completions();
            }
            _ => self.act_on_host(index, action),
        }
        if self.is_traced {
            println!("{self:?}");
        }
        self.check_safety();
    }

    fn pair(&mut self, index: usize) -> (&mut Side, &mut Side) {
        let [first, second] = &mut self.sides;
        match index {
            0 => (first, second),
            _ => (second, first),
        }
    }

    fn act_on_host(&mut self, index: usize, action: Action) {
        let (side, peer) = self.pair(index);
        let (ledger, coverage, end) = (&mut side.ledger, &mut side.coverage, side.end.as_mut());
        match (action, &mut side.host) {
            (Action::RefusePost(posts), _) => end.unwrap().refuse_after(posts),
            (Action::Run(budget), Host::Rust(node)) => {
                node.run(end.unwrap(), budget, ledger, coverage)
            }
            (Action::Run(budget), Host::C(node)) => node.run(end.unwrap(), budget),
            (Action::Submit(letter), host) => match host {
                Host::Rust(node) => node.submit(ledger.submitted(letter), letter),
                Host::C(node) => node.submit(ledger.submitted(letter), letter),
            },
            (Action::Congest(changed), host) => {
                side.congested ^= changed;
                match host {
                    Host::Rust(node) => node.congest(changed, side.congested),
                    Host::C(node) => node.congest(side.congested),
                }
            }
            (Action::Receive | Action::Peek | Action::ReceiveWithoutMemory, host) => {
                let frame = end.unwrap().poll_receive().0;
                let has_memory = action != Action::ReceiveWithoutMemory;
                match host {
                    Host::Rust(node) => {
                        node.receive(&frame, has_memory, &mut peer.ledger, coverage)
                    }
                    Host::C(node) => node.receive(&frame, &mut peer.ledger, ledger),
                }
            }
            (Action::Complete, Host::Rust(node)) => node.complete(end.unwrap()),
            (Action::Tick, Host::Rust(node)) => node.tick(coverage),
            (Action::Cancel { socket }, Host::Rust(node)) => node.cancel(socket, ledger),
            _ => unreachable!(),
        }
    }

    fn open(&mut self, index: usize, role: Role) {
        let mode = self.mode();
        let solicited_only = self.config.solicited_only && mode == Mode::Native;
        let transport = match self.config.fabric {
            Fabric::Roce => TransportType::Ib,
            Fabric::Iwarp => TransportType::Iwarp,
        };
        let must_listen = transport == TransportType::Iwarp && role == Role::Passive;
        let side = &mut self.sides[index];
        let shape = match &mut side.host {
            Host::Rust(node) => node.open(mode, role, transport, solicited_only),
            Host::C(_) => CNode::SHAPE,
        };
        side.end = Some(End::new(shape, must_listen));
    }

    fn accept(&mut self, index: usize) {
        self.open(index, Role::Passive);
        let side = &mut self.sides[index];
        if let Host::Rust(node) = &mut side.host {
            node.refill(side.end.as_mut().unwrap(), u32::MAX);
        }
        self.connections += 1;
        self.handshake = Handshake::Replied {
            connecting: 1 - index,
        };
    }

    fn establish(&mut self, index: usize) {
        let connecting = self.handshake == Handshake::Replied { connecting: index };
        self.handshake = Handshake::Over;
        if connecting {
            self.open(index, Role::Active);
            self.handshake = Handshake::Confirmed {
                accepting: 1 - index,
            };
        }
        match &mut self.sides[index].host {
            Host::Rust(node) => node.established(),
            Host::C(node) => node.established(),
        }
    }

    fn carry(&mut self, index: usize, action: Action) {
        let lands = action == Action::Land || self.config.fabric == Fabric::Roce;
        let (side, peer) = self.pair(index);
        let end = side.end.as_mut().unwrap();
        if action == Action::Transmit {
            end.transmit();
        }
        if lands {
            end.land(peer.end.as_mut().unwrap(), &mut side.ledger);
        }
    }

    fn fail(&mut self, flushes_unsignaled: bool) {
        self.handshake = Handshake::Over;
        for end in self.sides.iter_mut().filter_map(|side| side.end.as_mut()) {
            end.fail(flushes_unsignaled);
        }
    }

    /// The peer may go on polling what it had received.
    fn close(&mut self, index: usize) {
        self.fail(false);
        let side = &mut self.sides[index];
        let slots = side.end.take().map_or(0, |end| end.occupied());
        side.ledger.link_dropped();
        match &mut side.host {
            Host::Rust(node) => {
                side.coverage.note(Event::DropWithSlotsInUse, slots > 0);
                node.close(&mut side.ledger);
            }
            Host::C(node) => node.close(&mut side.ledger),
        }
    }

    fn restart(&mut self, index: usize, swap: bool) {
        self.close(index);
        let config = self.config;
        let (side, peer) = self.pair(index);
        side.restarts += 1;
        side.congested = 0;
        side.host = new_host(&config, index, side.node().is_none() != swap, side.restarts);
        side.ledger.sender_restarted();
        peer.ledger.receiver_restarted();
    }
}

fn new_host(config: &Config, index: usize, is_c: bool, restarts: u64) -> Host {
    if is_c {
        return Host::C(Box::default());
    }
    let generation = 1 + 2 * restarts + index as u64;
    let node = Node::new(config.settings[index], generation, config.first_sequence);
    Host::Rust(Box::new(node))
}
