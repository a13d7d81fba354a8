// SPDX-License-Identifier: GPL-2.0

//! How a socket learns that a destination port is no longer congested.
//!
//! Ports are watched in 64 classes, by their bit in a group, so a socket may be told of a port that
//! it did not ask about.

use super::Socket;
use crate::{
    proto::congestion::bit_of,
    sys::net::sock::{
        Timeout,
        WaitQueue, //
    },
    transport::{
        stats::Counter,
        Route, //
    },
};
use kernel::{
    prelude::*,
    sync::Arc, //
};

#[derive(Default)]
pub(super) struct Watch {
    /// `RDS_CONG_MONITOR` is on.
    monitors: bool,
    /// The classes for which a send was refused.
    refused: u64,
    /// The classes for which a send sleeps.
    awaited: u64,
    /// Those of `refused` that have cleared since, and that the process has not been told of.
    cleared: u64,
}

impl Watch {
    pub(super) fn set_monitor(&mut self, on: bool) {
        if self.monitors && !on {
            (self.refused, self.cleared) = (0, 0);
        }
        self.monitors = on;
    }

    /// The mask of a pending `RDS_CMSG_CONG_UPDATE`, or 0.
    #[inline]
    pub(super) fn notice(&self) -> u64 {
        if self.monitors {
            self.cleared
        } else {
            0
        }
    }

    pub(super) fn noticed(&mut self, bits: u64) {
        self.cleared &= !bits;
    }

    /// Without a monitor, `poll` reports once that a port has cleared.
    pub(super) fn take_hint(&mut self) -> bool {
        !self.monitors && core::mem::take(&mut self.cleared) != 0
    }
}

impl Socket {
    pub(super) fn ports_cleared(&self, bits: u64) {
        let mut state = self.state.lock();
        let watch = &mut state.watch;
        let wakes = (watch.refused | watch.awaited) & bits != 0;
        watch.cleared |= watch.refused & bits;
        watch.refused &= !bits;
        watch.awaited &= !bits;
        drop(state);
        if wakes {
            self.sock.wake_all();
        }
    }
}

/// Returns once `port` is seen to be clear. Without `queue` to sleep on, it fails with `ENOBUFS`.
///
/// The socket asks to be told before it looks again, so it cannot miss the change.
pub(super) fn await_port(
    socket: &Arc<Socket>,
    route: &Route,
    port: u16,
    queue: Option<&WaitQueue>,
) -> Result {
    socket.member.watch(socket)?;
    let Some(queue) = queue else {
        socket.state.lock().watch.refused |= bit_of(port);
        if route.is_congested(port) {
            Counter::CongSendError.count();
            return Err(ENOBUFS);
        }
        return Ok(());
    };
    Counter::CongSendBlocked.count();
    // As in the C module, `SO_SNDTIMEO` does not apply.
    let mut never = Timeout::NEVER;
    queue.wait(&mut never, || {
        socket.state.lock().watch.awaited |= bit_of(port);
        !route.is_congested(port)
    })
}
