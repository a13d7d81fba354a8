// SPDX-License-Identifier: GPL-2.0

//! Looking at the next datagram.

use super::{receive::INPUT, RdsSocket};
use std::{
    io,
    net::SocketAddr,
    task::{Context, Poll},
};
use tokio::io::ReadBuf;

impl RdsSocket {
    /// See [`rds::RdsSocket::peek_from`](crate::RdsSocket::peek_from).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// let (length, sender) = socket.peek_from(&mut payload).await?;
    /// # Ok(()) }
    /// ```
    pub async fn peek_from(&self, payload: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.async_io(INPUT, || self.inner.peek_from(payload)).await
    }

    /// Like [`peek_from`](Self::peek_from), without the sender.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// let length = socket.peek(&mut payload).await?;
    /// # Ok(()) }
    /// ```
    pub async fn peek(&self, payload: &mut [u8]) -> io::Result<usize> {
        self.async_io(INPUT, || self.inner.peek(payload)).await
    }

    /// Like [`peek_from`](Self::peek_from), but gives `WouldBlock` where that would wait.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// let (length, sender) = socket.try_peek_from(&mut payload)?;
    /// # Ok(()) }
    /// ```
    pub fn try_peek_from(&self, payload: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.try_io(INPUT, || self.inner.peek_from(payload))
    }

    /// Like [`peek`](Self::peek), but gives `WouldBlock` where that would wait.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// let length = socket.try_peek(&mut payload)?;
    /// # Ok(()) }
    /// ```
    pub fn try_peek(&self, payload: &mut [u8]) -> io::Result<usize> {
        self.try_io(INPUT, || self.inner.peek(payload))
    }

    /// Polls for [`peek_from`](Self::peek_from), and wakes as
    /// [`poll_recv_ready`](Self::poll_recv_ready) does.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket, cx: &mut std::task::Context<'_>)
    /// # -> std::task::Poll<std::io::Result<()>> {
    /// let mut bytes = [0; 1024];
    /// let mut payload = tokio::io::ReadBuf::new(&mut bytes);
    /// let sender = std::task::ready!(socket.poll_peek_from(cx, &mut payload))?;
    /// # Ok(()).into() }
    /// ```
    pub fn poll_peek_from(
        &self,
        cx: &mut Context<'_>,
        payload: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<SocketAddr>> {
        self.poll_fill(cx, payload, crate::RdsSocket::peek_datagram)
    }

    /// Like [`poll_peek_from`](Self::poll_peek_from), without the sender.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket, cx: &mut std::task::Context<'_>)
    /// # -> std::task::Poll<std::io::Result<()>> {
    /// let mut bytes = [0; 1024];
    /// let mut payload = tokio::io::ReadBuf::new(&mut bytes);
    /// std::task::ready!(socket.poll_peek(cx, &mut payload))?;
    /// # Ok(()).into() }
    /// ```
    pub fn poll_peek(
        &self,
        cx: &mut Context<'_>,
        payload: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_peek_from(cx, payload).map_ok(drop)
    }

    /// Like [`peek_from`](Self::peek_from), with only the sender.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// println!("{} is next", socket.peek_sender().await?);
    /// # Ok(()) }
    /// ```
    pub async fn peek_sender(&self) -> io::Result<SocketAddr> {
        self.async_io(INPUT, || self.inner.peek_sender()).await
    }

    /// Like [`peek_sender`](Self::peek_sender), but gives `WouldBlock` where that would wait.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// println!("{} is next", socket.try_peek_sender()?);
    /// # Ok(()) }
    /// ```
    pub fn try_peek_sender(&self) -> io::Result<SocketAddr> {
        self.try_io(INPUT, || self.inner.peek_sender())
    }

    /// Like [`poll_peek_from`](Self::poll_peek_from), with only the sender.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket, cx: &mut std::task::Context<'_>)
    /// # -> std::task::Poll<std::io::Result<()>> {
    /// let sender = std::task::ready!(socket.poll_peek_sender(cx))?;
    /// # Ok(()).into() }
    /// ```
    pub fn poll_peek_sender(&self, cx: &mut Context<'_>) -> Poll<io::Result<SocketAddr>> {
        self.poll_io(cx, INPUT, || self.inner.peek_sender())
    }
}
