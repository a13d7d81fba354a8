// SPDX-License-Identifier: GPL-2.0

//! What a classic link says, and what it makes of the C module's frames.

use crate::{
    proto::{
        link::Tick,
        rdma::{ring::Signal, Step},
        wire::classic::*,
        Header, Mode, Role,
    },
    rig::{classic_frame, header, new_link, Rig, SETTINGS, TIMEOUT_TICKS},
};

/// The header and the length of the payload of each frame that is sent.
fn sent(rig: &mut Rig) -> Vec<(FrameHeader, usize)> {
    let frames = rig.transmit().into_iter();
    frames
        .map(|(_, bytes)| {
            (
                FrameHeader::parse(&bytes).unwrap(),
                bytes.len() - HEADER_LEN,
            )
        })
        .collect()
}

fn flags_sent(rig: &mut Rig) -> Vec<u8> {
    sent(rig).iter().map(|(header, _)| header.flags).collect()
}

#[test]
fn the_map_opens_each_link_once_it_is_established() {
    let mut rig = Rig::accepting(Mode::Classic);
    rig.queue(1);
    assert!(rig.transmit().is_empty());
    rig.link.established();
    assert_eq!(
        flags_sent(&mut rig),
        [CONGESTION_MAP, CONGESTION_MAP, ACK_REQUIRED]
    );
}

#[test]
fn the_first_message_waits_until_the_peer_is_rewound() {
    let mut rig = Rig::accepting(Mode::Classic);
    rig.link.established();
    rig.queue(5);
    let said = |rig: &mut Rig| -> Vec<_> {
        sent(rig)
            .iter()
            .map(|(h, len)| (h.message.sequence, h.flags, *len))
            .collect()
    };
    assert_eq!(said(&mut rig)[2..], [(u64::MAX, ACK_REQUIRED, 1)]);
    for (ack, expected) in [(0, &[][..]), (u64::MAX, &[(1, 0, 5)])] {
        rig.feed(&classic_frame(Header::default(), ack, 0, &[]))
            .unwrap();
        assert_eq!(said(&mut rig), expected);
    }
    assert!(rig.session.outbox.pop_acknowledged().is_none());
}

#[test]
fn a_message_is_cut_into_fragments_of_which_the_last_is_solicited() {
    let cases: [(_, &[_]); 3] = [
        (0, &[(0, true)]),
        (4096, &[(4096, true)]),
        (8193, &[(4096, false), (4096, false), (1, true)]),
    ];
    for (len, expected) in cases {
        let mut rig = Rig::open(Mode::Classic);
        rig.queue(len);
        let frames = rig.transmit().into_iter();
        let shapes: Vec<_> = frames
            .map(|(f, _)| (f.len - HEADER_LEN, f.solicited))
            .collect();
        assert_eq!(shapes, expected);
    }
}

#[test]
fn every_ninth_message_asks_for_an_acknowledgement() {
    let mut rig = Rig::open(Mode::Classic);
    rig.queue(1);
    (1..20).for_each(|_| rig.queue(1));
    let flags = flags_sent(&mut rig);
    let asking: Vec<_> = (0..20).filter(|&i| flags[i] == ACK_REQUIRED).collect();
    assert_eq!(asking, [8, 17]);
}

#[test]
fn so_does_the_one_that_passes_the_byte_limit() {
    let mut rig = Rig::open(Mode::Classic);
    rig.queue(SETTINGS.max_unacked_bytes);
    rig.queue(1);
    assert_eq!(flags_sent(&mut rig)[255..], [0, ACK_REQUIRED]);
}

#[test]
fn a_new_link_flags_its_resends_and_acknowledges_nothing() {
    let mut rig = Rig::open(Mode::Classic);
    rig.queue(1);
    rig.feed(&classic_frame(header(40, 0), 0, 0, &[])).unwrap();
    assert_eq!(sent(&mut rig)[0].0.ack, 40);
    rig.queue(1);
    rig.replace_link(new_link(Mode::Classic, Role::Active));
    let frames = sent(&mut rig);
    let said: Vec<_> = frames[2..].iter().map(|(h, _)| (h.flags, h.ack)).collect();
    assert_eq!(said, [(RETRANSMITTED | ACK_REQUIRED, 0), (0, 0)]);
}

#[test]
fn an_old_number_is_a_duplicate_only_with_the_flag() {
    let mut rig = Rig::open(Mode::Classic);
    let resend = RETRANSMITTED | ACK_REQUIRED;
    for (sequence, flags) in [
        (5, 0),
        (5, resend),
        (6, resend),
        (1, 0),
        (2, resend),
        (2, resend),
    ] {
        rig.feed(&classic_frame(header(sequence, 0), 0, flags, &[]))
            .unwrap();
        assert_eq!(rig.transmit().len(), usize::from(flags == resend));
    }
    let delivered: Vec<_> = rig.delivered.iter().map(|(e, _)| e.sequence).collect();
    assert_eq!(delivered, [5, 6, 1, 2]);
}

#[test]
fn requests_that_come_while_an_acknowledgement_is_in_flight_share_the_next() {
    let mut rig = Rig::open(Mode::Classic);
    let mut answer = |sequence| {
        rig.feed(&classic_frame(header(sequence, 0), 0, ACK_REQUIRED, &[]))
            .unwrap();
        let Step::Send(frame) = rig.link.plan(&rig.session, Some(&rig.local_map)) else {
            return None;
        };
        rig.link.sent(&frame, &mut rig.session.outbox);
        Some(frame.signal)
    };
    assert_eq!(
        [1, 2, 3].map(&mut answer),
        [Some(Signal::Routine), None, None]
    );
    rig.link.retire(1);
    let acks: Vec<_> = sent(&mut rig).iter().map(|(h, _)| h.ack).collect();
    assert_eq!(acks, [3]);
}

#[test]
fn a_lull_ends_with_a_probe_that_is_no_acknowledgement_frame() {
    let mut rig = Rig::open(Mode::Classic);
    rig.queue(1);
    rig.transmit();
    assert_eq!(rig.tick(), Tick::Again);
    assert!(rig.transmit().is_empty());
    assert_eq!(rig.tick(), Tick::Again);
    let (header, len) = sent(&mut rig)[0];
    let message = header.message;
    assert_eq!(
        (header.flags, message.sequence, message.len, len),
        (ACK_REQUIRED, 1, 1, 1)
    );
    assert_eq!(rig.session.outbox.next_sequence(), 2);
}

#[test]
fn a_congested_peer_is_sent_a_frame_now_and_then() {
    for mode in [Mode::Classic, Mode::Native] {
        let mut rig = Rig::open(mode);
        let mut frames = |congested| -> usize {
            rig.peer_map.set(9, congested);
            let tick = |_| {
                assert_eq!(rig.tick() == Tick::Again, congested);
                rig.transmit().len()
            };
            (0..100).map(tick).sum()
        };
        assert_eq!((frames(false), frames(true)), (0, 2));
    }
}

#[test]
fn a_peer_that_neither_answers_nor_takes_frames_is_given_up() {
    let mut rig = Rig::open(Mode::Classic);
    rig.queue(1);
    let mut ticks = (1..100).map(|_| rig.tick());
    let given_up = ticks.position(|tick| tick == Tick::PeerIsDead);
    assert_eq!(given_up, Some(TIMEOUT_TICKS as usize));
}
