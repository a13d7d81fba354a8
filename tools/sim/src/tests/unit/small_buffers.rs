// SPDX-License-Identifier: GPL-2.0

//! The size of the receive buffers follows the load.

use crate::{
    pair::Pair,
    proto::{
        rdma::Settings,
        wire::native::{FRAME_SIZE, SMALL_FRAME_SIZE},
    },
    rig::SETTINGS,
};

fn idle_pair() -> Pair {
    let mut pair = Pair::with(Settings {
        small_buffers: true,
        ..SETTINGS
    });
    settle(&mut pair);
    pair
}

/// Returns the lengths of the frames that each end sends until both are silent.
fn settle(pair: &mut Pair) -> [Vec<usize>; 2] {
    let mut lens = [vec![], vec![]];
    loop {
        (0..2).for_each(|from| pair.transmit(from));
        if pair.wires.iter().all(|wire| wire.is_empty()) {
            return lens;
        }
        for (from, lens) in lens.iter_mut().enumerate() {
            lens.extend(pair.wires[from].iter().map(Vec::len));
            while pair.carry(from).is_some() {}
        }
    }
}

fn sizes(pair: &Pair) -> [usize; 2] {
    pair.ends.each_ref().map(|end| end.link.receive_size())
}

#[test]
fn an_echo_stays_in_small_buffers_and_takes_one_frame_each_way() {
    let mut pair = idle_pair();
    for from in [0, 1].repeat(20) {
        pair.ends[from].queue(2000);
        let frames = settle(&mut pair).map(|lens| lens.len());
        assert_eq!((frames[from], frames[1 - from]), (1, 0));
    }
    assert_eq!(sizes(&pair), [SMALL_FRAME_SIZE; 2]);
}

#[test]
fn only_the_receiver_of_a_long_message_gets_large_buffers_until_it_is_idle() {
    let mut pair = idle_pair();
    pair.ends[0].queue(200_000);
    let [lens, _] = settle(&mut pair);
    assert_eq!(lens[0], SMALL_FRAME_SIZE);
    assert!(lens.contains(&FRAME_SIZE));
    assert_eq!(sizes(&pair), [SMALL_FRAME_SIZE, FRAME_SIZE]);
    for _ in 0..15 {
        pair.ends.iter_mut().for_each(|end| _ = end.tick());
        settle(&mut pair);
    }
    assert_eq!(sizes(&pair), [SMALL_FRAME_SIZE; 2]);
}
