// SPDX-License-Identifier: GPL-2.0

//! `rdsctl conns`.

use crate::{
    hosts::Listing,
    module,
    output::{self, or_dash, printable, Column},
    report::{self, Details, Key, Report},
};
use anyhow::{Context, Result};
use clap::{Args, ValueHint};
use rds::info::{self, Queue, State};
use serde::Serialize;
use std::{
    collections::{HashMap, HashSet},
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

#[derive(Args)]
pub struct Options {
    /// Only the connections to this host
    #[arg(value_hint = ValueHint::Hostname)]
    host: Option<String>,
    /// Show the inside of each: rings, credits, what it waits for, and its last drops
    ///
    /// All but the GIDs and the sizes of the rings needs rds_rust, debugfs and root.
    #[arg(short, long)]
    info: bool,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Clone, Serialize)]
pub struct Connection {
    pub local: IpAddr,
    pub peer: IpAddr,
    pub tos: Option<u8>,
    pub state: &'static str,
    pub transport: String,
    pub queued: u64,
    pub unacknowledged: u64,
    pub next_sent: u64,
    pub next_received: u64,
    /// How many of its messages are from closed sockets. Only `--info` looks, and omits 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub orphaned: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdma: Option<Rdma>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepting_end: Option<Details>,
}

#[derive(Clone, Serialize)]
pub struct Rdma {
    local_gid: Ipv6Addr,
    peer_gid: Ipv6Addr,
    send_slots: u32,
    receive_slots: u32,
}

impl Connection {
    pub fn key(&self) -> Option<Key> {
        Some((self.local, self.peer, self.tos?))
    }

    pub fn is_up(&self) -> bool {
        self.state == state_name(State::Up)
    }
}

pub const STATES: [&str; 3] = ["down", "connecting", "up"];

pub fn state_name(state: State) -> &'static str {
    let [down, connecting, up] = STATES;
    match state {
        State::Down => down,
        State::Connecting => connecting,
        State::Up => up,
    }
}

pub fn gather(report: Option<&Report>) -> Result<Vec<Connection>> {
    let unsent = count(&[Queue::Unsent], |_| true)?;
    let unacknowledged = count(&[Queue::Unacknowledged], |_| true)?;
    let listed = info::connections().context("cannot list the connections")?;
    let describe = |each: info::Connection| {
        let key = (each.local, each.peer, each.tos.unwrap_or(0));
        let is_tcp = each.is_tcp();
        let report = report.filter(|_| is_tcp || each.is_rdma());
        Connection {
            local: each.local,
            peer: each.peer,
            tos: each.tos,
            state: state_name(each.state),
            transport: if each.is_rdma() {
                "rdma".into()
            } else {
                each.transport
            },
            queued: unsent.get(&key).copied().unwrap_or(0),
            unacknowledged: unacknowledged.get(&key).copied().unwrap_or(0),
            next_sent: each.next_sent,
            next_received: each.next_received,
            orphaned: None,
            rdma: None,
            details: report.and_then(|report| report.table(is_tcp).get(&key).cloned()),
            accepting_end: report.and_then(|report| report.accepting_ends.get(&key).cloned()),
        }
    };
    let mut connections: Vec<_> = listed.into_iter().map(describe).collect();
    connections.sort_by_key(|each| (each.local, each.peer, each.tos));
    Ok(connections)
}

fn count(queues: &[Queue], is_source: impl Fn(SocketAddr) -> bool) -> Result<HashMap<Key, u64>> {
    let mut counts = HashMap::new();
    for &queue in queues {
        let messages = info::messages(queue).context("cannot list the queued messages")?;
        for message in messages.iter().filter(|each| is_source(each.local)) {
            let key = (message.local.ip(), message.peer.ip(), message.tos);
            *counts.entry(key).or_default() += 1;
        }
    }
    Ok(counts)
}

/// A port that is bound again is left out, since the snapshots do not say whose its messages are.
fn add_orphans(connections: &mut [Connection], report: &Report) -> Result<()> {
    let mut closed: HashSet<_> = report.orphans.iter().map(|each| each.local).collect();
    if closed.is_empty() {
        return Ok(());
    }
    let open = info::sockets().context("cannot list the sockets")?;
    for local in open.iter().filter_map(|each| each.local) {
        closed.remove(&local);
    }
    let queues = [Queue::Unsent, Queue::Unacknowledged];
    let counts = count(&queues, |source| closed.contains(&source))?;
    for connection in connections {
        connection.orphaned = connection.key().and_then(|key| counts.get(&key).copied());
    }
    Ok(())
}

fn add_links(connections: &mut [Connection]) -> Result<()> {
    let links = info::links()
        .context("cannot list the RDMA links")?
        .into_iter();
    let links = links.filter(|link| link.send_slots > 0);
    let links: HashMap<_, _> = links
        .map(|link| ((link.local, link.peer, link.tos), link))
        .collect();
    for connection in connections
        .iter_mut()
        .filter(|each| each.transport == "rdma")
    {
        connection.rdma = connection
            .key()
            .and_then(|key| links.get(&key))
            .map(|link| Rdma {
                local_gid: link.local_gid,
                peer_gid: link.peer_gid,
                send_slots: link.send_slots,
                receive_slots: link.receive_slots,
            });
    }
    Ok(())
}

pub fn run(options: &Options) -> Result<()> {
    let listing = &options.listing;
    let is_wanted = listing.family.filter(options.host.as_deref())?;
    let module = module::require()?;
    let report = options
        .info
        .then(|| report::read(module))
        .transpose()
        .unwrap_or_else(|reason| {
            eprintln!(
                "rdsctl: some details are missing: {}",
                printable(&format!("{reason:#}"))
            );
            None
        });
    let mut connections = gather(report.as_ref())?;
    connections.retain(|each| is_wanted(each.peer));
    if options.info {
        add_links(&mut connections)?;
    }
    if let Some(report) = &report {
        add_orphans(&mut connections, report)?;
    }
    if listing.json {
        return output::print_json(&connections);
    }
    output::print_lines(lines(&connections, listing))
}

fn lines(connections: &[Connection], listing: &Listing) -> Vec<String> {
    use Column::{Number, Text};
    let columns = [
        Text("State"),
        Text("Local"),
        Text("Peer"),
        Number("TOS"),
        Text("Transport"),
        Number("Queued"),
        Number("Unacked"),
        Number("Next-TX"),
        Number("Next-RX"),
    ];
    let mut names = listing.names();
    let rows = connections.iter().map(|each| {
        [
            each.state.into(),
            names.host(each.local),
            names.host(each.peer),
            or_dash(each.tos),
            each.transport.clone(),
            each.queued.to_string(),
            each.unacknowledged.to_string(),
            each.next_sent.to_string(),
            each.next_received.to_string(),
        ]
    });
    let mut table = output::table(columns, rows).into_iter();
    let mut lines = Vec::from_iter(table.next().filter(|_| !listing.no_header));
    for (row, connection) in table.zip(connections) {
        lines.push(row);
        lines.extend(
            inside(connection)
                .iter()
                .map(|line| format!("    {}", printable(line))),
        );
    }
    lines
}

fn inside(connection: &Connection) -> Vec<String> {
    let mut lines = Vec::from_iter(connection.rdma.as_ref().map(|rdma| {
        format!(
            "gid:[{}] peer_gid:[{}] send_ring:{} recv_ring:{}",
            rdma.local_gid, rdma.peer_gid, rdma.send_slots, rdma.receive_slots
        )
    }));
    lines.extend(connection.orphaned.map(|count| format!("orphaned:{count}")));
    lines.extend(connection.details.iter().flat_map(describe));
    if let Some(end) = &connection.accepting_end {
        lines.push("accepting end:".into());
        lines.extend(describe(end).iter().map(|line| format!("    {line}")));
    }
    lines
}

fn describe(details: &Details) -> Vec<String> {
    let mut lines = vec![format!(
        "phase:{} waiting:{} queued:{} unacked:{} failures:{}",
        details.phase,
        details.waiting(),
        details.queued,
        details.unacknowledged,
        details.failures
    )];
    if let Some(link) = &details.link {
        lines.push(format!(
            "mode:{} device:{} qp:{} head:{} tail:{} unsignaled:{}",
            link.mode, link.device, link.queue_pair, link.head, link.tail, link.unsignaled
        ));
        lines.extend(link.credits.map(|credits| {
            format!(
                "credits:{} peer_credits:{} window:{}",
                credits.held, credits.granted, credits.window
            )
        }));
    }
    lines.extend(details.streams.iter().map(|streams| {
        format!(
            "mode:{} lanes:{} stalled:{} in_tcp:{}",
            streams.mode, streams.lanes, streams.stalled, streams.in_tcp
        )
    }));
    if !details.congested_ports.is_empty() {
        lines.push(format!("congested_ports:{}", details.congested_list()));
    }
    for ending in &details.drops {
        lines.push(format!(
            "dropped {:.1} s ago: {}",
            ending.ms_ago as f64 / 1e3,
            ending.cause
        ));
    }
    lines
}
