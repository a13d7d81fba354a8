// SPDX-License-Identifier: GPL-2.0

//! A socket's send buffer, which lasts for as long as its messages do.
//!
//! A message must not hold its socket, since that would keep the module and the namespace.

use super::orphans::Ticket;
use crate::{
    proto::quota::{
        Reserved,
        SendBuffer,
        Usage, //
    },
    session::message::Sender,
    sys::{
        lock::{
            new_bh_lock,
            BhLock, //
        },
        net::sock::Sock, //
    }, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc, //
    }, //
};

/// Who is told when messages are released.
enum Holder {
    /// The socket, whose writers may wait for room.
    Open(Sock),
    /// The socket, whose `close` may wait for the last message.
    Closing(Sock),
    /// The table of orphans, until the last message has gone.
    Orphans {
        /// Its place there.
        _ticket: Ticket,
    },
    /// No one.
    None,
}

/// What the spinlock of an [`Account`] guards.
struct Inner {
    /// What has been sent and not yet acknowledged.
    buffer: SendBuffer,
    /// Who is told of that.
    holder: Holder,
}

/// What one socket has queued.
///
/// Context: process or bottom half, also under a connection's spinlock.
#[pin_data]
pub(crate) struct Account {
    /// See [`Sender::has_expired`].
    expired: AtomicFlag,
    /// The buffer and its holder.
    #[pin]
    inner: BhLock<Inner>,
}

impl Account {
    /// Makes the empty account of `sock`, which it holds until [`Self::detach`].
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(sock: Sock) -> Result<Arc<Self>> {
        let inner = Inner {
            buffer: SendBuffer::default(),
            holder: Holder::Open(sock),
        };
        let this = pin_init!(Self {
            expired: AtomicFlag::new(false),
            inner <- new_bh_lock!(inner, c"rds account"),
        });
        Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
    }

    /// The messages that are queued.
    pub(crate) fn usage(&self) -> Usage {
        self.inner.lock().buffer.usage()
    }

    /// See [`SendBuffer::has_room`].
    pub(crate) fn has_room(&self, limit: usize) -> bool {
        self.inner.lock().buffer.has_room(limit)
    }

    /// See [`SendBuffer::reserve`].
    #[inline]
    pub(crate) fn reserve(&self, len: usize, limit: usize) -> Option<Reserved> {
        self.inner.lock().buffer.reserve(len, limit)
    }

    /// Has `sock`, which is its own, woken when the last message has gone.
    pub(crate) fn begin_closing(&self, sock: Sock) {
        self.inner.lock().holder = Holder::Closing(sock);
    }

    /// Lets go of the socket. Any `ticket` is dropped with the last message.
    pub(super) fn detach(&self, ticket: Option<Ticket>) {
        let mut inner = self.inner.lock();
        inner.holder = ticket
            .filter(|_| inner.buffer.usage().messages > 0)
            .map_or(Holder::None, |_ticket| Holder::Orphans { _ticket });
    }

    /// Has [`Sender::has_expired`] say so.
    pub(super) fn expire(&self) {
        self.expired.store(true, Relaxed);
    }
}

impl Sender for Account {
    fn released(&self, usage: Usage) {
        let Inner { buffer, holder } = &mut *self.inner.lock();
        if let Holder::Open(sock) = holder {
            if buffer.release(usage, sock.send_limit()) {
                sock.wake_writers();
            }
            return;
        }
        let _ = buffer.release(usage, 0);
        match holder {
            _ if buffer.usage().messages > 0 => {}
            Holder::Closing(sock) => sock.wake_all(),
            _ => *holder = Holder::None,
        }
    }

    fn has_expired(&self) -> bool {
        self.expired.load(Relaxed)
    }
}
