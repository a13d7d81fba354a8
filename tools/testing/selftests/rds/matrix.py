# SPDX-License-Identifier: GPL-2.0
"""The lab's configurations, and the share of the cases that each has in a quick run."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from lib import adapter
from lib.case import Case, plan
from lib.config import Config, native, tcp, with_rust
from suites import DATAGRAMS, PATHS, RDMA_OPERATIONS, SUITES, TCP

NATIVE = Config(("rust", "rust"), "rxe")
NATIVE_IWARP = Config(("rust", "rust"), "siw")
NATIVE_DEBUG = Config(("rust", "rust"), "rxe", "debug")
CLASSIC = Config(("rust", "c"), "rxe")
NATIVE_TCP = Config(("rust", "rust"), "tcp")
# The lower address calls, so the two orders run different code.
CALLING_C = Config(("rust", "c"), "tcp")
CALLED_BY_C = Config(("c", "rust"), "tcp")
# Between them: no inline data and little, few SGEs, repeated keys, false atomics, a pool and none.
HARSHEST = NATIVE._replace(adapters=("bnxt_re", "hns"))

TWO_LINKS, TWO_IWARP_LINKS, TWO_TCP_LINKS, TWO_DEBUG_LINKS = (
    config._replace(links=2) for config in (NATIVE, NATIVE_IWARP, NATIVE_TCP, NATIVE_DEBUG)
)

# They boot in this order, two at a time. The debug kernel may still be building at the start.
CONFIGS = (
    NATIVE,
    NATIVE_IWARP,
    NATIVE_DEBUG,
    HARSHEST,
    Config(("rust", "rust"), "siw", "debug"),
    CLASSIC,
    Config(("rust", "c"), "rxe", "debug"),
    *(TWO_LINKS, TWO_IWARP_LINKS, TWO_TCP_LINKS, CLASSIC._replace(links=2), TWO_DEBUG_LINKS),
    *(config._replace(kernel="debug") for config in (TWO_IWARP_LINKS, TWO_TCP_LINKS)),
    Config(("c", "rust"), "rxe"),
    Config(("c", "c"), "rxe"),
    NATIVE_TCP,
    CALLING_C,
    CALLED_BY_C,
    Config(("c", "c"), "tcp"),
    *(config._replace(kernel="debug") for config in (NATIVE_TCP, CALLING_C, CALLED_BY_C)),
    *(
        NATIVE._replace(provider=provider, adapters=(name, name))
        for provider, names in adapter.PROFILES.items()
        for name in names
    ),
    NATIVE_DEBUG._replace(adapters=("hns", "mlx4")),
    CLASSIC._replace(adapters=("mlx5", "mlx5")),
)

# The strict adapter is one device, which no process can open. These suites reach all of its rules.
_ON_ADAPTERS = (
    *("datagram.sizes", "datagram.local", "datagram.closing", "datagram.rings"),
    *RDMA_OPERATIONS,
    *("datagram.reconnect", "datagram.credits", "datagram.unload", "faults.adapters"),
    *("datagram.recycling", "conformance.zero_copy"),
)
_NOT_ON_ADAPTERS = (
    # With an adapter's identity rxe is given fences, which it can stall on after a loss.
    "interrupted.loss_between_two_reads_ends_no_link",
    "reach.cookie_is_void_in_another_namespace",
    # The adapter's own copies of queues and buffers would be counted.
    "recycling.idle_connection_*",
    "rings.sweep",
)
# These lend more than cxgb4 can register.
_WITH_LARGE_REGIONS = (
    *("buffers.*_dead_peer", "buffers.kill*", "buffers.linger_*", "buffers.no_word_*"),
    *("interrupted.go_on_*", "interrupted.silent_write_*cut_short*", "interrupted.*is_repeated*"),
    "transfers.fenced_read_*",
)
# What a quick run has on the harshest pair.
_ON_HARSHEST = (
    "adapters.*",
    "atomics.fetch_add_and_compare_swap",
    "credits.lone_message_waits_for_no_other",
    "reconnect.in_mid_stream",
    "recycling.unread_messages_*",
    "regions.use_once_frees_itself",
    "sizes.large",
    "transfers.read",
    "transfers.silent_write_sends_no_message",
    "transfers.write",
    "unload.throttled_with_the_peer_gone",
)

# These need an RDMA device, its rings or credits, or types of service.
_NOT_ON_TCP: tuple[str, ...] = (
    *(f"{suite.partition('.')[2]}.*" for suite in RDMA_OPERATIONS),
    *("rings.*", "tos.*", "memlock.*", "credits.*", "removal.*", "recycling.*", "busy_poll.*"),
    *("moved_address.*", "listening.*", "crowds.*", "samples.*", "crate.*", "listings.*"),
    "block_store.*",
    *("reaching.*", "tracepoints.*", "closed_sockets.*", "doctor.*", "names.*", "misbehaving.*"),
    *("takeover.*", "adapters.*", "freed_regions.*", "quarantine.*", "allocations.*"),
    *("failure_modes.*_completions*", "failure_modes.unguarded_*", "failure_modes.release_*"),
    *("cancel.spares_only_*", "local.two_own_*", "reset.takes_one_*", "snapshots.rdma_*"),
    *("orphans.through_a_reset", "orphans.to_the_same_node", "orphans.with_the_offer_*"),
    *("paused_reader.many_connections_*", "slow_link.long_read", "slow_link.long_write"),
    *("sysctls.ring_sizes_*", "unload.drain_*", "unload.throttled_*", "eviction.*"),
    *("deadlines.time_out_*", "deadlines.removal_*", "deadlines.*crossed_*"),
    *(
        "failure_modes.throttled_tail",
        "failure_modes.lost_wakeup",
        "deadlines.unload_in_every_state",
    ),
)
# Between two C nodes only one calls, each lane's map wakes a monitor, and net.rds.ib is missing.
_NOT_ON_C_TCP = ("connecting.crossed", "monitor.wakes_poll_*", "sysctls.all_are_accepted")
# What a quick run has over TCP, besides the cases that are only for that.
_ON_TCP = (
    *("sizes.*", "connecting.*", "congestion.wakes_blocking_send", "ipv6.*", "zero_copy.*"),
    *("reconnect.in_mid_stream", "reconnect.peer_restarts", "reconnect.congestion_*"),
    "causes.reset_*",
)

# The options of tools/lab/run for each port. The last two name the pages of guests 1 and 2.
PORT_OPTIONS = {
    "": (),
    "7.2": ("--linux", "7.2"),
    "unstable": ("--suite", "unstable"),
    "arm64": ("--arch", "arm64"),
    "16k-4k": ("--arch", "arm64-16k", "--second-arch", "amd64"),
    "4k-16k": ("--second-arch", "arm64-16k"),
}
_DATA_PATHS = DATAGRAMS + RDMA_OPERATIONS
_STREAM_PATHS = ("datagram.sizes", "datagram.closing", "conformance.zero_copy", *TCP)
# The suites of each, less the slowest cases. Guest 2 lends most regions, and guest 1 uses them.
PORTS = {
    NATIVE._replace(port="7.2"): SUITES,
    NATIVE._replace(port="arm64"): _DATA_PATHS,
    NATIVE._replace(port="unstable"): SUITES,
    NATIVE._replace(port="16k-4k"): (*_DATA_PATHS, "isolation.cgroups", "isolation.memlock"),
    NATIVE_IWARP._replace(port="7.2"): (
        *_DATA_PATHS,
        *("faults.freed_regions", "faults.siw_listeners"),
    ),
    NATIVE_IWARP._replace(port="4k-16k"): _DATA_PATHS,
    NATIVE._replace(port="4k-16k"): RDMA_OPERATIONS,
    CLASSIC._replace(port="16k-4k"): _DATA_PATHS,
    TWO_LINKS._replace(port="7.2"): PATHS,
    NATIVE_TCP._replace(port="7.2"): _STREAM_PATHS,
    NATIVE_TCP._replace(port="16k-4k"): _STREAM_PATHS,
    CALLING_C._replace(port="16k-4k"): _STREAM_PATHS,
}

# What a quick run leaves out. Each takes from five seconds to a minute or more.
_SLOW = (
    "allocations.in_making_a_link",
    "block_store.commands_and_bad_input",
    "block_store.outlasts_*",
    "causes.peer_that_cannot_accept",
    "closed_sockets.doctor_notes_each_loss",
    "compiled.caller_of_32_bits",
    "compiled.kernel_getsockopt",
    "crate_datagrams.either_transport_*",
    "credits.default_window_*",
    "crowds.one_user_cannot_take_them_all",
    "crowds.recovery_of_2560_*",
    "deadlines.removal_and_unload_with_512_connections",
    "deadlines.unload_just_after_the_peer",
    "eviction.lets_no_duplicate_through",
    "failure_modes.release_livelock",
    "failure_modes.starved_completions_are_logged",
    "leaks.memory_returns_after_unload",
    "listening.list_holds_in_every_namespace",
    "lost_listeners.port_is_taken_on_roce",
    "lost_listeners.rdma_cm_gave_*",
    "namespaces.same_addresses_stay_apart_over_rxe",
    "outages.flapping_link_settles",
    "paused_reader.before_the_first_link",
    "paused_reader.c_peer_is_not_reset",
    "paused_reader.many_default_buffers",
    "paused_reader.small_messages",
    "programs.kernel_selftest*",
    "quarantine.*",
    "recycling.idle_connection_gives_back_*",
    "regions.cycling_holds_no_memory",
    "removal.overtakes_the_last_user_of_an_id",
    "rings.sweep",
    "samples.congestion",
    "samples.released",
    "slow_link.long_message_in_*",
    "top.follows_traffic_congestion_and_size",
    "top.updates_outlives_the_module_and_ends_cleanly",
    "under_load.address_removal",
    "under_load.allocation_failures",
    "under_load.each_verb_fails",
)

# What differs on iWARP: connecting, reading, completions, draining and TCP's use of pages.
_ON_IWARP = (
    "bad_cookies.*_a_killed_client",
    "buffers.cancel_ends_writes_to_a_dead_peer",
    "buffers.status_of_*",
    "causes.bad_cookie_*",
    "connecting.*",
    "credits.lone_message_waits_for_no_other",
    "interrupted.go_on_when_the_initiator_resets",
    "memlock.whole_mebibyte_*",
    "rdma_failures.*",
    "reconnect.at_each_step_of_connecting",
    "reconnect.in_mid_stream",
    "regions.*",
    "removal.*",
    "sizes.*",
    "slow_link.*",
    "takeover.link_that_is_down_*",
    "transfers.*",
    "unload.throttled_*",
    "unload.while_connecting",
)

# The run on rxe is the longest, so these are left to the one on iWARP wherever they apply there.
_LEFT_TO_IWARP = ("congestion.*", "crowds.recovery_*", "listening.*", "orphans.*")

# A case takes about four times as long on the debug kernel. These reach each lock and each way in
# which a message, a region, a link or a socket ends.
_ON_DEBUG = (
    "atomics.fetch_add_and_compare_swap",
    "bad_cookies.write_to_a_killed_client",
    "buffers.cancel_ends_writes_to_a_dead_peer",
    "buffers.close_waits_for_writes_through_signals",
    "busy_poll.only_a_socket_that_asks_polls",
    "cancel.takes_one_destination_of_one_socket",
    "causes.reset_*",
    "cgroups.peer_cannot_take_a_reader_past_its_limit",
    "closing.*",
    "congestion.close_clears_the_port",
    "congestion.wakes_blocking_send",
    "connecting.crossed",
    "giving_up.amid_sends_*",
    "interrupted.go_on_when_the_initiator_resets",
    "ipv6.link_local_addresses",
    "local.*",
    "memlock.non_blocking_write_is_told_of_room",
    "misbehaving.sends_without_credit",
    "monitor.wakes_poll_and_receive_once",
    "namespaces.loopback_and_snapshots_are_private",
    "orphan_limits.listed_until_they_expire",
    "orphans.through_a_reset",
    "orphans.to_the_same_node",
    "pending_error.is_returned_once_by_the_next_call",
    "rdma_arguments.failed_send_undoes_its_region",
    "rdma_failures.device_goes_under_a_live_region",
    "receiving.bad_buffer_keeps_the_message",
    "reconnect.in_mid_stream",
    "recycling.device_removal_waits_for_no_reader",
    "recycling.small_message_that_faults_*",
    "regions.killed_process_releases_its_pages",
    "regions.use_once_frees_itself",
    "sizes.large",
    "sock_destroy.amid_calls",
    "sock_diag.unload_*",
    "takeover.link_that_is_down_*",
    "transfers.silent_write_sends_no_message",
    "unload.throttled_with_the_peer_gone",
)

# What a quick run has of the paths. Most others wait seconds for a path to be trusted again.
_ON_TWO_LINKS = (
    *("setting.refuses_*", "setting.holds_*", "setting.takes_effect_*", "commands.*"),
    *("operations.region_is_*", "operations.operations_fail_*", "trust.overheard_*"),
    *("trust.request_*", "failover.port_goes_down", "failover.first_message_*"),
    "failover.packets_are_stuck_*",
)

Plans = dict[Config, list[Case]]


def full(patterns: Sequence[str]) -> Plans:
    """Each case in every configuration to which it applies."""
    return {config: _applying(config, patterns) for config in CONFIGS}


def _applying(config: Config, patterns: Sequence[str]) -> list[Case]:
    if config.links > 1:
        return plan(PATHS, config, patterns)
    if tcp(config):
        left_out = _NOT_ON_TCP + (() if with_rust(config) else _NOT_ON_C_TCP)
        return [case for case in plan(SUITES, config, patterns) if not _is_among(case, left_out)]
    if not config.adapters:
        return plan(SUITES, config, patterns)
    # The C module is there only to open a classic link.
    suites = _ON_ADAPTERS if native(config) else ("faults.adapters",)
    left_out = _NOT_ON_ADAPTERS + (_WITH_LARGE_REGIONS if "cxgb4" in config.adapters else ())
    return [case for case in plan(suites, config, patterns) if not _is_among(case, left_out)]


def quick(patterns: Sequence[str]) -> Plans:
    """Each case but the slowest once, and again only where that runs other code or checks more."""
    everything = {
        config: [case for case in cases if not _is_among(case, _SLOW)]
        for config, cases in full(patterns).items()
        if (config == HARSHEST or not config.adapters) and config.links == 1
    }
    plans = {
        config: [case for case in cases if _tells_most(case, config)]
        for config, cases in everything.items()
    }
    planned = set(plans[NATIVE_DEBUG])
    plans[NATIVE_IWARP] += [
        case
        for case in everything[NATIVE_IWARP]
        if _is_among(case, _LEFT_TO_IWARP) and case not in planned
    ]
    planned.update(case for case in plans[NATIVE_IWARP] if _is_among(case, _LEFT_TO_IWARP))
    for config, cases in everything.items():
        plans[config] = [case for case in cases if case not in planned or case in plans[config]]
        planned.update(plans[config])
    on_two_links = _applying(TWO_LINKS, patterns)
    return plans | {TWO_LINKS: [case for case in on_two_links if _is_among(case, _ON_TWO_LINKS)]}


def ports(patterns: Sequence[str]) -> Plans:
    """The cases for other kernels, compilers and architectures."""
    return {
        config: [case for case in plan(suites, config, patterns) if not _is_among(case, _SLOW)]
        for config, suites in PORTS.items()
    }


def _tells_most(case: Case, config: Config) -> bool:
    """Whether the case runs in this configuration even if another has it too."""
    if config == CLASSIC:
        return case.debug
    repeated = {NATIVE_IWARP: _ON_IWARP, NATIVE_DEBUG: _ON_DEBUG, HARSHEST: _ON_HARSHEST}
    repeated_on_tcp = {NATIVE_TCP: _ON_TCP, CALLED_BY_C: ("lanes.*", "sizes.large")}
    return _is_among(case, (repeated | repeated_on_tcp).get(config, ()))


def _is_among(case: Case, globs: Sequence[str]) -> bool:
    return any(fnmatchcase(case.name, glob) for glob in globs)
