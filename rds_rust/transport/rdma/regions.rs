// SPDX-License-Identifier: GPL-2.0

//! Memory that a process opens to its peers.
//!
//! Only a connected queue pair can register or invalidate a region, and any in its protection domain
//! will do. The one from the local address to itself is used, so a region depends on no peer and
//! outlives links.

use super::{
    aliases::Alias,
    devices::{
        RemovalNotifier,
        Subscription, //
    },
    operations::{
        Operation,
        Outcome,
        Work, //
    },
    permissions::{
        Listing,
        Permissions, //
    },
    Context, //
};
use crate::{
    proto::{
        address::{
            Address,
            ConnectionKey,
            Transport, //
        },
        control::{
            Cookie,
            Status, //
        },
        MAX_MESSAGE, //
    },
    stats::{
        Counter,
        Counters, //
    },
    sys::{
        self,
        cleanup::Deferred,
        lock::{
            new_bh_lock,
            BhLock, //
        },
        pinned::UserMemory,
        rdma::memory::Region, //
    },
    transport::{
        Body,
        Message, //
    }, //
};
use kernel::{
    new_condvar,
    page::PAGE_SIZE,
    prelude::*,
    sync::{
        Arc,
        CondVar, //
    }, //
};

/// The pages of the largest region: the largest message, starting anywhere in a page.
pub(crate) const MAX_REGION_PAGES: usize = MAX_MESSAGE / PAGE_SIZE + 1;

/// What the spinlock of a [`Holder`] guards.
#[derive(Default)]
struct Contents {
    /// The region, until it is revoked.
    region: Option<Deferred<Region>>,
    /// It goes before the region does, so that no check allows what the device refuses.
    listing: Option<Listing>,
    /// How its registration ended, once it has, and later how its invalidation did.
    status: Option<Status>,
    /// It has been freed, or its device is being removed.
    revoked: bool,
}

/// Holds a region until its owner or the removal of its device takes it out.
#[pin_data]
struct Holder {
    /// Those of its namespace.
    counters: Counters,
    /// The region and its state.
    #[pin]
    contents: BhLock<Contents>,
    /// Notified when there is a status.
    #[pin]
    reported: CondVar,
}

impl RemovalNotifier for Holder {
    fn device_removed(&self) {
        // A failure has been logged, and there is nobody else to tell. An alias has a subscription,
        // which cannot end here, so the cleanup workqueue frees it.
        let _ = self.revoke(|_alias| Ok(()), |_| ());
    }
}

impl Holder {
    /// Frees the region unless that has been done, which sleeps. `invalidate` may spare it the
    /// deregistration. Fails with `EIO` if a device may still let peers in.
    fn revoke(
        &self,
        free_alias: impl Fn(Deferred<Alias>) -> Result,
        invalidate: impl FnOnce(&Deferred<Region>),
    ) -> Result {
        let mut contents = self.contents.lock();
        contents.revoked = true;
        let aliases = contents.listing.take().map(|mut listing| listing.end());
        let Some(region) = contents.region.take() else {
            return Ok(());
        };
        drop(contents);
        let aliases = aliases.into_iter().flatten().flatten();
        let freed = aliases.map(free_alias).fold(Ok(()), Result::and);
        invalidate(&region);
        let freed = Region::free(region).and(freed);
        self.counters.count(Counter::RegionFree);
        freed.inspect_err(|_| self.counters.count(Counter::RegionFreeFailed))
    }

    /// A message that has a link do `work`, and report here.
    fn message(this: &Arc<Self>, work: Work) -> Result<Message> {
        let outcome = KBox::new(this.clone(), GFP_KERNEL)?;
        let mut body = Body::default();
        body.set_operation(Some(Operation::new(work, None, outcome, None)?));
        Ok(Message::registration(body))
    }
}

impl Outcome for Arc<Holder> {
    fn report(&mut self, status: Status) {
        self.contents.lock().status = Some(status);
        self.reported.notify_all();
    }
}

/// The connection from a local address to itself.
///
/// Context: process, with no spinlock held.
pub(crate) trait SelfConnection {
    /// Queues a message for the present link, or if there is none for the next.
    fn send(&self, message: Message) -> Result;
    /// Queues a message for the present link, and fails if that is not up.
    fn send_if_up(&self, message: Message) -> Result;
}

/// A registered region. Dropping it ends the peers' access and unpins the memory; that sleeps.
pub(crate) struct Registration<C: SelfConnection> {
    /// Has the region.
    holder: Arc<Holder>,
    /// What peers know it by.
    cookie: Cookie,
    /// Registers and invalidates it.
    connection: C,
    /// Has it revoked when its device is removed.
    _subscription: Subscription,
}

impl<C: SelfConnection> Registration<C> {
    /// Registers `memory` for a socket at the address `named`, on the device of the `local` one, and
    /// waits for that. `connect` gives the connection that has a key.
    ///
    /// Fails with `EAGAIN` if the queue pair that was to register it went down, and with
    /// `EADDRNOTAVAIL` if there can be none because the address has no listener.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new(
        context: &Context,
        named: Address,
        local: Address,
        memory: &Deferred<UserMemory>,
        connect: impl Fn(ConnectionKey) -> Result<C>,
    ) -> Result<Self> {
        // A link that had failed already, as it has if the address has just moved, takes the first
        // request with it. The second finds the link that replaces it.
        match Self::request(context, named, local, memory, &connect) {
            Err(EAGAIN) => Self::request(context, named, local, memory, &connect),
            result => result,
        }
    }

    /// Does that on the present link, or if there is none on the next.
    fn request(
        context: &Context,
        named: Address,
        local: Address,
        memory: &Deferred<UserMemory>,
        connect: impl Fn(ConnectionKey) -> Result<C>,
    ) -> Result<Self> {
        let holder = pin_init!(Holder {
            counters: context.counters.clone(),
            contents <- new_bh_lock!(Contents::default(), c"rds region"),
            reported <- new_condvar!("rds region"),
        });
        let holder = Arc::pin_init(holder, GFP_KERNEL_ACCOUNT)?;
        let (device, limits) = context.device(local)?;
        context.check_listener(local, &limits)?;
        let connection = connect(ConnectionKey {
            local,
            peer: local,
            tos: 0,
            transport: Transport::Rdma,
        })?;
        let (subscription, domain) = context.subscribe(device, None, holder.clone())?;
        let region = Deferred::new(Region::new(&domain, memory)?, context.cleanup())?;
        drop(domain);
        let cookie = match Cookie::new(region.key(), region.start()) {
            cookie if local == named => cookie,
            cookie => cookie.indirect(sys::random() as u32),
        };
        let this = Self {
            holder,
            cookie,
            connection,
            _subscription: subscription,
        };

        let listing =
            Permissions::list(&context.permissions, &region, memory.len(), named, cookie)?;
        let mut contents = this.holder.contents.lock();
        if contents.revoked {
            return Err(ENODEV);
        }
        (contents.region, contents.listing) = (Some(region.clone()), Some(listing));
        drop(contents);
        context.counters.count(Counter::RegionAlloc);

        let message = Holder::message(&this.holder, Work::Register(region))?;
        this.connection.send(message)?;
        this.wait().map(|()| this)
    }

    /// Waits for the status of the registration.
    fn wait(&self) -> Result {
        let mut contents = self.holder.contents.lock();
        loop {
            match contents.status {
                _ if contents.revoked => return Err(ENODEV),
                Some(Status::Success) => return Ok(()),
                Some(_) => return Err(EAGAIN),
                None => {}
            }
            if self.holder.reported.wait_interruptible(&mut contents) {
                return Err(ERESTARTSYS);
            }
        }
    }

    /// Ends the peers' access and unpins the memory, unless that has been done. Fails with `EIO` if
    /// the device may still let peers in.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn revoke(&self) -> Result {
        // A region that could not be invalidated is deregistered.
        self.holder
            .revoke(Alias::free, |region| _ = self.invalidate(region))
    }

    /// Has the present link invalidate the region, if that is registered. It waits for no new link,
    /// and no longer than this one lasts, so no signal need end the wait.
    fn invalidate(&self, region: &Deferred<Region>) -> Result {
        let can = region.domain().limits().invalidation;
        if !can || self.holder.contents.lock().status.take() != Some(Status::Success) {
            return Err(EINVAL);
        }
        let message = Holder::message(&self.holder, Work::Invalidate(region.clone()))?;
        self.connection.send_if_up(message)?;
        let mut contents = self.holder.contents.lock();
        while contents.status.is_none() {
            self.holder.reported.wait(&mut contents);
        }
        Ok(())
    }

    /// What peers know it by.
    pub(crate) fn cookie(&self) -> Cookie {
        self.cookie
    }

    /// The region is about to be offered to a peer again.
    pub(crate) fn sync_for_device(&self) {
        if let Some(region) = &self.holder.contents.lock().region {
            region.sync_for_device();
        }
    }
}

impl<C: SelfConnection> Drop for Registration<C> {
    fn drop(&mut self) {
        // A failure has been logged and counted.
        let _ = self.revoke();
    }
}
