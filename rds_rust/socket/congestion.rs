// SPDX-License-Identifier: GPL-2.0

//! How a socket waits for a destination port that is congested, or has used up its allowance.

use super::Socket;
use crate::{
    connection::{
        Obstacle,
        Route, //
    },
    proto::{
        congestion::{
            Waiter,
            Watch, //
        },
        handoff::{
            self,
            Lock, //
        }, //
    },
    session::backlog::Backlog,
    stats::Counter,
    sys::compat::ENOBUFS,
    sys::net::sock::{
        Timeout,
        WaitQueue, //
    }, //
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

impl Lock<Watch> for Socket {
    fn with<R>(&self, f: impl FnOnce(&mut Watch) -> R) -> R {
        f(&mut self.state.lock().watch)
    }
}

/// Returns once `port` may have cleared. Without a queue to sleep on, it fails with `ENOBUFS`.
pub(super) fn await_port(
    socket: &Arc<Socket>,
    route: &Route,
    backlog: &Backlog,
    port: u16,
    sleep: Option<(&WaitQueue, &mut Timeout)>,
) -> Result {
    let waiter = sleep.as_ref().map_or(Waiter::Refused, |_| Waiter::Sleeping);
    let list = || socket.namespace.sockets().watch(socket, port);
    let look = || route.check_port(backlog, port);
    let Err(obstacle) = handoff::watch_port(&**socket, port, waiter, list, look)? else {
        return Ok(());
    };
    let is_congested = obstacle == Obstacle::Congestion;
    socket
        .counters
        .add(Counter::SendAllowanceFull, (!is_congested).into());
    let Some((queue, timeout)) = sleep else {
        socket
            .counters
            .add(Counter::CongSendError, is_congested.into());
        return Err(ENOBUFS);
    };
    socket
        .counters
        .add(Counter::CongSendBlocked, is_congested.into());
    // As in the C module, `SO_SNDTIMEO` does not apply to congestion.
    let mut never = Timeout::NEVER;
    let timeout = if is_congested { &mut never } else { timeout };
    // Another thread may have begun to watch the class anew, so that alone does not tell.
    queue.wait(timeout, || {
        let is_awaited = socket.state.lock().watch.is_awaited(port);
        !is_awaited || socket.is_destroyed() || look() != Err(obstacle)
    })
}
