// SPDX-License-Identifier: GPL-2.0

//! The finding for each state of a connection.

use super::*;
use crate::report::Ending;

fn code(earlier: &Details, now: &Details) -> &'static str {
    explain([192, 0, 2, 2].into(), earlier, now, Duration::from_secs(3)).code
}

fn up(waiting: Wait, head: u32, queued: u64) -> Details {
    let link = Link {
        waiting,
        head,
        ..Link::default()
    };
    Details {
        phase: Phase::Up,
        queued,
        link: Some(link),
        ..Details::default()
    }
}

fn ended(phase: Phase, drops: &[(u64, &str)]) -> &'static str {
    let drops = drops.iter().map(|&(ms_ago, cause)| Ending {
        ms_ago,
        cause: Cause::from(cause),
    });
    let details = Details {
        phase,
        drops: drops.collect(),
        ..Details::default()
    };
    code(&details, &details)
}

#[test]
fn a_link_that_moves_is_busy_and_not_stuck() {
    assert_eq!(
        code(&up(Wait::Credit, 5, 9), &up(Wait::Credit, 5, 9)),
        "out-of-credits"
    );
    assert_eq!(
        code(&up(Wait::Credit, 5, 9), &up(Wait::Credit, 6, 9)),
        "link-busy"
    );
    assert_eq!(
        code(&up(Wait::Slot, 5, 9), &up(Wait::Slot, 5, 9)),
        "send-ring-full"
    );
    assert_eq!(
        code(&up(Wait::Memory, 5, 9), &up(Wait::Memory, 5, 9)),
        "out-of-memory"
    );
}

#[test]
fn a_connection_that_tcp_refuses_is_not_one_that_rds_does() {
    let codes = [
        "connect failed (status -111)",
        "rejected (status -104)",
        "address error (status -110)",
    ];
    let codes = codes.map(|cause| ended(Phase::Down, &[(1, cause)]));
    assert_eq!(
        codes,
        ["peer-not-listening", "peer-refuses", "host-unreachable"]
    );
}

#[test]
fn an_old_ending_does_not_explain_a_new_attempt() {
    let old = [(60_000, "rejected (status 8)")];
    assert_eq!(ended(Phase::Connecting, &old), "no-rdma-answer");
    assert_eq!(ended(Phase::Down, &old), "peer-not-listening");
}

#[test]
fn an_attempt_before_the_last_link_does_not_explain_waiting_messages() {
    let drops = [
        "the handshake timed out",
        "disconnected",
        "rejected (status 28)",
    ];
    let drops = drops.map(|cause| Ending {
        ms_ago: 1,
        cause: cause.into(),
    });
    let details = Details {
        failures: 1,
        drops: drops.into(),
        ..Details::default()
    };
    assert_eq!(
        explain_failures([192, 0, 2, 2].into(), &details).code,
        "no-rdma-answer"
    );
}

#[test]
fn a_time_out_gives_way_to_an_ending_that_says_more() {
    let timed_out = (10, "the handshake timed out");
    assert_eq!(ended(Phase::Connecting, &[timed_out]), "no-rdma-answer");
    assert_eq!(
        ended(Phase::Down, &[timed_out, (20, "rejected (status 28)")]),
        "peer-refuses"
    );
    assert_eq!(
        ended(Phase::Down, &[(5, "the peer's reply is not usable")]),
        "link-fails"
    );
}

#[test]
fn an_attempt_that_timed_out_is_judged_by_its_own_phase() {
    for (then, now, expected) in [
        (Phase::Connecting, Phase::Resolving, "no-rdma-answer"),
        (Phase::Resolving, Phase::Down, "host-unreachable"),
    ] {
        let mut cause = Cause::timed_out();
        cause.phase = Some(then);
        let details = Details {
            phase: now,
            drops: vec![Ending { ms_ago: 1, cause }],
            ..Details::default()
        };
        assert_eq!(code(&details, &details), expected);
    }
}
