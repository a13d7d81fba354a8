// SPDX-License-Identifier: GPL-2.0

//! What a connection remembers of the messages it has received, so that none is delivered twice.

/// The next sequence number to expect from the peer. It outlives links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct ReceiveSequence {
    /// Whose sequence numbers `expected` counts in: 0 for a C peer, which cannot say.
    peer_generation: u64,
    expected: u64,
}

impl ReceiveSequence {
    /// The generation of the peer's session, or 0 if it is not known.
    pub(super) fn peer_generation(&self) -> u64 {
        self.peer_generation
    }

    /// The sequence number that the next new message has at least.
    pub(crate) fn expected(&self) -> u64 {
        self.expected
    }

    /// The last sequence number received, or 0.
    pub(super) fn received(&self) -> u64 {
        self.expected.saturating_sub(1)
    }

    /// Starts afresh if the peer is not the one whose messages were counted so far.
    pub(super) fn meet(&mut self, generation: u64) {
        if generation != self.peer_generation {
            *self = Self {
                peer_generation: generation,
                expected: 0,
            };
        }
    }

    /// Whether a message with this number has been delivered.
    pub(super) fn has_seen(&self, sequence: u64) -> bool {
        sequence < self.expected
    }

    /// Records a delivery. It may go backwards: that is how a restarted C peer shows itself.
    pub(super) fn accept(&mut self, sequence: u64) {
        self.expected = sequence.wrapping_add(1);
    }
}
