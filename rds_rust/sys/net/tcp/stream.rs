// SPDX-License-Identifier: GPL-2.0

//! One TCP connection, which is read in its callbacks and written by tasks.

use super::{
    super::{
        super::bytes::Appender,
        address::{
            self,
            RawAddress, //
        }, //
    },
    bindings,
    Callbacks,
    Net,
    Original,
    Socket, //
};
use core::{
    cell::UnsafeCell,
    marker::PhantomData,
    net::SocketAddr,
    ops::Deref,
    ptr, //
};
use kernel::{
    error::to_result,
    prelude::*,
    sync::Arc, //
};

/// Why a [`Handler`] is called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    /// Bytes have arrived.
    Readable,
    /// Bytes have been acknowledged, after a short write or [`Locked::report_acks`].
    Acknowledged,
    /// The connection has been established, or has ended. TCP may be in the middle of a segment, so
    /// this is no time to read.
    StateChanged,
}

/// Receives the events of a [`Stream`].
pub(crate) trait Handler: Send + Sync + 'static {
    /// Calls do not overlap.
    ///
    /// Context: process or bottom half, under the socket's lock. It must not sleep.
    fn event(&self, socket: &Locked<'_>, event: Event);
}

/// The options of a stream, beside `TCP_NODELAY`.
#[derive(Clone, Copy)]
pub(crate) struct Tuning {
    /// The size of the send buffer, or 0 to leave that to TCP.
    pub(crate) send_buffer: i32,
    /// The same of the receive buffer.
    pub(crate) receive_buffer: i32,
    /// The silence before each keepalive probe.
    pub(crate) keepalive_seconds: i32,
    /// The unanswered probes that end the connection.
    pub(crate) keepalive_probes: i32,
}

/// A socket's context. The socket's lock guards it.
type Slot = UnsafeCell<Option<Arc<dyn Handler>>>;

/// A TCP connection. It keeps its namespace alive.
///
/// Context: process, unless a method says more. So has dropping it, which resets the connection.
///
/// # Invariants
///
/// The socket's context is `slot`, and its callbacks are those of this file.
pub(crate) struct Stream {
    /// The socket.
    pub(super) socket: Socket,
    /// What it called before.
    original: Original,
    /// Who gets its events.
    slot: KBox<Slot>,
}

// SAFETY: The slot is only used under the socket's lock.
unsafe impl Sync for Stream {}

impl Stream {
    /// Takes over a socket that has its original callbacks.
    pub(super) fn new(socket: Socket) -> Result<Self> {
        let slot = KBox::new(Slot::new(None), GFP_KERNEL)?;
        let callbacks = Callbacks {
            context: ptr::from_ref::<Slot>(&slot).cast_mut().cast(),
            data_ready: Some(data_ready),
            write_space: Some(write_space),
            state_change: Some(state_change),
        };
        // SAFETY: The slot stays where it is until `drop` has replaced them.
        let original = Original(unsafe { socket.swap_callbacks(callbacks) });
        Ok(Self {
            socket,
            original,
            slot,
        })
    }

    /// Makes one that is bound to `address`, which other streams may be too, and is not connected.
    pub(crate) fn bound(net: &Net, address: SocketAddr) -> Result<Self> {
        Self::new(Socket::bound(net, address)?)
    }

    /// Sets its options.
    pub(crate) fn tune(&self, tuning: Tuning) {
        // SAFETY: The socket is valid.
        unsafe {
            bindings::rds_rust_tcp_tune(
                self.socket.sk(),
                tuning.send_buffer,
                tuning.receive_buffer,
                tuning.keepalive_seconds,
                tuning.keepalive_probes,
            );
        }
    }

    /// Starts to connect. Fails with `EADDRNOTAVAIL` if another connection has the same two ends.
    pub(crate) fn connect(&self, to: SocketAddr) -> Result {
        let mut raw = RawAddress::new(to);
        // SAFETY: The socket is valid, and the address has that length.
        to_result(unsafe {
            bindings::rds_rust_tcp_connect(self.socket.socket, raw.as_mut_ptr().cast(), raw.len())
        })
    }

    /// The local address and the peer's, once it has begun to connect.
    pub(crate) fn ends(&self) -> Result<[SocketAddr; 2]> {
        let name = |is_peer| {
            let mut storage = [0u64; 16];
            // SAFETY: The socket is valid, and that is the room of a `sockaddr_storage`.
            to_result(unsafe {
                bindings::rds_rust_tcp_name(
                    self.socket.socket,
                    storage.as_mut_ptr().cast(),
                    is_peer,
                )
            })?;
            address::parse(storage.as_bytes())
        };
        Ok([name(false)?, name(true)?])
    }

    /// TCP's sequence numbers of the next byte to be queued and the next to be acknowledged.
    ///
    /// Context: any.
    #[inline]
    pub(crate) fn sequences(&self) -> (u32, u32) {
        let sk = self.socket.sk();
        // SAFETY: The socket is valid, and both are single loads.
        unsafe {
            (
                bindings::rds_rust_tcp_queued(sk),
                bindings::rds_rust_tcp_acknowledged(sk),
            )
        }
    }

    /// The first `N` bytes that have not been read, if so many have arrived. They stay unread.
    pub(crate) fn peek<const N: usize>(&self) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        // SAFETY: The socket is valid, and the buffer has that length.
        let len = unsafe { bindings::rds_rust_tcp_peek(self.socket.socket, bytes.as_mut_ptr(), N) };
        (usize::try_from(len) == Ok(N)).then_some(bytes)
    }

    /// Takes the socket's lock. Segments that arrive meanwhile are neither queued nor acknowledged.
    pub(crate) fn lock(&self) -> Guard<'_> {
        // SAFETY: The socket is valid.
        unsafe { bindings::rds_rust_lock_sock(self.socket.sk()) };
        Guard {
            stream: self,
            locked: Locked(self.socket.sk(), PhantomData),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        let mut guard = self.lock();
        guard.abort();
        // SAFETY: Those of a new socket can be called at any time. The lock shows that none of the
        // present ones is running.
        unsafe { self.socket.swap_callbacks(self.original.0) };
    }
}

/// A stream whose socket is locked.
///
/// Context: process or bottom half.
///
/// # Invariants
///
/// The pointer is to a stream's socket, whose lock this thread holds during `'a`.
pub(crate) struct Locked<'a>(pub(super) *mut bindings::sock, PhantomData<&'a Stream>);

impl Locked<'_> {
    /// The bytes that have arrived and have not been read.
    #[inline]
    pub(crate) fn unread(&self) -> usize {
        // SAFETY: By the invariant.
        unsafe { bindings::rds_rust_tcp_unread(self.0) as usize }
    }

    /// Moves as many of them to `block` as that has room for. It calls no handler.
    #[inline]
    pub(crate) fn read(&self, block: &mut Appender) {
        // SAFETY: By the invariant. It writes as many bytes as it says, and no more than the room.
        unsafe {
            block.append_with(|room| {
                bindings::rds_rust_tcp_read(self.0, room.as_mut_ptr().cast(), room.len())
            })
        }
    }

    /// Whether the handshake is over, and neither end has closed.
    pub(crate) fn is_established(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { bindings::rds_rust_tcp_is_established(self.0) }
    }

    /// How it has ended, if no more will arrive. What has arrived can still be read.
    #[inline]
    pub(crate) fn ending(&self) -> Option<Result> {
        // SAFETY: By the invariant.
        unsafe {
            bindings::rds_rust_tcp_has_ended(self.0)
                .then(|| to_result(bindings::rds_rust_tcp_error(self.0)))
        }
    }

    /// Whether the send buffer has enough room to be worth writing to.
    pub(crate) fn is_writable(&self) -> bool {
        // SAFETY: By the invariant.
        unsafe { bindings::rds_rust_tcp_is_writable(self.0) }
    }

    /// Turns [`Event::Acknowledged`] on or off. A short write turns it on too.
    pub(crate) fn report_acks(&self, on: bool) {
        // SAFETY: By the invariant, and a stream's socket is not orphaned.
        unsafe { bindings::rds_rust_tcp_report_acks(self.0, on) }
    }
}

/// A task's hold on the lock of a stream. No handler is called by TCP while it lasts.
///
/// Context: process; its holder may sleep.
pub(crate) struct Guard<'a> {
    /// Whose lock it is.
    stream: &'a Stream,
    /// What that allows.
    locked: Locked<'a>,
}

impl Guard<'_> {
    /// Sets who gets the events from now on.
    pub(crate) fn set_handler(&mut self, handler: Option<Arc<dyn Handler>>) {
        // SAFETY: The lock guards the slot, and no callback is running to have borrowed it.
        drop(unsafe { self.stream.slot.get().replace(handler) });
    }

    /// Resets the connection, and drops the handler and whatever is queued in either direction.
    pub(crate) fn abort(&mut self) {
        self.set_handler(None);
        // SAFETY: The socket is locked by a task.
        unsafe { bindings::rds_rust_tcp_abort(self.locked.0) }
    }
}

impl<'a> Deref for Guard<'a> {
    type Target = Locked<'a>;

    fn deref(&self) -> &Locked<'a> {
        &self.locked
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        // SAFETY: This has the lock.
        unsafe { bindings::release_sock(self.locked.0) }
    }
}

/// Calls the handler of a stream, if it has one.
///
/// # Safety
///
/// Called by TCP, which holds the lock of `sk` for that. The socket is a stream's.
#[inline]
unsafe fn dispatch(sk: *mut bindings::sock, event: Event) {
    // SAFETY: By the caller's promise any context is a slot, which the lock guards.
    let slot = unsafe {
        bindings::rds_rust_callback_context(sk)
            .cast::<Option<Arc<dyn Handler>>>()
            .as_ref()
    };
    if let Some(Some(handler)) = slot {
        // INVARIANT: By the caller's promise.
        handler.event(&Locked(sk, PhantomData), event);
    }
}

/// A stream's `sk_data_ready`.
///
/// # Safety
///
/// As for [`dispatch`].
unsafe extern "C" fn data_ready(sk: *mut bindings::sock) {
    // SAFETY: By the caller's promise.
    unsafe { dispatch(sk, Event::Readable) }
}

/// Its `sk_write_space`.
///
/// # Safety
///
/// As for [`dispatch`].
unsafe extern "C" fn write_space(sk: *mut bindings::sock) {
    // SAFETY: By the caller's promise.
    unsafe { dispatch(sk, Event::Acknowledged) }
}

/// Its `sk_state_change`.
///
/// # Safety
///
/// As for [`dispatch`].
unsafe extern "C" fn state_change(sk: *mut bindings::sock) {
    // SAFETY: By the caller's promise.
    unsafe { dispatch(sk, Event::StateChanged) }
}
