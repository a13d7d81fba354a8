// SPDX-License-Identifier: GPL-2.0

//! Every protocol decision, as plain types: events in, actions out, time as an argument.
//!
//! Nothing here allocates, locks, reads a clock or does I/O, so the host tests in `tools/sim` run
//! this very code.

#![forbid(unsafe_code)]

pub(crate) mod address;
pub(crate) mod allowance;
pub(crate) mod congestion;
pub(crate) mod control;
pub(crate) mod handoff;
pub(crate) mod lifecycle;
pub(crate) mod link;
pub(crate) mod notice;
pub(crate) mod outbox;
pub(crate) mod pacing;
pub(crate) mod path;
pub(crate) mod quota;
pub(crate) mod rdma;
pub(crate) mod region;
pub(crate) mod sequence;
pub(crate) mod session;
pub(crate) mod tcp;
pub(crate) mod time;
mod violation;
pub(crate) mod wire;

pub(crate) use violation::{
    Layout,
    Violation, //
};

/// The largest message, and the largest RDMA transfer.
pub(crate) const MAX_MESSAGE: usize = 1 << 20;

/// What identifies a message and travels with it, in either wire mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Header {
    /// The message's number in its connection.
    pub(crate) sequence: u64,
    /// The length of the payload in bytes.
    pub(crate) len: u32,
    /// The sender's port.
    pub(crate) source_port: u16,
    /// The receiver's port.
    pub(crate) dest_port: u16,
    /// A memory region that the sender offers, or 0.
    pub(crate) cookie: u64,
    /// The key of the receiver's region that the sender has just read or written, or else its
    /// [`region::touched_key`].
    pub(crate) used_key: Option<u32>,
}

impl Header {
    /// That of a plain message of `len` bytes, which has no number yet.
    #[inline(always)]
    pub(crate) fn new(len: usize, source_port: u16, dest_port: u16) -> Self {
        Self {
            len: len as u32,
            source_port,
            dest_port,
            ..Self::default()
        }
    }

    /// A probe reaches no socket: it exists to be acknowledged.
    pub(crate) fn is_probe(&self) -> bool {
        self.source_port == 0 && self.dest_port == 0
    }

    /// A ping is for port 0, which the module answers itself.
    pub(crate) fn is_ping(&self) -> bool {
        self.dest_port == 0 && !self.is_probe()
    }

    /// The header of the answer to this ping.
    pub(crate) fn pong(&self) -> Self {
        Self {
            dest_port: self.source_port,
            ..Self::default()
        }
    }

    /// Whether this is the answer to a ping.
    fn is_pong(&self) -> bool {
        self.source_port == 0 && !self.is_probe()
    }

    /// The length of the payload, for use as an index.
    pub(crate) fn size(&self) -> usize {
        self.len as usize
    }
}

/// How the two ends of a link talk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    /// The protocol of the kernel's C module.
    Classic,
    /// Credits, packing and generations, between two nodes that run this module.
    Native,
}

impl Mode {
    /// The name in debugfs. `rdsctl` parses it, so it must not change.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Classic => "Classic",
            Self::Native => "Native",
        }
    }
}

/// What an open link has shown of the other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Peer {
    /// How it talks.
    pub(crate) mode: Mode,
    /// Where it says that its connection requests come from.
    pub(crate) origin: lifecycle::Origin,
    /// It knows how to use several paths.
    pub(crate) has_paths: bool,
}

/// The two sides of connection establishment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Role {
    /// The side that sends the request.
    Active,
    /// The side that accepts it.
    Passive,
}
