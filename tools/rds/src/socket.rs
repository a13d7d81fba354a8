// SPDX-License-Identifier: GPL-2.0

//! The socket and its options.

use crate::{
    abi::{self, check, Plain},
    address,
    message::{self, Received},
    rdma::InFlight,
    Event,
};
use libc::c_int;
use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd},
    time::Duration,
};

/// A bound RDS socket. Dropping it cancels every datagram that is not yet acknowledged.
#[derive(Debug)]
pub struct RdsSocket {
    fd: OwnedFd,
    pub(crate) in_flight: InFlight,
}

pub(crate) fn open() -> io::Result<OwnedFd> {
    let kind = libc::SOCK_SEQPACKET | libc::SOCK_CLOEXEC;
    // SAFETY: The call takes no pointer.
    let fd = check(unsafe { libc::socket(libc::AF_RDS, kind, 0) })?;
    // SAFETY: The descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

/// Whether a send failed because the destination port is congested (`ENOBUFS`).
pub fn is_congestion(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENOBUFS)
}

/// Only for options whose value holds no pointer.
pub(crate) fn set_option(
    socket: BorrowedFd<'_>,
    level: c_int,
    option: c_int,
    value: &[u8],
) -> io::Result<()> {
    let (data, size) = (value.as_ptr().cast(), value.len() as _);
    // SAFETY: The kernel reads only `value`.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, data, size) }).map(drop)
}

impl RdsSocket {
    /// Binds to the address of an RDMA device, or to loopback. Port 0 picks a free port.
    ///
    /// Fails with `AddrNotAvailable` if no RDMA device serves the address.
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        let fd = open()?;
        address::try_each(address, |address| {
            let name = address.as_bytes();
            // SAFETY: The kernel reads only `name`.
            check(unsafe { libc::bind(fd.as_raw_fd(), name.as_ptr().cast(), name.len() as _) })
        })?;
        let in_flight = InFlight::default();
        Ok(Self { fd, in_flight })
    }

    /// Sets the destination of [`send`](Self::send). Unlike UDP, RDS still receives from anyone.
    pub fn connect(&self, peer: impl ToSocketAddrs) -> io::Result<()> {
        address::try_each(peer, |address| {
            let name = address.as_bytes();
            // SAFETY: The kernel reads only `name`.
            check(unsafe { libc::connect(self.as_raw_fd(), name.as_ptr().cast(), name.len() as _) })
        })
        .map(drop)
    }

    /// The address and port that it is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        let mut name = address::Incoming::new();
        let mut size = address::Incoming::SIZE;
        // SAFETY: The kernel writes at most `size` bytes.
        check(unsafe { libc::getsockname(self.as_raw_fd(), (&raw mut name).cast(), &mut size) })?;
        Ok(name.get().ok_or(io::ErrorKind::InvalidData)?)
    }

    /// What was given to [`connect`](Self::connect), or else `NotConnected`.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        let mut name = address::Incoming::new();
        let mut size = address::Incoming::SIZE;
        // SAFETY: The kernel writes at most `size` bytes.
        check(unsafe { libc::getpeername(self.as_raw_fd(), (&raw mut name).cast(), &mut size) })?;
        Ok(name.get().ok_or(io::ErrorKind::InvalidData)?)
    }

    /// Queues a whole datagram. An unreachable peer or an unbound port is not reported.
    ///
    /// A non-blocking socket fails with `WouldBlock` if its send buffer is full, and with an error
    /// that [`is_congestion`] if the destination is. Port 0 answers with an empty datagram.
    pub fn send_to(&self, payload: &[u8], to: impl ToSocketAddrs) -> io::Result<usize> {
        let to = address::first(to)?;
        let (fd, name) = (self.as_raw_fd(), to.as_bytes());
        let (data, size) = (payload.as_ptr().cast(), payload.len());
        // SAFETY: The kernel reads only `payload` and `name`.
        let sent =
            unsafe { libc::sendto(fd, data, size, 0, name.as_ptr().cast(), name.len() as _) };
        Ok(check(sent)? as usize)
    }

    /// Like [`send_to`](Self::send_to), to the address given to [`connect`](Self::connect).
    pub fn send(&self, payload: &[u8]) -> io::Result<usize> {
        // SAFETY: The kernel reads only `payload`.
        let sent =
            unsafe { libc::send(self.as_raw_fd(), payload.as_ptr().cast(), payload.len(), 0) };
        Ok(check(sent)? as usize)
    }

    /// Like [`recv_from`](Self::recv_from), without the sender.
    pub fn recv(&self, payload: &mut [u8]) -> io::Result<usize> {
        self.recv_from(payload).map(|(length, _)| length)
    }

    /// Receives a datagram, and discards what does not fit and any notification before it.
    pub fn recv_from(&self, payload: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        loop {
            if let Event::Datagram(datagram) = self.recv_event(payload)? {
                return Ok((datagram.length, datagram.from));
            }
        }
    }

    /// Receives a notification if there is one, or else a datagram.
    pub fn recv_event(&self, payload: &mut [u8]) -> io::Result<Event> {
        Ok(match message::receive(self.as_fd(), payload)? {
            Received::Datagram(datagram) => Event::Datagram(datagram),
            Received::Status(status) => Event::Completion(self.in_flight.complete(status)?),
            Received::Uncongested(ports) => Event::Uncongested(ports),
        })
    }

    /// Drops this socket's queued and unacknowledged datagrams to one destination.
    pub fn cancel_sent_to(&self, to: SocketAddr) -> io::Result<()> {
        let to = address::Outgoing::new(to);
        self.set_option(abi::SOL_RDS, abi::CANCEL_SENT_TO, to.as_bytes())
    }

    /// Sets the type of service, once and before the first send. Each has its own connection.
    pub fn set_tos(&self, tos: u8) -> io::Result<()> {
        // SAFETY: This request reads one byte.
        check(unsafe { libc::ioctl(self.as_raw_fd(), abi::SIOCRDSSETTOS, &tos) }).map(drop)
    }

    /// The type of service.
    pub fn tos(&self) -> io::Result<u8> {
        let mut tos = 0u8;
        // SAFETY: This request writes one byte.
        check(unsafe { libc::ioctl(self.as_raw_fd(), abi::SIOCRDSGETTOS, &raw mut tos) })?;
        Ok(tos)
    }

    /// Makes dropping the socket wait this long, in whole seconds, for its datagrams to be
    /// acknowledged. The C module ignores it.
    pub fn set_linger(&self, linger: Option<Duration>) -> io::Result<()> {
        let seconds = linger.map_or(0, |time| time.as_millis().div_ceil(1000));
        let value = libc::linger {
            l_onoff: linger.is_some().into(),
            l_linger: seconds.try_into().unwrap_or(c_int::MAX),
        };
        self.set_option(libc::SOL_SOCKET, libc::SO_LINGER, value.as_bytes())
    }

    /// Makes calls fail where they would wait.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        let value = c_int::from(nonblocking);
        // SAFETY: This request reads one `int`.
        check(unsafe { libc::ioctl(self.as_raw_fd(), libc::FIONBIO, &value) }).map(drop)
    }

    /// Asks for an [`Event::Uncongested`] after a send has failed with `ENOBUFS`.
    pub fn set_congestion_monitor(&self, on: bool) -> io::Result<()> {
        self.set_option(abi::SOL_RDS, abi::CONG_MONITOR, c_int::from(on).as_bytes())
    }

    /// Limits the unacknowledged bytes. The kernel caps it at `net.core.wmem_max`.
    pub fn set_send_buffer_size(&self, bytes: usize) -> io::Result<()> {
        self.set_size(libc::SO_SNDBUF, bytes)
    }

    /// Sets how many unread bytes congest the port. The kernel caps it at `net.core.rmem_max`.
    pub fn set_recv_buffer_size(&self, bytes: usize) -> io::Result<()> {
        self.set_size(libc::SO_RCVBUF, bytes)
    }

    /// Makes a receive fail with `TimedOut` after this long.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_timeout(libc::SO_RCVTIMEO, timeout)
    }

    /// Limits the wait for send space. The wait for a congested port has no limit.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.set_timeout(libc::SO_SNDTIMEO, timeout)
    }

    fn set_size(&self, option: c_int, bytes: usize) -> io::Result<()> {
        let bytes = c_int::try_from(bytes).unwrap_or(c_int::MAX);
        self.set_option(libc::SOL_SOCKET, option, bytes.as_bytes())
    }

    fn set_timeout(&self, option: c_int, timeout: Option<Duration>) -> io::Result<()> {
        // To the kernel, zero means for ever.
        let timeout = timeout.map_or(Duration::ZERO, |time| time.max(Duration::from_micros(1)));
        let value = libc::timeval {
            tv_sec: timeout.as_secs().try_into().unwrap_or(libc::time_t::MAX),
            tv_usec: timeout.subsec_micros() as _,
        };
        self.set_option(libc::SOL_SOCKET, option, value.as_bytes())
    }

    pub(crate) fn set_option(&self, level: c_int, option: c_int, value: &[u8]) -> io::Result<()> {
        set_option(self.as_fd(), level, option, value)
    }
}

impl AsFd for RdsSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.fd.as_fd()
    }
}

impl AsRawFd for RdsSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.fd.as_raw_fd()
    }
}
