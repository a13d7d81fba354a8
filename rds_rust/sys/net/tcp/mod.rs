// SPDX-License-Identifier: GPL-2.0

//! TCP sockets of the kernel's own. None of their calls waits for the network.

mod listener;
mod segment;
mod send;
mod stream;

pub(crate) use listener::{
    Acceptor,
    Listener, //
};
pub(crate) use segment::Segment;
pub(crate) use send::Piece;
pub(crate) use stream::{
    Event,
    Handler,
    Locked,
    Stream,
    Tuning, //
};

use super::{
    address::RawAddress,
    bindings,
    Net, //
};
use core::{
    net::SocketAddr,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    task::might_sleep, //
};

/// The smallest send buffer that a socket can have.
pub(crate) const MIN_SEND_BUFFER: i32 = bindings::RDS_RUST_MIN_SNDBUF as i32;
/// The smallest receive buffer.
pub(crate) const MIN_RECEIVE_BUFFER: i32 = bindings::RDS_RUST_MIN_RCVBUF as i32;

/// What a socket calls.
type Callbacks = bindings::rds_rust_callbacks;

/// A TCP socket that has no file. It keeps its namespace alive.
///
/// Context: process, also to drop it.
///
/// # Invariants
///
/// It owns `socket`, which is of TCP and is in `net`.
struct Socket {
    /// The socket.
    socket: *mut bindings::socket,
    /// A socket of the kernel's does not count its namespace.
    net: Net,
}

// SAFETY: A socket has locks of its own, and can be used and released from any thread.
unsafe impl Send for Socket {}
// SAFETY: As above.
unsafe impl Sync for Socket {}

impl Socket {
    /// Makes one for the family of `address` alone, and binds it there as with `SO_REUSEADDR`.
    fn bound(net: &Net, address: SocketAddr) -> Result<Self> {
        let (mut socket, mut raw) = (ptr::null_mut(), RawAddress::new(address));
        // SAFETY: The namespace is alive.
        to_result(unsafe {
            bindings::rds_rust_tcp_create(net.as_ptr(), address.is_ipv6(), &mut socket)
        })?;
        // INVARIANT: It has just been made.
        let this = Self {
            socket,
            net: net.clone(),
        };
        // SAFETY: The socket is valid, and the address has that length.
        to_result(unsafe {
            bindings::rds_rust_tcp_bind(socket, raw.as_mut_ptr().cast(), raw.len())
        })?;
        Ok(this)
    }

    /// Its network-layer half.
    #[inline]
    fn sk(&self) -> *mut bindings::sock {
        // SAFETY: The socket is valid by the invariant, and keeps this until it is released.
        unsafe { (*self.socket).sk }
    }

    /// Gives it `callbacks`, and returns those that it had.
    ///
    /// # Safety
    ///
    /// They can be called, with their context, until they are replaced.
    unsafe fn swap_callbacks(&self, mut callbacks: Callbacks) -> Callbacks {
        // SAFETY: The socket is valid by the invariant, and the caller vouches for the rest.
        unsafe { bindings::rds_rust_swap_callbacks(self.sk(), &mut callbacks) };
        callbacks
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        might_sleep();
        // SAFETY: It is ours by the invariant.
        unsafe { bindings::sock_release(self.socket) }
    }
}

/// The callbacks that a socket was made with. A socket can outlast the module, so it gets them back
/// before it is released.
///
/// # Invariants
///
/// They are those of any new TCP socket, and have no context.
#[derive(Clone, Copy)]
struct Original(Callbacks);

// SAFETY: By the invariant these are only pointers to functions of the kernel.
unsafe impl Send for Original {}
// SAFETY: As above.
unsafe impl Sync for Original {}
