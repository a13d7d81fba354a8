// SPDX-License-Identifier: GPL-2.0

//! How sends and transfers fail.

use crate::{abi, Buffer, TransferId};
use std::{error::Error, fmt, io};

/// Whether a send failed because the destination port is congested (`ENOBUFS`).
///
/// ```no_run
/// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr) -> std::io::Result<()> {
/// socket.set_nonblocking(true)?;
/// match socket.send_to(b"hello", peer) {
///     Err(error) if rds::is_congestion(&error) => println!("{peer} is not reading"),
///     sent => drop(sent?),
/// }
/// # Ok(()) }
/// ```
pub fn is_congestion(error: &io::Error) -> bool {
    // Tokio's `try_send` wraps it in a `WouldBlock`.
    let inner = error.get_ref().and_then(|inner| inner.downcast_ref());
    inner.unwrap_or(error).raw_os_error() == Some(libc::ENOBUFS)
}

/// A send that failed, with the buffer for another try. `?` turns it into its `io::Error`.
///
/// ```no_run
/// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr, buffer: rds::Buffer,
/// # region: rds::Region<'_>) -> std::io::Result<()> {
/// match socket.send_with_region(b"fill this", peer, buffer) {
///     Ok(region) => drop(region),
///     Err(rds::Refused { error, buffer }) => println!("{} bytes: {error}", buffer.size()),
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Refused<B = Buffer> {
    /// The cause.
    pub error: io::Error,
    /// The memory that the call was given. It is untouched, unless `error` holds a
    /// [`TransferError`].
    pub buffer: B,
}

impl<B> fmt::Display for Refused<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl<B: fmt::Debug> Error for Refused<B> {}

impl<B> From<Refused<B>> for io::Error {
    fn from(refused: Refused<B>) -> Self {
        refused.error
    }
}

/// What is inside the `io::Error` with which `recv` and `recv_from` report a failed transfer.
///
/// The socket is still usable, and the next receive goes on with whatever came after it.
///
/// ```no_run
/// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
/// match socket.recv_from(&mut [0; 64]) {
///     Ok((length, sender)) => println!("{length} bytes from {sender}"),
///     Err(error) => {
///         let failed: rds::FailedTransfer = error.downcast()?;
///         println!("{:?}: {}", failed.id, failed.error);
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct FailedTransfer {
    /// What starting it returned.
    pub id: TransferId,
    /// Its status.
    pub error: TransferError,
    /// Its local memory, which the device has let go of.
    pub buffer: Buffer,
}

impl fmt::Display for FailedTransfer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (transfer {})", self.error, self.id.0)
    }
}

impl Error for FailedTransfer {}

impl From<FailedTransfer> for io::Error {
    fn from(failed: FailedTransfer) -> Self {
        Self::new(failed.error.kind(), failed)
    }
}

/// Why an RDMA transfer failed. Any part of the data may have moved, and its datagram may not have
/// arrived.
///
/// ```no_run
/// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
/// if let rds::Event::Completion(completion) = socket.recv_event(&mut [])? {
///     match completion.result {
///         Err(rds::TransferError::RemoteAccess) => println!("the region has been released"),
///         result => result?,
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferError {
    /// The peer refused the cookie or the range.
    RemoteAccess,
    /// The sender cancelled it.
    Cancelled,
    /// The connection dropped, and the transfer could not go on over the next link.
    Dropped,
    /// Anything else.
    Other,
}

impl TransferError {
    pub(crate) fn check(status: i32) -> Result<(), Self> {
        match status {
            abi::STATUS_SUCCESS => Ok(()),
            abi::STATUS_REMOTE_ERROR => Err(Self::RemoteAccess),
            abi::STATUS_CANCELED => Err(Self::Cancelled),
            abi::STATUS_DROPPED => Err(Self::Dropped),
            _ => Err(Self::Other),
        }
    }

    /// No kind is one that a caller would retry without a look, as it does `Interrupted`.
    fn kind(self) -> io::ErrorKind {
        match self {
            Self::Dropped => io::ErrorKind::ConnectionAborted,
            _ => io::ErrorKind::Other,
        }
    }
}

impl fmt::Display for TransferError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::RemoteAccess => "the peer refused the RDMA transfer",
            Self::Cancelled => "the RDMA transfer was cancelled",
            Self::Dropped => "the connection dropped during the RDMA transfer",
            Self::Other => "the RDMA transfer failed",
        })
    }
}

impl Error for TransferError {}

impl From<TransferError> for io::Error {
    fn from(error: TransferError) -> Self {
        Self::new(error.kind(), error)
    }
}
