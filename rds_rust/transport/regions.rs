// SPDX-License-Identifier: GPL-2.0

//! Memory that a process opens to its peers.
//!
//! Only a connected queue pair can register a region, and any of the device's will do. The one from
//! the local address to itself is used, so a region depends on no peer and outlives every link.

use super::{
    adapters::{
        Adapters,
        Lease,
        Tenant, //
    },
    connection::Body,
    local::LocalAddress,
    node::Node,
    operations::{
        Operation,
        Work, //
    },
    stats::Counter,
    Outcome,
    Status, //
};
use crate::{
    proto::{
        address::Path,
        control::Cookie,
        outbox::{
            self,
            Message, //
        },
        Envelope, //
    },
    sys::{
        deferred::Deferred,
        lock::{
            new_bh_lock,
            BhLock, //
        },
        pinned::UserMemory,
        rdma::memory::Region, //
    },
};
use kernel::{
    new_condvar,
    prelude::*,
    sync::{
        Arc,
        CondVar, //
    },
};

#[derive(Default)]
struct Contents {
    region: Option<Deferred<Region>>,
    status: Option<Status>,
    revoked: bool,
}

/// Holds a region until its owner or the removal of its device takes it out.
#[pin_data]
struct Holder {
    #[pin]
    contents: BhLock<Contents>,
    #[pin]
    reported: CondVar,
}

impl Tenant for Holder {
    fn evict(&self) {
        let mut contents = self.contents.lock();
        contents.revoked = true;
        let region = contents.region.take();
        drop(contents);
        if let Some(region) = region {
            region.release();
            Counter::RegionFree.count();
        }
    }
}

impl Outcome for Arc<Holder> {
    fn report(&mut self, status: Status) {
        self.contents.lock().status = Some(status);
        self.reported.notify_all();
    }
}

/// A registered region. Dropping it ends the peers' access and unpins the memory; that sleeps.
pub(crate) struct Registration {
    holder: Arc<Holder>,
    cookie: Cookie,
    _lease: Lease,
}

impl Registration {
    /// Fails with `EAGAIN` if the queue pair that was to register it went down.
    pub(crate) fn new(
        node: &Arc<Node>,
        local: &LocalAddress,
        memory: &Deferred<UserMemory>,
    ) -> Result<Self> {
        let holder = pin_init!(Holder {
            contents <- new_bh_lock!(Contents::default(), c"rds region"),
            reported <- new_condvar!("rds region"),
        });
        let holder = Arc::pin_init(holder, GFP_KERNEL_ACCOUNT)?;
        let (device, _) = local.device(node)?;
        let (lease, device) = Adapters::lease(&node.fabric.adapters, device, holder.clone())?;
        let region = Deferred::new(Region::new(&device, memory)?, node.reaper())?;
        drop(device);
        let this = Self {
            holder,
            cookie: Cookie::new(region.key(), region.start()),
            _lease: lease,
        };

        let mut contents = this.holder.contents.lock();
        if contents.revoked {
            return Err(ENODEV);
        }
        contents.region = Some(region.clone());
        drop(contents);
        Counter::RegionAlloc.count();
        this.submit(node, local, region)?;
        this.wait().map(|()| this)
    }

    fn submit(&self, node: &Arc<Node>, local: &LocalAddress, region: Deferred<Region>) -> Result {
        let operation = Operation {
            work: Work::Register(region),
            outcome: KBox::new(self.holder.clone(), GFP_KERNEL)?,
            next: None,
        };
        let body = Body {
            operation: Some(KBox::new(operation, GFP_KERNEL)?),
            ..Body::default()
        };
        let path = Path {
            local: local.address,
            peer: local.address,
            tos: 0,
        };
        Node::route(node, path)?.send(Message {
            operation: outbox::Operation::Waiting,
            silent: true,
            // It holds the device, so it must not wait for a link that may never come.
            fragile: true,
            ..Message::new(Envelope::default(), body)
        })
    }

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

    pub(crate) fn cookie(&self) -> Cookie {
        self.cookie
    }

    /// A peer says that it has used the region.
    pub(crate) fn sync_for_cpu(&self) {
        if let Some(region) = &self.holder.contents.lock().region {
            region.sync_for_cpu();
        }
    }

    /// The region is about to be offered to a peer again.
    pub(crate) fn sync_for_device(&self) {
        if let Some(region) = &self.holder.contents.lock().region {
            region.sync_for_device();
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.holder.evict();
    }
}
