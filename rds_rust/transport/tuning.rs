// SPDX-License-Identifier: GPL-2.0

//! The sysctls under `net.rds`. Those that size a link are read when an attempt to connect starts.

use crate::{
    proto::{
        credits::MIN_WINDOW,
        lifecycle::Backoff,
        link::{
            Settings,
            TICK, //
        },
        ring::MIN_SLOTS,
        Mode, //
    },
    sys::{
        self,
        rdma::queue_pair::Slots,
        sysctl::{
            Bound,
            Directory,
            Sysctl, //
        }, //
    },
};
use kernel::{
    page::PAGE_SIZE,
    prelude::*, //
};

const HOUR_MS: usize = 3_600_000;
const MAX_SLOTS: usize = 16384;
/// What a native link can use. Providers add a slot to the drain's and round up to a power of two,
/// so any more would double the memory of an idle link.
const NATIVE_SLOTS: [usize; 2] = [126, 254];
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

static MAX_SEND_WR: Sysctl = Sysctl::new(c"max_send_wr", 256, MIN_SLOTS as usize, MAX_SLOTS);
static MAX_RECV_WR: Sysctl = Sysctl::new(c"max_recv_wr", 1024, MIN_WINDOW as usize, MAX_SLOTS);
static MAX_UNSIGNALED_WR: Sysctl = Sysctl::new(c"max_unsignaled_wr", 16, 1, 64);
static MAX_RECV_ALLOCATION: Sysctl = Sysctl::new(c"max_recv_allocation", 0, 0, usize::MAX);
/// Accepted for the sake of existing scripts. Native links always use credits, classic ones never.
static FLOW_CONTROL: Sysctl = Sysctl::new(c"flow_control", 0, 0, i32::MAX as usize);

/// The sysctls are there until this is dropped.
pub(crate) struct Registered {
    _directories: [Directory; 2],
}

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

/// The queues for a link that is expected to be in `mode`.
pub(super) fn slots(mode: Mode) -> Slots {
    let [send, receive] = match mode {
        Mode::Classic => [MAX_SLOTS; 2],
        Mode::Native => NATIVE_SLOTS,
    };
    Slots {
        send: MAX_SEND_WR.get().min(send) as u32,
        receive: MAX_RECV_WR.get().min(receive) as u32,
    }
}

pub(super) fn settings(slots: Slots) -> Settings {
    Settings {
        send_slots: slots.send,
        receive_slots: slots.receive,
        signal_interval: MAX_UNSIGNALED_WR.get() as u32,
        max_unacked_messages: MAX_UNACKED_PACKETS.get(),
        max_unacked_bytes: MAX_UNACKED_BYTES.get(),
        patience: (PEER_TIMEOUT.get() as u64).div_ceil(TICK) as u32,
        // The queue pair numbers its slots from 0 too.
        first_slot: 0,
    }
}

pub(super) fn backoff() -> Backoff {
    Backoff {
        min: RECONNECT_MIN_DELAY.get() as u64,
        max: RECONNECT_MAX_DELAY.get() as u64,
    }
}

pub(super) fn connect_timeout_ms() -> usize {
    CONNECT_TIMEOUT.get()
}

pub(super) fn answers_pings() -> bool {
    PING_ENABLE.get() != 0
}

/// The memory that all congested ports together may take on top of their limits.
pub(crate) fn max_overflow() -> usize {
    MAX_RECV_ALLOCATION.get().saturating_mul(ALLOCATION_UNIT)
}
