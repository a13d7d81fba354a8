// SPDX-License-Identifier: GPL-2.0

use crate::proto::quota::{hard_limit, is_loopback_congested, Usage, MESSAGE_OVERHEAD};

const LIMIT: usize = 100_000;

#[test]
fn one_message_may_overshoot_the_send_limit() {
    let mut usage = Usage::message(LIMIT - 1);
    assert!(usage.admits(LIMIT));
    usage.add(Usage::message(LIMIT));
    assert!(!usage.admits(LIMIT));
    usage.remove(Usage::message(LIMIT - 1));
    assert_eq!(usage, Usage::message(LIMIT));
    assert!(!usage.admits(LIMIT));
}

/// Otherwise a sender could block with no acknowledgement on its way.
#[test]
fn a_queue_asks_for_acknowledgements_before_it_refuses() {
    for len in [0, 1, 15, 16, 17, 4096] {
        let mut usage = Usage::default();
        let mut asked = false;
        while usage.admits(LIMIT) {
            asked = usage.is_half_full(LIMIT);
            usage.add(Usage::message(len));
            assert!(usage.messages <= LIMIT, "empty messages are unlimited");
        }
        assert!(asked);
    }
}

#[test]
fn congestion_starts_above_the_limit_and_ends_below_half() {
    let congested = |bytes, was| Usage::message(bytes).is_congested(LIMIT, was);
    assert!(!congested(LIMIT, false) && congested(LIMIT + 1, false));
    assert!(congested(LIMIT / 2, true) && !congested(LIMIT / 2 - 1, true));
}

#[test]
fn a_port_congests_long_before_its_hard_limit() {
    for (limit, len) in [(LIMIT, 0), (LIMIT, 16), (LIMIT, 1 << 20), (64 << 20, 16)] {
        let mut usage = Usage::default();
        while !usage.is_congested(limit, false) {
            usage.add(Usage::message(len));
            let memory = usage.bytes + usage.messages * MESSAGE_OVERHEAD;
            assert!(memory + (32 << 20) < hard_limit(limit));
        }
    }
    assert_eq!(hard_limit(usize::MAX), usize::MAX);
}

#[test]
fn a_loopback_port_congests_late_and_below_its_hard_limit() {
    let room = 8 * LIMIT + (8 << 20);
    let congested = |memory, was| is_loopback_congested(memory, LIMIT, was);
    assert!(!congested(room, false) && congested(room + 1, false));
    assert!(congested(room / 2 + 1, true) && !congested(room / 2, true));
    assert!(congested(hard_limit(LIMIT) / 2, false));
}
