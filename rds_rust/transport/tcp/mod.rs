// SPDX-License-Identifier: GPL-2.0

//! The transport over TCP, which is off until it is turned on.
//!
//! Connections reach it through the seam in [`super`], whose methods state the calling contexts.
//! A stream is read in its socket's callback. It is written by the sender's own task or by the
//! worker, since that sleeps.

mod attempt;
mod channel;
mod input;
mod link;
mod listeners;
mod output;
mod reader;
mod request;
mod step;
mod waiting;

pub(crate) use attempt::Attempt;
pub(crate) use input::Input;
pub(crate) use link::{
    Drained,
    LaneInfo,
    Link, //
};
pub(super) use listeners::Listeners;
pub(crate) use request::{
    Incoming,
    Request, //
};
pub(crate) use step::{
    Step,
    StepResult, //
};

use crate::{
    proto::{
        address::Address,
        tcp::Settings, //
    },
    stats::Counters,
    sys::{
        self,
        cleanup::CleanupQueue,
        compat::ENETDOWN,
        counted::CountedRef,
        lock::{
            new_bh_lock,
            BhLock, //
        },
        net::{
            interfaces,
            pernet::WeakNet,
            tcp::Tuning,
            Net, //
        }, //
    },
    sysctl, //
};
use kernel::{
    prelude::*,
    sync::{
        atomic::{
            Atomic,
            Relaxed, //
        },
        Arc, //
    }, //
};
use listeners::Acceptor;

/// TCP's state for one network namespace. It does not keep the namespace alive.
#[pin_data]
pub(crate) struct Context {
    /// The namespace, which each socket then holds for itself.
    net: WeakNet,
    /// Where sockets are released.
    cleanup: CountedRef<CleanupQueue>,
    /// The namespace's.
    counters: Counters,
    /// What tells a C peer that the module has been loaded again.
    generation: u32,
    /// `rds_tcp_sndbuf` and `rds_tcp_rcvbuf`, which apply to new streams.
    pub(crate) buffer_sizes: [Atomic<i32>; 2],
    /// What has the listeners, while the namespace has users.
    #[pin]
    acceptor: BhLock<Option<Arc<Acceptor>>>,
}

impl Context {
    /// Makes the state of `net`.
    pub(super) fn new(
        net: WeakNet,
        cleanup: CountedRef<CleanupQueue>,
        counters: Counters,
    ) -> Result<Arc<Self>> {
        let this = pin_init!(Self {
            net,
            cleanup,
            counters,
            generation: (sys::random() as u32).max(1),
            buffer_sizes: [Atomic::new(0), Atomic::new(0)],
            acceptor <- new_bh_lock!(None, c"rds tcp acceptor"),
        });
        Arc::pin_init(this, GFP_KERNEL)
    }

    /// The namespace. Fails with `ENETDOWN` if it is dying.
    fn net(&self) -> Result<Net> {
        self.net.upgrade().ok_or(ENETDOWN)
    }

    /// Whether `address` is one of the namespace's own.
    ///
    /// Context: process.
    pub(crate) fn is_local(&self, address: &Address) -> bool {
        self.net()
            .is_ok_and(|net| interfaces::is_local(&net, address.ip, address.scope))
    }

    /// Whether streams to the local `address` are accepted.
    ///
    /// Context: process; it sleeps.
    pub(super) fn listens_on(&self, address: &Address) -> bool {
        let acceptor = self.acceptor.lock().clone();
        acceptor.is_some_and(|acceptor| acceptor.covers(address))
    }

    /// Every address of the namespace.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn addresses(&self) -> Result<KVVec<interfaces::Assigned>> {
        interfaces::addresses(&self.net()?)
    }

    /// Listens for connections that have fallen back from RDMA on just these `addresses`, if the
    /// namespace has users. That does not need TCP to be turned on.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn listen_for_fallback(&self, addresses: &[Address]) -> Result {
        let acceptor = self.acceptor.lock().clone();
        acceptor.map_or(Ok(()), |acceptor| {
            Acceptor::listen_for_fallback(&acceptor, addresses)
        })
    }

    /// Has the streams that wait for a lane offered again, since one may be free.
    ///
    /// Context: process or bottom half, also under a connection's spinlock.
    pub(super) fn offer_again(&self) {
        if let Some(acceptor) = &*self.acceptor.lock() {
            acceptor.offer_again();
        }
    }

    /// The options of a new stream. Keepalive is as in the C module.
    fn tuning(&self) -> Tuning {
        let [send_buffer, receive_buffer] =
            self.buffer_sizes.each_ref().map(|size| size.load(Relaxed));
        Tuning {
            send_buffer,
            receive_buffer,
            keepalive_seconds: 5,
            keepalive_probes: 5,
        }
    }

    /// Those of a new link.
    fn settings(&self) -> Settings {
        Settings {
            peer_timeout: sysctl::peer_timeout(),
            generation: self.generation,
        }
    }
}
