# SPDX-License-Identifier: GPL-2.0
"""Loss and delay on everything that this node transmits, the control link included."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from lib import check, device, lab, require

# rxe treats a full queue as a fatal send error.
_NETEM = "root netem limit 100000"
_TX_PACKETS = 10
_SEND_QUEUE = 1

_installed = False


def install() -> None:
    """Once, before any traffic: adding a qdisc under traffic can kill rxe's CM queue pair."""
    global _installed
    if require.may_change_network() and _passes_netem():
        # The cases that need it are skipped if tc or netem is missing.
        with suppress(require.Skip):
            _installed = lab.succeeds(f"tc qdisc replace dev {lab.setting('NETDEV')} {_NETEM}")


def uninstall() -> None:
    if _installed:
        lab.run(f"tc qdisc del dev {lab.setting('NETDEV')} root")


def heal() -> None:
    if _installed:
        _change("loss 0% delay 0ms rate 0")


def cut() -> AbstractContextManager[None]:
    """The peer hears nothing, and so answers nothing. Node.sync() must wait until the end."""
    return _impaired("loss 100%")


def lossy(percent: int) -> AbstractContextManager[None]:
    return _impaired(f"loss {percent}%")


def delayed(milliseconds: int) -> AbstractContextManager[None]:
    """Keep a round trip below half a second: past that, rxe spends the connection's retries."""
    return _impaired(f"delay {milliseconds}ms")


def paced(kilobits: int) -> AbstractContextManager[None]:
    """Packets keep their order, and each follows the one before by the time that it takes."""
    return _impaired(f"rate {kilobits}kbit")


def wait_until_mute(host: str) -> None:
    """A peer that has cut its wire has no other way to say so."""
    check.wait_until(lambda: lab.attempt(f"ping -n -c 1 -W 0.5 {host}").returncode)


def tcp_is_idle(host: str, port: int) -> bool:
    """Whether TCP has had an acknowledgement of all that it sent to `host`, to or from `port`."""
    wanted = f"dst {host} and ( sport = {port} or dport = {port} )"
    rows = lab.output(f"ss -Htn state established {wanted}").splitlines()
    return all(row.split()[_SEND_QUEUE] == "0" for row in rows)


def packets_sent() -> int:
    """From /proc, since /sys may show another namespace's devices."""
    rows = (line.replace(":", " ").split() for line in lab.read("/proc/net/dev").splitlines())
    return next(int(row[_TX_PACKETS]) for row in rows if row[0] == lab.setting("NETDEV"))


def packets_dropped() -> int:
    _require_netem()
    words = lab.output(f"tc -s qdisc show dev {lab.setting('NETDEV')}").split()
    return int(words[words.index("(dropped") + 1].rstrip(","))


@contextmanager
def _impaired(how: str) -> Iterator[None]:
    _change(how)
    yield
    heal()


def _passes_netem() -> bool:
    return device.is_software() or lab.over_tcp()


def _require_netem() -> None:
    require.that(_passes_netem(), "rxe, siw or TCP, since an adapter bypasses netem")
    require.network_change("impair the link")
    require.that(_installed, "tc and netem")


def _change(how: str) -> None:
    _require_netem()
    lab.run(f"tc qdisc change dev {lab.setting('NETDEV')} {_NETEM} {how}")
