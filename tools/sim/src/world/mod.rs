// SPDX-License-Identifier: GPL-2.0

//! Two hosts and the connection between them.
//!
//! A world changes only through [`World::apply`], so a script, a random schedule and an exhaustive
//! search all drive the same model. A broken rule is a panic.

mod action;
mod body;
mod c_node;
mod checks;
mod coverage;
mod ledger;
mod memory;
mod node;
mod operations;
mod outcomes;
pub(crate) mod ports;
mod queue_pair;
mod released;

pub(crate) use action::{Action, Budget};
pub(crate) use coverage::Event;
pub(crate) use ledger::Letter;
pub(crate) use memory::{Operation, Region, WORDS};
pub(crate) use outcomes::MAX_LINKS;
pub(crate) use queue_pair::Fabric;

use crate::proto::{
    rdma::{Settings, TransportType},
    Mode, Role,
};
use c_node::CNode;
use coverage::Coverage;
use ledger::Ledger;
use node::{Node, Room};
use ports::PortSet;
use queue_pair::End;

/// Indexes [`World::sides`].
pub(crate) const SIDES: [usize; 2] = [0, 1];

/// What a host runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Module {
    Current,
    /// Version 0.1.0, which has no features.
    Released,
    C,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Config {
    pub(crate) fabric: Fabric,
    /// What side 1 starts with.
    pub(crate) peer: Module,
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

    fn module(&self) -> Module {
        match self.node() {
            Some(node) if node.is_released => Module::Released,
            Some(_) => Module::Current,
            None => Module::C,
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
            host: new_host(&config, index, [Module::Current, config.peer][index], 0),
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

    /// Whether both sides run this version.
    pub(crate) fn can_resume(&self) -> bool {
        self.sides.iter().all(|s| s.module() == Module::Current)
    }

    /// Whether a handshake settles on small buffers.
    fn has_small_buffers(&self) -> bool {
        self.can_resume() && self.config.settings.iter().all(|s| s.small_buffers)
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
            Action::Submit(letter) => return node.is_some() || !letter.has_operations(),
            Action::Cancel { .. } | Action::Separate { .. } => return node.is_some(),
            Action::Congest(_) | Action::Free | Action::Restart { swap: false } => return true,
            Action::Restart { swap: true } => {
                return self.config.peer != Module::Current && peer.module() == Module::Current
            }
            _ => {}
        }
        let Some(end) = &side.end else { return false };
        let is_delivering = node.is_some_and(Node::is_delivering);
        match action {
            Action::Deliver | Action::DeliverOne => is_delivering,
            // Each needs the lock that a delivery holds.
            Action::Close
            | Action::Complete
            | Action::Receive
            | Action::Peek
            | Action::Take
            | Action::ReceiveWithoutMemory
                if is_delivering =>
            {
                false
            }
            Action::Close => end.is_doomed() || side.has_given_up(),
            Action::Transmit => {
                let retries = self.mode() == Mode::Classic;
                let to = peer.end.as_ref();
                to.is_some_and(|to| end.can_transmit(to, retries))
            }
            Action::Land => end.can_land(),
            Action::Response => end.has_response(),
            Action::Break { .. } | Action::Overflow | Action::RefusePost(_) => true,
            _ if side.has_given_up() => false,
            Action::Run(_) => match &side.host {
                Host::Rust(node) => node.is_scheduled,
                Host::C(node) => node.is_scheduled(),
            },
            Action::Complete => node.is_some() && end.has_completion(),
            Action::Receive => end.is_woken(),
            Action::Peek => end.has_frame(),
            Action::Take | Action::ReceiveWithoutMemory => node.is_some() && end.has_frame(),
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
            Action::Break { fakes_read } => {
                if fakes_read && self.config.fabric == Fabric::Roce {
                    self.sides[index].end.as_mut().unwrap().fake_read();
                }
                self.fail();
            }
            Action::Restart { swap } => self.restart(index, swap),
            Action::Overflow => {
                self.fail();
                let side = &mut self.sides[index];
                side.end.as_mut().unwrap().lose_completions();
                side.ledger.outcomes.completions_lost();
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
            (Action::Response, _) => end.unwrap().take_response(&mut ledger.outcomes),
            (Action::Free, _) => peer.ledger.outcomes.memory.free(),
            (Action::Run(budget), Host::Rust(node)) => {
                node.run(end.unwrap(), budget, ledger, coverage)
            }
            (Action::Run(budget), Host::C(node)) => node.run(end.unwrap(), budget),
            (Action::Submit(letter), host) => match host {
                Host::Rust(node) => node.submit(letter, ledger, coverage),
                Host::C(node) => node.submit(ledger.submitted(letter).0, letter),
            },
            (Action::Congest(changed), host) => {
                side.congested ^= changed;
                match host {
                    Host::Rust(node) => node.congest(changed, side.congested),
                    Host::C(node) => node.congest(side.congested),
                }
            }
            (Action::Take, Host::Rust(node)) => {
                node.take(end.unwrap().poll_receive(), &peer.ledger)
            }
            (Action::Deliver, Host::Rust(node)) => {
                node.deliver(Room::All, &mut peer.ledger, coverage)
            }
            (Action::DeliverOne, Host::Rust(node)) => {
                node.deliver(Room::One, &mut peer.ledger, coverage)
            }
            (Action::Receive | Action::Peek | Action::ReceiveWithoutMemory, host) => {
                let frame = end.unwrap().poll_receive();
                let room = match action {
                    Action::ReceiveWithoutMemory => Room::None,
                    _ => Room::All,
                };
                match host {
                    Host::Rust(node) => {
                        node.take(frame, &peer.ledger);
                        node.deliver(room, &mut peer.ledger, coverage);
                    }
                    Host::C(node) => node.receive(&frame.0, &mut peer.ledger, ledger),
                }
            }
            (Action::Complete, Host::Rust(node)) => node.complete(end.unwrap()),
            (Action::Tick, Host::Rust(node)) => node.tick(coverage),
            (Action::Cancel { socket }, Host::Rust(node)) => node.cancel(socket, ledger),
            (Action::Separate { socket }, Host::Rust(node)) => node.separate(socket),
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
        let (can_resume, small_buffers) = (self.can_resume(), self.has_small_buffers());
        let side = &mut self.sides[index];
        side.ledger.outcomes.link_opened(can_resume);
        let shape = match &mut side.host {
            Host::Rust(node) => {
                node.settings.small_buffers = small_buffers;
                node.open(mode, role, transport, solicited_only)
            }
            Host::C(_) => CNode::SHAPE,
        };
        side.end = Some(End::new(shape, must_listen));
    }

    fn accept(&mut self, index: usize) {
        self.open(index, Role::Passive);
        let side = &mut self.sides[index];
        if let Host::Rust(node) = &mut side.host {
            node.refill(side.end.as_mut().unwrap(), u32::MAX, &mut side.coverage);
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
        let fabric = self.config.fabric;
        let (side, peer) = self.pair(index);
        let end = side.end.as_mut().unwrap();
        if action == Action::Transmit {
            end.transmit(fabric);
        }
        let lands = action == Action::Land || fabric == Fabric::Roce;
        if lands && !end.land(peer.end.as_mut().unwrap(), &mut side.ledger.outcomes) {
            side.coverage.note(Event::BadAccess, true);
            self.fail();
        }
    }

    fn fail(&mut self) {
        self.handshake = Handshake::Over;
        for end in self.sides.iter_mut().filter_map(|side| side.end.as_mut()) {
            end.fail();
        }
    }

    /// The peer may go on polling what it had received.
    fn close(&mut self, index: usize) {
        self.fail();
        let side = &mut self.sides[index];
        let end = side.end.take();
        side.ledger.link_dropped();
        match (&mut side.host, end) {
            (Host::Rust(node), Some(end)) => {
                side.coverage
                    .note(Event::DropWithSlotsInUse, end.occupied() > 0);
                node.close(end, &mut side.ledger, &mut side.coverage);
            }
            (Host::Rust(_), None) => {}
            (Host::C(node), _) => node.close(&mut side.ledger),
        }
    }

    fn restart(&mut self, index: usize, swap: bool) {
        self.close(index);
        let config = self.config;
        let (side, peer) = self.pair(index);
        side.restarts += 1;
        side.congested = 0;
        let module = match side.module() {
            module if !swap => module,
            Module::Current => config.peer,
            Module::Released | Module::C => Module::Current,
        };
        side.host = new_host(&config, index, module, side.restarts);
        side.ledger.sender_restarted();
        peer.ledger.receiver_restarted();
    }
}

fn new_host(config: &Config, index: usize, module: Module, restarts: u64) -> Host {
    if module == Module::C {
        return Host::C(Box::default());
    }
    let generation = 1 + 2 * restarts + index as u64;
    let mut node = Node::new(config.settings[index], generation, config.first_sequence);
    node.is_released = module == Module::Released;
    Host::Rust(Box::new(node))
}
