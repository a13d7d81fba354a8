// SPDX-License-Identifier: GPL-2.0

//! One link on its own, fed with frames that a test makes up.

use crate::{
    proto::{
        link::{Frame, Link, Session, Settings, Step},
        outbox::Message,
        wire::{classic, native, Encoded},
        Envelope, Mode, Violation,
    },
    storage::{assemble, empty_map, new_session, Fifo, Map},
};

pub(crate) const INCARNATION: u64 = 11;

pub(crate) const SETTINGS: Settings = Settings {
    send_slots: 256,
    receive_slots: 64,
    signal_interval: 16,
    max_unacked_messages: 8,
    max_unacked_bytes: 1 << 20,
    patience: 5,
    first_slot: u32::MAX - 2,
};

/// From a peer that has never met this node.
pub(crate) const GREETING: native::Greeting = native::Greeting {
    incarnation: 22,
    peer_incarnation: 0,
    received: 0,
    frame_size: native::FRAME_SIZE as u32,
};

/// A native header that says nothing.
pub(crate) const PLAIN: native::Header = native::Header {
    flags: 0,
    updates: 0,
    grant: 0,
    window: 128,
    ack: 0,
};

pub(crate) fn envelope(sequence: u64, len: usize) -> Envelope {
    Envelope {
        sequence,
        len: len as u32,
        source_port: 2,
        dest_port: 3,
        ..Envelope::default()
    }
}

pub(crate) fn native_frame(header: native::Header, rest: &[u8]) -> Vec<u8> {
    let mut head = Encoded::<{ native::HEADER_LEN }>::new();
    header.encode(&mut head);
    [head.bytes(), rest].concat()
}

pub(crate) fn greeting_frame(greeting: native::Greeting) -> Vec<u8> {
    let header = native::Header {
        flags: native::GREETING,
        grant: 100,
        ..PLAIN
    };
    native_frame(header, greeting.encode().bytes())
}

pub(crate) fn classic_frame(envelope: Envelope, ack: u64, flags: u8, payload: &[u8]) -> Vec<u8> {
    let header = classic::Header {
        envelope,
        ack,
        flags,
    };
    [&header.encode(), payload].concat()
}

pub(crate) struct Rig {
    pub(crate) link: Link,
    pub(crate) session: Session<Fifo<Vec<u8>>>,
    pub(crate) local_map: Map,
    pub(crate) peer_map: Map,
    pub(crate) delivered: Vec<(Envelope, Vec<u8>)>,
    partial: Vec<u8>,
}

impl Rig {
    /// The accepting side, before the peer's first frame.
    pub(crate) fn accepting(mode: Mode) -> Self {
        let mut rig = Self {
            link: Link::new(mode, false, &SETTINGS),
            session: new_session(INCARNATION, 1),
            local_map: empty_map(),
            peer_map: empty_map(),
            delivered: Vec::new(),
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
        rig.pump();
        if mode == Mode::Classic {
            let rewound = classic_frame(Envelope::default(), u64::MAX, 0, &[]);
            rig.feed(&rewound).unwrap();
        }
        rig
    }

    /// Drops the link, and goes on with `link`.
    pub(crate) fn replace_link(&mut self, link: Link) {
        self.session.outbox.rewind(|_| {});
        self.partial.clear();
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
        let message = Message::new(envelope(0, len), vec![0xa5; len]);
        self.session.outbox.push(message).unwrap();
    }

    /// Takes in a frame, and returns the bits of the ports that it cleared.
    pub(crate) fn feed(&mut self, frame: &[u8]) -> Result<u64, Violation> {
        let link = &mut self.link;
        let mut arrival = link.receive(frame, &mut self.session, &mut self.peer_map)?;
        let inbox = &mut self.session.inbox;
        while let Some(piece) = link.next_piece(frame, &mut arrival, inbox)? {
            self.partial.extend_from_slice(&frame[piece.bytes.clone()]);
            if piece.is_last {
                let bytes = std::mem::take(&mut self.partial);
                assert_eq!(bytes.len(), piece.envelope.size());
                if !piece.duplicate {
                    self.delivered.push((piece.envelope, bytes));
                }
                link.delivered(&piece, inbox);
            }
        }
        Ok(arrival.cleared)
    }

    /// Sends all that the link will, on an adapter that completes each request at once.
    pub(crate) fn pump(&mut self) -> Vec<(Frame, Vec<u8>)> {
        while self.session.outbox.pop_acknowledged().is_some() {}
        self.refill();
        let mut sent = Vec::new();
        while let Step::Send(frame) = self.link.plan(&self.session, Some(&self.local_map)) {
            let outbox = &mut self.session.outbox;
            let bytes = assemble(&frame, outbox, self.local_map.bytes(), |body| body);
            self.link.sent(&frame, outbox);
            self.link.retire(1);
            sent.push((frame, bytes));
            assert!(sent.len() < 100_000, "the link never stops sending");
        }
        sent
    }
}
