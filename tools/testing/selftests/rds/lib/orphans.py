# SPDX-License-Identifier: GPL-2.0
"""The closed sockets that have messages left, as the report in debugfs lists them."""

import re
from typing import NamedTuple

from lib import lab, module

_LINE = re.compile(
    r"^orphan address=(\S+) port=(\d+) uid=(\d+) messages=(\d+) bytes=(\d+) expires_ms=(\d+)$",
    re.MULTILINE,
)


class Orphan(NamedTuple):
    uid: int
    messages: int
    bytes: int
    expires_ms: int


def listed() -> dict[tuple[str, int], Orphan]:
    """Those of every namespace, by the name that the socket had."""
    rows = _LINE.findall(lab.read(module.REPORT))
    return {(host, int(port)): Orphan(*map(int, rest)) for host, port, *rest in rows}
