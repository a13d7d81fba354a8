// SPDX-License-Identifier: GPL-2.0

use crate::{
    proto::rdma::ring::{SendRing, Signal, MIN_SLOTS},
    random::for_each_seed,
};

fn fill(ring: &mut SendRing) -> Vec<Signal> {
    let mut signals = Vec::new();
    while !ring.is_full() {
        signals.push(ring.next_signal(false));
        ring.post(ring.next_signal(false));
    }
    signals
}

#[test]
fn every_interval_and_the_last_slot_are_signaled() {
    use Signal::*;
    let signals = fill(&mut SendRing::new(8, 3, 0));
    assert_eq!(signals, [No, No, Routine, No, No, Routine, No, Throttle]);
}

#[test]
fn a_batch_that_is_cut_short_ends_signaled() {
    assert_eq!(SendRing::new(8, 3, 0).next_signal(true), Signal::Throttle);
    assert_eq!(SendRing::new(8, 1, 0).next_signal(true), Signal::Routine);
}

#[test]
fn no_more_is_retired_than_was_posted() {
    let mut ring = SendRing::new(4, 4, u32::MAX);
    fill(&mut ring);
    ring.retire(9);
    assert_eq!((ring.used(), ring.head(), ring.tail()), (0, 3, 3));
}

#[test]
fn it_counts_through_the_wrap_as_wide_integers_do() {
    for_each_seed(2000, |random| {
        let slots = random.within(MIN_SLOTS..=9);
        let first = u32::MAX - random.within(0..=30);
        let mut ring = SendRing::new(slots, random.within(1..=12), first);
        let (mut head, mut tail) = (u64::from(first), u64::from(first));
        let mut last_signaled = head;
        for _ in 0..100 {
            if ring.is_full() || random.one_in(4) {
                assert!(!ring.is_full() || last_signaled > tail);
                ring.retire((last_signaled - tail) as u32);
                tail = last_signaled;
            } else {
                let signal = ring.next_signal(random.one_in(9));
                ring.post(signal);
                head += 1;
                if signal != Signal::No {
                    last_signaled = head;
                }
            }
            assert_eq!((ring.head(), ring.tail()), (head as u32, tail as u32));
            assert_eq!(ring.is_full(), head - tail == u64::from(slots));
            assert_eq!(u64::from(ring.unsignaled()), head - last_signaled);
            for mark in u64::from(first)..=head {
                assert_eq!(ring.has_retired(mark as u32), mark <= tail);
            }
        }
    });
}
