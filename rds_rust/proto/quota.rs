// SPDX-License-Identifier: GPL-2.0

//! How much a socket may have queued.
//!
//! `SO_SNDBUF` and `SO_RCVBUF` count payload. A limit on the number of messages follows from each,
//! so that a flood of empty messages is pushed back as well.

/// The memory that a queued message takes besides its payload, rounded up.
pub(crate) const MESSAGE_OVERHEAD: usize = 128;
/// The least by which those who are not to blame may pass the limit on all congested ports.
const MIN_RESERVE: usize = 64 << 20;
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
    /// The message should ask for an acknowledgement.
    pub(crate) wants_ack: bool,
}

/// One destination of a socket.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Destination {
    /// What the socket has queued for it.
    pub(crate) usage: Usage,
    /// Messages can flow to it.
    pub(crate) is_up: bool,
}

impl From<Usage> for SendBuffer {
    #[inline(always)]
    fn from(usage: Usage) -> Self {
        Self(usage)
    }
}

impl SendBuffer {
    /// The messages in it.
    pub(crate) fn usage(&self) -> Usage {
        self.0
    }

    /// Whether it takes a message for any destination, which may then overshoot `limit`.
    #[inline]
    pub(crate) fn has_room(&self, limit: usize) -> bool {
        self.0.bytes < limit && self.0.messages < max_messages(limit)
    }

    /// Whether it takes one for this destination.
    ///
    /// A dead peer's messages can fill the buffer. So a destination that is up can always have a
    /// quarter of it, and any other the one message that makes it connect, as far as is affordable.
    #[inline]
    pub(crate) fn has_room_for(&self, to: Destination, limit: usize) -> bool {
        let Usage { bytes, messages } = to.usage;
        self.has_room(limit)
            || match to.is_up {
                true => bytes < limit / 4 && messages < max_messages(limit) / 4,
                false => messages == 0 && self.has_room(limit.saturating_mul(4)),
            }
    }

    /// Whether it is less than half full even with one more message of `len` bytes. That is then
    /// admitted for any destination, and asks for no acknowledgement.
    #[inline(always)]
    pub(crate) fn stays_below_half(&self, len: usize, limit: usize) -> bool {
        let mut usage = self.0;
        usage.add(Usage::message(len));
        !usage.is_half_full(limit)
    }

    /// Takes room for a message of `len` bytes.
    #[inline]
    pub(crate) fn add(&mut self, len: usize) {
        self.0.add(Usage::message(len));
    }

    /// Whether the newest of the messages `queued` for a destination asks for an acknowledgement.
    /// The `unasked` ones are those since the last that did.
    ///
    /// Once the buffer is half full, answers have to be on their way for most of it. If every
    /// message asked, each answer would make room for one, and they would be posted one by one.
    #[inline]
    pub(crate) fn wants_ack(&self, queued: Usage, unasked: Usage, limit: usize) -> bool {
        self.0.is_half_full(limit)
            && (unasked.bytes > queued.bytes / 8 || unasked.messages > queued.messages / 8)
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

impl Overflow {
    /// Whether a congested port that takes `memory` refuses a message, which costs its link.
    ///
    /// There is a reserve above the limit, so that a port which has used it all up harms no other.
    /// That is for senders that `keep_allowance`, and for ports that hold little.
    pub(crate) fn refuses(self, memory: usize, keep_allowance: bool) -> bool {
        let reserve = match keep_allowance || memory < self.max / 16 {
            true => MIN_RESERVE.max(self.max / 2),
            false => 0,
        };
        self.used > self.max.saturating_add(reserve)
    }
}

/// How near the sockets of a memory cgroup have brought it to its limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Pressure {
    /// Only their own limits apply.
    #[default]
    None,
    /// Each queue takes one message at a time.
    High,
    /// They are to be charged no more.
    Critical,
}

impl Pressure {
    /// That of a cgroup of which queued messages take `queued`, all else included `used`.
    ///
    /// Queued messages cannot be reclaimed, so they stop short of the `limit`, where a task would
    /// be killed. But the page cache keeps many a cgroup there, and gives way to a small share.
    pub(crate) fn of(queued: usize, used: usize, limit: usize) -> Self {
        if queued > limit / 4 * 3 {
            Self::Critical
        } else if queued > limit / 2 || (queued > limit / 16 && used > limit / 8 * 7) {
            Self::High
        } else {
            Self::None
        }
    }
}

/// Whether a receive queue on a loopback address, which takes `memory`, is congested.
pub(crate) fn is_loopback_congested(memory: usize, limit: usize, was_congested: bool) -> bool {
    let room = limit.saturating_mul(8).saturating_add(LOOPBACK_ROOM);
    memory > if was_congested { room / 2 } else { room }
}
