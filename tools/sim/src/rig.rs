// SPDX-License-Identifier: GPL-2.0

//! One link on its own, fed with frames that a test makes up.

use crate::{
    proto::{
        address::{Address, ConnectionKey, Transport},
        control::Cookie,
        link::{Disposition, Fragment, Reassembly, Tick, TICK},
        outbox::{Message, Operation},
        rdma::{
            operation::{Posted, Tracker, Verb},
            recovery::{Admission, History},
            Frame, Link, Settings, Step, TransportType, Verdict,
        },
        region::{Access, AccessKind},
        session::Session,
        time::Duration,
        wire::{classic, native, Encoded},
        Header, Mode, Role, Violation,
    },
    storage::{assemble, empty_map, new_session, newest_first, Fifo, Map},
};
use zerocopy::IntoBytes;

pub(crate) const GENERATION: u64 = 11;

/// The ticks after which a silent peer is given up.
pub(crate) const TIMEOUT_TICKS: u64 = 5;

pub(crate) const SETTINGS: Settings = Settings {
    send_slots: 256,
    receive_slots: 64,
    signal_interval: 16,
    signaled_len: usize::MAX,
    small_buffers: false,
    max_unacked_messages: 8,
    max_unacked_bytes: 1 << 20,
    peer_timeout: Duration::from_millis(TIMEOUT_TICKS * TICK.as_millis()),
    avoid_fence: false,
    is_alternate: false,
    first_slot: u32::MAX - 2,
};

/// From a peer that has never met this node.
pub(crate) const GREETING: native::Greeting = native::Greeting {
    generation: 22,
    peer_generation: 0,
    received: 0,
    frame_size: native::FRAME_SIZE as u32,
    notice: None,
    features: native::FEATURES,
};

/// A native header that says nothing.
pub(crate) const PLAIN: native::FrameHeader = native::FrameHeader {
    flags: 0,
    updates: 0,
    grant: 0,
    window: 128,
    allowance: 0,
    ack: 0,
};

pub(crate) fn key(local: &str, peer: &str) -> ConnectionKey {
    let [local, peer] = [local, peer].map(|ip| Address::new(ip.parse().unwrap(), 0));
    ConnectionKey {
        local,
        peer,
        tos: 5,
        transport: Transport::Rdma,
    }
}

pub(crate) fn new_link(mode: Mode, role: Role) -> Link {
    Link::new(mode, role, TransportType::Ib, &SETTINGS)
}

pub(crate) fn header(sequence: u64, len: usize) -> Header {
    Header {
        sequence,
        len: len as u32,
        source_port: 2,
        dest_port: 3,
        ..Header::default()
    }
}

pub(crate) fn native_frame(header: native::FrameHeader, rest: &[u8]) -> Vec<u8> {
    let mut head = Encoded::<{ native::HEADER_LEN }>::new();
    header.encode(&mut head);
    [head.bytes(), rest].concat()
}

pub(crate) fn greeting_frame(greeting: native::Greeting) -> Vec<u8> {
    let header = native::FrameHeader {
        flags: native::GREETING,
        grant: 100,
        ..PLAIN
    };
    let mut body = Encoded::<32>::new();
    greeting.encode(&mut body);
    native_frame(header, body.bytes())
}

pub(crate) fn access(kind: AccessKind, offset: u64, len: u32) -> Access {
    Access {
        kind,
        cookie: Cookie::new(7, 0),
        offset,
        len,
    }
}

/// What a [`Rig`] says that `cookie` stands for on its device.
pub(crate) fn translated(cookie: Cookie) -> Cookie {
    Cookie(cookie.0 ^ 0x100)
}

pub(crate) fn check_frame(access: &Access) -> Vec<u8> {
    let header = native::FrameHeader {
        flags: native::CHECK,
        ..PLAIN
    };
    let mut body = Encoded::<{ native::CHECK_LEN }>::new();
    native::encode_check(
        &native::Check {
            access: *access,
            translates: false,
        },
        &mut body,
    );
    native_frame(header, body.bytes())
}

pub(crate) fn classic_frame(message: Header, ack: u64, flags: u8, payload: &[u8]) -> Vec<u8> {
    let header = classic::FrameHeader {
        message,
        ack,
        flags,
    };
    [header.encode().as_bytes(), payload].concat()
}

/// The next fragment of `frame`, found in the module's two ways, which have to agree.
pub(crate) fn next_fragment(
    reassembly: &mut Reassembly,
    frame: &[u8],
) -> Result<Option<Fragment>, Violation> {
    let mut quick = reassembly.clone();
    let plain = quick.next_plain(frame);
    if plain.is_none() {
        assert_eq!(quick, *reassembly, "the short way leaves a trace");
    }
    let fragment = reassembly.next_fragment(frame);
    if let Some(plain) = plain {
        assert_eq!(plain.disposition(), Disposition::Deliver);
        assert_eq!((&fragment, &*reassembly), (&Ok(Some(plain)), &quick));
    }
    fragment
}

pub(crate) struct Rig {
    pub(crate) link: Link,
    pub(crate) session: Session<Fifo<Vec<u8>>>,
    pub(crate) local_map: Map,
    pub(crate) peer_map: Map,
    pub(crate) delivered: Vec<(Header, Vec<u8>)>,
    /// For each of those, whether it would stay in its receive buffer.
    pub(crate) kept: Vec<bool>,
    pub(crate) reassembly: Reassembly,
    partial: Vec<u8>,
}

impl Rig {
    /// The accepting side, before the peer's first frame.
    pub(crate) fn accepting(mode: Mode) -> Self {
        let mut rig = Self {
            link: new_link(mode, Role::Passive),
            session: new_session(GENERATION, 1),
            local_map: empty_map(),
            peer_map: empty_map(),
            delivered: Vec::new(),
            kept: Vec::new(),
            reassembly: Reassembly::default(),
            partial: Vec::new(),
        };
        rig.refill();
        rig
    }

    /// A link that has said all that it says on opening.
    pub(crate) fn open(mode: Mode) -> Self {
        let mut rig = Self::accepting(mode);
        rig.link.established();
        if mode == Mode::Native {
            rig.feed(&greeting_frame(GREETING)).unwrap();
        }
        rig.transmit();
        if mode == Mode::Classic {
            let rewound = classic_frame(Header::default(), u64::MAX, 0, &[]);
            rig.feed(&rewound).unwrap();
        }
        rig
    }

    /// Drops the link, and goes on with `link`.
    pub(crate) fn replace_link(&mut self, link: Link) {
        self.session.outbox.rewind(|_, _| {});
        self.partial.clear();
        self.reassembly = Reassembly::default();
        self.link = link;
        self.link.ports_changed(&self.local_map.occupied());
        self.refill();
    }

    fn refill(&mut self) {
        while self.link.receives_wanted() > 0 {
            self.link.receive_posted();
        }
    }

    pub(crate) fn queue(&mut self, len: usize) {
        let message = Message::new(header(0, len), vec![0xa5; len]);
        self.session.outbox.push(message).unwrap();
    }

    /// Cancels what `chosen` picks. Returns for each, oldest first, whether it was removed.
    pub(crate) fn cancel(&mut self, chosen: impl Fn(&Header) -> bool) -> Vec<bool> {
        let outbox = &mut self.session.outbox;
        let keys = newest_first(outbox, |message| chosen(&message.header));
        let mut removed: Vec<_> = keys
            .iter()
            .map(|&key| outbox.cancel(key).is_some())
            .collect();
        removed.reverse();
        removed
    }

    /// Takes in a frame, and returns the bits of the ports that it cleared.
    pub(crate) fn feed(&mut self, frame: &[u8]) -> Result<u64, Violation> {
        let cleared = self.take(frame)?;
        self.deliver(frame).map(|()| cleared)
    }

    /// The first half of that, up to the frame's messages.
    pub(crate) fn take(&mut self, frame: &[u8]) -> Result<u64, Violation> {
        let (link, session) = (&mut self.link, &mut self.session);
        let (may_congest, was_empty) = (link.may_congest(frame), self.peer_map.is_empty());
        let arrival = link.receive(frame, session, &mut self.peer_map, &mut self.reassembly)?;
        assert!(may_congest || !was_empty || self.peer_map.is_empty());
        link.answer_check(|check| match check.access.cookie {
            cookie if cookie.key() == 0 => Verdict::Refused,
            cookie => Verdict::Allowed(translated(cookie)),
        });
        Ok(arrival.cleared)
    }

    /// The second.
    pub(crate) fn deliver(&mut self, frame: &[u8]) -> Result<(), Violation> {
        let result = self.reassemble(frame);
        self.link.delivered(&mut self.reassembly, &mut self.session);
        result
    }

    fn reassemble(&mut self, frame: &[u8]) -> Result<(), Violation> {
        while let Some(fragment) = next_fragment(&mut self.reassembly, frame)? {
            self.partial
                .extend_from_slice(&frame[fragment.bytes.clone()]);
            if fragment.is_last {
                let bytes = std::mem::take(&mut self.partial);
                assert_eq!(bytes.len(), fragment.header.size());
                if fragment.disposition() != Disposition::Duplicate {
                    self.delivered.push((fragment.header, bytes));
                    self.kept.push(fragment.keeps_buffer);
                }
                self.reassembly.delivered(&fragment);
            }
        }
        Ok(())
    }

    pub(crate) fn tick(&mut self) -> Tick {
        self.link.tick(&self.session.outbox, Some(&self.peer_map))
    }

    /// Sends so many frames, none of which completes.
    pub(crate) fn post(&mut self, frames: usize) {
        for _ in 0..frames {
            let Step::Send(frame) = self.link.plan(&self.session, Some(&self.local_map)) else {
                panic!("nothing to send");
            };
            self.link.sent(&frame, &mut self.session.outbox);
        }
    }

    /// Queues an atomic, and posts its check if the link has come to it and may send one.
    pub(crate) fn ask(&mut self) {
        let mut message = Message::new(header(0, 0), Vec::new());
        message.operation = Operation::Waiting;
        self.session.outbox.push(message).unwrap();
        let (history, map) = (
            History::new(access(AccessKind::Atomic, 0, 8)),
            Some(&self.local_map),
        );
        if let Step::Operate = self.link.plan(&self.session, map) {
            if let Admission::Check(frame) =
                self.link
                    .admit(&self.session, map, [history].iter(), || false)
            {
                self.link.sent(&frame, &mut self.session.outbox);
            }
        }
    }

    /// Starts the current message's operation, and posts one request of it.
    pub(crate) fn operate(&mut self, verb: Verb, posted: Posted) -> Tracker {
        let outbox = &mut self.session.outbox;
        let mut tracker = self.link.start_operation(outbox, None).unwrap();
        self.link
            .operation_sent(&mut tracker, verb, posted, 0, outbox);
        tracker
    }

    /// Sends all that the link will, on an adapter that completes each request at once.
    pub(crate) fn transmit(&mut self) -> Vec<(Frame, Vec<u8>)> {
        while self.session.outbox.pop_acknowledged().is_some() {}
        self.refill();
        let mut sent = Vec::new();
        while let Step::Send(frame) = self.link.plan(&self.session, Some(&self.local_map)) {
            let outbox = &mut self.session.outbox;
            let bytes = assemble(&frame, outbox, self.local_map.bytes(), |body| body.into());
            self.link.sent(&frame, outbox);
            self.link.retire(1);
            sent.push((frame, bytes));
            assert!(sent.len() < 100_000, "the link never stops sending");
        }
        sent
    }
}
