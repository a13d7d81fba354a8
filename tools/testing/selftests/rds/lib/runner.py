# SPDX-License-Identifier: GPL-2.0
"""Runs cases in step with the other node."""

import contextlib
import gc
import os
import select
import textwrap
import time
from collections.abc import Callable, Sequence

from lib import adapter, device, info, ktap, lab, module, require, sockets, stock_siw, sysctl, wire
from lib.case import Case
from lib.config import Config, in_lab, iwarp
from lib.control import Channel, Switchboard
from lib.ktap import Result
from lib.node import Node
from lib.process import CaseProcess, Status

_WARNINGS = ("/sys/kernel/warn_count", "/sys/kernel/oops_count")


class Runner:
    def __init__(self, diagnose: Callable[[str], None] = ktap.diagnose) -> None:
        self._diagnose = diagnose
        self._sysctls = sysctl.read_all() if require.may_change_kernel() else {}
        self._parameters = module.parameters()
        self._switchboard = Switchboard(lab.is_first(), lab.setting("SELF"), lab.setting("PEER"))
        self.peer = self._switchboard.open()
        self.config = self._agree_on_config()
        self._stock_siw = stock_siw.in_use()
        wire.install()

    def _agree_on_config(self) -> Config:
        own = (
            "rust" if lab.runs_rust() else "c",
            *(lab.setting("PROVIDER"), lab.setting("KERNEL"), adapter.at_boot()),
        )
        other = self.peer.swap(own)
        first, second = (own, other) if lab.is_first() else (other, own)
        adapters = (first[3], second[3]) if first[3] else ()
        config = Config((first[0], second[0]), first[1], first[2], require.site(), adapters)
        config = config._replace(links=len(lab.netdevs()))
        if first[1] == second[1]:
            return config
        # A software device facing an adapter.
        return config._replace(provider="iwarp" if iwarp(config) else "roce")

    def run(self, cases: Sequence[Case]) -> bool:
        """For the lab, whose guests lack nothing: a skip is no pass."""
        report = ktap.Report(len(cases))
        for case in cases:
            report.add(case.name, self.run_case(case))
        if lab.runs_rust():
            # The lab scans the debug kernel with kmemleak once this command has ended.
            module.unload()
        return set(report.statuses) == {Status.PASSED}

    def run_case(self, case: Case) -> Result:
        start, warnings = time.monotonic(), self._kernel_warnings()
        if case.local and not lab.is_first():
            status, output, theirs = Status.PASSED, "", None
            _listen()
        else:
            status, output, theirs = self._run_half(case)
        if self._kernel_warnings() != warnings:
            status, output = Status.FAILED, f"{output}the kernel has warned; see dmesg\n"

        quiet = status in (Status.SKIPPED, Status.ABANDONED)
        if not quiet:
            self._diagnose(output)
        if status != Status.PASSED:
            wire.heal()
        if status == Status.FAILED:
            self._diagnose_module()
        self._restore()

        reason = output.splitlines()[-1] if status == Status.SKIPPED else ""
        own = Result(status, time.monotonic() - start, reason)
        self.peer.send((int(own.status), own.seconds, own.reason))
        result = _combine(own, theirs or self._hear_result())
        if result.status == Status.FAILED and status != Status.FAILED:
            if quiet:
                self._diagnose(output)
            self._diagnose_module()
        return result

    def _run_half(self, case: Case) -> tuple[Status, str, Result | None]:
        """Returns how it ended, what it printed, and the peer's result if that came first."""
        # Each case has a channel of its own, so a failure leaves nothing in the next one's.
        channel = self.peer if case.local else self._switchboard.open()
        # Otherwise a collection in the child would copy every page of the heap.
        gc.freeze()
        process = CaseProcess(lambda: self._body(case, channel))
        try:
            if not case.local:
                channel.close()
            theirs = self._supervise(process, case.deadline(self.config))
        finally:
            process.kill_all()
        output = process.output()
        return process.reap(), output, theirs

    def _body(self, case: Case, channel: Channel) -> None:
        node = Node(self.config, channel, alone=case.local)
        try:
            case.body(node)
            node.finish()
        finally:
            node.close_sockets()

    def _hear_result(self) -> Result:
        status, seconds, reason = self.peer.receive()
        return Result(Status(status), seconds, reason)

    def _supervise(self, process: CaseProcess, seconds: int) -> Result | None:
        """Wait until the process has ended. Returns the peer's result, if that came first."""
        end = time.monotonic() + seconds
        theirs = None
        while not theirs or theirs.status == Status.PASSED:
            watched = [process.fileno()] + ([] if theirs else [self.peer.fileno()])
            ready = select.select(watched, [], [], max(end - time.monotonic(), 0))[0]
            if process.fileno() in ready:
                return theirs
            if not ready:
                break
            theirs = self._hear_result()
        if theirs and theirs.status == Status.ABANDONED:
            # This half has closed its channel, so it is on its way out with a status of its own.
            ended = process.wait() or process.abort()
        elif theirs and theirs.status == Status.SKIPPED:
            ended = process.dismiss()
        else:
            failed = theirs and theirs.status == Status.FAILED
            reason = "the other node failed" if failed else f"hung for {seconds} s"
            self._diagnose(f"{reason}; threads are in: {', '.join(process.sleepers())}")
            ended = process.abort()
        if not ended:
            self._diagnose(process.output())
            raise SystemExit("Bail out! The case cannot be killed.")
        return theirs

    def _kernel_warnings(self) -> list[str]:
        """The lab reads its guests' logs itself."""
        paths = () if in_lab(self.config) else _WARNINGS
        return [lab.read(path) for path in paths if os.path.exists(path)]

    def _restore(self) -> None:
        """Undo what a case may leave behind, whether it passed or not."""
        if module.loaded() and module.parameters() != self._parameters:
            lab.run(f"modprobe -r {lab.setting('MODULE')}")
        if require.may_change_kernel() and not module.loaded():
            if module.loaded("rds"):
                lab.run("modprobe -r rds")
            module.load()
        if adapter.at_boot():
            adapter.put("create_delay_ms", 0)
        if require.may_change_network() and device.is_software() and not device.present():
            device.add()
        if in_lab(self.config) and stock_siw.in_use() and not self._stock_siw:
            stock_siw.unload()
        # A maximum cannot go below its minimum, which a case may have raised.
        for name, value in sorted(self._sysctls.items(), key=lambda item: "_min_" not in item[0]):
            if sysctl.get(name) != value:
                sysctl.put(name, value)

    def _diagnose_module(self) -> None:
        if not module.loaded():
            self._diagnose("the module is not loaded")
            return
        risen = " ".join(f"{name}={value}" for name, value in info.counters().items() if value)
        self._diagnose(textwrap.fill(f"counters: {risen}", 96))
        for c in info.connections():
            state = "up" if c.up else "down"
            self._diagnose(
                f"{c.local} > {c.remote} tos {c.tos}: {state}, next tx {c.next_tx}, rx {c.next_rx}"
            )
        if os.path.exists(module.REPORT):
            # These say how their last attempts ended.
            entries = lab.read(module.REPORT).split("\n<")
            self._diagnose("\n<".join(entry for entry in entries if ": Up\n" not in entry))


def _listen() -> None:
    """A local case may ping this node, whose module listens only from its first bind on."""
    # If the bind fails, so do the cases that depend on it.
    with contextlib.suppress(OSError), sockets.unbound() as sock:
        sock.bind((lab.setting("SELF"), 0))


def _combine(own: Result, theirs: Result) -> Result:
    """A skip excuses the half that it abandons, but never one that has failed."""
    statuses, seconds = {own.status, theirs.status}, max(own.seconds, theirs.seconds)
    if statuses == {Status.PASSED}:
        return Result(Status.PASSED, seconds)
    if Status.SKIPPED in statuses and Status.FAILED not in statuses:
        return Result(Status.SKIPPED, seconds, own.reason or theirs.reason)
    return Result(Status.FAILED, seconds)
