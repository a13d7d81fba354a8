// SPDX-License-Identifier: GPL-2.0

//! Cancelling messages. When that returns, no device uses the memory of their operations any more.

use super::Socket;
use crate::{
    connection::Connection,
    proto::outbox::Operation,
    stats::Counter,
    sys::net::sock::{
        Sleep,
        Timeout,
        WaitQueue, //
    }, //
};
use core::net::IpAddr;
use kernel::time::Delta;

/// How long an operation that has begun may go on. Only the end of its link can stop it, and that
/// holds up every other socket there.
const GRACE: Delta = Delta::from_secs(1);

/// The ports to which a silent operation has been cancelled.
#[derive(Clone, Copy)]
enum Ports {
    None,
    One(u16),
    /// They are not told apart, so this stands for all.
    Several,
}

impl Socket {
    /// Cancels what is queued for one destination, or for all.
    pub(super) fn cancel(&self, queue: &WaitQueue, to: Option<(IpAddr, u16)>) {
        let is_chosen = |on: &Connection| to.is_none_or(|(ip, _)| ip == on.key().peer.ip);
        let port = to.map(|(_, port)| port);
        // No other thread can queue a message between the two steps.
        let sender = self.sender.lock();
        self.state.lock().statuses.cancel(|operation| {
            is_chosen(&operation.route) && port.is_none_or(|port| port == operation.port)
        });
        self.for_each_connection(is_chosen, |connection| {
            connection.cancel(|message| message.body.is_from(&*self.account, port));
        });
        drop(sender);
        self.await_cancelled(queue);
    }

    /// Cancels the messages that have operations, on one connection or on all, as the socket
    /// closes. Returns the number of operations.
    ///
    /// What follows a silent one to its port goes too, since it may say that the data is there.
    pub(super) fn cancel_operations(&self, queue: &WaitQueue, only: Option<&Connection>) -> usize {
        let is_chosen = |on: &Connection| only.is_none_or(|only| core::ptr::eq(only, on));
        let count = self
            .state
            .lock()
            .statuses
            .cancel(|operation| is_chosen(&operation.route));
        self.for_each_connection(is_chosen, |connection| {
            let mut silenced = Ports::None;
            connection.cancel(|message| {
                if !message.body.is_from(&*self.account, None) {
                    return false;
                }
                let port = message.body.port();
                let follows = match silenced {
                    Ports::None => false,
                    Ports::One(one) => one == port,
                    Ports::Several => true,
                };
                if message.header.is_probe() && !follows {
                    silenced = match silenced {
                        Ports::None => Ports::One(port),
                        Ports::One(_) | Ports::Several => Ports::Several,
                    };
                }
                let has_operation = message.operation != Operation::None;
                Counter::SendOrphanDropped.add((follows && !has_operation).into());
                follows || has_operation
            });
        });
        self.await_cancelled(queue);
        count
    }

    /// Visits those of the connections that may have its messages which `is_chosen` picks.
    fn for_each_connection(
        &self,
        is_chosen: impl Fn(&Connection) -> bool,
        mut visit: impl FnMut(&Connection),
    ) {
        if let (1.., Ok(binding)) = (self.account.usage().messages, self.bound()) {
            let connections = self.namespace.connections();
            connections
                .iter(Some(binding.name.address))
                .filter(|connection| is_chosen(connection))
                .for_each(|connection| visit(&connection));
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
