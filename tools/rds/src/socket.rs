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
    net::SocketAddr,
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

impl RdsSocket {
    /// Binds to the address of an RDMA device, or to loopback. Port 0 picks a free port.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let fd = open()?;
        let address = address::Outgoing::new(address);
        let name = address.as_bytes();
        // SAFETY: The kernel reads only `name`.
        check(unsafe { libc::bind(fd.as_raw_fd(), name.as_ptr().cast(), name.len() as _) })?;
        let in_flight = InFlight::default();
        Ok(Self { fd, in_flight })
    }

    /// The address and port that it is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        let mut name = address::Incoming::new();
        let mut size = address::Incoming::SIZE;
        // SAFETY: The kernel writes at most `size` bytes.
        check(unsafe { libc::getsockname(self.as_raw_fd(), (&raw mut name).cast(), &mut size) })?;
        Ok(name.get().ok_or(io::ErrorKind::InvalidData)?)
    }

    /// Queues a whole datagram. An unreachable peer or an unbound port is not reported.
    ///
    /// A non-blocking socket fails with `WouldBlock` if its send buffer is full, and with
    /// `ENOBUFS` if the destination is congested. Port 0 answers with an empty datagram.
    pub fn send_to(&self, payload: &[u8], to: SocketAddr) -> io::Result<usize> {
        let to = address::Outgoing::new(to);
        let (fd, name) = (self.as_raw_fd(), to.as_bytes());
        let (data, size) = (payload.as_ptr().cast(), payload.len());
        // SAFETY: The kernel reads only `payload` and `name`.
        let sent =
            unsafe { libc::sendto(fd, data, size, 0, name.as_ptr().cast(), name.len() as _) };
        Ok(check(sent)? as usize)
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

    /// Only for options whose value holds no address.
    pub(crate) fn set_option(&self, level: c_int, option: c_int, value: &[u8]) -> io::Result<()> {
        let (data, size) = (value.as_ptr().cast(), value.len() as _);
        // SAFETY: The kernel reads only `value`.
        check(unsafe { libc::setsockopt(self.as_raw_fd(), level, option, data, size) }).map(drop)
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
