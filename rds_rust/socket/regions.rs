// SPDX-License-Identifier: GPL-2.0

//! The memory regions that a socket has opened to its peers.

use super::{
    operations::pin,
    Socket, //
};
use crate::{
    connection::Host,
    netns::Namespace,
    proto::{
        control::{
            Cookie,
            Flags,
            MapRequest, //
        },
        MAX_MESSAGE, //
    },
    sys::{
        cleanup::Deferred,
        pinned::{
            Access,
            UserRange, //
        }, //
    },
    transport::rdma::Registration, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    uaccess::UserSlice, //
};

/// The largest message, starting anywhere in a page.
const MAX_PAGES: usize = MAX_MESSAGE / PAGE_SIZE + 1;

struct Region {
    registration: Deferred<Registration>,
    flags: Flags,
}

#[derive(Default)]
pub(super) struct Regions(RBTree<u32, Region>);

/// A use-once region that has been used. It is freed by the reader of the message that says so,
/// which spares a worker; or at once by a worker, if the process asked for invalidation.
pub(super) struct Spent(Option<Deferred<Registration>>);

impl Spent {
    /// When this returns, the region is gone.
    pub(super) fn free(self, socket: &Socket) {
        match self.0 {
            Some(registration) => registration.release(),
            None => socket.cleanup().flush(),
        }
    }
}

impl Regions {
    /// A message says that its sender has used the region with this key.
    pub(super) fn used(&mut self, key: u32) -> Option<Spent> {
        let region = self.0.get(&key)?;
        region.registration.sync_for_cpu();
        if !region.flags.has(Flags::USE_ONCE) {
            return None;
        }
        let Region {
            registration,
            flags,
        } = self.0.remove(&key)?;
        Some(Spent(
            (!flags.has(Flags::INVALIDATE)).then_some(registration),
        ))
    }

    /// Readies a region for a peer. Fails with `EINVAL` if it is not this socket's.
    pub(super) fn offer(&self, cookie: Cookie) -> Result {
        self.0
            .get(&cookie.key())
            .ok_or(EINVAL)?
            .registration
            .sync_for_device();
        Ok(())
    }
}

impl Socket {
    pub(super) fn map_region(&self, request: &MapRequest) -> Result<Cookie> {
        let local = self.bound()?.rdma_address().ok_or(EOPNOTSUPP)?;
        let range = UserRange::new(request.address, request.len)?;
        if range.pages() > MAX_PAGES {
            return Err(EMSGSIZE);
        }
        let entry = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let memory = pin(self, &[range], Access::ReadWrite)?;
        let send = |key, message| Namespace::route(&self.namespace, key)?.send(message);
        let registration =
            Registration::new(self.namespace.transports().rdma(), local, &memory, send);
        memory.release();
        let registration = registration?;

        let cookie = registration.cookie();
        if request.cookie_address != 0 {
            let address = UserPtr::from_addr(request.cookie_address as usize);
            UserSlice::new(address, size_of::<u64>())
                .writer()
                .write(&cookie.0)?;
        }
        let region = Region {
            registration: Deferred::new(registration, self.cleanup())?,
            flags: request.flags,
        };
        // A key is used again only after its device has gone, and with it the old region.
        self.state
            .lock()
            .regions
            .0
            .insert(entry.into_node(cookie.key(), region));
        Ok(cookie)
    }

    /// When this returns, no peer can use the region. Fails with `EINVAL` if there is none.
    pub(super) fn free_region(&self, cookie: Cookie) -> Result {
        let region = self.state.lock().regions.0.remove(&cookie.key());
        region.ok_or(EINVAL)?.registration.release();
        Ok(())
    }

    pub(super) fn free_regions(&self) {
        let mut regions = core::mem::take(&mut self.state.lock().regions.0);
        while let Some(cursor) = regions.cursor_front_mut() {
            let (_, region) = cursor.remove_current().1.to_key_value();
            region.registration.release();
        }
    }
}
