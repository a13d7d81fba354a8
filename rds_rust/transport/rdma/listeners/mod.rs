// SPDX-License-Identifier: GPL-2.0

//! Keeps a listener on every address that is to have one.
//!
//! One work item for each namespace makes and drops its listeners. Events of devices, addresses and
//! the listeners themselves only wake it, and it compares what there is with what there should be.
//! It also runs in the initial namespace whoever asks, which is where siw must make its sockets.

mod allowed;
mod family;
mod registry;
mod sharing;

pub(super) use registry::{
    Registered,
    Registry, //
};

pub(crate) use sharing::PortUser;

use super::{
    listen::Dispatcher,
    Context, //
};
use crate::{
    proto::address::Address,
    sys::{
        compat::EADDRNOTAVAIL,
        net::Net,
        rdma::device::Limits,
        work::{
            DelayedWork,
            WorkItem, //
        }, //
    },
    transport::Listening, //
};
use core::net::{
    IpAddr,
    Ipv4Addr,
    Ipv6Addr, //
};
use family::Family;
use kernel::{
    new_condvar,
    new_mutex,
    prelude::*,
    sync::{
        atomic::{
            AtomicFlag,
            Relaxed, //
        },
        Arc,
        CondVar,
        Mutex, //
    },
    time::Delta, //
};

/// How often a missing listener is tried again. No event tells that a port has become free.
const RETRY: Delta = Delta::from_secs(1);

/// The listeners of one namespace, on every device.
///
/// Context: process, also to drop it; it sleeps.
pub(crate) struct Listeners(Arc<Supervisor>);

impl Listeners {
    /// Starts to listen. Where that fails it is logged and tried again, and is no error.
    pub(in crate::transport) fn new(
        context: &Context,
        owner: Arc<dyn Listening>,
        tcp: KBox<dyn PortUser>,
    ) -> Result<Self> {
        let dispatcher = Dispatcher::new(context, owner.clone());
        let mut families = KVec::new();
        families.push(Family::new(Ipv4Addr::UNSPECIFIED.into()), GFP_KERNEL)?;
        if cfg!(CONFIG_IPV6) {
            families.push(Family::new(Ipv6Addr::UNSPECIFIED.into()), GFP_KERNEL)?;
        }
        let net = context.net()?;
        let supervisor = pin_init!(Supervisor {
            net,
            inode: context.net.inode(),
            registry: context.resources.listening.clone(),
            dispatcher,
            owner,
            has_new_port: AtomicFlag::new(false),
            state <- new_mutex!(State { families, tcp: Some(tcp), runs: 0 }, "rds listeners"),
            has_run <- new_condvar!("rds listeners"),
            work <- DelayedWork::new(kernel::static_lock_class!()),
        });
        let this = Self(Arc::pin_init(supervisor, GFP_KERNEL)?);
        this.0.work.start(this.0.clone());
        this.0.registry.insert(&this.0)?;
        this.0.run_and_wait();
        Ok(this)
    }
}

impl Drop for Listeners {
    fn drop(&mut self) {
        self.0.registry.remove(&self.0);
        let mut state = self.0.state.lock();
        state.families.clear();
        state.tcp = None;
        drop(state);
        self.0.work.stop();
    }
}

/// What the mutex of a [`Supervisor`] guards.
struct State {
    /// The listeners of IPv4 and of IPv6. It is empty once the [`Listeners`] have been dropped.
    families: KVec<Family>,
    /// Those of RDS over TCP, until then.
    tcp: Option<KBox<dyn PortUser>>,
    /// How often the work has run.
    runs: u64,
}

/// Makes and replaces the listeners of one namespace. Each refers back to it.
#[pin_data]
struct Supervisor {
    /// The namespace.
    net: Net,
    /// Its key in the registry.
    inode: u32,
    /// What all namespaces share.
    registry: Arc<Registry>,
    /// Where requests go.
    dispatcher: Dispatcher,
    /// Is told of each change, once the listeners have caught up.
    owner: Arc<dyn Listening>,
    /// A port has come up since the last run.
    has_new_port: AtomicFlag,
    /// The work holds it for a whole run. No handler of rdma_cm may take it.
    #[pin]
    state: Mutex<State>,
    /// Notified after each run.
    #[pin]
    has_run: CondVar,
    /// Brings the listeners up to date.
    #[pin]
    work: DelayedWork<Self>,
}

impl Supervisor {
    /// Waits for a run that begins after this call.
    fn run_and_wait(&self) {
        let mut state = self.state.lock();
        let runs = state.runs;
        self.work.run_now();
        while state.runs == runs && !state.families.is_empty() {
            self.has_run.wait(&mut state);
        }
    }

    /// Whether requests for `address` are heard, on a device of the kind that `limits` tells.
    fn covers(&self, address: Address, limits: &Limits) -> bool {
        let families = &self.state.lock().families;
        families
            .iter()
            .any(|family| family.covers(address, limits.iwarp))
    }
}

impl WorkItem for Supervisor {
    fn run(this: &Arc<Self>) {
        let mut state = this.state.lock();
        let State { families, tcp, .. } = &mut *state;
        if tcp
            .as_deref()
            .is_some_and(|tcp| sharing::update(this, families, tcp))
        {
            this.work.run_after(RETRY);
        }
        state.runs += 1;
        this.has_run.notify_all();
        drop(state);
        this.owner.changed(this.has_new_port.xchg(false, Relaxed));
    }
}

impl Context {
    /// Whether the `listen` parameter allows `ip`.
    pub(in crate::transport) fn may_listen(&self, ip: IpAddr) -> bool {
        self.resources.listening.allowed.contains(ip)
    }

    /// Waits until the listeners have caught up with the addresses and the devices.
    ///
    /// Context: process; it sleeps.
    pub(in crate::transport) fn update_listeners(&self) {
        if let Some(supervisor) = self.resources.listening.get(self.net.inode()) {
            supervisor.run_and_wait();
        }
    }

    /// Fails with `EADDRNOTAVAIL` unless the local `address`, whose device has these `limits`,
    /// listens or can be made to now. Without a listener an address cannot connect to itself.
    ///
    /// Context: process; it sleeps.
    pub(in crate::transport) fn check_listener(&self, address: Address, limits: &Limits) -> Result {
        let registry = &self.resources.listening;
        let supervisor = registry.get(self.net.inode());
        let supervisor = supervisor.filter(|_| registry.allowed.contains(address.ip));
        let supervisor = supervisor.ok_or(EADDRNOTAVAIL)?;
        if supervisor.covers(address, limits) {
            return Ok(());
        }
        // The address or its device may be so new that the work has yet to see it.
        supervisor.run_and_wait();
        let is_covered = supervisor.covers(address, limits);
        is_covered.then_some(()).ok_or(EADDRNOTAVAIL)
    }
}
