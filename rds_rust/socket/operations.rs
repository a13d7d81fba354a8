// SPDX-License-Identifier: GPL-2.0

//! RDMA transfers and atomics: from a control message to what goes ahead of its datagram.

use super::{
    status::{
        Entry,
        PendingStatus, //
    },
    Binding,
    Socket, //
};
use crate::{
    connection::{
        Host,
        Route, //
    },
    netns::Name,
    proto::{
        address::Address,
        control::{
            AtomicRequest,
            Cookie,
            Flags,
            Offer,
            Requests,
            Target,
            TransferRequest, //
        },
        region::{
            Access,
            AccessKind, //
        },
        MAX_MESSAGE, //
    },
    stats::Counter,
    sys::{
        cleanup::Deferred,
        pinned::{
            self,
            UserMemory,
            UserRange, //
        }, //
    },
    transport::{
        rdma::{
            Atomic,
            Operation,
            Work, //
        },
        Message, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc,
    uaccess::UserSlice, //
};

const MAX_VECTORS: u64 = 1024;
/// The bytes that an atomic works on.
const ATOMIC_SIZE: u64 = 8;

pub(super) fn pin(
    socket: &Socket,
    ranges: &[UserRange],
    access: pinned::Access,
) -> Result<Deferred<UserMemory>> {
    let cleanup = socket.cleanup();
    let memory = UserMemory::pin(ranges, access).or_else(|error| {
        if error != ENOMEM {
            return Err(error);
        }
        // The pages of finished operations count against the limit until a worker unpins them.
        cleanup.flush();
        UserMemory::pin(ranges, access)
    })?;
    Deferred::new(memory, cleanup)
}

/// What the control messages of a call add to its message. Unless it is committed, dropping it
/// frees the region that it has registered.
pub(super) struct Prepared<'a> {
    socket: &'a Socket,
    operation: Option<KBox<Operation>>,
    /// One for each operation.
    entries: [Option<Entry>; 2],
    requests: Requests,
    /// The region that goes with the message.
    cookie: Option<Cookie>,
    /// This call has registered it.
    registered: bool,
}

impl<'a> Prepared<'a> {
    pub(super) fn new(
        socket: &'a Arc<Socket>,
        binding: &Binding,
        to: &Name,
        requests: Requests,
    ) -> Result<Self> {
        let mut this = Self {
            socket,
            operation: None,
            entries: [None, None],
            requests,
            cookie: None,
            registered: false,
        };
        let local = binding
            .rdma_address()
            .filter(|_| !to.address.ip.is_loopback());
        // The transfer goes first, so it is added last.
        if let Some(request) = &requests.atomic {
            this.add(socket, atomic(socket, local, request)?, &request.target)?;
        }
        if let Some(request) = &requests.transfer {
            this.add(socket, transfer(socket, local, request)?, &request.target)?;
        }
        match requests.offer {
            Some(Offer::Registered(cookie)) => {
                socket.state.lock().regions.offer(cookie)?;
                this.cookie = Some(cookie);
            }
            Some(Offer::ToRegister(request)) => {
                this.cookie = Some(socket.map_region(&request)?);
                this.registered = true;
            }
            None => {}
        }
        Ok(this)
    }

    fn add(
        &mut self,
        socket: &Arc<Socket>,
        (work, access): (Work, Access),
        target: &Target,
    ) -> Result {
        let (outcome, entry) = PendingStatus::reserve(socket, target)?;
        let next = self.operation.take();
        self.operation = Some(Operation::new(work, Some(access), outcome, next)?);
        self.entries = [Some(entry), self.entries[0].take()];
        Ok(())
    }

    /// Completes a message that is about to be sent on `route`. The caller holds the sender's lock.
    pub(super) fn attach(&mut self, message: &mut Message, route: &Route) {
        for entry in self.entries.iter_mut().filter_map(Option::take) {
            let statuses = &mut self.socket.state.lock().statuses;
            statuses.queue(entry, route, message.body.port());
        }
        message.attach(self.cookie, &self.requests);
        message.body.set_operation(self.operation.take());
    }

    /// The message has been queued.
    pub(super) fn commit(mut self) {
        Counter::SendRdma.add(self.requests.transfer.is_some().into());
        self.registered = false;
    }
}

impl Drop for Prepared<'_> {
    fn drop(&mut self) {
        if let (true, Some(cookie)) = (self.registered, self.cookie) {
            // Another thread may have freed it already.
            let _ = self.socket.free_region(cookie);
        }
    }
}

fn access(kind: AccessKind, target: &Target, len: u64) -> Access {
    Access {
        kind,
        cookie: target.cookie,
        offset: target.offset,
        len: len as u32,
    }
}

fn transfer(
    socket: &Socket,
    local: Option<Address>,
    request: &TransferRequest,
) -> Result<(Work, Access)> {
    if request.remote_len > MAX_MESSAGE as u64 || request.vectors > MAX_VECTORS {
        return Err(EMSGSIZE);
    } else if request.vectors == 0 {
        return Err(EINVAL);
    }
    let count = request.vectors as usize;
    let address = UserPtr::from_addr(request.vectors_address as usize);
    let mut vectors = UserSlice::new(address, count * size_of::<[u64; 2]>()).reader();
    let mut ranges = KVec::with_capacity(count, GFP_KERNEL)?;
    for _ in 0..count {
        let [address, len] = vectors.read::<[u64; 2]>()?;
        ranges.push(UserRange::new(address, len)?, GFP_KERNEL)?;
    }
    let len = ranges.iter().map(|range| range.len() as u64).sum::<u64>();
    if len > request.remote_len {
        return Err(EINVAL);
    }
    local.ok_or(EOPNOTSUPP)?;
    let (work, kind) = match request.target.flags.has(Flags::WRITE) {
        true => (
            Work::Write(pin(socket, &ranges, pinned::Access::ReadOnly)?),
            AccessKind::Write,
        ),
        false => (
            Work::Read(pin(socket, &ranges, pinned::Access::ReadWrite)?),
            AccessKind::Read,
        ),
    };
    Ok((work, access(kind, &request.target, len)))
}

fn atomic(
    socket: &Socket,
    local: Option<Address>,
    request: &AtomicRequest,
) -> Result<(Work, Access)> {
    if request.result_address % ATOMIC_SIZE != 0 {
        return Err(EFAULT);
    }
    let atomic = match (request.swaps, request.operands) {
        (false, [add, boundaries, ..]) => Atomic::FetchAdd { add, boundaries },
        (true, [compare, swap, compare_mask, swap_mask]) => Atomic::CompareSwap {
            compare,
            swap,
            compare_mask,
            swap_mask,
        },
    };
    let rdma = socket.namespace.transports().rdma();
    rdma.check_atomic(local.ok_or(EOPNOTSUPP)?, &atomic)?;
    let target = &request.target;
    // A device answers this by ending the link, for every socket on it.
    if target.cookie.address(target.offset) % ATOMIC_SIZE != 0 {
        return Err(EINVAL);
    }
    let result = UserRange::new(request.result_address, ATOMIC_SIZE).map_err(|_| EFAULT)?;
    let work = Work::Atomic(atomic, pin(socket, &[result], pinned::Access::ReadWrite)?);
    Ok((work, access(AccessKind::Atomic, target, ATOMIC_SIZE)))
}
