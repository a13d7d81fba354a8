// SPDX-License-Identifier: GPL-2.0

use crate::proto::quota::{
    is_loopback_congested, is_overrun, Overflow, SendBuffer, Usage, MESSAGE_OVERHEAD,
};

const LIMIT: usize = 100_000;

#[test]
fn one_message_may_overshoot_the_send_limit() {
    let mut buffer = SendBuffer::default();
    assert!(buffer.reserve(LIMIT - 1, LIMIT).is_some() && buffer.reserve(LIMIT, LIMIT).is_some());
    assert_eq!(buffer.reserve(0, LIMIT), None);
    assert!(buffer.release(Usage::message(LIMIT - 1), LIMIT));
    assert_eq!(buffer.usage(), Usage::message(LIMIT));
    assert!(!buffer.has_room(LIMIT));
}

/// Otherwise a sender could block with no acknowledgement on its way.
#[test]
fn a_queue_asks_for_acknowledgements_before_it_refuses() {
    for len in [0, 1, 15, 16, 17, 4096] {
        let (mut buffer, mut asked) = (SendBuffer::default(), 0);
        while let Some(reserved) = buffer.reserve(len, LIMIT) {
            asked += usize::from(reserved.wants_ack);
            assert!(
                buffer.usage().messages <= LIMIT,
                "empty messages are unlimited"
            );
        }
        assert!(asked > 1);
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
            assert!(!is_overrun(memory + (32 << 20), limit, None));
        }
    }
    assert!(!is_overrun(usize::MAX, usize::MAX, None));
}

#[test]
fn a_congested_port_shares_a_limit_with_all_others() {
    let overrun = |used| is_overrun(0, LIMIT, Some(Overflow { used, max: 10 }));
    assert!(!overrun(10) && overrun(11));
}

#[test]
fn a_loopback_port_congests_late_and_below_its_hard_limit() {
    let room = 8 * LIMIT + (8 << 20);
    let congested = |memory, was| is_loopback_congested(memory, LIMIT, was);
    assert!(!congested(room, false) && congested(room + 1, false));
    assert!(congested(room / 2 + 1, true) && !congested(room / 2, true));
    assert!(!is_overrun(2 * (room + 1), LIMIT, None));
}
