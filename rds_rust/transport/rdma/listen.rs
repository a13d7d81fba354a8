// SPDX-License-Identifier: GPL-2.0

//! Takes connection requests from rdma_cm, and passes on those that the protocol admits.

use super::{
    attempt::Request,
    devices::{
        transport_type,
        Devices, //
    },
    Context, //
};
use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey,
            Transport, //
        },
        lifecycle::Origin,
        wire::{
            handshake::{
                self,
                Hello, //
            },
            join::Join, //
        }, //
    },
    stats::{
        Counter,
        Counters, //
    },
    sys::rdma::listener::RequestEvent,
    transport::{
        self,
        Listening,
        Taken, //
    }, //
};
use kernel::sync::Arc;

/// Handles the requests that reach a namespace's listeners.
pub(super) struct Dispatcher {
    /// Tells which kind of device a request came by.
    devices: Arc<Devices>,
    /// Where admitted requests go.
    owner: Arc<dyn Listening>,
    /// Those of the namespace.
    pub(super) counters: Counters,
}

impl Dispatcher {
    /// Makes one that gives the admitted requests to `owner`.
    pub(super) fn new(context: &Context, owner: Arc<dyn Listening>) -> Self {
        let devices = context.resources.devices.clone();
        Self {
            devices,
            owner,
            counters: context.counters.clone(),
        }
    }

    /// Passes a request on, or counts it as refused.
    pub(super) fn request(&self, event: RequestEvent<'_>) {
        if self.forward(event).is_none() {
            self.counters.count(Counter::ConnectRefused);
        }
    }

    /// Returns `None` if the request is refused.
    fn forward(&self, event: RequestEvent<'_>) -> Option<()> {
        let (local, peer) = event.addresses().ok()?;
        let origin = handshake::origin(peer.port());
        let [local, peer] = [local, peer].map(|end| Address::new(end.ip(), event.interface()));
        let device = self.devices.limits(event.device());
        let device = device.as_ref().map(transport_type);
        let join = Join::parse(event.private_data());
        let (key, reply) = match join {
            None => handshake::answer(event.private_data(), local, peer, device).ok()?,
            Some(Join { tos, .. }) => {
                let transport = Transport::Rdma;
                let key = ConnectionKey {
                    local,
                    peer,
                    tos,
                    transport,
                };
                (key, Hello::request(&key))
            }
        };
        let incoming = Incoming {
            event,
            key,
            reply,
            join,
            origin,
        };
        (self.owner.take(transport::Incoming::Rdma(incoming)) == Taken::Kept).then_some(())
    }
}

/// An admitted request, while rdma_cm's handler runs.
pub(crate) struct Incoming<'a> {
    /// What rdma_cm reports.
    event: RequestEvent<'a>,
    /// The connection that it asks for.
    key: ConnectionKey,
    /// The answer that it is to get. For a join it is not sent, and says what every join settles.
    reply: Hello,
    /// What it says, if it is one.
    join: Option<Join>,
    /// Who can have sent it.
    origin: Origin,
}

impl Incoming<'_> {
    /// The connection that it asks for.
    pub(in crate::transport) fn key(&self) -> ConnectionKey {
        self.key
    }

    /// What it says if it is a join, and who can have sent it.
    pub(in crate::transport) fn join(&self) -> Option<(Join, Origin)> {
        self.join.map(|join| (join, self.origin))
    }

    /// Takes the id over from rdma_cm.
    pub(in crate::transport) fn keep(self) -> Request {
        let device = self.event.device();
        Request::new(
            self.event.keep(),
            device,
            self.reply,
            self.origin,
            self.join.is_some(),
        )
    }
}
