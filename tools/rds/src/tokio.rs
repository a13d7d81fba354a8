// SPDX-License-Identifier: GPL-2.0

//! The socket for programs that run on Tokio.

use crate::{
    is_congestion, socket, wakeups::Wakeups, Buffer, Event, Refused, Region, Transfer, TransferId,
};
use std::{
    future::{poll_fn, Future},
    io,
    net::SocketAddr,
    os::fd::AsFd,
    pin::pin,
    sync::OnceLock,
    task::Poll,
};
use tokio::{
    io::{unix::AsyncFd, Interest},
    sync::{futures::Notified, Notify},
    task::{self, coop},
};

/// A pending error gives `EPOLLERR` without `EPOLLIN`.
const RECEIVE: Interest = Interest::READABLE.add(Interest::ERROR);
const SEND: Interest = Interest::WRITABLE.add(Interest::ERROR);

/// An [`rds::RdsSocket`](crate::RdsSocket) whose calls wait without blocking the thread.
///
/// Any number of tasks may share one. A send to a congested port waits for that port and holds up
/// no other send. Every send and receive is cancel safe: a future that is dropped has sent and
/// received nothing, though a buffer that it was given goes with it.
///
/// Dropping the socket blocks the thread, and so the other tasks on it, while RDMA transfers are
/// unfinished or a linger time runs: see [`rds::RdsSocket`](crate::RdsSocket#dropping-it). Use
/// [`close`](Self::close) where either may be so.
#[derive(Debug)]
pub struct RdsSocket {
    inner: AsyncFd<crate::RdsSocket>,
    /// Passes a wake-up on from the sender that took it to all the others.
    try_again: Notify,
    /// It costs a descriptor, so it is made only once a waiting sender has seen an error.
    wakeups: OnceLock<Wakeups>,
}

impl RdsSocket {
    /// See [`rds::RdsSocket::bind`](crate::RdsSocket::bind). Panics outside a Tokio runtime.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        Self::new(crate::RdsSocket::bind(address)?)
    }

    /// Makes `socket` non-blocking and turns its congestion monitor on; both must stay so.
    /// Panics outside a Tokio runtime.
    pub fn new(socket: crate::RdsSocket) -> io::Result<Self> {
        // Without it, the C module does not wake `epoll` when a port clears.
        socket.set_congestion_monitor(true)?;
        Self::register(socket)
    }

    fn register(socket: crate::RdsSocket) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        // SAFETY: The socket owns its descriptor, and never replaces or closes it while it lives.
        let inner = unsafe { AsyncFd::register(socket) }?;
        Ok(Self {
            inner,
            try_again: Notify::new(),
            wakeups: OnceLock::new(),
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
        buffer: Buffer,
    ) -> Result<Region<'_>, Refused> {
        let lend = |buffer| self.get_ref().send_with_region(payload, to, buffer);
        self.send_buffer(buffer, lend).await
    }

    /// See
    /// [`rds::RdsSocket::send_with_read_only_region`](crate::RdsSocket::send_with_read_only_region).
    pub async fn send_with_read_only_region(
        &self,
        payload: &[u8],
        to: SocketAddr,
        buffer: Buffer,
    ) -> Result<Region<'_>, Refused> {
        let socket = self.get_ref();
        let lend = |buffer| socket.send_with_read_only_region(payload, to, buffer);
        self.send_buffer(buffer, lend).await
    }

    /// See [`rds::RdsSocket::send_with_transfer`](crate::RdsSocket::send_with_transfer).
    pub async fn send_with_transfer(
        &self,
        payload: &[u8],
        to: SocketAddr,
        transfer: Transfer,
    ) -> Result<TransferId, Refused> {
        let socket = self.get_ref();
        let start =
            |buffer| socket.send_with_transfer(payload, to, Transfer { buffer, ..transfer });
        self.send_buffer(transfer.buffer, start).await
    }

    /// See [`rds::RdsSocket::recv_from`](crate::RdsSocket::recv_from).
    pub async fn recv_from(&self, payload: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        let receive = |socket: &crate::RdsSocket| socket.recv_from(payload);
        self.inner.async_io(RECEIVE, receive).await
    }

    /// Receives a notification if there is one, or else a datagram.
    pub async fn recv_event(&self, payload: &mut [u8]) -> io::Result<Event> {
        let receive = |socket: &crate::RdsSocket| socket.recv_event(payload);
        self.inner.async_io(RECEIVE, receive).await
    }

    /// See [`rds::RdsSocket::take_error`](crate::RdsSocket::take_error).
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.get_ref().take_error()
    }

    /// Runs [`rds::RdsSocket::cancel_sent_to`](crate::RdsSocket::cancel_sent_to), which may block,
    /// on another thread. Once begun, it goes on even if the future is dropped.
    pub async fn cancel_sent_to(&self, to: SocketAddr) -> io::Result<()> {
        let socket = self.get_ref().socket.try_clone()?;
        task::spawn_blocking(move || socket::cancel_sent_to(&socket, to)).await?
    }

    /// Drops the socket on another thread, and returns when it is closed. Once begun, it goes on
    /// even if the future is dropped.
    pub async fn close(self) -> io::Result<()> {
        let socket = self.inner.into_inner();
        Ok(task::spawn_blocking(move || drop(socket)).await?)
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
        let (mut turn, mut wakeup) = (pin!(turn), pin!(self.next_wakeup()));
        poll_fn(|context| {
            if turn.as_mut().poll(context).is_ready() {
                return Poll::Ready(Ok(()));
            }
            let woken = wakeup.as_mut().poll(context);
            woken.map_ok(|()| self.try_again.notify_waiters())
        })
        .await
    }

    /// Only a receive clears Tokio's note of an error, since it has just found that there is none.
    async fn next_wakeup(&self) -> io::Result<()> {
        if let Some(wakeups) = self.wakeups.get() {
            return wakeups.next().await;
        }
        let mut edge = self.inner.ready(SEND).await?;
        if edge.ready().is_error() || edge.ready().is_write_closed() {
            // Another sender may have been quicker, and one is enough.
            let _ = self.wakeups.set(Wakeups::new(self.get_ref().as_fd())?);
        } else {
            edge.clear_ready();
        }
        Ok(())
    }

    /// Repeats a send that gives its buffer back when it is refused.
    async fn send_buffer<T>(
        &self,
        mut buffer: Buffer,
        send: impl Fn(Buffer) -> Result<T, Refused>,
    ) -> Result<T, Refused> {
        loop {
            let turn = self.begin_send().await;
            let refused = match send(buffer) {
                Err(refused) => refused,
                sent => return sent,
            };
            buffer = refused.buffer;
            if let Err(error) = self.wait_out(refused.error, turn).await {
                return Err(Refused { error, buffer });
            }
        }
    }
}

/// UDP and TCP stand in: a pending error has the same effect on `epoll`, and a linger on `close`.
#[cfg(test)]
mod tests {
    use super::*;
    use std::{
        net::{TcpListener, TcpStream, UdpSocket},
        time::{Duration, Instant},
    };
    use tokio::time::timeout;

    const HANG: Duration = Duration::from_secs(30);

    /// The second socket hears only from itself, so what the first sends to it is refused.
    fn pair() -> (RdsSocket, UdpSocket) {
        let [near, far] = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        for socket in [&near, &far] {
            socket.connect(far.local_addr().unwrap()).unwrap();
        }
        let near = RdsSocket::register(crate::RdsSocket::new(near.into()));
        (near.unwrap(), far)
    }

    async fn provoke_error(socket: &RdsSocket) {
        socket.get_ref().send(&[]).unwrap();
        let seen = timeout(HANG, socket.inner.ready(Interest::ERROR)).await;
        seen.unwrap().unwrap().retain_ready();
    }

    /// Whether a sender that has just met congestion would try again, with no more news.
    async fn is_woken(socket: &RdsSocket) -> bool {
        let congestion = io::Error::from_raw_os_error(libc::ENOBUFS);
        let wait = socket.wait_out(congestion, socket.begin_send().await);
        let woken = timeout(Duration::from_millis(20), wait).await;
        woken.map(Result::unwrap).is_ok()
    }

    #[tokio::test]
    async fn an_error_ends_a_receive_that_waits() {
        let (socket, _far) = pair();
        let receive = async { socket.recv_from(&mut []).await.unwrap_err() };
        let receive_event = async { socket.recv_event(&mut []).await.unwrap_err() };
        let send = || async { socket.get_ref().send(&[]).unwrap() };
        let errors = timeout(HANG, async {
            let (first, _) = tokio::join!(biased; receive, send());
            let (second, _) = tokio::join!(biased; receive_event, send());
            [first.kind(), second.kind()]
        });
        assert_eq!(errors.await.unwrap(), [io::ErrorKind::ConnectionRefused; 2]);
        assert!(socket.take_error().unwrap().is_none());
    }

    #[tokio::test]
    async fn other_tasks_run_while_close_waits() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let socket = RdsSocket::register(crate::RdsSocket::new(stream.into())).unwrap();
        socket.get_ref().set_linger(Some(HANG)).unwrap();
        while socket.get_ref().send(&[0; 65536]).is_ok() {}
        // The linger ends once this has read everything.
        let read = async { io::copy(&mut listener.accept().unwrap().0, &mut io::sink()) };
        let start = Instant::now();
        let (closed, read) = tokio::join!(biased; socket.close(), read);
        assert!(closed.is_ok() && read.is_ok() && start.elapsed() < HANG);
    }

    #[tokio::test]
    async fn an_error_ends_one_send() {
        let (socket, far) = pair();
        provoke_error(&socket).await;
        let to = far.local_addr().unwrap();
        let error = socket.send_to(&[], to).await.unwrap_err();
        assert_eq!(error.kind(), io::ErrorKind::ConnectionRefused);
        socket.send_to(&[], to).await.unwrap();
    }

    #[tokio::test]
    async fn after_an_error_a_sender_still_sleeps_and_still_wakes() {
        let (socket, _far) = pair();
        provoke_error(&socket).await;
        assert!(socket.take_error().unwrap().is_some());
        // One wake-up is Tokio's, and one is the state in which `Wakeups` finds the socket.
        for _ in 0..2 {
            assert!(is_woken(&socket).await);
        }
        assert!(!is_woken(&socket).await);
        socket.get_ref().send(&[]).unwrap();
        assert!(is_woken(&socket).await);
    }
}
