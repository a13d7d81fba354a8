// SPDX-License-Identifier: GPL-2.0

//! Charges a receive queue to the memory cgroup of its socket.
//!
//! Context: under the socket's spinlock.

use crate::{
    netns::Share,
    proto::quota::Pressure,
    sys::net::{
        cgroup::ReceiveCharge,
        sock::Sock, //
    }, //
};
use kernel::page::PAGE_SIZE;

pub(super) struct Charge {
    charged: ReceiveCharge,
    share: Share,
}

impl Charge {
    pub(super) fn new(sock: &Sock, share: Share) -> Self {
        Self {
            charged: ReceiveCharge::new(sock.clone()),
            share,
        }
    }

    #[inline]
    pub(super) fn pressure(&self) -> Pressure {
        self.share.pressure()
    }

    /// Whether others may have relieved the pressure, or raised it while the queue was empty.
    #[inline]
    pub(super) fn is_stale(&self, is_empty: bool) -> bool {
        is_empty || self.pressure() > Pressure::None
    }

    /// Looks at the pressure again if so.
    #[inline]
    pub(super) fn refresh(&mut self, sock: &Sock, is_empty: bool) {
        if self.is_stale(is_empty) {
            self.share.measure(sock);
        }
    }

    /// Follows a queue that has grown to take so much `memory`.
    #[inline]
    pub(super) fn grow(&mut self, sock: &Sock, memory: usize) {
        let pages = memory.div_ceil(PAGE_SIZE);
        if pages > self.charged.pages() {
            self.resize(sock, pages);
        }
    }

    /// Follows one that has shrunk. A page is kept, so that a message at a time costs nothing.
    #[inline]
    pub(super) fn shrink(&mut self, sock: &Sock, memory: usize) {
        let pages = memory.div_ceil(PAGE_SIZE) + 1;
        if pages < self.charged.pages() {
            self.resize(sock, pages);
        }
    }

    fn resize(&mut self, sock: &Sock, pages: usize) {
        self.charged.resize(pages);
        self.share.resize(self.charged.pages());
        self.share.measure(sock);
    }
}
