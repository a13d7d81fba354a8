// SPDX-License-Identifier: GPL-2.0

//! Reliable Datagram Sockets on Linux.
//!
//! An [`RdsSocket`] is used like a `UdpSocket`, but its datagrams arrive once and in order:
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let socket = rds::RdsSocket::bind("192.0.2.1:0")?;
//! socket.send_to(b"hello", "192.0.2.2:4000")?;
//! let mut reply = [0; 64];
//! let (length, peer) = socket.recv_from(&mut reply)?;
//! # Ok(()) }
//! ```
//!
//! For RDMA, one side offers a [`Buffer`] with [`RdsSocket::send_with_region`]. The other finds
//! a [`Cookie`] on the datagram and passes it to [`RdsSocket::send_with_transfer`]. A transfer that
//! fails is reported by the next receive: as a [`Completion`], or as a [`FailedTransfer`].
//!
//! [`info`] lists the kernel's connections, sockets and queues, and [`paths`] gives connections
//! other ways to their peers. With the feature `tokio`,
//! `rds::tokio::RdsSocket` is the same socket for asynchronous code.

mod abi;
mod address;
mod buffer;
mod event;
pub mod info;
mod message;
pub mod paths;
mod rdma;
mod reset;
mod socket;
#[cfg(feature = "tokio")]
pub mod tokio;
#[cfg(feature = "tokio")]
mod wakeups;

pub use buffer::Buffer;
pub use event::{Completion, Datagram, Event, FailedTransfer, PortSet, TransferError};
pub use rdma::{Cookie, Direction, Refused, Region, Transfer, TransferId};
pub use reset::reset_connection;
pub use socket::{is_congestion, RdsSocket, Transport};
