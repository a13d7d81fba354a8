// SPDX-License-Identifier: GPL-2.0

//! Reliable Datagram Sockets on Linux.
//!
//! An [`RdsSocket`] is used like a `UdpSocket`, but its datagrams arrive once and in order:
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let socket = rds::RdsSocket::bind("192.0.2.1:0".parse()?)?;
//! socket.send_to(b"hello", "192.0.2.2:4000".parse()?)?;
//! let mut reply = [0; 64];
//! let (length, peer) = socket.recv_from(&mut reply)?;
//! # Ok(()) }
//! ```
//!
//! For RDMA, one side offers a [`Buffer`] with [`RdsSocket::send_with_region`]. The other finds
//! a [`Cookie`] on the datagram and passes it to [`RdsSocket::send_with_transfer`].

mod abi;
mod address;
mod buffer;
mod counters;
mod event;
mod message;
mod rdma;
mod socket;

pub use buffer::Buffer;
pub use counters::counters;
pub use event::{Completion, Datagram, Event, PortSet, TransferError};
pub use rdma::{Cookie, Direction, Refused, Region, Transfer, TransferId};
pub use socket::RdsSocket;
