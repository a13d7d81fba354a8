# SPDX-License-Identifier: GPL-2.0
"""Nothing outlives the module."""

from lib import memory, module, traffic
from lib.abi import KIB, MIB
from lib.case import case
from lib.config import in_lab, native
from lib.lab import ABSENT, LOOPBACK
from lib.node import Node

# The slab caches and the network stack move by less; each cycle passes several times as much.
NOISE = MIB


def use_and_unload(node: Node) -> None:
    """Leaves messages unread, unsent and unacknowledged when the sockets close."""
    link = traffic.establish(node, node.link())
    traffic.both_ways(node, link, [300] * 200 + [200 * KIB] * 5)
    near, _ = node.local_links(LOOPBACK)
    for unread in (link, near):
        traffic.send(unread, [200 * KIB] * 5)
    link.sock.sendto(bytes(MIB), (ABSENT, 4000))
    traffic.establish(node, node.link())
    # These stay as orphans, until the module goes.
    link.sock.close()
    node.close_sockets()
    module.unload()
    node.sync()


@case(native, in_lab, seconds=90)
def memory_returns_after_unload(node: Node) -> None:
    use_and_unload(node)
    before = memory.kernel_bytes()
    for _ in range(4):
        module.load()
        use_and_unload(node)
    memory.wait_until_below(before + NOISE)
