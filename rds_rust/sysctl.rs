// SPDX-License-Identifier: GPL-2.0

//! The sysctls under `net.rds`. Those that size a link are read when an attempt to connect starts.
//!
//! They can be read in any context.

use crate::{
    proto::{
        lifecycle::Backoff,
        rdma::{
            credits::MIN_WINDOW,
            ring::MIN_SLOTS,
            Settings, //
        },
        time::Duration,
        Mode, //
    },
    sys::{
        self,
        sysctl::{
            Bound,
            Directory,
            Sysctl, //
        }, //
    }, //
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

const HOUR_MS: usize = 3_600_000;
const MAX_SLOTS: usize = 16384;
/// The depth of a native link's queues, unless a sysctl is raised above its default. Providers add a
/// slot to the drain's and round up to a power of two, so any more would double an idle link.
const NATIVE_SLOTS: usize = 62;
const DEFAULT_SEND_WR: usize = 256;
const DEFAULT_RECV_WR: usize = 1024;
/// The unit of `max_recv_allocation`.
const ALLOCATION_UNIT: usize = 4096;

static RECONNECT_MIN_DELAY: Sysctl = Sysctl::between(
    c"reconnect_min_delay_ms",
    1,
    Bound::Fixed(1),
    Bound::Other(&RECONNECT_MAX_DELAY),
);
static RECONNECT_MAX_DELAY: Sysctl = Sysctl::between(
    c"reconnect_max_delay_ms",
    1000,
    Bound::Other(&RECONNECT_MIN_DELAY),
    Bound::Fixed(HOUR_MS),
);
static MAX_UNACKED_PACKETS: Sysctl = Sysctl::new(c"max_unacked_packets", 8, 0, i32::MAX as usize);
static MAX_UNACKED_BYTES: Sysctl =
    Sysctl::new(c"max_unacked_bytes", 16 << 20, 0, i32::MAX as usize);
static PING_ENABLE: Sysctl = Sysctl::new(c"ping_enable", 1, 0, i32::MAX as usize);
static CONNECT_TIMEOUT: Sysctl = Sysctl::new(c"connect_timeout_ms", 5000, 100, HOUR_MS);
static PEER_TIMEOUT: Sysctl = Sysctl::new(c"peer_timeout_ms", 10_000, 500, HOUR_MS);
static ORPHAN_TIMEOUT: Sysctl = Sysctl::new(c"orphan_timeout_ms", 120_000, 0, HOUR_MS);
static MAX_ORPHAN_BYTES: Sysctl = Sysctl::new(c"max_orphan_bytes", 64 << 20, 0, usize::MAX);

static MAX_SEND_WR: Sysctl = Sysctl::new(
    c"max_send_wr",
    DEFAULT_SEND_WR,
    MIN_SLOTS as usize,
    MAX_SLOTS,
);
static MAX_RECV_WR: Sysctl = Sysctl::new(
    c"max_recv_wr",
    DEFAULT_RECV_WR,
    MIN_WINDOW as usize,
    MAX_SLOTS,
);
static MAX_UNSIGNALED_WR: Sysctl = Sysctl::new(c"max_unsignaled_wr", 16, 1, 64);
static MAX_RECV_ALLOCATION: Sysctl = Sysctl::new(c"max_recv_allocation", 0, 0, usize::MAX);
/// Accepted for the sake of existing scripts. Native links always use credits, classic ones never.
static FLOW_CONTROL: Sysctl = Sysctl::new(c"flow_control", 0, 0, i32::MAX as usize);

/// The sysctls are there until this is dropped.
pub(crate) struct Registered {
    _directories: [Directory; 2],
}

/// Adds the sysctls to `/proc/sys`. It sleeps.
pub(crate) fn register() -> Result<Registered> {
    MAX_RECV_ALLOCATION.set(sys::total_pages() / 3 * (PAGE_SIZE / ALLOCATION_UNIT));
    let general = [
        &RECONNECT_MIN_DELAY,
        &RECONNECT_MAX_DELAY,
        &MAX_UNACKED_PACKETS,
        &MAX_UNACKED_BYTES,
        &PING_ENABLE,
        &CONNECT_TIMEOUT,
        &PEER_TIMEOUT,
        &ORPHAN_TIMEOUT,
        &MAX_ORPHAN_BYTES,
    ];
    let rdma = [
        &MAX_SEND_WR,
        &MAX_RECV_WR,
        &MAX_UNSIGNALED_WR,
        &MAX_RECV_ALLOCATION,
        &FLOW_CONTROL,
    ];
    Ok(Registered {
        _directories: [
            Directory::register(c"net/rds", &general)?,
            Directory::register(c"net/rds/ib", &rdma)?,
        ],
    })
}

fn millis(sysctl: &Sysctl) -> Duration {
    Duration::from_millis(sysctl.get() as u64)
}

/// The depths of the send and the receive queue for a link that is expected to be in `mode`.
pub(crate) fn queue_depths(mode: Mode) -> (u32, u32) {
    let depth = |sysctl: &Sysctl, default| match sysctl.get() {
        depth if mode == Mode::Native && depth <= default => depth.min(NATIVE_SLOTS) as u32,
        depth => depth as u32,
    };
    (
        depth(&MAX_SEND_WR, DEFAULT_SEND_WR),
        depth(&MAX_RECV_WR, DEFAULT_RECV_WR),
    )
}

/// The settings of a link whose queues have got these depths, on a device without defects.
pub(crate) fn settings(send_slots: u32, receive_slots: u32) -> Settings {
    Settings {
        send_slots,
        receive_slots,
        signal_interval: MAX_UNSIGNALED_WR.get() as u32,
        max_unacked_messages: MAX_UNACKED_PACKETS.get(),
        max_unacked_bytes: MAX_UNACKED_BYTES.get(),
        peer_timeout: peer_timeout(),
        signaled_len: usize::MAX,
        small_buffers: false,
        avoid_fence: false,
        is_alternate: false,
        // The queue pair numbers its slots from 0 too.
        first_slot: 0,
    }
}

/// The delays between attempts to connect.
pub(crate) fn backoff() -> Backoff {
    Backoff {
        min: millis(&RECONNECT_MIN_DELAY),
        max: millis(&RECONNECT_MAX_DELAY),
    }
}

/// How long an attempt may take.
pub(crate) fn connect_timeout() -> Duration {
    millis(&CONNECT_TIMEOUT)
}

/// How long a peer that owes an answer may be silent.
pub(crate) fn peer_timeout() -> Duration {
    millis(&PEER_TIMEOUT)
}

/// How long messages outlast their socket.
pub(crate) fn orphan_timeout() -> Duration {
    millis(&ORPHAN_TIMEOUT)
}

/// The memory that one user's closed sockets may hold in a namespace.
pub(crate) fn max_orphan_bytes() -> usize {
    MAX_ORPHAN_BYTES.get()
}

/// Whether a message to port 0 is answered.
pub(crate) fn answers_pings() -> bool {
    PING_ENABLE.get() != 0
}

/// The memory that all congested ports together may take on top of their limits.
pub(crate) fn max_overflow() -> usize {
    MAX_RECV_ALLOCATION.get().saturating_mul(ALLOCATION_UNIT)
}
