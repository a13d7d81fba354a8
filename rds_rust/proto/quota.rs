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
    /// The sum of their payloads.
    pub(crate) bytes: usize,
    /// Their number.
    pub(crate) messages: usize,
}

impl Usage {
    /// One message with so many `bytes` of payload.
    pub(crate) fn message(bytes: usize) -> Self {
        Self { bytes, messages: 1 }
    }

    /// Counts `other` in.
    pub(crate) fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.messages += other.messages;
    }

    /// Counts `other` out, which must have been added.
    pub(crate) fn remove(&mut self, other: Self) {
        self.bytes -= other.bytes;
        self.messages -= other.messages;
    }

    /// The memory that they take.
    pub(crate) fn memory(&self) -> usize {
        self.bytes + self.messages * MESSAGE_OVERHEAD
    }

    fn is_half_full(&self, limit: usize) -> bool {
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

/// What a socket has sent and the peers have not acknowledged. Each `limit` is `SO_SNDBUF`.
#[derive(Debug, Default)]
pub(crate) struct SendBuffer(Usage);

/// Room in a [`SendBuffer`] for one message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reserved {
    /// The buffer is half full, so the message should ask for an acknowledgement.
    pub(crate) wants_ack: bool,
}

impl SendBuffer {
    /// The messages in it.
    pub(crate) fn usage(&self) -> Usage {
        self.0
    }

    /// Whether it takes another message, which may then overshoot `limit`.
    #[inline]
    pub(crate) fn has_room(&self, limit: usize) -> bool {
        self.0.bytes < limit && self.0.messages < max_messages(limit)
    }

    /// Takes room for a message of `len` bytes, if there is any.
    #[inline]
    pub(crate) fn reserve(&mut self, len: usize, limit: usize) -> Option<Reserved> {
        self.has_room(limit).then(|| {
            self.0.add(Usage::message(len));
            Reserved {
                wants_ack: self.0.is_half_full(limit),
            }
        })
    }

    /// Gives room back. Returns whether to wake writers, who sleep only on a full buffer.
    #[must_use]
    pub(crate) fn release(&mut self, usage: Usage, limit: usize) -> bool {
        let was_full = !self.has_room(limit);
        self.0.remove(usage);
        was_full
    }
}

fn max_messages(limit: usize) -> usize {
    limit / 16 + 1024
}

/// The memory that all sockets together have queued on ports that were congested already.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Overflow {
    /// The bytes that it takes.
    pub(crate) used: usize,
    /// The bytes that it may take.
    pub(crate) max: usize,
}

/// Whether a receive queue that takes `memory` refuses more, whatever its senders do. `overflow` is
/// given if the port is congested.
#[inline]
pub(crate) fn is_overrun(memory: usize, limit: usize, overflow: Option<Overflow>) -> bool {
    memory > limit.saturating_mul(16).saturating_add(HEADROOM)
        || overflow.is_some_and(|overflow| overflow.used > overflow.max)
}

/// Whether a receive queue on a loopback address, which takes `memory`, is congested.
pub(crate) fn is_loopback_congested(memory: usize, limit: usize, was_congested: bool) -> bool {
    let room = limit.saturating_mul(8).saturating_add(LOOPBACK_ROOM);
    memory > if was_congested { room / 2 } else { room }
}
