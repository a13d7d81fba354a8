// SPDX-License-Identifier: GPL-2.0

//! The ports of a peer that can be reached: whether they are congested, and whether one is bound.

use super::{
    finding::{Finding, Findings},
    peer::Target,
};
use crate::{
    hosts, processes,
    report::{self, Details},
    sockets,
};
use anyhow::Result;
use std::net::IpAddr;

pub fn check(target: &Target, port: Option<u16>, findings: &mut Findings) -> Result<()> {
    let host = target.peer.ip();
    let is_own = hosts::local_addresses()?
        .iter()
        .any(|each| each.address == target.peer);
    if is_own || host.is_loopback() {
        findings.add(of_this_node(target, port)?);
        return Ok(());
    }
    findings.add(match target.details() {
        Ok(details) => of_a_peer(host, port, &details),
        Err(reason) => unknown(host, &format!("{reason:#}")),
    });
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

fn of_this_node(target: &Target, port: Option<u16>) -> Result<Finding> {
    let (host, report) = (target.peer.ip(), report::read(target.module));
    let mut sockets = sockets::gather(target.module, report.as_ref().ok())?;
    sockets.retain(|each| {
        each.local
            .is_some_and(|local| local.ip() == host && port.is_none_or(|port| port == local.port()))
    });
    let full = sockets.iter().filter(|each| each.congested == Some(true));
    let full: Vec<_> = full
        .filter_map(|each| Some(each.local?.port().to_string()))
        .collect();
    let is_in_doubt = sockets.iter().any(|each| each.congested.is_none());
    Ok(match (port, sockets.first(), report) {
        _ if !full.is_empty() => congested(host, &full.join(",")),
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
    })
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
        format!("{subject} congested: the receiver is not reading, so sends block or fail with ENOBUFS."),
        format!(
            "\"rdsctl sockets\" on {host} names the process. Get it reading again, or if it is \
             only slow give it a larger SO_RCVBUF."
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
