// SPDX-License-Identifier: GPL-2.0

//! Two nodes and two paths, the order in which things happen by themselves, and the mishaps.

use super::node::{Content, Node, Packet, DATA};
use crate::proto::{
    lifecycle::{Origin, Reason},
    path::State,
    time::{Duration, Instant},
    wire::join::{Join, Purpose},
};
use std::{collections::VecDeque, mem};

const PACKET_TIME: Duration = Duration::from_millis(1);
const SIDES: [usize; 2] = [0, 1];

/// Most name the side that they befall, and then the path.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mishap {
    /// What the side sends on the path is held up, until the path heals.
    Mute(usize, usize),
    /// All that was held up there arrives, however late.
    Heal(usize),
    /// The side's address on the path goes, and the path with it.
    Unplug(usize, usize),
    /// The side's link or attempt is reset.
    Reset(usize),
    /// The next request or reply that it has sent on the path is lost.
    Loss(usize, usize),
    /// It forgets everything, and tells nobody.
    Reboot(usize),
    /// The same, and then it has a message to send.
    Restart(usize),
}

#[derive(Clone)]
pub(super) struct World {
    pub(super) now: Instant,
    pub(super) nodes: [Node; 2],
    /// By side and path: what is on its way from there, and whether it is held up.
    wires: [[(VecDeque<Packet>, bool); 2]; 2],
    /// Which of those four goes first.
    turn: usize,
    /// The messages that each side has queued, in all its lives.
    queued: [u8; 2],
    /// The last of the other's that each has received, and the last that a restart may have lost.
    received: [u8; 2],
    excused: [u8; 2],
    pub(super) restarts: u32,
    /// For the report of a failure.
    pub(super) mishaps: Vec<(u64, Mishap)>,
}

impl World {
    /// Both paths are steady, and the connection has carried a message each way on the first.
    pub(super) fn new() -> Self {
        let now = Instant::from_millis(100_000);
        let mut world = Self {
            now,
            nodes: SIDES.map(|side| Node::new(now, side, 0)),
            wires: Default::default(),
            turn: 0,
            queued: [0; 2],
            received: [0; 2],
            excused: [0; 2],
            restarts: 0,
            mishaps: Vec::new(),
        };
        SIDES.into_iter().for_each(|side| world.queue(side));
        world.run_for(1500, |_| {});
        assert!(world.is_done_on(0) && world.all_answer());
        world
    }

    pub(super) fn queue(&mut self, side: usize) {
        self.queued[side] += 1;
        self.nodes[side].queue(self.now, vec![self.queued[side]]);
        self.collect();
    }

    /// Whether every message has arrived, and both ends have one link.
    pub(super) fn is_done(&self) -> bool {
        let [low, high] = self.nodes.each_ref().map(Node::link);
        let has_all =
            |side: usize| self.received[side].max(self.excused[side]) == self.queued[1 - side];
        low.is_some() && low == high && SIDES.into_iter().all(has_all)
    }

    pub(super) fn is_done_on(&self, path: usize) -> bool {
        self.is_done() && self.nodes[0].link().is_some_and(|(_, own)| own == path)
    }

    pub(super) fn all_answer(&self) -> bool {
        let is_up = |node: &Node, path| node.table.state(node.path(path)) == Some(State::Up);
        self.nodes
            .iter()
            .all(|node| is_up(node, 0) && is_up(node, 1))
    }

    pub(super) fn works(&self, path: usize) -> bool {
        SIDES.into_iter().all(|side| !self.wires[side][path].1)
    }

    /// Takes what the nodes have sent and delivered.
    fn collect(&mut self) {
        for side in SIDES {
            for packet in mem::take(&mut self.nodes[side].sent) {
                self.wires[side][packet.path].0.push_back(packet);
            }
            for (_, payload) in mem::take(&mut self.nodes[side].rig.delivered) {
                let (number, last) = (payload[0], self.received[side]);
                let is_next = number > last && number <= last.max(self.excused[side]) + 1;
                assert!(is_next, "{number} follows {last} after {:?}", self.mishaps);
                self.received[side] = number;
            }
        }
    }

    /// Does the next thing that happens by itself. Returns whether that was a step of a handshake
    /// or of the connection, or a change of a link, rather than routine.
    pub(super) fn step(&mut self) -> bool {
        let (now, links) = (self.now, self.nodes.each_ref().map(Node::link));
        let times = self.nodes.each_ref().map(|node| node.next_work(now));
        let first = usize::from(times[1] < times[0]);
        let mut ways = (0..4).map(|step| (self.turn + step) % 4);
        let way = ways.find(
            |way| matches!(&self.wires[way / 2][way % 2], (queue, false) if !queue.is_empty()),
        );
        let mut is_news = false;
        match way {
            Some(way) if times[first] > now => {
                let packet = self.wires[way / 2][way % 2].0.pop_front().unwrap();
                is_news = !matches!(packet.content, Content::Probe(_) | Content::Answer);
                (self.turn, self.now) = (way + 1, now + PACKET_TIME);
                self.nodes[1 - way / 2].receive(self.now, packet);
            }
            _ => {
                self.now = now.max(times[first]);
                self.nodes[first].work(self.now);
                is_news |= self.nodes[first]
                    .sent
                    .iter()
                    .any(|packet| matches!(packet.content, Content::Request(..)));
            }
        }
        self.collect();
        is_news || links != self.nodes.each_ref().map(Node::link)
    }

    /// Returns the milliseconds that it took, which must be within `limit`.
    pub(super) fn run_until(&mut self, limit: u64, is_over: impl Fn(&Self) -> bool) -> u64 {
        let start = self.now;
        let taken = |world: &Self| world.now.saturating_duration_since(start).as_millis();
        for steps in 0.. {
            if is_over(self) {
                break;
            }
            self.step();
            let is_in_time = taken(self) <= limit && steps < 100_000;
            assert!(
                is_in_time,
                "not over in {limit} ms after {:?}",
                self.mishaps
            );
        }
        taken(self)
    }

    /// Lets so many milliseconds pass, and has each state `checked`.
    pub(super) fn run_for(&mut self, time: u64, checked: impl Fn(&Self)) {
        let end = self.now + Duration::from_millis(time);
        loop {
            let mut next = self.clone();
            next.step();
            if next.now > end {
                self.now = end;
                return;
            }
            checked(&next);
            *self = next;
        }
    }

    /// Those that can happen now, and would change something.
    pub(super) fn possible(&self) -> Vec<Mishap> {
        let mut all = Vec::new();
        for (side, path) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let (queue, is_held) = &self.wires[side][path];
            let is_handshake = |packet: &Packet| {
                matches!(packet.content, Content::Request(..) | Content::Reply(_))
            };
            all.extend(
                queue
                    .front()
                    .is_some_and(is_handshake)
                    .then_some(Mishap::Loss(side, path)),
            );
            all.extend((!is_held).then_some(Mishap::Mute(side, path)));
        }
        for each in SIDES {
            all.extend((!self.works(each)).then_some(Mishap::Heal(each)));
            all.extend([Mishap::Reset(each), Mishap::Restart(each)]);
        }
        all
    }

    pub(super) fn suffer(&mut self, mishap: Mishap) {
        let now = self.now;
        self.mishaps.push((now.as_millis(), mishap));
        match mishap {
            Mishap::Mute(side, path) => self.wires[side][path].1 = true,
            Mishap::Heal(path) => SIDES.into_iter().for_each(|side| {
                self.wires[side][path].1 = false;
                self.nodes[side].set_address(now, path, true);
            }),
            Mishap::Unplug(side, path) => {
                SIDES
                    .into_iter()
                    .for_each(|side| self.wires[side][path].1 = true);
                self.nodes[side].set_address(now, path, false);
            }
            Mishap::Reset(side) => self.nodes[side].fail(now, DATA, Reason::Reset),
            Mishap::Loss(side, path) => _ = self.wires[side][path].0.pop_front(),
            Mishap::Reboot(side) | Mishap::Restart(side) => {
                self.restarts += 1;
                self.nodes[side] = Node::new(now, side, self.restarts);
                // What it has queued is gone. It may get again what it had not acknowledged.
                self.excused[1 - side] = self.queued[side];
                self.excused[side] = self.excused[side].max(self.received[side]);
                self.received[side] = 0;
                if mishap == Mishap::Restart(side) {
                    self.queue(side);
                }
            }
        }
        self.collect();
    }

    /// A third host that knows the tokens, and has root, gets nowhere while the peer answers.
    pub(super) fn expect_impostors_refused(&self) {
        for (side, path) in [(0, 0), (0, 1), (1, 0), (1, 1)] {
            let mut node = self.nodes[side].clone();
            let forged = Join {
                token: node.table.offer(false).token,
                tos: 0,
                purpose: Purpose::Failover,
                epoch: 1 << 30,
                proof: 0,
            };
            let answers = (0..2).any(|path| node.table.state(node.path(path)) == Some(State::Up));
            let plain = [None, Some(Join::PLAIN_MONITOR)]
                .into_iter()
                .filter(|_| answers && path == 0);
            for join in plain.chain([Some(forged)]) {
                let content = Content::Request(join, Origin::Privileged);
                let is_taken = node.requested(
                    self.now,
                    &Packet {
                        path,
                        id: (2, u32::MAX),
                        content,
                    },
                );
                assert!(!is_taken, "{join:?} is accepted after {:?}", self.mishaps);
            }
        }
    }
}
