// SPDX-License-Identifier: GPL-2.0

//! What a socket receives.

use crate::{abi, Buffer, Cookie, TransferId};
use std::{error::Error, fmt, net::SocketAddr};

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

/// Why an RDMA transfer failed. It is not retried, and its datagram may not have arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TransferError {
    /// The peer refused the cookie or the range.
    RemoteAccess,
    /// The sender cancelled it.
    Cancelled,
    /// The connection dropped.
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
