// SPDX-License-Identifier: GPL-2.0

//! Sending datagrams.

use super::RdsSocket;
use crate::{address, send};
use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    task::{Context, Poll},
};
use tokio::{
    io::Interest,
    net::{lookup_host, ToSocketAddrs},
    task,
};

pub(super) const OUTPUT: Interest = Interest::WRITABLE;

async fn first(name: impl ToSocketAddrs) -> io::Result<SocketAddr> {
    let address = lookup_host(name).await?.next();
    address.ok_or_else(address::no_address)
}

impl RdsSocket {
    /// Queues a whole datagram, once the send buffer has room and the port is not congested.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.send_to(b"hello", "192.0.2.2:4000").await?;
    /// # Ok(()) }
    /// ```
    pub async fn send_to<A: ToSocketAddrs>(&self, payload: &[u8], to: A) -> io::Result<usize> {
        let to = first(to).await?;
        self.async_io(OUTPUT, || self.inner.send_to(payload, to))
            .await
    }

    /// Like [`send_to`](Self::send_to), to the address given to [`connect`](Self::connect).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.connect("192.0.2.2:4000").await?;
    /// socket.send(b"hello").await?;
    /// # Ok(()) }
    /// ```
    pub async fn send(&self, payload: &[u8]) -> io::Result<usize> {
        self.async_io(OUTPUT, || self.inner.send(payload)).await
    }

    /// Like [`send_to`](Self::send_to), but gives `WouldBlock` where that would wait.
    /// [`is_congestion`](crate::is_congestion) tells whether the port is the cause.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr) -> std::io::Result<()> {
    /// socket.try_send_to(b"hello", peer)?;
    /// # Ok(()) }
    /// ```
    pub fn try_send_to(&self, payload: &[u8], to: SocketAddr) -> io::Result<usize> {
        self.try_io(OUTPUT, || self.inner.send_to(payload, to))
    }

    /// Like [`send`](Self::send), but gives `WouldBlock` where that would wait.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.try_send(b"hello")?;
    /// # Ok(()) }
    /// ```
    pub fn try_send(&self, payload: &[u8]) -> io::Result<usize> {
        self.try_io(OUTPUT, || self.inner.send(payload))
    }

    /// Polls for [`send_to`](Self::send_to), and wakes as
    /// [`poll_send_ready`](Self::poll_send_ready) does.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr,
    /// # cx: &mut std::task::Context<'_>) -> std::task::Poll<std::io::Result<()>> {
    /// std::task::ready!(socket.poll_send_to(cx, b"hello", peer))?;
    /// # Ok(()).into() }
    /// ```
    pub fn poll_send_to(
        &self,
        cx: &mut Context<'_>,
        payload: &[u8],
        to: SocketAddr,
    ) -> Poll<io::Result<usize>> {
        self.poll_io(cx, OUTPUT, || self.inner.send_to(payload, to))
    }

    /// Like [`poll_send_to`](Self::poll_send_to), to the address given to
    /// [`connect`](Self::connect).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket, cx: &mut std::task::Context<'_>)
    /// # -> std::task::Poll<std::io::Result<()>> {
    /// std::task::ready!(socket.poll_send(cx, b"hello"))?;
    /// # Ok(()).into() }
    /// ```
    pub fn poll_send(&self, cx: &mut Context<'_>, payload: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_io(cx, OUTPUT, || self.inner.send(payload))
    }

    /// Like [`send_to`](Self::send_to), with one datagram that is made of several parts.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr)
    /// # -> std::io::Result<()> {
    /// use std::io::IoSlice;
    /// socket.send_to_vectored(&[IoSlice::new(b"head"), IoSlice::new(b"body")], peer).await?;
    /// # Ok(()) }
    /// ```
    pub async fn send_to_vectored<A: ToSocketAddrs>(
        &self,
        parts: &[IoSlice<'_>],
        to: A,
    ) -> io::Result<usize> {
        let to = first(to).await?;
        let send = || self.inner.send_to_vectored(parts, to);
        self.async_io(OUTPUT, send).await
    }

    /// Like [`send`](Self::send), with one datagram that is made of several parts.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// use std::io::IoSlice;
    /// socket.send_vectored(&[IoSlice::new(b"head"), IoSlice::new(b"body")]).await?;
    /// # Ok(()) }
    /// ```
    pub async fn send_vectored(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.async_io(OUTPUT, || self.inner.send_vectored(parts))
            .await
    }

    /// See [`rds::RdsSocket::send_batch`](crate::RdsSocket::send_batch). It waits only until the
    /// first can be sent.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr)
    /// # -> std::io::Result<()> {
    /// let mut rest = &[(b"one", peer), (b"two", peer)][..];
    /// while !rest.is_empty() {
    ///     rest = &rest[socket.send_batch(rest).await?..];
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn send_batch<P: AsRef<[u8]>>(
        &self,
        datagrams: &[(P, SocketAddr)],
    ) -> io::Result<usize> {
        self.async_io(OUTPUT, || self.inner.send_batch(datagrams))
            .await
    }

    /// Runs [`rds::RdsSocket::cancel_sent_to`](crate::RdsSocket::cancel_sent_to), which may block,
    /// on another thread. Once begun, it goes on even if the future is dropped.
    ///
    /// By its return, the memory of the dropped operations that it has ended is freed.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket, peer: std::net::SocketAddr)
    /// # -> std::io::Result<()> {
    /// socket.cancel_sent_to(peer).await?;
    /// # Ok(()) }
    /// ```
    pub async fn cancel_sent_to(&self, to: SocketAddr) -> io::Result<()> {
        let socket = self.inner.socket.clone();
        task::spawn_blocking(move || send::cancel_sent_to(&socket, to)).await??;
        self.reap();
        Ok(())
    }
}
