// SPDX-License-Identifier: GPL-2.0

//! The alternates that an administrator has set for local addresses, and what has become of them.

use super::{
    Member,
    Namespace, //
};
use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey,
            Transport, //
        },
        path::{
            Endpoint,
            Group, //
        }, //
    },
    sys::{
        compat::EADDRNOTAVAIL,
        net::interfaces::Assigned,
        parameters, //
    }, //
};
use kernel::prelude::*;

/// Context: process; every method sleeps.
impl<S: Member> Namespace<S> {
    /// Sets the `group` of an address, or clears it if it has nothing but that. Fails with
    /// `EADDRNOTAVAIL` unless each address is the namespace's and may listen, or is in the group
    /// already, and with `ENOSPC` if there are too many groups.
    pub(crate) fn set_group(&self, mut group: Group) -> Result {
        let (first, _turn) = (group.first(), self.grouping.lock());
        let (old, assigned) = (
            self.directory.group(first),
            self.transports.tcp().addresses()?,
        );
        for endpoint in group.iter_mut() {
            let is_own = assigned.iter().any(|one| one.ip == endpoint.ip);
            match old.as_ref().and_then(|old| old.find(endpoint.ip)) {
                Some(known) => *endpoint = *known,
                None if is_own && self.transports.may_listen(endpoint.ip) => {}
                None => return Err(EADDRNOTAVAIL),
            }
            self.review(endpoint, &assigned);
        }
        self.directory.set_group(group)?;
        let listening = self.listen_for_fallback();
        self.directory.announce();
        let connections = self.connections.iter(Some(Address::new(first, 0)));
        connections.for_each(|connection| self.directory.consider(&connection));
        listening
    }

    /// Brings the groups up to date with the interfaces and the devices. Without memory that is
    /// left to the next event, and the probes still find what has failed.
    pub(super) fn review_groups(&self) {
        let _turn = self.grouping.lock();
        let mut groups = self.directory.groups().peekable();
        if let Some(Ok(assigned)) = groups.peek().map(|_| self.transports.tcp().addresses()) {
            for mut group in groups {
                group
                    .iter_mut()
                    .for_each(|endpoint| self.review(endpoint, &assigned));
                let _ = self.directory.set_group(group);
            }
            let _ = self.listen_for_fallback();
        }
        self.directory.announce();
    }

    /// Records what has become of one address, given those that are `assigned`.
    fn review(&self, endpoint: &mut Endpoint, assigned: &[Assigned]) {
        let mut own = assigned.iter().filter(|one| one.ip == endpoint.ip);
        endpoint.is_up = own.any(|one| one.is_up);
        if endpoint.is_up && !endpoint.has_device {
            endpoint.has_device = self.transports.has_device(Address::new(endpoint.ip, 0));
        }
    }

    /// Has TCP listen on the addresses of the groups that fall back to it.
    fn listen_for_fallback(&self) -> Result {
        let mut addresses = KVec::new();
        for group in self.directory.groups().filter(|group| group.tcp) {
            for endpoint in group.iter() {
                addresses.push(Address::new(endpoint.ip, 0), GFP_KERNEL)?;
            }
        }
        self.transports.tcp().listen_for_fallback(&addresses)
    }

    /// Like [`transport::Context::claim`](crate::transport::Context::claim). An address that has
    /// a group keeps its transport, though its device or the address itself may have gone.
    pub(super) fn claim_transport(
        &self,
        address: Address,
        wanted: Option<Transport>,
    ) -> Result<Transport> {
        let Some(group) = self.directory.group(address.ip) else {
            return self.transports.claim(address, wanted);
        };
        let had_device = group.find(address.ip).is_some_and(|first| first.has_device);
        let wanted = wanted.or(had_device.then_some(Transport::Rdma));
        match (self.transports.claim(address, wanted), wanted) {
            (Err(EADDRNOTAVAIL), Some(Transport::Rdma)) if had_device => Ok(Transport::Rdma),
            (Err(EADDRNOTAVAIL), Some(Transport::Tcp) | None) if parameters::is_tcp_on() => {
                Ok(Transport::Tcp)
            }
            (claimed, _) => claimed,
        }
    }

    /// Calls `work` with the address whose RDMA device stands in for that of `named`: its own if
    /// that works, and else that of an alternate. Returns the first success, or the last error.
    pub(crate) fn on_device<T>(
        &self,
        named: Address,
        mut work: impl FnMut(Address) -> Result<T>,
    ) -> Result<T> {
        let Some(group) = self.directory.group(named.ip) else {
            return work(named);
        };
        let usable = group.iter().filter(|one| one.is_up && one.has_device);
        let usable = usable.map(|one| Address::new(one.ip, 0));
        // A device that cannot connect to itself would keep the caller waiting, so it comes last.
        let is_failing = |&local: &Address| {
            let (peer, tos, transport) = (local, 0, Transport::Rdma);
            let own = self.connections.get(&ConnectionKey {
                local,
                peer,
                tos,
                transport,
            });
            own.is_some_and(|own| own.is_failing())
        };
        let sound = usable.clone().filter(|local| !is_failing(local));
        let mut result = Err(ENODEV);
        for local in Iterator::chain(sound, usable.filter(is_failing)) {
            result = work(local);
            if !matches!(result, Err(ENODEV | EAGAIN | EADDRNOTAVAIL)) {
                break;
            }
        }
        result
    }
}
