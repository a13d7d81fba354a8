// SPDX-License-Identifier: GPL-2.0

//! How a socket waits for a destination port that is congested.

use super::Socket;
use crate::{
    connection::Route,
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
    stats::Counter,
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

/// Returns once `port` is seen to be clear. Without `queue` to sleep on, it fails with `ENOBUFS`.
pub(super) fn await_port(
    socket: &Arc<Socket>,
    route: &Route,
    port: u16,
    queue: Option<&WaitQueue>,
) -> Result {
    socket.namespace.sockets().watch(socket)?;
    let is_congested =
        |waiter| handoff::watch_port(&**socket, port, waiter, || route.is_congested(port));
    let Some(queue) = queue else {
        if is_congested(Waiter::Refused) {
            Counter::CongSendError.count();
            return Err(ENOBUFS);
        }
        return Ok(());
    };
    Counter::CongSendBlocked.count();
    // As in the C module, `SO_SNDTIMEO` does not apply.
    let mut never = Timeout::NEVER;
    queue.wait(&mut never, || !is_congested(Waiter::Sleeping))
}
