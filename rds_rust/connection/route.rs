// SPDX-License-Identifier: GPL-2.0

//! A sender's hold on a connection.

use super::Connection;
use crate::transport::{
    loopback,
    Message, //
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

    /// Whether the peer's `port` is congested.
    #[inline]
    pub(crate) fn is_congested(&self, port: u16) -> bool {
        match self.local {
            Some(_) => self.lock().is_congested(port),
            None => loopback::is_congested(self.host.ports(), &self.key, port),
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
