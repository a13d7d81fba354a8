// SPDX-License-Identifier: GPL-2.0

//! `SOCK_DESTROY`, by which an administrator ends a socket that its process still has open.

use super::Socket;
use crate::sys::compat::{
    ECONNABORTED,
    ENOTCONN, //
};
use kernel::{
    prelude::*,
    sync::atomic::{
        Acquire,
        Full, //
    }, //
};

impl Socket {
    /// Fails the calls on it, frees its port and discards both its queues. Its regions stay, and its
    /// operations end as cancelled ones do.
    ///
    /// Context: process; it sleeps. Any call on the socket may overlap it, also `close`.
    pub(super) fn destroy(&self) {
        // The error comes first, so that whoever finds the flag can find that too.
        if !self.is_destroyed() {
            self.sock.report_error(ECONNABORTED);
        }
        if self.is_destroyed.xchg(true, Full) {
            return;
        }
        self.sock.wake_all();

        // Whoever has this lock after us finds the flag, and neither binds nor queues a message.
        let mut sender = self.sender.lock();
        self.state.lock().peer = None;
        self.cancel_queued(&sender, None);
        // That keeps the sends of small messages, which do not look at the flag, from their way.
        sender
            .destinations
            .iter_mut()
            .for_each(|one| one.connection = None);
        sender.latest = None;
        drop(sender);

        let reader = self.reader.lock();
        self.stop_receiving();
        drop(reader);
        if let Ok(binding) = self.bound() {
            self.namespace.sockets().unbind(self, &binding.name);
        }
    }

    #[inline]
    pub(super) fn is_destroyed(&self) -> bool {
        self.is_destroyed.load(Acquire)
    }

    /// Fails if it has been destroyed: with the pending error, and from then on with `ENOTCONN`.
    #[inline]
    pub(super) fn check_alive(&self) -> Result {
        match self.is_destroyed() {
            true => self.sock.take_error().and(Err(ENOTCONN)),
            false => Ok(()),
        }
    }
}
