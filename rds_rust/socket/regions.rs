// SPDX-License-Identifier: GPL-2.0

//! The memory regions that a socket has opened to its peers.

use super::{
    pins::{
        pin,
        Wanted, //
    },
    send::Blocking,
    Socket, //
};
use crate::{
    connection::{
        Host,
        Route, //
    },
    netns::Namespace,
    proto::{
        address::Address,
        control::{
            Cookie,
            Flags,
            MapRequest, //
        }, //
    },
    sys::{
        cleanup::Deferred,
        compat::EOPNOTSUPP,
        memlock::Term,
        net::sock::WaitQueue,
        pinned::{
            Access,
            UserMemory,
            UserRange, //
        }, //
    },
    transport::rdma::{
        Registration,
        MAX_REGION_PAGES, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    uaccess::UserSlice, //
};

struct Region {
    registration: Deferred<Registration<Route>>,
    flags: Flags,
    /// It is a use-once region that has been used, and is left for the reader to free.
    is_spent: bool,
}

#[derive(Default)]
pub(super) struct Regions {
    by_key: RBTree<u32, Region>,
    /// A worker has been left to free one.
    has_deferred: bool,
}

/// A use-once region that has been used. It is freed by the reader of the message that says so,
/// which spares a worker; or at once by a worker, if the process asked for invalidation.
pub(super) struct Spent(Cookie);

impl Spent {
    /// When this returns, the region is gone.
    pub(super) fn free(self, socket: &Socket) {
        let mut state = socket.state.lock();
        let regions = &mut state.regions;
        let own = regions.by_key.get(&self.0.key());
        // The process may have freed it, and its key may be another region's by now.
        let region = own
            .is_some_and(|own| own.registration.cookie() == self.0)
            .then(|| regions.by_key.remove(&self.0.key()));
        let has_deferred = regions.has_deferred;
        drop(state);
        socket.release(region.flatten(), has_deferred);
    }
}

impl Regions {
    /// A message says that its sender has used the region with this key.
    pub(super) fn used(&mut self, key: u32) -> Option<Spent> {
        let region = self.by_key.get_mut(&key)?;
        if !region.flags.has(Flags::USE_ONCE) || region.is_spent {
            return None;
        }
        region.is_spent = true;
        let spent = Spent(region.registration.cookie());
        if region.flags.has(Flags::INVALIDATE) {
            self.by_key.remove(&key);
            self.has_deferred = true;
        }
        Some(spent)
    }

    /// Readies a region for a peer. Fails with `EINVAL` if it is not this socket's.
    pub(super) fn offer(&self, cookie: Cookie) -> Result {
        self.by_key
            .get(&cookie.key())
            .filter(|region| !region.is_spent)
            .ok_or(EINVAL)?
            .registration
            .sync_for_device();
        Ok(())
    }
}

/// A request to register memory, whose arguments are sound.
pub(super) struct Lending<'a> {
    request: &'a MapRequest,
    local: Address,
    range: UserRange,
}

impl<'a> Lending<'a> {
    pub(super) fn new(socket: &Socket, request: &'a MapRequest) -> Result<Self> {
        let local = socket.bound()?.rdma_address().ok_or(EOPNOTSUPP)?;
        let range = UserRange::new(request.address, request.len)?;
        if range.pages() > MAX_REGION_PAGES {
            return Err(EMSGSIZE);
        }
        Ok(Self {
            request,
            local,
            range,
        })
    }

    pub(super) fn wanted(&self) -> Wanted<'_> {
        Wanted {
            ranges: core::slice::from_ref(&self.range),
            access: match self.request.flags.has(Flags::READ_ONLY) {
                true => Access::ReadOnly,
                false => Access::ReadWrite,
            },
            term: Term::Lasting,
        }
    }

    /// Opens `memory`, which has been pinned as [`Self::wanted`], to peers.
    pub(super) fn register(self, socket: &Socket, memory: Deferred<UserMemory>) -> Result<Cookie> {
        let (namespace, user) = (&socket.namespace, socket.sock.uid());
        let connect = |key| Namespace::route(namespace, key, user);
        let registration = namespace.on_device(self.local, |local| {
            Registration::new(
                namespace.transports().rdma(),
                self.local,
                local,
                &memory,
                connect,
            )
        });
        memory.release();
        let registration = registration?;

        let entry = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let cookie = registration.cookie();
        if self.request.cookie_address != 0 {
            let address = UserPtr::from_addr(self.request.cookie_address as usize);
            UserSlice::new(address, size_of::<u64>())
                .writer()
                .write(&cookie.0)?;
        }
        let region = Region {
            registration: Deferred::new(registration, socket.cleanup())?,
            flags: self.request.flags,
            is_spent: false,
        };
        // Two regions have the same key only if they are on two devices. The older is then on one
        // that has gone, or that no longer has the address.
        let regions = &mut socket.state.lock().regions;
        let older = regions.by_key.insert(entry.into_node(cookie.key(), region));
        regions.has_deferred |= older.is_some();
        Ok(cookie)
    }
}

impl Socket {
    /// `RDS_GET_MR`.
    pub(super) fn map_region(&self, queue: &WaitQueue, request: &MapRequest) -> Result {
        let lending = Lending::new(self, request)?;
        let mut blocking = Blocking::new(queue, !self.sock.is_nonblocking());
        let [memory] = pin(self, [Some(lending.wanted())], &mut blocking)?;
        lending.register(self, memory.ok_or(EINVAL)?)?;
        Ok(())
    }

    /// When this returns, no peer can use the region. Fails with `EINVAL` if there is none, or if
    /// it has been used up, and with `EIO` if the device has failed to close it.
    pub(super) fn free_region(&self, cookie: Cookie) -> Result {
        let mut state = self.state.lock();
        let region = state.regions.by_key.remove(&cookie.key());
        let has_deferred = state.regions.has_deferred;
        drop(state);
        let was_live = region.as_ref().is_some_and(|region| !region.is_spent);
        let revoked = region.as_ref().map(|region| region.registration.revoke());
        self.release(region, has_deferred);
        revoked.filter(|_| was_live).ok_or(EINVAL)?
    }

    pub(super) fn free_regions(&self) {
        let mut regions = core::mem::take(&mut self.state.lock().regions);
        while let Some(cursor) = regions.by_key.cursor_front_mut() {
            let (_, region) = cursor.remove_current().1.to_key_value();
            region.registration.release();
        }
        self.release(None, regions.has_deferred);
    }

    /// Frees a region that has been taken out of the table. One that was not there may be with a
    /// worker, which is then waited for.
    fn release(&self, region: Option<Region>, has_deferred: bool) {
        match region {
            Some(region) => region.registration.release(),
            None if has_deferred => self.cleanup().flush(),
            None => {}
        }
    }
}
