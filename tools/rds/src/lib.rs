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
//! a [`Cookie`] on the datagram and passes it to [`RdsSocket::send_with_transfer`] or
//! [`RdsSocket::send_with_atomic`]. A transfer that fails is reported by the next receive: as a
//! [`Completion`], or as a [`FailedTransfer`].
//!
//! [`info`] lists the kernel's connections, sockets and queues, and [`paths`] gives connections
//! other ways to their peers. With the feature `tokio`,
//! `rds::tokio::RdsSocket` is the same socket for asynchronous code.

// tests/examples.rs takes each `pub` item for a public one.
#![warn(unreachable_pub)]

mod abi;
mod address;
mod atomic;
mod batch;
mod buffer;
mod error;
mod event;
mod in_flight;
pub mod info;
mod message;
mod notifications;
mod options;
pub mod paths;
pub mod queues;
mod receive;
mod region;
mod reset;
mod send;
mod slice;
mod socket;
#[cfg(feature = "tokio")]
pub mod tokio;
mod transfer;

pub use atomic::{Atomic, AtomicOperation};
pub use buffer::Buffer;
pub use error::{is_congestion, FailedTransfer, Refused, TransferError};
pub use event::{Completion, Datagram, Event, PortSet};
pub use region::{Cookie, Region};
pub use reset::reset_connection;
pub use slice::{Buffers, Slice};
pub use socket::{RdsSocket, Transport};
pub use transfer::{Direction, Transfer, TransferId};
