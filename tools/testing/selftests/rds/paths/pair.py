# SPDX-License-Identifier: GPL-2.0
"""Two guests with an address on each link, and a connection between the first two."""

import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path as File

from lib import addresses, check, lab, paths, sockets, traffic
from lib.node import Link, Node
from lib.paths import Path
from paths.flow import Flow
from paths.ports import Port

_LAST_NUMBER = File("/tmp/last-path-address")


class Pair:
    """Both guests make each call, unless it says that it is for one.

    Programs name the address on the second link, so that the control link outlives its faults.
    """

    def __init__(self, node: Node, ipv6: bool = False) -> None:
        self.node = node
        last = int(_LAST_NUMBER.read_text()) if _LAST_NUMBER.exists() else 8
        number = max(last, node.swap(last)) + 2
        _LAST_NUMBER.write_text(str(number))
        self.own, self.other = Port("2", number, ipv6), Port("", number, ipv6)
        self.host = self.own.host
        self.first = Path(self.own.host, self.own.peer, lab.over_tcp())
        self.second = Path(self.other.host, self.other.peer, lab.over_tcp())
        for port in (self.own, self.other):
            port.restore()
        for group in paths.groups() if node.rust else ():
            paths.set_group(group[0])
        node.sync()
        for port in (self.own, self.other):
            addresses.resolve((port.peer, 0))

    def link(self, tos: int = 0) -> Link:
        link = self.node.pair_up(self.node.bind(self.host))
        if tos:
            sockets.set_tos(link.sock, tos)
        return link

    def set_up(self, tcp: bool = False) -> Link:
        """Set the alternates, connect, and wait until every path answers."""
        paths.set_group(self.host, self.other.host, tcp=tcp)
        link = traffic.establish(self.node, self.link())
        self.until_all_answer(4 if tcp else 2)
        self.until_on(self.first)
        self.node.sync()
        return link

    def state(self, path: Path) -> int | None:
        """For one guest, as are those below."""
        found = (each.state for each in paths.statuses(self.host) if each.path == path)
        return next(found, None)

    def until_all_answer(self, count: int) -> None:
        def states() -> list[int]:
            return list({each.path: each.state for each in paths.statuses(self.host)}.values())

        check.wait_until(lambda: states() == [paths.UP] * count)

    def active(self) -> dict[int, Path]:
        """The path of each connection that is up, by its TOS."""
        return {each.tos: each.path for each in paths.statuses(self.host) if each.active}

    def until_on(self, path: Path, tos: int = 0) -> None:
        check.wait_until(lambda: self.active().get(tos) == path)

    def by(self, guest: int, fault: AbstractContextManager[None]) -> AbstractContextManager[None]:
        """The fault on that guest, and nothing on the other."""
        return fault if self.node.first == (guest == 1) else nullcontext()

    @contextmanager
    def flowing(self, link: Link) -> Iterator[Flow]:
        flow = Flow(link)
        flow.goes_on()
        self.node.sync()
        try:
            yield flow
        except Exception:
            # The flow's threads fail as its socket closes, which ends the process first.
            traceback.print_exc()
            raise
        flow.goes_on()
        self.node.sync()
        flow.finish()
        self.node.sync()

    def expect_flow_on(self, flow: Flow, path: Path) -> None:
        """For both guests."""
        self.node.sync()
        self.until_on(path)
        flow.goes_on()
        self.node.sync()
