// SPDX-License-Identifier: GPL-2.0

//! Receiving datagrams and notifications.

use super::RdsSocket;
use crate::{batch, receive::Room, Event};
use bytes::BufMut;
use socket2::MaybeUninitSlice;
use std::{
    io::{self, IoSliceMut},
    net::SocketAddr,
    task::{ready, Context, Poll},
};
use tokio::io::{Interest, ReadBuf};

pub(super) const INPUT: Interest = Interest::READABLE;

type Receive = fn(&crate::RdsSocket, Room<'_, '_>) -> io::Result<(usize, SocketAddr)>;

impl RdsSocket {
    /// See [`rds::RdsSocket::recv_from`](crate::RdsSocket::recv_from).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// let (length, sender) = socket.recv_from(&mut payload).await?;
    /// # Ok(()) }
    /// ```
    pub async fn recv_from(&self, payload: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.async_io(INPUT, || self.inner.recv_from(payload)).await
    }

    /// Like [`recv_from`](Self::recv_from), without the sender.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// let length = socket.recv(&mut payload).await?;
    /// # Ok(()) }
    /// ```
    pub async fn recv(&self, payload: &mut [u8]) -> io::Result<usize> {
        self.async_io(INPUT, || self.inner.recv(payload)).await
    }

    /// Like [`recv_from`](Self::recv_from), but gives `WouldBlock` where that would wait.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// let (length, sender) = socket.try_recv_from(&mut payload)?;
    /// # Ok(()) }
    /// ```
    pub fn try_recv_from(&self, payload: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        self.try_io(INPUT, || self.inner.recv_from(payload))
    }

    /// Like [`recv`](Self::recv), but gives `WouldBlock` where that would wait.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// let length = socket.try_recv(&mut payload)?;
    /// # Ok(()) }
    /// ```
    pub fn try_recv(&self, payload: &mut [u8]) -> io::Result<usize> {
        self.try_io(INPUT, || self.inner.recv(payload))
    }

    /// Polls for [`recv_from`](Self::recv_from), and wakes as
    /// [`poll_recv_ready`](Self::poll_recv_ready) does.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket, cx: &mut std::task::Context<'_>)
    /// # -> std::task::Poll<std::io::Result<()>> {
    /// let mut bytes = [0; 1024];
    /// let mut payload = tokio::io::ReadBuf::new(&mut bytes);
    /// let sender = std::task::ready!(socket.poll_recv_from(cx, &mut payload))?;
    /// # Ok(()).into() }
    /// ```
    pub fn poll_recv_from(
        &self,
        cx: &mut Context<'_>,
        payload: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<SocketAddr>> {
        self.poll_fill(cx, payload, crate::RdsSocket::next_datagram)
    }

    /// Like [`poll_recv_from`](Self::poll_recv_from), without the sender.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket, cx: &mut std::task::Context<'_>)
    /// # -> std::task::Poll<std::io::Result<()>> {
    /// let mut bytes = [0; 1024];
    /// let mut payload = tokio::io::ReadBuf::new(&mut bytes);
    /// std::task::ready!(socket.poll_recv(cx, &mut payload))?;
    /// # Ok(()).into() }
    /// ```
    pub fn poll_recv(
        &self,
        cx: &mut Context<'_>,
        payload: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        self.poll_recv_from(cx, payload).map_ok(drop)
    }

    /// Like [`recv_from`](Self::recv_from), into the spare room of `payload`, which it advances.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = Vec::with_capacity(1024);
    /// let (length, sender) = socket.recv_buf_from(&mut payload).await?;
    /// # Ok(()) }
    /// ```
    pub async fn recv_buf_from<B: BufMut>(
        &self,
        payload: &mut B,
    ) -> io::Result<(usize, SocketAddr)> {
        self.async_io(INPUT, || self.append(payload)).await
    }

    /// Like [`recv_buf_from`](Self::recv_buf_from), without the sender.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = Vec::with_capacity(1024);
    /// socket.recv_buf(&mut payload).await?;
    /// # Ok(()) }
    /// ```
    pub async fn recv_buf<B: BufMut>(&self, payload: &mut B) -> io::Result<usize> {
        Ok(self.recv_buf_from(payload).await?.0)
    }

    /// Like [`recv_buf_from`](Self::recv_buf_from), but gives `WouldBlock` where that would wait.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = Vec::with_capacity(1024);
    /// let (length, sender) = socket.try_recv_buf_from(&mut payload)?;
    /// # Ok(()) }
    /// ```
    pub fn try_recv_buf_from<B: BufMut>(&self, payload: &mut B) -> io::Result<(usize, SocketAddr)> {
        self.try_io(INPUT, || self.append(payload))
    }

    /// Like [`recv_buf`](Self::recv_buf), but gives `WouldBlock` where that would wait.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = Vec::with_capacity(1024);
    /// socket.try_recv_buf(&mut payload)?;
    /// # Ok(()) }
    /// ```
    pub fn try_recv_buf<B: BufMut>(&self, payload: &mut B) -> io::Result<usize> {
        Ok(self.try_recv_buf_from(payload)?.0)
    }

    /// See [`rds::RdsSocket::recv_from_vectored`](crate::RdsSocket::recv_from_vectored).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut head = [0; 8];
    /// let mut parts = [std::io::IoSliceMut::new(&mut head)];
    /// let (length, sender) = socket.recv_from_vectored(&mut parts).await?;
    /// # Ok(()) }
    /// ```
    pub async fn recv_from_vectored(
        &self,
        parts: &mut [IoSliceMut<'_>],
    ) -> io::Result<(usize, SocketAddr)> {
        let receive = || self.inner.recv_from_vectored(parts);
        self.async_io(INPUT, receive).await
    }

    /// Like [`recv_from_vectored`](Self::recv_from_vectored), without the sender.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let length = socket.recv_vectored(&mut [std::io::IoSliceMut::new(&mut [0; 8])]).await?;
    /// # Ok(()) }
    /// ```
    pub async fn recv_vectored(&self, parts: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        Ok(self.recv_from_vectored(parts).await?.0)
    }

    /// Receives a notification if there is one, or else a datagram.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// if let rds::Event::Datagram(datagram) = socket.recv_event(&mut payload).await? {
    ///     println!("{} offers {:?}", datagram.from, datagram.cookie);
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn recv_event(&self, payload: &mut [u8]) -> io::Result<Event> {
        self.async_io(INPUT, || self.inner.recv_event(payload))
            .await
    }

    /// Like [`recv_event`](Self::recv_event), but gives `WouldBlock` where that would wait.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.readable().await?;
    /// println!("{:?}", socket.try_recv_event(&mut [0; 1024]));
    /// # Ok(()) }
    /// ```
    pub fn try_recv_event(&self, payload: &mut [u8]) -> io::Result<Event> {
        self.try_io(INPUT, || self.inner.recv_event(payload))
    }

    /// See [`rds::RdsSocket::recv_batch`](crate::RdsSocket::recv_batch).
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let mut buffers = vec![[0; 1024]; 32];
    /// for (event, payload) in socket.recv_batch(&mut buffers).await? {
    ///     if let rds::Event::Datagram(datagram) = event {
    ///         socket.send_to(payload, datagram.from).await?;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
    pub async fn recv_batch<'a, B: AsRef<[u8]> + AsMut<[u8]>>(
        &self,
        buffers: &'a mut [B],
    ) -> io::Result<Vec<(Event, &'a [u8])>> {
        let receive = || self.inner.next_batch(buffers);
        let events = self.async_io(INPUT, receive).await?;
        Ok(batch::with_payloads(events, buffers))
    }

    pub(super) fn poll_fill(
        &self,
        cx: &mut Context<'_>,
        payload: &mut ReadBuf<'_>,
        receive: Receive,
    ) -> Poll<io::Result<SocketAddr>> {
        let (length, sender) = ready!(self.poll_io(cx, INPUT, || {
            // SAFETY: Only the kernel writes to it, and only initialized bytes.
            let room = unsafe { payload.unfilled_mut() };
            receive(&self.inner, &mut [MaybeUninitSlice::new(room)])
        }))?;
        // SAFETY: The kernel has stored so many bytes.
        unsafe { payload.assume_init(length) };
        payload.advance(length);
        Poll::Ready(Ok(sender))
    }

    fn append(&self, payload: &mut impl BufMut) -> io::Result<(usize, SocketAddr)> {
        // SAFETY: Only the kernel writes to it, and only initialized bytes.
        let room = unsafe { payload.chunk_mut().as_uninit_slice_mut() };
        let room = &mut [MaybeUninitSlice::new(room)];
        let (length, sender) = self.inner.next_datagram(room)?;
        // SAFETY: The kernel has stored so many bytes.
        unsafe { payload.advance_mut(length) };
        Ok((length, sender))
    }
}
