# SPDX-License-Identifier: GPL-2.0
"""Each fault, while streams and RDMA run in both directions. The guests take turns to inject."""

import ctypes
import random
from collections.abc import Callable
from functools import partial

from faults import catalogue, injection, poison, stream
from faults.catalogue import Fault, Scene
from faults.plans import Ending, Plan
from faults.tally import Tally
from faults.workload import Workload
from lib import abi, check, memory, traffic
from lib.case import case
from lib.config import native, rdma, tcp
from lib.node import Node


def survive(node: Node, *faults: Fault, refusals: tuple[int, ...] = ()) -> None:
    pinned = memory.pinned_pages()
    load = Workload(node, refusals or catalogue.refusals(faults))
    scene = Scene(node, load, random.Random(traffic.SEED))
    for turn, fault in enumerate(faults):
        catalogue.strike(scene, fault, acting=node.first == (turn % 2 == 0))
    scene.load.finish()
    check.wait_until(lambda: memory.pinned_pages() == pinned)


@case(native, local=True)
def audit_notices_each_kind_of_harm(node: Node) -> None:
    tally = Tally()
    audit = stream.Audit(tally)
    for number in (0, 2, 1, 2, 2, 6):
        audit.take(stream.message(number, 100))
    for damaged in (b"", stream.message(7, 100)[:-1], stream.message(7, 100) + b"\0", b"\7" * 50):
        audit.take(damaged)
    found = tally.reordered, tally.duplicated, tally.lost, tally.corrupted
    check.equal(found, (1, 2, 3, 4), "reordered, duplicated, lost and corrupted")
    audit.take(stream.end(9))
    check.equal((tally.lost, tally.ended), (5, True), "lost and ended, once the end has come")


def expect_noticed(complaint: str, call: Callable[[], object]) -> None:
    try:
        call()
    except check.Failure as failure:
        check.that(complaint in str(failure), f"'{failure}' says '{complaint}'")
    else:
        raise check.Failure(f"nothing said '{complaint}'")


@case(native, local=True)
def rounds_notice_each_kind_of_harm(node: Node) -> None:
    pool = poison.Pool("it", slots=1, size=abi.PAGE, first=True)
    address, _ = pool.lend(poison.data(0, 100)).span
    ctypes.memmove(address + 99, poison.of(first=False), 1)
    expect_noticed("1 bytes of the peer's poison", pool.take_all_back)
    pool.expect_all_poisoned()
    ctypes.memmove(address + abi.PAGE - 1, b"\0", 1)
    expect_noticed("1 bytes of the poison in it were overwritten", lambda: pool.lend(b""))
    expect = Plan(1, Ending.CANCEL, ((True, 1),)).expect_messages
    expect_noticed("has arrived", lambda: expect({0: abi.STATUS_SUCCESS}, []))
    expect_noticed("has not arrived", lambda: expect({0: abi.STATUS_CANCELED}, [0]))


@case(native)
def resets(node: Node) -> None:
    survive(node, catalogue.reset, catalogue.repeated_reset)


@case(native)
def loss_and_blackout(node: Node) -> None:
    survive(node, catalogue.loss, catalogue.blackout)


@case(native, tcp, debug=True)
def ended_streams(node: Node) -> None:
    survive(node, *[catalogue.destroyed_streams] * 2, *[catalogue.resized_buffers] * 2)


@case(native, rdma)
def device_removal(node: Node) -> None:
    survive(node, catalogue.device_removal, catalogue.device_removal)


@case(native)
def address_removal(node: Node) -> None:
    survive(node, catalogue.address_removal, catalogue.address_removal)


@case(native)
def kill_and_reload(node: Node) -> None:
    survive(node, catalogue.kill, catalogue.reload)


@case(native, injection.available, debug=True)
def allocation_failures(node: Node) -> None:
    survive(node, catalogue.slab_failures, catalogue.page_failures)


@case(native, injection.available, debug=True, seconds=90)
def each_verb_fails(node: Node) -> None:
    verbs = injection.verbs()
    expected = {"tcp_send"} if tcp(node.config) else set(catalogue.DATA_PATH_VERBS)
    check.that(expected < set(verbs), f"the verbs are listed: {verbs}")
    faults = (partial(catalogue.verb_failure, verb) for verb in verbs)
    survive(node, *faults, refusals=catalogue.refusals([catalogue.any_verb_failure]))
