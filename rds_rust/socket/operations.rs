// SPDX-License-Identifier: GPL-2.0

//! RDMA transfers and atomics: from a control message to a status.

use super::{
    Binding,
    Socket, //
};
use crate::{
    connection::Host,
    netns::Name,
    proto::{
        address::Address,
        control::{
            self,
            AtomicRequest,
            Cookie,
            Flags,
            Offer,
            Requests,
            Status,
            Target,
            TransferRequest, //
        },
        MAX_MESSAGE, //
    },
    stats::Counter,
    sys::{
        cleanup::Deferred,
        net::message::Incoming,
        pinned::{
            Access,
            UserMemory,
            UserRange, //
        },
        uapi::{
            rds_rdma_notify,
            RDS_CMSG_RDMA_STATUS,
            SOL_RDS, //
        }, //
    },
    transport::{
        rdma::{
            Atomic,
            Operation,
            Outcome,
            Remote,
            Work, //
        },
        Message, //
    }, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::Arc,
    uaccess::UserSlice, //
};

const MAX_VECTORS: u64 = 1024;
/// Operations that a socket may have under way or with an unread status.
const MAX_OPERATIONS: usize = 65536;

#[derive(Default)]
pub(super) struct Statuses {
    /// `RDS_RECVERR`: a failure is reported even if the operation did not ask for a status.
    pub(super) report_failures: bool,
    /// Operations that have not ended.
    awaited: usize,
    /// A tree, because its nodes can be allocated ahead. The keys count up.
    unread: RBTree<u64, rds_rdma_notify>,
    written: u64,
    read: u64,
}

impl Statuses {
    #[inline]
    pub(super) fn has_unread(&self) -> bool {
        self.read != self.written
    }

    pub(super) fn is_awaiting(&self) -> bool {
        self.awaited > 0
    }
}

/// The status that one operation has yet to report.
struct PendingStatus {
    socket: Arc<Socket>,
    token: u64,
    on_success: bool,
    /// Room for the status, if any outcome is to be reported.
    entry: Option<RBTreeNodeReservation<u64, rds_rdma_notify>>,
}

impl PendingStatus {
    fn reserve(socket: &Arc<Socket>, target: &Target) -> Result<KBox<dyn Outcome>> {
        let on_success = target.flags.has(Flags::NOTIFY);
        let reports = on_success || socket.state.lock().statuses.report_failures;
        let entry = reports
            .then(|| RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT))
            .transpose()?;
        let mut state = socket.state.lock();
        let statuses = &mut state.statuses;
        if statuses.awaited + (statuses.written - statuses.read) as usize >= MAX_OPERATIONS {
            return Err(ENOSPC);
        }
        statuses.awaited += 1;
        drop(state);
        let pending = Self {
            socket: socket.clone(),
            token: target.token,
            on_success,
            entry,
        };
        Ok(KBox::new(pending, GFP_KERNEL_ACCOUNT)?)
    }
}

impl Outcome for PendingStatus {
    fn report(&mut self, status: Status) {
        let wanted = self.on_success || status != Status::Success;
        let Some(entry) = self.entry.take().filter(|_| wanted) else {
            return;
        };
        let notification = rds_rdma_notify {
            user_token: self.token,
            status: status as i32,
            ..Default::default()
        };
        let mut state = self.socket.state.lock();
        let statuses = &mut state.statuses;
        statuses
            .unread
            .insert(entry.into_node(statuses.written, notification));
        statuses.written += 1;
        drop(state);
        self.socket.sock.wake_readers();
    }
}

impl Drop for PendingStatus {
    fn drop(&mut self) {
        let mut state = self.socket.state.lock();
        state.statuses.awaited -= 1;
        if state.closed {
            self.socket.sock.wake_all();
        }
    }
}

impl Socket {
    /// Passes on as many statuses as fit, and at least one. The caller holds the reader's lock.
    pub(super) fn read_statuses(&self, message: &mut Incoming<'_>) -> Result {
        let space = control::HEADER_LEN + size_of::<rds_rdma_notify>();
        for _ in 0..(message.control_room() / space).max(1) {
            let state = self.state.lock();
            let Some(&oldest) = state.statuses.unread.get(&state.statuses.read) else {
                break;
            };
            drop(state);
            message.put_control(SOL_RDS, RDS_CMSG_RDMA_STATUS, oldest.as_bytes())?;
            let statuses = &mut self.state.lock().statuses;
            statuses.unread.remove(&statuses.read);
            statuses.read += 1;
        }
        Ok(())
    }
}

pub(super) fn pin(
    socket: &Socket,
    ranges: &[UserRange],
    access: Access,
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

    fn add(&mut self, socket: &Arc<Socket>, work: Work, target: &Target) -> Result {
        let outcome = PendingStatus::reserve(socket, target)?;
        self.operation = Some(Operation::new(work, outcome, self.operation.take())?);
        Ok(())
    }

    pub(super) fn attach(&mut self, message: &mut Message) {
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

fn remote(target: &Target) -> Remote {
    Remote {
        key: target.cookie.key(),
        address: target.cookie.address(target.offset),
    }
}

fn transfer(socket: &Socket, local: Option<Address>, request: &TransferRequest) -> Result<Work> {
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
    if ranges.iter().map(|range| range.len() as u64).sum::<u64>() > request.remote_len {
        return Err(EINVAL);
    }
    local.ok_or(EOPNOTSUPP)?;
    let remote = remote(&request.target);
    Ok(match request.target.flags.has(Flags::WRITE) {
        true => Work::Write {
            memory: pin(socket, &ranges, Access::ReadOnly)?,
            remote,
        },
        false => Work::Read {
            memory: pin(socket, &ranges, Access::ReadWrite)?,
            remote,
        },
    })
}

fn atomic(socket: &Socket, local: Option<Address>, request: &AtomicRequest) -> Result<Work> {
    const SIZE: u64 = 8;
    if request.result_address % SIZE != 0 {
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
    let remote = remote(&request.target);
    // A device answers this by ending the link, for every socket on it.
    if remote.address % SIZE != 0 {
        return Err(EINVAL);
    }
    let result = UserRange::new(request.result_address, SIZE).map_err(|_| EFAULT)?;
    Ok(Work::Atomic {
        atomic,
        result: pin(socket, &[result], Access::ReadWrite)?,
        remote,
    })
}
