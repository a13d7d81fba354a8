// SPDX-License-Identifier: GPL-2.0

//! Ends a link. It never waits for the peer.

use super::{
    super::{
        operations::Operations,
        Context, //
    },
    Link, //
};
use crate::{
    proto::{
        self,
        rdma::operation::{
            Fault,
            FaultKind, //
        },
        Peer, //
    },
    session::congestion::LocalCongestion,
    stats::Counter,
    sys::{
        cleanup::Deferred,
        rdma::queue_pair::Failure, //
    },
    trace,
    transport::{
        Cause,
        Events,
        Session, //
    }, //
};

/// What is left of a link once its queue pair is gone.
pub(crate) struct Drained {
    /// The protocol's state, with the slots retired that completed during the drain.
    protocol: proto::rdma::Link,
    /// The operations that have yet to be reported.
    operations: Operations,
    /// The request that made the queue pair fail, if one did.
    fault: Option<Fault>,
    /// Why it failed, which the device may have said only during the drain.
    pub(in crate::transport) cause: Option<Cause>,
}

impl<E: Events> Link<E> {
    /// Flushes and destroys the queue pair. With a `context`, the latter is left to its workqueue.
    pub(in crate::transport) fn drain(mut self, context: Option<&Context>) -> Drained {
        self.counters.count(Counter::Drain);
        self.counters.add(
            Counter::DrainUnsignaled,
            (self.protocol.ring().unsignaled() > 0).into(),
        );
        trace::drain_begin(&self.key, &self.protocol);
        let result = self.qp.drain();
        self.counters
            .add(Counter::DrainFailed, (!result.flushed).into());
        self.protocol.retire(result.retired);
        trace::drain_end(&self.key, &self.protocol, result);
        let (fault, cause) = (self.qp.failure().and_then(fault), self.cause());
        if let Some(context) = context.filter(|_| self.qp.detach()) {
            // Without memory for that, it is destroyed here.
            let _ = Deferred::new(self.qp, &context.resources.slow_cleanup);
        }
        Drained {
            fault,
            cause,
            protocol: self.protocol,
            operations: self.operations,
        }
    }
}

/// A failed completion in the protocol's terms, if it is that of a send request.
fn fault(failure: Failure) -> Option<Fault> {
    let kind = if failure.is_remote_access() {
        FaultKind::RemoteAccess
    } else if failure.is_connection_error() {
        FaultKind::LostContact
    } else {
        FaultKind::Other
    };
    Some(Fault {
        slot: failure.slot?,
        kind,
    })
}

impl Drained {
    /// What the peer has shown of itself, if the link was ever open.
    pub(in crate::transport) fn peer(&self) -> Option<Peer> {
        self.protocol.is_open().then(|| self.protocol.peer())
    }

    /// Reports or resumes the operations, and records whether the peer is owed a congestion map.
    pub(in crate::transport) fn settle(self, session: &mut Session, local: &LocalCongestion) {
        self.protocol
            .ended(session.protocol_mut(), local.read().map());
        self.operations.settle(&self.protocol, session, self.fault);
    }
}
