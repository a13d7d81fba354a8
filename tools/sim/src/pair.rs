// SPDX-License-Identifier: GPL-2.0

//! Two links that are joined to each other, with the frames that are on their way.

use crate::{
    proto::{
        rdma::{Link, Settings, TransportType},
        Mode, Role,
    },
    rig::{Rig, SETTINGS},
};
use std::collections::VecDeque;

pub(crate) struct Pair {
    pub(crate) ends: [Rig; 2],
    /// What each has sent, and the other has not received.
    pub(crate) wires: [VecDeque<Vec<u8>>; 2],
    settings: Settings,
}

impl Pair {
    /// Neither end has sent anything.
    pub(crate) fn new() -> Self {
        Self::with(SETTINGS)
    }

    pub(crate) fn with(settings: Settings) -> Self {
        let mut pair = Self {
            ends: [Mode::Native; 2].map(Rig::accepting),
            wires: Default::default(),
            settings,
        };
        pair.reconnect();
        pair
    }

    /// Loses what is on its way.
    pub(crate) fn reconnect(&mut self) {
        self.wires = Default::default();
        for (end, role) in self.ends.iter_mut().zip([Role::Active, Role::Passive]) {
            end.replace_link(Link::new(
                Mode::Native,
                role,
                TransportType::Ib,
                &self.settings,
            ));
        }
    }

    /// Has an end send all that it will.
    pub(crate) fn transmit(&mut self, from: usize) {
        let sent = self.ends[from].transmit();
        self.wires[from].extend(sent.into_iter().map(|(_, bytes)| bytes));
    }

    /// Has the oldest frame of an end arrive, if there is one. Returns the bits that it cleared.
    pub(crate) fn carry(&mut self, from: usize) -> Option<u64> {
        let frame = self.wires[from].pop_front()?;
        Some(self.ends[1 - from].feed(&frame).unwrap())
    }
}
