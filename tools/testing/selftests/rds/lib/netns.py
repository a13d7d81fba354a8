# SPDX-License-Identifier: GPL-2.0
"""A network namespace that lives as long as this object holds it."""

import os

_CURRENT = "/proc/thread-self/ns/net"


class Namespace:
    """Sockets made and commands run within `with` belong to it."""

    def __init__(self) -> None:
        self._home = os.open(_CURRENT, os.O_RDONLY)
        os.unshare(os.CLONE_NEWNET)
        self._own = os.open(_CURRENT, os.O_RDONLY)
        os.setns(self._home)
        self.name = f"ns{os.getpid()}_{self._own}"

    @property
    def path(self) -> str:
        """For `ip link ... netns`."""
        return f"/proc/{os.getpid()}/fd/{self._own}"

    def __enter__(self) -> None:
        os.setns(self._own)

    def __exit__(self, *_: object) -> None:
        os.setns(self._home)

    def release(self) -> None:
        os.close(self._own)
        os.close(self._home)
