// SPDX-License-Identifier: GPL-2.0

//! Parses rds_rust's report in debugfs on the internal state of its connections.

#[cfg(test)]
mod tests;

use crate::{
    module::Module,
    names::{Cause, Mode, Phase, Wait},
};
use anyhow::{bail, Context, Result};
use serde::Serialize;
use std::{
    collections::{HashMap, HashSet},
    fs, io,
    net::{IpAddr, SocketAddr},
    str::FromStr,
    time::Duration,
};

const FILE: &str = "/sys/kernel/debug/rds_rust/connections";
const NAMESPACE: &str = "/proc/self/ns/net";

/// What identifies a connection: the local address, the peer's, and the type of service.
pub type Key = (IpAddr, IpAddr, u8);

/// The part of the report that is about this network namespace.
#[derive(Debug, Default)]
pub struct Report {
    pub connections: HashMap<Key, Details>,
    /// A connection from an address to itself has both ends of its link on this node.
    pub accepting_ends: HashMap<Key, Details>,
    /// Two addresses can have one of these as well.
    pub tcp_connections: HashMap<Key, Details>,
    /// By inode.
    pub congested_sockets: HashSet<u64>,
    /// Several may have one address and port, and an open socket may have it too.
    pub orphans: Vec<Orphan>,
}

/// A closed socket that has messages left.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Orphan {
    pub local: SocketAddr,
    pub uid: u32,
    pub messages: u64,
    pub bytes: u64,
    /// The time left until they are dropped.
    pub expires_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Details {
    pub phase: Phase,
    pub queued: u64,
    pub unacknowledged: u64,
    pub failures: u32,
    pub congested_ports: Vec<u16>,
    /// Ports higher than the last of those are congested too.
    pub more_congested_ports: bool,
    pub link: Option<Link>,
    /// What a link over TCP has in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streams: Option<Streams>,
    /// How the last links or attempts ended, the latest first.
    pub drops: Vec<Ending>,
    /// How long ago its last links were lost, the latest first. An earlier module does not tell.
    #[serde(skip)]
    pub losses: Option<Vec<Duration>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Link {
    pub mode: Mode,
    pub device: String,
    pub queue_pair: u32,
    pub head: u32,
    pub tail: u32,
    pub unsignaled: u32,
    /// A classic link has none.
    pub credits: Option<Credits>,
    pub waiting: Wait,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Streams {
    pub mode: Mode,
    /// A C peer has up to eight.
    pub lanes: u8,
    /// Those that are not being read, for want of room.
    pub stalled: u8,
    /// The bytes that TCP has taken and the peer's TCP has not acknowledged.
    pub in_tcp: u32,
    pub waiting: Wait,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Credits {
    /// What this end may spend.
    pub held: u16,
    /// What the peer may spend.
    pub granted: u16,
    pub window: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Ending {
    pub ms_ago: u64,
    pub cause: Cause,
}

impl Details {
    /// What the sender is waiting for.
    pub fn waiting(&self) -> String {
        let over_tcp = self.streams.as_ref().map(|streams| &streams.waiting);
        match self.link.as_ref().map(|link| &link.waiting).or(over_tcp) {
            Some(waiting) => waiting.to_string(),
            None if self.queued > 0 => "link".into(),
            None => Wait::Nothing.to_string(),
        }
    }

    pub fn congested_list(&self) -> String {
        let ports = self.congested_ports.iter().map(u16::to_string);
        let more = self.more_congested_ports.then(|| "...".into());
        ports.chain(more).collect::<Vec<_>>().join(",")
    }
}

/// An error says, in words for the user, why there is no report.
pub fn read(module: Module) -> Result<Report> {
    if module == Module::C {
        bail!("the C module does not show the inside of its connections");
    }
    let text = match fs::read(FILE) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
            bail!("only root can read {FILE}")
        }
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("there is no {FILE}: mount debugfs on /sys/kernel/debug")
        }
        result => result.with_context(|| format!("cannot read {FILE}"))?,
    };
    let namespace = fs::read_link(NAMESPACE).with_context(|| format!("cannot read {NAMESPACE}"))?;
    parse(
        &String::from_utf8_lossy(&text),
        &namespace.to_string_lossy(),
    )
}

fn parse(text: &str, namespace: &str) -> Result<Report> {
    let mut current = "";
    let lines = text.lines().filter(|&line| {
        let is_heading = line.starts_with("net:");
        if is_heading {
            current = line;
        }
        !is_heading && current == namespace
    });
    let mut lines = lines.peekable();
    let mut report = Report::default();
    while let Some(line) = lines.next() {
        let mut body = Vec::new();
        while let Some(indented) = lines.next_if(|line| line.starts_with(' ')) {
            body.push(indented.trim_start());
        }
        let added = report.add(line, &body);
        added.with_context(|| format!("cannot understand \"{line}\" in {FILE}"))?;
    }
    Ok(report)
}

impl Report {
    /// The connections over TCP, or else those over RDMA.
    pub fn table(&self, is_tcp: bool) -> &HashMap<Key, Details> {
        match is_tcp {
            true => &self.tcp_connections,
            false => &self.connections,
        }
    }

    fn add(&mut self, heading: &str, body: &[&str]) -> Option<()> {
        if let Some(rest) = heading.strip_prefix("socket:[") {
            let inode = rest.strip_suffix("] congested")?;
            self.congested_sockets.insert(inode.parse().ok()?);
            return Some(());
        }
        if let Some(rest) = heading.strip_prefix("orphan ") {
            self.orphans.push(orphan(rest)?);
            return Some(());
        }
        let over_tcp = heading.strip_prefix("tcp ");
        let Some(connection) = over_tcp.unwrap_or(heading).strip_prefix('<') else {
            // A later module may report other kinds of things.
            return Some(());
        };
        let (key, rest) = connection.split_once('>')?;
        let (local, key) = key.split_once(',')?;
        let (peer, tos) = key.split_once(',')?;
        let key = (local.parse().ok()?, peer.parse().ok()?, tos.parse().ok()?);
        let (end, phase) = rest.split_once(": ")?;
        let table = match end {
            _ if over_tcp.is_some() => &mut self.tcp_connections,
            "" => &mut self.connections,
            _ => &mut self.accepting_ends,
        };
        table.insert(key, details(phase, body)?);
        Some(())
    }
}

fn orphan(line: &str) -> Option<Orphan> {
    let mut fields = Fields::default();
    fields.add(line);
    Some(Orphan {
        local: SocketAddr::new(
            fields.text("address")?.parse().ok()?,
            fields.number("port")?,
        ),
        uid: fields.number("uid")?,
        messages: fields.number("messages")?,
        bytes: fields.number("bytes")?,
        expires_ms: fields.number("expires_ms")?,
    })
}

fn details(phase: &str, body: &[&str]) -> Option<Details> {
    let (mut fields, mut drops) = (Fields::default(), Vec::<Ending>::new());
    for line in body {
        if let Some(ending) = line.strip_prefix("ended ") {
            let (age, cause) = ending.split_once(" ms ago: ")?;
            drops.push(Ending {
                ms_ago: age.parse().ok()?,
                cause: Cause::from(cause),
            });
        } else if let Some(rest) = line.strip_prefix("while ") {
            let ((phase, plain), cause) = (rest.split_once(": ")?, &mut drops.last_mut()?.cause);
            (cause.phase, cause.plain) = (Some(phase.into()), Some(plain.into()));
        } else {
            fields.add(line);
        }
    }
    let ports = fields.text("peer_congested").unwrap_or_default();
    let listed = ports.trim_end_matches("...").split_terminator(',');
    Some(Details {
        phase: phase.into(),
        queued: fields.number("queued")?,
        unacknowledged: fields.number("unacknowledged")?,
        failures: fields.number("failures")?,
        congested_ports: listed
            .map(|port| port.parse().ok())
            .collect::<Option<_>>()?,
        more_congested_ports: ports.ends_with("..."),
        link: match fields.text("qp") {
            Some(_) => Some(link(&fields)?),
            None => None,
        },
        streams: match fields.text("lanes") {
            Some(_) => Some(streams(&fields)?),
            None => None,
        },
        drops,
        losses: match fields.text("drops") {
            Some(_) => Some(losses(&fields)?),
            None => None,
        },
    })
}

fn losses(fields: &Fields<'_>) -> Option<Vec<Duration>> {
    let ages = fields
        .text("lost_ms")
        .unwrap_or_default()
        .split_terminator(',');
    ages.map(|ms| ms.parse().ok().map(Duration::from_millis))
        .collect()
}

fn streams(fields: &Fields<'_>) -> Option<Streams> {
    Some(Streams {
        mode: fields.text("mode")?.into(),
        lanes: fields.number("lanes")?,
        stalled: fields.number("stalled")?,
        in_tcp: fields.number("in_tcp")?,
        waiting: fields.text("waiting")?.into(),
    })
}

fn link(fields: &Fields<'_>) -> Option<Link> {
    let credits = || {
        Some(Credits {
            held: fields.number("credits")?,
            granted: fields.number("granted")?,
            window: fields.number("window")?,
        })
    };
    Some(Link {
        mode: fields.text("mode")?.into(),
        device: fields.text("device")?.into(),
        queue_pair: fields.number("qp")?,
        head: fields.number("head")?,
        tail: fields.number("tail")?,
        unsignaled: fields.number("unsignaled")?,
        credits: credits(),
        waiting: fields.text("waiting")?.into(),
    })
}

#[derive(Default)]
struct Fields<'a>(HashMap<&'a str, &'a str>);

impl<'a> Fields<'a> {
    fn add(&mut self, line: &'a str) {
        let fields = line.split(' ').filter_map(|field| field.split_once('='));
        self.0.extend(fields);
    }

    fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name).copied()
    }

    fn number<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }
}
