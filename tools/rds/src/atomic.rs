// SPDX-License-Identifier: GPL-2.0

//! Atomic operations on a word of a peer's region.

use crate::{
    abi,
    in_flight::{Key, Waiter},
    message, Buffer, Cookie, RdsSocket, Refused, TransferId,
};
use std::{io, net::SocketAddr};

/// What an [`Atomic`] does to the word. Either kind fetches the value that was there.
///
/// ```no_run
/// # fn f() -> std::io::Result<()> {
/// let lock = rds::AtomicOperation::CompareSwap { compare: 0, swap: 1 };
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AtomicOperation {
    /// Adds this number, and wraps around.
    FetchAdd(u64),
    /// Stores `swap` if the word is `compare`.
    CompareSwap {
        /// The value that is expected.
        compare: u64,
        /// What replaces it.
        swap: u64,
    },
}

/// An atomic operation on 8 bytes of a peer's region. It runs once at most.
///
/// ```no_run
/// # fn f(cookie: rds::Cookie) -> std::io::Result<()> {
/// let count = rds::Atomic { cookie, offset: 0, operation: rds::AtomicOperation::FetchAdd(1) };
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    /// The peer's region.
    pub cookie: Cookie,
    /// Where the word is in it. This must be a multiple of 8.
    pub offset: u64,
    /// What to do.
    pub operation: AtomicOperation,
}

impl Atomic {
    /// Room for the value that it fetches.
    pub(crate) fn buffer() -> io::Result<Buffer> {
        Buffer::new(size_of::<u64>())
    }
}

impl RdsSocket {
    /// Starts an atomic. The datagram reaches the peer after it has run. A device that has no
    /// atomics, such as siw, gives `EOPNOTSUPP`.
    ///
    /// The buffer of its [`Completion`](crate::Completion) holds the value that was fetched.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, atomic: rds::Atomic)
    /// # -> std::io::Result<()> {
    /// socket.send_with_atomic(b"counted", peer, atomic)?;
    /// if let rds::Event::Completion(completion) = socket.recv_event(&mut [])? {
    ///     completion.result?;
    ///     println!("it was {}", completion.buffer.read_u64(0));
    /// }
    /// # Ok(()) }
    /// ```
    pub fn send_with_atomic(
        &self,
        payload: &[u8],
        to: SocketAddr,
        atomic: Atomic,
    ) -> io::Result<TransferId> {
        Ok(self.start_atomic(payload, to, atomic, Atomic::buffer()?, None)?)
    }

    /// `fetched` is from [`Atomic::buffer`].
    pub(crate) fn start_atomic(
        &self,
        payload: &[u8],
        to: SocketAddr,
        atomic: Atomic,
        fetched: Buffer,
        waiter: Option<Waiter>,
    ) -> Result<TransferId, Refused> {
        let (kind, operands) = match atomic.operation {
            AtomicOperation::FetchAdd(add) => (abi::CMSG_ATOMIC_FADD, [add, 0, 0, 0]),
            AtomicOperation::CompareSwap { compare, swap } => {
                (abi::CMSG_ATOMIC_CSWP, [compare, swap, 0, 0])
            }
        };
        let send = |token, local: &[abi::Iovec]| {
            let arguments = abi::AtomicArgs {
                cookie: atomic.cookie.0,
                local_addr: local[0].addr,
                remote_addr: atomic.offset,
                operands,
                flags: abi::RDMA_FENCE | abi::RDMA_NOTIFY_ME,
                user_token: token,
            };
            // SAFETY: The table holds the 8 bytes, and nothing uses them until the status has come.
            unsafe { message::send(&self.socket, payload, to, (kind, arguments)) }
        };
        let in_flight = &self.shared.in_flight;
        in_flight.start(Key::Token, fetched, waiter, send)
    }
}
