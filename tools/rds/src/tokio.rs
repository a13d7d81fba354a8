// SPDX-License-Identifier: GPL-2.0

//! The socket for programs that run on Tokio.

use crate::{is_congestion, Buffer, Event, Refused, Region, Transfer, TransferId};
use std::{
    future::{poll_fn, Future},
    io,
    net::SocketAddr,
    pin::pin,
    task::Poll,
};
use tokio::{
    io::{unix::AsyncFd, Interest},
    sync::{futures::Notified, Notify},
    task::coop,
};

/// An [`rds::RdsSocket`](crate::RdsSocket) whose calls wait without blocking the thread.
///
/// Any number of tasks may share one. A send to a congested port waits for that port and holds up
/// no other send. Every call is cancel safe: a future that is dropped has sent and received
/// nothing, though a buffer that it was given goes with it.
#[derive(Debug)]
pub struct RdsSocket {
    inner: AsyncFd<crate::RdsSocket>,
    /// Passes a wake-up on from the sender that took it to all the others.
    try_again: Notify,
}

impl RdsSocket {
    /// See [`rds::RdsSocket::bind`](crate::RdsSocket::bind). Panics outside a Tokio runtime.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        Self::new(crate::RdsSocket::bind(address)?)
    }

    /// Makes `socket` non-blocking and turns its congestion monitor on; both must stay so.
    /// Panics outside a Tokio runtime.
    pub fn new(socket: crate::RdsSocket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // Without it, the C module does not wake `epoll` when a port clears.
        socket.set_congestion_monitor(true)?;
        // SAFETY: The socket owns its descriptor, and never replaces or closes it while it lives.
        let inner = unsafe { AsyncFd::register(socket) }?;
        Ok(Self {
            inner,
            try_again: Notify::new(),
        })
    }

    /// The socket within, for its addresses and options.
    pub fn get_ref(&self) -> &crate::RdsSocket {
        self.inner.get_ref()
    }

    /// Queues a whole datagram, once the send buffer has room and the port is not congested.
    pub async fn send_to(&self, payload: &[u8], to: SocketAddr) -> io::Result<usize> {
        loop {
            let turn = self.begin_send().await;
            match self.get_ref().send_to(payload, to) {
                Err(error) => self.wait_out(error, turn).await?,
                sent => return sent,
            }
        }
    }

    /// See [`rds::RdsSocket::send_with_region`](crate::RdsSocket::send_with_region).
    ///
    /// The C module refuses this until the connection is up, and gives no wake-up when it is.
    /// There, exchange a datagram with the peer first.
    pub async fn send_with_region(
        &self,
        payload: &[u8],
        to: SocketAddr,
        mut buffer: Buffer,
    ) -> Result<Region<'_>, Refused> {
        loop {
            let turn = self.begin_send().await;
            match self.get_ref().send_with_region(payload, to, buffer) {
                Err(refused) => buffer = self.wait_out_refusal(refused, turn).await?,
                sent => return sent,
            }
        }
    }

    /// See [`rds::RdsSocket::send_with_transfer`](crate::RdsSocket::send_with_transfer).
    pub async fn send_with_transfer(
        &self,
        payload: &[u8],
        to: SocketAddr,
        mut transfer: Transfer,
    ) -> Result<TransferId, Refused> {
        loop {
            let turn = self.begin_send().await;
            match self
                .get_ref()
                .send_with_transfer(payload, to, Transfer { ..transfer })
            {
                Err(refused) => transfer.buffer = self.wait_out_refusal(refused, turn).await?,
                sent => return sent,
            }
        }
    }

    /// Receives a datagram, and discards what does not fit and any notification before it.
    pub async fn recv_from(&self, payload: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let receive = |socket: &crate::RdsSocket| socket.recv_from(payload);
        self.inner.async_io(Interest::READABLE, receive).await
    }

    /// Receives a notification if there is one, or else a datagram.
    pub async fn recv_event(&self, payload: &mut [u8]) -> io::Result<Event> {
        let receive = |socket: &crate::RdsSocket| socket.recv_event(payload);
        self.inner.async_io(Interest::READABLE, receive).await
    }

    /// A send is tried whatever Tokio believes of the socket, since what stopped the last one may
    /// have been another port. It listens first, so it misses no wake-up that another task takes.
    async fn begin_send(&self) -> Notified<'_> {
        coop::consume_budget().await;
        self.try_again.notified()
    }

    /// Returns when a send that gave `error` is worth another try, or fails if it never will be.
    ///
    /// `POLLOUT` says nothing of congestion, but a port that clears wakes the socket's pollers, and
    /// an edge-triggered one then reports it again.
    async fn wait_out(&self, error: io::Error, turn: Notified<'_>) -> io::Result<()> {
        if error.kind() != io::ErrorKind::WouldBlock && !is_congestion(&error) {
            return Err(error);
        }
        let (mut turn, mut writable) = (pin!(turn), pin!(self.inner.writable()));
        poll_fn(|context| {
            if turn.as_mut().poll(context).is_ready() {
                return Poll::Ready(Ok(()));
            }
            writable.as_mut().poll(context).map_ok(|mut edge| {
                edge.clear_ready();
                self.try_again.notify_waiters();
            })
        })
        .await
    }

    async fn wait_out_refusal(
        &self,
        Refused { error, buffer }: Refused,
        turn: Notified<'_>,
    ) -> Result<Buffer, Refused> {
        match self.wait_out(error, turn).await {
            Ok(()) => Ok(buffer),
            Err(error) => Err(Refused { error, buffer }),
        }
    }
}
