// SPDX-License-Identifier: GPL-2.0

//! Why a ping over TCP has had no answer.

use super::finding::Finding;
use crate::{
    names::{Cause, Phase, Reason, Wait},
    report::{Details, Streams},
};
use std::net::IpAddr;

pub fn explain(host: IpAddr, details: &Details) -> Finding {
    match &details.streams {
        Some(streams) if details.phase == Phase::Up => explain_link(host, details, streams),
        _ => explain_attempts(host, details),
    }
}

fn explain_link(host: IpAddr, details: &Details, streams: &Streams) -> Finding {
    let waiting = details.queued + details.unacknowledged;
    match streams.waiting {
        _ if streams.stalled > 0 => Finding::fail(
            "tcp-stalled",
            format!("This node has stopped reading from {host}, for want of room."),
            "Find the congested ports with \"rdsctl sockets\", and have their programs read or close.",
        ),
        Wait::Buffer => Finding::fail(
            "tcp-buffer-full",
            format!("TCP takes no more for {host}, and holds {} bytes. Messages waiting: {waiting}.", streams.in_tcp),
            format!("Find the sender with \"rdsctl top\", and look for loss or a closed window with \"ss -ti dst {host}\"."),
        ),
        _ => Finding::fail(
            "peer-silent",
            format!("The link to {host} is up, but the peer is not acknowledging. Messages waiting: {waiting}."),
            format!("Check \"ping {host}\" and \"ss -ti dst {host}\". It may be hung or cut off."),
        ),
    }
}

fn explain_attempts(host: IpAddr, details: &Details) -> Finding {
    let latest = details.drops.first().map(|ending| ending.cause.clone());
    let cause = latest.unwrap_or_else(Cause::timed_out);
    let look_there = format!("Run \"rdsctl doctor --tcp -I {host}\" there.");
    match cause.reason() {
        Reason::NotListening => Finding::fail(
            "peer-not-listening",
            format!("{host} is up, but it is not listening for RDS over TCP: {cause}."),
            format!("{look_there} Most likely it needs \"modprobe rds_tcp\"."),
        ),
        Reason::HungUp => Finding::fail(
            "no-call-back",
            format!("{host} closes each stream, and does not call back as a C node would."),
            format!("Firewalls must pass TCP port 16385 in both directions. {look_there}"),
        ),
        Reason::NotFound => Finding::fail(
            "host-unreachable",
            format!("{host} cannot be found on the network."),
            format!("Check the address, and that the host is up (\"ping {host}\")."),
        ),
        Reason::Unanswered | Reason::TimedOut => Finding::fail(
            "no-tcp-answer",
            format!("{host} does not answer on TCP port 16385."),
            format!("If \"ping {host}\" works, look for a firewall. {look_there}"),
        ),
        Reason::Refused | Reason::Other => Finding::fail(
            "link-fails",
            format!("The link to {host} ended, and no new one has carried the ping: {cause}."),
            format!("Look at \"rdsctl conns -i {host}\", and at dmesg on both nodes."),
        ),
    }
}

#[test]
fn each_state_has_its_finding() {
    use crate::report::Ending;
    let code = |details: &Details| explain([192, 0, 2, 2].into(), details).code;
    for (cause, expected) in [
        ("connect error (status -111)", "peer-not-listening"),
        ("connect error (status -113)", "host-unreachable"),
        (
            "the peer closed the stream without answering",
            "no-call-back",
        ),
        ("the handshake timed out", "no-tcp-answer"),
        ("the peer closed the stream", "link-fails"),
    ] {
        let drops = vec![Ending {
            ms_ago: 5,
            cause: Cause::from(cause),
        }];
        assert_eq!(
            code(&Details {
                drops,
                ..Details::default()
            }),
            expected
        );
    }
    for (stalled, waiting, expected) in [
        (1, Wait::Buffer, "tcp-stalled"),
        (0, Wait::Buffer, "tcp-buffer-full"),
        (0, Wait::Nothing, "peer-silent"),
    ] {
        let streams = Some(Streams {
            stalled,
            waiting,
            ..Streams::default()
        });
        assert_eq!(
            code(&Details {
                phase: Phase::Up,
                streams,
                ..Details::default()
            }),
            expected
        );
    }
}
