// SPDX-License-Identifier: GPL-2.0

//! A peer's lengths and counts are not believed: each way of lying, and what it is reported as.

use crate::{
    proto::{
        region::AccessKind,
        wire::{classic, native::*},
        Header, Layout, Mode, Violation, MAX_MESSAGE,
    },
    rig::{
        self, access, check_frame, classic_frame, greeting_frame, header, native_frame, Rig, PLAIN,
    },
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

fn fragment(header: Header, len: usize) -> Vec<u8> {
    classic_frame(header, 0, 0, &vec![0; len])
}

fn map_fragment(stated: u32, len: usize) -> Vec<u8> {
    let header = Header {
        len: stated,
        ..Header::default()
    };
    classic_frame(header, 0, classic::CONGESTION_MAP, &vec![0; len])
}

fn record(header: Header, len: usize) -> Vec<u8> {
    native_frame(
        PLAIN,
        &[encode_record(&header).bytes(), &vec![0; len]].concat(),
    )
}

fn bare(header: FrameHeader) -> Vec<u8> {
    native_frame(header, &[])
}

fn cut(mut frame: Vec<u8>) -> Vec<u8> {
    frame.pop();
    frame
}

#[test]
fn truncated() {
    let refused = |rig, frame, layout| assert_refused(rig, &[frame], Violation::Truncated(layout));
    refused(classic(), Vec::new(), Layout::FrameHeader);
    refused(
        classic(),
        cut(fragment(header(1, 0), 0)),
        Layout::FrameHeader,
    );
    refused(classic(), fragment(header(1, 100), 99), Layout::Payload);
    refused(classic(), fragment(header(1, 9000), 4095), Layout::Payload);
    refused(native(), cut(bare(PLAIN)), Layout::FrameHeader);
    refused(
        native(),
        bare(FrameHeader {
            updates: 1,
            ..PLAIN
        }),
        Layout::Update,
    );
    refused(native(), cut(record(header(1, 0), 0)), Layout::Record);
    let with_cookie = Header {
        cookie: 1,
        ..header(1, 0)
    };
    refused(native(), cut(record(with_cookie, 0)), Layout::Record);
    refused(
        ungreeted(),
        cut(greeting_frame(rig::GREETING)),
        Layout::Greeting,
    );
}

#[test]
fn checksum() {
    let mut frame = fragment(header(1, 0), 0);
    frame[7] ^= 2;
    assert_refused(classic(), &[frame], Violation::Checksum);
}

#[test]
fn length() {
    let (longest, too_long) = (header(1, MAX_MESSAGE), header(1, MAX_MESSAGE + 1));
    classic().feed(&fragment(longest, 4096)).unwrap();
    native().feed(&record(longest, 4096)).unwrap();
    assert_refused(
        classic(),
        &[fragment(too_long, 4096)],
        Violation::MessageTooLong(too_long.len),
    );
    assert_refused(
        native(),
        &[record(too_long, 4096)],
        Violation::MessageTooLong(too_long.len),
    );
}

#[test]
fn stray_fragment() {
    let message = header(1, 9000);
    let (first, map) = (fragment(message, 4096), map_fragment(8192, 4096));
    for second in [
        fragment(header(2, 9000), 4096),
        fragment(header(1, 9001), 4096),
        fragment(
            Header {
                source_port: 9,
                ..message
            },
            4096,
        ),
        fragment(
            Header {
                dest_port: 9,
                ..message
            },
            4096,
        ),
    ] {
        let violation = Violation::InterleavedMessage { sequence: 1 };
        assert_refused(classic(), &[first.clone(), second], violation);
    }
    assert_refused(
        classic(),
        &[first.clone(), map.clone()],
        Violation::MapInsideMessage,
    );
    assert_refused(classic(), &[map, first], Violation::MessageInsideMap);
    let trickle = native_frame(PLAIN, &[0; MIN_CONTINUATION - 1]);
    assert_refused(
        native(),
        &[record(message, 1), trickle],
        Violation::ShortContinuation(MIN_CONTINUATION - 1),
    );
}

#[test]
fn credit() {
    let refused = |frames: &[_], violation| assert_refused(native(), frames, violation);
    let granting = |grant| bare(FrameHeader { grant, ..PLAIN });
    refused(&[granting(u16::MAX)], Violation::ExcessGrant(u16::MAX));
    refused(
        &[granting(3000), granting(3000)],
        Violation::ExcessGrant(3000),
    );
    refused(
        &[bare(FrameHeader { window: 2, ..PLAIN })],
        Violation::WindowTooSmall(2),
    );
    // One more than the window of a new link.
    refused(&vec![bare(PLAIN); 9], Violation::NoCredit);
    let ungranted = [greeting_frame(rig::GREETING), bare(PLAIN), bare(PLAIN)];
    assert_refused(ungreeted(), &ungranted, Violation::NoCredit);
}

#[test]
fn acknowledgement() {
    let mut rig = native();
    rig.queue(1);
    rig.transmit();
    rig.queue(1);
    let frames = [1, 2].map(|ack| bare(FrameHeader { ack, ..PLAIN }));
    assert_refused(rig, &frames, Violation::UnsentAcknowledged(2));
    let greeting = Greeting {
        peer_generation: rig::GENERATION,
        received: 1,
        ..rig::GREETING
    };
    assert_refused(
        ungreeted(),
        &[greeting_frame(greeting)],
        Violation::UnsentAcknowledged(1),
    );
}

#[test]
fn sequence() {
    for (second, violation) in [
        (4, Violation::RepeatedSequence(4)),
        (5, Violation::RepeatedSequence(5)),
        (u64::MAX, Violation::SequenceExhausted),
    ] {
        let frames = [5, second].map(|sequence| record(header(sequence, 0), 0));
        assert_refused(native(), &frames, violation);
    }
}

#[test]
fn congestion() {
    assert_refused(
        classic(),
        &[map_fragment(8191, 4096)],
        Violation::MapLength(8191),
    );
    assert_refused(
        classic(),
        &[map_fragment(8192, 4095)],
        Violation::ShortMapFragment(4095),
    );
    let group_1024 = [4, 0, 0, 0, 0, 0, 0, 0, 0, 1];
    let frame = native_frame(
        FrameHeader {
            updates: 1,
            ..PLAIN
        },
        &group_1024,
    );
    assert_refused(native(), &[frame], Violation::UnknownGroup(1024));
}

#[test]
fn greeting() {
    let refused = |rig, frame, violation| assert_refused(rig, &[frame], violation);
    refused(
        ungreeted(),
        record(header(1, 0), 0),
        Violation::MissingGreeting,
    );
    refused(
        native(),
        greeting_frame(rig::GREETING),
        Violation::SecondGreeting,
    );
    let unnamed = Greeting {
        generation: 0,
        ..rig::GREETING
    };
    refused(
        ungreeted(),
        greeting_frame(unnamed),
        Violation::ZeroGeneration,
    );
    let small = Greeting {
        frame_size: 8191,
        ..rig::GREETING
    };
    refused(
        ungreeted(),
        greeting_frame(small),
        Violation::FrameSizeTooSmall(8191),
    );
}

#[test]
fn check() {
    let check = check_frame(&access(AccessKind::Read, 0, 8));
    let truncated = Violation::Truncated(Layout::Check);
    assert_refused(native(), &[cut(check.clone())], truncated);
    let mut unknown = check.clone();
    unknown[HEADER_LEN + 20] = 3;
    assert_refused(native(), &[unknown], Violation::UnknownAccess(3));
    assert_refused(native(), &[check.clone(), check], Violation::SecondCheck);
}

#[test]
fn answer() {
    let answer = |flags| bare(FrameHeader { flags, ..PLAIN });
    let asking = || {
        let mut rig = native();
        rig.ask();
        rig
    };
    for one in [ALLOWED, REFUSED].map(answer) {
        assert_refused(native(), &[one.clone()], Violation::StrayAnswer);
        assert_refused(asking(), &[one.clone(), one], Violation::StrayAnswer);
    }
    let both = answer(ALLOWED | REFUSED);
    assert_refused(asking(), &[both], Violation::StrayAnswer);
}

#[test]
fn flags() {
    assert_refused(
        native(),
        &[bare(FrameHeader {
            flags: 0x80,
            ..PLAIN
        })],
        Violation::UnknownFrameFlags(0x80),
    );
    let mut frame = record(header(1, 0), 0);
    frame[HEADER_LEN + 8] = 0x04;
    assert_refused(native(), &[frame], Violation::UnknownRecordFlags(0x04));
}
