// SPDX-License-Identifier: GPL-2.0

//! Sending datagrams, with a copy or without.

use crate::{
    abi, address,
    in_flight::{Key, Waiter},
    message, options, Buffers, RdsSocket, Refused, TransferId,
};
use socket2::Socket;
use std::{
    io::{self, IoSlice},
    net::{SocketAddr, ToSocketAddrs},
    ptr,
    sync::atomic::Ordering::SeqCst,
};

pub(crate) fn cancel_sent_to(socket: &Socket, to: SocketAddr) -> io::Result<()> {
    options::set(socket, abi::CANCEL_SENT_TO, address::as_bytes(&to.into()))
}

impl RdsSocket {
    /// Queues a whole datagram. An unreachable peer or an unbound port is not reported.
    ///
    /// A non-blocking socket fails with `WouldBlock` if its send buffer is full, and with an error
    /// that [`is_congestion`](crate::is_congestion) if the destination is. Port 0 answers with an
    /// empty datagram.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.send_to(b"hello", "192.0.2.2:4000")?;
    /// # Ok(()) }
    /// ```
    pub fn send_to<A: ToSocketAddrs>(&self, payload: &[u8], to: A) -> io::Result<usize> {
        self.socket.send_to(payload, &address::first(to)?)
    }

    /// Like [`send_to`](Self::send_to), to the address given to [`connect`](Self::connect).
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.connect("192.0.2.2:4000")?;
    /// socket.send(b"hello")?;
    /// # Ok(()) }
    /// ```
    pub fn send(&self, payload: &[u8]) -> io::Result<usize> {
        self.socket.send(payload)
    }

    /// Like [`send_to`](Self::send_to), with one datagram that is made of several parts.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr) -> std::io::Result<()> {
    /// use std::io::IoSlice;
    /// socket.send_to_vectored(&[IoSlice::new(b"head"), IoSlice::new(b"body")], peer)?;
    /// # Ok(()) }
    /// ```
    pub fn send_to_vectored<A: ToSocketAddrs>(
        &self,
        parts: &[IoSlice<'_>],
        to: A,
    ) -> io::Result<usize> {
        self.socket.send_to_vectored(parts, &address::first(to)?)
    }

    /// Like [`send`](Self::send), with one datagram that is made of several parts.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// use std::io::IoSlice;
    /// socket.send_vectored(&[IoSlice::new(b"head"), IoSlice::new(b"body")])?;
    /// # Ok(()) }
    /// ```
    pub fn send_vectored(&self, parts: &[IoSlice<'_>]) -> io::Result<usize> {
        self.socket.send_vectored(parts)
    }

    /// Allows [`send_zero_copy`](Self::send_zero_copy). Call it before another thread receives: the
    /// completion of such a send does not end a receive that was waiting by then.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.enable_zero_copy()?;
    /// # Ok(()) }
    /// ```
    pub fn enable_zero_copy(&self) -> io::Result<()> {
        if !self.shared.has_zero_copy.load(SeqCst) {
            let on = 1i32.to_ne_bytes();
            // SAFETY: There is no address in the value.
            unsafe { options::set_raw(&self.socket, libc::SOL_SOCKET, libc::SO_ZEROCOPY, &on) }?;
            self.shared.has_zero_copy.store(true, SeqCst);
        }
        Ok(())
    }

    /// Queues a datagram that is sent from the pages of `payload` (`MSG_ZEROCOPY`).
    ///
    /// The socket holds the memory until [`recv_event`](Self::recv_event) returns it. That
    /// completion is always `Ok`, even if the datagram was cancelled. A socket on a loopback
    /// address fails with `EOPNOTSUPP`, as does one on the C module's RDMA.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, buffer: rds::Buffer)
    /// # -> std::io::Result<()> {
    /// socket.enable_zero_copy()?;
    /// let id = socket.send_zero_copy(buffer, peer)?;
    /// if let rds::Event::Completion(sent) = socket.recv_event(&mut [])? {
    ///     socket.send_zero_copy(sent.buffer.slice(0..100), peer)?;
    /// }
    /// # Ok(()) }
    /// ```
    pub fn send_zero_copy<B: Buffers>(
        &self,
        payload: B,
        to: SocketAddr,
    ) -> Result<TransferId, Refused<B>> {
        self.start_zero_copy(payload, to, None)
    }

    pub(crate) fn start_zero_copy<B: Buffers>(
        &self,
        payload: B,
        to: SocketAddr,
        waiter: Option<Waiter>,
    ) -> Result<TransferId, Refused<B>> {
        let send = |token, vectors: &[abi::Iovec]| {
            if !self.shared.has_zero_copy.load(SeqCst) {
                let message = "a zero-copy send needs enable_zero_copy first";
                return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
            }
            // The buffers can be the program's again before the call returns, so no slice is made.
            let parts = vectors.iter().map(|vector| libc::iovec {
                iov_base: ptr::with_exposed_provenance_mut(vector.addr as usize),
                iov_len: vector.bytes as usize,
            });
            let parts = Vec::from_iter(parts);
            let cookie = (abi::CMSG_ZCOPY_COOKIE, token as u32);
            // SAFETY: The table holds the payload for as long as the kernel reads it.
            unsafe { message::send_parts(&self.socket, &parts, to, cookie, libc::MSG_ZEROCOPY) }
        };
        let key_of = |token| Key::ZeroCopy(token as u32);
        self.shared.in_flight.start(key_of, payload, waiter, send)
    }

    /// Drops this socket's queued and unacknowledged datagrams to one destination.
    ///
    /// Each transfer among them still has its [`Completion`](crate::Completion), which returns the
    /// buffer. The call blocks for those that are under way, and after a second resets the link to
    /// end them.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr) -> std::io::Result<()> {
    /// socket.cancel_sent_to(peer)?;
    /// # Ok(()) }
    /// ```
    pub fn cancel_sent_to(&self, to: SocketAddr) -> io::Result<()> {
        cancel_sent_to(&self.socket, to)
    }
}
