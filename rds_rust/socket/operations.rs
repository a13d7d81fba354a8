// SPDX-License-Identifier: GPL-2.0

//! RDMA transfers and atomics: from a control message to a status.

use super::{
    Binding,
    Name,
    Socket, //
};
use crate::{
    proto::{
        control::{
            self,
            AtomicRequest,
            Cookie,
            Flags,
            Offer,
            Requests,
            Target,
            TransferRequest,
            RDMA_STATUS,
            SOL_RDS, //
        },
        outbox::{
            self,
            Message, //
        },
        MAX_MESSAGE, //
    },
    sys::{
        deferred::Deferred,
        net::message::Incoming,
        pinned::{
            UserMemory,
            UserRange, //
        },
        rdma::operation::{
            Atomic,
            Remote, //
        }, //
    },
    transport::{
        stats::Counter,
        Body,
        LocalAddress,
        Operation,
        Outcome,
        Status,
        Work, //
    },
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::Arc,
    uaccess::UserSlice,
};

const MAX_VECTORS: u64 = 1024;
/// Operations that a socket may have under way or with an unread status.
const MAX_OPERATIONS: usize = 65536;

/// `struct rds_rdma_notify`.
#[derive(Clone, Copy, IntoBytes, zerocopy_derive::Immutable)]
#[repr(C)]
struct Notification {
    token: u64,
    status: i32,
    padding: u32,
}

#[derive(Default)]
pub(super) struct Statuses {
    /// `RDS_RECVERR`: a failure is reported even if the operation did not ask for a status.
    pub(super) report_failures: bool,
    /// Operations that have not ended.
    awaited: usize,
    /// A tree, because its nodes can be allocated ahead. The keys count up.
    unread: RBTree<u64, Notification>,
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

/// One operation's claim on a status.
struct Ticket {
    socket: Arc<Socket>,
    token: u64,
    on_success: bool,
    /// Room for the status, if any outcome is to be reported.
    entry: Option<RBTreeNodeReservation<u64, Notification>>,
}

impl Ticket {
    fn issue(socket: &Arc<Socket>, target: &Target) -> Result<KBox<dyn Outcome>> {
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
        let ticket = Self {
            socket: socket.clone(),
            token: target.token,
            on_success,
            entry,
        };
        Ok(KBox::new(ticket, GFP_KERNEL_ACCOUNT)?)
    }
}

impl Outcome for Ticket {
    fn report(&mut self, status: Status) {
        let wanted = self.on_success || status != Status::Success;
        let Some(entry) = self.entry.take().filter(|_| wanted) else {
            return;
        };
        let notification = Notification {
            token: self.token,
            status: status as i32,
            padding: 0,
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

impl Drop for Ticket {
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
        let space = control::HEADER_LEN + size_of::<Notification>();
        for _ in 0..(message.control_room() / space).max(1) {
            let state = self.state.lock();
            let Some(&oldest) = state.statuses.unread.get(&state.statuses.read) else {
                break;
            };
            drop(state);
            message.put_control(SOL_RDS, RDMA_STATUS, oldest.as_bytes())?;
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
    writable: bool,
) -> Result<Deferred<UserMemory>> {
    let reaper = socket.node().reaper();
    let memory = UserMemory::pin(ranges, writable).or_else(|error| {
        if error != ENOMEM {
            return Err(error);
        }
        // The pages of finished operations count against the limit until a worker unpins them.
        reaper.flush();
        UserMemory::pin(ranges, writable)
    })?;
    Deferred::new(memory, reaper)
}

/// What the control messages of a call add to its message. Unless it is committed, dropping it
/// frees the region that it has registered.
pub(super) struct Prepared<'a> {
    socket: &'a Socket,
    operation: Option<KBox<Operation>>,
    used_key: Option<u32>,
    cookie: Option<Cookie>,
    registered: bool,
    /// An empty message is not to reach the peer's socket.
    silent: bool,
    writes: bool,
}

impl<'a> Prepared<'a> {
    pub(super) fn new(
        socket: &'a Arc<Socket>,
        binding: &Binding,
        to: &Name,
        requests: &Requests,
    ) -> Result<Self> {
        let targets = [
            requests.transfer.map(|r| r.target),
            requests.atomic.map(|r| r.target),
        ];
        let mut this = Self {
            socket,
            operation: None,
            used_key: requests
                .transfer
                .map(|transfer| transfer.target.cookie.key()),
            cookie: None,
            registered: false,
            silent: targets
                .iter()
                .flatten()
                .all(|target| target.flags.has(Flags::SILENT)),
            writes: requests
                .transfer
                .is_some_and(|transfer| transfer.target.flags.has(Flags::WRITE)),
        };
        let local = binding
            .local
            .as_deref()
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
        let operation = Operation {
            work,
            outcome: Ticket::issue(socket, target)?,
            next: self.operation.take(),
        };
        self.operation = Some(KBox::new(operation, GFP_KERNEL_ACCOUNT)?);
        Ok(())
    }

    pub(super) fn attach(&mut self, message: &mut Message<Body>) {
        let envelope = &mut message.envelope;
        envelope.cookie = self.cookie.map_or(0, |cookie| cookie.0);
        let Some(operation) = self.operation.take() else {
            return;
        };
        message.body.operation = Some(operation);
        message.operation = outbox::Operation::Waiting;
        message.wants_ack = true;
        if !self.silent || envelope.len > 0 {
            envelope.used_key = self.used_key;
        } else if self.writes {
            // On iWARP a write's completion says nothing of its arrival, so a probe follows it.
            (envelope.source_port, envelope.dest_port) = (0, 0);
        } else {
            message.silent = true;
        }
    }

    /// The message has been queued.
    pub(super) fn commit(mut self) {
        Counter::SendRdma.add(self.used_key.is_some().into());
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

fn transfer(
    socket: &Socket,
    local: Option<&LocalAddress>,
    request: &TransferRequest,
) -> Result<Work> {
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
    let writes = request.target.flags.has(Flags::WRITE);
    Ok(Work::Transfer {
        memory: pin(socket, &ranges, !writes)?,
        remote: remote(&request.target),
        writes,
    })
}

fn atomic(socket: &Socket, local: Option<&LocalAddress>, request: &AtomicRequest) -> Result<Work> {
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
    let (_, limits) = local.ok_or(EOPNOTSUPP)?.device(socket.node())?;
    if !(if atomic.is_masked() {
        limits.masked_atomics
    } else {
        limits.atomics
    }) {
        return Err(EOPNOTSUPP);
    }
    let remote = remote(&request.target);
    // A device answers this by ending the link, for every socket on it.
    if remote.address % SIZE != 0 {
        return Err(EINVAL);
    }
    let result = UserRange::new(request.result_address, SIZE).map_err(|_| EFAULT)?;
    Ok(Work::Atomic {
        atomic,
        result: pin(socket, &[result], true)?,
        remote,
    })
}
