// SPDX-License-Identifier: GPL-2.0

//! The counters of `RDS_INFO_COUNTERS`. One has the C module's name if it has its meaning.

use crate::{
    proto::address::Transport,
    sys::counters::PerCpu, //
};
use kernel::prelude::*;

macro_rules! counters {
    ($($variant:ident = $name:literal,)*) => {
        /// One of a namespace's [`Counters`].
        #[derive(Clone, Copy)]
        pub(crate) enum Counter {
            $($variant,)*
        }

        const NAMES: &[&str] = &[$($name,)*];
    };
}

counters! {
    ConnReset = "conn_reset",
    ConnEvicted = "conn_evicted",
    RecvDropBadChecksum = "recv_drop_bad_checksum",
    RecvDropOldSeq = "recv_drop_old_seq",
    RecvDropNoSock = "recv_drop_no_sock",
    RecvDropDeadSock = "recv_drop_dead_sock",
    RecvDelivered = "recv_delivered",
    RecvQueued = "recv_queued",
    RecvAckRequired = "recv_ack_required",
    RecvPing = "recv_ping",
    RecvOverrun = "recv_overrun",
    RecvProtocolError = "recv_protocol_error",
    SendQueueFull = "send_queue_full",
    SendAllowanceFull = "send_allowance_full",
    SendMemlockFull = "send_memlock_full",
    SendDropAcked = "send_drop_acked",
    SendQueued = "send_queued",
    SendRdma = "send_rdma",
    SendRdmaBytes = "send_rdma_bytes",
    SendRdmaFailed = "send_rdma_failed",
    SendRdmaRepeated = "send_rdma_repeated",
    SendRdmaAbandoned = "send_rdma_abandoned",
    SendOrphaned = "send_orphaned",
    SendOrphanExpired = "send_orphan_expired",
    SendOrphanDropped = "send_orphan_dropped",
    SendPong = "send_pong",
    CopyToUser = "copy_to_user",
    CopyFromUser = "copy_from_user",
    CongUpdateQueued = "cong_update_queued",
    CongUpdateReceived = "cong_update_received",
    CongSendError = "cong_send_error",
    CongSendBlocked = "cong_send_blocked",
    RecvBytesAdded = "recv_bytes_added_to_sock",
    RecvBytesFreed = "recv_bytes_freed_fromsock",
    ConnectRaced = "ib_connect_raced",
    ListenClosedStale = "ib_listen_closed_stale",
    ListenFailed = "ib_listen_failed",
    ListenReplaced = "ib_listen_replaced",
    ConnectNative = "ib_connect_native",
    ConnectClassic = "ib_connect_classic",
    ConnectRefused = "ib_connect_refused",
    ConnectUnproven = "ib_connect_unproven",
    CookieChecked = "ib_cookie_checked",
    CookieRefused = "ib_cookie_refused",
    PeerTimeout = "ib_peer_timeout",
    HandlerCall = "ib_tasklet_call",
    TxCqEvent = "ib_tx_cq_event",
    TxRingFull = "ib_tx_ring_full",
    TxThrottle = "ib_tx_throttle",
    TxPosted = "ib_tx_posted",
    TxDoorbells = "ib_tx_doorbells",
    TxSignaled = "ib_tx_signaled",
    TxThrottleSignaled = "ib_tx_throttle_signaled",
    TxPacked = "ib_tx_packed",
    TxNoMemory = "ib_tx_no_memory",
    RxCqEvent = "ib_rx_cq_event",
    RxBusyPolled = "ib_rx_busy_polled",
    RxAllocated = "ib_rx_buffer_alloc",
    RxRefillFromThread = "ib_rx_refill_from_thread",
    AckSent = "ib_ack_sent",
    AckReceived = "ib_ack_received",
    Drain = "ib_drain",
    DrainUnsignaled = "ib_drain_unsignaled",
    DrainFailed = "ib_drain_failed",
    RegionAlloc = "ib_rdma_mr_alloc",
    RegionFree = "ib_rdma_mr_free",
    RegionFreeFailed = "ib_rdma_mr_free_failed",
    AtomicCswp = "ib_atomic_cswp",
    AtomicFadd = "ib_atomic_fadd",
    TcpDataReady = "tcp_data_ready_calls",
    TcpWriteSpace = "tcp_write_space_calls",
    TcpSndbufFull = "tcp_sndbuf_full",
    TcpConnectRaced = "tcp_connect_raced",
    TcpListenClosedStale = "tcp_listen_closed_stale",
    TcpListenFailed = "tcp_listen_failed",
    TcpConnectNative = "tcp_connect_native",
    TcpConnectClassic = "tcp_connect_classic",
    TcpConnectUnproven = "tcp_connect_unproven",
    TcpStreamRefused = "tcp_stream_refused",
    TcpStreamExpired = "tcp_stream_expired",
    TcpPeerTimeout = "tcp_peer_timeout",
    TcpTxPacked = "tcp_tx_packed",
    TcpRxStalled = "tcp_rx_stalled",
    PathFailed = "path_failed",
    PathFailover = "path_failover",
    PathMoved = "path_moved",
    PathRefused = "path_request_refused",
    RegionAliased = "ib_rdma_mr_aliased",
    ConnRemoved = "conn_removed",
    SendDropRemoved = "send_drop_removed",
}

impl Counter {
    /// The counter of `transport` that has the meaning which this one has for RDMA.
    pub(crate) fn of(self, transport: Transport) -> Self {
        match self {
            _ if transport != Transport::Tcp => self,
            Self::ConnectRaced => Self::TcpConnectRaced,
            Self::ListenClosedStale => Self::TcpListenClosedStale,
            Self::ConnectNative => Self::TcpConnectNative,
            Self::ConnectClassic => Self::TcpConnectClassic,
            Self::ConnectUnproven => Self::TcpConnectUnproven,
            Self::PeerTimeout => Self::TcpPeerTimeout,
            _ => self,
        }
    }
}

/// The counters of one network namespace. A clone counts into the same.
///
/// Context: any, also to clone and drop it.
#[derive(Clone)]
pub(crate) struct Counters(PerCpu<{ NAMES.len() }>);

impl Counters {
    /// Makes them, all 0.
    ///
    /// Context: process; it sleeps.
    pub(crate) fn new() -> Result<Self> {
        PerCpu::new().map(Self)
    }

    /// Adds one.
    #[inline]
    pub(crate) fn count(&self, counter: Counter) {
        self.add(counter, 1);
    }

    /// Adds one to `messages`, and `len` to `bytes`.
    #[inline(always)]
    pub(crate) fn count_message(&self, messages: Counter, bytes: Counter, len: usize) {
        self.0
            .add_message(messages as usize, bytes as usize, len as u64);
    }

    /// Adds `amount`.
    #[inline]
    pub(crate) fn add(&self, counter: Counter, amount: usize) {
        if amount > 0 {
            self.0.add(counter as usize, amount as u64);
        }
    }

    /// Every counter's name and value.
    pub(crate) fn all(&self) -> impl Iterator<Item = (&'static str, u64)> + '_ {
        let names = NAMES.iter().enumerate();
        names.map(|(index, name)| (*name, self.0.sum(index)))
    }
}
