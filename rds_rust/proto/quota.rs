// SPDX-License-Identifier: GPL-2.0

//! How much a socket may have queued.
//!
//! `SO_SNDBUF` and `SO_RCVBUF` count payload. A limit on the number of messages follows from each,
//! so that a flood of empty messages is pushed back as well.

/// The memory that a queued message takes besides its payload, rounded up.
pub(crate) const MESSAGE_OVERHEAD: usize = 128;
/// Room for what senders had already queued when a port became congested.
const HEADROOM: usize = 64 << 20;
/// Room on a loopback address, where programs count on sending far more than they have read.
const LOOPBACK_ROOM: usize = 8 << 20;

/// The messages in one queue of a socket.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub(crate) bytes: usize,
    pub(crate) messages: usize,
}

impl Usage {
    pub(crate) fn message(bytes: usize) -> Self {
        Self { bytes, messages: 1 }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.messages += other.messages;
    }

    pub(crate) fn remove(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.messages -= other.messages;
    }

    /// Whether a send queue takes another message, which may then overshoot `limit`.
    pub(crate) fn admits(&self, limit: usize) -> bool {
        self.bytes < limit && self.messages < max_messages(limit)
    }

    /// Whether a send queue is full enough that its messages should ask for acknowledgements.
    pub(crate) fn is_half_full(&self, limit: usize) -> bool {
        self.bytes >= limit / 2 || self.messages >= max_messages(limit) / 2
    }

    /// Whether a receive queue is congested: from above `limit` until below half of it.
    pub(crate) fn is_congested(&self, limit: usize, was_congested: bool) -> bool {
        match was_congested {
            true => self.is_half_full(limit),
            false => self.bytes > limit || self.messages > max_messages(limit),
        }
    }
}

fn max_messages(limit: usize) -> usize {
    limit / 16 + 1024
}

/// The memory past which a receive queue takes nothing more, whatever its senders do.
pub(crate) fn hard_limit(limit: usize) -> usize {
    limit.saturating_mul(16).saturating_add(HEADROOM)
}

/// Whether a receive queue on a loopback address, which takes `memory`, is congested.
pub(crate) fn is_loopback_congested(memory: usize, limit: usize, was_congested: bool) -> bool {
    let room = limit.saturating_mul(8).saturating_add(LOOPBACK_ROOM);
    memory > if was_congested { room / 2 } else { room }
}
