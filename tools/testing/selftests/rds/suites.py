# SPDX-License-Identifier: GPL-2.0
"""Every suite, in the order in which it runs. One that is not named here does not run."""

DATAGRAMS = (
    "datagram.calls",
    "datagram.receiving",
    "datagram.waits",
    "datagram.sizes",
    "datagram.local",
    "datagram.ping",
    "datagram.connecting",
    "datagram.congestion",
    "datagram.closing",
    "datagram.orphans",
    "datagram.rings",
)

CONFORMANCE = (
    "conformance.options",
    "conformance.control_messages",
    "conformance.cancel",
    "conformance.monitor",
    "conformance.tos",
    "conformance.ipv6",
    "conformance.snapshots",
    "conformance.sysctls",
    "conformance.send_calls",
    "conformance.zero_copy",
    "conformance.queues",
    "conformance.reset",
    "conformance.floods",
    "conformance.namespaces",
    "conformance.compiled",
)

RDMA_OPERATIONS = (
    "conformance.transfers",
    "conformance.regions",
    "conformance.rdma_arguments",
    "conformance.rdma_failures",
    "conformance.atomics",
    "conformance.buffers",
    "conformance.interrupted",
    "conformance.bad_cookies",
    "conformance.pending_error",
    "conformance.reach",
)

ISOLATION = (
    "isolation.paused_reader",
    "isolation.dead_peer",
    "isolation.cgroups",
    "isolation.memlock",
    "isolation.slow_link",
)

TCP = ("tcp.interface", "tcp.strangers", "tcp.scripted", "tcp.lanes", "tcp.choice")

# These reload the module or take the device away. A C peer then reconnects all that it ever had,
# so they come last.
DISRUPTIVE = (
    "datagram.reconnect",
    "datagram.credits",
    "datagram.programs",
    "datagram.removal",
    "datagram.recycling",
    "datagram.busy_poll",
    "isolation.moved_address",
    "datagram.listening",
    "isolation.crowds",
    "datagram.eviction",
    "datagram.giving_up",
    "datagram.orphan_limits",
    "datagram.unload",
    "datagram.leaks",
)

# rdsctl, the rds crate and the samples. The doctor's cases are disruptive too.
USER_SPACE = (
    "userspace.sock_diag",
    "userspace.sock_destroy",
    "userspace.usual_tools",
    "userspace.samples",
    "userspace.crate",
    "userspace.crate_datagrams",
    "userspace.block_store",
    "userspace.listings",
    "userspace.selecting",
    "userspace.metrics",
    "userspace.reaching",
    "userspace.top",
    "userspace.tracepoints",
    "userspace.closed_sockets",
    "userspace.doctor",
    "userspace.outages",
    "userspace.lost_listeners",
    "userspace.forgetting",
    "userspace.over_tcp",
    "userspace.names",
)

FAULTS = (
    "faults.failure_modes",
    "faults.causes",
    "faults.misbehaving",
    "faults.takeover",
    "faults.adapters",
    "faults.freed_regions",
    "faults.quarantine",
    "faults.siw_listeners",
    "faults.deadlines",
    "faults.allocations",
    "faults.under_load",
    "faults.soak",
)

# Guests with two links run these, and no others.
PATHS = (
    "paths.setting",
    "paths.commands",
    "paths.operations",
    "paths.trust",
    "paths.failover",
    "paths.soak",
)

SUITES = (
    *(DATAGRAMS + CONFORMANCE + RDMA_OPERATIONS + ISOLATION + TCP),
    *(DISRUPTIVE + USER_SPACE + FAULTS + PATHS),
)
