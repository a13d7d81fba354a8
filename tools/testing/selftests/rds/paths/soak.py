# SPDX-License-Identifier: GPL-2.0
"""A seeded random mix of path faults under the workload."""

import random
import time
from collections import Counter
from collections.abc import Callable
from errno import EAGAIN, ENODEV

from faults import soak
from faults.workload import Workload
from lib import check, info, paths, traffic
from lib.case import case
from lib.config import native, tcp, two_links
from lib.node import Node
from paths import catalogue
from paths.catalogue import Fault, Scene
from paths.pair import Pair

# A device takes an emulated guest long to add, so those faults have fewer cards.
DECK: dict[Fault, int] = {
    catalogue.silence: 20,
    catalogue.silence_both_ways: 6,
    catalogue.brief_silence: 14,
    catalogue.address_deletion: 26,
    catalogue.resets_in_mid_switch: 10,
    catalogue.withdrawal: 10,
    catalogue.port_down: 6,
    catalogue.device_removal: 6,
    catalogue.loss_of_the_fabric: 1,
    catalogue.restart: 1,
}
_NEED_A_DEVICE = (catalogue.device_removal, catalogue.loss_of_the_fabric)
_PAUSE = 0.04
_COUNTERS = ("path_failover", "path_moved", "ib_rdma_mr_aliased")


def deck_of(node: Node) -> dict[Fault, int]:
    left_out = _NEED_A_DEVICE if tcp(node.config) else ()
    return {fault: cards for fault, cards in DECK.items() if fault not in left_out}


def run(node: Node, plan: soak.Plan, deck: dict[Fault, int], say: Callable[[str], None]) -> None:
    """Called by both guests. Guest 1 reports for the two."""

    def begin() -> soak.Trial[Fault]:
        pair = Pair(node)
        load = Workload(node, (EAGAIN, ENODEV), plan.seed, host=pair.host, pause=_PAUSE)
        scene = Scene(pair, load, random.Random(f"{plan.seed} {node.first}"))
        scene.set_group()

        def strike(fault: Fault, acts: bool) -> tuple[float, float]:
            scene.until_all_answer()
            node.sync()
            before, start = info.counters(), time.monotonic()
            fault(scene, acts)
            node.sync()
            over = time.monotonic()
            try:
                load.recover()
            except check.Failure:
                for each in (*paths.statuses(pair.host), *paths.switches(pair.host)):
                    say(str(each))
                raise
            after = info.counters()
            # A restart begins them again.
            risen.update({name: max(after[name] - before[name], 0) for name in _COUNTERS})
            return over - start, time.monotonic() - over

        return soak.Trial(load, strike)

    risen: Counter[str] = Counter()
    soak.run_trial(node, plan, deck, say, begin)
    if node.first:
        say("guest 1 counted " + ", ".join(f"{name} {count}" for name, count in risen.items()))


@case(native, two_links, debug=True, seconds=120)
def each_fault_once(node: Node) -> None:
    deck = dict.fromkeys(deck_of(node), 1)
    run(node, soak.Plan(traffic.SEED, faults=len(deck)), deck, print)
