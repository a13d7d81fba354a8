# SPDX-License-Identifier: GPL-2.0
"""A seeded random mix of faults under the workload."""

import itertools
import random
import signal
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from statistics import mean
from typing import Generic, NamedTuple, TypeVar

from faults import catalogue, census, injection
from faults.catalogue import Fault, Scene
from faults.workload import Workload
from lib import check, memory, module, traffic
from lib.abi import KIB, MIB
from lib.case import DEBUG_SLOWDOWN, case
from lib.config import in_lab, native, tcp
from lib.node import Node

# Each deck is shuffled and dealt to its end, so the shares hold for any seed.
DECK: dict[Fault, int] = {
    catalogue.reset: 5,
    catalogue.repeated_reset: 3,
    catalogue.reload: 4,
    catalogue.kill: 2,
    catalogue.loss: 2,
    catalogue.blackout: 1,
    catalogue.device_removal: 2,
    catalogue.address_removal: 1,
}
TCP_DECK = {fault: cards for fault, cards in DECK.items() if fault != catalogue.device_removal} | {
    catalogue.destroyed_streams: 2,
    catalogue.resized_buffers: 2,
}
INJECTED: dict[Fault, int] = {
    catalogue.slab_failures: 2,
    catalogue.page_failures: 1,
    catalogue.any_verb_failure: 5,
}

SECONDS_TO_RECOVER = 60
# The slab caches and the network's buffers move by less.
MEMORY_NOISE = 4 * MIB
PROGRESS_EVERY = 50


class Plan(NamedTuple):
    seed: int
    faults: int | None = None
    seconds: float | None = None


F = TypeVar("F", bound=Callable[..., None])


class Trial(NamedTuple, Generic[F]):
    """A workload, and what strikes it with a fault and returns the times of `catalogue.strike`."""

    load: Workload
    strike: Callable[[F, bool], tuple[float, float]]


def deal(deck: dict[F, int], rng: random.Random) -> Iterator[tuple[F, bool]]:
    """Faults, each with whether guest 1 injects it."""
    cards = list(Counter(deck).elements())
    while True:
        rng.shuffle(cards)
        yield from ((fault, rng.random() < 0.5) for fault in cards)


def run(node: Node, plan: Plan, deck: dict[Fault, int], say: Callable[[str], None]) -> None:
    """Called by both guests. Guest 1 reports for the two."""

    def begin() -> Trial[Fault]:
        load = Workload(node, catalogue.refusals(deck), plan.seed, has_neighbours=True)
        scene = Scene(node, load, random.Random(f"{plan.seed} {node.first}"))
        return Trial(load, partial(catalogue.strike, scene))

    run_trial(node, plan, deck, say, begin)


def run_trial(
    node: Node,
    plan: Plan,
    deck: dict[F, int],
    say: Callable[[str], None],
    begin: Callable[[], Trial[F]],
) -> None:
    warm_the_network(node)
    start = memory_without_the_module(node)
    before = take_census(node)
    module.load()
    load, strike = begin()
    times: dict[str, list[tuple[float, float]]] = defaultdict(list)
    count, doing = 0, "the start"
    began = time.monotonic()
    try:
        for fault, first in itertools.islice(deal(deck, random.Random(plan.seed)), plan.faults):
            count += 1
            doing = f"fault {count} of seed {plan.seed}, {fault.__name__} by guest {2 - first}"
            watch(node, doing)
            times[fault.__name__].append(strike(fault, first == node.first))
            elapsed = time.monotonic() - began
            if node.first and count % PROGRESS_EVERY == 0:
                say(f"{count} faults in {elapsed:.0f} s")
            if plan.seconds is not None and max(elapsed, node.swap(elapsed)) > plan.seconds:
                break
        doing = f"the last kill of seed {plan.seed}"
        watch(node, doing)
        load.finish()
    except BaseException:
        say(f"stopped at {doing}; this guest had {load.figures()}")
        raise
    watch(node, "the last unload")
    end = memory_without_the_module(node, start)
    growth = take_census(node)
    growth.subtract(before)
    own = load.figures(), tuple(start), tuple(end), dict(growth)
    theirs = node.swap(own)
    if node.first:
        report(say, plan.seed, time.monotonic() - began, times, [own, theirs])
    node.sync()
    check.equal(end.pinned_pages, start.pinned_pages, "pinned pages")
    check.that(is_back(node, start, end), "memory came back")


def warm_the_network(node: Node) -> None:
    """Large packets make virtio-net's receive ring grow, once. That is not the module's memory."""
    for sends in (node.first, not node.first):
        if sends:
            node.tell(bytes(node.scaled(16 * MIB, 0)))
        else:
            node.hear()


def watch(node: Node, what: str) -> None:
    def give_up(*_: object) -> None:
        raise check.Failure(f"hang: {what}")

    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(SECONDS_TO_RECOVER * node.scaled(1, DEBUG_SLOWDOWN))


class Held(NamedTuple):
    kernel_bytes: int
    pinned_pages: int


def take_census(node: Node) -> Counter[str]:
    return Counter() if node.config.debug else census.take()


def is_back(node: Node, start: Held, now: Held) -> bool:
    """KASAN's quarantine keeps freed memory on the debug kernel, where kmemleak looks instead."""
    return node.config.debug or now.kernel_bytes < start.kernel_bytes + MEMORY_NOISE


def memory_without_the_module(node: Node, start: Held | None = None) -> Held:
    def held() -> Held:
        return Held(memory.kernel_bytes(), memory.pinned_pages())

    node.sync()
    module.unload()
    node.sync()
    if start:
        end = time.monotonic() + memory.SECONDS_TO_SETTLE
        check.wait_until(lambda: is_back(node, start, held()) or time.monotonic() > end)
    return held()


def report(
    say: Callable[[str], None],
    seed: int,
    seconds: float,
    times: dict[str, list[tuple[float, float]]],
    guests: list[tuple[dict[str, int], tuple[int, ...], tuple[int, ...], dict[str, int]]],
) -> None:
    total = {name: sum(figures[name] for figures, *_ in guests) for name in guests[0][0]}
    say(f"seed {seed}: {sum(map(len, times.values()))} faults injected in {seconds:.0f} s")
    for name, samples in sorted(times.items()):
        lengths, recoveries = zip(*samples, strict=True)
        say(
            f"{len(samples):6} {name:20} lasted {mean(lengths):.2f} s, "
            f"recovery took {mean(recoveries):.2f} s (longest {max(recoveries):.2f} s)"
        )
    say(
        "messages: {checked} checked, {lost} lost, {duplicated} duplicated, {reordered} reordered, "
        "{corrupted} corrupted".format(**total)
    )
    for line in (
        "senders: {senders} closed, {closed_with_a_queue} of them with a queue; {killed} killed, "
        "and all their {sent_by_killed} messages checked",
        "RDMA transfers: {transfers}, with {delivered} messages checked; {cut_short} cut short by "
        "{cancels} cancels, {aborts} closes that did not linger and {early_frees} early frees",
        "failed by a fault that allows it: {remote_error} with a remote error, {dropped} dropped, "
        "{lost_at_close} in the {closes} closes that waited",
        "poisoned: {transfers} local buffers and {regions} regions; none leaked or overwritten",
        "neighbours: {refused_by_paused} sends refused for a paused reader, {flooded} in a flood, "
        "{for_absent} for absent peers, and {churned} sockets that came and went",
    ):
        say(line.format(**total))
    say(
        f"messages to a killed receiver or dropped by an unload: {total['sent'] - total['checked']}"
    )
    for guest, (_, start, end, growth) in enumerate(guests, 1):
        say(
            f"guest {guest}: kernel memory {start[0] // KIB} KiB at the start, {end[0] // KIB} KiB "
            f"at the end; pinned pages {start[1]} and {end[1]}"
        )
        if growth:
            say(f"guest {guest}: {census.describe(growth)}")


def plain_deck(node: Node) -> dict[Fault, int]:
    return TCP_DECK if tcp(node.config) else DECK


def full_deck(node: Node) -> dict[Fault, int]:
    return plain_deck(node) | (INJECTED if injection.available(node.config) else {})


@case(native, in_lab, debug=True, seconds=180)
def short(node: Node) -> None:
    """Up to two of each fault. The debug kernel has time for one; other cases inject for it."""
    deck = {fault: min(cards, node.scaled(2, 1)) for fault, cards in plain_deck(node).items()}
    run(node, Plan(traffic.SEED, faults=sum(deck.values())), deck, print)
