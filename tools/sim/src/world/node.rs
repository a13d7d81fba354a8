// SPDX-License-Identifier: GPL-2.0

//! A host that runs rds_rust. It calls the protocol layer as the transport does, and decides
//! nothing itself.

use super::{
    body::Body,
    coverage::{Coverage, Event},
    ledger::{Ledger, Letter, Promise},
    operations::{Operations, Pending},
    ports::{self, PortSet, SharedMap},
    queue_pair::{Bytes, End, Shape, Work},
    released, Budget,
};
use crate::proto::{rdma::Verdict, wire::native::Check};
use crate::{
    proto::{
        congestion::{bit_of, group_of, Groups},
        control::{AtomicRequest, Cookie, Flags, Requests, Status, Target, TransferRequest},
        link::{Disposition, Reassembly, Tick, Wait},
        outbox::{Key, Message, Operation},
        rdma::{
            operation::{Fault, FaultKind},
            recovery::{Admission, History},
            ring::Signal,
            Frame, Link, Settings, Step, TransportType,
        },
        region::{Access, AccessKind},
        session::Session,
        wire::{classic::HEADER_LEN, native::FRAME_SIZE},
        Header, Mode, Role,
    },
    rig::next_fragment,
    storage::{assemble, new_session, newest_first, Fifo, Map},
};
use std::sync::Arc;

const HONEST: &str = "an honest peer is accused";

/// How many of a frame's messages are delivered at a go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Room {
    /// There is no memory, so the first to end costs the link.
    None,
    One,
    All,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Node {
    pub(crate) settings: Settings,
    pub(crate) session: Session<Fifo<Body>>,
    pub(crate) link: Option<Link>,
    local_map: SharedMap,
    peer_map: SharedMap,
    /// The peer's ports for which a sender sleeps. Only an update's cleared bits wake it.
    sleepers: PortSet,
    reassembly: Reassembly,
    /// The frame whose messages have yet to be delivered.
    taken: Option<Bytes>,
    /// The fragments of the message that is arriving.
    partial: Vec<u8>,
    operations: Operations,
    /// An event has yet to be followed by [`Self::run`].
    pub(crate) is_scheduled: bool,
    pub(crate) is_ticking: bool,
    pub(crate) wait: Wait,
    pub(crate) has_given_up: bool,
    pub(crate) is_released: bool,
}

impl Node {
    pub(crate) fn new(settings: Settings, generation: u64, first_sequence: u64) -> Self {
        Self {
            settings,
            session: new_session(generation, first_sequence),
            link: None,
            local_map: SharedMap::new(),
            peer_map: SharedMap::new(),
            sleepers: 0,
            reassembly: Reassembly::default(),
            taken: None,
            partial: Vec::new(),
            operations: Operations::default(),
            is_scheduled: false,
            is_ticking: false,
            wait: Wait::Handshake,
            has_given_up: false,
            is_released: false,
        }
    }

    pub(crate) fn blocked_ports(&self) -> PortSet {
        self.sleepers | ports::select(|port| self.peer_map.contains(port))
    }

    pub(crate) fn open(
        &mut self,
        mode: Mode,
        role: Role,
        transport: TransportType,
        solicited_only: bool,
    ) -> Shape {
        let mut link = Link::new(mode, role, transport, &self.settings);
        link.ports_changed(&self.local_map.occupied());
        let shape = Shape {
            send_slots: self.settings.send_slots,
            receive_slots: self.settings.receive_slots,
            solicited_within: link.solicited_within().or(solicited_only.then_some(0)),
        };
        self.link = Some(link);
        self.is_scheduled = true;
        shape
    }

    pub(crate) fn established(&mut self) {
        self.link.as_mut().unwrap().established();
        self.is_scheduled = true;
    }

    /// Drains the link, which drops the frames that it has not polled.
    pub(crate) fn close(&mut self, mut end: End, ledger: &mut Ledger, coverage: &mut Coverage) {
        let mut link = self.link.take().unwrap();
        while end.has_completion() {
            link.retire(end.poll_send());
        }
        let fault = end.blamed.map(|offset| Fault {
            slot: link.ring().tail().wrapping_add(offset),
            kind: FaultKind::RemoteAccess,
        });
        self.operations
            .settle(&link, &mut self.session, fault, ledger);
        self.free_acknowledged(ledger, coverage);
        self.session.outbox.rewind(|_, mut message| {
            message.body.end_operations(Status::Dropped, ledger);
            message.body.ids().for_each(|id| ledger.discarded(id));
        });
        self.partial.clear();
        (self.reassembly, self.taken) = Default::default();
        (self.is_scheduled, self.is_ticking, self.has_given_up) = (false, false, false);
        self.wait = Wait::Handshake;
    }

    pub(crate) fn submit(&mut self, letter: Letter, ledger: &mut Ledger, coverage: &mut Coverage) {
        let (id, tokens) = ledger.submitted(letter);
        let outbox = &mut self.session.outbox;
        let sequence = outbox.next_sequence();
        let append = |newest: &mut Body| newest.append(sequence, id, letter);
        let may_coalesce = self.link.as_ref().is_none_or(|l| l.mode() == Mode::Native);
        if may_coalesce
            && letter.is_plain()
            && outbox.coalesce(letter.len as usize, letter.wants_ack, append)
        {
            coverage.note(Event::Coalesced, true);
            return;
        }
        let memory = &ledger.outcomes.memory;
        let pending = letter.operations().zip(tokens);
        let pending = pending.map(|(operation, token)| Pending {
            token,
            words: operation.words(),
            history: History::new(operation.access(memory.cookie(operation.region))),
        });
        let body = Body {
            id: Some(id),
            letter,
            operations: pending.collect(),
            ..Body::default()
        };
        let header = letter.header(id);
        let requests = requests(&body);
        let plain = Header {
            cookie: 0,
            used_key: None,
            ..header
        };
        let mut message = Message::new(plain, body);
        message.wants_ack = letter.wants_ack;
        message.attach(Some(Cookie(header.cookie)), &requests);
        self.session.outbox.push(message).unwrap();
        self.queued();
    }

    fn queued(&mut self) {
        self.is_scheduled |= self
            .link
            .as_ref()
            .is_some_and(|link| !link.is_packing(self.wait, &self.session.outbox));
    }

    pub(crate) fn cancel(&mut self, socket: u8, ledger: &mut Ledger) {
        let outbox = &mut self.session.outbox;
        for key in newest_first(outbox, |message| message.body.is_from(socket)) {
            let body = outbox.body_mut(key).unwrap();
            body.is_cancelled = true;
            let ids: Vec<_> = body.ids().collect();
            let Some(mut message) = outbox.cancel(key) else {
                for id in ids {
                    ledger.cancelled(id, Promise::UnlessLinkDrops);
                }
                continue;
            };
            for id in ids {
                ledger.cancelled(id, Promise::None);
                message.body.end_operations(Status::Cancelled, ledger);
                ledger.discarded(id);
            }
        }
        self.is_scheduled = self.link.is_some();
    }

    pub(crate) fn separate(&mut self, socket: u8) {
        let outbox = &self.session.outbox;
        for mut key in newest_first(outbox, |message| message.body.is_from(socket)) {
            while self.session.outbox.get(key).unwrap().count() > 1 {
                key = self.split(key);
            }
        }
        self.is_scheduled = self.link.is_some();
    }

    fn split(&mut self, key: Key) -> Key {
        let outbox = &mut self.session.outbox;
        let new = outbox.split(key, |first| first.body.rest()).unwrap();
        outbox.body_mut(key).unwrap().others.clear();
        new
    }

    pub(crate) fn congest(&mut self, changed: PortSet, congested: PortSet) {
        let mut groups = Groups::default();
        for index in ports::members(changed) {
            let port = ports::port(index);
            self.local_map
                .edit()
                .set(port, congested & (1 << index) != 0);
            groups.insert(group_of(port));
        }
        if let Some(link) = &mut self.link {
            link.ports_changed(&groups);
            self.is_scheduled = true;
        }
    }

    pub(crate) fn complete(&mut self, end: &mut End) {
        self.link.as_mut().unwrap().retire(end.poll_send());
        self.is_scheduled = true;
    }

    pub(crate) fn is_delivering(&self) -> bool {
        self.taken.is_some()
    }

    /// Takes in a frame, up to its messages.
    pub(crate) fn take(&mut self, mut frame: Bytes, ledger: &Ledger) {
        (self.is_scheduled, self.is_ticking) = (true, true);
        let link = self.link.as_mut().unwrap();
        if self.is_released {
            released::pass(&mut Arc::make_mut(&mut frame.0)[..]);
        }
        let peer_map = self.peer_map.edit();
        let arrival = link
            .receive(&frame.0, &mut self.session, peer_map, &mut self.reassembly)
            .expect(HONEST);
        link.answer_check(|Check { access, .. }| {
            match ledger.outcomes.memory.permission(access.cookie) {
                Some(permission) if permission.allows(access) => Verdict::Allowed(access.cookie),
                _ => Verdict::Refused,
            }
        });
        if arrival.cleared != 0 || arrival.has_congestion_update {
            self.sleepers &= !ports::select(|port| arrival.cleared & bit_of(port) != 0);
            self.sleepers |= ports::select(|port| peer_map.contains(port));
        }
        self.taken = Some(frame);
    }

    pub(crate) fn deliver(&mut self, room: Room, ledger: &mut Ledger, coverage: &mut Coverage) {
        (self.is_scheduled, self.is_ticking) = (true, true);
        let frame = self.taken.take().unwrap().0;
        while let Some(fragment) = next_fragment(&mut self.reassembly, &frame).expect(HONEST) {
            self.partial
                .extend_from_slice(&frame[fragment.bytes.clone()]);
            if !fragment.is_last {
                continue;
            }
            if room == Room::None {
                self.has_given_up = true;
                break;
            }
            let disposition = fragment.disposition();
            coverage.note(Event::Duplicate, disposition == Disposition::Duplicate);
            if disposition == Disposition::Deliver {
                ledger.delivered(&fragment.header, &self.partial);
            }
            self.partial.clear();
            self.reassembly.delivered(&fragment);
            if room == Room::One && self.reassembly.has_more() {
                self.taken = Some(Bytes(frame));
                break;
            }
        }
        let link = self.link.as_mut().unwrap();
        link.delivered(&mut self.reassembly, &mut self.session);
    }

    pub(crate) fn tick(&mut self, coverage: &mut Coverage) {
        self.is_scheduled = true;
        // The probes of a congested peer never end, so with them the model could not come to rest.
        let peer_map: Option<&Map> = None;
        match self
            .link
            .as_mut()
            .unwrap()
            .tick(&self.session.outbox, peer_map)
        {
            Tick::Again => {}
            Tick::Rest => self.is_ticking = false,
            Tick::PeerIsDead => {
                coverage.note(Event::DeadPeer, true);
                self.has_given_up = true;
            }
        }
    }

    /// Posts up to `budget` receives, and says whether that was all that are wanted.
    pub(crate) fn refill(&mut self, end: &mut End, budget: u32, coverage: &mut Coverage) -> bool {
        let link = self.link.as_mut().unwrap();
        for _ in 0..link.receives_wanted().min(budget) {
            let size = link.receive_size();
            let has_grown = self.settings.small_buffers && size == FRAME_SIZE;
            coverage.note(Event::LargeAfterSmall, has_grown);
            end.post_receive(size);
            link.receive_posted();
        }
        link.receives_wanted() == 0
    }

    /// What follows every event. It stays scheduled if the budget cuts it short.
    pub(crate) fn run(
        &mut self,
        end: &mut End,
        budget: Budget,
        ledger: &mut Ledger,
        coverage: &mut Coverage,
    ) {
        self.free_acknowledged(ledger, coverage);
        let link = self.link.as_ref().unwrap();
        self.operations
            .report_successes(link, &self.session.outbox, ledger);
        let is_refilled = self.refill(end, budget.receives, coverage);
        let wait = self.send(end, budget.sends, ledger, coverage);
        self.is_scheduled = !is_refilled || wait.is_none();
        self.wait = wait.unwrap_or(self.wait);
    }

    fn free_acknowledged(&mut self, ledger: &mut Ledger, coverage: &mut Coverage) {
        while let Some(mut message) = self.session.outbox.pop_acknowledged() {
            let has_operations = !message.body.operations.is_empty();
            coverage.note(Event::SettledByGreeting, has_operations);
            message.body.end_operations(Status::Success, ledger);
            message.body.ids().for_each(|id| ledger.freed(id, false));
        }
    }

    fn send(
        &mut self,
        end: &mut End,
        budget: u32,
        ledger: &mut Ledger,
        coverage: &mut Coverage,
    ) -> Option<Wait> {
        let mut last = None;
        for _ in 0..budget {
            let link = self.link.as_ref().unwrap();
            let map = link.needs_map().then_some(&*self.local_map);
            let wait = match link.plan(&self.session, map) {
                Step::Send(frame) => {
                    self.post_frame(&frame, end, coverage);
                    last = Some(frame);
                    None
                }
                Step::Operate => {
                    let wait = self.operate(end, ledger, coverage);
                    last = last.filter(|_| wait.is_some());
                    wait
                }
                Step::Split(key) => {
                    coverage.note(Event::Split, true);
                    self.split(key);
                    continue;
                }
                Step::Stop(wait) => Some(wait),
            };
            if let Some(wait) = wait {
                self.check_stop(wait, last.as_ref(), end);
                coverage.note(Event::OutOfSlots, wait == Wait::Slot);
                coverage.note(Event::OutOfCredits, wait == Wait::Credit);
                coverage.note(Event::Packing, wait == Wait::Packing);
                return Some(wait);
            }
            self.is_ticking = true;
        }
        None
    }

    fn post_frame(&mut self, frame: &Frame, end: &mut End, coverage: &mut Coverage) {
        let (link, outbox) = (self.link.as_mut().unwrap(), &mut self.session.outbox);
        let map = link.needs_map().then(|| self.local_map.bytes());
        let mut bytes = assemble(frame, outbox, map.unwrap_or_default(), |body| body.bytes());
        if self.is_released {
            released::pass(&mut bytes);
        }
        let is_probe =
            link.mode() == Mode::Classic && frame.is_control() && bytes.len() > HEADER_LEN;
        let work = Work::Send {
            bytes: Bytes(bytes.into()),
            solicited: frame.solicited,
            fence: frame.fence,
        };
        end.post(work, frame.signal != Signal::No);
        link.sent(frame, outbox);

        coverage.note(Event::Frame, true);
        coverage.note(Event::FrameAmidDelivery, self.taken.is_some());
        coverage.note(Event::Probe, is_probe);
        coverage.note(Event::Packed, frame.packed > 0);
        coverage.note(Event::Unsignaled, frame.signal == Signal::No);
        coverage.note(Event::ThrottleSignal, frame.signal == Signal::Throttle);
        coverage.note(Event::RingWrap, link.ring().head() == 0);
    }

    /// Takes the current message's operations a step further, or returns what they wait for.
    fn operate(
        &mut self,
        end: &mut End,
        ledger: &mut Ledger,
        coverage: &mut Coverage,
    ) -> Option<Wait> {
        let link = self.link.as_mut().unwrap();
        let map = link.needs_map().then_some(&*self.local_map);
        let message = self.session.outbox.current().unwrap();
        let histories = message.body.operations.iter().map(|next| &next.history);
        let is_followed = || {
            let mut later = self.session.outbox.unposted().skip(1);
            let socket = message.body.letter.socket;
            later.any(|later| !later.header.is_probe() && later.body.letter.socket == socket)
        };
        let admission = match message.operation {
            Operation::Waiting => link.admit(&self.session, map, histories, is_followed),
            _ => Admission::Start,
        };
        let outbox = &mut self.session.outbox;
        match admission {
            Admission::Start => self.operations.post(link, outbox, end, ledger, coverage),
            Admission::Stop(wait) => {
                coverage.note(Event::CheckOutOfCredits, wait == Wait::Credit);
                return Some(wait);
            }
            Admission::Check(frame) => {
                coverage.note(Event::Check, true);
                self.post_frame(&frame, end, coverage);
            }
            Admission::Fail { refused } => {
                coverage.note(Event::CheckRefused, refused.is_some());
                coverage.note(Event::GivenUp, refused.is_none());
                let key = outbox.skip_current().unwrap();
                let body = outbox.body_mut(key).unwrap();
                for (index, operation) in body.operations.drain(..).enumerate() {
                    let status = match Some(index) == refused {
                        true => Status::RemoteError,
                        false => Status::Dropped,
                    };
                    operation.end(status, ledger);
                }
                ledger.discarded(body.id.take().unwrap());
                self.free_acknowledged(ledger, coverage);
            }
        }
        None
    }

    /// Whoever stops has an event coming.
    fn check_stop(&self, wait: Wait, last: Option<&Frame>, end: &End) {
        assert!(
            !matches!(wait, Wait::Slot | Wait::Read)
                || end.has_completion_coming()
                || end.is_doomed(),
            "the ring is full, and no completion is coming"
        );
        let Some(last) = last else { return };
        let data_waits = self.session.outbox.current().is_some();
        if wait == Wait::Slot || (wait == Wait::Credit && data_waits && !last.is_control()) {
            assert!(last.signal != Signal::No, "a throttled tail is unsignaled");
            assert!(last.solicited, "a throttled tail is unsolicited");
        }
    }
}

/// The control messages that ask for the operations of `body`.
fn requests(body: &Body) -> Requests {
    let flag = |flag, condition| if condition { flag } else { 0 };
    let target = |access: Access| Target {
        cookie: access.cookie,
        offset: access.offset,
        flags: Flags(
            flag(Flags::SILENT, body.letter.is_silent)
                | flag(Flags::WRITE, access.kind == AccessKind::Write),
        ),
        token: 0,
    };
    let mut requests = Requests::default();
    for access in body.operations.iter().map(|next| next.history.access()) {
        match access.kind {
            AccessKind::Read | AccessKind::Write => {
                requests.transfer = Some(TransferRequest {
                    target: target(access),
                    remote_len: access.len.into(),
                    vectors_address: 0,
                    vectors: 1,
                })
            }
            AccessKind::Atomic => {
                requests.atomic = Some(AtomicRequest {
                    target: target(access),
                    result_address: 0,
                    swaps: false,
                    operands: [1, 0, 0, 0],
                })
            }
        }
    }
    requests
}
