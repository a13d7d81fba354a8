#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Tests RDS between two nodes, and prints KTAP. It needs root.

By default the nodes are two namespaces of this machine, joined by rxe. These
variables change that. They can also be set in net.config, beside this file.

  NETIF                the network device of a real adapter; with it, set
  LOCAL_V4, REMOTE_V4    the two addresses,
  LOCAL_V6, REMOTE_V6    optionally two more,
  REMOTE_TYPE            ssh or netns, and
  REMOTE_ARGS            root@HOST, or the name of the namespace
  PROVIDER             without NETIF: rxe or siw
  NAMESPACES=no        without NETIF: keep both devices in this namespace
  DISRUPTIVE=yes       also run the cases that add addresses, impair links, set
                       sysctls, remove devices and unload the module
  KSFT_MACHINE_SLOW=yes  fewer and lighter cases, with longer deadlines

The exit status is 0 if no case failed, 1 if one did, and 4 if none could run.
"""

import argparse
import os
import signal
import sys
from contextlib import ExitStack

sys.dont_write_bytecode = True

if sys.version_info < (3, 11):  # noqa: UP036
    print("KTAP version 1\n1..1\nok 1 setup # SKIP needs Python 3.11")
    sys.exit(4)

from lib import ktap, require  # noqa: E402
from lib.check import Failure  # noqa: E402
from lib.ktap import Result  # noqa: E402
from lib.process import Status  # noqa: E402
from standalone import topology  # noqa: E402
from standalone.launch import DIRECTORY, Half  # noqa: E402
from standalone.variables import Variables  # noqa: E402

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def start(patterns: list[str], cleanup: ExitStack) -> tuple[Half, Half]:
    variables = Variables(DIRECTORY / "net.config")
    disruptive, slow = variables.flag("DISRUPTIVE"), variables.flag("KSFT_MACHINE_SLOW")
    require.that(os.geteuid() == 0, "root")
    if variables.get("NETIF"):
        nodes = topology.named(variables)
    else:
        nodes = topology.software(variables, cleanup)

    def half(name: str, number: int, own: topology.End, other: topology.End) -> Half:
        settings = {
            "GUEST": str(number),
            "SELF": own.host,
            "SELF6": own.host6,
            "PEER": other.host,
            "NETDEV": own.netdev,
            "SITE": nodes.site,
            "KERNEL": "debug" if slow else "fast",
            "PRIVATE": "yes" if nodes.private else "no",
            "DISRUPTIVE": "yes" if disruptive else "no",
        }
        return Half(name, own, {"settings": settings, "patterns": patterns}, cleanup)

    # The local one first, since a remote half cannot be called off.
    return half("local", 1, nodes.local, nodes.remote), half("remote", 2, nodes.remote, nodes.local)


def report_setup(result: Result, why: str = "") -> int:
    """One result stands for all, since the kernel's parser takes an empty plan for an error."""
    report = ktap.Report(1)
    ktap.diagnose(why)
    report.add("setup", result)
    return report.finish()


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", nargs="*", help="a directory, a suite, a suite.case or a glob")
    patterns = parser.parse_args().cases
    for number in ENDING_SIGNALS:
        signal.signal(number, leave)
    with ExitStack() as cleanup:
        try:
            local, remote = start(patterns, cleanup)
        except require.Skip as reason:
            return report_setup(Result(Status.SKIPPED, reason=str(reason)))
        except Failure as failure:
            return report_setup(Result(Status.FAILED), str(failure))
        ktap.diagnose(f"{local.description}\n{remote.description}")
        status = local.follow()
        if remote.follow("# remote: ") != Status.PASSED:
            return Status.FAILED
        return status if status in (Status.PASSED, Status.SKIPPED) else Status.FAILED


def leave(*_: object) -> None:
    """kselftest's time-out signals more than once, which must not cut the cleaning short."""
    for number in ENDING_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    sys.exit(Status.FAILED)


if __name__ == "__main__":
    sys.exit(main())
