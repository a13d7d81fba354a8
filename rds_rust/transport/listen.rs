// SPDX-License-Identifier: GPL-2.0

//! Takes connection requests, and hands each to the owner of its connection.

use super::{
    connection::Key,
    node::Node,
    owner::Incoming,
    stats::Counter,
    Fabric,
    Ports, //
};
use crate::{
    proto::{
        address::{
            Address,
            Path, //
        },
        wire::handshake::{
            self,
            Hello, //
        },
        Mode, //
    },
    sys::{
        net::Net,
        rdma::listener::{
            Acceptor,
            Listener,
            Offer, //
        }, //
    },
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

/// A node that is in service. Dropping it drains every connection, and sleeps.
pub(crate) struct Listening {
    node: Arc<Node>,
    listeners: KVec<Listener<Node>>,
}

impl Listening {
    pub(crate) fn new(net: Net, ports: Arc<dyn Ports>, fabric: Fabric) -> Result<Self> {
        let mut this = Self {
            node: Node::new(net, ports, fabric)?,
            listeners: KVec::new(),
        };
        this.listen(Ipv4Addr::UNSPECIFIED.into())?;
        // Without it this node can still connect to its IPv6 peers. The failure has been logged.
        if cfg!(CONFIG_IPV6) {
            let _ = this.listen(Ipv6Addr::UNSPECIFIED.into());
        }
        Ok(this)
    }

    fn listen(&mut self, any: IpAddr) -> Result {
        let port = handshake::port(any);
        let listener = Listener::new(&self.node.net, (any, port).into(), self.node.clone());
        let listener = listener.inspect_err(|error| {
            if crate::sys::may_log() {
                pr_err!("cannot listen on RDMA port {port}: {error:?}\n");
            }
        })?;
        Ok(self.listeners.push(listener, GFP_KERNEL)?)
    }

    pub(crate) fn node(&self) -> &Arc<Node> {
        &self.node
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.listeners.clear();
        self.node.close();
    }
}

impl Acceptor for Node {
    const REJECTION: &'static [u8] = &handshake::REJECTION;

    fn offered(this: &Arc<Self>, offer: Offer<'_>) {
        if forward(this, offer).is_none() {
            Counter::ConnectRefused.count();
        }
    }
}

fn forward(node: &Arc<Node>, offer: Offer<'_>) -> Option<()> {
    let (local, peer) = offer.addresses().ok()?;
    let hello = Hello::parse(offer.private_data(), local.is_ipv6()).ok()?;
    let reply = hello.reply()?;
    let path = Path {
        local: Address::new(local.ip(), offer.interface()),
        peer: Address::new(peer.ip(), offer.interface()),
        tos: hello.tos,
    };
    let device = offer.device();
    let is_truthful = (hello.sender, hello.receiver) == (path.peer.ip, path.local.ip);
    let is_routable = path.local.is_unicast() && path.peer.is_unicast() && !path.is_loopback();
    // Without credits, the first SEND that found no receive would end an iWARP connection.
    let is_safe = hello.mode == Mode::Native || !node.fabric.adapters.limits(device)?.iwarp;
    if !(is_truthful && is_routable && is_safe) {
        return None;
    }

    let twin = path.local == path.peer;
    let route = Node::connection(node, Key { path, twin }).ok()?;
    let connection = route.connection();
    let mut state = connection.state.lock();
    // One request waits at a time; the sender of a second will ask again.
    if state.mail.request.is_some() {
        return None;
    }
    state.mail.request = Some(Incoming {
        request: offer.keep(),
        reply,
        device,
    });
    connection.job.run_now();
    Some(())
}
