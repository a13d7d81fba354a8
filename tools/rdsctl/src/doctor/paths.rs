// SPDX-License-Identifier: GPL-2.0

//! Whether the paths that connections could fail over to are there.

use super::finding::{Finding, Findings};
use crate::paths::transport_name;
use anyhow::{Context, Result};
use rds::{
    paths::{self, State, Status},
    Transport,
};
use std::{collections::HashSet, net::IpAddr};

/// Looks at the paths to `peer`, or to every peer. The connections between two addresses share them.
pub fn check(peer: Option<IpAddr>, findings: &mut Findings) -> Result<()> {
    let mut all = paths::statuses().context("cannot list the paths")?;
    all.retain(|each| peer.is_none_or(|peer| peer == each.connection.peer));
    let mut seen = HashSet::new();
    let key = |path: paths::Path| (path.local, path.peer, transport_name(path.transport));
    all.retain(|each| seen.insert((key(each.connection), key(each.path))));
    for paths in all.chunk_by(|a, b| a.connection == b.connection) {
        findings.extend(examine(paths));
    }
    Ok(())
}

/// `paths` are those to one peer.
fn examine(paths: &[Status]) -> Vec<Finding> {
    let peer = paths[0].connection.peer;
    let (up, dead): (Vec<_>, Vec<_>) = paths.iter().partition(|each| each.state == State::Up);
    if paths.len() == 1 {
        return vec![Finding::note(
            "no-standby",
            format!("There is only one path to {peer}, though alternates are set at one end."),
            "Run \"rdsctl paths set\" on both nodes. TCP needs --tcp on both.",
        )];
    } else if dead.is_empty() {
        return vec![Finding::ok(
            "paths-up",
            format!("All {} paths to {peer} answer.", up.len()),
        )];
    }
    let describe = |each: &Status| {
        let (path, seconds) = (each.path, each.age.as_secs());
        let cause = each.cause.as_deref().unwrap_or("it has not answered");
        Finding::note(
            "standby-dead",
            format!(
                "The path from {} to {} over {} has been dead for {seconds} s: {cause}. Paths to \
                 {peer} that answer: {} of {}.",
                path.local,
                path.peer,
                transport_name(path.transport).to_uppercase(),
                up.len(),
                paths.len()
            ),
            format!(
                "{} Check too that both nodes have run \"rdsctl paths set\".",
                advice(
                    each.connection.transport,
                    path.transport,
                    path.local,
                    path.peer
                )
            ),
        )
    };
    dead.into_iter().map(describe).collect()
}

/// The last resort has a port of its own, which a ping does not use.
fn advice(connection: Transport, path: Transport, local: IpAddr, peer: IpAddr) -> String {
    match (connection, path) {
        (Transport::Tcp, _) => format!("Run \"rdsctl doctor --tcp -I {local} {peer}\"."),
        (_, Transport::Tcp) => format!("Let TCP port 18636 through between {local} and {peer}."),
        _ => format!("Run \"rdsctl doctor -I {local} {peer}\"."),
    }
}

#[test]
fn each_kind_of_path_has_advice_that_tests_it() {
    use Transport::{Rdma, Tcp};
    let of = |connection, path| {
        advice(
            connection,
            path,
            [192, 0, 2, 1].into(),
            [192, 0, 2, 2].into(),
        )
    };
    assert_eq!(
        of(Rdma, Rdma),
        "Run \"rdsctl doctor -I 192.0.2.1 192.0.2.2\"."
    );
    assert_eq!(
        of(Tcp, Tcp),
        "Run \"rdsctl doctor --tcp -I 192.0.2.1 192.0.2.2\"."
    );
    assert_eq!(
        of(Rdma, Tcp),
        "Let TCP port 18636 through between 192.0.2.1 and 192.0.2.2."
    );
}
