// SPDX-License-Identifier: GPL-2.0

//! The ports of a peer that can be reached: whether they are congested, and whether one is bound.

use super::{
    finding::{Finding, Findings, Verdict},
    peer::Target,
};
use crate::{
    hosts, processes,
    report::{self, Details},
    sockets,
};
use anyhow::Result;
use std::{
    net::IpAddr,
    thread,
    time::{Duration, Instant},
};

/// A port whose reader is busy is clear only until its senders have filled it again.
const INTERVAL: Duration = Duration::from_millis(20);

pub fn check(
    target: &Target,
    port: Option<u16>,
    time: Duration,
    findings: &mut Findings,
) -> Result<()> {
    let host = target.peer.ip();
    let is_own = hosts::local_addresses()?
        .iter()
        .any(|each| each.address == target.peer);
    if is_own || host.is_loopback() {
        findings.extend(of_this_node(target, port)?);
        return Ok(());
    }
    findings.add(
        watch(target, port, time).unwrap_or_else(|reason| unknown(host, &format!("{reason:#}"))),
    );
    if let Some(port) = port.filter(|_| findings.is_healthy()) {
        findings.add(Finding::note(
            "binding-unknown",
            format!(
                "RDS does not tell a sender whether port {port} is bound. If it is not, messages \
                 to it are dropped without notice."
            ),
            format!("Run \"rdsctl doctor {host} {port}\" on {host} itself."),
        ));
    }
    Ok(())
}

/// A peer's port is a failure if it stays congested for that `time`.
fn watch(target: &Target, port: Option<u16>, time: Duration) -> Result<Finding> {
    let (host, deadline) = (target.peer.ip(), Instant::now() + time);
    let mut details = target.details()?;
    let first = of_a_peer(host, port, &details);
    if first.verdict != Verdict::Fail {
        return Ok(first);
    }
    details
        .congested_ports
        .retain(|&each| port.is_none_or(|port| port == each));
    while Instant::now() < deadline {
        thread::sleep(INTERVAL);
        let now = target.details()?.congested_ports;
        details.congested_ports.retain(|each| now.contains(each));
        if details.congested_ports.is_empty() {
            return Ok(Finding::note(
                "port-busy",
                format!("A port of {host} was congested, but it has cleared, so it is being read."),
                "Nothing, unless senders must not wait. Then make its program faster, or give it a \
                 larger SO_RCVBUF.",
            ));
        }
    }
    Ok(of_a_peer(host, port, &details))
}

fn of_a_peer(host: IpAddr, port: Option<u16>, details: &Details) -> Finding {
    let listed = &details.congested_ports;
    match port {
        None if !listed.is_empty() => congested(host, &details.congested_list()),
        Some(port) if listed.contains(&port) => congested(host, &port.to_string()),
        Some(port) if details.more_congested_ports && listed.last() < Some(&port) => {
            unknown(host, "it has more congested ports than the module lists")
        }
        _ => clear(host, port),
    }
}

/// A port that is congested is left to the check of the queues, which sees whether it is read.
fn of_this_node(target: &Target, port: Option<u16>) -> Result<Option<Finding>> {
    let (host, report) = (target.peer.ip(), report::read(target.module));
    let mut sockets = sockets::gather(target.module)?;
    sockets.retain(|each| {
        each.local
            .is_some_and(|local| local.ip() == host && port.is_none_or(|port| port == local.port()))
    });
    if sockets.iter().any(|each| each.congested == Some(true)) {
        return Ok(None);
    }
    let is_in_doubt = sockets.iter().any(|each| each.congested.is_none());
    Ok(Some(match (port, sockets.first(), report) {
        (_, _, Err(reason)) if is_in_doubt => unknown(host, &format!("{reason:#}")),
        (Some(port), None, _) => Finding::fail(
            "port-not-bound",
            format!(
                "Nothing is listening on port {port} of {host}, so messages to it are dropped."
            ),
            "Start the program that should bind it. \"rdsctl sockets\" lists what is bound.",
        ),
        (Some(port), Some(socket), _) => {
            let holders =
                Some(processes::summary(&socket.processes)).filter(|names| !names.is_empty());
            let by = holders.map_or_else(String::new, |names| format!(" by {names}"));
            Finding::ok(
                "port-bound",
                format!("Port {port} of {host} is bound{by}, and is not congested."),
            )
        }
        (None, ..) => clear(host, None),
    }))
}

fn clear(host: IpAddr, port: Option<u16>) -> Finding {
    let message = match port {
        Some(port) => format!("Port {port} of {host} is not congested."),
        None => format!("No port of {host} is congested."),
    };
    Finding::ok("not-congested", message)
}

fn congested(host: IpAddr, ports: &str) -> Finding {
    let subject = match ports.contains(',') {
        true => format!("Ports {ports} of {host} are"),
        false => format!("Port {ports} of {host} is"),
    };
    Finding::fail(
        "port-congested",
        format!("{subject} congested: the receiver is not keeping up, so sends block or fail with ENOBUFS."),
        format!(
            "\"rdsctl doctor\" on {host} names the process, and says whether it reads. Get it \
             reading again, or if it is only slow give it a larger SO_RCVBUF."
        ),
    )
}

fn unknown(host: IpAddr, reason: &str) -> Finding {
    Finding::note(
        "congestion-unknown",
        format!("Whether ports of {host} are congested cannot be seen: {reason}."),
        format!("Run \"rdsctl sockets\" as root on {host}."),
    )
}

#[test]
fn a_port_past_the_end_of_a_cut_list_is_not_called_clear() {
    let details = Details {
        congested_ports: vec![5, 9],
        more_congested_ports: true,
        ..Details::default()
    };
    let codes = [7, 9, 10].map(|port| of_a_peer([192, 0, 2, 2].into(), Some(port), &details).code);
    assert_eq!(
        codes,
        ["not-congested", "port-congested", "congestion-unknown"]
    );
}
