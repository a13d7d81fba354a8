// SPDX-License-Identifier: GPL-2.0

//! Listening for TCP connections.

use super::{
    bindings,
    Callbacks,
    Net,
    Original,
    Socket,
    Stream, //
};
use core::{
    net::SocketAddr,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// The connections that may wait to be accepted.
const BACKLOG: c_int = 1024;

/// Is told when to call [`Listener::accept`].
pub(crate) trait Acceptor: Send + Sync + 'static {
    /// A connection waits, or the listener has been ended from outside.
    ///
    /// Context: process or bottom half. Calls may overlap.
    fn wake(&self);
}

/// A listening socket. It keeps its namespace alive.
///
/// Context: process, also to drop it, which resets the connections that wait.
///
/// # Invariants
///
/// The socket's context is `_acceptor`, and its callbacks are [`Self::callback`].
pub(crate) struct Listener<A: Acceptor> {
    /// The socket.
    socket: Socket,
    /// What it called before.
    original: Original,
    /// Its context.
    _acceptor: Arc<A>,
}

impl<A: Acceptor> Listener<A> {
    /// Listens on `address`, for its family only.
    pub(crate) fn new(net: &Net, address: SocketAddr, acceptor: Arc<A>) -> Result<Self> {
        let socket = Socket::bound(net, address)?;
        let callbacks = Callbacks {
            context: Arc::as_ptr(&acceptor).cast_mut().cast(),
            data_ready: Some(Self::callback),
            write_space: Some(Self::callback),
            state_change: Some(Self::callback),
        };
        // SAFETY: The acceptor is kept until `drop` has replaced them.
        let original = Original(unsafe { socket.swap_callbacks(callbacks) });
        let this = Self {
            socket,
            original,
            _acceptor: acceptor,
        };
        // SAFETY: The socket is valid.
        to_result(unsafe { bindings::kernel_listen(this.socket.socket, BACKLOG) })?;
        Ok(this)
    }

    /// Takes a connection. Fails with `EAGAIN` if none waits, and with `EINVAL` if the listener has
    /// been ended.
    pub(crate) fn accept(&self) -> Result<Stream> {
        let mut socket = ptr::null_mut();
        // SAFETY: The socket is valid.
        to_result(unsafe { bindings::rds_rust_tcp_accept(self.socket.socket, &mut socket) })?;
        // INVARIANT: It is new, and is in the listener's namespace.
        let socket = Socket {
            socket,
            net: self.socket.net.clone(),
        };
        // SAFETY: Those of a new socket can be called at any time.
        unsafe { socket.swap_callbacks(self.original.0) };
        Stream::new(socket)
    }

    /// Wakes the acceptor.
    ///
    /// # Safety
    ///
    /// Called by TCP, for a listener or for a child that has inherited this and has no context.
    unsafe extern "C" fn callback(sk: *mut bindings::sock) {
        // SAFETY: The socket is alive during the call. TCP does not lock a listener for it, so the
        // lock of the callbacks is what keeps any context, which is an `A`, from being taken away.
        unsafe {
            bindings::rds_rust_lock_callbacks(sk);
            if let Some(acceptor) = bindings::rds_rust_callback_context(sk).cast::<A>().as_ref() {
                acceptor.wake();
            }
            bindings::rds_rust_unlock_callbacks(sk);
        }
    }
}

impl<A: Acceptor> Drop for Listener<A> {
    fn drop(&mut self) {
        // SAFETY: Those of a new socket can be called at any time.
        unsafe { self.socket.swap_callbacks(self.original.0) };
    }
}
