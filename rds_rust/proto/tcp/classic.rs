// SPDX-License-Identifier: GPL-2.0

//! A link over TCP to the kernel's C module.
//!
//! Neither end acknowledges anything: a message is done with once TCP has acknowledged its last
//! byte. The peer sends on any lane. This end sends on the *main* one alone, which is the peer's
//! lane 0, so its messages keep one sequence and one order.

use super::{
    super::{
        congestion::{
            Groups,
            MAP_BYTES, //
        },
        link::Wait,
        outbox::{
            Outbox,
            Queue, //
        },
        session::Session,
        wire::{
            classic::{
                CONGESTION_MAP,
                RETRANSMITTED, //
            },
            tcp::{
                encode_header,
                lane_of,
                Bytes,
                Probe,
                LANES, //
            },
            Encoded, //
        },
        Header,
        Role, //
    },
    lanes::{
        Lanes,
        Naming, //
    },
    Body,
    Frame, //
};

/// The ends of messages that are remembered until TCP has acknowledged them.
const MARKS: usize = 32;
/// A caller that leaves a probe unanswered for so many ticks is taken to have one lane.
const ANSWER_TICKS: u32 = 10;

/// Whether an offset in the stream is `end` or lies behind it. Offsets wrap as TCP's own do.
fn has_reached(offset: u32, end: u32) -> bool {
    offset.wrapping_sub(end) as i32 >= 0
}

/// How far the link's first probe or answer has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Introduction {
    Unsent,
    /// It ends at this offset.
    Sent(u32),
    /// The peer has read it.
    Acknowledged,
}

/// The state that only a classic link has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Classic {
    role: Role,
    generation: u32,
    /// A bit for each lane that has a stream.
    present: u8,
    /// The lane of the link's first stream.
    first: usize,
    /// The lane that it sends on, once that has a stream.
    pub(super) main: Option<usize>,
    /// The lanes that the peer has offered on this link.
    peer_lanes: usize,
    /// A map opens each link.
    pub(super) owes_map: bool,
    owes_probe: bool,
    owes_answer: bool,
    introduction: Introduction,
    /// The bytes of all frames so far, and those that TCP has acknowledged.
    sent: u32,
    acknowledged: u32,
    /// Where messages end, and their numbers, the oldest first. When it is full the newest gives
    /// way, so its message is released with a later one.
    marks: [(u32, u64); MARKS],
    mark_count: usize,
    ticks: u32,
}

impl Classic {
    /// A link without a stream.
    pub(super) fn new(role: Role, generation: u32) -> Self {
        Self {
            role,
            generation,
            present: 0,
            first: 0,
            main: None,
            peer_lanes: 1,
            owes_map: true,
            owes_probe: true,
            owes_answer: false,
            introduction: Introduction::Unsent,
            sent: 0,
            acknowledged: 0,
            marks: [(0, 0); MARKS],
            mark_count: 0,
            ticks: 0,
        }
    }

    fn is_free(&self, lane: usize) -> bool {
        self.present & (1 << lane) == 0
    }

    /// The lane that a stream from `port` would be, if one is free.
    pub(super) fn free_lane(&self, port: u16, lanes: &Lanes) -> Option<usize> {
        let others = (0..LANES).filter(|_| lanes.naming == Naming::ByOrder);
        let mut choices = [lane_of(port)].into_iter().chain(others);
        choices.find(|&lane| self.role == Role::Passive && self.is_free(lane))
    }

    /// Whether the peer is expected to call from `port`, for a lane other than the main one.
    pub(super) fn awaits(&self, port: u16, lanes: &Lanes) -> bool {
        lanes.naming == Naming::ByPort && self.free_lane(port, lanes).is_some_and(|lane| lane != 0)
    }

    /// A lane that this end has yet to call for. The peer would leave that stream unread until it
    /// knew of several lanes, and accept no other peer meanwhile.
    pub(super) fn lane_to_call(&self) -> Option<usize> {
        let may_call = self.role == Role::Active && self.introduction == Introduction::Acknowledged;
        (1..self.peer_lanes).find(|&lane| may_call && self.is_free(lane))
    }

    /// Gives `lane` a stream, and returns any probe that has to be written to it.
    pub(super) fn add_lane<Q>(&mut self, lane: usize, session: &mut Session<Q>) -> Option<Bytes> {
        let (is_first, lanes) = (self.present == 0, &mut session.lanes);
        self.present |= 1 << lane;
        if is_first {
            (self.first, lanes.is_caller) = (lane, self.role == Role::Active);
            session.allowance.assume();
            session.receive_sequence.meet(0);
        }
        let is_by_order = lanes.naming == Naming::ByOrder && self.role == Role::Passive;
        if is_by_order {
            lanes.expect(
                lane,
                if is_first {
                    lanes.expected_on_main()
                } else {
                    0
                },
            );
        }
        if self.main.is_none() && (lane == 0 || is_by_order) {
            self.set_main(lane, lanes);
            return None;
        }
        // The answer tells which lane is the main one. And a peer whose last probe is unanswered
        // sends no other, so that it could leave lane 0 without the word that shows it to be a peer.
        (self.role == Role::Passive).then(|| self.probe(lanes).encode(0, false))
    }

    fn set_main(&mut self, lane: usize, lanes: &mut Lanes) {
        self.main = Some(lane);
        lanes.set_main(lane);
    }

    /// Frees `lane`, and returns whether the link goes on. A peer that calls will fill it again.
    pub(super) fn remove_lane(&mut self, lane: usize) -> bool {
        self.present &= !(1 << lane);
        self.role == Role::Passive && self.main.is_some_and(|main| main != lane)
    }

    /// What this end says of itself. A caller that may not name its lanes is offered none, so it
    /// keeps the number that it has: to lower that would strand what waits on the others.
    fn probe(&self, lanes: &Lanes) -> Probe {
        let offers = self.role == Role::Active || lanes.naming == Naming::ByPort;
        Probe {
            lanes: if offers { LANES as u16 } else { 0 },
            generation: self.generation,
            has_port_lanes: true,
        }
    }

    /// Why no frame is due, if none is. It `has_news` if local ports have changed.
    pub(super) fn wait<Q: Queue>(&self, outbox: &Outbox<Q>, has_news: bool) -> Option<Wait> {
        if self.main.is_none() {
            Some(Wait::Handshake)
        } else if self.owes_map || has_news || self.owes_probe || self.owes_answer {
            None
        } else if outbox.current().is_none() {
            Some(Wait::Nothing)
        } else {
            // The peer may expect the numbers of an earlier session, and would drop the first
            // messages as old if they had to be resent. The probe sets what it expects.
            let must_wait =
                outbox.highest_begun() == 0 && self.introduction != Introduction::Acknowledged;
            must_wait.then_some(Wait::Handshake)
        }
    }

    /// The frame that is due.
    pub(super) fn frame<Q: Queue>(&self, session: &Session<Q>, has_news: bool) -> Frame {
        let frame = |bytes: Bytes, body, len| {
            let mut head = Encoded::new();
            head.put(&bytes);
            Frame::new(head, body, len)
        };
        let outbox = &session.outbox;
        let message = |header: &Header, flags| {
            frame(encode_header(header, flags), Body::Message, header.size())
        };
        match outbox.current().map(|current| &current.header) {
            _ if self.owes_map || has_news => frame(
                encode_header(&Header::new(MAP_BYTES, 0, 0), CONGESTION_MAP),
                Body::Map,
                MAP_BYTES,
            ),
            Some(header) if outbox.was_begun(header.sequence) => message(header, RETRANSMITTED),
            Some(header) if !self.owes_probe && !self.owes_answer => message(header, 0),
            // Behind the resends, the highest number so far leaves the peer expecting what it did.
            _ => {
                let is_answer = self.owes_answer;
                let bytes = self
                    .probe(&session.lanes)
                    .encode(outbox.highest_begun(), is_answer);
                frame(bytes, Body::Probe { is_answer }, 0)
            }
        }
    }

    /// Records a frame that has been queued for TCP, before the outbox's cursor moves past it.
    pub(super) fn sent<Q: Queue>(
        &mut self,
        frame: &Frame,
        outbox: &Outbox<Q>,
        changed: &mut Groups,
    ) {
        self.sent = self.sent.wrapping_add(frame.len as u32);
        match (frame.body, outbox.current()) {
            (Body::Map, _) => (self.owes_map, *changed) = (false, Groups::default()),
            (Body::Probe { is_answer }, _) => {
                // An answer says all that a probe would, to a peer that has spoken already.
                (self.owes_answer, self.owes_probe) = (self.owes_answer && !is_answer, false);
                if self.introduction == Introduction::Unsent {
                    self.introduction = Introduction::Sent(self.sent);
                }
            }
            (Body::Message, Some(message)) => {
                self.mark_count = MARKS.min(self.mark_count + 1);
                if let Some(mark) = self.marks.get_mut(self.mark_count - 1) {
                    *mark = (self.sent, message.header.sequence);
                }
            }
            _ => {}
        }
    }

    /// TCP has acknowledged so many `bytes`. Returns whether that is news.
    pub(super) fn acknowledged<Q: Queue>(&mut self, bytes: u32, outbox: &mut Outbox<Q>) -> bool {
        if has_reached(self.acknowledged, bytes) || !has_reached(self.sent, bytes) {
            return false;
        }
        self.acknowledged = bytes;
        if matches!(self.introduction, Introduction::Sent(end) if has_reached(bytes, end)) {
            self.introduction = Introduction::Acknowledged;
        }
        let marks = self.marks.get_mut(..self.mark_count).unwrap_or_default();
        let done = marks
            .iter()
            .take_while(|(end, _)| has_reached(bytes, *end))
            .count();
        if let Some(&(_, sequence)) = marks.get(done.wrapping_sub(1)) {
            // It has been sent, so this cannot fail.
            let _ = outbox.acknowledge(sequence);
            marks.copy_within(done.., 0);
            self.mark_count -= done;
        }
        true
    }

    /// Records a message with this `sequence` number as received on `lane`.
    pub(super) fn accept<Q>(&self, lane: usize, sequence: u64, session: &mut Session<Q>) {
        session.lanes.expect(lane, sequence.wrapping_add(1));
        // Snapshots show one number, as the C module's do.
        if self.main == Some(lane) {
            session.receive_sequence.accept(sequence);
        }
    }

    /// Takes in a probe or an answer. Even one that seems to be a duplicate can tell of a restart.
    pub(super) fn probed<Q>(
        &mut self,
        lane: usize,
        probe: &Probe,
        header: &Header,
        is_resent: bool,
        session: &mut Session<Q>,
    ) {
        session.lanes.meet(probe.generation);
        self.owes_answer |= header.is_ping();
        self.peer_lanes = self.peer_lanes.max(LANES.min(probe.lanes.into()));
        match probe.has_port_lanes {
            true => session.lanes.naming = Naming::ByPort,
            false => self.name_by_order(&mut session.lanes),
        }
        if !is_resent || header.sequence >= session.lanes.expected(lane) {
            self.accept(lane, header.sequence, session);
        }
    }

    fn name_by_order(&mut self, lanes: &mut Lanes) {
        lanes.naming = Naming::ByOrder;
        if self.main.is_none() {
            self.set_main(self.first, lanes);
        }
    }

    /// Stops waiting for a caller to say how it names its lanes.
    pub(super) fn tick(&mut self, lanes: &mut Lanes) {
        self.ticks = self.ticks.saturating_add(1);
        if self.ticks == ANSWER_TICKS && lanes.naming == Naming::Unknown {
            self.name_by_order(lanes);
        }
    }
}
