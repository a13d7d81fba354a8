// SPDX-License-Identifier: GPL-2.0

//! Everything that can happen to one side of the world.

use super::{ledger::Letter, ports::PortSet};

/// How much a host gets done before memory or its handler's turn runs out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Budget {
    pub(crate) receives: u32,
    pub(crate) sends: u32,
}

impl Budget {
    pub(crate) const AMPLE: Self = Self {
        receives: u32::MAX,
        sends: u32::MAX,
    };
    pub(crate) const NO_RECEIVES: Self = Self {
        receives: 0,
        ..Self::AMPLE
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Action {
    /// Accepts the peer's request.
    Accept,
    /// Hears from the connection manager: first the reply, then, on the other side, that the
    /// reply was taken.
    Establish,
    /// Frees what is acknowledged, posts receives, and sends.
    Run(Budget),
    /// Its adapter carries out one request.
    Transmit,
    /// One request that iWARP has completed reaches the peer.
    Land,
    /// The response to its oldest read, write or atomic comes back.
    Response,
    /// Polls one send completion.
    Complete,
    /// Is woken, and polls one frame.
    Receive,
    /// Delivers the messages of the frame that it has taken.
    Deliver,
    /// Drops a connection that has failed.
    Close,

    /// Polls one frame without having been woken.
    Peek,
    /// Polls one frame, and lets go of the connection's lock before it delivers the messages.
    Take,
    /// Delivers one message of that frame and takes the lock again, as it does for a ping.
    DeliverOne,
    Tick,
    Submit(Letter),
    Cancel {
        socket: u8,
    },
    /// Gives each of a socket's messages an entry of its own, as a cancel by port does first.
    Separate {
        socket: u8,
    },
    /// Frees its transient region.
    Free,
    /// Flips the congestion of these ports.
    Congest(PortSet),

    /// The fabric fails, for both sides. With `fakes_read`, its adapter may report a read that it has
    /// not finished.
    Break {
        fakes_read: bool,
    },
    /// Its completion queues overflow, which ends the connection.
    Overflow,
    /// Its adapter will refuse a post after taking this many.
    RefusePost(u32),
    /// Polls one frame, and has no memory for a message.
    ReceiveWithoutMemory,
    /// Loses all state. With `swap` it changes from one module to the other.
    Restart {
        swap: bool,
    },
}

impl Action {
    /// What is bound to happen once it can. Liveness rests on these alone, and no timer is among
    /// them.
    pub(crate) const INEVITABLE: [Self; 10] = [
        Self::Close,
        Self::Accept,
        Self::Establish,
        Self::Run(Budget::AMPLE),
        Self::Transmit,
        Self::Land,
        Self::Response,
        Self::Complete,
        Self::Receive,
        Self::Deliver,
    ];
}
