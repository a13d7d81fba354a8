// SPDX-License-Identifier: GPL-2.0

//! What one socket has queued on one connection.
//!
//! Its messages are chained to each other within the connection's outbox, so that cancelling them
//! costs nothing for those of other sockets.

use super::{
    message::{
        Body,
        Queue, //
    },
    tally::{
        Tally,
        Total, //
    }, //
};
use crate::proto::{
    address::ConnectionKey,
    outbox::{
        Key,
        Message,
        Outbox, //
    },
    quota::Usage, //
};
use core::sync::atomic::{
    AtomicU32,
    AtomicU64,
    Ordering::Relaxed, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Stands for no message. Every key of a [`Queue`] is less.
const NONE: u32 = u32::MAX;

/// A send buffer, which can outlast its socket.
pub(crate) trait Sender: Send + Sync {
    /// Takes back the room of messages of `backlog` that were acknowledged, cancelled or discarded.
    ///
    /// Context: any but a hard interrupt, usually under a connection's spinlock.
    fn released(&self, backlog: &Backlog, usage: Usage);

    /// Some of its messages are being dropped, since their connection has been removed.
    ///
    /// Context: under that connection's spinlock.
    fn lost(&self);
}

/// The messages of one socket on one connection. Each of them holds this.
///
/// Its fields are atomic only because the locks that guard them are those of others.
pub(crate) struct Backlog {
    /// Whose send buffer they count against.
    sender: Arc<dyn Sender>,
    /// The connection, which is not evicted while it has any of them.
    key: ConnectionKey,
    /// What they amount to, with any that `sendmsg` has admitted. Only the [`Sender`] changes it.
    pub(crate) tally: Tally,
    /// What had been added to that when a message last asked for an acknowledgement. The lock that
    /// `sendmsg` holds guards it.
    asked: Total,
    /// The last of the chain. The connection's spinlock guards it.
    newest: AtomicU32,
    /// The one that a walk towards the oldest comes to next. That lock guards it too.
    next_visited: AtomicU32,
    /// The generation of the last session whose loss its sender was told of. That lock guards it too.
    lost_with: AtomicU64,
}

impl Backlog {
    /// Makes an empty one.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(sender: Arc<dyn Sender>, key: ConnectionKey) -> Result<Arc<Self>> {
        let this = Self {
            sender,
            key,
            tally: Tally::default(),
            asked: Total::default(),
            newest: AtomicU32::new(NONE),
            next_visited: AtomicU32::new(NONE),
            lost_with: AtomicU64::new(0),
        };
        Ok(Arc::new(this, GFP_KERNEL_ACCOUNT)?)
    }

    /// Its connection.
    pub(crate) fn key(&self) -> &ConnectionKey {
        &self.key
    }

    /// What its messages amount to.
    #[inline(always)]
    pub(crate) fn usage(&self) -> Usage {
        self.tally.usage()
    }

    /// Those of its messages that come after the last request for an acknowledgement.
    pub(crate) fn unasked(&self) -> Usage {
        let (queued, since) = (self.usage(), self.tally.added.since(&self.asked));
        Usage {
            bytes: since.bytes.min(queued.bytes),
            messages: since.messages.min(queued.messages),
        }
    }

    /// Its newest message asks for an acknowledgement.
    pub(crate) fn asked(&self) {
        self.asked.set(self.tally.added.get());
    }

    /// It may be that none does.
    pub(crate) fn forget_asking(&self) {
        self.asked.set(self.tally.removed.get());
    }

    /// Gives room back to its sender.
    #[inline(always)]
    pub(crate) fn release(&self, usage: Usage) {
        self.sender.released(self, usage);
    }

    /// Starts a walk from the newest message, which outlasts the lock. There is one at a time.
    pub(super) fn begin_walk(&self) {
        self.next_visited.store(self.newest.load(Relaxed), Relaxed);
    }

    /// The next message of the walk.
    pub(super) fn visit<O>(&self, outbox: &Outbox<Queue<O>>) -> Option<Key> {
        let key = self.next_visited.load(Relaxed).into();
        let older = outbox.get(key)?.body.place()?.older;
        self.next_visited.store(older, Relaxed);
        Some(key)
    }
}

/// A message's place in its [`Backlog`].
pub(super) struct Place {
    /// The backlog.
    backlog: Arc<Backlog>,
    /// The message before it there.
    older: u32,
    /// The one behind it.
    newer: u32,
}

impl Place {
    /// That of a message which is not queued yet.
    #[inline(always)]
    pub(super) fn new(backlog: Arc<Backlog>) -> Self {
        Self {
            backlog,
            older: NONE,
            newer: NONE,
        }
    }

    /// That of another message of the same backlog, which is not queued yet.
    pub(super) fn beside(&self) -> Self {
        Self::new(self.backlog.clone())
    }

    /// Whether it is in `backlog`.
    #[inline(always)]
    pub(super) fn is_in(&self, backlog: &Backlog) -> bool {
        core::ptr::eq(&*self.backlog, backlog)
    }

    /// Calls [`Sender::lost`], once for the session that has this `generation`.
    pub(super) fn report_loss(&self, generation: u64) {
        if self.backlog.lost_with.swap(generation, Relaxed) != generation {
            self.backlog.sender.lost();
        }
    }

    /// Gives up the place of a message that was never queued.
    pub(super) fn into_backlog(self) -> Arc<Backlog> {
        self.backlog
    }

    /// The key of the message behind it. No message has that of the last.
    pub(super) fn newer(&self) -> Key {
        self.newer.into()
    }

    /// The place of the message that has `key`, if there is one.
    #[inline(always)]
    fn of<O>(outbox: &mut Outbox<Queue<O>>, key: u32) -> Option<&mut Self> {
        outbox.body_mut(key.into()).and_then(Body::place_mut)
    }

    /// Queues `message`, and chains it if it is a socket's.
    #[inline(always)]
    pub(super) fn push<O>(outbox: &mut Outbox<Queue<O>>, mut message: Message<Body<O>>) -> Result {
        let mut older = NONE;
        if let Some(place) = message.body.place_mut() {
            older = place.backlog.newest.load(Relaxed);
            place.older = older;
        }
        let key = outbox.push(message).map_err(|_| ENOMEM)? as u32;
        // Either message leads to the backlog.
        if let Some(place) = Self::of(outbox, if older == NONE { key } else { older }) {
            place.backlog.newest.store(key, Relaxed);
            place.newer = if older == NONE { NONE } else { key };
        }
        Ok(())
    }

    /// Chains the message with the key `new`, which has been split off the one with `key`.
    pub(super) fn link_after<O>(outbox: &mut Outbox<Queue<O>>, key: Key, new: Key) -> Option<()> {
        let (key, new) = (key as u32, new as u32);
        let newer = core::mem::replace(&mut Self::of(outbox, key)?.newer, new);
        if let Some(newer) = Self::of(outbox, newer) {
            newer.older = new;
        }
        let place = Self::of(outbox, new)?;
        (place.older, place.newer) = (key, newer);
        // A walk that has yet to come to the one must not miss the other.
        for end in [&place.backlog.newest, &place.backlog.next_visited] {
            if end.load(Relaxed) == key {
                end.store(new, Relaxed);
            }
        }
        Some(())
    }

    /// Takes a message out of the chain. It may have left the outbox already.
    #[inline(always)]
    pub(super) fn unlink<O>(self, outbox: &mut Outbox<Queue<O>>) -> Arc<Backlog> {
        let Self {
            backlog,
            older,
            newer,
        } = self;
        if let Some(older) = Self::of(outbox, older) {
            older.newer = newer;
        }
        let own = match Self::of(outbox, newer) {
            Some(newer) => core::mem::replace(&mut newer.older, older),
            None => {
                let own = backlog.newest.load(Relaxed);
                backlog.newest.store(older, Relaxed);
                own
            }
        };
        if backlog.next_visited.load(Relaxed) == own {
            backlog.next_visited.store(older, Relaxed);
        }
        backlog
    }
}
