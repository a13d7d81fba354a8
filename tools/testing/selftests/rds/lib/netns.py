# SPDX-License-Identifier: GPL-2.0
"""A network namespace that lives as long as this object holds it."""

import os

from lib import raw

_CLONE_NEWNET = 0x40000000
_CURRENT = "/proc/thread-self/ns/net"


class Namespace:
    """Sockets made and commands run within `with` belong to it."""

    def __init__(self) -> None:
        self._home = os.open(_CURRENT, os.O_RDONLY)
        raw.call("unshare", _CLONE_NEWNET)
        self._own = os.open(_CURRENT, os.O_RDONLY)
        raw.call("setns", self._home, _CLONE_NEWNET)
        self.name = f"ns{os.getpid()}_{self._own}"

    @property
    def path(self) -> str:
        """For `ip link ... netns`."""
        return f"/proc/{os.getpid()}/fd/{self._own}"

    def __enter__(self) -> None:
        raw.call("setns", self._own, _CLONE_NEWNET)

    def __exit__(self, *_: object) -> None:
        raw.call("setns", self._home, _CLONE_NEWNET)

    def release(self) -> None:
        os.close(self._own)
        os.close(self._home)
