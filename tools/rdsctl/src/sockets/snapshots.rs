// SPDX-License-Identifier: GPL-2.0

//! The sockets as the `RDS_INFO_*` snapshots tell of them, for a module without sock_diag.

use super::{most_messages, Backlog, Socket};
use crate::{
    module::Module,
    report::{self, Orphan},
};
use anyhow::{Context, Result};
use rds::info::{self, Queue};
use std::{collections::HashMap, net::SocketAddr};

pub fn list(module: Module) -> Result<Vec<Socket>> {
    let report = report::read(module).ok();
    let listed = info::sockets().context("cannot list the sockets")?;
    let unread = backlogs(&[Queue::Unread])?;
    let mut unacknowledged = backlogs(&[Queue::Unsent, Queue::Unacknowledged])?;
    if let Some(report) = &report {
        deduct(&mut unacknowledged, &report.orphans);
    }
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
            congested: match &report {
                Some(report) => Some(report.congested_sockets.contains(&each.inode)),
                None => judge(module, is_loopback, unread, each.receive_limit.into()),
            },
            inode: each.inode,
            processes: Vec::new(),
            diagnosis: None,
        }
    };
    Ok(listed.iter().map(describe).collect())
}

fn backlogs(queues: &[Queue]) -> Result<HashMap<SocketAddr, Backlog>> {
    let mut backlogs = HashMap::<_, Backlog>::new();
    for &queue in queues {
        for message in info::messages(queue).context("cannot list the queued messages")? {
            backlogs.entry(message.local).or_default().add(&message);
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
        Module::Rust => most_messages(limit),
    };
    if unread.bytes < limit / 2 && unread.messages < most_messages / 2 {
        return Some(false);
    }
    // A loopback port is held to a limit on kernel memory instead, which no snapshot shows.
    let is_over = unread.bytes > limit || unread.messages > most_messages;
    (is_over && !is_loopback).then_some(true)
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
