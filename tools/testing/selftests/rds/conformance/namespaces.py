# SPDX-License-Identifier: GPL-2.0
"""Network namespaces keep their RDS apart, and go when they are let go."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager
from errno import EADDRNOTAVAIL

from conformance import differences
from lib import abi, check, device, info, lab, module, sockets, traffic
from lib.case import case
from lib.config import rxe, siw
from lib.lab import LOOPBACK
from lib.netns import Namespace
from lib.node import Link, Node

HOSTS = ("198.51.100.1", "198.51.100.2")
SIZES = [0, 100, 5000, 100 * abi.KIB]


@contextmanager
def namespaces(node: Node, count: int) -> Iterator[list[Namespace]]:
    """Each holds one end of a veth pair, whose other end vanishes when the namespace is freed."""
    spaces = [Namespace() for _ in range(count)]
    witnesses = {space.name for space in spaces}
    for space in spaces:
        lab.run(f"ip link add {space.name} type veth peer name witness netns {space.path}")
        with space:
            lab.run("ip link set lo up")
    yield spaces
    node.close_sockets()
    for space in spaces:
        space.release()
    check.wait_until(lambda: not witnesses & {name for _, name in socket.if_nameindex()})


def join(node: Node, spaces: list[Namespace]) -> None:
    """A veth pair between two namespaces, with an address and an RDMA device at each end."""
    lab.run(f"ip link add v0 netns {spaces[0].path} type veth peer name v1 netns {spaces[1].path}")
    for n, (space, host) in enumerate(zip(spaces, HOSTS, strict=True)):
        with space:
            lab.run(f"ip addr add {host}/24 dev v{n}")
            lab.run(f"ip link set v{n} up")
            lab.run(f"rdma link add {space.name} type {node.config.provider} netdev v{n}")


def delete_devices(spaces: list[Namespace]) -> None:
    for space in spaces:
        with space:
            device.remove(space.name)


def exchange(near: socket.socket, far: socket.socket) -> None:
    for sender, receiver in ((near, far), (far, near)):
        traffic.send(Link(sender, receiver.getsockname()), SIZES)
        traffic.receive(Link(receiver, sender.getsockname()), SIZES)


@case(local=True, debug=True)
def loopback_and_snapshots_are_private(node: Node) -> None:
    outside = node.bind(LOOPBACK)
    with namespaces(node, 1) as (space,):
        with space:
            check.equal(info.connections(), [], "connections of a new namespace")
            with check.fails(EADDRNOTAVAIL, "an address of another namespace"):
                node.bind(node.host)
            near, far = node.bind(LOOPBACK), node.bind(LOOPBACK)
            near.sendto(b"stays inside", outside.getsockname())
            exchange(near, far)
            check.equal([c.transport for c in info.connections()], ["loopback"])
            check.equal(len(list(info.sockets_of(abi.INFO_SOCKETS))), 2, "sockets listed")
        check.that(not sockets.has_message(outside), "nothing crosses between namespaces")


@case(differences.OWN_COUNTERS, local=True, debug=True)
def each_counts_for_itself(node: Node) -> None:
    outside = info.Counters()
    with namespaces(node, 2) as (busy, idle):
        with busy:
            exchange(node.bind(LOOPBACK), node.bind(LOOPBACK))
            counted = info.counters()
        with idle:
            check.equal({k for k, v in info.counters().items() if v}, set(), "counters that rose")
    messages = 2 * (len(SIZES) + 1)
    check.equal((counted["send_queued"], counted["recv_delivered"]), (messages, messages))
    check.equal((outside["send_queued"], outside["recv_delivered"]), (0, 0), "those outside")


@case(differences.OWN_COUNTERS, rxe, local=True, seconds=60)
def links_count_in_their_own(node: Node) -> None:
    """The initial namespace has the devices too, and links of earlier cases."""
    with namespaces(node, 2) as spaces:
        join(node, spaces)
        near, far = (bind_in(node, *place) for place in zip(spaces, HOSTS, strict=True))
        traffic.send_one(Link(near, far.getsockname()), b"one way")
        traffic.receive_one(Link(far, near.getsockname()), b"one way")
        for space, expected in zip(spaces, ((1, 1, 0), (1, 0, 1)), strict=True):
            with space:
                names = ("ib_connect_native", "send_queued", "recv_queued")
                check.wait_until(lambda: info.counters()["ib_connect_native"])
                check.equal(tuple(map(info.counters().get, names)), expected, str(names))
        node.close_sockets()
        check.wait_until(lambda: not any(map(has_link, spaces)))
        delete_devices(spaces)


@case(local=True)
def each_has_its_own_ports(node: Node) -> None:
    node.bind(LOOPBACK, 4000)
    with (
        namespaces(node, 1) as (space,),
        space,
        check.fails(differences.PORT_OF_ANOTHER_NAMESPACE.here),
    ):
        node.bind(LOOPBACK, 4000)


@case(rxe, local=True)
def rdma_transport_is_available(node: Node) -> None:
    with namespaces(node, 2) as spaces:
        join(node, spaces)
        with spaces[0]:
            with check.fails(differences.SELECT_RDMA_IN_NAMESPACE.here):
                node.unbound().setsockopt(abi.SOL_RDS, abi.SO_RDS_TRANSPORT, abi.TRANS_IB)
            with check.fails(differences.BIND_RDMA_IN_NAMESPACE.here):
                node.bind(HOSTS[0])


def bind_in(node: Node, space: Namespace, host: str) -> socket.socket:
    with space:
        return node.bind(host, 4000)


def has_link(space: Namespace) -> bool:
    return "type RC" in device.queue_pairs(space.name)


@case(differences.RDMA_IN_NAMESPACE, rxe, local=True, debug=True, seconds=60)
def links_end_after_the_last_socket(node: Node) -> None:
    with namespaces(node, 2) as spaces:
        join(node, spaces)
        exchange(*(bind_in(node, *place) for place in zip(spaces, HOSTS, strict=True)))
        check.that(all(map(has_link, spaces)), "each device has a link")
        node.close_sockets()
        check.wait_until(lambda: not any(map(has_link, spaces)))
        delete_devices(spaces)


@case(differences.RDMA_IN_NAMESPACE, rxe, local=True, debug=True, seconds=60)
def connections_outlast_the_sockets(node: Node) -> None:
    """A namespace that is used again goes on with its sequence numbers, on a new link."""
    with namespaces(node, 2) as spaces:
        join(node, spaces)
        for turn in (1, 2):
            exchange(*(bind_in(node, *place) for place in zip(spaces, HOSTS, strict=True)))
            with spaces[0]:
                numbers = [(c.next_tx, c.next_rx) for c in info.connections()]
            # A stream has one more message, which ends it.
            sent = turn * (len(SIZES) + 1)
            check.equal(numbers, [(sent + 1, sent + 1)], "the next sequence numbers")
            node.close_sockets()
            check.wait_until(lambda: not any(map(has_link, spaces)))
        delete_devices(spaces)


@case(differences.RDMA_IN_NAMESPACE, rxe, local=True, debug=True, seconds=60)
def unload_drains_every_namespace(node: Node) -> None:
    """The module goes within the second for which links outlast their namespace's last socket."""
    with namespaces(node, 2) as spaces:
        join(node, spaces)
        exchange(*(bind_in(node, *place) for place in zip(spaces, HOSTS, strict=True)))
        node.close_sockets()
        module.unload()
        check.that(not any(map(has_link, spaces)), "no link is left")
        delete_devices(spaces)


# The debug kernel is too slow to remove devices with their namespaces; see test-workarounds.rst.
@case(differences.RDMA_IN_NAMESPACE, rxe, local=True, seconds=60)
def same_addresses_stay_apart_over_rxe(node: Node) -> None:
    """The connections are still up when the namespaces are let go."""
    with namespaces(node, 4) as spaces:
        join(node, spaces[:2])
        join(node, spaces[2:])
        socks = [bind_in(node, *place) for place in zip(spaces, HOSTS * 2, strict=True)]
        exchange(*socks[:2])
        with spaces[2]:
            check.equal(info.connections(), [], "connections of the pair that was silent")
        exchange(*socks[2:])
        check.that(not any(map(sockets.has_message, socks)), "no message strayed")
        with spaces[0]:
            check.equal([(c.local, c.remote, c.up) for c in info.connections()], [(*HOSTS, True)])
        check.equal(info.connections_between(*HOSTS), [], "such connections outside")


@case(differences.RDMA_IN_NAMESPACE, siw, local=True, debug=True, seconds=60)
def siw_is_refused_at_bind(node: Node) -> None:
    """siw opens its TCP sockets in the initial namespace, so it cannot serve any other."""
    with namespaces(node, 2) as spaces:
        join(node, spaces)
        for space, host in zip(spaces, HOSTS, strict=True):
            with check.fails(EADDRNOTAVAIL, f"bind to {host}"):
                bind_in(node, space, host)
        # siw opens a wildcard listener's TCP socket in the namespace of whoever adds the device.
        delete_devices(spaces)
