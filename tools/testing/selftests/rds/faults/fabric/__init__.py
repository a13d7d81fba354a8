# SPDX-License-Identifier: GPL-2.0
"""Reliable connections for a peer in user space."""

import errno
import os
from typing import Protocol

from faults.fabric import iwarp, roce
from lib import check, lab

_PRIVILEGED_PORTS = range(512, 1024)


class Endpoint(Protocol):
    def send(self, frame: bytes) -> None:
        """Returns when the fabric has taken the frame, or the connection has ended."""

    def try_receive(self) -> bytes | None: ...

    def has_ended(self) -> bool: ...

    def watch_for_solicited(self) -> None: ...

    def was_solicited(self) -> bool:
        """Whether a frame has asked for an event since the watch began."""

    def close(self) -> None: ...


class Listener(Protocol):
    def accept(self, private_data: bytes) -> Endpoint:
        """Wait for a request, and answer it."""

    def close(self) -> None: ...


def connect(source: str, host: str, port: int, private_data: bytes) -> Endpoint | None:
    """None if the request is rejected. Root connects from a privileged port, as the module does."""
    provider = roce if lab.setting("PROVIDER") == "rxe" else iwarp
    for source_port in _PRIVILEGED_PORTS if os.geteuid() == 0 else [0]:
        try:
            endpoint: Endpoint | None = provider.connect(
                source, host, port, private_data, source_port
            )
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            return endpoint
    raise check.Failure("no source port is free")


def listen(host: str, port: int) -> Listener:
    if lab.setting("PROVIDER") == "rxe":
        return roce.Listener(host, port)
    return iwarp.Listener(host, port)
