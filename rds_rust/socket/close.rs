// SPDX-License-Identifier: GPL-2.0

//! `close`. Datagrams are left to be sent in the background, but RDMA operations use memory that
//! the process gets back, so they have to end first.

use super::Socket;
use crate::{
    connection::Connection,
    stats::Counter,
    sys::{
        self,
        net::sock::{
            Sleep,
            Timeout,
            WaitQueue, //
        },
        task, //
    },
    sysctl,
    time, //
};
use kernel::{
    prelude::*,
    time::{
        Delta,
        Instant,
        Monotonic, //
    }, //
};

/// Past its user's limit on orphans, `close` waits while a message is acknowledged this often.
const PROGRESS_INTERVAL: Delta = Delta::from_secs(1);

/// One `close`, which nothing can fail.
struct Closing<'a> {
    socket: &'a Socket,
    queue: &'a WaitQueue,
    began: Instant<Monotonic>,
}

pub(super) fn close(socket: &Socket, queue: &WaitQueue) {
    socket.stop_receiving();
    socket.stop_completing();
    let name = socket.bound().ok().map(|binding| binding.name);
    let watched = socket.state.lock().watch.watched();
    let sockets = socket.namespace.sockets();
    sockets.remove(socket, name.as_ref(), watched);
    socket.account.begin_closing(socket.sock.clone());

    let closing = Closing {
        socket,
        queue,
        began: Instant::now(),
    };
    match socket.sock.linger() {
        Some(linger) if linger.is_zero() => socket.cancel(queue, None),
        // As in TCP, a process that is exiting does not linger.
        Some(linger) if !task::is_exiting() => {
            _ = closing.await_messages(Sleep::Interruptible, linger)
        }
        _ => {}
    }
    closing.await_operations();
    socket.free_regions();
    closing.await_room();

    socket.trimming.stop();
    let destinations = core::mem::take(&mut *socket.sender.lock()).destinations;
    socket
        .namespace
        .orphan(&socket.account, destinations, socket.sock.uid(), name);
    socket.namespace.leave();
}

impl Closing<'_> {
    fn await_messages(&self, sleep: Sleep, mut timeout: Timeout) -> Result {
        let are_gone = || self.socket.account.usage().messages == 0;
        self.queue.wait_as(sleep, &mut timeout, are_gone)
    }

    /// For how much longer it may wait. An exiting process cannot be killed, so it has a limit.
    fn time_left(&self) -> Delta {
        let timeout = time::delta(sysctl::peer_timeout());
        match task::is_exiting() {
            true => timeout - self.began.elapsed(),
            false => timeout,
        }
    }

    /// Waits for each operation, unless the process is killed or the peer seems to be dead.
    fn await_operations(&self) {
        let state = &self.socket.state;
        let oldest = || state.lock().statuses.oldest();
        while let Some((number, route)) = oldest() {
            let until_dead = time::delta(sysctl::peer_timeout()) - route.stalled_for();
            let left = self.time_left();
            let has_ended = || state.lock().statuses.has_ended(number);
            if task::is_killed() {
                self.abandon(None, "its process was killed");
            } else if until_dead <= Delta::ZERO {
                self.abandon(Some(&route), "its peer is silent");
            } else if left <= Delta::ZERO {
                self.abandon(None, "its process could wait no longer to exit");
            } else {
                // Whatever ends the wait, the next round sees it.
                let mut timeout = until_dead.min(left).into();
                let _ = self.queue.wait_as(Sleep::Killable, &mut timeout, has_ended);
            }
        }
    }

    fn abandon(&self, only: Option<&Connection>, why: &str) {
        let count = self.socket.cancel_operations(self.queue, only);
        self.socket.counters.add(Counter::SendRdmaAbandoned, count);
        if sys::may_log_loss() {
            pr_warn!("cancelled {count} RDMA operations of a closing socket: {why}\n");
        }
    }

    /// Whether any peer that it has messages for is taking them.
    fn has_live_peer(&self) -> bool {
        let sending = self.socket.sender.lock();
        let mut destinations = sending.destinations.iter();
        destinations.any(|destination| {
            destination.connection.as_ref().is_some_and(|connection| {
                connection.is_up() && connection.stalled_for() < PROGRESS_INTERVAL
            })
        })
    }

    /// Holds back a user who closes sockets faster than a live peer takes their messages, and who
    /// would otherwise lose the older ones.
    fn await_room(&self) {
        let (socket, mut before) = (self.socket, usize::MAX);
        loop {
            let usage = socket.account.usage();
            let waits = (1..before).contains(&usage.messages)
                && !socket
                    .namespace
                    .has_room_for_orphan(socket.sock.uid(), usage)
                && self.has_live_peer()
                && self.time_left() > Delta::ZERO;
            if !waits
                || self.await_messages(Sleep::Killable, PROGRESS_INTERVAL.into()) != Err(ETIMEDOUT)
            {
                return;
            }
            before = usage.messages;
        }
    }
}
