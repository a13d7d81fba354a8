// SPDX-License-Identifier: GPL-2.0

//! The table of streams that have been accepted, and that no link has taken.
//!
//! Context: process, under the acceptor's mutex; it sleeps.

use super::Context;
use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey,
            Transport, //
        },
        tcp::waiting::{
            gives_way,
            wish,
            Waiter,
            Wish,
            LANE_TIMEOUT,
            MAX_WAITING, //
        },
        time::Instant,
        wire::{
            classic::HEADER_LEN,
            tcp::{
                hello,
                origin, //
            }, //
        }, //
    },
    stats::Counter,
    sys::{
        cleanup::Deferred,
        net::tcp::{
            Handler,
            Stream, //
        }, //
    },
    sysctl,
    time,
    transport::Taken, //
};
use core::net::SocketAddr;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// How far a stream has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Its first header has yet to arrive.
    Silent,
    /// It is to be offered to its connection.
    Ready(Wish),
    /// That has it, since this round.
    Offered(u64),
    /// That had no lane for it in this round.
    Declined(u64),
}

/// One stream.
pub(super) struct Entry {
    /// The stream.
    pub(super) stream: Deferred<Stream>,
    /// The connection that it would serve.
    pub(super) key: ConnectionKey,
    /// Its source port.
    pub(super) port: u16,
    /// The port that it has come to.
    local_port: u16,
    /// How far it has come.
    stage: Stage,
    /// When it is closed.
    deadline: Instant,
    /// It has been asked to speak.
    is_probed: bool,
}

impl Entry {
    /// Resets a silent stream, unless it has just spoken. Returns whether it did.
    fn close_if_silent(&self) -> bool {
        let mut socket = self.stream.lock();
        let is_silent = socket.unread() < HEADER_LEN;
        if is_silent {
            socket.abort();
        }
        is_silent
    }

    /// Looks whether a silent stream has spoken or ended. Returns whether it is of any use.
    fn examine(&mut self, now: Instant) -> bool {
        let mut socket = self.stream.lock();
        let unread = socket.unread();
        if unread < HEADER_LEN && socket.ending().is_none() {
            return true;
        } else if unread == 0 {
            // A C node that asks for a call keeps its lane busy until this.
            socket.abort();
        }
        socket.set_handler(None);
        drop(socket);
        let first = (unread >= HEADER_LEN).then(|| self.stream.peek()).flatten();
        let wish = wish(&self.key, self.local_port, self.port, first.as_ref())
            .filter(|_| unread == 0 || first.is_some());
        if let Some(wish) = wish {
            (self.stage, self.deadline) = (Stage::Ready(wish), now + LANE_TIMEOUT);
        }
        wish.is_some()
    }
}

/// The streams, the oldest first.
#[derive(Default)]
pub(super) struct Waiting(KVVec<Entry>);

impl Waiting {
    /// Whether there is none.
    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether another can be added.
    pub(super) fn has_room(&self) -> bool {
        self.0.len() < MAX_WAITING
    }

    /// Adds a stream that has just been accepted, whose events go to `handler` while it is silent.
    pub(super) fn add(
        &mut self,
        context: &Context,
        stream: Stream,
        handler: Arc<dyn Handler>,
    ) -> Result {
        let address = |end: SocketAddr| match end {
            SocketAddr::V4(_) => Address::new(end.ip(), 0),
            SocketAddr::V6(v6) => Address::new(end.ip(), v6.scope_id()),
        };
        let [local, peer] = stream.ends()?;
        let key = ConnectionKey {
            local: address(local),
            peer: address(peer),
            tos: 0,
            transport: Transport::Tcp,
        };
        // The addresses of one namespace talk through memory.
        if key.has_loopback_address() || context.is_local(&key.peer) {
            return Err(EINVAL);
        }
        self.make_room(context, &key);
        stream.tune(context.tuning());
        stream.lock().set_handler(Some(handler));
        let entry = Entry {
            stream: Deferred::new(stream, &context.cleanup)?,
            key,
            port: peer.port(),
            local_port: local.port(),
            stage: Stage::Silent,
            deadline: time::now() + sysctl::connect_timeout(),
            is_probed: false,
        };
        Ok(self.0.push(entry, GFP_KERNEL)?)
    }

    /// Closes the stream, if any, that has to give way to one for `key`.
    fn make_room(&mut self, context: &Context, key: &ConnectionKey) {
        loop {
            let waiters = self.0.iter().map(|entry| Waiter {
                peer: entry.key.peer.ip,
                origin: origin(entry.port),
                has_spoken: entry.stage != Stage::Silent,
            });
            let Some((index, entry)) = gives_way(waiters, key.peer.ip)
                .and_then(|index| Some((index, self.0.get_mut(index)?)))
            else {
                return;
            };
            if entry.stage != Stage::Silent
                || entry.close_if_silent()
                || !entry.examine(time::now())
            {
                context.counters.count(Counter::TcpStreamExpired);
                return self.remove(index);
            }
        }
    }

    /// Takes a stream out, which resets it unless a link or a request has it.
    fn remove(&mut self, index: usize) {
        if let Ok(entry) = self.0.remove(index) {
            entry.stream.release();
        }
    }

    /// Closes the streams that are of no use or out of time, and has `offer` pass on those that are
    /// ready in this `round`. That returns what has become of them.
    pub(super) fn tend(
        &mut self,
        context: &Context,
        round: u64,
        mut offer: impl FnMut(&Entry, Wish) -> Taken,
    ) {
        let (now, mut index) = (time::now(), 0);
        while let Some(entry) = self.0.get_mut(index) {
            let is_refused = entry.stage == Stage::Silent && !entry.examine(now);
            let has_expired =
                now >= entry.deadline && (entry.stage != Stage::Silent || entry.close_if_silent());
            if is_refused || has_expired {
                context.counters.count(match is_refused {
                    true => Counter::TcpStreamRefused,
                    false => Counter::TcpStreamExpired,
                });
                self.remove(index);
                continue;
            }
            let wish = match entry.stage {
                Stage::Ready(wish) => Some(wish),
                Stage::Declined(last) if last != round => Some(Wish::Classic),
                Stage::Silent | Stage::Offered(_) | Stage::Declined(_) => None,
            };
            match wish.map(|wish| offer(entry, wish)) {
                Some(Taken::Kept) => entry.stage = Stage::Offered(round),
                // That of a C peer may hold messages which nobody will send again.
                Some(Taken::Refused) if wish != Some(Wish::Classic) => {
                    if wish == Some(Wish::Native) {
                        // Without it the peer only sees the stream end, and tries again as well.
                        let _ = entry.stream.send_all(&hello(true));
                    }
                    self.remove(index);
                    continue;
                }
                Some(Taken::NotNow | Taken::Refused) | None => {}
            }
            index += 1;
        }
    }

    /// Writes a probe to each silent stream that a link `awaits`. Else the idle lanes of a C peer
    /// would expire like strangers, and it would call again.
    pub(super) fn probe(
        &mut self,
        context: &Context,
        awaits: impl Fn(&ConnectionKey, u16) -> bool,
    ) {
        for entry in &mut self.0 {
            if entry.stage == Stage::Silent && !entry.is_probed && awaits(&entry.key, entry.port) {
                entry.is_probed = entry.stream.send_all(&context.settings().probe()).is_ok();
            }
        }
    }

    /// A connection is done with `stream`, which `waits_on` for a lane or else leaves the table.
    pub(super) fn answered(&mut self, stream: &Stream, waits_on: bool) {
        let mut entries = self.0.iter_mut().enumerate();
        match entries.find(|(_, entry)| core::ptr::eq(&*entry.stream, stream)) {
            Some((_, Entry { stage, .. })) if waits_on => {
                if let Stage::Offered(round) = *stage {
                    *stage = Stage::Declined(round);
                }
            }
            Some((index, _)) => self.remove(index),
            None => {}
        }
    }
}
