// SPDX-License-Identifier: GPL-2.0

//! The listeners of one address family in one namespace.
//!
//! If all addresses are allowed, a wildcard is best, since it also holds the port for addresses
//! that are yet to come. But it fails as a whole if the port is taken anywhere. Then, and if there
//! is a list, each address gets a listener of its own. rdma_cm does not let the two kinds coexist.

use super::Supervisor;
use crate::{
    proto::{
        address::Address,
        wire::handshake, //
    },
    stats::Counter,
    sys::{
        self,
        errno::Errno,
        net::interfaces,
        rdma::{
            cm,
            listener::{
                Acceptor,
                Listener,
                RequestEvent, //
            }, //
        }, //
    }, //
    transport::Name,
};
use core::net::{
    IpAddr,
    SocketAddr, //
};
use kernel::{
    prelude::*,
    rbtree::RBTree,
    sync::{
        Arc,
        SetOnce, //
    }, //
};

/// Handles the events of one listener.
struct Events {
    /// Takes its requests, and replaces it.
    supervisor: Arc<Supervisor>,
    /// Why it is of no more use.
    ended: SetOnce<&'static str>,
}

impl Acceptor for Events {
    const REJECTION: &'static [u8] = &handshake::REJECTION;

    fn request(this: &Arc<Self>, event: RequestEvent<'_>) {
        this.supervisor.dispatcher.request(event);
    }

    fn ended(&self, why: &'static str) {
        self.ended.populate(why);
        self.supervisor.work.run_now();
    }
}

/// How an update went, from the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Coverage {
    /// Every address listens that has a device.
    Complete,
    /// An IPv6 address cannot be used yet.
    Tentative,
    /// A listener could not be made.
    Failed,
}

impl Coverage {
    /// Whether something is missing whose arrival no event will tell.
    pub(super) fn needs_retry(self) -> bool {
        self != Self::Complete
    }
}

/// The place of one listener.
struct Slot {
    /// What it listens on.
    address: SocketAddr,
    /// The listener, if there is one.
    listener: Option<Listener<Events>>,
    /// Its listener has died or could not be made, and none has followed.
    is_missing: bool,
    /// Why the last try failed, so that a lasting failure is logged and counted once.
    error: Option<Error>,
}

impl Slot {
    /// An empty slot for the module's port of `address`.
    fn new(address: Address) -> Self {
        Self {
            address: address.with_port(handshake::port(address.ip)),
            listener: None,
            is_missing: false,
            error: None,
        }
    }

    /// Makes the listener, unless there is one.
    fn listen(&mut self, supervisor: &Arc<Supervisor>, iwarp: bool) -> Result {
        if self.listener.is_some() {
            return Ok(());
        }
        let events = Events {
            supervisor: supervisor.clone(),
            ended: SetOnce::new(),
        };
        let listener = Arc::new(events, GFP_KERNEL)
            .map_err(Error::from)
            .and_then(|events| Listener::new(&supervisor.net, self.address, iwarp, events));
        self.listener = Some(listener.inspect_err(|&error| self.fail(supervisor, error))?);
        self.error = None;
        if core::mem::take(&mut self.is_missing) {
            supervisor
                .dispatcher
                .counters
                .count(Counter::ListenReplaced);
            if sys::may_log() {
                pr_info!("listening on {} again\n", Name(self.address));
            }
        }
        Ok(())
    }

    /// Records that the listener could not be made.
    fn fail(&mut self, supervisor: &Supervisor, error: Error) {
        self.is_missing = true;
        if self.error.replace(error) != Some(error) {
            supervisor.dispatcher.counters.count(Counter::ListenFailed);
            if sys::may_log() {
                pr_err!(
                    "cannot listen on {}: {}\n",
                    Name(self.address),
                    Errno::from(error)
                );
            }
        }
    }

    /// Drops the listener, if there is one, as one that has died.
    fn lose(&mut self, supervisor: &Supervisor, why: &str) {
        if self.listener.take().is_some() {
            self.is_missing = true;
            supervisor.dispatcher.counters.count(Counter::ListenFailed);
            if sys::may_log() {
                pr_warn!("lost the listener on {}: {why}\n", Name(self.address));
            }
        }
    }

    /// Drops the listener if rdma_cm has ended it.
    fn reap(&mut self, supervisor: &Supervisor) {
        let events = self.listener.as_ref().map(Listener::acceptor);
        if let Some(why) = events.and_then(|events| events.ended.copy()) {
            self.lose(supervisor, why);
        }
    }

    /// Has the slot of a single address listen on whichever device serves that now.
    fn follow_device(&mut self, supervisor: &Arc<Supervisor>) -> Result {
        let mut any_port = self.address;
        any_port.set_port(0);
        match cm::device_of(&supervisor.net, any_port) {
            Ok(device) => {
                if self.listener.as_ref().and_then(Listener::device) != Some(device) {
                    self.lose(supervisor, "another device has its address");
                }
                self.listen(supervisor, true)
            }
            Err(ENODEV) => {
                self.lose(supervisor, "no device has its address");
                Ok(())
            }
            // A lack of memory or of ports says nothing against a listener that there is.
            Err(error) => {
                if self.listener.is_none() {
                    self.fail(supervisor, error);
                }
                Err(error)
            }
        }
    }
}

/// The listeners of one family.
///
/// Context: process, also to drop it; it sleeps.
pub(super) struct Family {
    /// The listener for all addresses.
    wildcard: Slot,
    /// Whether the last try for a wildcard included iWARP devices. It is `None` if a try is due.
    with_iwarp: Option<bool>,
    /// The allowed addresses that the namespace has. It is empty while the wildcard listens.
    singles: RBTree<Address, Slot>,
    /// How the last update of `singles` went.
    coverage: Coverage,
}

impl Family {
    /// Makes the family whose wildcard is `any`, with no listener yet.
    pub(super) fn new(any: IpAddr) -> Self {
        Self {
            wildcard: Slot::new(Address::new(any, 0)),
            with_iwarp: None,
            singles: RBTree::new(),
            coverage: Coverage::Complete,
        }
    }

    /// Whether `ip` is of this family.
    pub(super) fn has(&self, ip: IpAddr) -> bool {
        ip.is_ipv4() == self.wildcard.address.is_ipv4()
    }

    /// Whether requests for `address` are heard, given whether its device is `iwarp`.
    pub(super) fn covers(&self, address: Address, iwarp: bool) -> bool {
        if self.wildcard.listener.is_some() {
            return self.has(address.ip) && (!iwarp || self.with_iwarp == Some(true));
        }
        let slot = self.singles.get(&address);
        slot.is_some_and(|slot| slot.listener.is_some())
    }

    /// Drops the listeners that are dead or not wanted, and makes those that are missing. If it
    /// `shares_port` with RDS over TCP, it leaves that to the addresses which no iWARP device has.
    pub(super) fn update(&mut self, supervisor: &Arc<Supervisor>, shares_port: bool) -> Coverage {
        let may_be_wild = supervisor.registry.allowed.is_all() && !shares_port;
        if !may_be_wild {
            (self.wildcard.listener, self.with_iwarp) = (None, None);
        }
        loop {
            if may_be_wild && self.update_wildcard(supervisor) {
                self.coverage = Coverage::Complete;
                return self.coverage;
            }
            let had_failed = self.coverage == Coverage::Failed;
            self.coverage = self.update_singles(supervisor).unwrap_or(Coverage::Failed);
            // A try for the wildcard interrupts every address, so it waits until the port is free.
            if !(may_be_wild && had_failed && self.coverage != Coverage::Failed) {
                return self.coverage;
            }
            self.with_iwarp = None;
        }
    }

    /// Makes the wildcard if a try is due, and returns whether it listens.
    fn update_wildcard(&mut self, supervisor: &Arc<Supervisor>) -> bool {
        // rdma_cm gives up a new device on which a wildcard cannot listen. So iWARP is left out
        // until it has a device, and then the wildcard keeps others from taking the TCP port.
        let devices = &supervisor.registry.iwarp;
        let iwarp = supervisor.net.is_initial() && !devices.is_empty();
        let had_listener = self.wildcard.listener.is_some();
        self.wildcard.reap(supervisor);
        let has_died = had_listener && self.wildcard.listener.is_none();
        if self.with_iwarp.replace(iwarp) != Some(iwarp) || has_died {
            self.singles = RBTree::new();
            self.wildcard.listener = None;
            // The slot has logged a failure, and the caller goes on with single addresses.
            let _ = self.wildcard.listen(supervisor, iwarp);
        }
        let listens = self.wildcard.listener.is_some();
        if listens && iwarp {
            devices.report_without_ids(|name| {
                supervisor.dispatcher.counters.count(Counter::ListenFailed);
                if sys::may_log() {
                    pr_err!("rdma_cm gave up {name}: free its TCP port, and add it again\n");
                }
            });
        }
        listens
    }

    /// Gives a listener to each allowed address that a device serves.
    fn update_singles(&mut self, supervisor: &Arc<Supervisor>) -> Result<Coverage> {
        // This comes before anything that can fail, since a device's removal may be waiting.
        self.singles
            .values_mut()
            .for_each(|slot| slot.reap(supervisor));

        let (mut coverage, mut singles) = (Coverage::Complete, RBTree::new());
        for assigned in interfaces::addresses(&supervisor.net)? {
            if !self.has(assigned.ip) || !supervisor.registry.allowed.contains(assigned.ip) {
                continue;
            }
            if assigned.is_tentative {
                coverage = Coverage::Tentative;
                continue;
            }
            let address = Address::new(assigned.ip, assigned.interface);
            singles.try_create_and_insert(address, Slot::new(address), GFP_KERNEL)?;
        }
        for (address, slot) in singles.iter_mut() {
            if let Some(known) = self.singles.remove(address) {
                *slot = known;
            }
        }
        // This drops the listeners of the addresses that have gone.
        self.singles = singles;

        for slot in self.singles.values_mut() {
            if slot.follow_device(supervisor).is_err() {
                coverage = Coverage::Failed;
            }
        }
        Ok(coverage)
    }
}
