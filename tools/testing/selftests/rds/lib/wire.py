# SPDX-License-Identifier: GPL-2.0
"""Loss and delay on everything that this guest transmits, the control link included."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from lib import lab

# rxe treats a full queue as a fatal send error.
_NETEM = "root netem limit 100000"


def install() -> None:
    """Once, before any traffic: adding a qdisc under traffic can kill rxe's CM queue pair."""
    lab.run(f"tc qdisc replace dev {lab.setting('NETDEV')} {_NETEM}")


def heal() -> None:
    _change("loss 0% delay 0ms")


def cut() -> AbstractContextManager[None]:
    """The peer hears nothing, and so answers nothing. Node.sync() must wait until the end."""
    return _impaired("loss 100%")


def lossy(percent: int) -> AbstractContextManager[None]:
    return _impaired(f"loss {percent}%")


def delayed(milliseconds: int) -> AbstractContextManager[None]:
    """Keep a round trip below half a second: past that, rxe spends the connection's retries."""
    return _impaired(f"delay {milliseconds}ms")


def packets_sent() -> int:
    return int(lab.read(f"/sys/class/net/{lab.setting('NETDEV')}/statistics/tx_packets"))


def packets_dropped() -> int:
    words = lab.run(f"tc -s qdisc show dev {lab.setting('NETDEV')}").split()
    return int(words[words.index("(dropped") + 1].rstrip(","))


@contextmanager
def _impaired(how: str) -> Iterator[None]:
    _change(how)
    yield
    heal()


def _change(how: str) -> None:
    lab.run(f"tc qdisc change dev {lab.setting('NETDEV')} {_NETEM} {how}")
