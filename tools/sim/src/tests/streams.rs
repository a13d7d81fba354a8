// SPDX-License-Identifier: GPL-2.0

//! Links over TCP, whose streams are split and reset at any byte.

use crate::{
    proto::{link::Tick, Mode, Role},
    random::{for_each_seed, Random},
    stream_rig::StreamRig,
};
use std::{collections::VecDeque, mem};

const CONGESTED: u16 = 4000;

/// A payload that shows its place among others, and a slip within itself.
fn payload(number: usize, len: usize) -> Vec<u8> {
    (0..len)
        .map(|at| (number * 7 + at + at / 251) as u8)
        .collect()
}

fn any_len(random: &mut Random) -> usize {
    let most = if random.one_in(40) {
        150_000
    } else {
        random.pick(&[1, 100, 100, 5000])
    };
    random.below(most)
}

fn payloads(rig: &StreamRig) -> Vec<Vec<u8>> {
    rig.delivered
        .iter()
        .map(|(_, bytes)| bytes.clone())
        .collect()
}

/// A whole stream with a congested port and messages of these lengths, and their payloads.
pub(super) fn sample(mode: Mode, lens: &[usize]) -> (Vec<u8>, Vec<Vec<u8>>) {
    let mut rig = StreamRig::new(mode, Role::Active, 77);
    rig.flip(CONGESTED);
    let mut stream = rig.write();
    match mode {
        Mode::Native => rig
            .read(0, &StreamRig::new(mode, Role::Passive, 78).write())
            .unwrap(),
        Mode::Classic => rig
            .link
            .acknowledged(stream.len() as u32, &mut rig.session.outbox),
    }
    let sent: Vec<_> = lens
        .iter()
        .enumerate()
        .map(|(number, &len)| payload(number, len))
        .collect();
    sent.iter().for_each(|bytes| rig.queue(4, bytes.clone()));
    stream.extend(rig.write());
    (stream, sent)
}

#[test]
fn a_split_at_any_byte_changes_nothing() {
    for mode in [Mode::Native, Mode::Classic] {
        let (stream, sent) = sample(mode, &[0, 1, 64, 0, 5000, 47, 48, 0]);
        let read = |chunks: &mut dyn Iterator<Item = &[u8]>| {
            let mut rig = StreamRig::new(mode, Role::Passive, 78);
            chunks.for_each(|chunk| rig.read(0, chunk).unwrap());
            assert!(rig.peer_map.contains(CONGESTED));
            (payloads(&rig), rig.write(), rig.controls)
        };
        let whole = read(&mut stream.chunks(usize::MAX));
        assert_eq!(whole.0, sent);
        for at in 1..stream.len() {
            let (first, second) = stream.split_at(at);
            assert!(
                read(&mut [first, second].into_iter()) == whole,
                "{mode:?}: split at {at}"
            );
        }
        for len in 1..100 {
            assert!(
                read(&mut stream.chunks(len)) == whole,
                "{mode:?}: chunks of {len}"
            );
        }
    }
}

#[test]
fn a_stream_that_stops_within_a_frame_is_given_up() {
    for mode in [Mode::Native, Mode::Classic] {
        let (stream, _) = sample(mode, &[100]);
        for missing in 0..110 {
            let mut rig = StreamRig::new(mode, Role::Passive, 78);
            rig.read(0, &stream[..stream.len() - missing]).unwrap();
            rig.write();
            let last = (0..1000)
                .map(|_| rig.link.tick(&mut rig.session))
                .find(|&tick| tick != Tick::Again);
            assert_eq!(
                last,
                Some(if missing == 0 {
                    Tick::Rest
                } else {
                    Tick::PeerIsDead
                })
            );
        }
    }
}

/// TCP's numbers wrap on the way. Each tick it has so many bytes more `queued` and `acknowledged`.
fn is_given_up(backlog: u32, queued: u32, acknowledged: u32) -> bool {
    let mut rig = StreamRig::new(Mode::Native, Role::Active, 78);
    rig.queue(4, vec![0; 100]);
    (0..100).any(|tick| {
        let start = u32::MAX - 500;
        rig.link.watch_backlog((
            start.wrapping_add(backlog + tick * queued),
            start.wrapping_add(tick * acknowledged),
        ));
        rig.link.tick(&mut rig.session) == Tick::PeerIsDead
    })
}

#[test]
fn only_a_backlog_that_moves_excuses_a_silent_peer() {
    assert!(!is_given_up(5000, 0, 10));
    assert!(!is_given_up(5000, 10, 10));
    assert!(is_given_up(5000, 10, 0));
    // Its TCP takes each message at once, and nothing reads them.
    assert!(is_given_up(0, 10, 10));
    assert!(is_given_up(10, 10, 10));
}

/// Takes some bytes from the front of `wire`.
fn some_of(wire: &mut VecDeque<u8>, random: &mut Random) -> Vec<u8> {
    let most = random.pick(&[4, 60, 3000, 200_000]);
    wire.drain(..wire.len().min(1 + random.below(most)))
        .collect()
}

/// A reset loses whatever is on its way, acknowledged by TCP or not.
#[test]
fn native_messages_arrive_once_through_resets() {
    for_each_seed(3000, |random| {
        let mut ends = [(Role::Active, 77), (Role::Passive, 78)]
            .map(|(role, generation)| StreamRig::new(Mode::Native, role, generation));
        let (mut wires, mut sent) = (
            <[VecDeque<u8>; 2]>::default(),
            <[Vec<Vec<u8>>; 2]>::default(),
        );
        for _ in 0..100 {
            let side = random.below(2);
            match random.below(30) {
                0 => {
                    wires = Default::default();
                    ends[side].reconnect(Role::Active);
                    ends[1 - side].reconnect(Role::Passive);
                }
                1 => _ = ends[side].link.tick(&mut ends[side].session),
                2 => ends[side].flip(random.pick(&[CONGESTED, CONGESTED + 1, 60_000])),
                3..10 => {
                    let bytes = payload(sent[side].len(), any_len(random));
                    ends[side].queue(random.pick(&[4, 5]), bytes.clone());
                    sent[side].push(bytes);
                }
                10..18 => wires[side].extend(ends[side].write()),
                _ => ends[1 - side]
                    .read(0, &some_of(&mut wires[side], random))
                    .unwrap(),
            }
        }
        let mut exchange = |ends: &mut [StreamRig; 2]| loop {
            (0..2).for_each(|side| wires[side].extend(ends[side].write()));
            if wires.iter().all(VecDeque::is_empty) {
                return;
            }
            (0..2).for_each(|side| {
                ends[1 - side]
                    .read(0, &Vec::from(mem::take(&mut wires[side])))
                    .unwrap()
            });
        };
        // No timer has a part in this.
        exchange(&mut ends);
        for side in 0..2 {
            assert!(
                payloads(&ends[1 - side]) == sent[side],
                "what arrived is not what was sent"
            );
            for port in [CONGESTED, CONGESTED + 1, 60_000] {
                assert_eq!(
                    ends[1 - side].peer_map.contains(port),
                    ends[side].local_map.contains(port)
                );
            }
        }
        ends.iter_mut()
            .for_each(|end| _ = end.link.tick(&mut end.session));
        exchange(&mut ends);
        for end in &mut ends {
            assert!(end.session.outbox.is_empty());
            assert_eq!(end.link.tick(&mut end.session), Tick::Rest);
        }
    });
}

const RETRANSMITTED: u8 = 4;

/// One lane of the C module's receiver. It shares no code with the protocol layer.
#[derive(Default)]
struct CReceiver {
    unread: Vec<u8>,
    expected: u64,
    delivered: Vec<Vec<u8>>,
}

impl CReceiver {
    fn read(&mut self, bytes: &[u8]) {
        self.unread.extend(bytes);
        while let Some(head) = self.unread.first_chunk::<48>().copied() {
            let sequence = u64::from_be_bytes(head[..8].try_into().unwrap());
            let end = 48 + u32::from_be_bytes(head[16..20].try_into().unwrap()) as usize;
            if self.unread.len() < end {
                return;
            }
            let bytes: Vec<_> = self.unread.drain(..end).skip(48).collect();
            let is_old = head[24] & RETRANSMITTED != 0 && sequence < self.expected;
            if head[24] != 1 && !is_old {
                self.expected = sequence + 1;
                self.delivered
                    .extend((head[22..24] == [0, 4]).then_some(bytes));
            }
        }
    }
}

/// TCP's acknowledgements lag, and the peer may still expect the numbers of an earlier session.
#[test]
fn a_c_peer_gets_each_message_once_through_resets() {
    for_each_seed(3000, |random| {
        let role = random.pick(&[Role::Active, Role::Passive]);
        let mut rig = StreamRig::new(Mode::Classic, role, 77);
        let mut peer = CReceiver {
            expected: random.pick(&[0, 1000]),
            ..CReceiver::default()
        };
        let (mut wire, mut arrived, mut sent) = (VecDeque::new(), 0, Vec::new());
        for step in 0..120 {
            let is_calm = step >= 100;
            let choice = if is_calm {
                [10, 18, 29][step % 3]
            } else {
                random.below(30)
            };
            match choice {
                0 => {
                    (wire, arrived, peer.unread) = Default::default();
                    rig.reconnect(role);
                }
                1 => rig.flip(CONGESTED),
                2..10 => {
                    let bytes = payload(sent.len(), any_len(random));
                    rig.queue(4, bytes.clone());
                    sent.push(bytes);
                }
                10..18 => wire.extend(rig.write()),
                18..27 => {
                    let bytes = if is_calm {
                        mem::take(&mut wire).into()
                    } else {
                        some_of(&mut wire, random)
                    };
                    arrived += bytes.len() as u32;
                    peer.read(&bytes);
                }
                _ => rig.link.acknowledged(arrived, &mut rig.session.outbox),
            }
        }
        assert!(peer.delivered == sent, "what arrived is not what was sent");
        rig.write();
        assert!(rig.session.outbox.is_empty());
    });
}

/// A message of the C module's, whose source port is its lane's.
fn c_message(lane: usize, sequence: u64, is_resent: bool) -> Vec<u8> {
    let bytes = payload(sequence as usize, sequence as usize * 37 % 200);
    let mut head = [0; 48];
    head[..8].copy_from_slice(&sequence.to_be_bytes());
    head[16..20].copy_from_slice(&(bytes.len() as u32).to_be_bytes());
    head[20..25].copy_from_slice(&[
        0,
        10 + lane as u8,
        0,
        4,
        if is_resent { RETRANSMITTED } else { 0 },
    ]);
    [&head[..], &bytes].concat()
}

/// Each lane has numbers of its own, and after a reset repeats messages that had arrived.
#[test]
fn the_lanes_of_a_c_peer_deliver_each_message_once() {
    for_each_seed(3000, |random| {
        let mut rig = StreamRig::new(Mode::Classic, Role::Passive, 77);
        (1..8).for_each(|lane| rig.add_lane(lane));
        let (mut wires, mut counts) = (<[VecDeque<u8>; 8]>::default(), [0; 8]);
        let of_lane = |rig: &StreamRig, lane: usize| -> Vec<u64> {
            let headers = rig.delivered.iter().map(|(header, _)| header);
            headers
                .filter(|header| header.source_port == 10 + lane as u16)
                .map(|header| header.sequence)
                .collect()
        };
        for _ in 0..200 {
            let lane = random.pick(&[0, 1, 7]);
            match random.below(20) {
                0 => {
                    let ends_link = !rig.link.remove_lane(lane);
                    assert_eq!(ends_link, lane == 0);
                    if ends_link {
                        rig.reconnect(Role::Passive);
                    }
                    for lane in if ends_link { 0..8 } else { lane..lane + 1 } {
                        if lane != 0 {
                            rig.add_lane(lane);
                        }
                        let acknowledged = random.below(of_lane(&rig, lane).len() + 1) as u64;
                        wires[lane] = (acknowledged + 1..=counts[lane])
                            .flat_map(|sequence| c_message(lane, sequence, true))
                            .collect();
                    }
                }
                1..8 => {
                    counts[lane] += 1;
                    wires[lane].extend(c_message(lane, counts[lane], false));
                }
                _ => rig.read(lane, &some_of(&mut wires[lane], random)).unwrap(),
            }
        }
        for (lane, wire) in wires.iter_mut().enumerate() {
            rig.read(lane, wire.make_contiguous()).unwrap();
            assert_eq!(of_lane(&rig, lane), Vec::from_iter(1..=counts[lane]));
        }
    });
}
