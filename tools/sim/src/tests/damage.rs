// SPDX-License-Identifier: GPL-2.0

//! A short seeded pass of the fuzz targets, over sound inputs with a few bytes damaged.

use super::{cmsg, streams::sample, SOL_RDS};
use crate::{
    fuzz::{self, Outcome},
    proto::{
        address::{Address, ConnectionKey, Transport},
        region::AccessKind,
        wire::{classic, handshake::Hello, native},
        Header, Mode,
    },
    random::{for_each_seed, replayed_seed, Random},
    rig::{self, access, check_frame, classic_frame, greeting_frame, header, native_frame, PLAIN},
};
use std::sync::atomic::{AtomicBool, Ordering};

/// Each sound input must be taken, and some damaged one refused.
fn run(target: fn(&[u8]) -> Outcome, sound_input: fn(&mut Random) -> Vec<u8>) {
    let damage_matters = AtomicBool::new(false);
    for_each_seed(5000, |random| {
        let mut input = sound_input(random);
        let sound = target(&input);
        assert!(sound.accepted > 0);
        for _ in 0..4 {
            let (at, any) = (random.below(input.len()), random.u64() as u8);
            let len = random.pick(&[1, 1, 1, 2, 8]).min(input.len() - at);
            input[at..at + len].fill(random.pick(&[0, 1, 0x80, 0xff, any, any]));
            let outcome = target(&input);
            damage_matters.fetch_or(outcome.refused > sound.refused, Ordering::Relaxed);
        }
        target(&input[..random.below(input.len())]);
    });
    assert!(damage_matters.into_inner() || replayed_seed().is_some());
}

fn step(input: &mut Vec<u8>, local: u8, start: &[u8], zeros: usize) {
    input.extend([local, start.len() as u8]);
    input.extend((zeros as u16).to_be_bytes());
    input.extend(start);
}

/// Anything but a reconnect.
fn local(random: &mut Random) -> u8 {
    (8 * random.below(32) + random.below(6)) as u8
}

fn message(random: &mut Random, sequence: u64, len: usize) -> Header {
    Header {
        cookie: random.pick(&[0, 7]),
        used_key: random.pick(&[None, Some(7)]),
        ..header(sequence, len)
    }
}

#[test]
fn classic_frames() {
    run(fuzz::classic_frames, |random| {
        let mut input = Vec::new();
        for sequence in 1..=4 {
            let len = random.pick(&[0, 9, 4096, 5000]);
            let (header, flags) = match sequence == 2 {
                true => (header(0, 8192), classic::CONGESTION_MAP),
                false => (message(random, sequence, len), random.pick(&[0, 2, 6])),
            };
            let mut head = classic_frame(header, random.pick(&[0, 1]), flags, &[]);
            // Without a checksum, damage reaches the fields.
            head[30..32].fill(0);
            for start in (0..header.size().max(1)).step_by(classic::FRAGMENT_SIZE) {
                let len = classic::FRAGMENT_SIZE.min(header.size() - start);
                step(&mut input, local(random), &head, len);
            }
        }
        input
    });
}

#[test]
fn native_frames() {
    run(fuzz::native_frames, |random| {
        const RECONNECT: u8 = 6;
        const ASK: u8 = 7;
        let mut input = Vec::new();
        step(&mut input, RECONNECT, &greeting_frame(rig::GREETING), 0);
        let mut check = check_frame(&access(AccessKind::Atomic, 0, 8));
        check[0] |= random.pick(&[native::ALLOWED, native::REFUSED]);
        step(&mut input, ASK, &check, 0);
        for first in [1, 4, 7] {
            let header = native::FrameHeader {
                flags: random.pick(&[0, native::THROTTLED, native::MAP_COMPLETE]),
                updates: 1,
                grant: random.pick(&[0, 1, 50]),
                ..PLAIN
            };
            let mut frame = native_frame(header, &[1; native::UPDATE_LEN]);
            for (sequence, len) in (first..).zip([0, 3, 5000]) {
                frame.extend(native::encode_record(&message(random, sequence, len)).bytes());
                frame.extend(&b"abc"[..len.min(3)]);
            }
            step(&mut input, local(random), &frame, 97);
            step(&mut input, local(random), &native_frame(PLAIN, &[]), 4900);
        }
        input
    });
}

#[test]
fn tcp_stream() {
    run(fuzz::tcp_stream, |random| {
        let is_native = random.one_in(2);
        let mode = if is_native {
            Mode::Native
        } else {
            Mode::Classic
        };
        let start = [
            random.u64() as u8 & !1 | u8::from(is_native),
            random.u64() as u8,
        ];
        [&start[..], &sample(mode, &[0, 9, 300, 1]).0].concat()
    });
}

#[test]
fn handshake() {
    run(fuzz::handshake, |random| {
        let ip = random.pick(&["192.0.2.1", "2001:db8::1"]);
        let local = Address::new(ip.parse().unwrap(), 0);
        let key = ConnectionKey {
            local,
            peer: local,
            tos: 0,
            transport: Transport::Rdma,
        };
        Hello::request(&key).encode().bytes().to_vec()
    });
}

#[test]
fn control_messages() {
    run(fuzz::control_messages, |random| {
        let kinds = random.pick(&[&[1][..], &[2], &[3], &[6], &[1, 7], &[8], &[9, 1]]);
        let mut input = cmsg(1, 29, &[7]);
        for &kind in kinds {
            input.extend(cmsg(SOL_RDS, kind, &[(); 9].map(|()| random.u64())));
        }
        input
    });
}
