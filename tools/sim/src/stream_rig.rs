// SPDX-License-Identifier: GPL-2.0

//! One end of a link over TCP, whose streams the test reads and writes.

use crate::{
    proto::{
        congestion::{group_of, Groups},
        link::Disposition,
        outbox::Message,
        session::Session,
        tcp::{Control, Item, Link, Parser, Settings, Step},
        time::Duration,
        wire::tcp::{hello, LANES},
        Header, Mode, Role, Violation,
    },
    storage::{append, empty_map, new_session, Fifo, Map},
};
use std::{array, convert::Infallible, mem};

pub(crate) const PEER_TIMEOUT: Duration = Duration::from_millis(2000);

#[derive(Clone)]
pub(crate) struct StreamRig {
    pub(crate) link: Link,
    pub(crate) session: Session<Fifo<Vec<u8>>>,
    pub(crate) local_map: Map,
    pub(crate) peer_map: Map,
    pub(crate) delivered: Vec<(Header, Vec<u8>)>,
    pub(crate) controls: Vec<Control>,
    settings: Settings,
    /// The parser of each lane, and what it has of a message.
    lanes: [(Parser, Vec<u8>); LANES],
    /// What goes before the first frame.
    opening: Vec<u8>,
}

impl StreamRig {
    /// One that has a stream on lane 0.
    pub(crate) fn new(mode: Mode, role: Role, generation: u64) -> Self {
        let settings = Settings {
            peer_timeout: PEER_TIMEOUT,
            generation: generation as u32,
        };
        let mut rig = Self {
            link: Link::new(mode, role, &settings),
            session: new_session(generation, 1),
            local_map: empty_map(),
            peer_map: empty_map(),
            delivered: Vec::new(),
            controls: Vec::new(),
            settings,
            lanes: array::from_fn(|_| (Parser::new(mode), Vec::new())),
            opening: Vec::new(),
        };
        rig.reconnect(role);
        rig
    }

    /// Drops the link, and goes on with another that has a stream on lane 0.
    pub(crate) fn reconnect(&mut self, role: Role) {
        let mode = self.link.mode();
        self.link.ended(&mut self.session, &self.local_map);
        self.session.outbox.rewind(|_, _| {});
        self.link = Link::new(mode, role, &self.settings);
        self.link.ports_changed(&self.local_map.occupied());
        self.add_lane(0);
        self.opening = match mode {
            Mode::Native => hello(false).to_vec(),
            Mode::Classic => Vec::new(),
        };
    }

    pub(crate) fn add_lane(&mut self, lane: usize) {
        self.lanes[lane] = (Parser::new(self.link.mode()), Vec::new());
        self.link.add_lane(lane, &mut self.session);
    }

    pub(crate) fn queue(&mut self, port: u16, payload: Vec<u8>) {
        let mut message = Message::new(Header::new(payload.len(), 2, port), payload);
        message.wants_ack = port % 2 == 0;
        self.session.outbox.push(message).unwrap();
    }

    /// Congests a local port, or clears it.
    pub(crate) fn flip(&mut self, port: u16) {
        let mut groups = Groups::default();
        self.local_map.set(port, !self.local_map.contains(port));
        groups.insert(group_of(port));
        self.link.ports_changed(&groups);
    }

    /// All that the link sends now.
    pub(crate) fn write(&mut self) -> Vec<u8> {
        while self.session.outbox.pop_acknowledged().is_some() {}
        let mut bytes = mem::take(&mut self.opening);
        loop {
            let frame = match self.link.plan(&self.session, Some(&self.local_map)) {
                Step::Send(frame) => frame,
                Step::Fail => {
                    self.session.outbox.skip_current();
                    continue;
                }
                Step::Split(_) | Step::Stop => return bytes,
            };
            let (outbox, end) = (&mut self.session.outbox, bytes.len() + frame.len);
            let Ok(()) = frame.parts(outbox, self.local_map.bytes(), |part| {
                append(&mut bytes, part, |body| body.into());
                Ok::<(), Infallible>(())
            });
            assert_eq!(bytes.len(), end, "a frame's parts miss its length");
            self.link.sent(&frame, outbox);
            assert!(end < 1 << 26, "the link never stops sending");
        }
    }

    /// Takes in the next `chunk` of a lane's stream.
    pub(crate) fn read(&mut self, lane: usize, chunk: &[u8]) -> Result<(), Violation> {
        self.settle(lane);
        self.lanes[lane].0.begin_chunk();
        loop {
            let control = self.deliver(lane, chunk);
            self.settle(lane);
            let Some(control) = control? else {
                return Ok(());
            };
            self.controls.push(control);
            if let Control::Ping(ping) = &control {
                self.session.answer_ping(ping, &self.peer_map, Vec::new());
            }
            self.link
                .receive(lane, &control, &mut self.session, &mut self.peer_map)?;
            self.settle(lane);
        }
    }

    fn settle(&mut self, lane: usize) {
        self.link
            .settle(lane, &mut self.lanes[lane].0, &mut self.session);
    }

    /// Delivers the messages up to something for the link, or up to the end of `chunk`.
    fn deliver(&mut self, lane: usize, chunk: &[u8]) -> Result<Option<Control>, Violation> {
        let ((parser, partial), delivered) = (&mut self.lanes[lane], &mut self.delivered);
        loop {
            let Ok(()) = parser.deliver_plain(chunk, |header, payload| {
                delivered.push((*header, payload.to_vec()));
                Ok::<(), Infallible>(())
            });
            let fragment = match parser.next(chunk)? {
                Some(Item::Fragment(fragment)) => fragment,
                Some(Item::Control(control)) => return Ok(Some(control)),
                None => return Ok(None),
            };
            partial.extend_from_slice(&chunk[fragment.bytes.clone()]);
            parser.consume(&fragment);
            if fragment.is_last {
                let bytes = mem::take(partial);
                assert_eq!(bytes.len(), fragment.header.size());
                match fragment.disposition() {
                    Disposition::Deliver => delivered.push((fragment.header, bytes)),
                    Disposition::Ping => return Ok(Some(Control::Ping(fragment.header))),
                    Disposition::Duplicate | Disposition::Ignore => {}
                }
            }
        }
    }
}
