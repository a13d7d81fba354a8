// SPDX-License-Identifier: GPL-2.0

//! A socket's RDMA operations that have not ended, and the statuses of those that have.

use super::Socket;
use crate::{
    connection::Route,
    proto::control::{
        self,
        Flags,
        Status,
        Target, //
    },
    stats::Counter,
    sys::{
        compat::{
            ECONNABORTED,
            EREMOTEIO, //
        },
        net::message::Incoming,
        uapi::{
            rds_rdma_notify,
            RDS_CMSG_RDMA_STATUS,
            SOL_RDS, //
        }, //
    },
    transport::rdma::Outcome, //
};
use kernel::{
    prelude::*,
    rbtree::{
        RBTree,
        RBTreeNodeReservation, //
    },
    sync::Arc, //
};

/// Operations that a socket may have under way or with an unread status.
const MAX_OPERATIONS: usize = 65536;
/// Those that a cancel looks at before it lets go of the spinlock.
const CANCEL_BUDGET: usize = 256;

/// An operation that has been queued, and whose memory the device may yet use.
pub(super) struct Unfinished {
    pub(super) route: Route,
    pub(super) port: u16,
    is_cancelled: bool,
}

#[derive(Default)]
pub(super) struct Statuses {
    /// `RDS_RECVERR`: a failure is reported even if the operation did not ask for a status.
    pub(super) report_failures: bool,
    /// Operations that have not ended, with those that `sendmsg` has yet to queue.
    awaited: usize,
    /// Those that are queued, by their numbers, which count up.
    unfinished: RBTree<u64, Unfinished>,
    next_number: u64,
    /// How many of those have been cancelled.
    cancelled: usize,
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

    /// Lists an operation that is about to be queued for `port`.
    pub(super) fn queue(&mut self, entry: Entry, route: &Route, port: u16) {
        let operation = Unfinished {
            route: route.clone(),
            port,
            is_cancelled: false,
        };
        self.unfinished
            .insert(entry.node.into_node(entry.number, operation));
    }

    /// The number and the connection of the oldest operation that has not ended.
    pub(super) fn oldest(&self) -> Option<(u64, Route)> {
        let (&number, operation) = self.unfinished.iter().next()?;
        Some((number, operation.route.clone()))
    }

    /// The same of those that have been cancelled.
    pub(super) fn oldest_cancelled(&self) -> Option<(u64, Route)> {
        let (&number, operation) = self.unfinished.iter().find(|(_, op)| op.is_cancelled)?;
        Some((number, operation.route.clone()))
    }

    pub(super) fn has_ended(&self, number: u64) -> bool {
        self.unfinished.get(&number).is_none()
    }

    pub(super) fn has_cancelled(&self) -> bool {
        self.cancelled > 0
    }

    /// Marks those of a few operations, from the number `from` on, that `chosen` picks as
    /// cancelled. Returns how many that adds, and the number to go on from.
    pub(super) fn cancel(
        &mut self,
        from: u64,
        chosen: impl Fn(&Unfinished) -> bool,
    ) -> (usize, Option<u64>) {
        let (mut marked, mut next) = (0, self.unfinished.cursor_lower_bound_mut(&from));
        for _ in 0..CANCEL_BUDGET {
            let Some(mut cursor) = next.take() else {
                break;
            };
            let (_, operation) = cursor.current_mut();
            if !operation.is_cancelled && chosen(operation) {
                operation.is_cancelled = true;
                marked += 1;
            }
            next = cursor.move_next();
        }
        self.cancelled += marked;
        (marked, next.map(|cursor| *cursor.current().0))
    }
}

/// Room for an operation among the unfinished ones.
pub(super) struct Entry {
    number: u64,
    node: RBTreeNodeReservation<u64, Unfinished>,
}

/// The status that one operation has yet to report.
pub(super) struct PendingStatus {
    socket: Arc<Socket>,
    number: u64,
    token: u64,
    on_success: bool,
    /// Room for the status, if any outcome is to be reported.
    node: Option<RBTreeNodeReservation<u64, rds_rdma_notify>>,
}

impl PendingStatus {
    pub(super) fn reserve(
        socket: &Arc<Socket>,
        target: &Target,
    ) -> Result<(KBox<dyn Outcome>, Entry)> {
        let on_success = target.flags.has(Flags::NOTIFY);
        let reports = on_success || socket.state.lock().statuses.report_failures;
        let node = reports
            .then(|| RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT))
            .transpose()?;
        let unfinished = RBTreeNodeReservation::new(GFP_KERNEL_ACCOUNT)?;
        let mut state = socket.state.lock();
        let statuses = &mut state.statuses;
        if statuses.awaited + (statuses.written - statuses.read) as usize >= MAX_OPERATIONS {
            return Err(ENOSPC);
        }
        let number = statuses.next_number;
        statuses.next_number += 1;
        statuses.awaited += 1;
        drop(state);
        let pending = Self {
            socket: socket.clone(),
            number,
            token: target.token,
            on_success,
            node,
        };
        let entry = Entry {
            number,
            node: unfinished,
        };
        Ok((KBox::new(pending, GFP_KERNEL_ACCOUNT)?, entry))
    }
}

/// The socket's pending error for a failure that no status tells of.
fn error_of(status: i32) -> Option<Error> {
    let errors = [
        (Status::RemoteError, EREMOTEIO),
        (Status::Dropped, ECONNABORTED),
        (Status::OtherError, EIO),
    ];
    let found = errors.into_iter().find(|(own, _)| *own as i32 == status);
    found.map(|(_, error)| error)
}

impl Outcome for PendingStatus {
    fn report(&mut self, status: Status) {
        if status == Status::Success && !self.on_success {
            return;
        }
        let mut state = self.socket.state.lock();
        let statuses = &mut state.statuses;
        let error = error_of(status as i32).filter(|_| {
            let own = statuses.unfinished.get(&self.number);
            !own.is_some_and(|own| own.is_cancelled)
        });
        self.socket
            .counters
            .add(Counter::SendRdmaFailed, error.is_some().into());
        if let Some(node) = self.node.take() {
            let notification = rds_rdma_notify {
                user_token: self.token,
                status: status as i32,
                ..Default::default()
            };
            statuses
                .unread
                .insert(node.into_node(statuses.written, notification));
            statuses.written += 1;
            drop(state);
            self.socket.sock.wake_readers();
        } else if let Some(error) = error {
            self.socket.sock.report_error(error);
        }
    }
}

impl Drop for PendingStatus {
    fn drop(&mut self) {
        let mut state = self.socket.state.lock();
        let statuses = &mut state.statuses;
        statuses.awaited -= 1;
        let own = statuses.unfinished.remove(&self.number);
        let is_cancelled = own.is_some_and(|own| own.is_cancelled);
        statuses.cancelled -= usize::from(is_cancelled);
        if is_cancelled || state.closed {
            self.socket.sock.wake_all();
        }
    }
}

impl Socket {
    /// Passes on as many statuses as fit, and at least one. A failure that does not fit becomes the
    /// pending error. The caller holds the reader's lock.
    pub(super) fn read_statuses(&self, message: &mut Incoming<'_>) -> Result {
        let space = control::HEADER_LEN + size_of::<rds_rdma_notify>();
        for _ in 0..(message.control_room() / space).max(1) {
            let state = self.state.lock();
            let Some(&oldest) = state.statuses.unread.get(&state.statuses.read) else {
                break;
            };
            drop(state);
            message.put_control(SOL_RDS, RDS_CMSG_RDMA_STATUS, oldest.as_bytes())?;
            if let Some(error) = error_of(oldest.status).filter(|_| message.is_control_truncated())
            {
                self.sock.report_error(error);
            }
            let statuses = &mut self.state.lock().statuses;
            statuses.unread.remove(&statuses.read);
            statuses.read += 1;
        }
        Ok(())
    }
}
