// SPDX-License-Identifier: GPL-2.0

//! The seam between connections and the transports that carry their frames.
//!
//! A transport listens, makes an [`Attempt`], carries frames on a [`Link`] and drains it. Each of
//! those is an enum with a variant for each transport, so no frame costs an indirect call. A
//! transport reports upward through [`Events`] alone.
//!
//! A link is used under its connection's spinlock, but for its [`Reception`]. What it cannot do there
//! it leaves to the connection's worker, which calls [`Link::plan`] under the lock, [`Step::run`]
//! without it, and [`Link::commit`] under it again. RDMA posts under the lock, and takes that way
//! only for memory. TCP takes it for every write, and so may a sender's own task.
//!
//! [`loopback`] has no link: it delivers in the sender's call.

#![forbid(unsafe_code)]
#![warn(clippy::missing_docs_in_private_items)]

mod cause;
mod handshake;
mod link;
pub(crate) mod loopback;
pub(crate) mod rdma;
pub(crate) mod tcp;

pub(crate) use cause::{
    Action,
    Cause,
    Terse, //
};
pub(crate) use handshake::{
    Advance,
    Attempt,
    Incoming,
    Progress,
    Request,
    Taken,
    Tries, //
};
pub(crate) use link::{
    Drained,
    Flow,
    Link,
    LinkInfo,
    Polled,
    Reception,
    Round,
    Step,
    StepResult, //
};
pub(crate) use rdma::SelfConnection;
pub(crate) use tcp::Input;

use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey,
            Transport, //
        },
        outbox, //
    },
    session,
    stats::Counters,
    sys::{
        cleanup::CleanupQueue,
        compat::EADDRNOTAVAIL,
        counted::CountedRef,
        net::pernet::WeakNet,
        parameters, //
    }, //
};
use cause::Name;
use core::net::IpAddr;
use handshake::Target;
use kernel::{
    prelude::*,
    sync::Arc, //
};

/// What a transport can carry out ahead of a message.
pub(crate) type Operation = KBox<rdma::Operation>;
/// What is kept with a queued message.
pub(crate) type Body = session::message::Body<Operation>;
/// A message to send.
pub(crate) type Message = outbox::Message<Body>;
/// The state that a link sends from and receives into.
pub(crate) type Session = session::Session<Operation>;

/// A connection, as its attempt and its link see it. No method may sleep, and none is called under
/// the connection's spinlock or after the attempt and the link have been dropped.
pub(crate) trait Events: Send + Sync + 'static {
    /// The addresses and the TOS of the connection.
    fn key(&self) -> &ConnectionKey;

    /// Those of its namespace.
    fn counters(&self) -> &Counters;

    /// The handshake has come a step further, and [`Attempt::advance`] is due.
    ///
    /// Context: a bottom half, or a process on a queue that the whole machine shares.
    fn progressed(&self, progress: Progress);

    /// The attempt or the link is of no more use, and has to be ended.
    ///
    /// Context: process, on a shared queue or in the removal of a device.
    fn failed(&self, cause: Cause);

    /// Whether the attempt is to be ended anyway, so that slow work for it would be wasted.
    ///
    /// Context: the worker.
    fn has_failed(&self) -> bool;

    /// [`Link::poll`] is due.
    ///
    /// Context: softirq.
    fn ready(&self);

    /// [`Link::take_input`] is due, for a transport that can be read only while it reports.
    ///
    /// Context: process or bottom half.
    fn input(&self, input: &mut Input<'_>);
}

/// A network namespace, as its listeners see it.
pub(crate) trait Listening: Send + Sync {
    /// Is given each request that the protocol admits.
    ///
    /// Context: as for [`Events::progressed`], except that it may allocate.
    fn take(&self, incoming: Incoming<'_>) -> Taken;

    /// Asks [`Link::awaits`] of the connection of `key`, if that exists.
    ///
    /// Context: process.
    fn awaits(&self, key: &ConnectionKey, port: u16) -> bool;

    /// Addresses, interfaces or devices may have changed. If `has_new_port`, peers may have become
    /// reachable.
    ///
    /// Context: process; it may sleep, but may not wait for the listeners.
    fn changed(&self, has_new_port: bool);
}

/// The module's hold on the transports. Dropping it sleeps until every [`Context`] is gone.
pub(crate) struct Transports {
    /// The registration with ib_core.
    rdma: rdma::Stack,
}

impl Transports {
    /// Registers with the subsystems that the transports use.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            rdma: rdma::Stack::new()?,
        })
    }

    /// Gives out what a [`Context`] is made from.
    pub(crate) fn handle(&self) -> Handle {
        Handle {
            rdma: self.rdma.resources(),
        }
    }
}

/// A counted reference to the [`Transports`].
pub(crate) struct Handle {
    /// The devices and the cleanup workqueues.
    rdma: rdma::Resources,
}

/// The transports' state for one network namespace. It does not keep the namespace alive.
#[pin_data]
pub(crate) struct Context {
    /// RDMA's part.
    #[pin]
    rdma: rdma::Context,
    /// TCP's part.
    tcp: Arc<tcp::Context>,
}

impl Context {
    /// Makes the state of `net`.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(handle: &Handle, net: WeakNet) -> Result<Arc<Self>> {
        let counters = Counters::new()?;
        let context = try_pin_init!(Self {
            tcp: tcp::Context::new(net.clone(), handle.rdma.cleanup.clone(), counters.clone())?,
            rdma <- rdma::Context::new(handle.rdma.clone(), net, counters),
        });
        Arc::pin_init(context, GFP_KERNEL)
    }

    /// Frees what the transports hold for the namespace, which has no socket and no link left.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn close(&self) {
        self.rdma.close();
    }

    /// Whether a task, an open file or a mount has the namespace. If not, it is trying to end.
    ///
    /// Context: process.
    pub(crate) fn is_active(&self) -> bool {
        self.rdma.is_active()
    }

    /// The transport that serves the local `address` now, and listens on it: the one that is
    /// `wanted`, or else RDMA if a device has the address. Fails with `EADDRNOTAVAIL`.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn claim(&self, address: Address, wanted: Option<Transport>) -> Result<Transport> {
        if wanted != Some(Transport::Tcp) {
            match self.rdma.claim(address) {
                Err(EADDRNOTAVAIL) if wanted.is_none() => {}
                claimed => {
                    self.rdma.check_listener(address, &claimed?.1)?;
                    return Ok(Transport::Rdma);
                }
            }
        }
        if !parameters::is_tcp_on() || !self.tcp.is_local(&address) {
            return Err(EADDRNOTAVAIL);
        } else if !self.tcp.listens_on(&address) {
            // The address may be so new that it has yet to get its listener.
            self.rdma.update_listeners();
        }
        self.tcp
            .listens_on(&address)
            .then_some(Transport::Tcp)
            .ok_or(EADDRNOTAVAIL)
    }

    /// Whether the `listen` parameter lets `ip` have a listener.
    ///
    /// Context: any.
    pub(crate) fn may_listen(&self, ip: IpAddr) -> bool {
        self.rdma.may_listen(ip)
    }

    /// Whether an RDMA device serves the local `address` now.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn has_device(&self, address: Address) -> bool {
        self.rdma.claim(address).is_ok()
    }

    /// An attempt or a link of `key` has ended, so requests that it has kept waiting can go on.
    ///
    /// Context: process or bottom half.
    pub(crate) fn connection_went_down(&self, key: &ConnectionKey) {
        if key.transport == Transport::Tcp {
            self.tcp.offer_again();
        }
    }

    /// The way to TCP's sysctls, and to the namespace's addresses.
    ///
    /// Context: any.
    pub(crate) fn tcp(&self) -> &tcp::Context {
        &self.tcp
    }

    /// The workqueue for values that are let go of in atomic context, and whose destructors sleep.
    ///
    /// Context: any.
    pub(crate) fn cleanup(&self) -> &CountedRef<CleanupQueue> {
        self.rdma.cleanup()
    }

    /// The namespace's counters.
    ///
    /// Context: any.
    pub(crate) fn counters(&self) -> &Counters {
        &self.rdma.counters
    }

    /// The way to devices and memory regions.
    ///
    /// Context: any.
    pub(crate) fn rdma(&self) -> &rdma::Context {
        &self.rdma
    }
}

/// Where peers' requests arrive. It keeps its namespace alive. Dropping it sleeps.
pub(crate) struct Listeners {
    /// Those of rdma_cm, which also keep those of TCP up to date.
    _rdma: rdma::Listeners,
}

impl Listeners {
    /// Listens, and reports to `owner`.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(context: &Context, owner: Arc<dyn Listening>) -> Result<Self> {
        let tcp = KBox::new(
            tcp::Listeners::new(&context.tcp, owner.clone())?,
            GFP_KERNEL,
        )?;
        Ok(Self {
            _rdma: rdma::Listeners::new(&context.rdma, owner, tcp)?,
        })
    }
}
