// SPDX-License-Identifier: GPL-2.0

//! Waiting until the socket is ready, and trying a call until it goes through.

use super::RdsSocket;
use crate::is_congestion;
use std::{
    io::{self, ErrorKind},
    task::{ready, Context, Poll},
};
use tokio::{
    io::{Interest, Ready},
    task::coop,
};

/// Whether a call that gave `error` is worth another try after a wake-up.
pub(super) fn must_wait(error: &io::Error) -> bool {
    error.kind() == ErrorKind::WouldBlock || is_congestion(error)
}

impl RdsSocket {
    /// Waits for any of `interest`. As in Tokio, the socket may not be ready after all, and counts
    /// as ready until a `try_` call has given `WouldBlock`.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// use tokio::io::Interest;
    /// if socket.ready(Interest::READABLE | Interest::WRITABLE).await?.is_readable() {
    ///     println!("{:?}", socket.try_recv(&mut [0; 64]));
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn ready(&self, interest: Interest) -> io::Result<Ready> {
        coop::consume_budget().await;
        let spent = self.wakeups.edges.spent();
        self.wakeups.after(interest, spent).await
    }

    /// Waits until there may be a datagram, a notification or an error to receive.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 64];
    /// let (length, sender) = loop {
    ///     socket.readable().await?;
    ///     match socket.try_recv_from(&mut payload) {
    ///         Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
    ///         received => break received?,
    ///     }
    /// };
    /// # Ok(()) }
    /// ```
    pub async fn readable(&self) -> io::Result<()> {
        self.ready(Interest::READABLE).await.map(drop)
    }

    /// Waits until a `try_` send that gave `WouldBlock` is worth another try. Other ports than a
    /// congested one can be sent to meanwhile.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr)
    /// # -> std::io::Result<()> {
    /// loop {
    ///     socket.writable().await?;
    ///     match socket.try_send_to(b"hello", peer) {
    ///         Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => continue,
    ///         sent => break sent?,
    ///     }
    /// };
    /// # Ok(()) }
    /// ```
    pub async fn writable(&self) -> io::Result<()> {
        self.ready(Interest::WRITABLE).await.map(drop)
    }

    /// Polls for [`readable`](Self::readable). Of the tasks that poll to receive or to peek, only
    /// the last is woken.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket, cx: &mut std::task::Context<'_>)
    /// # -> std::task::Poll<std::io::Result<()>> {
    /// std::task::ready!(socket.poll_recv_ready(cx))?;
    /// # Ok(()).into() }
    /// ```
    pub fn poll_recv_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_ready(cx, Interest::READABLE)
    }

    /// Polls for [`writable`](Self::writable). Of the tasks that poll to send, only the last is
    /// woken.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket, cx: &mut std::task::Context<'_>)
    /// # -> std::task::Poll<std::io::Result<()>> {
    /// std::task::ready!(socket.poll_send_ready(cx))?;
    /// # Ok(()).into() }
    /// ```
    pub fn poll_send_ready(&self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_ready(cx, Interest::WRITABLE)
    }

    /// Makes a call of your own on the descriptor. If that gives `WouldBlock` or meets congestion,
    /// this gives `WouldBlock`, and the socket no longer counts as ready for `interest`.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let read = || socket.get_ref().recv_event(&mut []);
    /// let event = socket.try_io(tokio::io::Interest::READABLE, read)?;
    /// # Ok(()) }
    /// ```
    pub fn try_io<R>(
        &self,
        interest: Interest,
        call: impl FnOnce() -> io::Result<R>,
    ) -> io::Result<R> {
        let edges = &self.wakeups.edges;
        let seen = edges.now();
        call().map_err(|error| {
            if must_wait(&error) {
                edges.spend(interest, seen);
                // A receive that finds nothing has found no error either.
                if interest.is_readable() {
                    edges.spend(Interest::ERROR, seen);
                }
            }
            match error.raw_os_error() {
                Some(libc::ENOBUFS) => io::Error::new(ErrorKind::WouldBlock, error),
                _ => error,
            }
        })
    }

    /// Repeats a call of your own on the descriptor, at each wake-up for `interest`, until it
    /// neither gives `WouldBlock` nor meets congestion.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr)
    /// # -> std::io::Result<()> {
    /// let send = || socket.get_ref().send_to(b"hello", peer);
    /// socket.async_io(tokio::io::Interest::WRITABLE, send).await?;
    /// # Ok(()) }
    /// ```
    pub async fn async_io<R>(
        &self,
        interest: Interest,
        mut call: impl FnMut() -> io::Result<R>,
    ) -> io::Result<R> {
        loop {
            coop::consume_budget().await;
            let seen = self.wakeups.edges.now();
            match self.attempt(interest, &mut call) {
                Err(error) if must_wait(&error) => self.wakeups.after(interest, seen).await?,
                result => return result,
            };
        }
    }

    /// [`async_io`](Self::async_io) for a `poll_` call.
    pub(super) fn poll_io<R>(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        mut call: impl FnMut() -> io::Result<R>,
    ) -> Poll<io::Result<R>> {
        let budget = ready!(coop::poll_proceed(cx));
        loop {
            let seen = self.wakeups.edges.now();
            match self.attempt(interest, &mut call) {
                Err(error) if must_wait(&error) => ready!(self.poll_after(cx, interest, seen))?,
                result => {
                    budget.made_progress();
                    return Poll::Ready(result);
                }
            }
        }
    }

    /// A send that waits leaves the socket writable, since only its own port may be congested.
    fn attempt<R>(
        &self,
        interest: Interest,
        call: impl FnOnce() -> io::Result<R>,
    ) -> io::Result<R> {
        match interest.remove(Interest::WRITABLE) {
            Some(others) => self.try_io(others, call),
            None => call(),
        }
    }

    fn poll_ready(&self, cx: &mut Context<'_>, interest: Interest) -> Poll<io::Result<()>> {
        let budget = ready!(coop::poll_proceed(cx));
        let woken = ready!(self.poll_after(cx, interest, self.wakeups.edges.spent()));
        budget.made_progress();
        Poll::Ready(woken)
    }

    fn poll_after(
        &self,
        cx: &mut Context<'_>,
        interest: Interest,
        seen: super::wakeups::Counts,
    ) -> Poll<io::Result<()>> {
        let slot = match interest.is_readable() {
            true => &self.receiving,
            false => &self.sending,
        };
        self.wakeups.poll_after(slot, cx, interest, seen)
    }
}
