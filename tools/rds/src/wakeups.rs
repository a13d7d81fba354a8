// SPDX-License-Identifier: GPL-2.0

//! The wake-ups of a socket's senders, for when Tokio no longer tells of them.
//!
//! Tokio takes `EPOLLERR` to mean that a socket is closed for writing, and from then on always
//! calls it writable. An RDS socket goes on after an error, so a sender would spin. An epoll
//! instance of our own still has the edges, and Tokio sees only that it is readable.

use crate::abi::check;
use libc::{epoll_event, EPOLLET, EPOLLOUT, EPOLL_CLOEXEC, EPOLL_CTL_ADD};
use std::{
    io,
    os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd},
};
use tokio::io::{unix::AsyncFd, Interest};

#[derive(Debug)]
pub(crate) struct Wakeups(AsyncFd<OwnedFd>);

impl Wakeups {
    /// A socket that is writable or has an error now counts as woken.
    pub(crate) fn new(socket: BorrowedFd<'_>) -> io::Result<Self> {
        // SAFETY: The call takes no pointer, and nothing else owns the descriptor that it returns.
        let epoll = unsafe { OwnedFd::from_raw_fd(check(libc::epoll_create1(EPOLL_CLOEXEC))?) };
        let mut event = epoll_event {
            events: (EPOLLOUT | EPOLLET) as u32,
            u64: 0,
        };
        let (own, socket) = (epoll.as_raw_fd(), socket.as_raw_fd());
        // SAFETY: The kernel reads only `event`.
        check(unsafe { libc::epoll_ctl(own, EPOLL_CTL_ADD, socket, &raw mut event) })?;
        // SAFETY: An `OwnedFd` keeps its descriptor open for as long as it lives.
        let epoll = unsafe { AsyncFd::register_with_interest(epoll, Interest::READABLE) }?;
        Ok(Self(epoll))
    }

    /// Waits for one, and takes it.
    pub(crate) async fn next(&self) -> io::Result<()> {
        self.0.readable().await?.clear_ready();
        let mut event = epoll_event { events: 0, u64: 0 };
        // SAFETY: The kernel writes one event at most.
        check(unsafe { libc::epoll_wait(self.0.as_raw_fd(), &raw mut event, 1, 0) }).map(drop)
    }
}
