// SPDX-License-Identifier: GPL-2.0

//! A sender's hold on a connection.

use super::Connection;
use crate::{
    proto::quota::{
        Reserved,
        Usage, //
    },
    session::backlog::Backlog,
    sys::compat::ENOTCONN,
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

/// The way to send on a connection. It keeps that from being evicted.
///
/// Context: process, with no spinlock held.
pub(crate) struct Route(Arc<Connection>);

impl Route {
    /// Makes a route. The caller holds the lock of the table that lists `connection`, or a route.
    pub(crate) fn new(connection: &Arc<Connection>) -> Self {
        connection.routes.add(1usize, Relaxed);
        Self(connection.clone())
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

    /// Admits a message of `len` bytes, which [`Self::send`] or [`Self::unreserve`] has to follow.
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

    /// Undoes [`Self::reserve`], in the send buffer too.
    pub(crate) fn unreserve(&self, backlog: &Backlog, port: u16, len: usize) {
        backlog.release(Usage::message(len));
        // The message may have been the one to ask for an acknowledgement.
        backlog.set_unasked(backlog.usage());
        if self.local.is_some() {
            self.lock().unreserve(port, len);
        }
    }

    /// Queues a message, and sends it if it can. On an error nothing is released or reported.
    #[inline]
    pub(crate) fn send(&self, mut message: Message) -> Result {
        if self.local.is_some() {
            return self.lock().queue(message);
        }
        message.header.sequence = self.lock().take_sequence();
        loopback::send(self.host.ports(), &self.key, message)
    }
}

impl SelfConnection for Route {
    fn send(&self, message: Message) -> Result {
        Self::send(self, message)
    }

    fn send_if_up(&self, message: Message) -> Result {
        let mut state = self.lock();
        match state.is_up() {
            true => state.queue(message),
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
