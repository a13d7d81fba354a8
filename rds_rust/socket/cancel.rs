// SPDX-License-Identifier: GPL-2.0

//! Cancelling messages. When that returns, no device uses the memory of their operations any more.

use super::{
    send::Sending,
    status::Unfinished,
    Socket, //
};
use crate::{
    connection::Connection,
    proto::{
        address::ConnectionKey,
        outbox::Operation, //
    },
    session::backlog::Backlog,
    stats::Counter,
    sys::net::sock::{
        Sleep,
        Timeout,
        WaitQueue, //
    },
    transport::Message, //
};
use core::net::IpAddr;
use kernel::time::Delta;

/// How long an operation that has begun may go on. Only the end of its link can stop it, and that
/// holds up every other socket there.
const GRACE: Delta = Delta::from_secs(1);

/// The oldest silent operations of a backlog, by the numbers of their messages.
#[derive(Default)]
struct Silent {
    /// The first of all, and its port.
    first: Option<(u64, u16)>,
    /// The first for another port. Those are not told apart, so it stands for all.
    other: Option<u64>,
}

impl Silent {
    /// Takes note of a message that is older than all before.
    fn add(&mut self, message: &Message) {
        if message.header.is_probe() {
            let port = message.body.port();
            if let Some((sequence, _)) = self.first.filter(|(_, first)| *first != port) {
                self.other = Some(sequence);
            }
            self.first = Some((message.header.sequence, port));
        }
    }

    /// Whether one comes before `message`, for its port.
    fn precedes(&self, message: &Message) -> bool {
        let (sequence, port) = (message.header.sequence, message.body.port());
        self.first
            .is_some_and(|first| first.0 < sequence && first.1 == port)
            || self.other.is_some_and(|other| other < sequence)
    }
}

impl Socket {
    /// Cancels what is queued for one destination, or for all.
    pub(super) fn cancel(&self, queue: &WaitQueue, to: Option<(IpAddr, u16)>) {
        self.cancel_queued(&self.sender.lock(), to);
        self.await_cancelled(queue);
    }

    /// Does that, but does not wait for the operations that have begun. The lock of `sender` keeps
    /// other threads from queueing a message between the two steps.
    pub(super) fn cancel_queued(&self, sender: &Sending, to: Option<(IpAddr, u16)>) {
        let is_chosen = |key: &ConnectionKey| to.is_none_or(|(ip, _)| ip == key.peer.ip);
        let has_port = |port| to.is_none_or(|(_, chosen)| chosen == port);
        self.mark_cancelled(|operation| {
            is_chosen(operation.route.key()) && has_port(operation.port)
        });
        self.for_each_backlog(sender, is_chosen, |connection, backlog| {
            if to.is_some() {
                connection.separate(backlog);
            }
            connection.cancel(backlog, |message| has_port(message.body.port()));
        });
    }

    /// Cancels the messages that have operations, on one connection or on all, as the socket
    /// closes. Returns the number of operations.
    ///
    /// What follows a silent one to its port goes too, since it may say that the data is there.
    pub(super) fn cancel_operations(&self, queue: &WaitQueue, only: Option<&Connection>) -> usize {
        let is_chosen = |key: &ConnectionKey| only.is_none_or(|only| only.key() == key);
        let count = self.mark_cancelled(|operation| is_chosen(operation.route.key()));
        self.for_each_backlog(&self.sender.lock(), is_chosen, |connection, backlog| {
            let mut silent = Silent::default();
            connection.cancel(backlog, |message| {
                silent.add(message);
                false
            });
            if silent.first.is_some() {
                connection.separate(backlog);
            }
            connection.cancel(backlog, |message| {
                let follows = silent.precedes(message);
                let has_operation = message.operation != Operation::None;
                self.counters.add(
                    Counter::SendOrphanDropped,
                    (follows && !has_operation).into(),
                );
                follows || has_operation
            });
        });
        self.await_cancelled(queue);
        count
    }

    /// Marks the operations that `chosen` picks as cancelled, and returns how many that adds.
    fn mark_cancelled(&self, chosen: impl Fn(&Unfinished) -> bool) -> usize {
        let (mut count, mut next) = (0, Some(0));
        while let Some(from) = next {
            let marked;
            (marked, next) = self.state.lock().statuses.cancel(from, &chosen);
            count += marked;
        }
        count
    }

    /// Visits its backlogs that have messages, on the connections that `is_chosen` picks.
    fn for_each_backlog(
        &self,
        sending: &Sending,
        is_chosen: impl Fn(&ConnectionKey) -> bool,
        mut visit: impl FnMut(&Connection, &Backlog),
    ) {
        for destination in sending.destinations.iter() {
            // A connection that has messages is not evicted, so this is the one.
            if let Some(connection) = destination.connection.as_ref() {
                if is_chosen(connection.key()) {
                    visit(connection, &destination.backlog);
                }
            }
        }
    }

    /// Waits until every cancelled operation has ended. No signal can cut that short, and it does
    /// not depend on a peer: a link's drain waits for the device alone.
    fn await_cancelled(&self, queue: &WaitQueue) {
        let have_ended = || !self.state.lock().statuses.has_cancelled();
        if queue
            .wait_as(Sleep::Uninterruptible, &mut GRACE.into(), have_ended)
            .is_ok()
        {
            return;
        }
        let oldest = || self.state.lock().statuses.oldest_cancelled();
        while let Some((number, route)) = oldest() {
            route.stop_operations();
            let (mut never, has_ended) = (Timeout::NEVER, || {
                self.state.lock().statuses.has_ended(number)
            });
            // It can neither be interrupted nor time out.
            let _ = queue.wait_as(Sleep::Uninterruptible, &mut never, has_ended);
        }
    }
}
