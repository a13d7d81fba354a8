// SPDX-License-Identifier: GPL-2.0

//! Finds the queues that stand still. One look cannot tell those from queues that are only long.

use super::{
    finding::{Finding, Findings},
    readers, senders, Scope,
};
use crate::{
    conns::{self, Connection},
    module::Module,
    report::{self, Key},
    sockets::{self, Socket},
};
use anyhow::{Context, Result};
use rds::info::{self, Message, Queue};
use std::{
    collections::HashMap,
    hash::Hash,
    net::SocketAddr,
    thread,
    time::{Duration, Instant},
};

/// A look lists every message under the module's locks, so they are kept few.
const INTERVAL: Duration = Duration::from_millis(200);

/// The messages of each queue, the oldest first.
pub type Queues<K> = HashMap<K, Vec<Message>>;

pub fn check(module: Module, scope: &Scope, time: Duration, findings: &mut Findings) -> Result<()> {
    let mut unread = list_unread()?;
    unread.retain(|&local, messages| scope.has_reader(local, messages));
    let watched: Vec<_> = unread.keys().copied().collect();
    let (mut sockets, mut connections) = gather(module)?;
    let mut outgoing = senders::suspects(scope, &sockets, &connections, list_outgoing()?);

    let deadline = Instant::now() + time;
    while !(unread.is_empty() && outgoing.is_empty()) && Instant::now() < deadline {
        thread::sleep(INTERVAL.min(time));
        keep_still(&mut unread, list_unread)?;
        keep_still(&mut outgoing, list_outgoing)?;
    }

    if !(unread.is_empty() && outgoing.is_empty()) {
        // A port may have filled meanwhile, and an attempt may have ended.
        (sockets, connections) = gather(module)?;
    }
    let mut found = readers::examine(&sockets, &watched, &unread, time);
    found.extend(senders::examine(
        scope,
        &sockets,
        &connections,
        &outgoing,
        time,
    ));
    findings.add_or(found, Finding::ok("queues-move", "No queue stands still."));
    Ok(())
}

fn gather(module: Module) -> Result<(Vec<Socket>, Vec<Connection>)> {
    let report = report::read(module).ok();
    let report = report.as_ref();
    Ok((sockets::gather(module)?, conns::gather(report)?))
}

/// Forgets the queues whose oldest message has gone.
fn keep_still<K: Eq + Hash>(queues: &mut Queues<K>, list: fn() -> Result<Queues<K>>) -> Result<()> {
    if !queues.is_empty() {
        let now = list()?;
        queues.retain(|key, before| {
            now.get(key)
                .is_some_and(|now| now.first() == before.first())
        });
    }
    Ok(())
}

/// By port.
fn list_unread() -> Result<Queues<SocketAddr>> {
    group(&[Queue::Unread], |message| message.local)
}

/// By connection. A link that drops moves its messages from the second list back to the first.
fn list_outgoing() -> Result<Queues<Key>> {
    let mut queues = group(&[Queue::Unsent, Queue::Unacknowledged], |message| {
        (message.local.ip(), message.peer.ip(), message.tos)
    })?;
    for messages in queues.values_mut() {
        messages.sort_by_key(|message| message.sequence);
        messages.dedup();
    }
    Ok(queues)
}

fn group<K: Eq + Hash>(queues: &[Queue], key: impl Fn(&Message) -> K) -> Result<Queues<K>> {
    let mut groups = Queues::new();
    for &queue in queues {
        for message in info::messages(queue).context("cannot list the queued messages")? {
            groups.entry(key(&message)).or_default().push(message);
        }
    }
    Ok(groups)
}
