// SPDX-License-Identifier: GPL-2.0

//! Small messages that share an entry of the outbox.

use crate::{
    proto::{
        rdma::Step,
        wire::native::{
            parse_plain_record, plain_record, FrameHeader, Greeting, MIN_CONTINUATION, RECORD_LEN,
        },
        Mode, Role,
    },
    rig::{greeting_frame, header, native_frame, new_link, Rig, GENERATION, GREETING, PLAIN},
};

const LEN: usize = 48;

fn coalesce(rig: &mut Rig) -> bool {
    let outbox = &mut rig.session.outbox;
    let record = plain_record(&header(outbox.next_sequence(), LEN));
    outbox.coalesce(LEN, false, |body| {
        body.extend(record.into_iter().chain([0; LEN]));
        true
    })
}

/// A link with so many messages in one entry.
fn with_run(count: usize) -> Rig {
    let mut rig = Rig::open(Mode::Native);
    rig.queue(LEN);
    assert!((1..count).all(|_| coalesce(&mut rig)));
    rig
}

/// Does the splits that the link asks for, and returns the first number and count of each entry.
fn split(rig: &mut Rig) -> Vec<(u64, usize)> {
    while let Step::Split(key) = rig.link.plan(&rig.session, Some(&rig.local_map)) {
        let outbox = &mut rig.session.outbox;
        let body = outbox.body_mut(key).unwrap().split_off(LEN);
        let rest = (
            parse_plain_record(&body).unwrap(),
            body[RECORD_LEN..].into(),
        );
        outbox.split(key, |_| Some(rest)).unwrap();
    }
    let entries = rig.session.outbox.unposted();
    entries.map(|e| (e.header.sequence, e.count())).collect()
}

#[test]
fn a_run_looks_on_the_wire_like_messages_that_were_queued_apart() {
    let (mut sender, mut receiver) = (with_run(5), Rig::open(Mode::Native));
    assert_eq!(sender.session.outbox.counts(), (5, 0));
    let [(frame, bytes)] = &sender.transmit()[..] else {
        panic!("not one frame")
    };
    assert_eq!((frame.packed, sender.session.outbox.counts()), (4, (0, 5)));
    receiver.feed(bytes).unwrap();
    let headers = receiver.delivered.iter().map(|(header, _)| *header);
    assert!(headers.eq((1..=5).map(|sequence| header(sequence, LEN))));
}

#[test]
fn a_run_ends_where_it_might_not_fit_a_frame() {
    let mut rig = with_run(1);
    while coalesce(&mut rig) {}
    assert_eq!(
        split(&mut rig),
        [(1, MIN_CONTINUATION / (RECORD_LEN + LEN))]
    );
}

#[test]
fn nothing_joins_a_message_that_has_left_or_follows_a_gap() {
    let mut rig = with_run(1);
    rig.transmit();
    assert!(!coalesce(&mut rig));
    rig.queue(LEN);
    rig.queue(1);
    rig.cancel(|header| header.len == 1);
    assert!(!coalesce(&mut rig));
}

#[test]
fn a_run_is_freed_by_the_acknowledgement_of_its_last_message() {
    let mut rig = with_run(3);
    rig.transmit();
    let is_freed = [2, 3].map(|ack| {
        let frame = native_frame(FrameHeader { ack, ..PLAIN }, &[]);
        rig.feed(&frame).unwrap();
        rig.session.outbox.pop_acknowledged().is_some()
    });
    assert_eq!(is_freed, [false, true]);
}

#[test]
fn a_new_link_resumes_in_the_middle_of_a_run() {
    let mut rig = with_run(5);
    rig.transmit();
    rig.replace_link(new_link(Mode::Native, Role::Passive));
    let greeting = Greeting {
        peer_generation: GENERATION,
        received: 2,
        ..GREETING
    };
    rig.feed(&greeting_frame(greeting)).unwrap();
    assert_eq!(split(&mut rig), [(3, 3)]);
    assert_eq!(rig.session.outbox.counts(), (3, 2));
}

#[test]
fn a_c_peer_gets_one_message_at_a_time() {
    let mut rig = with_run(3);
    rig.replace_link(new_link(Mode::Classic, Role::Active));
    assert_eq!(split(&mut rig), [(1, 1), (2, 2)]);
}

#[test]
fn a_split_without_memory_changes_nothing() {
    let mut rig = with_run(3);
    let before = rig.session.outbox.clone();
    assert_eq!(rig.session.outbox.split(1, |_| None), None);
    assert_eq!(rig.session.outbox, before);
}
