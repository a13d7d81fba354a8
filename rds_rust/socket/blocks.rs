// SPDX-License-Identifier: GPL-2.0

//! The blocks that a socket copies its messages into. A steady sender uses the same ones in turn.
//!
//! Context: process, under the sender's lock.

use super::Socket;
use crate::{
    proto::address::Transport,
    session::payload::{
        BLOCK,
        SMALL, //
    },
    sys::{
        bytes::Appender,
        recycler::Recycler,
        work::WorkItem, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta, //
};

/// How often a socket lets go of the blocks that it has no use for, while it has any.
const TRIM_INTERVAL: Delta = Delta::from_millis(250);
/// A destination keeps a block of up to this size for good.
const KEPT: usize = 256;
/// The most full blocks that a socket keeps track of.
const MAX_SPARES: usize = 1024;
/// Blocks outlast their messages until a later request is signaled, so a socket needs so many more
/// than its send buffer takes.
const EXTRA_SPARES: usize = 64;

/// A socket's supply of blocks. They are charged to its memory cgroup, so no other socket gets them.
#[derive(Default)]
pub(super) struct Blocks {
    /// Those of the largest size that have been filled.
    spares: Recycler<Appender>,
    /// The cgroup was past half of a limit at the last allocation, so nothing large is kept.
    is_short: bool,
    /// The socket's trimming is due.
    will_trim: bool,
}

impl Blocks {
    /// The `open` block of a destination, with room for `len` bytes, which is at most a [`BLOCK`].
    #[inline(always)]
    pub(super) fn room<'a>(
        &mut self,
        socket: &Arc<Socket>,
        open: &'a mut Option<Appender>,
        len: usize,
    ) -> Result<&'a mut Appender> {
        if open.as_ref().is_none_or(|block| block.room() < len) {
            self.renew(socket, open, len)?;
        }
        open.as_mut().ok_or(ENOMEM)
    }

    /// Follows a large message that has been copied to the `open` block.
    pub(super) fn filled(&self, open: &mut Option<Appender>) {
        if self.is_short {
            *open = None;
        }
    }

    /// Replaces a block that is full. Blocks double for as long as their messages outlast them.
    #[inline(never)]
    fn renew(&mut self, socket: &Arc<Socket>, open: &mut Option<Appender>, len: usize) -> Result {
        let size = open.as_ref().map_or(0, Appender::capacity);
        if size >= len && open.as_mut().is_some_and(Appender::rewind) {
            return Ok(());
        }
        if let Some(full) = open.take().filter(|_| size == BLOCK && !self.is_short) {
            let limit = socket.sock.send_limit() / BLOCK * 2 + EXTRA_SPARES;
            self.spares.put(full, limit.min(MAX_SPARES));
        }
        let capacity = |most: usize| (size * 2).min(most).max(len).next_power_of_two();
        if capacity(BLOCK) == BLOCK {
            *open = self.spares.take(Appender::is_free);
        }
        if !open.as_mut().is_some_and(Appender::rewind) {
            self.look_at_cgroup(socket);
            let capacity = capacity(if self.is_short { SMALL } else { BLOCK });
            *open = Some(match socket.bound()?.transport {
                Transport::Tcp => Appender::for_tcp(capacity, GFP_KERNEL_ACCOUNT),
                Transport::Rdma | Transport::Loopback => {
                    Appender::new(capacity, GFP_KERNEL_ACCOUNT)
                }
            }?);
        }
        if capacity(BLOCK) > KEPT && !core::mem::replace(&mut self.will_trim, true) {
            socket.trimming.start(socket.clone());
            socket.trimming.run_after(TRIM_INTERVAL);
        }
        Ok(())
    }

    /// Nothing can reclaim a spare block, so those must not bring a cgroup near its limit.
    fn look_at_cgroup(&mut self, socket: &Socket) {
        self.is_short = false;
        socket
            .sock
            .for_each_cgroup_limit(|used, limit| self.is_short |= used > limit / 2);
        if self.is_short {
            self.spares = Recycler::default();
        }
    }
}

/// Trims the socket's blocks.
impl WorkItem for Socket {
    fn run(this: &Arc<Self>) {
        // A sender can hold the lock for as long as its process takes over a page fault.
        let Some(mut sending) = this.sender.try_lock() else {
            return this.trimming.run_after(TRIM_INTERVAL);
        };
        for destination in sending.destinations.iter_mut() {
            destination.block.take_if(|block| block.capacity() > KEPT);
        }
        let blocks = &mut sending.blocks;
        blocks.spares.expire();
        blocks.will_trim = blocks.spares.len() > 0;
        if blocks.will_trim {
            this.trimming.run_after(TRIM_INTERVAL);
        }
    }
}
