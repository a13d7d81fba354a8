// SPDX-License-Identifier: GPL-2.0

//! What a connection remembers of the messages it has received, so that none is delivered twice.

/// Outlives links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Inbox {
    /// Whose sequence numbers `expected` counts in: 0 for a C peer, which cannot say.
    peer_incarnation: u64,
    expected: u64,
}

impl Inbox {
    pub(crate) fn peer_incarnation(&self) -> u64 {
        self.peer_incarnation
    }

    pub(crate) fn expected(&self) -> u64 {
        self.expected
    }

    /// The last sequence number received, or 0.
    pub(crate) fn received(&self) -> u64 {
        self.expected.saturating_sub(1)
    }

    /// Starts afresh if the peer is not the one that this inbox knew.
    pub(crate) fn meet(&mut self, incarnation: u64) {
        if incarnation != self.peer_incarnation {
            *self = Self {
                peer_incarnation: incarnation,
                expected: 0,
            };
        }
    }

    pub(crate) fn has_seen(&self, sequence: u64) -> bool {
        sequence < self.expected
    }

    /// Records a delivery. It may go backwards: that is how a restarted C peer shows itself.
    pub(crate) fn accept(&mut self, sequence: u64) {
        self.expected = sequence.wrapping_add(1);
    }
}
