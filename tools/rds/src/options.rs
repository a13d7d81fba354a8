// SPDX-License-Identifier: GPL-2.0

//! The socket's options.

use crate::{
    abi::{self, check},
    RdsSocket,
};
use libc::c_int;
use socket2::Socket;
use std::{io, os::fd::AsRawFd, time::Duration};

/// socket2 truncates a value to an `int`, which would turn a huge one into a small one.
const MAX_OPTION: usize = c_int::MAX as usize;

/// Sets an option at `SOL_RDS`. The value must hold no pointer.
pub(crate) fn set(socket: &Socket, option: c_int, value: &[u8]) -> io::Result<()> {
    // SAFETY: There is no address in `value`.
    unsafe { set_raw(socket, abi::SOL_RDS, option, value) }
}

/// Sets an option at any level.
///
/// # Safety
///
/// The addresses in `value` must be valid for what the kernel does with this `option`.
pub(crate) unsafe fn set_raw(
    socket: &Socket,
    level: c_int,
    option: c_int,
    value: &[u8],
) -> io::Result<()> {
    let (data, size) = (value.as_ptr().cast(), value.len() as _);
    // SAFETY: The kernel reads `value`, and the caller answers for what that points to.
    check(unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, data, size) }).map(drop)
}

/// Reads an `int` at `SOL_RDS`.
pub(crate) fn get(socket: &Socket, option: c_int) -> io::Result<c_int> {
    let (mut number, mut len): (c_int, _) = (-1, size_of::<c_int>() as libc::socklen_t);
    let (fd, value) = (socket.as_raw_fd(), (&raw mut number).cast());
    // SAFETY: The kernel writes at most `len` bytes.
    check(unsafe { libc::getsockopt(fd, abi::SOL_RDS, option, value, &mut len) })?;
    Ok(number)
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
    /// Returns the socket's pending error (`SO_ERROR`), and clears it. Otherwise the next send or
    /// receive fails with it, once, and moves no datagram.
    ///
    /// rds_rust sets it when an RDMA operation fails and no status tells of that: to `EREMOTEIO`,
    /// `ECONNABORTED` or `EIO`. This crate's transfers always have a status, so it comes from what
    /// other code does with the descriptor.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// if let Some(error) = socket.take_error()? {
    ///     eprintln!("{error}");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        match self.shared.unread.take_error() {
            None => self.socket.take_error(),
            kept => Ok(kept),
        }
    }

    /// Sets the type of service, once and before the first send. Each has its own connection.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.set_tos(4)?;
    /// # Ok(()) }
    /// ```
    pub fn set_tos(&self, tos: u8) -> io::Result<()> {
        // SAFETY: This request reads one byte.
        check(unsafe { libc::ioctl(self.as_raw_fd(), abi::SIOCRDSSETTOS, &tos) }).map(drop)
    }

    /// The type of service.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// println!("type of service {}", socket.tos()?);
    /// # Ok(()) }
    /// ```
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
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.set_linger(Some(std::time::Duration::ZERO))?;
    /// # Ok(()) }
    /// ```
    pub fn set_linger(&self, linger: Option<Duration>) -> io::Result<()> {
        self.socket.set_linger(linger.map(whole_seconds))
    }

    /// What [`set_linger`](Self::set_linger) has set.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let waits = socket.linger()?.is_some_and(|time| !time.is_zero());
    /// # Ok(()) }
    /// ```
    pub fn linger(&self) -> io::Result<Option<Duration>> {
        self.socket.linger()
    }

    /// Makes calls fail where they would wait.
    ///
    /// Once `poll` has called the socket readable, receive until `WouldBlock`. The socket may hold
    /// notifications that the kernel no longer has.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.set_nonblocking(true)?;
    /// # Ok(()) }
    /// ```
    pub fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket.set_nonblocking(nonblocking)
    }

    /// Asks for an [`Event::Uncongested`](crate::Event) after a send has failed with `ENOBUFS`.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.set_congestion_monitor(true)?;
    /// # Ok(()) }
    /// ```
    pub fn set_congestion_monitor(&self, on: bool) -> io::Result<()> {
        let value = c_int::from(on).to_ne_bytes();
        set(&self.socket, abi::CONG_MONITOR, &value)
    }

    /// Limits the unacknowledged bytes, and so the size of a datagram. The kernel caps it at
    /// `net.core.wmem_max`.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.set_send_buffer_size(1 << 20)?;
    /// # Ok(()) }
    /// ```
    pub fn set_send_buffer_size(&self, bytes: usize) -> io::Result<()> {
        self.socket.set_send_buffer_size(bytes.min(MAX_OPTION))
    }

    /// That limit. It is half of `SO_SNDBUF`, since the kernel doubles what it is given.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let largest_datagram = socket.send_buffer_size()?.min(1 << 20);
    /// # Ok(()) }
    /// ```
    pub fn send_buffer_size(&self) -> io::Result<usize> {
        Ok(self.socket.send_buffer_size()? / 2)
    }

    /// Sets how many unread bytes congest the port. The kernel caps it at `net.core.rmem_max`.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.set_recv_buffer_size(1 << 20)?;
    /// # Ok(()) }
    /// ```
    pub fn set_recv_buffer_size(&self, bytes: usize) -> io::Result<()> {
        self.socket.set_recv_buffer_size(bytes.min(MAX_OPTION))
    }

    /// That limit. It is half of `SO_RCVBUF`, since the kernel doubles what it is given.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// println!("congested past {} bytes", socket.recv_buffer_size()?);
    /// # Ok(()) }
    /// ```
    pub fn recv_buffer_size(&self) -> io::Result<usize> {
        Ok(self.socket.recv_buffer_size()? / 2)
    }

    /// Makes a receive fail with `TimedOut` after this long.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.set_read_timeout(Some(std::time::Duration::from_secs(10)))?;
    /// # Ok(()) }
    /// ```
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.socket.set_read_timeout(timeout.map(nonzero))
    }

    /// That time, as the kernel has rounded it.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let may_wait_for_ever = socket.read_timeout()?.is_none();
    /// # Ok(()) }
    /// ```
    pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
        self.socket.read_timeout()
    }

    /// Limits the wait for send space. The wait for a congested port has no limit.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// socket.set_write_timeout(Some(std::time::Duration::from_secs(10)))?;
    /// # Ok(()) }
    /// ```
    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.socket.set_write_timeout(timeout.map(nonzero))
    }

    /// That time, as the kernel has rounded it.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
    /// let is_limited = socket.write_timeout()?.is_some();
    /// # Ok(()) }
    /// ```
    pub fn write_timeout(&self) -> io::Result<Option<Duration>> {
        self.socket.write_timeout()
    }
}

#[test]
fn only_a_linger_time_of_zero_is_zero() {
    let seconds = [0, 1, 1_000_000_000, 1_000_000_001, u64::MAX]
        .map(|nanoseconds| whole_seconds(Duration::from_nanos(nanoseconds)).as_secs());
    assert_eq!(seconds, [0, 1, 1, 2, MAX_OPTION as u64]);
}
