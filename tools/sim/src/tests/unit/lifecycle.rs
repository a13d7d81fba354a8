// SPDX-License-Identifier: GPL-2.0

use crate::{
    proto::{
        lifecycle::{Backoff, Due, Lifecycle, Phase},
        Mode,
    },
    random::for_each_seed,
};

const BACKOFF: Backoff = Backoff { min: 4, max: 1000 };
const DEADLINE: u64 = 5000;
const PHASES: [Phase; 5] = [
    Phase::Down,
    Phase::Resolving,
    Phase::Connecting,
    Phase::Opening,
    Phase::Up,
];

/// A first attempt that reached `phase` at time 0.
fn at(phase: Phase) -> Lifecycle {
    let steps: [fn(&mut Lifecycle); 4] = [
        |lifecycle| lifecycle.begin(DEADLINE),
        Lifecycle::request_sent,
        Lifecycle::linked,
        |lifecycle| lifecycle.opened(0),
    ];
    let (mut lifecycle, mut steps) = (Lifecycle::new(), steps.into_iter());
    while lifecycle.phase() != phase {
        steps.next().unwrap()(&mut lifecycle);
    }
    lifecycle
}

#[test]
fn a_new_connection_waits_until_it_is_needed() {
    assert_eq!(Lifecycle::new().due(0, false), Due::Nothing);
    assert_eq!(Lifecycle::new().due(0, true), Due::Connect);
}

#[test]
fn stalled_handshake() {
    for phase in [Phase::Resolving, Phase::Connecting, Phase::Opening] {
        assert_eq!(at(phase).due(DEADLINE - 1, false), Due::After(1));
        assert_eq!(at(phase).due(DEADLINE, false), Due::GiveUp);
    }
    assert_eq!(at(Phase::Up).due(DEADLINE, true), Due::Nothing);
}

#[test]
fn only_the_lower_address_refuses_a_crossing_native_request() {
    for phase in PHASES {
        assert_eq!(
            at(phase).admits(Mode::Native, true),
            phase != Phase::Connecting
        );
        assert!(at(phase).admits(Mode::Native, false));
        assert!(at(phase).admits(Mode::Classic, true));
    }
}

#[test]
fn an_attempt_wins_only_once() {
    let mut lifecycle = at(Phase::Connecting);
    for _ in 0..2 {
        assert!(!lifecycle.admits(Mode::Native, true));
        assert!(lifecycle.admits(Mode::Native, true));
        lifecycle.begin(DEADLINE);
        lifecycle.request_sent();
    }
}

#[test]
fn a_sound_link_is_replaced_at_once() {
    for (now, progress, due) in [
        (1000, false, Due::Connect),
        (1, true, Due::Connect),
        (999, false, Due::After(4)),
    ] {
        let mut lifecycle = at(Phase::Up);
        lifecycle.ended(now, progress, BACKOFF, 0);
        assert_eq!(lifecycle.due(now, false), due);
    }
}

/// A peer that accepts, and fails at once.
#[test]
fn reconnect_storm() {
    for_each_seed(200, |random| {
        let (mut lifecycle, mut now, mut ceiling) = (Lifecycle::new(), 0, BACKOFF.min);
        for failures in 1..=80 {
            assert_eq!(lifecycle.due(now, true), Due::Connect);
            lifecycle.begin(now + DEADLINE);
            lifecycle.opened(now);
            lifecycle.ended(now, false, BACKOFF, random.u64() as u32);
            assert_eq!(lifecycle.failures(), failures);
            let Due::After(delay) = lifecycle.due(now, true) else {
                panic!("no delay after {failures} failures");
            };
            assert!((ceiling / 2..=ceiling).contains(&delay));
            now += delay;
            ceiling = BACKOFF.max.min(2 * ceiling);
        }
    });
}

#[test]
fn an_idle_connection_gives_an_absent_peer_up_until_it_is_needed() {
    let (mut lifecycle, mut now, mut attempts) = (at(Phase::Up), 2000, 0);
    lifecycle.ended(now, false, BACKOFF, 0);
    while lifecycle.due(now, false) == Due::Connect && attempts < 100 {
        lifecycle.begin(now + DEADLINE);
        lifecycle.ended(now, false, BACKOFF, 0);
        now += BACKOFF.max;
        attempts += 1;
    }
    assert_eq!(attempts, 8);
    assert_eq!(lifecycle.due(now, true), Due::Connect);
}

#[test]
fn an_unanswered_request_is_made_anew_but_now_and_then_waited_for() {
    let mut lifecycle = Lifecycle::new();
    let mut wait = || {
        lifecycle.begin(DEADLINE);
        lifecycle.request_sent();
        lifecycle.expect_prompt_answer(0);
        let due = lifecycle.due(0, true);
        lifecycle.ended(0, false, BACKOFF, 0);
        due
    };
    for attempt in 1..=32 {
        let expected = if attempt % 16 == 0 { DEADLINE } else { 1500 };
        assert_eq!(wait(), Due::After(expected));
    }
}

#[test]
fn other_handshakes_put_a_deadline_off_but_not_for_ever() {
    for phase in [Phase::Resolving, Phase::Connecting, Phase::Opening] {
        let mut lifecycle = at(phase);
        let gives_up = (0..).step_by(1000).find(|&now| {
            lifecycle.other_handshake_ended(now);
            lifecycle.due(now, true) == Due::GiveUp
        });
        assert_eq!(gives_up, Some(DEADLINE + 60_000));
    }
}

#[test]
fn a_young_attempt_wins_again() {
    let mut lifecycle = at(Phase::Connecting);
    lifecycle.expect_prompt_answer(0);
    for (now, admitted) in [(0, false), (1, false), (199, false), (200, true)] {
        lifecycle.request_arrived(now);
        assert_eq!(lifecycle.admits(Mode::Native, true), admitted);
    }
}
