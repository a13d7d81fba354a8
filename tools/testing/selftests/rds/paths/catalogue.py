# SPDX-License-Identifier: GPL-2.0
"""The faults of the soak over several paths. Both guests call each, and one of them acts."""

import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import NamedTuple

from faults.workload import Workload
from lib import check, lab, module, paths
from paths.pair import Pair
from paths.ports import Port

# A switch takes less, so what follows a pause meets one at any of its steps.
_LONGEST_PAUSE = 0.05
# A silence is noticed at about half of this.
_LONGEST_BLACKOUT = 0.6
_SHARE_OF_ACTIVE = 0.8


class Scene(NamedTuple):
    pair: Pair
    load: Workload
    rng: random.Random

    def set_group(self) -> None:
        paths.set_group(self.pair.host, self.pair.other.host, tcp=not lab.over_tcp())

    def until_all_answer(self) -> None:
        self.pair.until_all_answer(2 if lab.over_tcp() else 4)

    def port(self) -> Port:
        """Mostly the one that carries the traffic."""
        pair = self.pair
        check.wait_until(pair.active)
        is_own = any(path.local == pair.own.host for path in pair.active().values())
        return pair.own if is_own == (self.rng.random() < _SHARE_OF_ACTIVE) else pair.other

    def pause(self) -> None:
        time.sleep(self.rng.uniform(0, _LONGEST_PAUSE))

    def until_work_avoids(self, *ports: Port, only_rdma: bool = False) -> None:
        hosts = [port.host for port in ports]

        def avoids(path: paths.Path) -> bool:
            return path.local not in hosts or (only_rdma and path.over_tcp)

        check.wait_until(lambda: any(map(avoids, self.pair.active().values())))
        self.load.await_messages()

    def excuse_lost_regions(self) -> None:
        """A device takes its regions with it, and on rxe a port may have to get a new one."""
        self.load.excuse(theirs=["remote_error"])


Fault = Callable[[Scene, bool], None]


def _strike(scene: Scene, fault: Callable[[Port], AbstractContextManager[None]]) -> None:
    port = scene.port()
    with fault(port):
        scene.until_work_avoids(port)


def silence(scene: Scene, acts: bool) -> None:
    if acts:
        _strike(scene, Port.mute)


def silence_both_ways(scene: Scene, _: bool) -> None:
    """Only on the link that does not carry the guests' own talk."""
    with scene.pair.own.mute():
        scene.until_work_avoids(scene.pair.own)
        scene.pair.node.sync()


def brief_silence(scene: Scene, acts: bool) -> None:
    """It ends before, during or after the switch, so that frames arrive late on the old path."""
    if acts:
        with scene.port().mute():
            time.sleep(scene.rng.uniform(0, _LONGEST_BLACKOUT))


def address_deletion(scene: Scene, acts: bool) -> None:
    if acts:
        scene.excuse_lost_regions()
        _strike(scene, Port.without_address)


def port_down(scene: Scene, acts: bool) -> None:
    if acts:
        scene.excuse_lost_regions()
        _strike(scene, Port.down)


def device_removal(scene: Scene, acts: bool) -> None:
    if acts:
        scene.excuse_lost_regions()
        _strike(scene, Port.without_device)


def loss_of_the_fabric(scene: Scene, acts: bool) -> None:
    """The second device goes in mid-switch. TCP carries no transfers."""
    if acts:
        scene.load.excuse(own=["dropped"], theirs=["dropped", "remote_error"])
        ports = scene.rng.sample([scene.pair.own, scene.pair.other], 2)
        with ExitStack() as stack:
            for port in ports:
                stack.enter_context(port.without_device())
            scene.until_work_avoids(*ports, only_rdma=True)
        check.wait_until(lambda: any(not p.over_tcp for p in scene.pair.active().values()))


def withdrawal(scene: Scene, acts: bool) -> None:
    """The alternate is cleared, which moves a connection that is on it, and is set again."""
    if acts:
        paths.set_group(scene.pair.host)
        scene.pause()
        scene.set_group()


def resets_in_mid_switch(scene: Scene, acts: bool) -> None:
    """The other guest resets the connection while this one's address goes."""
    if acts:
        address_deletion(scene, acts)
        return
    for _ in range(3):
        scene.pause()
        module.reset(scene.pair.host, scene.pair.own.peer)


def restart(scene: Scene, acts: bool) -> None:
    """The node loses its key and its sequence numbers, in mid-switch."""
    if acts:
        scene.load.kill()
        scene.load.forget_orphans()
        scene.load.excuse(theirs=["dropped"])
        with scene.port().mute():
            time.sleep(scene.rng.uniform(0, _LONGEST_BLACKOUT))
            module.unload()
        module.load()
        scene.set_group()
