// SPDX-License-Identifier: GPL-2.0

//! RDMA reads and writes of a peer's region.

use crate::{
    abi,
    in_flight::{Key, Waiter},
    message, Buffer, Buffers, Cookie, RdsSocket, Refused,
};
use std::net::SocketAddr;

/// Which way a transfer moves data.
///
/// ```no_run
/// # fn f(buffer: rds::Buffer, cookie: rds::Cookie) -> std::io::Result<()> {
/// let read = rds::Transfer { direction: rds::Direction::Read, cookie, offset: 0, buffer };
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the peer's region to the local buffer.
    Read,
    /// From the local buffer to the peer's region.
    Write,
}

/// An RDMA read or write of up to 1 MiB, with any [`Buffers`] as its local memory.
///
/// ```no_run
/// # fn f(cookie: rds::Cookie) -> std::io::Result<()> {
/// use rds::{Buffer, Direction::Write, Transfer};
/// let whole = Transfer { direction: Write, cookie, offset: 0, buffer: Buffer::new(4096)? };
/// let part = Buffer::new(4096)?.slice(100..200);
/// let part = Transfer { direction: Write, cookie, offset: 0, buffer: part };
/// let several = vec![Buffer::new(16)?, Buffer::new(4096)?];
/// let several = Transfer { direction: Write, cookie, offset: 0, buffer: several };
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Transfer<B = Buffer> {
    /// Which way the data goes.
    pub direction: Direction,
    /// The peer's region.
    pub cookie: Cookie,
    /// Where in the region to start.
    pub offset: u64,
    /// The local memory. It comes back in the [`Completion`](crate::Completion).
    pub buffer: B,
}

/// Tells a socket's transfers, atomics and zero-copy sends apart.
///
/// ```no_run
/// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, transfer: rds::Transfer)
/// # -> std::io::Result<()> {
/// let id: rds::TransferId = socket.send_with_transfer(b"done", peer, transfer)?;
/// if let rds::Event::Completion(completion) = socket.recv_event(&mut [])? {
///     assert_eq!(completion.id, id);
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TransferId(pub(crate) u64);

impl RdsSocket {
    /// Starts a transfer. The datagram reaches the peer after the data has moved.
    ///
    /// The socket holds the memory until [`recv_event`](Self::recv_event) returns it. Only a
    /// receive tells of a failure, so wait for the [`Completion`](crate::Completion) before
    /// dropping the socket.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, buffer: rds::Buffer,
    /// # cookie: rds::Cookie) -> std::io::Result<()> {
    /// let write = rds::Transfer { direction: rds::Direction::Write, cookie, offset: 0, buffer };
    /// let id = socket.send_with_transfer(b"done", peer, write)?;
    /// # Ok(()) }
    /// ```
    pub fn send_with_transfer<B: Buffers>(
        &self,
        payload: &[u8],
        to: SocketAddr,
        transfer: Transfer<B>,
    ) -> Result<TransferId, Refused<B>> {
        self.start_transfer(payload, to, transfer, None)
    }

    pub(crate) fn start_transfer<B: Buffers>(
        &self,
        payload: &[u8],
        to: SocketAddr,
        transfer: Transfer<B>,
        waiter: Option<Waiter>,
    ) -> Result<TransferId, Refused<B>> {
        let direction = match transfer.direction {
            // Without the fence, the datagram could overtake the read.
            Direction::Read => abi::RDMA_FENCE,
            Direction::Write => abi::RDMA_READWRITE,
        };
        let send = |token, local: &[abi::Iovec]| {
            let arguments = abi::RdmaArgs {
                cookie: transfer.cookie.0,
                remote_vec: abi::Iovec {
                    addr: transfer.offset,
                    bytes: local.iter().map(|part| part.bytes).sum(),
                },
                local_vec_addr: local.as_ptr().expose_provenance() as u64,
                nr_local: local.len() as u64,
                flags: direction | abi::RDMA_NOTIFY_ME,
                user_token: token,
            };
            // SAFETY: `local` is read during the call. The table holds what it points to, and
            // nothing uses that until the status has come.
            unsafe { message::send(&self.socket, payload, to, (abi::CMSG_RDMA_ARGS, arguments)) }
        };
        let in_flight = &self.shared.in_flight;
        in_flight.start(Key::Token, transfer.buffer, waiter, send)
    }
}
