# SPDX-License-Identifier: GPL-2.0
"""The lab's configurations, and the share of the cases that each has in a quick run."""

from collections.abc import Sequence

from lib.case import Case, plan
from lib.config import Config
from suites import SUITES

NATIVE = Config(("rust", "rust"), "rxe")
NATIVE_IWARP = Config(("rust", "rust"), "siw")
NATIVE_DEBUG = Config(("rust", "rust"), "rxe", "debug")
CLASSIC_DEBUG = Config(("rust", "c"), "rxe", "debug")

# They boot in this order, two at a time. The debug kernel may still be building at the start.
CONFIGS = (
    NATIVE,
    NATIVE_IWARP,
    NATIVE_DEBUG,
    Config(("rust", "rust"), "siw", "debug"),
    CLASSIC_DEBUG,
    Config(("rust", "c"), "rxe"),
    Config(("c", "rust"), "rxe"),
    Config(("c", "c"), "rxe"),
)

# The suites that reach what differs on iWARP: connecting, reading, completions and draining.
_IWARP_SUITES = {
    "connecting",
    "credits",
    "rdma_failures",
    "reconnect",
    "regions",
    "removal",
    "sizes",
    "transfers",
    "unload",
}

# These are slow on the debug kernel, so the fast one runs them.
_SLOW_ON_DEBUG = {
    "credits.smallest_window_is_never_overrun_and_falls_silent",
    "failure_modes.starved_completions_are_logged",
    "namespaces.connections_outlast_the_sockets",
    "namespaces.links_end_after_the_last_socket",
    "namespaces.unload_drains_every_namespace",
    "reconnect.peer_restarts",
    "soak.short",
    "unload.load_fails_while_c_holds_the_family",
}

Plans = dict[Config, list[Case]]


def full(patterns: Sequence[str]) -> Plans:
    """Each case in every configuration to which it applies."""
    return {config: plan(SUITES, config, patterns) for config in CONFIGS}


def quick(patterns: Sequence[str]) -> Plans:
    """Each case at least once, and again only where that runs other code or checks more."""
    everything = full(patterns)
    plans = {
        config: [case for case in cases if _tells_most(case, config)]
        for config, cases in everything.items()
    }
    planned = set(plans[NATIVE_DEBUG])
    for config, cases in everything.items():
        plans[config] = [case for case in cases if case not in planned or case in plans[config]]
        planned.update(plans[config])
    return plans


def _tells_most(case: Case, config: Config) -> bool:
    """Whether the case runs in this configuration even if another has it too."""
    if config == NATIVE_IWARP:
        return case.name.partition(".")[0] in _IWARP_SUITES
    return config in (NATIVE_DEBUG, CLASSIC_DEBUG) and case.name not in _SLOW_ON_DEBUG
