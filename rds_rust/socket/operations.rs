// SPDX-License-Identifier: GPL-2.0

//! RDMA transfers and atomics: from a control message to what goes ahead of its datagram.

use super::{
    pins::{
        pin,
        Wanted, //
    },
    regions::Lending,
    send::Blocking,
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
        compat::EOPNOTSUPP,
        memlock::Term,
        pinned::{
            self,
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
        blocking: &mut Blocking<'_>,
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
        let atomic = requests
            .atomic
            .as_ref()
            .map(|request| CheckedAtomic::new(socket, local, request));
        let atomic = atomic.transpose()?;
        let transfer = requests
            .transfer
            .as_ref()
            .map(|request| CheckedTransfer::new(local, request));
        let transfer = transfer.transpose()?;
        let lending = match &requests.offer {
            Some(Offer::ToRegister(request)) => Some(Lending::new(socket, request)?),
            Some(Offer::Registered(_)) | None => None,
        };
        let wanted = [
            atomic.as_ref().map(CheckedAtomic::wanted),
            transfer.as_ref().map(CheckedTransfer::wanted),
            lending.as_ref().map(Lending::wanted),
        ];
        let [result, transferred, lent] = pin(socket, wanted, blocking)?;

        // The transfer goes first, so it is added last.
        if let Some((atomic, result)) = atomic.zip(result) {
            let access = access(AccessKind::Atomic, atomic.target, ATOMIC_SIZE);
            this.add(
                socket,
                Work::Atomic(atomic.atomic, result),
                access,
                atomic.target,
            )?;
        }
        if let Some((transfer, memory)) = transfer.zip(transferred) {
            let (work, kind) = match transfer.is_write() {
                true => (Work::Write(memory), AccessKind::Write),
                false => (Work::Read(memory), AccessKind::Read),
            };
            let access = access(kind, transfer.target, transfer.len);
            this.add(socket, work, access, transfer.target)?;
        }
        if let Some((lending, memory)) = lending.zip(lent) {
            this.cookie = Some(lending.register(socket, memory)?);
            this.registered = true;
        } else if let Some(Offer::Registered(cookie)) = requests.offer {
            socket.state.lock().regions.offer(cookie)?;
            this.cookie = Some(cookie);
        }
        Ok(this)
    }

    fn add(&mut self, socket: &Arc<Socket>, work: Work, access: Access, target: &Target) -> Result {
        let (outcome, entry) = PendingStatus::reserve(socket, target)?;
        let next = self.operation.take();
        self.operation = Some(Operation::new(work, Some(access), outcome, next)?);
        self.entries = [Some(entry), self.entries[0].take()];
        Ok(())
    }

    /// Completes a message that is about to be sent on `route`. The caller holds the sender's lock.
    pub(super) fn attach(&mut self, message: &mut Message, route: &Route) {
        if self.operation.is_some() {
            route.expect_operations();
        }
        for entry in self.entries.iter_mut().filter_map(Option::take) {
            let statuses = &mut self.socket.state.lock().statuses;
            statuses.queue(entry, route, message.body.port());
        }
        message.attach(self.cookie, &self.requests);
        message.body.set_operation(self.operation.take());
    }

    /// The message has been queued.
    pub(super) fn commit(mut self) {
        self.socket
            .counters
            .add(Counter::SendRdma, self.requests.transfer.is_some().into());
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

/// A read or a write whose arguments are sound.
struct CheckedTransfer<'a> {
    target: &'a Target,
    ranges: KVec<UserRange>,
    len: u64,
}

impl<'a> CheckedTransfer<'a> {
    fn new(local: Option<Address>, request: &'a TransferRequest) -> Result<Self> {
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
        Ok(Self {
            target: &request.target,
            ranges,
            len,
        })
    }

    fn is_write(&self) -> bool {
        self.target.flags.has(Flags::WRITE)
    }

    fn wanted(&self) -> Wanted<'_> {
        Wanted {
            ranges: &self.ranges,
            access: match self.is_write() {
                true => pinned::Access::ReadOnly,
                false => pinned::Access::ReadWrite,
            },
            term: Term::Brief,
        }
    }
}

/// An atomic whose arguments are sound, and that the device can carry out.
struct CheckedAtomic<'a> {
    target: &'a Target,
    atomic: Atomic,
    result: UserRange,
}

impl<'a> CheckedAtomic<'a> {
    fn new(socket: &Socket, local: Option<Address>, request: &'a AtomicRequest) -> Result<Self> {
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
        let named = local.ok_or(EOPNOTSUPP)?;
        socket
            .namespace
            .on_device(named, |local| rdma.check_atomic(local, &atomic))?;
        let target = &request.target;
        // A device answers this by ending the link, for every socket on it.
        if target.cookie.address(target.offset) % ATOMIC_SIZE != 0 {
            return Err(EINVAL);
        }
        Ok(Self {
            target,
            atomic,
            result: UserRange::new(request.result_address, ATOMIC_SIZE).map_err(|_| EFAULT)?,
        })
    }

    fn wanted(&self) -> Wanted<'_> {
        Wanted {
            ranges: core::slice::from_ref(&self.result),
            access: pinned::Access::ReadWrite,
            term: Term::Brief,
        }
    }
}
