// SPDX-License-Identifier: GPL-2.0

//! What a native link says, and when.

use crate::{
    proto::{
        link::{Tick, Wait},
        outbox::{Message, Operation},
        rdma::{
            operation::{Posted, Verb},
            ring::Signal,
            Link, Settings, Step, TransportType,
        },
        wire::{native::*, Reader},
        Mode, Role,
    },
    rig::{
        self, greeting_frame, header, native_frame, new_link, Rig, GENERATION, PLAIN, SETTINGS,
        TIMEOUT_TICKS,
    },
};

fn headers_sent(rig: &mut Rig) -> Vec<FrameHeader> {
    let frames = rig.transmit().into_iter();
    frames
        .map(|(_, bytes)| FrameHeader::parse(&mut Reader(&bytes)).unwrap())
        .collect()
}

fn reconnect(rig: &mut Rig, greeting: Greeting) {
    rig.replace_link(new_link(Mode::Native, Role::Passive));
    rig.feed(&greeting_frame(greeting)).unwrap();
}

#[test]
fn the_accepting_side_is_silent_until_it_is_greeted() {
    let mut rig = Rig::accepting(Mode::Native);
    rig.queue(1);
    rig.link.established();
    rig.tick();
    assert!(rig.transmit().is_empty());
    rig.feed(&greeting_frame(rig::GREETING)).unwrap();
    let flags: Vec<_> = headers_sent(&mut rig).iter().map(|h| h.flags).collect();
    assert_eq!(flags, [GREETING, MAP_COMPLETE]);
}

/// siw can leave a very early greeting unread until more data follows.
#[test]
fn an_unanswered_greeting_is_followed_by_one_reminder() {
    let mut rig = Rig::accepting(Mode::Native);
    rig.link = new_link(Mode::Native, Role::Active);
    let frames = [(); 4].map(|()| {
        let sent = rig.transmit().len();
        assert_eq!(rig.tick(), Tick::Again);
        sent
    });
    assert_eq!(frames, [1, 1, 0, 0]);
}

#[test]
fn messages_share_a_frame_only_while_the_link_is_busy() {
    let mut rig = Rig::open(Mode::Native);
    let flags = [(); 5].map(|()| {
        rig.queue(64);
        headers_sent(&mut rig).first().map(|header| header.flags)
    });
    assert_eq!(flags, [Some(0), Some(ACK_REQUEST), None, None, None]);
    rig.feed(&native_frame(FrameHeader { ack: 2, ..PLAIN }, &[]))
        .unwrap();
    let [(frame, _)] = &rig.transmit()[..] else {
        panic!("not one frame")
    };
    assert_eq!(
        (frame.packed, frame.len),
        (2, HEADER_LEN + 3 * (RECORD_LEN + 64))
    );
}

#[test]
fn a_frame_of_several_messages_makes_the_link_busy() {
    let mut rig = Rig::open(Mode::Native);
    (0..2).for_each(|_| rig.queue(64));
    assert_eq!(headers_sent(&mut rig)[0].flags, ACK_REQUEST);
    rig.queue(64);
    assert!(rig.transmit().is_empty());
}

#[test]
fn a_device_can_have_every_long_frame_signaled() {
    let mut rig = Rig::accepting(Mode::Native);
    let settings = Settings {
        signaled_len: 4096,
        ..SETTINGS
    };
    rig.replace_link(Link::new(
        Mode::Native,
        Role::Passive,
        TransportType::Iwarp,
        &settings,
    ));
    rig.feed(&greeting_frame(rig::GREETING)).unwrap();
    rig.transmit();
    let signals = [4095, 4096].map(|len| {
        rig.queue(len - RECORD_LEN);
        rig.transmit()[0].0.signal
    });
    assert_eq!(signals, [Signal::No, Signal::Routine]);
}

#[test]
fn frames_are_full_and_fit_the_smaller_of_the_two_sizes() {
    for (stated, size) in [(8192, 8192), (u32::MAX, FRAME_SIZE)] {
        let mut rig = Rig::accepting(Mode::Native);
        reconnect(
            &mut rig,
            Greeting {
                frame_size: stated,
                ..rig::GREETING
            },
        );
        rig.transmit();
        rig.queue(2 * size);
        let lens: Vec<_> = rig.transmit().iter().map(|(frame, _)| frame.len).collect();
        assert_eq!(lens, [size, size, 3 * HEADER_LEN + RECORD_LEN]);
    }
}

#[test]
fn a_greeting_acknowledges_only_for_the_generation_that_it_names() {
    for (peer_generation, resent) in [(GENERATION, 1), (GENERATION + 1, 3)] {
        let mut rig = Rig::open(Mode::Native);
        (0..3).for_each(|_| rig.queue(1));
        rig.transmit();
        reconnect(
            &mut rig,
            Greeting {
                peer_generation,
                received: 2,
                ..rig::GREETING
            },
        );
        assert_eq!(rig.session.outbox.unposted().count(), resent);
    }
}

#[test]
fn a_port_that_a_new_link_does_not_name_is_clear() {
    let mut rig = Rig::open(Mode::Native);
    rig.peer_map.set(1, true);
    rig.peer_map.set(66, true);
    reconnect(&mut rig, rig::GREETING);
    assert!(rig.peer_map.contains(1));
    let header = FrameHeader {
        flags: MAP_COMPLETE,
        updates: 1,
        ..PLAIN
    };
    let names_port_66 = [0, 1, 0, 0, 0, 0, 0, 0, 0, 0b100];
    assert_eq!(rig.feed(&native_frame(header, &names_port_66)), Ok(0b10));
    assert!(!rig.peer_map.contains(1) && rig.peer_map.contains(66));
}

#[test]
fn a_message_that_did_not_ask_is_acknowledged_by_the_next_tick() {
    let mut rig = Rig::open(Mode::Native);
    rig.feed(&native_frame(PLAIN, encode_record(&header(7, 0)).bytes()))
        .unwrap();
    assert!(rig.transmit().is_empty());
    assert_eq!(rig.tick(), Tick::Rest);
    assert_eq!(headers_sent(&mut rig)[0].ack, 7);
}

#[test]
fn a_peer_that_owes_an_answer_is_given_up_after_a_silence() {
    let mut rig = Rig::open(Mode::Native);
    rig.queue(1);
    rig.transmit();
    for _ in 0..2 {
        rig.feed(&native_frame(PLAIN, &[])).unwrap();
        for _ in 0..TIMEOUT_TICKS {
            assert_eq!(rig.tick(), Tick::Again);
        }
    }
    assert_eq!(rig.tick(), Tick::PeerIsDead);
}

/// The rest of the message may be held for packing, until an answer that needs the grant.
#[test]
fn a_grant_in_mid_message_wakes_the_peer() {
    let mut rig = Rig::open(Mode::Native);
    rig.feed(&native_frame(PLAIN, &[])).unwrap();
    rig.queue(2 * FRAME_SIZE);
    let solicited: Vec<_> = rig
        .transmit()
        .iter()
        .map(|(frame, _)| frame.solicited)
        .collect();
    assert_eq!(solicited, [true, false, true]);
}

#[test]
fn on_iwarp_a_message_waits_for_its_read() {
    let mut rig = Rig::accepting(Mode::Native);
    rig.replace_link(Link::new(
        Mode::Native,
        Role::Passive,
        TransportType::Iwarp,
        &SETTINGS,
    ));
    rig.feed(&greeting_frame(rig::GREETING)).unwrap();
    rig.transmit();
    let mut message = Message::new(header(0, 1), vec![0]);
    message.operation = Operation::Waiting;
    rig.session.outbox.push(message).unwrap();
    rig.operate(Verb::Read, Posted::All);
    let step = rig.link.plan(&rig.session, Some(&rig.local_map));
    assert!(matches!(step, Step::Stop(Wait::Read)));
    rig.link.retire(1);
    let fences: Vec<_> = rig
        .transmit()
        .iter()
        .map(|(frame, _)| frame.fence)
        .collect();
    assert_eq!(fences, [false]);
}
