// SPDX-License-Identifier: GPL-2.0

//! The socket and its options.

use crate::{
    abi::{self, check},
    address,
    message::{self, Received},
    rdma::InFlight,
    Event,
};
use libc::c_int;
use socket2::Socket;
use std::{
    io,
    net::{SocketAddr, ToSocketAddrs},
    os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd},
    sync::atomic::AtomicBool,
    time::Duration,
};

/// socket2 truncates a value to an `int`, which would turn a huge one into a small one.
const MAX_OPTION: usize = c_int::MAX as usize;

/// A bound RDS socket.
///
/// # Dropping it
///
/// The datagrams that it has queued are still delivered, in the background, within the limits
/// `net.rds.orphan_timeout_ms` and `net.rds.max_orphan_bytes`. The C module discards them.
///
/// The drop blocks until the socket's RDMA transfers have ended, even if the socket is
/// non-blocking. It gives up on a peer that makes no progress for `net.rds.peer_timeout_ms`. No one
/// learns the results of those transfers. [`set_linger`](Self::set_linger) changes both rules.
#[derive(Debug)]
pub struct RdsSocket {
    /// It comes first, so that it is closed before the buffers of its transfers are unmapped.
    pub(crate) socket: Socket,
    pub(crate) in_flight: InFlight,
    /// The module is known to honour `RDS_RDMA_READ_ONLY`.
    pub(crate) has_read_only_regions: AtomicBool,
}

/// What carries a socket's datagrams to other nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// InfiniBand, RoCE or iWARP.
    Rdma = 0,
    /// TCP, which has no RDMA operations and no types of service.
    Tcp = 2,
    /// Nothing, since its address is a loopback one.
    Loopback = 3,
}

pub(crate) fn open() -> io::Result<Socket> {
    Socket::new(libc::AF_RDS.into(), libc::SOCK_SEQPACKET.into(), None)
}

/// Whether a send failed because the destination port is congested (`ENOBUFS`).
pub fn is_congestion(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::ENOBUFS)
}

/// Sets an option at `SOL_RDS`. The value must hold no pointer.
pub(crate) fn set_option(socket: &Socket, option: c_int, value: &[u8]) -> io::Result<()> {
    // SAFETY: There is no address in `value`.
    unsafe { set_raw_option(socket, option, value) }
}

/// Sets an option at `SOL_RDS`.
///
/// # Safety
///
/// The addresses in `value` must be valid for what the kernel does with this `option`.
pub(crate) unsafe fn set_raw_option(
    socket: &Socket,
    option: c_int,
    value: &[u8],
) -> io::Result<()> {
    let (data, size) = (value.as_ptr().cast(), value.len() as _);
    // SAFETY: The kernel reads `value`, and the caller answers for what that points to.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), abi::SOL_RDS, option, data, size) })
        .map(drop)
}

pub(crate) fn cancel_sent_to(socket: &Socket, to: SocketAddr) -> io::Result<()> {
    set_option(socket, abi::CANCEL_SENT_TO, address::as_bytes(&to.into()))
}

/// To the kernel, a timeout below one microsecond is zero, which means none.
fn nonzero(timeout: Duration) -> Duration {
    timeout.max(Duration::from_micros(1))
}

/// Rounds up, since a linger time of zero would discard the queue.
fn whole_seconds(time: Duration) -> Duration {
    let seconds = time.as_nanos().div_ceil(1_000_000_000);
    Duration::from_secs(seconds.min(MAX_OPTION as u128) as u64)
}

impl RdsSocket {
    pub(crate) fn new(socket: Socket) -> Self {
        Self {
            socket,
            in_flight: InFlight::default(),
            has_read_only_regions: AtomicBool::new(false),
        }
    }

    /// Binds to a local address. Port 0 picks a free port.
    ///
    /// It uses RDMA if a device serves the address, and else TCP. Fails with `AddrNotAvailable` if
    /// TCP is needed and has not been turned on.
    pub fn bind(address: impl ToSocketAddrs) -> io::Result<Self> {
        let socket = open()?;
        address::try_each(address, |address| socket.bind(address))?;
        Ok(Self::new(socket))
    }

    /// Like [`bind`](Self::bind), with this `transport` or not at all (`ENOPROTOOPT`).
    ///
    /// If TCP is off, a process that has `CAP_NET_ADMIN` turns it on by this, for the whole machine.
    pub fn bind_with(address: impl ToSocketAddrs, transport: Transport) -> io::Result<Self> {
        let socket = open()?;
        set_option(&socket, abi::TRANSPORT, &(transport as c_int).to_ne_bytes())?;
        address::try_each(address, |address| socket.bind(address))?;
        Ok(Self::new(socket))
    }

    /// The transport that it is bound with.
    pub fn transport(&self) -> io::Result<Transport> {
        let (mut number, mut len): (c_int, _) = (-1, size_of::<c_int>() as libc::socklen_t);
        let (fd, value) = (self.as_raw_fd(), (&raw mut number).cast());
        // SAFETY: The kernel writes at most `len` bytes.
        check(unsafe { libc::getsockopt(fd, abi::SOL_RDS, abi::TRANSPORT, value, &mut len) })?;
        let mut known = [Transport::Rdma, Transport::Tcp, Transport::Loopback].into_iter();
        known
            .find(|&each| each as c_int == number)
            .ok_or(io::ErrorKind::Unsupported.into())
    }

    /// Sets the destination of [`send`](Self::send). Unlike UDP, RDS still receives from anyone.
    pub fn connect(&self, peer: impl ToSocketAddrs) -> io::Result<()> {
        address::try_each(peer, |address| self.socket.connect(address))
    }

    /// The address and port that it is bound to.
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        address::from_kernel(&self.socket.local_addr()?)
    }

    /// What was given to [`connect`](Self::connect), or else `NotConnected`.
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        address::from_kernel(&self.socket.peer_addr()?)
    }

    /// Queues a whole datagram. An unreachable peer or an unbound port is not reported.
    ///
    /// A non-blocking socket fails with `WouldBlock` if its send buffer is full, and with an error
    /// that [`is_congestion`] if the destination is. Port 0 answers with an empty datagram.
    pub fn send_to(&self, payload: &[u8], to: impl ToSocketAddrs) -> io::Result<usize> {
        self.socket.send_to(payload, &address::first(to)?)
    }

    /// Like [`send_to`](Self::send_to), to the address given to [`connect`](Self::connect).
    pub fn send(&self, payload: &[u8]) -> io::Result<usize> {
        self.socket.send(payload)
    }

    /// Like [`recv_from`](Self::recv_from), without the sender.
    pub fn recv(&self, payload: &mut [u8]) -> io::Result<usize> {
        self.recv_from(payload).map(|(length, _)| length)
    }

    /// Receives a datagram, and discards what does not fit.
    ///
    /// A transfer that has failed is returned first, as an error that holds a
    /// [`FailedTransfer`](crate::FailedTransfer). Other notifications are skipped, and the buffer of
    /// a transfer that succeeded is dropped, so reads need [`recv_event`](Self::recv_event).
    pub fn recv_from(&self, payload: &mut [u8]) -> io::Result<(usize, SocketAddr)> {
        loop {
            if let Some(datagram) = self.recv_event(payload)?.into_datagram()? {
                return Ok((datagram.length, datagram.from));
            }
        }
    }

    /// Receives a notification if there is one, or else a datagram.
    pub fn recv_event(&self, payload: &mut [u8]) -> io::Result<Event> {
        Ok(match message::receive(&self.socket, payload)? {
            Received::Datagram(datagram) => Event::Datagram(datagram),
            Received::Status(status) => Event::Completion(self.in_flight.complete(status)?),
            Received::Uncongested(ports) => Event::Uncongested(ports),
        })
    }

    /// Returns the socket's pending error (`SO_ERROR`), and clears it. Otherwise the next send or
    /// receive fails with it, once, and moves no datagram.
    ///
    /// rds_rust sets it when an RDMA operation fails and no status tells of that: to `EREMOTEIO`,
    /// `ECONNABORTED` or `EIO`. This crate's transfers always have a status, so it comes from what
    /// other code does with the descriptor.
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.socket.take_error()
    }

    /// Drops this socket's queued and unacknowledged datagrams to one destination.
    ///
    /// Each transfer among them still has its [`Completion`](crate::Completion), which returns the
    /// buffer. The call blocks for those that are under way, and after a second resets the link to
    /// end them.
    pub fn cancel_sent_to(&self, to: SocketAddr) -> io::Result<()> {
        cancel_sent_to(&self.socket, to)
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

    /// Chooses what dropping the socket does with its queue. The C module ignores it.
    ///
    /// - With `None`, the default, the datagrams are delivered in the background.
    /// - With zero, they are discarded and the transfers are ended, as by
    ///   [`cancel_sent_to`](Self::cancel_sent_to).
    /// - With any other time, which is rounded up to seconds, the drop first waits that long for
    ///   them to be acknowledged. What is left is delivered in the background.
    pub fn set_linger(&self, linger: Option<Duration>) -> io::Result<()> {
        self.socket.set_linger(linger.map(whole_seconds))
    }

    /// Makes calls fail where they would wait.
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket.set_nonblocking(nonblocking)
    }

    /// Asks for an [`Event::Uncongested`] after a send has failed with `ENOBUFS`.
    pub fn set_congestion_monitor(&self, on: bool) -> io::Result<()> {
        set_option(
            &self.socket,
            abi::CONG_MONITOR,
            &c_int::from(on).to_ne_bytes(),
        )
    }

    /// Limits the unacknowledged bytes. The kernel caps it at `net.core.wmem_max`.
    pub fn set_send_buffer_size(&self, bytes: usize) -> io::Result<()> {
        self.socket.set_send_buffer_size(bytes.min(MAX_OPTION))
    }

    /// Sets how many unread bytes congest the port. The kernel caps it at `net.core.rmem_max`.
    pub fn set_recv_buffer_size(&self, bytes: usize) -> io::Result<()> {
        self.socket.set_recv_buffer_size(bytes.min(MAX_OPTION))
    }

    /// Makes a receive fail with `TimedOut` after this long.
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.socket.set_read_timeout(timeout.map(nonzero))
    }

    /// Limits the wait for send space. The wait for a congested port has no limit.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.socket.set_write_timeout(timeout.map(nonzero))
    }
}

impl AsFd for RdsSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl AsRawFd for RdsSocket {
    fn as_raw_fd(&self) -> RawFd {
        self.socket.as_raw_fd()
    }
}

#[test]
fn only_a_linger_time_of_zero_is_zero() {
    let seconds = [0, 1, 1_000_000_000, 1_000_000_001, u64::MAX]
        .map(|nanoseconds| whole_seconds(Duration::from_nanos(nanoseconds)).as_secs());
    assert_eq!(seconds, [0, 1, 1, 2, MAX_OPTION as u64]);
}
