# SPDX-License-Identifier: GPL-2.0
"""The `listen` parameter, and listeners that die or cannot be made.

A bind has the module look for a missing listener. So a case that shows that the module finds one
by itself waits for the listener before it binds.
"""

import re
import socket
import subprocess
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from errno import EADDRNOTAVAIL

from conformance import namespaces
from faults import fabric
from faults.frames import PORT
from faults.kernel_log import KernelLog
from lib import abi, addresses, check, device, info, lab, module, rdma, require, traffic
from lib.case import case
from lib.config import Config, any_fabric, native, not_iwarp, rxe, siw
from lib.node import Node

PORT6 = 16385
MAX_ADDRESSES = 32
WILDCARDS = {"0.0.0.0", "::"}
# Reserved for documentation, and used by no other suite.
EXTRA = "203.0.113.1"
EXTRA6 = "2001:db8:1::1"
SECOND = "second0"


def software(config: Config) -> bool:
    """Needs rxe or siw."""
    return rxe(config) or siw(config)


def try_load(listen: str) -> bool:
    """The quotes are for the kernel, which otherwise ends a value at a space."""
    command = ["modprobe", lab.setting("MODULE"), f'listen="{listen}"']
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def reload(listen: str = "") -> None:
    module.unload()
    check.that(try_load(listen), f"the module loads with listen={listen!r}")


def listeners(name: str = "") -> set[str]:
    """The addresses on which the module listens on a device, in the caller's namespace."""
    ids = lab.output(f"rdma resource show cm_id link {name or device.name()}").splitlines()
    ours = "\n".join(line for line in ids if "state LISTEN" in line and "[rds_rust]" in line)
    return set(re.findall(rf"src-addr \[?([0-9a-f.:]+?)\]?:(?:{PORT}|{PORT6})\b", ours))


def expect_listeners(hosts: set[str], name: str = "") -> None:
    check.wait_until(lambda: listeners(name) == hosts)


def expect_logged(log: KernelLog, text: str) -> None:
    check.equal(len(log.lines_with(f"rds_rust: {text}")), 1, f"lines of the log with {text!r}")


def works(node: Node, host: str) -> None:
    """Both a ping of its own address and a registration go through the address's listener."""
    with node.bind(host) as sock:
        traffic.ping(sock, host)
        buffer = rdma.Buffer(abi.PAGE)
        rdma.free_mr(sock, rdma.get_mr(sock, buffer.span()))


@contextmanager
def assigned(node: Node, host: str, options: str = "") -> Iterator[None]:
    """The module is unloaded at the end, since rxe fails if a link ends as its address goes."""
    netdev = lab.setting("NETDEV")
    prefix = f"{host}/{128 if ':' in host else 32}"
    lab.run(f"ip addr add {prefix} dev {netdev} {options}")
    try:
        yield
    finally:
        node.close_sockets()
        if module.loaded():
            module.unload()
        lab.run(f"ip addr del {prefix} dev {netdev}")


@contextmanager
def second_netdev() -> Iterator[None]:
    lab.run(f"ip link add {SECOND} up type dummy")
    try:
        yield
    finally:
        lab.succeeds(f"rdma link delete {SECOND}")
        lab.run(f"ip link delete {SECOND}")


def add_second_device(node: Node) -> None:
    lab.run(f"rdma link add {SECOND} type {node.config.provider} netdev {SECOND}")


def taken(host: str) -> AbstractContextManager[object]:
    """A process listens on the module's port: in rdma_cm on RoCE, and in TCP on iWARP."""
    return closing(fabric.listen(host, PORT))


@case(native)
def only_listed_addresses_listen(node: Node) -> None:
    unlisted = addresses.fresh()
    if node.first:
        reload(f" {node.host} , {EXTRA}\n")
        check.equal(listeners(), {node.host}, "listeners")
        with check.fails(EADDRNOTAVAIL, "bind to an address that is not listed"):
            node.bind(unlisted)
        works(node, node.host)
        traffic.ping(node.bind(lab.LOOPBACK), lab.LOOPBACK)
    unlisted = node.swap(unlisted)
    if not node.first:
        traffic.ping(node.bind(), node.peer_host)
        addresses.resolve((unlisted, 0))
        node.bind().sendto(b"", (unlisted, 0))
        # On RoCE the addresses share a service ID, so it is rdma_cm that rejects the request.
        cause = r"\(status 28\)" if not_iwarp(node.config) else "(-111|ECONNREFUSED)"
        refusal = rf",{unlisted},0>[^<]*ended[^<]*{cause}"
        check.wait_until(lambda: re.search(refusal, lab.read(module.REPORT)))
        node.close_sockets()
        module.unload()
    node.sync()
    if node.first:
        check.equal(info.counters()["ib_connect_refused"], 0, "requests that the module refused")


@case(native, any_fabric, local=True)
def bad_lists_are_refused(node: Node) -> None:
    hosts = [f"203.0.113.{n + 1}" for n in range(MAX_ADDRESSES + 1)]
    special = "is a wildcard, loopback, multicast or broadcast address"
    module.unload()
    for listen, line in (
        (f"{node.host},192.0.2.300", "'192.0.2.300' is not an IP address"),
        (f"{node.host},", "'' is not an IP address"),
        ("::", f"'::' {special}"),
        ("::ffff:127.0.0.1", f"'::ffff:127.0.0.1' {special}"),
        (",".join(hosts), f"'{hosts[-1]}' is one address too many"),
    ):
        log = KernelLog()
        check.that(not try_load(listen), f"loading with listen={listen} is refused")
        expect_logged(log, f"listen: {line}")
    check.that(try_load(",".join(hosts[:-1])), "the longest list is accepted")


@case(native, local=True, debug=True)
def listed_addresses_listen_once_they_exist(node: Node) -> None:
    addresses.require_ipv6()
    reload(f"{EXTRA},{EXTRA6}")
    check.equal(listeners(), set(), "listeners")
    with assigned(node, EXTRA):
        expect_listeners({EXTRA})
        # This one is tentative for a second or two, and no notifier tells the end of that.
        with assigned(node, EXTRA6):
            expect_listeners({EXTRA, EXTRA6})
            works(node, EXTRA)
            works(node, EXTRA6)
            check.equal(info.counters()["ib_listen_failed"], 0, "ib_listen_failed")


@case(native, software, local=True, debug=True)
def listener_follows_its_device_and_address(node: Node) -> None:
    reload(EXTRA)
    counters, log = info.Counters(), KernelLog()
    with second_netdev():
        lab.run(f"ip addr add {EXTRA}/32 dev {SECOND}")
        add_second_device(node)
        expect_listeners({EXTRA}, SECOND)

        device.remove(SECOND)
        counters.wait_for("ib_listen_failed")
        add_second_device(node)
        counters.wait_for("ib_listen_replaced")
        check.equal(listeners(SECOND), {EXTRA}, "listeners")
        check.equal(counters["ib_listen_failed"], 1, "ib_listen_failed")
        expect_logged(log, f"lost the listener on {EXTRA}:{PORT}")
        expect_logged(log, f"listening on {EXTRA}:{PORT} again")

        with assigned(node, EXTRA):
            lab.run(f"ip addr del {EXTRA}/32 dev {SECOND}")
            expect_listeners({EXTRA})
            check.equal(listeners(SECOND), set(), "listeners on the device that had the address")
            works(node, EXTRA)


@case(native, rxe, local=True, seconds=60)
def list_holds_in_every_namespace(node: Node) -> None:
    listed, unlisted = namespaces.HOSTS
    reload(listed)
    with namespaces.namespaces(node, 2) as spaces:
        namespaces.join(node, spaces)
        with spaces[0]:
            works(node, listed)
        with spaces[1], check.fails(EADDRNOTAVAIL, "bind to an address that is not listed"):
            node.bind(unlisted)
        namespaces.delete_devices(spaces)


@case(native, software, local=True, debug=True)
def port_taken_on_one_address(node: Node) -> None:
    addresses.require_ipv6()
    with assigned(node, EXTRA):
        addresses.wait_until_usable(EXTRA)
        module.unload()
        log = KernelLog()
        with taken(EXTRA):
            module.load()
            check.that({node.host, "::"} <= listeners(), "the other addresses listen")
            works(node, node.host)
            with check.fails(EADDRNOTAVAIL, "bind to the address whose port is taken"):
                node.bind(EXTRA)
        expect_listeners(WILDCARDS)
        works(node, EXTRA)
        expect_logged(log, f"cannot listen on {EXTRA}:{PORT}: ")
        # The wildcard and the one address.
        for name in ("ib_listen_failed", "ib_listen_replaced"):
            check.equal(info.counters()[name], 2, name)


@case(native, siw, local=True, debug=True)
def ipv6_port_taken(node: Node) -> None:
    addresses.require_ipv6()
    with assigned(node, EXTRA6, "nodad"):
        module.unload()
        with socket.create_server(("::", PORT6), family=socket.AF_INET6):
            module.load()
            check.equal(listeners(), {"0.0.0.0"}, "listeners")
        expect_listeners(WILDCARDS)
        works(node, EXTRA6)


@case(native, siw, local=True, debug=True)
def device_added_while_its_port_is_taken(node: Node) -> None:
    require.kernel_change("count listeners")
    sock, buffer, counters = node.bind(), rdma.Buffer(abi.PAGE), info.Counters()
    device.remove()
    with taken("0.0.0.0"):
        device.create()
        expect_listeners({"::"})
        with check.fails(EADDRNOTAVAIL, "a registration with no listener"):
            rdma.get_mr(sock, buffer.span())
    expect_listeners(WILDCARDS)
    counters.expect_risen("ib_listen_failed", "ib_listen_replaced")
    works(node, node.host)


@case(native, siw, local=True, debug=True)
def device_that_rdma_cm_gives_up_is_logged(node: Node) -> None:
    """Only a socket that is bound to an interface gets the port past the first device's."""
    reload()
    counters, log = info.Counters(), KernelLog()
    with second_netdev():
        with socket.socket() as sock:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, SECOND.encode())
            # Connections of earlier cases may still be in TIME_WAIT.
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            sock.bind(("0.0.0.0", PORT))
            sock.listen()
            add_second_device(node)
        counters.wait_for("ib_listen_failed")
        works(node, node.host)
        expect_logged(log, f"rdma_cm gave up {SECOND}")
        device.remove(SECOND)
        add_second_device(node)
        expect_listeners(WILDCARDS, SECOND)
