// SPDX-License-Identifier: GPL-2.0

//! What the two ends tell each other of the end of their last link.

use crate::{
    proto::{
        notice::Notice,
        wire::{
            native::{Greeting, FEATURES, HEADER_LEN, NOTICES},
            Reader,
        },
        Mode, Role,
    },
    rig::{greeting_frame, new_link, Rig, GENERATION, GREETING},
};

/// From a peer that has had a link with this session.
const AGAIN: Greeting = Greeting {
    peer_generation: GENERATION,
    ..GREETING
};

/// Ends the link for `own`, and opens the next with `greeting`. Returns what this end then says.
fn reconnect(rig: &mut Rig, own: Option<Notice>, greeting: Greeting) -> Option<Notice> {
    let _ = rig.session.notices.link_ended(own);
    rig.replace_link(new_link(Mode::Native, Role::Passive));
    rig.feed(&greeting_frame(greeting)).unwrap();
    let (_, bytes) = rig.transmit().remove(0);
    let answer = Greeting::parse(&mut Reader(&bytes[HEADER_LEN..]));
    answer.unwrap().notice
}

#[test]
fn a_greeting_tells_of_the_last_link_alone() {
    let mut rig = Rig::open(Mode::Native);
    for own in [Some(Notice::Reset), None, Some(Notice::Overrun)] {
        assert_eq!(reconnect(&mut rig, own, AGAIN), own);
    }
}

#[test]
fn a_notice_is_heard_once_and_only_from_a_peer_that_knows_the_session() {
    let notice = Some(Notice::PortDown);
    for (greeting, heard) in [(AGAIN, notice), (GREETING, None)] {
        let mut rig = Rig::open(Mode::Native);
        reconnect(&mut rig, None, Greeting { notice, ..greeting });
        assert_eq!(rig.session.notices.take_heard(), heard);
        assert_eq!(rig.session.notices.take_heard(), None);
    }
}

#[test]
fn every_number_is_some_cause() {
    assert_eq!(Notice::from_number(0), None);
    for number in 1..=u8::MAX {
        let expected = if number <= 15 { number } else { 1 };
        assert_eq!(Notice::from_number(number).unwrap() as u8, expected);
    }
}

#[test]
fn a_refused_check_explains_only_what_neither_end_could() {
    let (known, bad) = (Some(Notice::Reset), Notice::UsedBadCookie);
    for (own, greeting, heard) in [
        (None, AGAIN, Some(bad)),
        (known, AGAIN, None),
        (
            None,
            Greeting {
                notice: known,
                ..AGAIN
            },
            known,
        ),
        (None, GREETING, None),
    ] {
        let mut rig = Rig::open(Mode::Native);
        reconnect(&mut rig, own, greeting);
        for expected in [heard, None] {
            rig.session.notices.check_refused(bad);
            assert_eq!(rig.session.notices.take_heard(), expected);
        }
    }
}

#[test]
fn only_a_peer_that_reads_notices_is_called_for_one() {
    for (features, own, is_called) in [
        (FEATURES, Notice::Reset, true),
        (FEATURES, Notice::Silence, false),
        (FEATURES & !NOTICES, Notice::Reset, false),
    ] {
        let mut rig = Rig::open(Mode::Native);
        reconnect(&mut rig, None, Greeting { features, ..AGAIN });
        assert_eq!(rig.session.notices.link_ended(Some(own)), is_called);
        // The next link may be with a C peer, which does not greet.
        assert!(!rig.session.notices.link_ended(Some(own)));
    }
}
