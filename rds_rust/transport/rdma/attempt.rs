// SPDX-License-Identifier: GPL-2.0

//! The handshake through rdma_cm, in either direction, up to a link.

use super::{
    devices::{
        transport_type,
        RemovalNotifier,
        Subscription, //
    },
    link::Link,
    Context, //
};
use crate::{
    proto::{
        address::Address,
        lifecycle::Origin,
        path::Joined,
        rdma::TransportType,
        wire::handshake::{
            self,
            Hello,
            Reply, //
        },
        Mode,
        Role, //
    },
    stats::Counter,
    sys::{
        cleanup::Deferred,
        compat::ECANCELED,
        counted::CountedRef,
        rdma::{
            cm::{
                Event,
                Handler,
                Id, //
            },
            device::DeviceId,
            domain::Domain,
            listener,
            queue_pair::{
                QueuePair,
                Slots, //
            }, //
        }, //
    },
    sysctl,
    time,
    transport::{
        self,
        Action,
        Advance,
        Cause,
        Events,
        Target,
        Tries, //
    }, //
};
use core::mem;
use kernel::{
    prelude::*,
    sync::Arc,
    time::Delta, //
};

/// ib_core misses a neighbour's reply that comes before it has queued the lookup, and looks again
/// only when this has passed. A slower neighbour is in the cache for the next attempt.
const ADDRESS_TIMEOUT: Delta = Delta::from_millis(200);

/// The ACK timeout of a native link: 268 ms. Traffic goes on at most so long after a blackout.
const ACK_TIMEOUT: u8 = 16;

/// A step of the handshake that the connection manager has finished.
#[derive(Clone, Copy)]
pub(crate) enum Progress {
    /// The peer's link-layer address is known.
    AddressResolved,
    /// The way to it is known.
    RouteResolved,
    /// The handshake is over. It comes with the peer's reply, if that sent a usable one.
    Established(Option<Reply>),
}

impl<E: Events> Handler for E {
    fn event(&self, event: Event<'_>) {
        let progress = match event {
            Event::AddressResolved => Progress::AddressResolved,
            Event::RouteResolved => Progress::RouteResolved,
            Event::Established(data) => {
                Progress::Established(handshake::parse_reply(data, self.key()))
            }
            Event::Rejected(status, data) if handshake::cannot_accept(data) => {
                return self.failed(Cause::PeerCannotAccept(status))
            }
            Event::Rejected(status, data) => {
                return self.failed(Cause::Rejected(status, handshake::origin_of_rejecter(data)))
            }
            Event::Ended(what, status) => return self.failed(Cause::Event(what, status)),
        };
        self.progressed(transport::Progress::Rdma(progress));
    }

    #[inline]
    fn completions(&self) {
        self.counters().count(Counter::HandlerCall);
        self.ready();
    }
}

impl<E: Events> RemovalNotifier for E {
    fn device_removed(&self) {
        self.failed(Cause::DeviceRemoved);
    }

    fn device_failed(&self, cause: Cause) {
        self.failed(cause);
    }
}

/// What an attempt holds. In each variant the subscription is dropped last.
enum Stage<E: Events> {
    /// It looks for the peer's address and route.
    Resolving(Id<E>, CountedRef<Domain>, Subscription),
    /// It waits for the peer's reply.
    Connecting(KBox<QueuePair<E>>, Subscription),
    /// It has failed, or has become a link.
    Over,
}

/// This node's attempt to connect.
pub(crate) struct Attempt<E: Events> {
    /// The connection that it is for.
    events: Arc<E>,
    /// Where it goes.
    target: Target,
    /// The mode for which the queues are sized.
    expected: Mode,
    /// How far it has come.
    stage: Stage<E>,
}

impl<E: Events> Attempt<E> {
    /// Binds to the local address, and starts to resolve the peer's.
    pub(in crate::transport) fn connect(
        context: &Context,
        events: &Arc<E>,
        target: Target,
        expected: Mode,
        tries: Tries,
    ) -> Result<Self> {
        let key = &target.key;
        let mut id = Id::new(&context.net()?, events.clone())?;
        let port = match target.join {
            _ if target.has_proof() => 0,
            // A monitor keeps off the ports of the connection that has its TOS.
            Some(_) => handshake::source_port(!key.tos, tries.number, tries.failures),
            None => handshake::source_port(key.tos, tries.number, tries.failures),
        };
        let device = id.bind(key.local.with_port(port))?;
        let (subscription, domain) = subscribe(context, device, &id, key.local, events)?;
        if expected == Mode::Native {
            id.set_ack_timeout(ACK_TIMEOUT)?;
        }
        let to = key.peer.with_port(handshake::port(key.peer.ip));
        id.resolve_address(domain.device(), to, ADDRESS_TIMEOUT)?;
        Ok(Self {
            events: events.clone(),
            target,
            expected,
            stage: Stage::Resolving(id, domain, subscription),
        })
    }

    /// Takes the step that follows `progress`.
    pub(in crate::transport) fn advance(
        &mut self,
        context: &Context,
        progress: Progress,
    ) -> Result<Advance<E>, Cause> {
        match progress {
            Progress::AddressResolved => {
                self.resolve_route().map_err(Action::ResolveRoute.failed())
            }
            Progress::RouteResolved => self.send_request(context).map_err(Action::Connect.failed()),
            Progress::Established(reply) => self.make_link(context, reply),
        }
    }

    /// Follows the resolving of the address.
    fn resolve_route(&self) -> Result<Advance<E>> {
        let Stage::Resolving(id, ..) = &self.stage else {
            return Err(EINVAL);
        };
        id.resolve_route(
            self.events.key().tos,
            time::delta(sysctl::connect_timeout()),
        )?;
        Ok(Advance::Waiting)
    }

    /// Makes the queue pair, and asks the peer for a link.
    fn send_request(&mut self, context: &Context) -> Result<Advance<E>> {
        let Stage::Resolving(id, domain, subscription) = mem::replace(&mut self.stage, Stage::Over)
        else {
            return Err(EINVAL);
        };
        let qp = queue_pair(context, &*self.events, id, domain, self.expected)?;
        // Otherwise every connection would have room for it, and take twice the memory.
        let mut qp = KBox::new(qp, GFP_KERNEL)?;
        let (key, transport_type) = (self.events.key(), transport_type(qp.domain().limits()));
        let sent = match self.target.join {
            Some((join, _)) => qp.connect(&join.encode(), key.service_level()),
            None => qp.connect(Hello::request(key).encode().bytes(), key.service_level()),
        };
        self.stage = Stage::Connecting(qp, subscription);
        sent.map(|()| Advance::Requested {
            is_over_tcp: transport_type == TransportType::Iwarp,
        })
    }

    /// Follows the peer's reply.
    fn make_link(&mut self, context: &Context, reply: Option<Reply>) -> Result<Advance<E>, Cause> {
        let Stage::Connecting(qp, subscription) = mem::replace(&mut self.stage, Stage::Over) else {
            return Err(Cause::Failed(Action::Connect, EINVAL));
        };
        let transport_type = transport_type(qp.domain().limits());
        let reply = match (reply, self.target.join) {
            (Some(Reply::Hello(reply)), None) if reply.mode_on(transport_type).is_some() => reply,
            (Some(Reply::Join(proof)), Some((_, expected))) if proof == expected => {
                Hello::request(&self.target.key)
            }
            _ => return Err(Cause::BadReply),
        };
        let link = Link::new(
            context,
            KBox::into_inner(qp),
            subscription,
            *self.events.key(),
            self.target.key.peer,
            &reply,
            Role::Active,
        );
        let link = link.map_err(Action::PostReceives.failed())?;
        Ok(Advance::Linked(transport::Link::Rdma(link)))
    }

    /// An iWARP request cannot be destroyed before the peer has answered it, and the peer's worker
    /// may be waiting for our answer in just that way. So the cleanup workqueue destroys it.
    pub(in crate::transport) fn abandon(self, context: &Context) {
        match self.stage {
            Stage::Connecting(mut qp, _subscription) if qp.domain().limits().iwarp => {
                qp.abandon();
                // Without memory for that, it is destroyed here.
                let _ = Deferred::new(qp, &context.resources.slow_cleanup);
            }
            stage => drop(stage),
        }
    }
}

/// A request from the peer that has been kept.
pub(crate) struct Request {
    /// Its id.
    request: listener::Request,
    /// The device that it came by.
    device: DeviceId,
    /// The answer that it is to get.
    reply: Hello,
    /// Who can have sent it.
    origin: Origin,
    /// It is a join, whose answer is not that one.
    is_join: bool,
}

impl Request {
    /// Keeps a request with what is needed to accept it.
    pub(super) fn new(
        request: listener::Request,
        device: DeviceId,
        reply: Hello,
        origin: Origin,
        is_join: bool,
    ) -> Self {
        Self {
            request,
            device,
            reply,
            origin,
            is_join,
        }
    }

    /// Whether it is a join.
    pub(in crate::transport) fn is_join(&self) -> bool {
        self.is_join
    }

    /// Who can have sent it.
    pub(in crate::transport) fn origin(&self) -> Origin {
        self.origin
    }

    /// The mode that the reply will choose.
    pub(in crate::transport) fn mode(&self) -> Mode {
        self.reply.mode
    }

    /// Makes the link, and sends the reply.
    pub(in crate::transport) fn accept<E: Events>(
        self,
        context: &Context,
        events: &Arc<E>,
        joined: Option<&Joined>,
    ) -> Result<KBox<Link<E>>> {
        let (mode, key) = (self.reply.mode, *events.key());
        let path = joined.map_or(key, |joined| joined.path.key(key.tos));
        let (id, depths) = self
            .request
            .adopt(events.clone(), &handshake::CANNOT_ACCEPT)?;
        let (subscription, domain) = subscribe(context, self.device, &id, path.local, events)?;
        if mode == Mode::Native {
            id.set_ack_timeout(ACK_TIMEOUT)?;
        }
        let qp = queue_pair(context, &**events, id, domain, mode)?;
        let mut link = Link::new(
            context,
            qp,
            subscription,
            key,
            path.peer,
            &self.reply,
            Role::Passive,
        )?;
        match joined {
            Some(joined) => link.accept(&joined.reply.encode(), depths)?,
            None => link.accept(self.reply.encode().bytes(), depths)?,
        }
        Ok(link)
    }
}

/// Takes a reference to a domain. The removal or the failure of its device, or of the port of `id`,
/// will then fail the connection's attempt or link. So will a move of its `local` address.
fn subscribe<E: Events>(
    context: &Context,
    device: DeviceId,
    id: &Id<E>,
    local: Address,
    events: &Arc<E>,
) -> Result<(Subscription, CountedRef<Domain>)> {
    let events: Arc<E> = events.clone();
    context.subscribe(device, Some((id.port(), local)), events)
}

/// Makes a queue pair, in turn with the other connections. If hundreds shared the CPU, all would be
/// late, and each would be given up and made again.
fn queue_pair<E: Events>(
    context: &Context,
    events: &E,
    id: Id<E>,
    domain: CountedRef<Domain>,
    mode: Mode,
) -> Result<QueuePair<E>> {
    let _turn = context.setup.lock();
    if events.has_failed() {
        return Err(ECANCELED);
    }
    let (send, receive) = sysctl::queue_depths(mode);
    // Native frames are few and each matters at once, so only a classic link gains by a second queue.
    QueuePair::new(id, domain, Slots { send, receive }, mode == Mode::Classic)
}
