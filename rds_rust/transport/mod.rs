// SPDX-License-Identifier: GPL-2.0

//! Carries out what [`crate::proto`] decides, on InfiniBand, RoCE and iWARP alike.
//!
//! The layer above sends through a [`Route`], and is reached through the traits in this file.
//!
//! # Lock order
//!
//! Sleeping locks: a socket's `sender` or `reader`, or the table of namespaces, then a connection's
//! `attempt`, then a node's `setup` or the adapter table, and last a siw device's quarantine.
//!
//! Spinlocks: a node's tables, a connection's `state`, a namespace's ports or watchers, a socket's
//! `state`, and last a local address's map or a region's slot.

#![forbid(unsafe_code)]

mod adapters;
mod budget;
mod cause;
mod connection;
pub(crate) mod deque;
mod endpoint;
mod listen;
mod local;
mod loopback;
mod node;
mod operations;
mod owner;
mod payload;
mod receive;
mod regions;
mod report;
mod send;
pub(crate) mod snapshot;
pub(crate) mod stats;
mod trace;
pub(crate) mod tuning;

pub(crate) use connection::{
    Body,
    Route, //
};
pub(crate) use listen::Listening;
pub(crate) use local::{
    socket_address,
    LocalAddress, //
};
pub(crate) use node::Node;
pub(crate) use operations::{
    Operation,
    Work, //
};
pub(crate) use payload::{
    Payload,
    Stash,
    SMALL, //
};
pub(crate) use regions::Registration;

use crate::{
    proto::{
        address::{
            Address,
            Path, //
        },
        quota::Usage,
        Envelope, //
    },
    sys::{
        deferred::Reaper,
        lend::{
            Lender,
            Loan, //
        },
        rdma::device::Client, //
    },
};
use adapters::Adapters;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// The bound ports of a node.
pub(crate) trait Ports: Send + Sync {
    fn find(&self, address: &Address, port: u16) -> Option<Arc<dyn Receiver>>;
    /// Some port of a peer, for each of these bits, is no longer congested.
    fn cleared(&self, bits: u64);
}

/// What is bound to a port. It is called under a connection's spinlock.
pub(crate) trait Receiver: Send + Sync {
    /// Queues a message, and returns whether that made the port congested. On an error the message
    /// is not acknowledged.
    fn deliver(&self, delivery: Delivery<'_>) -> Result<bool, Refusal>;
    /// Ends a batch of deliveries.
    fn wake(&self);
    fn is_congested(&self) -> bool;
}

pub(crate) struct Delivery<'a> {
    pub(crate) path: &'a Path,
    pub(crate) envelope: &'a Envelope,
    pub(crate) data: Data<'a>,
    /// When its first frame was polled, by the local clock.
    pub(crate) arrived: u64,
}

pub(crate) enum Data<'a> {
    /// Fewer than [`SMALL`] bytes, in a buffer that is about to be used again.
    Borrowed(&'a [u8]),
    Shared(Payload),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Refusal {
    NoMemory,
    /// The port has been congested for long, and its hard limit is reached.
    Overrun,
}

/// Where messages come from. It is called under a connection's spinlock.
pub(crate) trait Sender: Send + Sync {
    /// These messages were acknowledged, cancelled or discarded.
    fn released(&self, usage: Usage);
}

/// How an operation ended, with the numbers of `RDS_CMSG_RDMA_STATUS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Status {
    Success = 0,
    RemoteError = 1,
    Cancelled = 2,
    Dropped = 3,
    OtherError = 4,
}

/// Is told once how a queued operation ended, when the device has let go of its memory. It is
/// called under a connection's spinlock.
pub(crate) trait Outcome: Send {
    fn report(&mut self, status: Status);
}

/// What the nodes of all namespaces share.
#[derive(Clone)]
pub(crate) struct Fabric {
    adapters: Arc<Adapters>,
    reaper: Loan<Reaper>,
    /// For what may take seconds to drop, so that flushing `reaper` never does.
    slow_reaper: Loan<Reaper>,
}

/// The module's hold on the RDMA stack. It is dropped after every [`Listening`].
pub(crate) struct Transport {
    _client: Client<Adapters>,
    adapters: Arc<Adapters>,
    slow_reaper: Lender<Reaper>,
    reaper: Lender<Reaper>,
}

impl Transport {
    pub(crate) fn new() -> Result<Self> {
        let reaper = Lender::new(Reaper::new()?)?;
        let slow_reaper = Lender::new(Reaper::new()?)?;
        let adapters = Adapters::new()?;
        Ok(Self {
            _client: Client::register(adapters.clone())?,
            adapters,
            slow_reaper,
            reaper,
        })
    }

    pub(crate) fn fabric(&self) -> Fabric {
        Fabric {
            adapters: self.adapters.clone(),
            reaper: self.reaper.lend(),
            slow_reaper: self.slow_reaper.lend(),
        }
    }
}
