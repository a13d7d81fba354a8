# SPDX-License-Identifier: GPL-2.0
"""Loss and delay on everything that this node transmits, the control link included."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from lib import check, device, lab, require, rtnetlink

# rxe treats a full queue as a fatal send error.
_LIMIT = 100_000
_NETEM = f"root netem limit {_LIMIT}"
_TX_PACKETS = 10
_SEND_QUEUE = 1

_installed = False


def install() -> None:
    """Once, before any traffic: adding a qdisc under traffic can kill rxe's CM queue pair."""
    global _installed
    if require.may_change_network() and _passes_netem():
        # The cases that need it are skipped if tc or netem is missing.
        with suppress(require.Skip):
            commands = (f"tc qdisc replace dev {netdev} {_NETEM}" for netdev in lab.netdevs())
            _installed = all(map(lab.succeeds, commands))


def uninstall() -> None:
    for netdev in lab.netdevs() if _installed else ():
        lab.run(f"tc qdisc del dev {netdev} root")


def heal(netdev: str = "") -> None:
    """Here and below, `netdev` is the first unless it is given."""
    if _installed:
        _change("loss 0% delay 0ms rate 0", netdev)


def cut() -> AbstractContextManager[None]:
    """The peer hears nothing, and so answers nothing. Node.sync() must wait until the end."""
    return _impaired("loss 100%")


@contextmanager
def cut_at_once(netdev: str) -> Iterator[None]:
    """As `cut`, without the time that it takes to start tc."""
    _require_netem()
    rtnetlink.set_netem(netdev, _LIMIT, drops_all=True)
    yield
    rtnetlink.set_netem(netdev, _LIMIT, drops_all=False)


def lossy(percent: int) -> AbstractContextManager[None]:
    return _impaired(f"loss {percent}%")


def delayed(milliseconds: int) -> AbstractContextManager[None]:
    """Past a round trip of a quarter of a second, rxe spends the connection's retries."""
    return _impaired(f"delay {milliseconds}ms")


def paced(kilobits: int, netdev: str = "") -> AbstractContextManager[None]:
    """Packets keep their order, and each follows the one before by the time that it takes."""
    return _impaired(f"rate {kilobits}kbit", netdev)


def wait_until_mute(host: str) -> None:
    """A peer that has cut its wire has no other way to say so."""
    check.wait_until(lambda: lab.attempt(f"ping -n -c 1 -W 0.5 {host}").returncode)


def tcp_is_idle(host: str, port: int) -> bool:
    """Whether TCP has had an acknowledgement of all that it sent to `host`, to or from `port`."""
    rows = lab.output(f"ss -Htn state established {_streams(host, port)}").splitlines()
    return all(row.split()[_SEND_QUEUE] == "0" for row in rows)


def forget_tcp(host: str, port: int) -> None:
    """Ends those streams as a reboot would. One that has been closed goes on sending its queue."""
    lab.run(f"ss --kill --tcp {_streams(host, port)}")


def _streams(host: str, port: int) -> str:
    return f"dst {host} and ( sport = {port} or dport = {port} )"


def packets_sent() -> int:
    """From /proc, since /sys may show another namespace's devices."""
    rows = (line.replace(":", " ").split() for line in lab.read("/proc/net/dev").splitlines())
    return next(int(row[_TX_PACKETS]) for row in rows if row[0] == lab.setting("NETDEV"))


def packets_dropped() -> int:
    _require_netem()
    words = lab.output(f"tc -s qdisc show dev {lab.setting('NETDEV')}").split()
    return int(words[words.index("(dropped") + 1].rstrip(","))


@contextmanager
def _impaired(how: str, netdev: str = "") -> Iterator[None]:
    _change(how, netdev)
    yield
    heal(netdev)


def _passes_netem() -> bool:
    return device.is_software() or lab.over_tcp()


def _require_netem() -> None:
    require.that(_passes_netem(), "rxe, siw or TCP, since an adapter bypasses netem")
    require.network_change("impair the link")
    require.that(_installed, "tc and netem")


def _change(how: str, netdev: str) -> None:
    _require_netem()
    lab.run(f"tc qdisc change dev {netdev or lab.setting('NETDEV')} {_NETEM} {how}")
