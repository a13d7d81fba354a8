# SPDX-License-Identifier: GPL-2.0
"""Setting and clearing alternates, and how connections are shared between paths."""

import errno
from collections import Counter

from lib import abi, check, device, info, lab, module, netns, paths, traffic
from lib.case import case
from lib.config import against_c, native, rdma, two_links
from lib.node import Node
from paths.pair import Pair


@case(native, two_links, local=True)
def refuses_what_cannot_be_a_path(node: Node) -> None:
    host, other = node.host, lab.setting("SELF2")
    sound = paths.request([host, other])
    refused = {
        "a stranger's address": (paths.request([lab.ABSENT, other]), errno.EADDRNOTAVAIL),
        "a stranger's alternate": (paths.request([host, lab.ABSENT]), errno.EADDRNOTAVAIL),
        "clearing a stranger's": (paths.request([lab.ABSENT]), errno.EADDRNOTAVAIL),
        "a repeat": (paths.request([host, other, other]), errno.EINVAL),
        "loopback": (paths.request([host, lab.LOOPBACK]), errno.EINVAL),
        "link-local": (paths.request([host, "fe80::1"]), errno.EINVAL),
        "no address": (paths.request([]), errno.EINVAL),
        "five addresses": (paths.request([host] * 5), errno.E2BIG),
        "an unknown flag": (paths.request([host, other], flags=2), errno.EINVAL),
        "a short value": (sound[:-1], errno.EINVAL),
    }
    sock, before = node.unbound(), paths.groups()
    for what, (value, code) in refused.items():
        with check.fails(code, what):
            sock.setsockopt(abi.SOL_RDS, paths.GROUPS, value)
    with lab.unprivileged(), check.fails(errno.EPERM):
        sock.setsockopt(abi.SOL_RDS, paths.GROUPS, sound)
    check.equal(paths.groups(), before, "groups")


@case(native, two_links, local=True, debug=True)
def holds_for_one_namespace(node: Node) -> None:
    hosts = [node.host, lab.setting("SELF2")]
    paths.set_group(*hosts)
    with netns.Namespace():
        check.equal(paths.groups(), [], "groups of a new namespace")
        with check.fails(errno.EADDRNOTAVAIL):
            paths.set_group(*hosts)
    check.that(hosts in paths.groups(), "the group is listed")
    paths.set_group(node.host)
    check.that(hosts not in paths.groups(), "it has been cleared")


@case(native, two_links, debug=True)
def takes_effect_on_a_live_connection(node: Node) -> None:
    """So does clearing, after which nothing of the paths is left."""
    pair = Pair(node)
    link = traffic.establish(node, pair.link())
    check.equal(paths.statuses(pair.host), [], "paths with nothing set")
    node.sync()
    with pair.flowing(link) as flow:
        paths.set_group(pair.host, pair.other.host)
        pair.until_all_answer(2)
        check.equal(paths.switches(pair.host), [], "switches")
        node.sync()
        with pair.own.mute():
            pair.expect_flow_on(flow, pair.second)
            # Neither end can then tell the other that it has cleared its setting, until it calls.
            check.wait_until(lambda: pair.state(pair.first) == paths.DOWN)
            node.sync()
            paths.set_group(pair.host)
            node.sync()
        check.wait_until(lambda: not paths.statuses(pair.host))
    if rdma(node.config):
        check.wait_until(lambda: pair.other.host not in device.ids(pair.other.device))


@case(native, two_links)
def set_at_one_end_only(node: Node) -> None:
    """The other end has no alternate, and calls none that it is told of."""
    pair = Pair(node)
    if not node.first:
        paths.set_group(pair.host, pair.other.host)
    link = traffic.establish(node, pair.link())
    check.wait_until(lambda: pair.state(pair.first) == paths.UP)
    with pair.flowing(link) as flow:
        module.reset(pair.host)
        pair.expect_flow_on(flow, pair.first)


@case(native, two_links, rdma, debug=True)
def connections_are_shared_between_paths(node: Node) -> None:
    """Those that were up already are moved, and new ones start on the path that has fewer."""
    pair = Pair(node)

    def until_even(each: int) -> None:
        even = {pair.first: each, pair.second: each}
        check.wait_until(lambda: Counter(pair.active().values()) == even)
        node.sync()

    links = [traffic.establish(node, pair.link(tos)) for tos in (0, 4, 8, 12)]
    paths.set_group(pair.host, pair.other.host)
    until_even(2)
    links += [traffic.establish(node, pair.link(tos)) for tos in (1, 2)]
    until_even(3)
    new = [each for each in paths.switches(pair.host) if each.tos in (1, 2)]
    check.equal(new, [], "switches of the new connections")
    with pair.own.mute():
        node.sync()
        for link in links:
            traffic.round_trip(link, node.first)
        node.sync()
    until_even(3)


@case(against_c, two_links)
def c_peer_is_not_asked(node: Node) -> None:
    pair = Pair(node)
    if node.rust:
        paths.set_group(pair.host, pair.other.host, tcp=True)
    link = traffic.establish(node, pair.link())
    with pair.flowing(link) as flow:
        if node.rust:
            module.reset(pair.host)
        flow.goes_on()
    if node.rust:
        check.equal(paths.statuses(pair.host), [], "paths")
    else:
        check.that("incompatible protocol" not in lab.output("dmesg"), "C has met no join")
        check.equal([c for c in info.connections() if c.local == pair.other.host], [], "others")
