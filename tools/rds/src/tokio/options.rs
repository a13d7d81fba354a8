// SPDX-License-Identifier: GPL-2.0

//! The socket's addresses and options.

use super::RdsSocket;
use crate::Transport;
use std::{io, net::SocketAddr, time::Duration};

impl RdsSocket {
    /// See [`rds::RdsSocket::local_addr`](crate::RdsSocket::local_addr).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// println!("listening on {}", socket.local_addr()?);
    /// # Ok(()) }
    /// ```
    pub fn local_addr(&self) -> io::Result<SocketAddr> {
        self.inner.local_addr()
    }

    /// See [`rds::RdsSocket::peer_addr`](crate::RdsSocket::peer_addr).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// println!("sending to {}", socket.peer_addr()?);
    /// # Ok(()) }
    /// ```
    pub fn peer_addr(&self) -> io::Result<SocketAddr> {
        self.inner.peer_addr()
    }

    /// See [`rds::RdsSocket::transport`](crate::RdsSocket::transport).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let has_rdma = socket.transport()? == rds::Transport::Rdma;
    /// # Ok(()) }
    /// ```
    pub fn transport(&self) -> io::Result<Transport> {
        self.inner.transport()
    }

    /// See [`rds::RdsSocket::take_error`](crate::RdsSocket::take_error).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let has_failed = socket.take_error()?.is_some();
    /// # Ok(()) }
    /// ```
    pub fn take_error(&self) -> io::Result<Option<io::Error>> {
        self.inner.take_error()
    }

    /// See [`rds::RdsSocket::set_send_buffer_size`](crate::RdsSocket::set_send_buffer_size).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.set_send_buffer_size(1 << 20)?;
    /// # Ok(()) }
    /// ```
    pub fn set_send_buffer_size(&self, bytes: usize) -> io::Result<()> {
        self.inner.set_send_buffer_size(bytes)
    }

    /// See [`rds::RdsSocket::send_buffer_size`](crate::RdsSocket::send_buffer_size).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let largest_datagram = socket.send_buffer_size()?.min(1 << 20);
    /// # Ok(()) }
    /// ```
    pub fn send_buffer_size(&self) -> io::Result<usize> {
        self.inner.send_buffer_size()
    }

    /// See [`rds::RdsSocket::set_recv_buffer_size`](crate::RdsSocket::set_recv_buffer_size).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.set_recv_buffer_size(1 << 20)?;
    /// # Ok(()) }
    /// ```
    pub fn set_recv_buffer_size(&self, bytes: usize) -> io::Result<()> {
        self.inner.set_recv_buffer_size(bytes)
    }

    /// See [`rds::RdsSocket::recv_buffer_size`](crate::RdsSocket::recv_buffer_size).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// println!("congested past {} bytes", socket.recv_buffer_size()?);
    /// # Ok(()) }
    /// ```
    pub fn recv_buffer_size(&self) -> io::Result<usize> {
        self.inner.recv_buffer_size()
    }

    /// See [`rds::RdsSocket::set_linger`](crate::RdsSocket::set_linger).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.set_linger(Some(std::time::Duration::ZERO))?;
    /// # Ok(()) }
    /// ```
    pub fn set_linger(&self, linger: Option<Duration>) -> io::Result<()> {
        self.inner.set_linger(linger)
    }

    /// See [`rds::RdsSocket::linger`](crate::RdsSocket::linger).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// let waits = socket.linger()?.is_some_and(|time| !time.is_zero());
    /// # Ok(()) }
    /// ```
    pub fn linger(&self) -> io::Result<Option<Duration>> {
        self.inner.linger()
    }

    /// See [`rds::RdsSocket::set_tos`](crate::RdsSocket::set_tos). It must be below 256.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.set_tos_v4(4)?;
    /// # Ok(()) }
    /// ```
    pub fn set_tos_v4(&self, tos: u32) -> io::Result<()> {
        let too_large = |_| io::Error::new(io::ErrorKind::InvalidInput, "a TOS is below 256");
        self.inner.set_tos(tos.try_into().map_err(too_large)?)
    }

    /// The type of service.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// println!("type of service {}", socket.tos_v4()?);
    /// # Ok(()) }
    /// ```
    pub fn tos_v4(&self) -> io::Result<u32> {
        self.inner.tos().map(u32::from)
    }

    /// The same as [`set_tos_v4`](Self::set_tos_v4), since RDS has one setting for both families.
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// socket.set_tclass_v6(4)?;
    /// # Ok(()) }
    /// ```
    pub fn set_tclass_v6(&self, class: u32) -> io::Result<()> {
        self.set_tos_v4(class)
    }

    /// The same as [`tos_v4`](Self::tos_v4).
    ///
    /// ```no_run
    /// # fn f(socket: rds::tokio::RdsSocket) -> std::io::Result<()> {
    /// println!("traffic class {}", socket.tclass_v6()?);
    /// # Ok(()) }
    /// ```
    pub fn tclass_v6(&self) -> io::Result<u32> {
        self.tos_v4()
    }
}
