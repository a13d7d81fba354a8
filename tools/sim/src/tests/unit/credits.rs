// SPDX-License-Identifier: GPL-2.0

use crate::proto::{
    rdma::credits::{Credits, Grant, MIN_WINDOW},
    Role,
};

fn grant(count: u16, window: u16, throttled: bool) -> Grant {
    Grant {
        count,
        window,
        throttled,
        is_small: false,
    }
}

fn refill(credits: &mut Credits) {
    (0..credits.receives_wanted()).for_each(|_| credits.receive_posted());
}

/// An end that has granted its whole window, and holds `held`.
fn running(receive_slots: u32, held: u16) -> Credits {
    let mut credits = Credits::new(receive_slots, Role::Passive, false);
    refill(&mut credits);
    credits.frame_received(grant(held + 1, 128, false)).unwrap();
    refill(&mut credits);
    credits.frame_sent();
    credits
}

fn receive(credits: &mut Credits, throttled: bool) {
    credits.frame_received(grant(0, 128, throttled)).unwrap();
    refill(credits);
}

#[test]
fn only_the_connecting_side_starts_with_credits() {
    assert!(Credits::new(64, Role::Active, false).allow_control());
    let mut accepting = Credits::new(0, Role::Passive, false);
    assert_eq!(accepting.receives_wanted(), MIN_WINDOW);
    refill(&mut accepting);
    assert!(!accepting.allow_control());
    assert_eq!(
        accepting.grant() + Credits::new(64, Role::Active, false).held(),
        MIN_WINDOW
    );
}

#[test]
fn the_last_credit_goes_only_to_a_frame_that_grants() {
    let mut credits = running(8, 2);
    assert!(credits.allow_data() && credits.is_last_for_data());
    credits.frame_sent();
    assert!(!credits.allow_data() && !credits.allow_control());
    receive(&mut credits, false);
    assert!(!credits.allow_data() && credits.allow_control());
}

#[test]
fn a_grant_is_due_at_half_the_window_or_when_prompted() {
    let mut credits = running(8, 5);
    let due = [false; 4].map(|throttled| {
        receive(&mut credits, throttled);
        credits.grant_is_due()
    });
    assert_eq!((due, credits.grant()), ([false, false, false, true], 4));
    credits.frame_sent();
    receive(&mut credits, true);
    assert!(credits.grant_is_due());
    credits.frame_sent();
    receive(&mut credits, false);
    assert!(!credits.grant_is_due());
}

#[test]
fn a_receive_is_granted_only_once_it_is_posted() {
    let mut credits = running(8, 5);
    credits.frame_received(grant(0, 128, true)).unwrap();
    assert!(credits.grant() == 0 && !credits.grant_is_due());
    credits.frame_sent();
    credits.receive_posted();
    assert!(credits.grant() == 1 && credits.grant_is_due());
}

#[test]
fn the_window_doubles_up_to_the_ring_and_shrinks_back() {
    for (slots, expected) in [(40, [16, 32, 40, 40, 40]), (1024, [16, 32, 64, 128, 128])] {
        let mut credits = running(slots, 5);
        let windows = expected.map(|_| {
            receive(&mut credits, true);
            credits.window()
        });
        assert_eq!(windows, expected);
        credits.shrink();
        assert_eq!((credits.window(), credits.receives_wanted()), (8, 0));
    }
}

#[test]
fn credits_above_the_peers_window_are_surplus() {
    let mut credits = running(8, 9);
    credits.frame_received(grant(0, 8, false)).unwrap();
    assert!(credits.has_surplus());
    credits.frame_sent();
    assert!(!credits.has_surplus());
}
