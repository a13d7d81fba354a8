// SPDX-License-Identifier: GPL-2.0

//! What is done with a frame's messages, and when they count as received.

use crate::{
    proto::{
        wire::{native::*, Reader},
        Header, Mode,
    },
    rig::{header, native_frame, Rig, PLAIN},
};

/// A frame with a message for each port and length.
fn frame_of(flags: u8, messages: &[(u16, usize)]) -> Vec<u8> {
    let records = (1..).zip(messages).map(|(sequence, &(dest_port, len))| {
        let header = Header {
            dest_port,
            ..header(sequence, len)
        };
        [encode_record(&header).bytes(), &vec![0; len]].concat()
    });
    let records: Vec<_> = records.flatten().collect();
    native_frame(FrameHeader { flags, ..PLAIN }, &records)
}

fn acks_sent(rig: &mut Rig) -> Vec<u64> {
    let ack = |(_, bytes): (_, Vec<u8>)| FrameHeader::parse(&mut Reader(&bytes)).unwrap().ack;
    rig.transmit().into_iter().map(ack).collect()
}

#[test]
fn only_a_page_of_messages_for_one_port_keeps_a_buffer() {
    let kept = |messages: &[_]| {
        let mut rig = Rig::open(Mode::Native);
        rig.feed(&frame_of(0, messages)).unwrap();
        rig.kept
    };
    let half = 2048 - RECORD_LEN;
    assert_eq!(kept(&[(7, half), (7, half), (7, 0)]), [true; 3]);
    assert_eq!(kept(&[(7, half), (7, half - 1), (8, 0)]), [false; 3]);
    assert_eq!(kept(&[(7, half), (8, 1), (7, half)]), [false; 3]);
    assert_eq!(kept(&[(8, 1), (7, 4096), (8, 1)]), [false, true, false]);
}

#[test]
fn a_frame_sent_amid_a_delivery_neither_acknowledges_it_nor_answers_its_request() {
    let mut rig = Rig::open(Mode::Native);
    let frame = frame_of(ACK_REQUEST, &[(7, 1), (7, 1)]);
    rig.take(&frame).unwrap();
    assert_eq!(acks_sent(&mut rig), [0; 0]);
    rig.queue(1);
    assert_eq!(acks_sent(&mut rig), [0]);
    rig.deliver(&frame).unwrap();
    assert_eq!(acks_sent(&mut rig), [2]);
}

#[test]
fn messages_before_a_violation_count_as_received() {
    let mut rig = Rig::open(Mode::Native);
    let frame = [frame_of(0, &[(7, 1), (7, 1)]), vec![0; 3]].concat();
    assert!(rig.feed(&frame).is_err());
    let expected = rig.session.receive_sequence.expected();
    assert_eq!((rig.delivered.len(), expected), (2, 3));
}
