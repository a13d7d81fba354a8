// SPDX-License-Identifier: GPL-2.0

//! What each connection has queued, and removing one whose peer is gone for good.
//!
//! ```no_run
//! let queues = rds::queues::list()?.unwrap_or_default();
//! println!("{} connections", queues.len());
//! # std::io::Result::Ok(())
//! ```

use crate::{
    abi,
    info::snapshot::{self, Form, Record, Source},
    options, paths, socket, Transport,
};
use std::{io, net::IpAddr, time::Duration};

/// What one connection's peer has yet to acknowledge, sent or not.
///
/// ```no_run
/// use rds::queues::{list, Queue};
///
/// for Queue { bytes, peer, .. } in list()?.unwrap_or_default() {
///     println!("{bytes} bytes wait for {peer}");
/// }
/// # std::io::Result::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Queue {
    /// The connection's local address.
    pub local: IpAddr,
    /// That of its peer.
    pub peer: IpAddr,
    /// Its type of service.
    pub tos: u8,
    /// Its transport.
    pub transport: Transport,
    /// How many messages there are.
    pub messages: u64,
    /// Their payload.
    pub bytes: u64,
    /// The age of the oldest.
    pub oldest: Duration,
    /// The links that have been up and have ended.
    pub drops: u64,
    /// How many of the peer's ports are congested.
    pub congested_ports: u32,
}

/// One for each connection. `None` with the C module and rds_rust 0.1.0.
///
/// ```no_run
/// if let Some(queues) = rds::queues::list()? {
///     println!("{:?}", queues.iter().map(|queue| queue.oldest).max());
/// }
/// # std::io::Result::Ok(())
/// ```
pub fn list() -> io::Result<Option<Vec<Queue>>> {
    match Source::open()?.take(abi::INFO_QUEUES, Form::Wide, parse) {
        Err(error) if snapshot::is_missing(&error) => Ok(None),
        queues => queues.map(Some),
    }
}

impl Queue {
    /// Removes the connection, and drops its messages. It needs `CAP_NET_ADMIN`, and fails with
    /// `EISCONN` if the connection has a link.
    ///
    /// ```no_run
    /// let gone = std::net::IpAddr::from([192, 0, 2, 254]);
    /// for queue in rds::queues::list()?.unwrap_or_default() {
    ///     if queue.peer == gone {
    ///         queue.remove()?;
    ///     }
    /// }
    /// # std::io::Result::Ok(())
    /// ```
    pub fn remove(&self) -> io::Result<()> {
        let addresses = [&self.local, &self.peer].map(paths::mapped);
        let rest = [self.tos, self.transport as u8, 0, 0, 0, 0, 0, 0];
        let ends = [addresses.as_flattened(), &rest].concat();
        options::set(&socket::open()?, abi::CONN_REMOVE, &ends)
    }
}

fn parse(record: &mut Record<'_>) -> Option<Queue> {
    let (connection, tos) = paths::ends(record)?;
    Some(Queue {
        local: connection.local,
        peer: connection.peer,
        tos,
        transport: connection.transport,
        messages: record.u64()?,
        bytes: record.u64()?,
        oldest: Duration::from_millis(record.u64()?),
        drops: record.u64()?,
        congested_ports: record.u32()?,
    })
}
