// SPDX-License-Identifier: GPL-2.0

//! The calls that take buffers: regions, transfers, atomics and zero-copy sends.

use super::{ready::must_wait, receive::INPUT, send::OUTPUT, RdsSocket};
use crate::{in_flight::Waiter, Atomic, Buffer, Buffers, Refused, Region, Transfer, TransferId};
use std::{
    future::{poll_fn, Future},
    io,
    net::SocketAddr,
    pin::{pin, Pin},
    sync::atomic::Ordering::SeqCst,
    task::Poll,
};
use tokio::{sync::oneshot, task::coop};

impl RdsSocket {
    /// See [`rds::RdsSocket::send_with_region`](crate::RdsSocket::send_with_region).
    ///
    /// The C module refuses this until the connection is up, and gives no wake-up when it is.
    /// There, exchange a datagram with the peer first.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr, buffer: rds::Buffer)
    /// # -> std::io::Result<()> {
    /// let region = socket.send_with_region(b"fill this", peer, buffer).await?;
    /// socket.recv(&mut []).await?;
    /// let filled = region.release()?;
    /// # Ok(()) }
    /// ```
    pub async fn send_with_region(
        &self,
        payload: &[u8],
        to: SocketAddr,
        buffer: Buffer,
    ) -> Result<Region<'static>, Refused> {
        let lend = |buffer| self.inner.send_with_region(payload, to, buffer);
        self.send_buffer(buffer, lend).await
    }

    /// See [the blocking call](crate::RdsSocket::send_with_read_only_region).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr, buffer: rds::Buffer)
    /// # -> std::io::Result<()> {
    /// let region = socket.send_with_read_only_region(b"read this", peer, buffer).await?;
    /// # Ok(()) }
    /// ```
    pub async fn send_with_read_only_region(
        &self,
        payload: &[u8],
        to: SocketAddr,
        buffer: Buffer,
    ) -> Result<Region<'static>, Refused> {
        let lend = |buffer| self.inner.send_with_read_only_region(payload, to, buffer);
        self.send_buffer(buffer, lend).await
    }

    /// See [`rds::RdsSocket::register`](crate::RdsSocket::register). It waits while transfers have
    /// pinned all that the user may.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let counter = socket.register(rds::Buffer::new(8)?).await?;
    /// # Ok(()) }
    /// ```
    pub async fn register(&self, buffer: Buffer) -> Result<Region<'static>, Refused> {
        let lend = |buffer| self.inner.register(buffer);
        self.send_buffer(buffer, lend).await
    }

    /// See [`rds::RdsSocket::send_with_cookie`](crate::RdsSocket::send_with_cookie).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr,
    /// # region: rds::Region<'_>) -> std::io::Result<()> {
    /// socket.send_with_cookie(b"fill this again", peer, &region).await?;
    /// # Ok(()) }
    /// ```
    pub async fn send_with_cookie(
        &self,
        payload: &[u8],
        to: SocketAddr,
        region: &Region<'_>,
    ) -> io::Result<usize> {
        let send = || self.inner.send_with_cookie(payload, to, region);
        self.async_io(OUTPUT, send).await
    }

    /// See [`rds::RdsSocket::send_with_transfer`](crate::RdsSocket::send_with_transfer). To wait
    /// for the end of it too, use [`transfer`](Self::transfer).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr,
    /// # transfer: rds::Transfer) -> std::io::Result<()> {
    /// let id = socket.send_with_transfer(b"done", peer, transfer).await?;
    /// # Ok(()) }
    /// ```
    pub async fn send_with_transfer<B: Buffers>(
        &self,
        payload: &[u8],
        to: SocketAddr,
        transfer: Transfer<B>,
    ) -> Result<TransferId, Refused<B>> {
        let (buffer, with) = take_buffer(transfer);
        let start = |buffer| self.inner.send_with_transfer(payload, to, with(buffer));
        self.send_buffer(buffer, start).await
    }

    /// See [`rds::RdsSocket::send_with_atomic`](crate::RdsSocket::send_with_atomic). To wait for
    /// its value too, use [`atomic`](Self::atomic).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr, atomic: rds::Atomic)
    /// # -> std::io::Result<()> {
    /// let id = socket.send_with_atomic(b"counted", peer, atomic).await?;
    /// # Ok(()) }
    /// ```
    pub async fn send_with_atomic(
        &self,
        payload: &[u8],
        to: SocketAddr,
        atomic: Atomic,
    ) -> io::Result<TransferId> {
        let start = || self.inner.send_with_atomic(payload, to, atomic);
        self.async_io(OUTPUT, start).await
    }

    /// Sends a datagram behind a transfer, waits for the end of that, and returns its memory.
    ///
    /// No task need be receiving, and no receive sees the completion. If the transfer fails, the
    /// error holds a [`TransferError`](crate::TransferError). The future
    /// [may be dropped](Self#dropping-a-future).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr, buffer: rds::Buffer,
    /// # cookie: rds::Cookie) -> std::io::Result<()> {
    /// let read = rds::Transfer { direction: rds::Direction::Read, cookie, offset: 0, buffer };
    /// let limit = std::time::Duration::from_secs(10);
    /// let filled = tokio::time::timeout(limit, socket.transfer(b"read", peer, read)).await??;
    /// # Ok(()) }
    /// ```
    pub async fn transfer<B: Buffers>(
        &self,
        payload: &[u8],
        to: SocketAddr,
        transfer: Transfer<B>,
    ) -> Result<B, Refused<B>> {
        let (buffer, with) = take_buffer(transfer);
        let start = |buffer, waiter| self.inner.start_transfer(payload, to, with(buffer), waiter);
        self.run(buffer, start).await
    }

    /// Like [`transfer`](Self::transfer) for an atomic. Returns the value that the word had.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr, cookie: rds::Cookie)
    /// # -> std::io::Result<()> {
    /// let operation = rds::AtomicOperation::FetchAdd(1);
    /// let ticket = socket.atomic(b"", peer, rds::Atomic { cookie, offset: 0, operation }).await?;
    /// # Ok(()) }
    /// ```
    pub async fn atomic(&self, payload: &[u8], to: SocketAddr, atomic: Atomic) -> io::Result<u64> {
        let start = |buffer, waiter| self.inner.start_atomic(payload, to, atomic, buffer, waiter);
        Ok(self.run(Atomic::buffer()?, start).await?.read_u64(0))
    }

    /// Like [`rds::RdsSocket::send_zero_copy`](crate::RdsSocket::send_zero_copy), but it needs no
    /// option, and returns the memory once the kernel has let go of it. The future
    /// [may be dropped](Self#dropping-a-future).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr, buffer: rds::Buffer)
    /// # -> std::io::Result<()> {
    /// let mut again = socket.send_zero_copy(buffer, peer).await?;
    /// again.fill(0);
    /// # Ok(()) }
    /// ```
    pub async fn send_zero_copy<B: Buffers>(
        &self,
        payload: B,
        to: SocketAddr,
    ) -> Result<B, Refused<B>> {
        let start = |buffer, waiter| match self.inner.enable_zero_copy() {
            Ok(()) => self.inner.start_zero_copy(buffer, to, waiter),
            Err(error) => Err(Refused { error, buffer }),
        };
        self.run(payload, start).await
    }

    /// Repeats a send that gives its memory back when it is refused.
    async fn send_buffer<B, T>(
        &self,
        mut buffer: B,
        send: impl Fn(B) -> Result<T, Refused<B>>,
    ) -> Result<T, Refused<B>> {
        loop {
            coop::consume_budget().await;
            let seen = self.wakeups.edges.now();
            buffer = match send(buffer) {
                Err(refused) if must_wait(&refused.error) => refused.buffer,
                result => return result,
            };
            if let Err(error) = self.wakeups.after(OUTPUT, seen).await {
                return Err(Refused { error, buffer });
            }
        }
    }

    /// Starts an operation, and waits for its end. The socket owns the memory meanwhile. If this is
    /// dropped, so is the channel, and the memory that is later sent into it.
    async fn run<B: Buffers>(
        &self,
        buffer: B,
        start: impl Fn(B, Option<Waiter>) -> Result<TransferId, Refused<B>>,
    ) -> Result<B, Refused<B>> {
        let start = |buffer| {
            let (sender, receiver) = oneshot::channel();
            let waiter: Waiter = Box::new(|result, slices| drop(sender.send((result, slices))));
            start(buffer, Some(waiter)).map(|_| receiver)
        };
        let mut end = self.send_buffer(buffer, start).await?;
        let mut reaping = pin!(self.reap_for_ever());
        let ended = poll_fn(|context| {
            let _ = reaping.as_mut().poll(context);
            Pin::new(&mut end).poll(context)
        });
        let (result, slices) = ended.await.expect("the socket outlives this call");
        let buffer = B::from_slices(slices);
        match result.map_err(io::Error::from) {
            Ok(()) => Ok(buffer),
            Err(error) => Err(Refused { error, buffer }),
        }
    }

    /// Fetches notifications at each wake-up, unless another task has.
    async fn reap_for_ever(&self) {
        loop {
            let seen = self.wakeups.edges.now();
            if self.reaped.fetch_max(seen.input(), SeqCst) < seen.input() {
                self.reap();
            }
            // This fails only once the socket's runtime has shut down. The memory cannot be given
            // back without a status, so there is no error to return.
            if self.wakeups.after(INPUT, seen).await.is_err() {
                poll_fn(|_| Poll::<()>::Pending).await;
            }
        }
    }

    /// Dispatches the kernel's notifications. They come before datagrams, so a peek gets them all.
    pub(super) fn reap(&self) {
        let flags = libc::MSG_PEEK | libc::MSG_DONTWAIT;
        loop {
            match self.inner.receive(&mut [], flags) {
                Ok((_, true)) => {}
                Ok((_, false)) => return,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // The pending error belongs to no operation of ours. Keeping it is a wake-up, so
                // what lies behind it is fetched next.
                Err(error) => return self.inner.keep(Err(error)),
            }
        }
    }
}

/// Takes the buffer out of `transfer`, with a way to put it back for each try at sending.
fn take_buffer<B>(transfer: Transfer<B>) -> (B, impl Fn(B) -> Transfer<B>) {
    let (direction, cookie, offset) = (transfer.direction, transfer.cookie, transfer.offset);
    let with = move |buffer| Transfer {
        direction,
        cookie,
        offset,
        buffer,
    };
    (transfer.buffer, with)
}
