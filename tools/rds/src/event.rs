// SPDX-License-Identifier: GPL-2.0

//! What a socket receives.

use crate::{abi, Buffer, Cookie, TransferId};
use std::{error::Error, fmt, io, net::SocketAddr};

/// The result of [`RdsSocket::recv_event`](crate::RdsSocket::recv_event).
#[derive(Debug)]
pub enum Event {
    /// A datagram arrived.
    Datagram(Datagram),
    /// An RDMA transfer that this socket started has ended.
    Completion(Completion),
    /// A port that refused a send may have room again.
    Uncongested(PortSet),
}

impl Event {
    /// What a call that returns only datagrams makes of it. `None` is to be skipped.
    pub(crate) fn into_datagram(self) -> io::Result<Option<Datagram>> {
        match self {
            Self::Datagram(datagram) => Ok(Some(datagram)),
            Self::Completion(Completion {
                id,
                result: Err(error),
                buffer,
            }) => Err(FailedTransfer { id, error, buffer }.into()),
            Self::Completion(_) | Self::Uncongested(_) => Ok(None),
        }
    }
}

/// A datagram whose bytes are in the caller's buffer.
#[derive(Clone, Copy, Debug)]
pub struct Datagram {
    /// The number of bytes stored.
    pub length: usize,
    /// Whether more bytes were discarded for lack of room.
    pub truncated: bool,
    /// The sender.
    pub from: SocketAddr,
    /// The region that the sender offers.
    pub cookie: Option<Cookie>,
}

/// The end of an RDMA transfer.
#[derive(Debug)]
pub struct Completion {
    /// What starting it returned.
    pub id: TransferId,
    /// Whether the data was moved.
    pub result: Result<(), TransferError>,
    /// Its local memory, which the device has let go of.
    pub buffer: Buffer,
}

/// What is inside the `io::Error` with which `recv` and `recv_from` report a failed transfer.
///
/// The socket is still usable, and the next receive goes on with whatever came after it.
///
/// ```no_run
/// # fn receive(socket: rds::RdsSocket, reply: &mut [u8]) -> std::io::Result<()> {
/// match socket.recv_from(reply) {
///     Ok((length, peer)) => println!("{length} bytes from {peer}"),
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
    /// No kind is one that a caller would retry without a look, as it does `Interrupted`.
    fn from(failed: FailedTransfer) -> Self {
        match failed.error {
            TransferError::Dropped => Self::new(io::ErrorKind::ConnectionAborted, failed),
            _ => Self::other(failed),
        }
    }
}

/// Why an RDMA transfer failed. Any part of the data may have moved, and its datagram may not have
/// arrived.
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

/// Ports modulo 64, so it may also hold ports that are still congested.
#[derive(Clone, Copy, Debug)]
pub struct PortSet(pub(crate) u64);

impl PortSet {
    /// Whether a send to `port` is worth trying again.
    pub fn contains(self, port: u16) -> bool {
        self.0 & (1 << (port % 64)) != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn completion(status: i32) -> Event {
        Event::Completion(Completion {
            id: TransferId(7),
            result: TransferError::check(status),
            buffer: Buffer::new(5).unwrap(),
        })
    }

    #[test]
    fn every_failure_becomes_an_error_with_its_transfer() {
        for (status, error, kind) in [
            (1, TransferError::RemoteAccess, io::ErrorKind::Other),
            (2, TransferError::Cancelled, io::ErrorKind::Other),
            (3, TransferError::Dropped, io::ErrorKind::ConnectionAborted),
            (4, TransferError::Other, io::ErrorKind::Other),
        ] {
            let reported = completion(status).into_datagram().unwrap_err();
            assert_eq!(reported.kind(), kind);
            let failed: FailedTransfer = reported.downcast().unwrap();
            assert_eq!(
                (failed.id, failed.error, failed.buffer.size()),
                (TransferId(7), error, 5)
            );
        }
    }

    #[test]
    fn good_news_is_skipped() {
        for event in [completion(0), Event::Uncongested(PortSet(1))] {
            assert!(event.into_datagram().unwrap().is_none());
        }
    }
}
