# SPDX-License-Identifier: GPL-2.0
"""A guest's two ports, and what can befall each. A fault lasts for a `with` block."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from lib import addresses, device, lab, rtnetlink, wire


class Port:
    """A network device and its RDMA device, with an address that only this case uses."""

    def __init__(self, suffix: str, number: int, ipv6: bool) -> None:
        self.netdev = lab.setting(f"NETDEV{suffix}")
        self.device = lab.setting(f"RDMA_DEV{suffix}")
        network = lab.setting(f"SELF{suffix}").rpartition(".")[0]
        prefix = f"2001:db8:{suffix or 1}::" if ipv6 else f"{network}."
        # The two guests' addresses are neighbours, so that a lone connection takes its first path.
        own, other = (number, number + 1) if lab.is_first() else (number + 1, number)
        self.host, self.peer = f"{prefix}{own}", f"{prefix}{other}"
        self._prefix = 64 if ipv6 else 24
        self._add_address()

    def _add_address(self) -> None:
        rtnetlink.set_address(self.netdev, self.host, self._prefix, is_there=True)
        addresses.wait_until_usable(self.host)

    def add_device(self, provider: str = "") -> None:
        kind = provider or lab.setting("PROVIDER")
        lab.run(f"rdma link add {self.device} type {kind} netdev {self.netdev}")

    def _revive(self) -> None:
        """rxe cannot connect again once queue pair 1 has failed; see kernel-faults.rst."""
        if lab.setting("PROVIDER") == "rxe" and device.management_has_failed(self.device):
            device.remove(self.device)
            self.add_device()

    def restore(self) -> None:
        """Undo whatever a case that has failed may have left."""
        lab.run(f"ip link set {self.netdev} up")
        wire.heal(self.netdev)
        if self.device and not os.path.exists(f"{device.SYSFS}/{self.device}"):
            self.add_device()
        self._revive()

    @contextmanager
    def down(self) -> Iterator[None]:
        lab.run(f"ip link set {self.netdev} down")
        yield
        lab.run(f"ip link set {self.netdev} up")
        if ":" in self.host:
            self._add_address()
        self._revive()

    @contextmanager
    def without_device(self) -> Iterator[None]:
        device.remove(self.device)
        yield
        self.add_device()

    @contextmanager
    def without_address(self) -> Iterator[None]:
        rtnetlink.set_address(self.netdev, self.host, self._prefix, is_there=False)
        yield
        self._add_address()
        self._revive()

    @contextmanager
    def mute(self) -> Iterator[None]:
        """All that this guest sends on it is lost, with no other sign."""
        with wire.cut_at_once(self.netdev):
            yield

    @contextmanager
    def stuck(self) -> Iterator[None]:
        """As `mute`, but the packets are kept in a queue, as by an interface that has stopped."""
        entry = f"{self.peer} dev {self.netdev}"
        lab.run(f"ip neighbour replace {entry} nud incomplete")
        yield
        lab.run(f"ip neighbour delete {entry}")
