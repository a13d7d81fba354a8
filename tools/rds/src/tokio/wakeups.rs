// SPDX-License-Identifier: GPL-2.0

//! The wake-ups of a socket, counted so that any number of tasks can wait for the next one.
//!
//! Tokio's readiness does not fit RDS. A socket can be writable while one port is congested, and
//! readable while the status that a task waits for has yet to come. Tokio also takes `EPOLLERR` to
//! mean that a socket is closed for writing, for good. An epoll instance of our own has the edges,
//! and Tokio sees only that it is readable.

use crate::abi::check;
use libc::{epoll_event, EPOLLERR, EPOLLET, EPOLLIN, EPOLLOUT, EPOLL_CLOEXEC, EPOLL_CTL_ADD};
use std::{
    future::{poll_fn, Future},
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
    pin::{pin, Pin},
    sync::{
        atomic::{AtomicU64, Ordering::SeqCst},
        Arc, Mutex, PoisonError,
    },
    task::{ready, Context, Poll},
};
use tokio::{
    io::{unix::AsyncFd, Interest, Ready},
    sync::Notify,
};

/// The kinds of wake-up, in the order in which they are counted.
const KINDS: [(Interest, Ready); 3] = [
    (Interest::READABLE, Ready::READABLE),
    (Interest::WRITABLE, Ready::WRITABLE),
    (Interest::ERROR, Ready::ERROR),
];

/// How many of each kind had come at some moment. A call takes this before it tries the socket, so
/// it misses none that another task takes from `epoll`.
#[derive(Clone, Copy)]
pub(super) struct Counts([u64; 3]);

impl Counts {
    pub(super) fn input(self) -> u64 {
        self.0[0]
    }
}

#[derive(Default)]
pub(crate) struct Edges {
    counts: [AtomicU64; 3],
    /// The counts when a call last found that the socket is not ready.
    spent: [AtomicU64; 3],
    changed: Notify,
}

fn includes(interest: Interest, kind: Interest) -> bool {
    interest.add(kind) == interest
}

impl Edges {
    /// Counts one of each kind that is `true`.
    pub(crate) fn record(&self, kinds: [bool; 3]) {
        for (count, has_come) in self.counts.iter().zip(kinds) {
            count.fetch_add(has_come.into(), SeqCst);
        }
        self.changed.notify_waiters();
    }

    pub(super) fn now(&self) -> Counts {
        Counts(self.counts.each_ref().map(|count| count.load(SeqCst)))
    }

    pub(super) fn spent(&self) -> Counts {
        Counts(self.spent.each_ref().map(|count| count.load(SeqCst)))
    }

    /// The socket was not ready for `interest`, in spite of the wake-ups up to `seen`.
    pub(super) fn spend(&self, interest: Interest, seen: Counts) {
        for (index, (kind, _)) in KINDS.into_iter().enumerate() {
            if includes(interest, kind) {
                self.spent[index].fetch_max(seen.0[index], SeqCst);
            }
        }
    }

    /// The kinds of `interest` that have come since `seen`.
    fn since(&self, interest: Interest, seen: Counts) -> Ready {
        let (now, mut ready) = (self.now(), Ready::EMPTY);
        for (index, (kind, bit)) in KINDS.into_iter().enumerate() {
            if includes(interest, kind) && now.0[index] > seen.0[index] {
                ready |= bit;
            }
        }
        ready
    }
}

type Wait = Pin<Box<dyn Future<Output = io::Result<Ready>> + Send>>;

/// Where the `poll_` calls of one direction keep their wait. As in Tokio, only the task that polled
/// last is woken.
#[derive(Default)]
pub(super) struct Slot(Mutex<Option<Wait>>);

pub(super) struct Wakeups {
    epoll: AsyncFd<OwnedFd>,
    pub(super) edges: Arc<Edges>,
}

impl Wakeups {
    /// A socket that is ready now counts as woken.
    pub(super) fn new(socket: BorrowedFd<'_>, edges: Arc<Edges>) -> io::Result<Self> {
        // SAFETY: The call takes no pointer, and nothing else owns the descriptor that it returns.
        let epoll = unsafe { OwnedFd::from_raw_fd(check(libc::epoll_create1(EPOLL_CLOEXEC))?) };
        let mut event = epoll_event {
            events: (EPOLLIN | EPOLLOUT | EPOLLET) as u32,
            u64: 0,
        };
        let (own, socket) = (epoll.as_raw_fd(), socket.as_raw_fd());
        // SAFETY: The kernel reads only `event`.
        check(unsafe { libc::epoll_ctl(own, EPOLL_CTL_ADD, socket, &raw mut event) })?;
        // SAFETY: An `OwnedFd` keeps its descriptor open for as long as it lives.
        let epoll = unsafe { AsyncFd::register_with_interest(epoll, Interest::READABLE) }?;
        Ok(Self { epoll, edges })
    }

    /// Waits until a wake-up for `interest` has come since `seen`.
    pub(super) async fn after(&self, interest: Interest, seen: Counts) -> io::Result<Ready> {
        loop {
            let mut changed = pin!(self.edges.changed.notified());
            let ready = self.edges.since(interest, seen);
            if !ready.is_empty() {
                return Ok(ready);
            }
            let mut readable = pin!(self.epoll.readable());
            poll_fn(|context| {
                if changed.as_mut().poll(context).is_ready() {
                    return Poll::Ready(Ok(()));
                }
                ready!(readable.as_mut().poll(context))?.clear_ready();
                Poll::Ready(self.take())
            })
            .await?;
        }
    }

    /// The same for a `poll_` call.
    pub(super) fn poll_after(
        self: &Arc<Self>,
        slot: &Slot,
        context: &mut Context<'_>,
        interest: Interest,
        seen: Counts,
    ) -> Poll<io::Result<()>> {
        let mut slot = slot.0.lock().unwrap_or_else(PoisonError::into_inner);
        while self.edges.since(interest, seen).is_empty() {
            // A wait that an earlier call has left ends no later than a new one would.
            let wait = slot.get_or_insert_with(|| {
                let this = self.clone();
                Box::pin(async move { this.after(interest, seen).await })
            });
            let ended = ready!(wait.as_mut().poll(context));
            *slot = None;
            ended?;
        }
        Poll::Ready(Ok(()))
    }

    fn take(&self) -> io::Result<()> {
        let mut event = epoll_event { events: 0, u64: 0 };
        // SAFETY: The kernel writes one event at most.
        if check(unsafe { libc::epoll_wait(self.epoll.as_raw_fd(), &raw mut event, 1, 0) })? > 0 {
            let has = |bits: i32| event.events & bits as u32 != 0;
            // `EPOLLOUT` says nothing of congestion, so any wake-up is worth another send.
            let kinds = [has(EPOLLIN | EPOLLERR), true, has(EPOLLERR)];
            self.edges.record(kinds);
        }
        Ok(())
    }
}
