// SPDX-License-Identifier: GPL-2.0

//! Receiving datagrams and notifications.

use crate::{
    abi::check,
    message::{as_uninit, Metadata},
    Datagram, Event, RdsSocket,
};
use libc::{c_int, MSG_DONTWAIT, MSG_PEEK};
use socket2::MaybeUninitSlice;
use std::{
    io::{self, ErrorKind, IoSliceMut},
    net::SocketAddr,
    os::fd::AsRawFd,
    sync::atomic::Ordering::SeqCst,
    time::Instant,
};

/// Memory to receive into. Only the kernel writes to it, and only initialized bytes.
pub(crate) type Room<'a, 'b> = &'a mut [MaybeUninitSlice<'b>];

impl RdsSocket {
    /// Receives a datagram, and discards what does not fit.
    ///
    /// A transfer that has failed is returned first, as an error that holds a
    /// [`FailedTransfer`](crate::FailedTransfer). Other notifications are skipped, and the buffer
    /// of a transfer that succeeded is dropped, so reads need [`recv_event`](Self::recv_event).
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// let (length, sender) = socket.recv_from(&mut payload)?;
    /// # Ok(()) }
    /// ```
    pub fn recv_from(&self, payload: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        // SAFETY: Only the kernel writes to it.
        self.next_datagram(&mut [unsafe { as_uninit(payload) }])
    }

    /// Like [`recv_from`](Self::recv_from), without the sender.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// let length = socket.recv(&mut payload)?;
    /// # Ok(()) }
    /// ```
    pub fn recv(&self, payload: &mut [u8]) -> io::Result<usize> {
        self.recv_from(payload).map(|(length, _)| length)
    }

    /// Like [`recv_from`](Self::recv_from), and spreads the datagram over several parts.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// use std::io::IoSliceMut;
    /// let (mut head, mut body) = ([0; 8], [0; 1024]);
    /// let mut parts = [IoSliceMut::new(&mut head), IoSliceMut::new(&mut body)];
    /// let (length, sender) = socket.recv_from_vectored(&mut parts)?;
    /// # Ok(()) }
    /// ```
    pub fn recv_from_vectored(
        &self,
        parts: &mut [IoSliceMut<'_>],
    ) -> io::Result<(usize, SocketAddr)> {
        // SAFETY: Only the kernel writes to them.
        let room = parts.iter_mut().map(|part| unsafe { as_uninit(part) });
        self.next_datagram(&mut Vec::from_iter(room))
    }

    /// Like [`recv_from_vectored`](Self::recv_from_vectored), without the sender.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let length = socket.recv_vectored(&mut [std::io::IoSliceMut::new(&mut [0; 8])])?;
    /// # Ok(()) }
    /// ```
    pub fn recv_vectored(&self, parts: &mut [IoSliceMut<'_>]) -> io::Result<usize> {
        self.recv_from_vectored(parts).map(|(length, _)| length)
    }

    /// Receives a notification if there is one, or else a datagram.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let mut payload = [0; 1024];
    /// if let rds::Event::Datagram(datagram) = socket.recv_event(&mut payload)? {
    ///     println!("{} offers {:?}", datagram.from, datagram.cookie);
    /// }
    /// # Ok(()) }
    /// ```
    pub fn recv_event(&self, payload: &mut [u8]) -> io::Result<Event> {
        // SAFETY: Only the kernel writes to it.
        self.next_event(&mut [unsafe { as_uninit(payload) }])
    }

    /// Copies the next datagram, and leaves it and all notifications for the next receive.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let mut header = [0; 8];
    /// let (length, sender) = socket.peek_from(&mut header)?;
    /// # Ok(()) }
    /// ```
    pub fn peek_from(&self, payload: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        // SAFETY: Only the kernel writes to it.
        self.peek_datagram(&mut [unsafe { as_uninit(payload) }])
    }

    /// Like [`peek_from`](Self::peek_from), without the sender.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let mut header = [0; 8];
    /// let length = socket.peek(&mut header)?;
    /// # Ok(()) }
    /// ```
    pub fn peek(&self, payload: &mut [u8]) -> io::Result<usize> {
        self.peek_from(payload).map(|(length, _)| length)
    }

    /// Like [`peek_from`](Self::peek_from), with only the sender.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// println!("{} is next", socket.peek_sender()?);
    /// # Ok(()) }
    /// ```
    pub fn peek_sender(&self) -> io::Result<SocketAddr> {
        self.peek_from(&mut []).map(|(_, sender)| sender)
    }

    pub(crate) fn next_datagram(&self, room: Room<'_, '_>) -> io::Result<(usize, SocketAddr)> {
        loop {
            let datagram = match self.shared.unread.pop() {
                Some(news) => news?.into_datagram()?,
                None => self.waiting(|flags| self.receive(room, flags))?.0,
            };
            if let Some(datagram) = datagram {
                return Ok((datagram.length, datagram.from));
            }
        }
    }

    pub(crate) fn peek_datagram(&self, room: Room<'_, '_>) -> io::Result<(usize, SocketAddr)> {
        loop {
            if let (Some(next), _) = self.waiting(|flags| self.receive(room, flags | MSG_PEEK))? {
                return Ok((next.length, next.from));
            }
        }
    }

    fn next_event(&self, room: Room<'_, '_>) -> io::Result<Event> {
        loop {
            if let Some(news) = self.shared.unread.pop() {
                return news;
            }
            if let (Some(datagram), _) = self.waiting(|flags| self.receive(room, flags))? {
                return Ok(Event::Datagram(datagram));
            }
        }
    }

    /// One `recvmsg`. Returns its datagram, and whether it has dispatched a notification.
    #[inline]
    pub(crate) fn receive(
        &self,
        room: Room<'_, '_>,
        flags: c_int,
    ) -> io::Result<(Option<Datagram>, bool)> {
        let mut metadata = Metadata::new();
        let mut header = metadata.header(room, self.shared.has_zero_copy.load(SeqCst));
        // SAFETY: The header points to `metadata` and `room`, with their sizes.
        let length = check(unsafe { libc::recvmsg(self.as_raw_fd(), &mut header, flags) })?;
        let mut has_notified = false;
        let datagram = metadata.parse(&header, length as usize, |notification| {
            has_notified = true;
            self.dispatch(notification);
        });
        // What is not an RDS socket could return so for ever.
        if datagram.is_none() && !has_notified {
            let message = "the socket gave neither a datagram nor a notification";
            return Err(io::Error::new(ErrorKind::InvalidData, message));
        }
        Ok((datagram, has_notified))
    }

    /// Makes a receive wait as the socket is set to. It passes `call` the flags to add.
    ///
    /// The completion of a zero-copy send ends a `poll`, but not a `recvmsg` that waits.
    pub(crate) fn waiting<T>(&self, mut call: impl FnMut(c_int) -> io::Result<T>) -> io::Result<T> {
        if !self.shared.has_zero_copy.load(SeqCst) {
            return call(0);
        }
        let began = Instant::now();
        loop {
            match call(MSG_DONTWAIT) {
                Err(error) if error.kind() == ErrorKind::WouldBlock && self.blocks()? => {
                    self.poll_input(began)?
                }
                result => return result,
            }
        }
    }

    fn blocks(&self) -> io::Result<bool> {
        // SAFETY: This command takes no argument.
        let flags = check(unsafe { libc::fcntl(self.as_raw_fd(), libc::F_GETFL) })?;
        Ok(flags & libc::O_NONBLOCK == 0)
    }

    fn poll_input(&self, began: Instant) -> io::Result<()> {
        let milliseconds = match self.read_timeout()? {
            None => -1,
            Some(limit) => {
                let left = limit.checked_sub(began.elapsed());
                let left = left.ok_or(io::Error::from_raw_os_error(libc::ETIMEDOUT))?;
                c_int::try_from(left.as_millis() + 1).unwrap_or(c_int::MAX)
            }
        };
        let mut input = libc::pollfd {
            fd: self.as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: The kernel is given one `pollfd`.
        match check(unsafe { libc::poll(&mut input, 1, milliseconds) }) {
            // Unlike `recvmsg`, the kernel never restarts it after a signal.
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(()),
            result => result.map(drop),
        }
    }
}
