// SPDX-License-Identifier: GPL-2.0

//! Pings the peer, and if it does not answer reads from the connection why not.

use super::{finding::Finding, tcp};
use crate::{
    module::Module,
    names::{Cause, Phase, Reason, Wait},
    probe::Probe,
    report::{self, Details, Key, Link},
};
use anyhow::{Context, Result};
use rds::info::{self, State};
use std::{
    net::{IpAddr, SocketAddr},
    time::Duration,
};

/// With the default sysctls, the attempt before the current one ended at most this long before it.
const BACKOFF: Duration = Duration::from_secs(1);

pub struct Target {
    pub module: Module,
    pub local: SocketAddr,
    pub peer: SocketAddr,
    pub tos: u8,
    pub is_tcp: bool,
}

impl Target {
    fn key(&self) -> Key {
        (self.local.ip(), self.peer.ip(), self.tos)
    }

    /// The connection's entry in the report. An error says why there is none.
    pub fn details(&self) -> Result<Details> {
        let details = report::read(self.module)?
            .table(self.is_tcp)
            .get(&self.key())
            .cloned();
        details.context("the module does not report on this connection")
    }
}

pub fn check(target: &Target, timeout: Duration) -> Result<Finding> {
    let host = target.peer.ip();
    let probe = Probe::bind(target.local, target.is_tcp)
        .and_then(|socket| Probe::send(socket, target.peer, target.tos, &[]));
    let probe = probe.with_context(|| format!("cannot ping {host}"))?;
    let answered = |time: Duration| {
        Finding::ok(
            "peer-answers",
            format!(
                "{host} answers a ping in {:.3} ms.",
                time.as_secs_f64() * 1e3
            ),
        )
    };
    // The report is read twice, to tell a link that is stuck from one that is busy.
    if let Some(time) = probe.answer_by(probe.sent + timeout / 2)? {
        return Ok(answered(time));
    }
    let earlier = target.details();
    if let Some(time) = probe.answer_by(probe.sent + timeout)? {
        return Ok(answered(time));
    }
    if probe
        .is_acknowledged()
        .context("cannot list the queued messages")?
    {
        return Ok(unanswered(host));
    }
    match earlier.and_then(|earlier| Ok((earlier, target.details()?))) {
        Ok((_, now)) if target.is_tcp => Ok(tcp::explain(host, &now)),
        Ok((earlier, now)) => Ok(explain(host, &earlier, &now, probe.sent.elapsed())),
        Err(reason) => guess(target, &format!("{reason:#}")),
    }
}

fn unanswered(host: IpAddr) -> Finding {
    Finding::note(
        "ping-unanswered",
        format!("{host} acknowledged the ping, so messages reach it, but it sent no answer."),
        format!(
            "Check \"sysctl net.rds.ping_enable\" on {host}. If that is 1, run the doctor there, \
             to check the way back."
        ),
    )
}

fn explain(host: IpAddr, earlier: &Details, now: &Details, waited: Duration) -> Finding {
    // Between attempts, the last drop is relevant however old it is.
    let is_relevant =
        |ms_ago| now.phase == Phase::Down || Duration::from_millis(ms_ago) <= waited + BACKOFF;
    let recent = now.drops.iter().filter(|ending| is_relevant(ending.ms_ago));
    let causes: Vec<_> = recent.map(|ending| &ending.cause).collect();
    let ages = now
        .drops
        .iter()
        .map(|ending| Duration::from_millis(ending.ms_ago));
    let drops_meanwhile = ages.filter(|&age| age <= waited).count();
    match &now.link {
        Some(link) if now.phase == Phase::Up && drops_meanwhile < 2 => {
            let position = |link: &Link| (link.queue_pair, link.head);
            let has_moved = earlier.link.as_ref().map(position) != Some(position(link));
            explain_link(host, now, link, has_moved)
        }
        _ => explain_attempts(host, &now.phase, &causes),
    }
}

fn explain_link(host: IpAddr, details: &Details, link: &Link, has_moved: bool) -> Finding {
    let (queued, unacknowledged) = (details.queued, details.unacknowledged);
    let look_there = format!(
        "Run \"rdsctl conns -i\" and dmesg on {host}, which may be hung, out of memory or cut off. \
         \"rdsctl reset {host}\" makes a new link. Datagrams go on over it, and an RDMA \
         operation that cannot is reported as failed to its program."
    );
    match link.waiting {
        _ if has_moved && queued > 0 => Finding::fail(
            "link-busy",
            format!("The link to {host} is moving, but the ping is still queued, with {queued} in all."),
            "Find the sender with \"rdsctl top\", or wait longer with -W. Traffic with another \
             type of service has a queue of its own.",
        ),
        Wait::Credit => Finding::fail(
            "out-of-credits",
            format!(
                "The link to {host} is out of credits: the peer grants no more receive buffers. \
                 Messages queued: {queued}."
            ),
            look_there,
        ),
        Wait::Slot => Finding::fail(
            "send-ring-full",
            format!(
                "The send ring to {host} is full: {} completes no sends. Messages queued: {queued}.",
                link.device
            ),
            format!("Look for loss on the path, with \"rdma statistic show\". {look_there}"),
        ),
        Wait::Memory => Finding::fail(
            "out-of-memory",
            format!("The link to {host} is waiting for memory on this node."),
            "Free some. \"rdsctl sockets\" shows who holds unread messages.",
        ),
        _ => Finding::fail(
            "peer-silent",
            format!(
                "The link to {host} is up, but the peer is not acknowledging. Messages waiting: {}.",
                queued + unacknowledged
            ),
            look_there,
        ),
    }
}

/// `causes` are how the attempts ended, the latest first.
fn explain_attempts(host: IpAddr, phase: &Phase, causes: &[&Cause]) -> Finding {
    // An attempt can time out in any phase, so an earlier answer of the fabric says more.
    let mut causes = causes.iter().copied();
    let cause = match causes.next() {
        Some(latest) if latest.reason() == Reason::TimedOut => {
            causes.find(|cause| cause.has_status())
        }
        latest => latest,
    };
    let detail = cause.cloned().unwrap_or_else(Cause::timed_out);
    let reason = match cause {
        None if *phase == Phase::Resolving => Reason::NotFound,
        _ => detail.reason(),
    };
    match reason {
        Reason::NotListening => Finding::fail(
            "peer-not-listening",
            format!("{host} is up, but it is not listening for RDS: {detail}."),
            format!(
                "Run \"rdsctl doctor -I {host}\" there. Most likely it needs \"modprobe rds_rust\", \
                 or on iWARP an RDMA device, or its parameter listen leaves {host} out."
            ),
        ),
        Reason::Refused => Finding::fail(
            "peer-refuses",
            format!("{host} refuses the connection: {detail}."),
            format!("Look at dmesg and \"rdsctl stats connect\" on {host}."),
        ),
        Reason::NotFound => Finding::fail(
            "host-unreachable",
            format!("{host} cannot be found on the network of the RDMA device."),
            format!(
                "Check the address, that the host is up (\"ping {host}\"), and that \
                 \"ip route get {host}\" leaves by the RDMA device's interface."
            ),
        ),
        Reason::Unanswered | Reason::TimedOut => Finding::fail(
            "no-rdma-answer",
            format!("{host} does not answer requests for an RDMA connection."),
            format!(
                "If \"ping {host}\" works, run \"rdsctl doctor -I {host}\" there. Both ends need \
                 the same kind of device, and firewalls must pass UDP port 4791 for RoCE, or TCP \
                 port {} for iWARP.",
                if host.is_ipv4() { 18634 } else { 16385 }
            ),
        ),
        Reason::HungUp | Reason::Other => Finding::fail(
            "link-fails",
            format!("The link to {host} ended, and no new one has carried the ping: {detail}."),
            format!("Look at \"rdsctl conns -i {host}\", and at dmesg on both nodes."),
        ),
    }
}

/// The finding when the report cannot be read, and only the `RDS_INFO_*` snapshots can.
fn guess(target: &Target, reason: &str) -> Result<Finding> {
    let (local, host, tos) = target.key();
    let connections = info::connections().context("cannot list the connections")?;
    let is_up = connections.iter().any(|each| {
        (each.local, each.peer, each.tos.unwrap_or(0), each.state) == (local, host, tos, State::Up)
    });
    let state = if is_up { "is up" } else { "does not come up" };
    Ok(Finding::fail(
        "no-answer",
        format!("{host} does not answer a ping, and the connection {state}. The cause is hidden: {reason}."),
        format!("Check \"ping {host}\" and dmesg, and run \"rdsctl doctor -I {host}\" there."),
    ))
}

#[cfg(test)]
mod tests {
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
            cause: Cause(cause.into()),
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
}
