// SPDX-License-Identifier: GPL-2.0

//! What a session remembers of a C peer over TCP, which numbers the messages of each lane apart.

use super::super::wire::tcp::LANES;

/// How a peer's streams are told apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Naming {
    /// It has not said yet. Until it does, source ports are taken to name lanes.
    #[default]
    Unknown,
    /// A stream's source port names its lane.
    ByPort,
    /// Its source ports mean nothing, as in older kernels. The first stream is its lane 0.
    ByOrder,
}

/// The receive sequences of a C peer's lanes. It outlives links.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Lanes {
    /// The sequence number that the next new message has at least, on each lane.
    expected: [u64; LANES],
    /// The generation that those count in, or 0 if it is not known.
    generation: u32,
    /// How its streams are told apart.
    pub(super) naming: Naming,
    /// The lane that stood for the peer's lane 0 on the last link.
    main: u8,
    /// This end has called the peer, and found the C module.
    pub(super) is_caller: bool,
}

impl Lanes {
    /// Whether only this end can connect, and so has to for ever. A C node with the higher address
    /// asks to be called just once.
    pub(crate) fn peer_cannot_call(&self) -> bool {
        self.is_caller
    }

    /// The sequence number that the next new message on `lane` has at least.
    pub(super) fn expected(&self, lane: usize) -> u64 {
        self.expected.get(lane).copied().unwrap_or(0)
    }

    /// Sets that.
    pub(super) fn expect(&mut self, lane: usize, sequence: u64) {
        if let Some(expected) = self.expected.get_mut(lane) {
            *expected = sequence;
        }
    }

    /// Expects anything on every lane if the peer has restarted.
    pub(super) fn meet(&mut self, generation: u32) {
        if generation != 0 {
            if ![0, generation].contains(&self.generation) {
                self.expected = [0; LANES];
            }
            self.generation = generation;
        }
    }

    /// Has `lane` stand for the peer's lane 0 from now on.
    pub(super) fn set_main(&mut self, lane: usize) {
        self.main = lane as u8;
    }

    /// What was expected on the lane that last did.
    pub(super) fn expected_on_main(&self) -> u64 {
        self.expected(self.main.into())
    }
}
