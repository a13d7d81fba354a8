// SPDX-License-Identifier: GPL-2.0

//! One node with two paths: a connection, the monitors, and what the module does around them.

use crate::{
    proto::{
        address::Transport,
        lifecycle::{Admission, Backoff, Demand, Due, Ending, Lifecycle, Origin, Phase, Reason},
        link::{Tick, TICK},
        path::{Activity, Credentials, Group, Joined, Motive, Path, Placement, Table},
        time::{Duration, Instant},
        wire::{
            join::{Join, Purpose},
            offer::Offer,
        },
        Mode, Role,
    },
    stream_rig::StreamRig,
};
use std::{mem, net::IpAddr};

const BACKOFF: Backoff = Backoff {
    min: Duration::from_millis(1),
    max: Duration::from_millis(1000),
};
const TIMEOUT: Duration = Duration::from_millis(5000);
/// The monitors come first, each in the place of its path.
pub(super) const DATA: usize = 2;

/// Names a request and the link that comes of it: who asked, and that side's count of requests.
pub(super) type Id = (usize, u32);

#[derive(Clone, Debug)]
pub(super) enum Content {
    Request(Option<Join>, Origin),
    Reply(Option<u64>),
    Rejection,
    /// On a monitor's link, the caller's greeting.
    Confirm,
    Probe(Offer),
    Answer,
    Frames(Vec<u8>),
    End,
}

#[derive(Clone, Debug)]
pub(super) struct Packet {
    pub(super) path: usize,
    pub(super) id: Id,
    pub(super) content: Content,
}

#[derive(Clone)]
struct Connection {
    lifecycle: Lifecycle,
    placement: Placement,
    /// Its attempt or link, and the proof that the reply has to have.
    link: Option<(Id, Option<u64>)>,
    /// A monitor's probe, and whether that has been sent.
    probe: Option<bool>,
}

#[derive(Clone)]
pub(super) struct Node {
    side: usize,
    pub(super) table: Table,
    connections: [Connection; 3],
    pub(super) rig: StreamRig,
    has_heard: bool,
    requests: u32,
    next_round: Instant,
    next_tick: Instant,
    /// The newest of the peer's requests with a proof that the connection has been offered.
    newest: u32,
    pub(super) sent: Vec<Packet>,
}

fn address(path: usize, side: usize) -> IpAddr {
    [[192, 0, 2, 1 + side as u8], [198, 51, 100, 1 + side as u8]][path].into()
}

fn path(index: usize, side: usize) -> Path {
    Path {
        local: address(index, side),
        peer: address(index, 1 - side),
        transport: Transport::Rdma,
    }
}

impl Node {
    /// `life` counts the restarts of both nodes.
    pub(super) fn new(now: Instant, side: usize, life: u32) -> Self {
        let seed = u64::from(life) * 2 + side as u64 + 1;
        let credentials = Credentials::new([seed, seed * 77, seed * 1234]);
        let mut table = Table::new(now, path(0, side), credentials);
        let mut group = Group::new([0, 1].map(|index| address(index, side)), false).unwrap();
        group
            .iter_mut()
            .for_each(|endpoint| endpoint.has_device = true);
        table.set_group(now, Some(group));
        Self {
            side,
            table,
            connections: [0, 1, 0].map(|index| Connection {
                lifecycle: Lifecycle::new(Role::Active),
                placement: Placement::new(now, path(index, side), Phase::Down),
                link: None,
                probe: None,
            }),
            rig: StreamRig::new(Mode::Native, Role::Active, seed),
            has_heard: false,
            requests: life * 10_000,
            next_round: now,
            next_tick: now,
            newest: 0,
            sent: Vec::new(),
        }
    }

    pub(super) fn path(&self, index: usize) -> Path {
        path(index, self.side)
    }

    fn phase(&self, which: usize) -> Phase {
        self.connections[which].lifecycle.phase()
    }

    fn path_of(&self, which: usize) -> usize {
        usize::from(self.connections[which].placement.path() != self.path(0))
    }

    /// The connection's link and its path, if it is up.
    pub(super) fn link(&self) -> Option<(Id, usize)> {
        let (id, _) = self.connections[DATA]
            .link
            .filter(|_| self.phase(DATA) == Phase::Up)?;
        Some((id, self.path_of(DATA)))
    }

    fn send(&mut self, which: usize, content: Content) {
        let (path, (id, _)) = (self.path_of(which), self.connections[which].link.unwrap());
        self.sent.push(Packet { path, id, content });
    }

    fn due(&self, now: Instant, which: usize) -> Due {
        let connection = &self.connections[which];
        let has_use = match which {
            DATA => !self.rig.session.outbox.is_empty(),
            _ if connection.probe.is_none() && self.phase(which) == Phase::Down => {
                return Due::Nothing
            }
            _ => true,
        };
        connection.lifecycle.due(
            now,
            if has_use {
                Demand::Pending
            } else {
                Demand::Idle
            },
        )
    }

    /// When [`Self::work`] next has something to do.
    pub(super) fn next_work(&self, now: Instant) -> Instant {
        let timers = (0..=DATA).filter_map(|which| match self.due(now, which) {
            Due::Nothing => None,
            Due::After(delay) => Some(now + delay),
            Due::Connect | Due::GiveUp => Some(now),
        });
        timers.fold(self.next_round, Instant::min)
    }

    /// Does one thing that is due.
    pub(super) fn work(&mut self, now: Instant) {
        for which in [DATA, 0, 1] {
            match self.due(now, which) {
                Due::Connect => return self.connect(now, which),
                Due::GiveUp => return self.fail(now, which, Reason::HandshakeTimeout),
                Due::Nothing | Due::After(_) => {}
            }
        }
        self.round(now);
    }

    fn connect(&mut self, now: Instant, which: usize) {
        let Connection {
            lifecycle,
            placement,
            link,
            ..
        } = &mut self.connections[which];
        lifecycle.connect(now, TIMEOUT);
        let dial = match which {
            DATA => self.table.dial(now, placement, 0, lifecycle.failures()),
            _ => self.table.dial_monitor(placement),
        };
        lifecycle.request_sent(now, false);
        self.requests += 1;
        *link = Some((
            (self.side, self.requests),
            dial.join.map(|(_, proof)| proof),
        ));
        self.send(
            which,
            Content::Request(dial.join.map(|(join, _)| join), Origin::Privileged),
        );
    }

    /// Ends an attempt or a link, if there is one.
    pub(super) fn fail(&mut self, now: Instant, which: usize, reason: Reason) {
        if self.connections[which].link.is_none() {
            return;
        }
        self.send(which, Content::End);
        let Connection {
            lifecycle,
            placement,
            link,
            probe,
        } = &mut self.connections[which];
        match (which, reason) {
            (DATA, Reason::HandshakeTimeout | Reason::Silence | Reason::Local) => {
                self.table.suspect(now, placement.path())
            }
            (DATA, _) => {}
            _ => self.table.lost(now, placement.path()),
        }
        placement.ended(
            lifecycle.phase(),
            reason == Reason::RejectedByPrivileged,
            true,
        );
        let random = self.requests.wrapping_mul(2_654_435_761) >> (8 + self.side);
        lifecycle.ended(
            now,
            Ending {
                reason,
                progressed: false,
            },
            BACKOFF,
            random,
        );
        (*link, *probe, self.next_round) = (None, None, now);
    }

    /// The local address of a path goes or comes back.
    pub(super) fn set_address(&mut self, now: Instant, index: usize, is_up: bool) {
        let mut group = self.table.offer(false).group;
        group.iter_mut().nth(index).unwrap().is_up = is_up;
        self.table.set_group(now, Some(group));
        self.next_round = now;
    }

    fn round(&mut self, now: Instant) {
        self.table.begin_round();
        let (phase, is_waiting) = (self.phase(DATA), !self.rig.session.outbox.is_empty());
        let Connection {
            lifecycle,
            placement,
            ..
        } = &mut self.connections[DATA];
        placement.note(now, mem::take(&mut self.has_heard), Activity::default());
        let survey = placement.survey(now, phase, is_waiting, true);
        self.table.count(&survey);
        self.table.review(now);
        if let Some(motive) = self.table.advise(now, &survey) {
            if let Motive::Return(to) | Motive::Spreading(to) = motive {
                placement.plan(to);
            }
            lifecycle.path_came_up(now);
            self.fail(now, DATA, Reason::Reset);
        }
        for which in 0..DATA {
            let path = self.path(which);
            if self.table.is_dead(now, path) || !self.table.has_address(path) {
                self.fail(now, which, Reason::Silence);
            }
            if self.table.probe(now, path, self.phase(which) == Phase::Up) {
                self.connections[which].probe = Some(false);
                self.transmit(which);
            }
        }
        if now >= self.next_tick && self.phase(DATA) == Phase::Up {
            self.next_tick = now + TICK;
            match self.rig.link.tick(&mut self.rig.session) {
                Tick::PeerIsDead => self.fail(now, DATA, Reason::Silence),
                Tick::Again | Tick::Rest => self.transmit(DATA),
            }
        }
        let is_busy = is_waiting || self.rig.link.wait(&self.rig.session.outbox).is_none();
        self.next_round = now + self.table.next_round(is_busy);
    }

    pub(super) fn queue(&mut self, now: Instant, payload: Vec<u8>) {
        self.rig.queue(4, payload);
        self.next_round = now;
        self.transmit(DATA);
    }

    fn transmit(&mut self, which: usize) {
        let (phase, connection) = (self.phase(which), &mut self.connections[which]);
        if which == DATA && matches!(phase, Phase::Opening | Phase::Up) {
            let bytes = self.rig.write();
            if !bytes.is_empty() {
                self.send(DATA, Content::Frames(bytes));
            }
        } else if phase == Phase::Up && connection.probe == Some(false) {
            connection.probe = Some(true);
            let offer = self
                .table
                .offer(which == 0 && connection.placement.is_plain());
            self.send(
                which,
                Content::Probe(Offer::parse(offer.encode().bytes()).unwrap()),
            );
        }
    }

    fn open(&mut self, now: Instant, which: usize) {
        let Connection {
            lifecycle,
            placement,
            ..
        } = &mut self.connections[which];
        lifecycle.opened(now, Origin::Privileged);
        placement.opened(now);
        self.next_round = now;
    }

    fn link_up(&mut self, which: usize, role: Role) {
        self.connections[which].lifecycle.linked();
        if which == DATA {
            self.rig.reconnect(role);
        }
    }

    /// Returns whether it was accepted.
    pub(super) fn requested(&mut self, now: Instant, packet: &Packet) -> bool {
        let Content::Request(join, origin) = packet.content else {
            unreachable!();
        };
        let path = self.path(packet.path);
        let joined: Option<Joined> = match join.and_then(|join| Join::parse(&join.encode())) {
            Some(join) => self.table.admit(path, &join, origin),
            None => None,
        };
        let is_admitted = joined.is_some() || (join.is_none() && self.table.admits_plain());
        self.next_round = now;
        let is_monitor = join.is_some_and(|join| join.purpose == Purpose::Monitor);
        let which = if is_monitor { packet.path } else { DATA };
        let Connection {
            lifecycle,
            placement,
            ..
        } = &mut self.connections[which];
        let Some(standing) = is_admitted
            .then(|| placement.compare(joined.as_ref()))
            .flatten()
        else {
            return false;
        };
        if which == DATA && joined.is_some() {
            assert!(
                packet.id.1 > self.newest,
                "a request that has been overtaken is heard"
            );
            self.newest = packet.id.1;
        }
        let key = path.key(0);
        if lifecycle.request_arrived(now, &key, Mode::Native, Origin::Privileged, standing)
            == Admission::Reject
        {
            return false;
        }
        self.fail(now, which, Reason::Other);
        let Connection {
            lifecycle,
            placement,
            link,
            ..
        } = &mut self.connections[which];
        lifecycle.accept(now, TIMEOUT);
        if let Some(failed) = placement.accept(now, path, joined.as_ref()) {
            self.table.suspect(now, failed);
        }
        *link = Some((packet.id, None));
        self.link_up(which, Role::Passive);
        self.send(
            which,
            Content::Reply(joined.map(|joined| joined.reply.proof)),
        );
        self.transmit(which);
        true
    }

    pub(super) fn receive(&mut self, now: Instant, packet: Packet) {
        let has_it = |each: &Connection| each.link.is_some_and(|(id, _)| id == packet.id);
        let which = self.connections.iter().position(has_it);
        let answer = |content| Packet { content, ..packet };
        match (&packet.content, which) {
            (Content::Request(..), _) => {
                if !self.requested(now, &packet) {
                    self.sent.push(answer(Content::Rejection));
                }
            }
            (Content::Rejection | Content::End, None) => {}
            // The link that it was for has been detached, so nothing of it is delivered.
            (_, None) => self.sent.push(answer(Content::End)),
            (Content::Rejection, Some(which)) => {
                self.fail(now, which, Reason::RejectedByPrivileged)
            }
            (Content::End, Some(which)) => self.fail(now, which, Reason::Other),
            (Content::Reply(proof), Some(which)) => {
                assert_eq!(
                    self.connections[which].link.unwrap().1,
                    *proof,
                    "the peer's reply"
                );
                self.link_up(which, Role::Active);
                if which != DATA {
                    self.send(which, Content::Confirm);
                    self.open(now, which);
                }
                self.transmit(which);
            }
            // What follows a reply that was lost is of no use.
            (_, Some(which)) if self.phase(which) == Phase::Connecting => {}
            (Content::Confirm, Some(which)) => {
                self.open(now, which);
                self.transmit(which);
            }
            (Content::Probe(offer), Some(which)) => {
                self.table.offered(now, offer);
                self.send(which, Content::Answer);
                self.next_round = now;
            }
            (Content::Answer, Some(which)) => {
                self.connections[which].probe = None;
                self.table.answered(now, self.path(which));
                self.next_round = now;
            }
            (Content::Frames(bytes), Some(_)) => {
                self.rig.read(0, bytes).unwrap();
                self.has_heard = true;
                self.next_round = self.next_round.min(now + TICK);
                if self.phase(DATA) == Phase::Opening && self.rig.link.is_open() {
                    self.open(now, DATA);
                }
                self.transmit(DATA);
            }
        }
    }
}
