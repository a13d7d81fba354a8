// SPDX-License-Identifier: GPL-2.0

//! The socket for programs that run on Tokio.
//!
//! ```no_run
//! # async fn f() -> std::io::Result<()> {
//! let socket = rds::tokio::RdsSocket::bind("192.0.2.1:0").await?;
//! socket.send_to(b"hello", "192.0.2.2:4000").await?;
//! # Ok(()) }
//! ```

mod bind;
mod options;
mod peek;
mod rdma;
mod ready;
mod receive;
mod send;
#[cfg(test)]
mod tests;
mod wakeups;

pub use bind::BindAddress;
pub(crate) use wakeups::Edges;

use std::{
    fmt, io,
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    sync::{atomic::AtomicU64, Arc},
};
use tokio::task;
use wakeups::{Slot, Wakeups};

/// An [`rds::RdsSocket`](crate::RdsSocket) whose calls wait without blocking the thread. It has the
/// calls of Tokio's `UdpSocket`, but for those of broadcast, multicast, devices and the time to
/// live.
///
/// Any number of tasks may share one. A send to a congested port waits for that port and holds up
/// no other send.
///
/// ```no_run
/// # async fn f() -> std::io::Result<()> {
/// let socket = std::sync::Arc::new(rds::tokio::RdsSocket::bind("192.0.2.2:4000").await?);
/// let mut message = vec![0; 1024];
/// let (length, client) = socket.recv_from(&mut message).await?;
/// tokio::spawn(async move { socket.send_to(&message[..length], client).await });
/// # Ok(()) }
/// ```
///
/// # Dropping a future
///
/// A send or a receive whose future is dropped has sent and received nothing, though a buffer that
/// it was given goes with it.
///
/// [`transfer`](Self::transfer), [`atomic`](Self::atomic) and
/// [`send_zero_copy`](Self::send_zero_copy) also wait for the end of what they have started. If one
/// is dropped by then, the operation goes on, and no one is told its result. The socket keeps the
/// memory until it has ended, and frees it in the next receive or the next of these calls. With a
/// dead peer that takes [`cancel_sent_to`](Self::cancel_sent_to).
///
/// # Dropping the socket
///
/// That blocks the thread, and so the other tasks on it, while RDMA transfers are unfinished or a
/// linger time runs: see [`rds::RdsSocket`](crate::RdsSocket#dropping-it). Use
/// [`close`](Self::close) where either may be so.
pub struct RdsSocket {
    inner: crate::RdsSocket,
    wakeups: Arc<Wakeups>,
    receiving: Slot,
    sending: Slot,
    /// How many wake-ups for input had come when notifications were last fetched.
    reaped: AtomicU64,
}

impl RdsSocket {
    /// Makes `socket` non-blocking and turns its congestion monitor on; both must stay so.
    /// Panics outside a Tokio runtime.
    ///
    /// ```no_run
    /// # fn f() -> std::io::Result<()> {
    /// let socket = rds::tokio::RdsSocket::new(rds::RdsSocket::bind("192.0.2.1:0")?)?;
    /// # Ok(()) }
    /// ```
    pub fn new(socket: crate::RdsSocket) -> io::Result<Self> {
        // Without it, the C module does not wake `epoll` when a port clears.
        socket.set_congestion_monitor(true)?;
        Self::watch(socket)
    }

    fn watch(socket: crate::RdsSocket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self {
            wakeups: Arc::new(Wakeups::new(socket.as_fd(), socket.shared.edges.clone())?),
            inner: socket,
            receiving: Slot::default(),
            sending: Slot::default(),
            reaped: AtomicU64::new(0),
        })
    }

    /// The same as [`new`](Self::new), by Tokio's name for it.
    ///
    /// ```no_run
    /// # fn f() -> std::io::Result<()> {
    /// let socket = rds::tokio::RdsSocket::from_std(rds::RdsSocket::bind("192.0.2.1:0")?)?;
    /// # Ok(()) }
    /// ```
    pub fn from_std(socket: crate::RdsSocket) -> io::Result<Self> {
        Self::new(socket)
    }

    /// The socket within. It stays non-blocking, with its congestion monitor on.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let blocking = socket.into_std()?;
    /// blocking.set_nonblocking(false)?;
    /// # Ok(()) }
    /// ```
    pub fn into_std(self) -> io::Result<crate::RdsSocket> {
        Ok(self.inner)
    }

    /// The socket within.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let tos = socket.get_ref().tos()?;
    /// # Ok(()) }
    /// ```
    pub fn get_ref(&self) -> &crate::RdsSocket {
        &self.inner
    }

    /// See [`rds::RdsSocket::try_clone`](crate::RdsSocket::try_clone). Panics outside a Tokio
    /// runtime.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let reader = socket.try_clone()?;
    /// tokio::spawn(async move { reader.recv(&mut [0; 64]).await });
    /// # Ok(()) }
    /// ```
    pub fn try_clone(&self) -> io::Result<Self> {
        Self::watch(self.inner.try_clone()?)
    }

    /// Drops the socket on another thread, and returns when that is done. Once begun, it goes on
    /// even if the future is dropped. A clone or a region keeps the socket open, so drop those
    /// first.
    ///
    /// ```no_run
    /// # async fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.close().await?;
    /// # Ok(()) }
    /// ```
    pub async fn close(self) -> io::Result<()> {
        let socket = self.inner;
        Ok(task::spawn_blocking(move || drop(socket)).await?)
    }
}

impl TryFrom<crate::RdsSocket> for RdsSocket {
    type Error = io::Error;

    fn try_from(socket: crate::RdsSocket) -> io::Result<Self> {
        Self::new(socket)
    }
}

impl fmt::Debug for RdsSocket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl AsFd for RdsSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inner.as_fd()
    }
}

impl AsRawFd for RdsSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.inner.as_raw_fd()
    }
}
