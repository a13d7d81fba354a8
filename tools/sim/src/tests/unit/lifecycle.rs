// SPDX-License-Identifier: GPL-2.0

use crate::{
    proto::{
        lifecycle::{
            Admission, Backoff,
            Demand::{self, *},
            Due, Ending, Lifecycle,
            Origin::{self, *},
            Phase, Reason,
        },
        time::{Duration, Instant},
        Mode, Role,
    },
    random::for_each_seed,
    rig::key,
};
use std::cmp::Ordering::*;

const OVER_TCP: bool = true;
const BACKOFF: Backoff = Backoff {
    min: ms(4),
    max: ms(1000),
};
const DEADLINE: u64 = 5000;
const FAILURE: Ending = Ending {
    reason: Reason::Other,
    progressed: false,
};
const PHASES: [Phase; 5] = [
    Phase::Down,
    Phase::Resolving,
    Phase::Connecting,
    Phase::Opening,
    Phase::Up,
];

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn t(millis: u64) -> Instant {
    Instant::from_millis(millis)
}

/// A first attempt that reached `phase` at time 0, and that waits until its deadline.
fn at(phase: Phase) -> Lifecycle {
    advance(Lifecycle::new(Role::Active), phase)
}

fn advance(mut lifecycle: Lifecycle, phase: Phase) -> Lifecycle {
    let steps: [fn(&mut Lifecycle); 4] = [
        |lifecycle| lifecycle.accept(t(0), ms(DEADLINE)),
        |lifecycle| lifecycle.request_sent(t(0), OVER_TCP),
        Lifecycle::linked,
        |lifecycle| lifecycle.opened(t(0), Privileged),
    ];
    let mut steps = steps.into_iter();
    while lifecycle.phase() != phase {
        steps.next().unwrap()(&mut lifecycle);
    }
    lifecycle
}

/// A request from a native peer with a higher address.
fn crossed(lifecycle: &mut Lifecycle, now: u64) -> Admission {
    lifecycle.request_arrived(
        t(now),
        &key("192.0.2.1", "192.0.2.2"),
        Mode::Native,
        Privileged,
        Equal,
    )
}

fn unproven(lifecycle: &mut Lifecycle) -> Admission {
    let key = key("192.0.2.1", "192.0.2.2");
    lifecycle.request_arrived(t(0), &key, Mode::Classic, Unproven, Equal)
}

/// A connection in `phase`, whose own link has shown before that the peer has this `origin`.
fn knowing(origin: Option<Origin>, phase: Phase) -> Lifecycle {
    let mut lifecycle = at(Phase::Down);
    if let Some(origin) = origin {
        lifecycle.connect(t(0), ms(DEADLINE));
        lifecycle.opened(t(0), origin);
        lifecycle.ended(t(0), FAILURE, BACKOFF, 0);
    }
    advance(lifecycle, phase)
}

#[test]
fn an_unproven_request_is_taken_only_from_an_older_peer_without_a_link() {
    use Admission::*;
    for (known, admissions) in [
        (None, [Hold, Hold, Hold, Hold, Probe]),
        (Some(Privileged), [Reject, Reject, Reject, Reject, Probe]),
        (Some(Unproven), [Accept, Replace, Replace, Replace, Probe]),
    ] {
        let admission = |phase| unproven(&mut knowing(known, phase));
        assert_eq!(PHASES.map(admission), admissions);
    }
}

#[test]
fn a_held_request_is_accepted_only_once_connecting_back_has_failed() {
    for (reason, admission) in [
        (Reason::Other, Admission::Accept),
        (Reason::HandshakeTimeout, Admission::Accept),
        (Reason::Reset, Admission::Hold),
        (Reason::Local, Admission::Reject),
    ] {
        // An attempt from before the request says nothing, and its delay does not count.
        let mut lifecycle = at(Phase::Connecting);
        assert_eq!(unproven(&mut lifecycle), Admission::Hold);
        lifecycle.ended(t(0), FAILURE, BACKOFF, 0);
        assert_eq!(unproven(&mut lifecycle), Admission::Hold);
        assert_eq!(lifecycle.due(t(0), Idle), Due::Connect);
        lifecycle.connect(t(0), ms(DEADLINE));
        lifecycle.ended(t(0), Ending { reason, ..FAILURE }, BACKOFF, 0);
        assert_eq!(unproven(&mut lifecycle), admission);
    }
}

#[test]
fn connecting_back_is_repeated_after_a_local_failure() {
    let mut lifecycle = at(Phase::Down);
    let reason = Reason::Local;
    unproven(&mut lifecycle);
    for delay in [4, 8, 16] {
        lifecycle.connect(t(0), ms(DEADLINE));
        lifecycle.ended(t(0), Ending { reason, ..FAILURE }, BACKOFF, 0);
        assert_eq!(unproven(&mut lifecycle), Admission::Reject);
        assert_eq!(lifecycle.due(t(0), Idle), Due::After(ms(delay)));
    }
    for admission in [Admission::Hold, Admission::Accept] {
        lifecycle.connect(t(0), ms(DEADLINE));
        lifecycle.ended(t(0), FAILURE, BACKOFF, 0);
        assert_eq!(unproven(&mut lifecycle), admission);
    }
}

#[test]
fn a_privileged_request_ends_the_doubt() {
    let mut lifecycle = at(Phase::Down);
    unproven(&mut lifecycle);
    lifecycle.connect(t(0), ms(DEADLINE));
    assert_eq!(crossed(&mut lifecycle, 0), Admission::Replace);
    lifecycle.ended(t(0), FAILURE, BACKOFF, 0);
    assert_eq!(unproven(&mut lifecycle), Admission::Reject);
}

#[test]
fn only_a_link_of_its_own_tells_a_connection_of_the_peer() {
    for (known, stated, admission) in [
        (Privileged, Unproven, Admission::Reject),
        (Unproven, Privileged, Admission::Accept),
    ] {
        let mut lifecycle = knowing(Some(known), Phase::Opening);
        lifecycle.opened(t(0), stated);
        lifecycle.ended(t(0), FAILURE, BACKOFF, 0);
        assert_eq!(unproven(&mut lifecycle), admission);
    }
}

#[test]
fn a_passive_connection_takes_no_unproven_request() {
    let mut lifecycle = Lifecycle::new(Role::Passive);
    assert_eq!(unproven(&mut lifecycle), Admission::Reject);
    assert_eq!(lifecycle.due(t(0), Idle), Due::Nothing);
}

#[test]
fn a_new_connection_waits_until_it_is_needed() {
    assert_eq!(at(Phase::Down).due(t(0), Idle), Due::Nothing);
    assert_eq!(at(Phase::Down).due(t(0), Pending), Due::Connect);
}

#[test]
fn a_passive_connection_never_connects() {
    assert_eq!(
        Lifecycle::new(Role::Passive).due(t(0), Pending),
        Due::Nothing
    );
}

#[test]
fn stalled_handshake() {
    for phase in [Phase::Resolving, Phase::Connecting, Phase::Opening] {
        assert_eq!(at(phase).due(t(DEADLINE - 1), Idle), Due::After(ms(1)));
        assert_eq!(at(phase).due(t(DEADLINE), Idle), Due::GiveUp);
    }
    assert_eq!(at(Phase::Up).due(t(DEADLINE), Pending), Due::Nothing);
}

#[test]
fn only_the_lower_address_refuses_a_crossing_native_request() {
    let (lower, higher) = (key("192.0.2.1", "192.0.2.2"), key("192.0.2.2", "192.0.2.1"));
    for phase in PHASES {
        let admitted = match phase {
            Phase::Down => Admission::Accept,
            _ => Admission::Replace,
        };
        let at_lower = match phase {
            Phase::Connecting => Admission::Reject,
            _ => admitted,
        };
        assert_eq!(
            at(phase).request_arrived(t(0), &lower, Mode::Native, Privileged, Equal),
            at_lower
        );
        assert_eq!(
            at(phase).request_arrived(t(0), &higher, Mode::Native, Privileged, Equal),
            admitted
        );
        assert_eq!(
            at(phase).request_arrived(t(0), &lower, Mode::Classic, Privileged, Equal),
            admitted
        );
    }
}

#[test]
fn an_attempt_wins_only_once() {
    let mut lifecycle = at(Phase::Connecting);
    for now in [1000, 2000] {
        assert_eq!(crossed(&mut lifecycle, now), Admission::Reject);
        assert_eq!(crossed(&mut lifecycle, now), Admission::Replace);
        lifecycle.connect(t(now), ms(DEADLINE));
        lifecycle.request_sent(t(now), !OVER_TCP);
    }
}

#[test]
fn a_late_request_spares_the_new_link_that_the_peer_has_accepted() {
    use Admission::*;
    for key in [key("192.0.2.1", "192.0.2.2"), key("192.0.2.2", "192.0.2.1")] {
        let ask = |lifecycle: &mut Lifecycle, now| {
            lifecycle.request_arrived(t(now), &key, Mode::Native, Privileged, Equal)
        };
        let mut lifecycle = at(Phase::Down);
        lifecycle.connect(t(0), ms(DEADLINE));
        lifecycle.request_sent(t(0), OVER_TCP);
        // Having won against an earlier request changes nothing.
        crossed(&mut lifecycle, 1000);
        lifecycle.linked();
        let mut opening = lifecycle.clone();
        let admissions = [1000, 1000].map(|now| ask(&mut opening, now));
        assert_eq!(admissions, [Reject, Replace]);
        lifecycle.opened(t(1000), Privileged);
        let admissions = [1000, 1199, 1200].map(|now| ask(&mut lifecycle, now));
        assert_eq!(admissions, [Reject, Reject, Replace]);
    }
}

#[test]
fn a_sound_link_is_replaced_at_once() {
    for (now, reason, progressed, due) in [
        (1000, Reason::Other, false, Due::Connect),
        (1, Reason::Other, true, Due::Connect),
        (1, Reason::Reset, false, Due::Connect),
        (999, Reason::Other, false, Due::After(ms(4))),
    ] {
        let mut lifecycle = at(Phase::Up);
        lifecycle.ended(t(now), Ending { reason, progressed }, BACKOFF, 0);
        assert_eq!(lifecycle.due(t(now), Idle), due);
    }
}

#[test]
fn an_attempt_that_timed_out_counts_and_is_followed_at_once() {
    let mut lifecycle = at(Phase::Connecting);
    let ending = Ending {
        reason: Reason::HandshakeTimeout,
        ..FAILURE
    };
    lifecycle.ended(t(DEADLINE), ending, BACKOFF, 0);
    assert_eq!(
        (lifecycle.due(t(DEADLINE), Pending), lifecycle.failures()),
        (Due::Connect, 1)
    );
}

/// A peer that accepts, and fails at once.
#[test]
fn reconnect_storm() {
    for_each_seed(200, |random| {
        let (mut lifecycle, mut now, mut ceiling) =
            (at(Phase::Down), t(0), BACKOFF.min.as_millis());
        for failures in 1..=80 {
            assert_eq!(lifecycle.due(now, Pending), Due::Connect);
            lifecycle.connect(now, ms(DEADLINE));
            lifecycle.opened(now, Privileged);
            lifecycle.ended(now, FAILURE, BACKOFF, random.u64() as u32);
            assert_eq!(lifecycle.failures(), failures);
            let Due::After(delay) = lifecycle.due(now, Pending) else {
                panic!("no delay after {failures} failures");
            };
            assert!((ms(ceiling / 2)..=ms(ceiling)).contains(&delay));
            now = now + delay;
            ceiling = BACKOFF.max.as_millis().min(2 * ceiling);
        }
    });
}

#[test]
fn an_idle_connection_gives_an_absent_peer_up_until_it_is_needed() {
    let (mut lifecycle, mut now, mut attempts) = (at(Phase::Up), t(2000), 0);
    lifecycle.ended(now, FAILURE, BACKOFF, 0);
    while lifecycle.due(now, Idle) == Due::Connect && attempts < 100 {
        lifecycle.connect(now, ms(DEADLINE));
        lifecycle.ended(now, FAILURE, BACKOFF, 0);
        now = now + BACKOFF.max;
        attempts += 1;
    }
    assert_eq!(attempts, 8);
    assert_eq!(lifecycle.due(now, Pending), Due::Connect);
}

const TIMEOUT: Ending = Ending {
    reason: Reason::HandshakeTimeout,
    progressed: false,
};

/// Connects to a peer that takes so long to answer, and returns the waits that were too short.
fn waits_in_vain(lifecycle: &mut Lifecycle, answer: u64, most: usize) -> Vec<u64> {
    let mut waits = Vec::new();
    while waits.len() < most {
        lifecycle.connect(t(0), ms(DEADLINE));
        lifecycle.request_sent(t(0), !OVER_TCP);
        let Due::After(wait) = lifecycle.due(t(0), Pending) else {
            panic!("the attempt has no deadline");
        };
        if wait > ms(answer) {
            lifecycle.linked();
            lifecycle.opened(t(answer), Privileged);
            lifecycle.ended(t(answer + 2000), FAILURE, BACKOFF, 0);
            break;
        }
        waits.push(wait.as_millis());
        lifecycle.ended(t(0) + wait, TIMEOUT, BACKOFF, 0);
    }
    waits
}

#[test]
fn only_an_unanswered_request_to_ib_cm_cannot_be_withdrawn() {
    for is_over_tcp in [false, true] {
        let mut lifecycle = at(Phase::Resolving);
        assert!(lifecycle.can_withdraw());
        lifecycle.request_sent(t(0), is_over_tcp);
        assert_eq!(lifecycle.can_withdraw(), is_over_tcp);
        lifecycle.linked();
        assert!(lifecycle.can_withdraw());
    }
}

#[test]
fn the_wait_for_an_answer_grows_and_is_brief_again_only_for_a_prompt_peer() {
    let growing = [1500, 3000, DEADLINE];
    let mut lifecycle = at(Phase::Down);
    let waits = waits_in_vain(&mut lifecycle, u64::MAX, 20);
    assert_eq!(waits, [&growing[..], &[DEADLINE; 17]].concat());
    waits_in_vain(&mut lifecycle, 10, 1);
    let waits = waits_in_vain(&mut lifecycle, u64::MAX, 20);
    assert_eq!(waits, [&growing[..], &[1500; 12], &[DEADLINE; 5]].concat());

    let mut lifecycle = at(Phase::Down);
    lifecycle.connect(t(0), ms(DEADLINE));
    lifecycle.request_sent(t(0), OVER_TCP);
    assert_eq!(lifecycle.due(t(0), Pending), Due::After(ms(DEADLINE)));
}

#[test]
fn a_slow_peer_is_waited_for_until_it_is_quick_again() {
    for (answer, first) in [(2000, &[1500][..]), (4000, &[1500, 3000])] {
        let mut lifecycle = at(Phase::Down);
        assert_eq!(waits_in_vain(&mut lifecycle, answer, 9), first);
        assert_eq!(waits_in_vain(&mut lifecycle, answer, 9), [0; 0]);
        assert_eq!(waits_in_vain(&mut lifecycle, 10, 9), [0; 0]);
        assert_eq!(waits_in_vain(&mut lifecycle, u64::MAX, 1), [1500]);
    }
}

#[test]
fn a_port_that_comes_up_ends_a_delay_even_of_an_idle_connection() {
    let mut lifecycle = at(Phase::Down);
    assert!(!lifecycle.port_came_up(t(0)), "nothing has been tried");
    for _ in 0..20 {
        lifecycle.connect(t(0), ms(DEADLINE));
        lifecycle.ended(t(0), FAILURE, BACKOFF, 0);
    }
    assert_eq!(lifecycle.due(t(1), Pending), Due::After(ms(999)));
    assert!(lifecycle.port_came_up(t(1)));
    assert_eq!(lifecycle.due(t(1), Idle), Due::Connect);
}

#[test]
fn a_port_that_comes_up_restarts_only_an_attempt_that_is_not_young() {
    for phase in [Phase::Resolving, Phase::Connecting] {
        let mut lifecycle = at(phase);
        assert!(!lifecycle.port_came_up(t(100)));
        assert!(lifecycle.port_came_up(t(300)));
        lifecycle.other_handshake_ended(t(300));
        assert_eq!(lifecycle.due(t(300), Pending), Due::GiveUp);
        lifecycle.ended(t(300), TIMEOUT, BACKOFF, 0);
        assert_eq!(waits_in_vain(&mut lifecycle, u64::MAX, 2), [3000, DEADLINE]);
    }
    for phase in [Phase::Opening, Phase::Up] {
        assert!(!at(phase).port_came_up(t(300)));
    }
}

#[test]
fn other_handshakes_put_a_deadline_off_but_not_for_ever() {
    for phase in [Phase::Resolving, Phase::Connecting, Phase::Opening] {
        let mut lifecycle = at(phase);
        let gives_up = (0..).step_by(1000).find(|&now| {
            lifecycle.other_handshake_ended(t(now));
            lifecycle.due(t(now), Pending) == Due::GiveUp
        });
        assert_eq!(gives_up, Some(DEADLINE + 60_000));
    }
}

#[test]
fn a_young_attempt_wins_again() {
    let mut lifecycle = at(Phase::Resolving);
    lifecycle.request_sent(t(0), !OVER_TCP);
    let answers = [0, 1, 199, 200].map(|now| crossed(&mut lifecycle, now));
    assert_eq!(
        answers.map(|answer| answer == Admission::Reject),
        [true, true, true, false]
    );
}

#[test]
fn standing_comes_before_the_addresses() {
    let (lower, higher) = (key("192.0.2.1", "192.0.2.2"), key("192.0.2.2", "192.0.2.1"));
    let answer = |phase, key, standing| {
        at(phase).request_arrived(t(0), key, Mode::Native, Privileged, standing)
    };
    assert_eq!(
        answer(Phase::Connecting, &higher, Greater),
        Admission::Reject
    );
    assert_eq!(
        answer(Phase::Resolving, &higher, Greater),
        Admission::Reject
    );
    assert_eq!(answer(Phase::Connecting, &lower, Less), Admission::Replace);
    assert_eq!(answer(Phase::Down, &lower, Greater), Admission::Accept);
}

/// How long each attempt waits after a prompt link has ended for this `reason`.
fn waits_after(reason: Reason, demand: Demand) -> Vec<u64> {
    let (mut lifecycle, mut now, mut waits) = (at(Phase::Up), 5000, Vec::new());
    lifecycle.ended(t(now), Ending { reason, ..FAILURE }, BACKOFF, 0);
    while waits.len() < 70 && lifecycle.due(t(now), demand) == Due::Connect {
        lifecycle.connect(t(now), ms(DEADLINE));
        lifecycle.request_sent(t(now), !OVER_TCP);
        let Due::After(wait) = lifecycle.due(t(now), demand) else {
            panic!("the attempt has no deadline");
        };
        now += wait.as_millis();
        waits.push(wait.as_millis());
        let reason = Reason::HandshakeTimeout;
        lifecycle.ended(t(now), Ending { reason, ..FAILURE }, BACKOFF, 0);
    }
    waits
}

#[test]
fn attempts_follow_quickly_for_a_while_after_a_link_was_cut_off() {
    let waits = waits_after(Reason::Silence, Pending);
    assert_eq!(waits[..64], [300; 64]);
    assert_eq!(waits[64..67], [1500, 3000, 5000]);
    assert_eq!(waits_after(Reason::Other, Pending)[..2], [1500, 3000]);
    assert_eq!(waits_after(Reason::Silence, Idle)[..64], [300; 64]);
}
