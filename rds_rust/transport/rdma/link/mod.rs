// SPDX-License-Identifier: GPL-2.0

//! A queue pair with its protocol state. Each attempt to connect makes a new one.

mod buffers;
mod checks;
mod drain;
mod operate;
mod receive;
mod reception;
mod report;
mod send;

pub(crate) use buffers::{
    Allocation,
    Memory, //
};
pub(crate) use drain::Drained;
pub(crate) use reception::Reception;
pub(crate) use report::LinkInfo;

use super::{
    attempt::Progress,
    devices::{
        transport_type,
        Subscription, //
    },
    operations::Operations,
    permissions::Permissions,
    Context, //
};
use crate::{
    proto::{
        self,
        address::{
            Address,
            ConnectionKey, //
        },
        congestion::Groups,
        link::{
            Tick,
            Wait, //
        },
        path::Activity,
        rdma::Settings,
        wire::handshake::Hello,
        Mode,
        Peer,
        Role, //
    },
    session::overflow::Share,
    stats::Counters,
    sys::rdma::queue_pair::{
        Depths,
        QueuePair, //
    },
    sysctl,
    trace,
    transport::{
        Events,
        Flow,
        Session, //
    }, //
};
use buffers::Buffers;
use checks::Aliasing;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// One link. The methods that have a namesake in the seam do as that says.
pub(crate) struct Link<E: Events> {
    /// The connection that it serves, for the log and the tracepoints.
    key: ConnectionKey,
    /// Those of its namespace.
    counters: Counters,
    /// What is posted to and polled.
    qp: QueuePair<E>,
    /// Decides what is posted, and makes sense of what arrives.
    protocol: proto::rdma::Link,
    /// The operations that have been started and not reported.
    operations: Operations,
    /// Answers the peer's cookie checks.
    permissions: Arc<Permissions>,
    /// How far the registration has come that one of those waits for.
    aliasing: Aliasing,
    /// What it has done since it was last asked.
    activity: Activity,
    /// Why the sender last stopped.
    wait: Wait,
    /// The size of the newest request, for the report of a post that fails.
    last_len: usize,
    /// A request has failed for want of memory, and the worker has not supplied any since.
    needs_scratch: bool,
    /// The receive buffers that are not posted, and the memory of all.
    buffers: Buffers,
    /// Its share of the room on congested ports, if it can tell its peer of that.
    share: Option<Share>,
    /// It comes after the queue pair, so that it lasts for as long as that holds the device.
    _subscription: Subscription,
}

impl<E: Events> Link<E> {
    /// Makes the link that `reply` has settled on, to this address of the `peer`, with its receives
    /// staged.
    ///
    /// Context: the worker, without the spinlock; it sleeps.
    pub(super) fn new(
        context: &Context,
        qp: QueuePair<E>,
        subscription: Subscription,
        key: ConnectionKey,
        peer: Address,
        reply: &Hello,
        role: Role,
    ) -> Result<KBox<Self>> {
        let (limits, mode) = (qp.domain().limits(), reply.mode);
        let transport = transport_type(limits);
        let settings = Settings {
            avoid_fence: !limits.fences,
            signaled_len: limits.signaled_len as usize,
            small_buffers: reply.small_buffers,
            is_alternate: peer != key.peer,
            ..sysctl::settings(qp.slots().send, qp.slots().receive)
        };
        let link = Self {
            key,
            counters: context.counters.clone(),
            qp,
            protocol: proto::rdma::Link::new(mode, role, transport, &settings),
            operations: Operations::new(),
            permissions: context.permissions.clone(),
            aliasing: Aliasing::None,
            activity: Activity::default(),
            wait: Wait::Handshake,
            last_len: 0,
            needs_scratch: false,
            buffers: Buffers::default(),
            share: (mode == Mode::Native).then(Share::new),
            _subscription: subscription,
        };
        let mut link = KBox::new(link, GFP_KERNEL)?;
        if let Some(frames) = link.protocol.solicited_within() {
            link.qp.expect_solicited_within(frames);
        }
        if mode == Mode::Classic {
            link.qp.stop_relaying();
        }
        match link.stage_receives(GFP_KERNEL)? {
            Flow::Done => Ok(link),
            Flow::NeedsWorker | Flow::NeedsWrite => Err(ENOMEM),
        }
    }

    /// Sends the reply to the request that the link was made for.
    ///
    /// Context: as for [`Self::new`].
    pub(super) fn accept(&mut self, reply: &[u8], depths: Depths) -> Result {
        self.qp.accept(reply, depths)
    }

    /// Starts to poll for completions.
    pub(in crate::transport) fn start(&mut self, congested: &Groups) {
        self.protocol.ports_changed(congested);
        self.qp.schedule();
    }

    /// Only the end of the handshake concerns a link.
    pub(in crate::transport) fn progressed(&mut self, progress: Progress) {
        if let Progress::Established(_) = progress {
            self.protocol.established();
        }
    }

    /// The state of the rings and the credits.
    #[inline]
    pub(in crate::transport) fn protocol(&self) -> &proto::rdma::Link {
        &self.protocol
    }

    /// How the two ends talk.
    pub(in crate::transport) fn mode(&self) -> Mode {
        self.protocol.mode()
    }

    /// What the peer has shown of itself.
    pub(in crate::transport) fn peer(&self) -> Peer {
        self.protocol.peer()
    }

    /// Whether messages can flow.
    #[inline]
    pub(in crate::transport) fn is_open(&self) -> bool {
        self.protocol.is_open()
    }

    /// What it has done since the last call.
    pub(in crate::transport) fn take_activity(&mut self) -> Activity {
        core::mem::take(&mut self.activity)
    }

    /// Has the next frames name these groups of local ports.
    pub(in crate::transport) fn ports_changed(&mut self, changed: &Groups) {
        self.protocol.ports_changed(changed);
        trace::local_congestion(&self.key, &self.protocol, changed);
    }

    /// Runs the protocol's timers, and lets go of buffers that it has no use for.
    pub(in crate::transport) fn tick(&mut self, session: &Session) -> Tick {
        let has_spares = self.buffers.expire();
        match self
            .protocol
            .tick(session.outbox(), Some(session.peer_map()))
        {
            Tick::Rest if has_spares => Tick::Again,
            Tick::Rest => {
                self.qp.trim();
                Tick::Rest
            }
            // The fragments of a long message call no handler, yet show that the peer is alive.
            Tick::Again if self.protocol.solicited_within().is_some() => {
                self.qp.schedule();
                Tick::Again
            }
            tick => tick,
        }
    }
}
