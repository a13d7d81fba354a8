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
            ConnectionKey, //
        },
        lifecycle::Origin,
        wire::handshake::{
            self,
            Hello, //
        }, //
    },
    stats::Counter,
    sys::{
        self,
        net::Net,
        rdma::listener::{
            Acceptor,
            Listener,
            RequestEvent, //
        }, //
    },
    transport, //
};
use core::net::{
    IpAddr,
    Ipv4Addr,
    Ipv6Addr, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// Is given each admitted request, and returns `None` if it does not keep it.
type Take = dyn Fn(transport::Incoming<'_>) -> Option<()> + Send + Sync;

/// The listeners of one namespace, on every device.
pub(crate) struct Listeners {
    /// For IPv4.
    _v4: Listener<Dispatcher>,
    /// For IPv6. Without it this node can still connect to its IPv6 peers.
    _v6: Option<Listener<Dispatcher>>,
}

impl Listeners {
    /// Starts to listen, and logs each port on which that fails.
    pub(in crate::transport) fn new(
        context: &Context,
        take: impl Fn(transport::Incoming<'_>) -> Option<()> + Send + Sync + 'static,
    ) -> Result<Self> {
        let dispatcher = Dispatcher {
            devices: context.resources.devices.clone(),
            take: KBox::new(take, GFP_KERNEL)?,
        };
        let (net, dispatcher) = (context.net()?, Arc::new(dispatcher, GFP_KERNEL)?);
        let on = |any| listen(&net, any, dispatcher.clone());
        Ok(Self {
            _v4: on(Ipv4Addr::UNSPECIFIED.into())?,
            _v6: cfg!(CONFIG_IPV6)
                .then(|| on(Ipv6Addr::UNSPECIFIED.into()).ok())
                .flatten(),
        })
    }
}

/// Listens on the wildcard address `any`.
fn listen(net: &Net, any: IpAddr, dispatcher: Arc<Dispatcher>) -> Result<Listener<Dispatcher>> {
    let port = handshake::port(any);
    Listener::new(net, (any, port).into(), dispatcher).inspect_err(|error| {
        if sys::may_log() {
            pr_err!("cannot listen on RDMA port {port}: {error:?}\n");
        }
    })
}

/// Handles the events of the listeners.
struct Dispatcher {
    /// Tells which kind of device a request came by.
    devices: Arc<Devices>,
    /// Where admitted requests go.
    take: KBox<Take>,
}

impl Dispatcher {
    /// Returns `None` if the request is refused.
    fn forward(&self, event: RequestEvent<'_>) -> Option<()> {
        let (local, peer) = event.addresses().ok()?;
        let origin = handshake::origin(peer.port());
        let [local, peer] = [local, peer].map(|end| Address::new(end.ip(), event.interface()));
        let device = self.devices.limits(event.device());
        let device = device.as_ref().map(transport_type);
        let (key, reply) = handshake::answer(event.private_data(), local, peer, device).ok()?;
        (self.take)(transport::Incoming::Rdma(Incoming {
            event,
            key,
            reply,
            origin,
        }))
    }
}

impl Acceptor for Dispatcher {
    const REJECTION: &'static [u8] = &handshake::REJECTION;

    fn request(this: &Arc<Self>, event: RequestEvent<'_>) {
        if this.forward(event).is_none() {
            Counter::ConnectRefused.count();
        }
    }
}

/// An admitted request, while rdma_cm's handler runs.
pub(crate) struct Incoming<'a> {
    /// What rdma_cm reports.
    event: RequestEvent<'a>,
    /// The connection that it asks for.
    key: ConnectionKey,
    /// The answer that it is to get.
    reply: Hello,
    /// Who can have sent it.
    origin: Origin,
}

impl Incoming<'_> {
    /// The connection that it asks for.
    pub(in crate::transport) fn key(&self) -> ConnectionKey {
        self.key
    }

    /// Takes the id over from rdma_cm.
    pub(in crate::transport) fn keep(self) -> Request {
        let device = self.event.device();
        Request::new(self.event.keep(), device, self.reply, self.origin)
    }
}
