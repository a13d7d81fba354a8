// SPDX-License-Identifier: GPL-2.0

//! A host that runs rds_rust. It calls the protocol layer as the transport does, and decides
//! nothing itself.

use super::{
    coverage::{Coverage, Event},
    ledger::{payload, Id, Ledger, Letter, Promise},
    ports::{self, PortSet, SharedMap},
    queue_pair::{Bytes, End, Shape, Work},
    Budget,
};
use crate::{
    proto::{
        congestion::{bit_of, group_of, Groups},
        link::{Disposition, Tick, Wait},
        outbox::{Fate, LinkState, Message, Operation},
        rdma::{
            operation::{Posted, Tracker, Verb},
            ring::Signal,
            Frame, Link, Settings, Step, TransportType,
        },
        session::Session,
        wire::classic::HEADER_LEN,
        Mode, Role,
    },
    storage::{assemble, new_session, Fifo, Map},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Body {
    /// A probe has none.
    id: Option<Id>,
    letter: Letter,
    requests_posted: u8,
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
    /// The fragments of the message that is arriving.
    partial: Vec<u8>,
    /// The operation that is partly posted.
    operation: Option<Tracker>,
    /// An event has yet to be followed by [`Self::run`].
    pub(crate) is_scheduled: bool,
    pub(crate) is_ticking: bool,
    pub(crate) wait: Wait,
    pub(crate) has_given_up: bool,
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
            partial: Vec::new(),
            operation: None,
            is_scheduled: false,
            is_ticking: false,
            wait: Wait::Handshake,
            has_given_up: false,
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
            receive_size: link.receive_size(),
            solicited_only,
        };
        self.link = Some(link);
        self.is_scheduled = true;
        shape
    }

    pub(crate) fn established(&mut self) {
        self.link.as_mut().unwrap().established();
        self.is_scheduled = true;
    }

    pub(crate) fn close(&mut self, ledger: &mut Ledger) {
        (self.link, self.operation) = (None, None);
        self.partial.clear();
        (self.is_scheduled, self.is_ticking, self.has_given_up) = (false, false, false);
        self.wait = Wait::Handshake;
        self.session.outbox.rewind(|message| {
            message.body.id.inspect(|&id| ledger.discarded(id));
        });
    }

    pub(crate) fn submit(&mut self, id: Id, letter: Letter) {
        let body = Body {
            id: Some(id),
            letter,
            requests_posted: 0,
        };
        let mut message = Message::new(letter.header(id), body);
        message.wants_ack = letter.wants_ack;
        if let Some(transfer) = letter.transfer {
            message.operation = Operation::Waiting;
            message.wants_ack = true;
            message.silent = transfer.silent;
        }
        self.push(message);
    }

    fn push(&mut self, message: Message<Body>) {
        self.session.outbox.push(message).unwrap();
        self.is_scheduled |= self
            .link
            .as_ref()
            .is_some_and(|link| !link.is_packing(self.wait, &self.session.outbox));
    }

    pub(crate) fn cancel(&mut self, socket: u8, ledger: &mut Ledger) {
        self.session.outbox.cancel(
            self.link
                .as_ref()
                .filter(|link| link.is_open())
                .map_or(LinkState::Down, |_| LinkState::Up),
            |message| message.body.id.is_some() && message.body.letter.socket == socket,
            |message, fate| {
                let id = message.body.id.unwrap();
                match fate {
                    Fate::SentOnce => ledger.weaken(id, Promise::UnlessLinkDrops),
                    Fate::Removed => {
                        ledger.weaken(id, Promise::None);
                        ledger.discarded(id);
                    }
                }
            },
        );
        self.is_scheduled = self.link.is_some();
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

    /// Without `has_memory`, the first message to end in the frame costs the link instead.
    pub(crate) fn receive(
        &mut self,
        frame: &[u8],
        has_memory: bool,
        ledger: &mut Ledger,
        coverage: &mut Coverage,
    ) {
        const HONEST: &str = "an honest peer is accused";
        (self.is_scheduled, self.is_ticking) = (true, true);
        let link = self.link.as_mut().unwrap();
        let peer_map = self.peer_map.edit();
        let mut arrival = link
            .receive(frame, &mut self.session, peer_map)
            .expect(HONEST);
        if arrival.cleared != 0 || arrival.has_congestion_update {
            self.sleepers &= !ports::select(|port| arrival.cleared & bit_of(port) != 0);
            self.sleepers |= ports::select(|port| peer_map.contains(port));
        }

        let receive_sequence = &mut self.session.receive_sequence;
        while let Some(fragment) = link
            .next_fragment(frame, &mut arrival, receive_sequence)
            .expect(HONEST)
        {
            self.partial
                .extend_from_slice(&frame[fragment.bytes.clone()]);
            if !fragment.is_last {
                continue;
            }
            if !has_memory {
                self.has_given_up = true;
                return;
            }
            let disposition = fragment.disposition();
            coverage.note(Event::Duplicate, disposition == Disposition::Duplicate);
            if disposition == Disposition::Deliver {
                ledger.delivered(&fragment.header, &self.partial);
            }
            self.partial.clear();
            link.delivered(&fragment, receive_sequence);
        }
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
    pub(crate) fn refill(&mut self, end: &mut End, budget: u32) -> bool {
        let link = self.link.as_mut().unwrap();
        for _ in 0..link.receives_wanted().min(budget) {
            end.post_receive();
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
        self.free_acknowledged(ledger);
        let is_refilled = self.refill(end, budget.receives);
        let wait = self.send(end, budget.sends, ledger, coverage);
        self.is_scheduled = !is_refilled || wait.is_none();
        self.wait = wait.unwrap_or(self.wait);
    }

    fn free_acknowledged(&mut self, ledger: &mut Ledger) {
        while let Some(message) = self.session.outbox.pop_acknowledged() {
            message.body.id.inspect(|&id| ledger.freed(id, false));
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
            match link.plan(&self.session, map) {
                Step::Send(frame) => {
                    self.post_frame(&frame, end, coverage);
                    last = Some(frame);
                }
                Step::Operate => {
                    self.post_transfer(end, ledger);
                    last = None;
                }
                Step::Stop(wait) => {
                    self.check_stop(wait, last.as_ref(), end);
                    coverage.note(Event::OutOfSlots, wait == Wait::Slot);
                    coverage.note(Event::OutOfCredits, wait == Wait::Credit);
                    coverage.note(Event::Packing, wait == Wait::Packing);
                    return Some(wait);
                }
            }
            self.is_ticking = true;
        }
        None
    }

    fn post_frame(&mut self, frame: &Frame, end: &mut End, coverage: &mut Coverage) {
        let (link, outbox) = (self.link.as_mut().unwrap(), &mut self.session.outbox);
        let map = link.needs_map().then(|| self.local_map.bytes());
        let bytes = assemble(frame, outbox, map.unwrap_or_default(), |body| {
            payload(body.id.unwrap_or(0), body.letter.len)
        });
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
        coverage.note(Event::Probe, is_probe);
        coverage.note(Event::Packed, frame.packed > 0);
        coverage.note(Event::Unsignaled, frame.signal == Signal::No);
        coverage.note(Event::ThrottleSignal, frame.signal == Signal::Throttle);
        coverage.note(Event::RingWrap, link.ring().head() == 0);
    }

    fn post_transfer(&mut self, end: &mut End, ledger: &mut Ledger) {
        let (link, outbox) = (self.link.as_mut().unwrap(), &mut self.session.outbox);
        let body = outbox.current_body().unwrap();
        let (id, transfer) = (body.id.unwrap(), body.letter.transfer.unwrap());
        body.requests_posted += 1;
        let posted = if body.requests_posted == transfer.requests {
            Posted::All
        } else {
            Posted::Part
        };
        let verb = if transfer.fetches {
            Verb::Read
        } else {
            Verb::Write
        };
        let started = self.operation.take();
        let mut tracker = started.or_else(|| link.start_operation(outbox)).unwrap();
        let signal = link.operation_sent(&mut tracker, verb, posted, outbox);
        self.operation = (!tracker.is_posted()).then_some(tracker);
        let needs_fence = transfer.fetches && !transfer.silent;
        end.post(Work::Transfer { id, needs_fence }, signal != Signal::No);
        ledger.weaken(id, Promise::UnlessLinkDrops);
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
