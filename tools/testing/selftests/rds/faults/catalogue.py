# SPDX-License-Identifier: GPL-2.0
"""The faults. One guest injects each, sees that it took effect, and takes it away again."""

import random
import time
from collections.abc import Callable, Iterable
from errno import EADDRNOTAVAIL, EAGAIN, ENODEV, ENOMEM
from typing import NamedTuple

from faults import injection
from faults.refusals import until_accepted
from faults.workload import Workload
from lib import abi, addresses, check, device, info, lab, module, sockets, sysctl, wire
from lib.node import Node

LOSS_PERCENT = 2
LONGEST_PAUSE = 0.1
# The workload calls these all the time. The rest are for making and ending links.
DATA_PATH_VERBS = ("alloc_mr", "dma_map", "dma_map_sg", "map_mr_sg", "post_recv", "post_send")
TCP_BUFFER_SIZES = (32 * abi.KIB, 256 * abi.KIB, 4 * abi.MIB)


class Scene(NamedTuple):
    node: Node
    load: Workload
    rng: random.Random

    def pause(self) -> None:
        """Varies what the next step meets; nothing depends on how long it is."""
        time.sleep(self.rng.uniform(0, LONGEST_PAUSE))


Fault = Callable[[Scene], None]


def strike(scene: Scene, fault: Fault, acting: bool) -> tuple[float, float]:
    """Called by both guests. Returns how long the fault lasted, and the recovery after it."""
    start = time.monotonic()
    if acting:
        fault(scene)
    scene.node.sync()
    over = time.monotonic()
    scene.load.recover()
    return over - start, time.monotonic() - over


def _reset_all(scene: Scene) -> None:
    """Unlike module.reset(), this needs no bind, which the fault might refuse."""
    with sockets.unbound() as sock:
        request = module.reset_request(scene.load.host, "0.0.0.0")
        sock.setsockopt(abi.SOL_RDS, abi.RDS_CONN_RESET, request)


def reset(scene: Scene) -> None:
    counters, hosts = info.Counters(), (scene.load.host, scene.load.peer_host)
    # A stale cookie of the workload may just have ended the link.
    check.wait_until(lambda: any(c.up for c in info.connections_between(*hosts)))
    module.reset(*hosts)
    counters.wait_for("conn_reset")


def repeated_reset(scene: Scene) -> None:
    """The later ones meet the handshake, and also the connection that registers regions."""
    reset(scene)
    for _ in range(3):
        time.sleep(scene.rng.uniform(0, LONGEST_PAUSE) ** 2 / LONGEST_PAUSE)
        _reset_all(scene)


def destroyed_streams(scene: Scene) -> None:
    """TCP ends them under the module, as a reset from the network does."""
    counters, hosts = info.Counters(), (scene.load.host, scene.load.peer_host)
    check.wait_until(lambda: any(c.up for c in info.connections_between(*hosts)))
    lab.run(f"ss --kill --tcp src {hosts[0]} dst {hosts[1]}")
    counters.wait_for("conn_reset")


def resized_buffers(scene: Scene) -> None:
    """That resets every stream. Small buffers make short writes, and split frames anywhere."""
    for name in ("sndbuf", "rcvbuf"):
        sysctl.put(f"tcp/rds_tcp_{name}", scene.rng.choice(TCP_BUFFER_SIZES))


def loss(scene: Scene) -> None:
    dropped = wire.packets_dropped()
    with wire.lossy(LOSS_PERCENT):
        check.wait_until(lambda: wire.packets_dropped() > dropped)


def blackout(scene: Scene) -> None:
    dropped = wire.packets_dropped()
    with wire.cut():
        check.wait_until(lambda: wire.packets_dropped() > dropped)
        scene.pause()


def _remove_device(scene: Scene) -> None:
    """That revokes its regions."""
    scene.load.excuse(theirs=["remote_error"])
    device.remove()


def device_removal(scene: Scene) -> None:
    counters = info.Counters()
    _remove_device(scene)
    counters.wait_for("conn_reset")
    scene.pause()
    device.add()


def address_removal(scene: Scene) -> None:
    """No event tells of it. Half the time, a reset makes the module look for the address."""
    host = scene.load.host
    where = f"{host}/24 dev {lab.setting('NETDEV')}"
    lab.run(f"ip addr del {where}")
    with sockets.unbound() as sock, check.fails(EADDRNOTAVAIL, "bind to the address"):
        sock.bind((host, 0))
    if scene.rng.getrandbits(1):
        _reset_all(scene)
    scene.pause()
    lab.run(f"ip addr add {where}")
    addresses.wait_until_usable(host)
    if not lab.over_tcp() and device.management_has_failed():
        print("met a known fault of rxe: its connection management has stopped")
        _remove_device(scene)
        device.add()


def kill(scene: Scene) -> None:
    """Half the time, what the process leaves behind has to wait for a link."""
    if scene.rng.getrandbits(1):
        module.reset(scene.load.host, scene.load.peer_host)
    scene.load.kill()


def reload(scene: Scene) -> None:
    """The peer goes on sending throughout. An unload drops orphans, and is a restart."""
    scene.load.kill()
    scene.load.forget_orphans()
    scene.load.excuse(theirs=["dropped"])
    module.unload()
    module.load()


def _starve(scene: Scene, allocator: str) -> None:
    """First the running link goes short of memory, then the making of the next."""
    with injection.failing_allocations(allocator, times=8, percent=50) as budget:
        budget.wait_until_spent()
    with injection.failing_allocations(allocator, times=4, percent=20) as budget:
        until_accepted((ENOMEM,), _reset_all, scene)
        budget.wait_until_spent()


def slab_failures(scene: Scene) -> None:
    _starve(scene, "failslab")


def page_failures(scene: Scene) -> None:
    _starve(scene, "fail_page_alloc")


def verb_failure(verb: str, scene: Scene) -> None:
    if verb == "alloc_pd":
        _device_without_a_domain(scene)
        return
    with injection.failing_verb(verb, ENOMEM) as budget:
        # Either end may be the one that calls after a reset.
        while lab.over_tcp() and verb != "tcp_send" and not budget.is_spent():
            reset(scene)
        if verb not in (*DATA_PATH_VERBS, "tcp_send"):
            # The connection that registers regions has both of its ends in this guest.
            _reset_all(scene)
        budget.wait_until_spent()


def _device_without_a_domain(scene: Scene) -> None:
    """A protection domain is made at the first use of a device, and again if that has failed."""
    _remove_device(scene)
    with injection.failing_verb("alloc_pd", ENOMEM) as budget:
        device.add()
        budget.wait_until_spent()


def any_verb_failure(scene: Scene) -> None:
    verb_failure(scene.rng.choice(injection.verbs()), scene)


# A region needs the device, and the link that registers it. Other faults leave both alone.
_REFUSALS: dict[Fault, tuple[int, ...]] = {
    repeated_reset: (EAGAIN,),
    device_removal: (EAGAIN, ENODEV),
    address_removal: (EAGAIN, ENODEV),
    slab_failures: (EAGAIN, ENOMEM),
    page_failures: (EAGAIN, ENOMEM),
    any_verb_failure: (EAGAIN, ENODEV, ENOMEM),
}


def refusals(faults: Iterable[Fault]) -> tuple[int, ...]:
    """The errnos with which these faults may make a call of the workload fail."""
    return tuple({code for fault in faults for code in _REFUSALS.get(fault, ())})
