// SPDX-License-Identifier: GPL-2.0

//! `rdsctl sockets`.

use crate::{
    hosts::{Listing, Names},
    module::{self, Module},
    orphans,
    output::{self, Column},
    processes::{self, Holder},
    report::{self, Orphan, Report},
};
use anyhow::{Context, Result};
use clap::Args;
use rds::info::{self, Queue};
use serde::Serialize;
use std::{collections::HashMap, net::SocketAddr};

#[derive(Args)]
pub struct Options {
    /// Only the sockets that are bound to this port
    port: Option<u16>,
    /// Also those that are not bound
    #[arg(short, long)]
    all: bool,
    /// Show processes, which is the default. Only root sees those of other users
    #[arg(short, long)]
    processes: bool,
    /// Only the closed sockets that have messages left. It needs rds_rust, debugfs and root
    #[arg(long, conflicts_with = "all")]
    orphans: bool,
    #[command(flatten)]
    listing: Listing,
}

#[derive(Serialize)]
pub struct Socket {
    pub local: Option<SocketAddr>,
    pub peer: Option<SocketAddr>,
    pub unread: Backlog,
    pub receive_limit: u32,
    pub unacknowledged: Backlog,
    pub send_limit: u32,
    /// `None` if there is no telling.
    pub congested: Option<bool>,
    pub inode: u64,
    pub processes: Vec<Holder>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Backlog {
    pub messages: u64,
    pub bytes: u64,
}

pub fn gather(module: Module, report: Option<&Report>) -> Result<Vec<Socket>> {
    let listed = info::sockets().context("cannot list the sockets")?;
    let unread = backlogs(&[Queue::Unread])?;
    let mut unacknowledged = backlogs(&[Queue::Unsent, Queue::Unacknowledged])?;
    if let Some(report) = report {
        deduct(&mut unacknowledged, &report.orphans);
    }
    let mut holders = processes::holders(&listed.iter().map(|each| each.inode).collect());
    let describe = |each: &info::Socket| {
        let own = |all: &HashMap<_, Backlog>| each.local.and_then(|local| all.get(&local).copied());
        let unread = own(&unread).unwrap_or_default();
        let is_loopback = each.local.is_some_and(|local| local.ip().is_loopback());
        Socket {
            local: each.local,
            peer: each.peer,
            unread,
            receive_limit: each.receive_limit,
            unacknowledged: own(&unacknowledged).unwrap_or_default(),
            send_limit: each.send_limit,
            congested: match report {
                Some(report) => Some(report.congested_sockets.contains(&each.inode)),
                None => judge(module, is_loopback, unread, each.receive_limit.into()),
            },
            inode: each.inode,
            processes: holders.remove(&each.inode).unwrap_or_default(),
        }
    };
    let mut sockets: Vec<_> = listed.iter().map(describe).collect();
    sockets.sort_by_key(|each| (each.local, each.inode));
    Ok(sockets)
}

fn backlogs(queues: &[Queue]) -> Result<HashMap<SocketAddr, Backlog>> {
    let mut backlogs = HashMap::<_, Backlog>::new();
    for &queue in queues {
        for message in info::messages(queue).context("cannot list the queued messages")? {
            let backlog = backlogs.entry(message.local).or_default();
            backlog.messages += 1;
            backlog.bytes += u64::from(message.length);
        }
    }
    Ok(backlogs)
}

/// The snapshots tell messages apart only by their port, which a new socket may have bound.
fn deduct(backlogs: &mut HashMap<SocketAddr, Backlog>, orphans: &[Orphan]) {
    for orphan in orphans {
        if let Some(backlog) = backlogs.get_mut(&orphan.local) {
            backlog.messages = backlog.messages.saturating_sub(orphan.messages);
            backlog.bytes = backlog.bytes.saturating_sub(orphan.bytes);
        }
    }
}

/// Whether a port is congested, by the limits in Documentation/sockets.rst. Between half a limit
/// and the whole, that depends on which it passed last.
fn judge(module: Module, is_loopback: bool, unread: Backlog, limit: u64) -> Option<bool> {
    let most_messages = match module {
        Module::C if is_loopback => return Some(false),
        Module::C => u64::MAX,
        Module::Rust => limit / 16 + 1024,
    };
    if unread.bytes < limit / 2 && unread.messages < most_messages / 2 {
        return Some(false);
    }
    // A loopback port is held to a limit on kernel memory instead, which no snapshot shows.
    let is_over = unread.bytes > limit || unread.messages > most_messages;
    (is_over && !is_loopback).then_some(true)
}

impl Options {
    fn admits(&self, local: SocketAddr) -> bool {
        self.listing.family.admits(local.ip()) && self.port.is_none_or(|port| port == local.port())
    }

    fn orphans_of(&self, report: Report) -> Vec<Orphan> {
        let mut orphans = report.orphans;
        orphans.retain(|each| self.admits(each.local));
        orphans.sort_by_key(|each| (each.local, each.expires_ms));
        orphans
    }
}

pub fn run(options: &Options) -> Result<()> {
    let (module, listing) = (module::require()?, &options.listing);
    if options.orphans {
        return list_orphans(module, options);
    }
    let report = report::read(module).ok();
    let mut sockets = gather(module, report.as_ref())?;
    sockets.retain(|each| match each.local {
        Some(local) => options.admits(local),
        None => options.all && options.port.is_none(),
    });
    if listing.json {
        return output::print_json(&sockets);
    }
    use Column::{Number, Text};
    let columns = [
        Text("Local"),
        Text("Peer"),
        Number("Recv-Q"),
        Number("Rcvbuf"),
        Number("Send-Q"),
        Number("Sndbuf"),
        Text("Congested"),
        Text("Process"),
    ];
    let mut names = listing.names();
    let mut table = output::table(columns, sockets.iter().map(|each| each.row(&mut names)));
    let orphans = options.orphans_of(report.unwrap_or_default());
    // A script that leaves the headings out takes each line for an open socket.
    if !orphans.is_empty() && !listing.no_header {
        table.push(String::new());
        table.extend(orphans::table(&orphans, &mut names));
    }
    output::print_lines(table.into_iter().skip(listing.no_header.into()))
}

fn list_orphans(module: Module, options: &Options) -> Result<()> {
    let report = match module {
        Module::Rust => report::read(module).context("cannot list the orphans")?,
        // It discards a socket's messages when the socket closes.
        Module::C => Report::default(),
    };
    let (orphans, listing) = (options.orphans_of(report), &options.listing);
    if listing.json {
        return output::print_json(&orphans);
    }
    let table = orphans::table(&orphans, &mut listing.names());
    output::print_lines(table.into_iter().skip(listing.no_header.into()))
}

impl Socket {
    pub fn congestion(&self) -> &'static str {
        match self.congested {
            Some(true) => "yes",
            Some(false) => "no",
            None => "maybe",
        }
    }

    fn row(&self, names: &mut Names) -> [String; 8] {
        [
            names.end(self.local),
            names.end(self.peer),
            self.unread.bytes.to_string(),
            self.receive_limit.to_string(),
            self.unacknowledged.bytes.to_string(),
            self.send_limit.to_string(),
            self.congestion().into(),
            processes::summary(&self.processes),
        ]
    }
}

#[test]
fn congestion_is_judged_only_where_the_queue_settles_it() {
    let judged = |module, is_loopback, messages, bytes| {
        judge(module, is_loopback, Backlog { messages, bytes }, 1600)
    };
    for module in [Module::Rust, Module::C] {
        let verdicts = [799, 800, 1600, 1601].map(|bytes| judged(module, false, 1, bytes));
        assert_eq!(verdicts, [Some(false), None, None, Some(true)]);
    }
    assert_eq!(judged(Module::Rust, false, 1125, 0), Some(true));
    assert_eq!(judged(Module::C, false, 1125, 0), Some(false));
    assert_eq!(judged(Module::Rust, true, 1, 1601), None);
    assert_eq!(judged(Module::C, true, 1, 1601), Some(false));
}
