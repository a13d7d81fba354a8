// SPDX-License-Identifier: GPL-2.0

//! A host that runs the kernel's C module, as far as the wire shows it.
//!
//! It shares no code with the protocol layer, and fails the test wherever the C module would
//! reconnect or go wrong.

use super::{
    ledger::{payload, Id, Ledger, Letter, Promise},
    ports::{self, PortSet},
    queue_pair::{Bytes, End, Shape, Work},
    Budget,
};
use crate::proto::Header;
use std::{collections::VecDeque, mem};

const HEADER: usize = 48;
const FRAGMENT: usize = 4096;
const MAP: usize = 8192;
const IS_MAP: u8 = 1;
const ACK_REQUIRED: u8 = 2;
const RETRANSMITTED: u8 = 4;
/// Messages between two that ask for an acknowledgement.
const MAX_UNACKED: u32 = 8;
/// Only a solicited frame wakes it, so its ring has to hold the longest message.
const RECEIVES: u32 = 260;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct FrameHeader {
    message: Header,
    flags: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Queued {
    id: Id,
    header: FrameHeader,
}

/// What a disconnect forgets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Connection {
    is_up: bool,
    receives_wanted: u32,
    /// How many of the queue's messages have been begun.
    begun: usize,
    /// The message or map that is being sent, and what is left of it.
    sending: Option<(FrameHeader, VecDeque<u8>)>,
    receiving: Option<(FrameHeader, Vec<u8>)>,
    owes_map: bool,
    ack: u64,
    owes_ack: bool,
    ack_heard: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CNode {
    queue: VecDeque<Queued>,
    last_sequence: u64,
    expected: u64,
    unasked: u32,
    congested: PortSet,
    pub(crate) blocked_ports: PortSet,
    connection: Connection,
}

impl CNode {
    pub(crate) const SHAPE: Shape = Shape {
        send_slots: u32::MAX,
        receive_slots: RECEIVES,
        solicited_within: Some(0),
    };

    /// It posts receives only from here on.
    pub(crate) fn established(&mut self) {
        self.connection.is_up = true;
        self.connection.receives_wanted = RECEIVES;
        self.connection.owes_map = true;
    }

    pub(crate) fn close(&mut self, ledger: &mut Ledger) {
        let begun = mem::take(&mut self.connection).begun;
        for queued in self.queue.iter_mut().take(begun) {
            queued.header.flags |= RETRANSMITTED | ACK_REQUIRED;
            // No receiver can tell these from the resends of the life before a restart.
            if !ledger.sender_is_known() {
                ledger.weaken(queued.id, Promise::None);
            }
        }
    }

    pub(crate) fn submit(&mut self, id: Id, letter: Letter) {
        self.last_sequence += 1;
        let asks = letter.wants_ack || self.unasked == MAX_UNACKED;
        self.unasked = if asks { 0 } else { self.unasked + 1 };
        let header = FrameHeader {
            message: Header {
                sequence: self.last_sequence,
                ..letter.header(id)
            },
            flags: if asks { ACK_REQUIRED } else { 0 },
        };
        self.queue.push_back(Queued { id, header });
    }

    pub(crate) fn congest(&mut self, congested: PortSet) {
        self.congested = congested;
        self.connection.owes_map = true;
    }

    pub(crate) fn is_scheduled(&self) -> bool {
        let connection = &self.connection;
        connection.is_up && (connection.receives_wanted > 0 || self.has_frame())
    }

    fn has_frame(&self) -> bool {
        let connection = &self.connection;
        connection.owes_ack
            || connection.owes_map
            || connection.sending.is_some()
            || connection.begun < self.queue.len()
    }

    pub(crate) fn run(&mut self, end: &mut End, budget: Budget) {
        let receives = self.connection.receives_wanted.min(budget.receives);
        (0..receives).for_each(|_| end.post_receive(HEADER + FRAGMENT));
        self.connection.receives_wanted -= receives;
        for _ in 0..budget.sends {
            if !self.has_frame() {
                break;
            }
            let (bytes, solicited) = self.next_frame();
            let work = Work::Send {
                bytes: Bytes(bytes.into()),
                solicited,
                fence: false,
            };
            end.post(work, false);
        }
    }

    fn next_frame(&mut self) -> (Vec<u8>, bool) {
        let ack = self.connection.ack;
        if mem::take(&mut self.connection.owes_ack) {
            return (encode(&FrameHeader::default(), ack), true);
        }
        let sending = self.connection.sending.take();
        let (header, mut rest) = sending.unwrap_or_else(|| self.next_message());
        let mut frame = encode(&header, ack);
        let len = rest.len().min(FRAGMENT);
        frame.extend_from_slice(&rest.as_slices().0[..len]);
        rest.drain(..len);
        let is_last = rest.is_empty();
        self.connection.sending = (!is_last).then_some((header, rest));
        (frame, is_last)
    }

    fn next_message(&mut self) -> (FrameHeader, VecDeque<u8>) {
        if mem::take(&mut self.connection.owes_map) {
            let mut map = vec![0; MAP];
            for port in ports::members(self.congested).map(ports::port) {
                map[usize::from(port / 8)] |= 1 << (port % 8);
            }
            let mut header = FrameHeader::default();
            (header.message.len, header.flags) = (MAP as u32, IS_MAP);
            return (header, map.into());
        }
        let Queued { id, header } = self.queue[self.connection.begun];
        self.connection.begun += 1;
        (header, payload(id, header.message.len).to_vec().into())
    }

    pub(crate) fn receive(&mut self, frame: &[u8], incoming: &mut Ledger, outgoing: &mut Ledger) {
        self.connection.receives_wanted += 1;
        let (header, ack) = decode(frame);
        self.acknowledged(ack, outgoing);
        let identity = |e: &Header| (e.sequence, e.len, e.source_port, e.dest_port);
        let (message, data) = (&header.message, &frame[HEADER..]);
        if message.source_port == 0 && message.dest_port == 0 && data.is_empty() {
            return;
        }

        let receiving = self.connection.receiving.take();
        let (first, mut bytes) = receiving.unwrap_or((header, Vec::new()));
        assert_eq!(
            identity(&first.message),
            identity(message),
            "the C peer sees a fragment of another message"
        );
        let remaining = message.len as usize - bytes.len();
        assert_eq!(data.len(), remaining.min(FRAGMENT), "a fragment's length");
        bytes.extend_from_slice(data);
        if remaining > FRAGMENT {
            self.connection.receiving = Some((first, bytes));
        } else if first.flags == IS_MAP {
            assert_eq!(bytes.len(), MAP, "a congestion map's length");
            self.blocked_ports =
                ports::select(|port| bytes[usize::from(port / 8)] & (1 << (port % 8)) != 0);
        } else {
            self.deliver(&first, &bytes, incoming);
        }
    }

    fn acknowledged(&mut self, ack: u64, ledger: &mut Ledger) {
        let connection = &mut self.connection;
        assert!(ack >= connection.ack_heard, "an acknowledgement falls");
        connection.ack_heard = ack;
        while connection.begun > 0 && self.queue[0].header.message.sequence <= ack {
            let id = self.queue.pop_front().unwrap().id;
            connection.begun -= 1;
            ledger.freed(id, ledger.is_excused(id));
        }
    }

    fn deliver(&mut self, header: &FrameHeader, bytes: &[u8], ledger: &mut Ledger) {
        let message = &header.message;
        self.connection.ack = message.sequence;
        self.connection.owes_ack |= header.flags & ACK_REQUIRED != 0;
        if header.flags & RETRANSMITTED != 0 && message.sequence < self.expected {
            return;
        }
        self.expected = message.sequence.wrapping_add(1);
        if message.dest_port != 0 {
            ledger.delivered(message, bytes);
        }
    }
}

/// The Internet checksum, which is 0 over a header that holds its own.
fn checksum(header: &[u8]) -> u16 {
    let sum = header.chunks(2).fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(u16::from_be_bytes([word[0], word[1]]));
        sum + u16::from(carry)
    });
    !sum
}

fn encode(header: &FrameHeader, ack: u64) -> Vec<u8> {
    let message = &header.message;
    let mut frame = Vec::with_capacity(HEADER + FRAGMENT.min(message.len as usize));
    frame.resize(HEADER, 0);
    frame[0..8].copy_from_slice(&message.sequence.to_be_bytes());
    frame[8..16].copy_from_slice(&ack.to_be_bytes());
    frame[16..20].copy_from_slice(&message.len.to_be_bytes());
    frame[20..22].copy_from_slice(&message.source_port.to_be_bytes());
    frame[22..24].copy_from_slice(&message.dest_port.to_be_bytes());
    frame[24] = header.flags;
    if message.cookie != 0 {
        frame[32] = 3;
        frame[33..37].copy_from_slice(&(message.cookie as u32).to_be_bytes());
        frame[37..41].copy_from_slice(&((message.cookie >> 32) as u32).to_be_bytes());
    }
    let checksum = checksum(&frame);
    frame[30..32].copy_from_slice(&checksum.to_be_bytes());
    frame
}

fn decode(frame: &[u8]) -> (FrameHeader, u64) {
    assert_eq!(checksum(&frame[..HEADER]), 0, "a header's checksum");
    let field = |at: usize, len: usize| {
        let bytes = frame[at..at + len].iter();
        bytes.fold(0, |value, &byte| (value << 8) | u64::from(byte))
    };
    let mut message = Header {
        sequence: field(0, 8),
        len: field(16, 4) as u32,
        source_port: field(20, 2) as u16,
        dest_port: field(22, 2) as u16,
        ..Header::default()
    };
    let mut at = 32;
    while at < HEADER && frame[at] != 0 {
        match frame[at] {
            2 => message.used_key = Some(field(at + 1, 4) as u32),
            3 => message.cookie = field(at + 1, 4) | (field(at + 5, 4) << 32),
            other => panic!("the C peer sees extension {other}"),
        }
        at += if frame[at] == 2 { 5 } else { 9 };
    }
    let flags = frame[24];
    (FrameHeader { message, flags }, field(8, 8))
}
