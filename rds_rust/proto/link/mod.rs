// SPDX-License-Identifier: GPL-2.0

//! What any link has, whichever transport carries it: why it waits, its timer, packing and reassembly.
//!
//! Rings and credits are particular to RDMA, and are in [`super::rdma`].

pub(super) mod packing;
pub(super) mod reassembly;

pub(crate) use packing::Part;
pub(crate) use reassembly::{
    Arrival,
    Disposition,
    Fragment,
    Reassembly, //
};

use super::time::Duration;

/// The time between two ticks of a link.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// The number of ticks that cover `duration`.
pub(super) fn ticks(duration: Duration) -> u32 {
    u32::try_from(duration.as_millis().div_ceil(TICK.as_millis())).unwrap_or(u32::MAX)
}

/// Why the sender stops. Each but `Nothing` names an event that is on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Wait {
    /// There is nothing to send.
    Nothing,
    /// The link is not open yet.
    Handshake,
    /// The send queue is full.
    Slot,
    /// The peer has to grant a credit.
    Credit,
    /// An RDMA read has to complete first.
    Read,
    /// The link is busy, and what waits will share a frame when the peer acknowledges.
    Packing,
    /// The peer has to answer a cookie check.
    Check,
    /// TCP has to make room in its send buffer.
    Buffer,
}

impl Wait {
    /// The name in debugfs. `rdsctl` parses it, so it must not change.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Nothing => "Nothing",
            Self::Handshake => "Handshake",
            Self::Slot => "Slot",
            Self::Credit => "Credit",
            Self::Read => "Read",
            Self::Packing => "Packing",
            Self::Check => "Check",
            Self::Buffer => "Buffer",
        }
    }
}

/// What a link asks for after a tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Tick {
    /// No more ticks until something is sent or received.
    Rest,
    /// Another tick, after [`TICK`].
    Again,
    /// The peer has been silent for the whole timeout, so the link is to be dropped.
    PeerIsDead,
}
