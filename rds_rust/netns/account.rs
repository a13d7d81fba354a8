// SPDX-License-Identifier: GPL-2.0

//! A socket's send buffer, which lasts for as long as its messages do.
//!
//! A message must not hold its socket, since that would keep the module and the namespace.

use super::{
    cgroup::Share,
    destinations::Destinations,
    orphans::Ticket, //
};
use crate::{
    proto::quota::{
        Destination,
        Pressure,
        Reserved,
        SendBuffer,
        Usage, //
    },
    session::{
        backlog::{
            Backlog,
            Sender, //
        },
        tally::Tally, //
    },
    sys::{
        compat::EHOSTUNREACH,
        lock::{
            new_bh_lock,
            BhLock, //
        },
        memlock,
        net::sock::Sock, //
    }, //
};
use core::sync::atomic::{
    AtomicUsize,
    Ordering::Relaxed, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc, //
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
    /// Who is told when messages are released.
    holder: Holder,
    /// What it takes of its memory cgroup, which the allocator has charged.
    share: Option<Share>,
    /// The buffer is full, but not for the destination that was last sent to, or for one that has
    /// acknowledged since.
    last_has_room: bool,
    /// A send waits for pinned pages to be given back.
    awaits_unpinning: bool,
    /// Where its messages are, once the socket has closed. They refer back to the account.
    destinations: Destinations,
}

impl Inner {
    /// Whether its memory cgroup is near the limit.
    fn is_pressed(&self) -> bool {
        self.share
            .as_ref()
            .is_some_and(|share| share.pressure() > Pressure::None)
    }

    /// Whether a message for this destination would be admitted to `buffer`.
    fn has_room_for(&self, buffer: &SendBuffer, to: Destination, limit: usize) -> bool {
        buffer.has_room_for(to, limit) && (to.usage.messages == 0 || !self.is_pressed())
    }

    /// Looks again at a pressure, since other sockets may have relieved it.
    fn refresh_pressure(&mut self) {
        if let (true, Some(share), Holder::Open(sock)) =
            (self.is_pressed(), &mut self.share, &self.holder)
        {
            share.measure(sock);
        }
    }

    /// Follows a change of the `buffer`.
    #[inline]
    fn update_share(&mut self, buffer: &SendBuffer) {
        if let Some(share) = &mut self.share {
            let has_changed = share.resize(buffer.usage().memory() / PAGE_SIZE);
            if let (true, Holder::Open(sock)) = (has_changed, &self.holder) {
                share.measure(sock);
            }
        }
    }

    /// The last message of a closed socket has gone.
    fn finish(&mut self) {
        (self.holder, self.destinations) = (Holder::None, Destinations::default());
    }
}

/// What one socket has queued. Each `limit` is its `SO_SNDBUF`.
///
/// Context: process or bottom half, also under a connection's spinlock.
#[pin_data]
pub(crate) struct Account {
    /// What has been sent and not yet acknowledged.
    tally: Tally,
    /// The memory that may be added to that before the cgroup has to hear of it. The lock of
    /// `sendmsg` guards it.
    unreported: AtomicUsize,
    /// The rest.
    #[pin]
    inner: BhLock<Inner>,
}

impl Account {
    /// Makes the empty account of `sock`, which it holds until [`Self::detach`].
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(sock: Sock, share: Option<Share>) -> Result<Arc<Self>> {
        let inner = Inner {
            holder: Holder::Open(sock),
            share,
            last_has_room: false,
            awaits_unpinning: false,
            destinations: Destinations::default(),
        };
        let this = pin_init!(Self {
            tally: Tally::default(),
            unreported: AtomicUsize::new(0),
            inner <- new_bh_lock!(inner, c"rds account"),
        });
        Arc::pin_init(this, GFP_KERNEL_ACCOUNT)
    }

    /// The send buffer as it is now. The caller holds the spinlock, or the lock of `sendmsg`.
    #[inline(always)]
    fn buffer(&self) -> SendBuffer {
        self.tally.usage().into()
    }

    /// The messages that are queued.
    pub(crate) fn usage(&self) -> Usage {
        let _inner = self.inner.lock();
        self.buffer().usage()
    }

    /// Whether `poll` reports `POLLOUT`.
    pub(crate) fn is_writable(&self, limit: usize) -> bool {
        let mut inner = self.inner.lock();
        inner.refresh_pressure();
        !inner.awaits_unpinning
            && (inner.last_has_room || (self.buffer().has_room(limit) && !inner.is_pressed()))
    }

    /// Whether [`Self::reserve`] would succeed.
    pub(crate) fn has_room_for(&self, backlog: &Backlog, is_up: bool, limit: usize) -> bool {
        let inner = self.inner.lock();
        let usage = backlog.usage();
        inner.has_room_for(&self.buffer(), Destination { usage, is_up }, limit)
    }

    /// Counts a message in.
    #[inline(always)]
    fn add(&self, backlog: &Backlog, len: usize) {
        self.tally.added.add(Usage::message(len));
        backlog.tally.added.add(Usage::message(len));
    }

    /// Does what [`Self::reserve`] would without taking the spinlock, if no limit is near. Returns
    /// whether it did. A cgroup hears of each page, so its share is a page short at most.
    ///
    /// Context: under the lock of `sendmsg`.
    #[inline(always)]
    pub(crate) fn reserve_with_ease(&self, backlog: &Backlog, len: usize, limit: usize) -> bool {
        let memory = Usage::message(len).memory();
        let Some(left) = self.unreported.load(Relaxed).checked_sub(memory) else {
            return false;
        };
        let has_room = self.buffer().stays_below_half(len, limit);
        if has_room {
            self.unreported.store(left, Relaxed);
            self.add(backlog, len);
        }
        has_room
    }

    /// Takes room in `backlog`, whose connection `is_up` or not, for a message of `len` bytes.
    ///
    /// Context: under the lock of `sendmsg`.
    pub(crate) fn reserve(
        &self,
        backlog: &Backlog,
        is_up: bool,
        len: usize,
        limit: usize,
    ) -> Option<Reserved> {
        let inner = &mut *self.inner.lock();
        inner.refresh_pressure();
        self.unreported.store(0, Relaxed);
        let (mut buffer, usage) = (self.buffer(), backlog.usage());
        if !inner.has_room_for(&buffer, Destination { usage, is_up }, limit) {
            inner.last_has_room = false;
            return None;
        }
        self.add(backlog, len);
        buffer.add(len);
        inner.update_share(&buffer);
        let usage = backlog.usage();
        inner.last_has_room = !buffer.has_room(limit)
            && inner.has_room_for(&buffer, Destination { usage, is_up }, limit);
        let wants_ack = buffer.wants_ack(usage, backlog.unasked(), limit) || inner.is_pressed();
        if wants_ack {
            backlog.asked();
        }
        match inner.share {
            None => self.unreported.store(usize::MAX, Relaxed),
            Some(_) if !inner.is_pressed() => self.unreported.store(PAGE_SIZE, Relaxed),
            Some(_) => {}
        }
        Some(Reserved { wants_ack })
    }

    /// Keeps `POLLOUT` off until [`memlock::Waiter::unpinned`].
    pub(crate) fn begin_awaiting_unpinning(&self) {
        self.inner.lock().awaits_unpinning = true;
    }

    /// Whether that has yet to be called.
    pub(crate) fn awaits_unpinning(&self) -> bool {
        self.inner.lock().awaits_unpinning
    }

    /// Has `sock`, which is its own, woken when the last message has gone.
    pub(crate) fn begin_closing(&self, sock: Sock) {
        self.inner.lock().holder = Holder::Closing(sock);
    }

    /// Keeps the `destinations` of its socket, which is closing, for as long as they have messages.
    pub(super) fn keep_destinations(&self, destinations: Destinations) {
        self.inner.lock().destinations = destinations;
    }

    /// Takes those, to cancel their messages.
    pub(super) fn take_destinations(&self) -> Destinations {
        core::mem::take(&mut self.inner.lock().destinations)
    }

    /// Lets go of the socket. Any `ticket` is dropped with the last message.
    pub(super) fn detach(&self, ticket: Option<Ticket>) {
        let mut inner = self.inner.lock();
        match ticket.filter(|_| self.buffer().usage().messages > 0) {
            Some(_ticket) => inner.holder = Holder::Orphans { _ticket },
            None => inner.finish(),
        }
    }
}

impl Sender for Account {
    fn lost(&self) {
        if let Holder::Open(sock) = &self.inner.lock().holder {
            sock.report_error(EHOSTUNREACH);
        }
    }

    fn released(&self, backlog: &Backlog, usage: Usage) {
        let inner = &mut *self.inner.lock();
        let limit = match &inner.holder {
            Holder::Open(sock) => sock.send_limit(),
            _ => 0,
        };
        let mut buffer = self.buffer();
        let was_refusing = buffer.release(usage, limit) || inner.is_pressed();
        self.tally.removed.add(usage);
        backlog.tally.removed.add(usage);
        inner.update_share(&buffer);
        let to = Destination {
            usage: backlog.usage(),
            is_up: true,
        };
        inner.last_has_room |= was_refusing && inner.has_room_for(&buffer, to, limit);
        match &inner.holder {
            Holder::Open(sock) if was_refusing => sock.wake_writers(),
            Holder::Open(_) => {}
            _ if buffer.usage().messages > 0 => {}
            Holder::Closing(sock) => sock.wake_all(),
            Holder::Orphans { .. } | Holder::None => inner.finish(),
        }
    }
}

impl memlock::Waiter for Account {
    fn unpinned(&self) {
        let mut inner = self.inner.lock();
        inner.awaits_unpinning = false;
        if let Holder::Open(sock) = &inner.holder {
            sock.wake_writers();
        }
    }
}
