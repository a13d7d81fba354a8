// SPDX-License-Identifier: GPL-2.0

//! The metrics that are not the module's counters. Documentation/rdsctl.rst lists them.

use super::metric::{labels, Metric};
use crate::{
    conns,
    module::Module,
    names,
    sockets::{self, Backlog, Socket},
};
use anyhow::{Context, Result};
use rds::{
    info::{self, Connection, State},
    queues::{self, Queue},
};
use std::{collections::BTreeMap, net::IpAddr, time::Duration};

pub fn all(module: Module) -> Result<Vec<Metric>> {
    let connections = info::connections().context("cannot list the connections")?;
    let queues = queues::list().context("cannot list the queues")?;
    describe(
        module,
        &sockets::list(module)?,
        &connections,
        queues.as_deref(),
    )
}

fn describe(
    module: Module,
    sockets: &[Socket],
    connections: &[Connection],
    queues: Option<&[Queue]>,
) -> Result<Vec<Metric>> {
    let mut metrics = of_this_node(module, sockets, connections);
    metrics.extend(of_peers(connections, queues)?);
    metrics.extend(queues.map(drops));
    Ok(metrics)
}

fn of_this_node(module: Module, sockets: &[Socket], connections: &[Connection]) -> Vec<Metric> {
    let by_state = conns::STATES.map(|state| {
        let these = connections
            .iter()
            .filter(|each| conns::state_name(each.state) == state);
        (labels(&[("state", &state)]), these.count())
    });
    let single = |name, help, value: u64| Metric::gauge(name, help, [(String::new(), value)]);
    let congested = sockets.iter().filter(|each| each.congested == Some(true));
    vec![
        Metric::gauge(
            "rds_module_info",
            "The module that serves AF_RDS.",
            [(labels(&[("module", &module.name())]), 1)],
        ),
        Metric::gauge(
            "rds_connections",
            "Connections in this network namespace.",
            by_state,
        ),
        single(
            "rds_sockets",
            "Sockets in this network namespace.",
            sockets.len() as u64,
        ),
        single(
            "rds_congested_ports",
            "Ports of this network namespace that are congested.",
            congested.count() as u64,
        ),
        single(
            "rds_unread_bytes",
            "Payload that its sockets have yet to read.",
            sockets.iter().map(|each| each.unread.bytes).sum(),
        ),
    ]
}

/// What all the connections to one address come to.
#[derive(Default)]
struct Peer {
    is_up: bool,
    queued: Backlog,
    oldest: Duration,
    congested_ports: u32,
}

/// A module without the snapshot of `queues` tells no ages and no congestion of peers.
fn of_peers(connections: &[Connection], queues: Option<&[Queue]>) -> Result<Vec<Metric>> {
    let mut peers = BTreeMap::<IpAddr, Peer>::new();
    for connection in connections {
        peers.entry(connection.peer).or_default().is_up |= connection.state == State::Up;
    }
    match queues {
        Some(queues) => add_queues(&mut peers, queues),
        None => add_messages(&mut peers)?,
    }
    let gauge = |name, help, value: fn(&Peer) -> f64| {
        let samples = peers
            .iter()
            .map(|(ip, peer)| (labels(&[("peer", ip)]), value(peer)));
        Metric::gauge(name, help, samples)
    };
    let mut metrics = vec![
        gauge(
            "rds_peer_up",
            "1 if a connection to the peer is up.",
            |peer| peer.is_up.into(),
        ),
        gauge(
            "rds_peer_queued_messages",
            "Messages that the peer has yet to acknowledge.",
            |peer| peer.queued.messages as f64,
        ),
        gauge(
            "rds_peer_queued_bytes",
            "Payload that the peer has yet to acknowledge.",
            |peer| peer.queued.bytes as f64,
        ),
    ];
    if queues.is_some() {
        metrics.extend([
            gauge(
                "rds_peer_oldest_unacknowledged_seconds",
                "The age of the oldest message that the peer has yet to acknowledge, or 0.",
                |peer| peer.oldest.as_millis() as f64 / 1e3,
            ),
            gauge(
                "rds_peer_congested_ports",
                "Ports of the peer that are congested.",
                |peer| peer.congested_ports.into(),
            ),
        ]);
    }
    Ok(metrics)
}

fn add_queues(peers: &mut BTreeMap<IpAddr, Peer>, queues: &[Queue]) {
    for queue in queues {
        let peer = peers.entry(queue.peer).or_default();
        peer.queued.messages += queue.messages;
        peer.queued.bytes += queue.bytes;
        peer.oldest = peer.oldest.max(queue.oldest);
        // Each connection is told of the same ports.
        peer.congested_ports = peer.congested_ports.max(queue.congested_ports);
    }
}

/// The C module gives no address for a message that it has sent, so that counts for no peer.
fn add_messages(peers: &mut BTreeMap<IpAddr, Peer>) -> Result<()> {
    for queue in [info::Queue::Unsent, info::Queue::Unacknowledged] {
        for message in info::messages(queue).context("cannot list the queued messages")? {
            peers
                .entry(message.peer.ip())
                .and_modify(|peer| peer.queued.add(&message));
        }
    }
    Ok(())
}

/// A sum for each peer would fall when one connection is removed, which a counter must not.
fn drops(queues: &[Queue]) -> Metric {
    let samples = queues.iter().map(|each| {
        let labels = labels(&[
            ("local", &each.local),
            ("peer", &each.peer),
            ("tos", &each.tos),
            (
                "transport",
                &names::transport(each.transport as u8).unwrap_or("unknown"),
            ),
        ]);
        (labels, each.drops)
    });
    // Link-local addresses on two interfaces have the same labels, and a series may not repeat.
    let mut series = BTreeMap::new();
    samples.for_each(|(labels, drops)| *series.entry(labels).or_default() += drops);
    Metric::counter(
        "rds_connection_drops_total",
        "Links of the connection that were up and have ended.",
        series,
    )
}

#[test]
fn the_alert_rules_name_only_metrics_that_are_printed() {
    let metrics = describe(Module::Rust, &[], &[], Some(&[])).unwrap();
    let rules = include_str!("../../prometheus/alerts.yml");
    let words = rules.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let named: Vec<_> = words.filter(|word| word.starts_with("rds_")).collect();
    assert!(!named.is_empty());
    for name in named {
        assert!(metrics.iter().any(|metric| metric.name == name), "{name}");
    }
}
