// SPDX-License-Identifier: GPL-2.0

//! A peer's lengths and counts are not believed: each way of lying, and the name it gets.

use crate::{
    proto::{
        wire::{classic, native::*},
        Envelope, Mode, Violation, MAX_MESSAGE,
    },
    rig::{self, classic_frame, envelope, greeting_frame, native_frame, Rig, PLAIN},
};

/// All but the last of `frames` must be taken, and the last must deliver nothing.
#[track_caller]
fn assert_refused(mut rig: Rig, frames: &[Vec<u8>], violation: Violation) {
    let (last, earlier) = frames.split_last().unwrap();
    for frame in earlier {
        rig.feed(frame).unwrap();
    }
    let delivered = rig.delivered.len();
    assert_eq!(rig.feed(last), Err(violation));
    assert_eq!(rig.delivered.len(), delivered);
}

fn classic() -> Rig {
    Rig::open(Mode::Classic)
}

fn native() -> Rig {
    Rig::open(Mode::Native)
}

fn ungreeted() -> Rig {
    Rig::accepting(Mode::Native)
}

fn fragment(envelope: Envelope, len: usize) -> Vec<u8> {
    classic_frame(envelope, 0, 0, &vec![0; len])
}

fn map_fragment(stated: u32, len: usize) -> Vec<u8> {
    let envelope = Envelope {
        len: stated,
        ..Envelope::default()
    };
    classic_frame(envelope, 0, classic::CONGESTION_MAP, &vec![0; len])
}

fn record(envelope: Envelope, len: usize) -> Vec<u8> {
    native_frame(
        PLAIN,
        &[encode_record(&envelope).bytes(), &vec![0; len]].concat(),
    )
}

fn bare(header: Header) -> Vec<u8> {
    native_frame(header, &[])
}

fn cut(mut frame: Vec<u8>) -> Vec<u8> {
    frame.pop();
    frame
}

#[test]
fn truncated() {
    let refused = |rig, frame| assert_refused(rig, &[frame], Violation::Truncated);
    refused(classic(), Vec::new());
    refused(classic(), cut(fragment(envelope(1, 0), 0)));
    refused(classic(), fragment(envelope(1, 100), 99));
    refused(classic(), fragment(envelope(1, 9000), 4095));
    refused(native(), cut(bare(PLAIN)));
    refused(
        native(),
        bare(Header {
            updates: 1,
            ..PLAIN
        }),
    );
    refused(native(), cut(record(envelope(1, 0), 0)));
    refused(
        native(),
        cut(record(
            Envelope {
                cookie: 1,
                ..envelope(1, 0)
            },
            0,
        )),
    );
    refused(ungreeted(), cut(greeting_frame(rig::GREETING)));
}

#[test]
fn checksum() {
    let mut frame = fragment(envelope(1, 0), 0);
    frame[7] ^= 2;
    assert_refused(classic(), &[frame], Violation::Checksum);
}

#[test]
fn length() {
    let (longest, too_long) = (envelope(1, MAX_MESSAGE), envelope(1, MAX_MESSAGE + 1));
    classic().feed(&fragment(longest, 4096)).unwrap();
    native().feed(&record(longest, 4096)).unwrap();
    assert_refused(classic(), &[fragment(too_long, 4096)], Violation::Length);
    assert_refused(native(), &[record(too_long, 4096)], Violation::Length);
}

#[test]
fn stray_fragment() {
    let message = envelope(1, 9000);
    let (first, map) = (fragment(message, 4096), map_fragment(8192, 4096));
    for second in [
        fragment(envelope(2, 9000), 4096),
        fragment(envelope(1, 9001), 4096),
        fragment(
            Envelope {
                source_port: 9,
                ..message
            },
            4096,
        ),
        fragment(
            Envelope {
                dest_port: 9,
                ..message
            },
            4096,
        ),
        map.clone(),
    ] {
        assert_refused(classic(), &[first.clone(), second], Violation::Fragment);
    }
    assert_refused(classic(), &[map, first], Violation::Fragment);
    let trickle = native_frame(PLAIN, &[0; MIN_CONTINUATION - 1]);
    assert_refused(
        native(),
        &[record(message, 1), trickle],
        Violation::Fragment,
    );
}

#[test]
fn credit() {
    let refused = |frames: &[_]| assert_refused(native(), frames, Violation::Credit);
    refused(&[bare(Header {
        grant: u16::MAX,
        ..PLAIN
    })]);
    refused(&vec![
        bare(Header {
            grant: 3000,
            ..PLAIN
        });
        2
    ]);
    refused(&[bare(Header { window: 2, ..PLAIN })]);
    // One more than the window of a new link.
    refused(&vec![bare(PLAIN); 9]);
    let ungranted = [greeting_frame(rig::GREETING), bare(PLAIN), bare(PLAIN)];
    assert_refused(ungreeted(), &ungranted, Violation::Credit);
}

#[test]
fn acknowledgement() {
    let mut rig = native();
    rig.queue(1);
    rig.pump();
    rig.queue(1);
    let frames = [1, 2].map(|ack| bare(Header { ack, ..PLAIN }));
    assert_refused(rig, &frames, Violation::Acknowledgement);
    let greeting = Greeting {
        peer_incarnation: rig::INCARNATION,
        received: 1,
        ..rig::GREETING
    };
    assert_refused(
        ungreeted(),
        &[greeting_frame(greeting)],
        Violation::Acknowledgement,
    );
}

#[test]
fn sequence() {
    for second in [4, 5, u64::MAX] {
        let frames = [5, second].map(|sequence| record(envelope(sequence, 0), 0));
        assert_refused(native(), &frames, Violation::Sequence);
    }
}

#[test]
fn congestion() {
    assert_refused(
        classic(),
        &[map_fragment(8191, 4096)],
        Violation::Congestion,
    );
    assert_refused(
        classic(),
        &[map_fragment(8192, 4095)],
        Violation::Congestion,
    );
    let group_1024 = [4, 0, 0, 0, 0, 0, 0, 0, 0, 1];
    let frame = native_frame(
        Header {
            updates: 1,
            ..PLAIN
        },
        &group_1024,
    );
    assert_refused(native(), &[frame], Violation::Congestion);
}

#[test]
fn greeting() {
    let refused = |rig, frame| assert_refused(rig, &[frame], Violation::Greeting);
    refused(ungreeted(), record(envelope(1, 0), 0));
    refused(native(), greeting_frame(rig::GREETING));
    refused(
        ungreeted(),
        greeting_frame(Greeting {
            incarnation: 0,
            ..rig::GREETING
        }),
    );
    refused(
        ungreeted(),
        greeting_frame(Greeting {
            frame_size: 8191,
            ..rig::GREETING
        }),
    );
}

#[test]
fn flags() {
    assert_refused(
        native(),
        &[bare(Header {
            flags: 0x10,
            ..PLAIN
        })],
        Violation::Flags,
    );
    let mut frame = record(envelope(1, 0), 0);
    frame[HEADER_LEN + 8] = 0x04;
    assert_refused(native(), &[frame], Violation::Flags);
}
