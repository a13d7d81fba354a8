// SPDX-License-Identifier: GPL-2.0

//! A sender's hold on a connection.

use super::Connection;
use crate::{
    proto::{
        quota::{
            Reserved,
            Usage, //
        },
        Header, //
    },
    session::backlog::Backlog,
    sys::{
        bytes::Appender,
        compat::{
            EHOSTUNREACH,
            ENOTCONN, //
        }, //
    },
    transport::{
        loopback,
        Message,
        SelfConnection, //
    }, //
};
use core::ops::Deref;
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Relaxed,
            Release, //
        },
        Arc, //
    }, //
};

/// Why a message is not admitted now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Obstacle {
    /// Its port is congested.
    Congestion,
    /// As much is on its way to the port as the peer is sure to have room for.
    Allowance,
    /// Its socket's send buffer is full.
    SendBuffer,
}

/// The way to send on a connection. It keeps that from being evicted, but not from being given up.
///
/// Context: process, with no spinlock held.
pub(crate) struct Route(Arc<Connection>);

impl Route {
    /// Makes a route. The connection may have been evicted just before, unless the caller holds a
    /// route, or the lock of `connection` or of its table.
    pub(crate) fn new(connection: &Arc<Connection>) -> Self {
        connection.routes.add(1usize, Relaxed);
        Self(connection.clone())
    }

    /// Makes a route to a connection that a socket remembers, unless that has been evicted.
    pub(crate) fn revive(connection: &Arc<Connection>) -> Option<Self> {
        let state = connection.lock();
        (!state.is_closed()).then(|| Self::new(connection))
    }

    /// Where it leads, for a socket to remember.
    pub(crate) fn connection(&self) -> &Arc<Connection> {
        &self.0
    }

    /// Fails if the peer's `port` takes no message of `backlog` now. Senders are woken when it may.
    #[inline]
    pub(crate) fn check_port(&self, backlog: &Backlog, port: u16) -> Result<(), Obstacle> {
        if self.local.is_some() {
            return self.lock().check_port(backlog, port);
        }
        match loopback::is_congested(self.host.ports(), &self.key, port) {
            true => Err(Obstacle::Congestion),
            false => Ok(()),
        }
    }

    /// Admits a message of `len` bytes, which [`Self::send`] or [`Connection::unreserve`] has to follow.
    ///
    /// `in_buffer` takes its room in the send buffer, under the spinlock, and is told whether the
    /// connection is up.
    #[inline]
    pub(crate) fn reserve(
        &self,
        backlog: &Backlog,
        port: u16,
        len: usize,
        in_buffer: impl FnOnce(bool) -> Option<Reserved>,
    ) -> Result<Reserved, Obstacle> {
        if self.local.is_some() {
            return self.lock().reserve(backlog, port, len, in_buffer);
        }
        self.check_port(backlog, port)?;
        in_buffer(true).ok_or(Obstacle::SendBuffer)
    }

    /// Queues a message, and sends it if it can. On an error nothing is released or reported.
    pub(crate) fn send(&self, mut message: Message) -> Result {
        if self.local.is_some() {
            let mut state = self.lock();
            if state.is_closed() {
                return Err(EHOSTUNREACH);
            }
            return state.queue(message).map(|queued| state.write(queued));
        }
        message.header.sequence = self.lock().take_sequence();
        loopback::send(self.host.ports(), &self.counters, &self.key, message)
    }
}

impl Connection {
    /// Whether its messages go over links, and not through memory.
    #[inline(always)]
    pub(crate) fn has_links(&self) -> bool {
        self.local.is_some()
    }

    /// Admits a message and queues it in one hold of the spinlock, as [`Route::reserve`] and
    /// [`Route::send`] would. It is pending in `block`, behind room for its record header.
    ///
    /// `in_buffer_with_ease` is tried before `in_buffer`, and takes the room only if no limit is near.
    ///
    /// Returns `None`, having done nothing, if the message has to take that longer way. It is only for
    /// a connection that [`Self::has_links`].
    ///
    /// Context: process, with no spinlock held.
    #[inline(always)]
    pub(crate) fn send_record(
        &self,
        backlog: &Arc<Backlog>,
        header: Header,
        in_buffer_with_ease: impl FnOnce() -> bool,
        in_buffer: impl FnOnce(bool) -> Option<Reserved>,
        block: &mut Appender,
    ) -> Option<Result> {
        let (port, len) = (header.dest_port, header.size());
        let mut state = self.lock();
        if state.is_closed() {
            return None;
        }
        let reserved = match state.reserve_with_ease(port, len, in_buffer_with_ease) {
            true => Reserved { wants_ack: false },
            false => state.reserve(backlog, port, len, in_buffer).ok()?,
        };
        match state.queue_record(backlog, header, reserved.wants_ack, block) {
            Ok(queued) => state.write(queued),
            Err(error) => {
                drop(state);
                self.unreserve(backlog, port, len);
                return Some(Err(error));
            }
        }
        Some(Ok(()))
    }

    /// Undoes [`Route::reserve`], in the send buffer too.
    #[cold]
    pub(crate) fn unreserve(&self, backlog: &Backlog, port: u16, len: usize) {
        backlog.release(Usage::message(len));
        // The message may have been the one to ask for an acknowledgement.
        backlog.forget_asking();
        if self.has_links() {
            self.lock().unreserve(port, len);
        }
    }
}

impl SelfConnection for Route {
    fn send(&self, message: Message) -> Result {
        Self::send(self, message)
    }

    fn send_if_up(&self, message: Message) -> Result {
        let mut state = self.lock();
        match state.is_up() {
            true => state.queue(message).map(|queued| state.write(queued)),
            false => Err(ENOTCONN),
        }
    }
}

impl Deref for Route {
    type Target = Connection;

    #[inline]
    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl Clone for Route {
    fn clone(&self) -> Self {
        Self::new(&self.0)
    }
}

impl Drop for Route {
    fn drop(&mut self) {
        self.routes.fetch_sub(1usize, Release);
    }
}
