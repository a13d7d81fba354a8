# SPDX-License-Identifier: GPL-2.0
"""One node's half of a run. rds.py starts it, with its orders as JSON.

It first prints a line that says whether the node is fit. After that only node 1 prints, for both.
"""

import io
import json
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from lib import addresses, check, ktap, lab, module, require, sockets, wire
from lib.case import Case, matching
from lib.config import Site
from lib.ktap import Result
from lib.process import Status
from lib.runner import Runner
from standalone import probe
from standalone.launch import READY
from suites import SUITES

# Where nothing connects, every case waits out its deadline, and that would take hours.
SECONDS_OF_FAILURES = 240


def prepare(settings: dict[str, str]) -> tuple[Status, str]:
    """Set the variables that the cases read. Returns a description, or what is wrong."""
    for name in [name for name in os.environ if name.startswith("RDS_")]:
        del os.environ[name]
    try:
        found = probe.settings(settings["SELF"], settings["PEER"], settings["NETDEV"])
        os.environ.update({f"RDS_{name}": value for name, value in (settings | found).items()})
        if require.site() == Site.NAMESPACES:
            serves = lab.runs_rust() and lab.setting("PROVIDER") not in ("siw", "iwarp")
            require.that(serves, "rds_rust and RoCE or InfiniBand, to work in a namespace")
        with sockets.unbound() as sock:
            sock.bind((lab.setting("SELF"), 0))
        return Status.PASSED, probe.description()
    except require.Skip as reason:
        return Status.SKIPPED, str(reason)
    except check.Failure as failure:
        return Status.FAILED, str(failure)
    except OSError as error:
        return Status.FAILED, f"cannot bind an RDS socket to {settings['SELF']}: {error}"


@contextmanager
def borrowed_network() -> Iterator[None]:
    """Route the range that cases take addresses from, and at the end remove what they added."""
    netdev = lab.setting("NETDEV")

    def entries(what: str) -> set[str]:
        lines = lab.output(f"ip -o {what} show dev {netdev}").splitlines()
        return {line.split()[3 if what == "address" else 0] for line in lines}

    hosts, neighbours = entries("address"), entries("neighbour")
    routed = lab.succeeds(f"ip route add {addresses.RANGE} dev {netdev}")
    try:
        yield
    finally:
        # That ends the connections while their addresses exist, which rxe needs.
        reloading = False
        with suppress(require.Skip):
            if lab.runs_rust():
                module.require_reloadable()
                reloading = lab.succeeds("modprobe -r rds_rust")
        wire.uninstall()
        for host in filter(addresses.is_borrowed, entries("address") - hosts):
            # Deleting a subnet's first address can take the others along.
            lab.succeeds(f"ip address delete {host} dev {netdev}")
        for host in filter(addresses.is_borrowed, entries("neighbour") - neighbours):
            lab.succeeds(f"ip neighbour delete {host} dev {netdev}")
        if routed:
            lab.succeeds(f"ip route delete {addresses.RANGE} dev {netdev}")
        if reloading:
            module.load()


def run(cases: list[Case], cleanup: ExitStack) -> Status:
    if require.may_change_network():
        cleanup.enter_context(borrowed_network())
    if require.site() == Site.NAMESPACES:
        # A namespace takes connections only while it has a socket.
        cleanup.enter_context(sockets.unbound()).bind((lab.setting("SELF"), 0))
    notes: list[str] = []
    runner = Runner(ktap.diagnose if lab.is_first() else notes.append)
    report = ktap.Report(len(cases)) if lab.is_first() else None
    wasted = 0.0
    for case in cases:
        if wasted > SECONDS_OF_FAILURES:
            result = Result(Status.SKIPPED, reason=f"failures have taken {wasted:.0f} s already")
        elif obstacle := case.obstacle(runner.config):
            result = Result(Status.SKIPPED, reason=obstacle)
        else:
            result = runner.run_case(case)
            wasted += result.seconds if result.status == Status.FAILED else 0
            theirs = runner.peer.swap([line for note in notes for line in note.splitlines()])
            notes.clear()
            for line in theirs:
                ktap.diagnose(f"remote: {line}")
        if report:
            report.add(case.name, result)
    return report.finish() if report else Status.PASSED


def main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(Status.FAILED))
    orders = json.loads(sys.argv[1])
    status, text = prepare(orders["settings"])
    if status == Status.PASSED and lab.is_first():
        for pattern in orders["patterns"]:
            if not matching(SUITES, [pattern]):
                status, text = Status.FAILED, f"no case is called {pattern}"
    print(READY, json.dumps([status, text]))
    if status != Status.PASSED:
        return status
    try:
        with ExitStack() as cleanup:
            return run(matching(SUITES, orders["patterns"]), cleanup)
    except (EOFError, ConnectionError):
        print("Bail out! The other node has left.")
    except check.Failure as failure:
        print(f"Bail out! {failure}")
    return Status.FAILED


if __name__ == "__main__":
    sys.exit(main())
