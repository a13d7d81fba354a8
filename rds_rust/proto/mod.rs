// SPDX-License-Identifier: GPL-2.0

//! Every protocol decision, as plain types: events in, actions out, time as an argument.
//!
//! Nothing here allocates, locks, reads a clock or does I/O, so the host tests in `tools/sim` run
//! this very code.

#![forbid(unsafe_code)]

pub(crate) mod address;
pub(crate) mod congestion;
pub(crate) mod control;
pub(crate) mod credits;
pub(crate) mod inbox;
pub(crate) mod lifecycle;
pub(crate) mod link;
pub(crate) mod outbox;
pub(crate) mod quota;
pub(crate) mod ring;
pub(crate) mod wire;

/// The largest message, and the largest RDMA transfer.
pub(crate) const MAX_MESSAGE: usize = 1 << 20;

/// What identifies a message and travels with it, in either wire mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Envelope {
    pub(crate) sequence: u64,
    pub(crate) len: u32,
    pub(crate) source_port: u16,
    pub(crate) dest_port: u16,
    /// A memory region that the sender offers, or 0.
    pub(crate) cookie: u64,
    /// The key of the receiver's region that the sender has just read or written.
    pub(crate) used_key: Option<u32>,
}

impl Envelope {
    /// A probe reaches no socket: it exists to be acknowledged.
    pub(crate) fn is_probe(&self) -> bool {
        self.source_port == 0 && self.dest_port == 0
    }

    pub(crate) fn size(&self) -> usize {
        self.len as usize
    }
}

/// How the two ends of a link talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    /// The protocol of the kernel's C module.
    Classic,
    /// Credits, packing and incarnations, between two nodes that run this module.
    Native,
}

/// A way in which a peer broke the protocol. Each one ends the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    Truncated,
    Checksum,
    Length,
    Fragment,
    Credit,
    Acknowledgement,
    Sequence,
    Congestion,
    Greeting,
    Flags,
}
