// SPDX-License-Identifier: GPL-2.0

//! Pings the peer, and if it does not answer reads from the connection why not.

#[cfg(test)]
mod tests;

use super::{finding::Finding, listeners, tcp};
use crate::{
    conns::Connection,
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
    if let Some(time) = probe.answer_by(probe.sent + timeout / 2)? {
        return Ok(answered(time));
    }
    // A second view tells a link that is stuck from one that is busy.
    let earlier = target.details().ok();
    if let Some(time) = probe.answer_by(probe.sent + timeout)? {
        return Ok(answered(time));
    }
    if probe
        .is_acknowledged()
        .context("cannot list the queued messages")?
    {
        return Ok(unanswered(host));
    }
    match target.details() {
        Ok(now) if target.is_tcp => Ok(tcp::explain(host, &now)),
        Ok(now) => Ok(explain(
            host,
            &earlier.unwrap_or_default(),
            &now,
            probe.sent.elapsed(),
        )),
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

/// Why a connection that others have `waiting` messages on does not come up.
pub fn explain_waiting(connection: &Connection, waiting: usize) -> Finding {
    let (local, host) = (connection.local, connection.peer);
    let mut finding = match &connection.details {
        Some(details) if connection.transport == "tcp" => tcp::explain(host, details),
        Some(details) => explain_failures(host, details),
        None => Finding::fail(
            "no-answer",
            format!("The connection to {host} does not come up. Only rds_rust shows why, to root."),
            format!("Check \"ping {host}\" and dmesg, and run \"rdsctl doctor -I {host}\" there."),
        ),
    };
    finding.message += &format!(" Messages waiting for it at {local}: {waiting}.");
    finding
}

fn explain_failures(host: IpAddr, details: &Details) -> Finding {
    // What came before its last link, such as a request that crossed, says nothing of now.
    let recent = details.drops.iter().take(details.failures.max(1) as usize);
    let causes = recent.map(|ending| &ending.cause);
    explain_attempts(host, &details.phase, &Vec::from_iter(causes))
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
    // Each attempt begins by resolving, so the last says more than the present one does.
    let phase = causes
        .first()
        .and_then(|last| last.phase.as_ref())
        .unwrap_or(phase);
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
                 or on iWARP an RDMA device or a new listener, or its parameter listen leaves \
                 {host} out."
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
                "If \"ping {host}\" works, run \"rdsctl doctor -I {host}\" there: on rxe, its queue \
                 pair 1 fails when its interface goes down. Otherwise both ends need the same \
                 kind of device, and firewalls must pass UDP port 4791 for RoCE, or TCP port {} \
                 for iWARP.",
                listeners::port_of(host)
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
