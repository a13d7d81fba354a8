// SPDX-License-Identifier: GPL-2.0

//! What a socket receives.

use crate::{Buffer, Cookie, FailedTransfer, TransferError, TransferId};
use std::{io, net::SocketAddr};

/// The result of [`RdsSocket::recv_event`](crate::RdsSocket::recv_event).
///
/// ```no_run
/// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
/// match socket.recv_event(&mut [0; 64])? {
///     rds::Event::Datagram(datagram) => println!("{} has written", datagram.from),
///     rds::Event::Completion(completion) => completion.result?,
///     rds::Event::Uncongested(ports) => println!("try {ports:?} again"),
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub enum Event {
    /// A datagram arrived.
    Datagram(Datagram),
    /// A transfer, an atomic or a zero-copy send that this socket started has ended.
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
///
/// ```no_run
/// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
/// let mut payload = [0; 64];
/// if let rds::Event::Datagram(rds::Datagram { length, from, .. }) =
///     socket.recv_event(&mut payload)?
/// {
///     socket.send_to(&payload[..length], from)?;
/// }
/// # Ok(()) }
/// ```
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

/// The end of a transfer, an atomic or a zero-copy send.
///
/// If that had several buffers, each comes back in a completion of its own. Those have the same id
/// and result, and the order of the buffers.
///
/// ```no_run
/// # fn f(socket: rds::RdsSocket) -> std::io::Result<()> {
/// if let rds::Event::Completion(rds::Completion { result, buffer: filled, .. }) =
///     socket.recv_event(&mut [])?
/// {
///     result?;
///     println!("{:?}", &filled[..16]);
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Completion {
    /// What starting it returned.
    pub id: TransferId,
    /// Whether the data was moved.
    pub result: Result<(), TransferError>,
    /// Its local memory, which the device has let go of.
    pub buffer: Buffer,
}

/// Ports modulo 64, so it may also hold ports that are still congested.
///
/// ```no_run
/// # fn f(peer: std::net::SocketAddr) -> std::io::Result<()> {
/// let is_clear = |ports: rds::PortSet| ports.contains(peer.port());
/// # Ok(()) }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct PortSet(pub(crate) u64);

impl PortSet {
    /// Whether a send to `port` is worth trying again.
    ///
    /// ```no_run
    /// # fn f(socket: rds::RdsSocket, peer: std::net::SocketAddr) -> std::io::Result<()> {
    /// if let rds::Event::Uncongested(ports) = socket.recv_event(&mut [])? {
    ///     if ports.contains(peer.port()) {
    ///         socket.send_to(b"again", peer)?;
    ///     }
    /// }
    /// # Ok(()) }
    /// ```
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
