# SPDX-License-Identifier: GPL-2.0
"""Runs the planned cases in step with the other guest, and reports them in KTAP."""

import select
import textwrap
import time
from collections.abc import Sequence

from lib import device, info, lab, module, sysctl, wire
from lib.case import Case
from lib.config import Config
from lib.control import Channel, Switchboard
from lib.node import Node
from lib.process import CaseProcess


class Runner:
    def __init__(self) -> None:
        wire.install()
        self._sysctls = sysctl.read_all()
        self._switchboard = Switchboard(lab.is_first(), lab.setting("SELF"), lab.setting("PEER"))
        self._peer = self._switchboard.open()
        own = "rust" if lab.runs_rust() else "c"
        self._peer.send(own)
        other = self._peer.receive()
        modules = (own, other) if lab.is_first() else (other, own)
        self.config = Config(modules, lab.setting("PROVIDER"), lab.setting("KERNEL"))

    def run(self, cases: Sequence[Case]) -> bool:
        print(f"KTAP version 1\n1..{len(cases)}")
        results = []
        for number, case in enumerate(cases, 1):
            start = time.monotonic()
            results.append(self._run_case(case))
            verdict = "ok" if results[-1] else "not ok"
            print(f"{verdict} {number} {case.name} # {time.monotonic() - start:.1f} s")
        if lab.runs_rust():
            # The lab scans the debug kernel with kmemleak once this command has ended.
            module.unload()
        return bool(results) and all(results)

    def _run_case(self, case: Case) -> bool:
        if case.local and not lab.is_first():
            self._peer.send(True)
            return bool(self._peer.receive())

        # Each case has a channel of its own, so a failure leaves nothing in the next one's.
        channel = self._peer if case.local else self._switchboard.open()
        process = CaseProcess(lambda: self._body(case, channel))
        if not case.local:
            channel.close()
        peer_passed = self._supervise(process, case.deadline(self.config))
        _diagnose(process.output())
        passed = process.reap()
        if not passed:
            wire.heal()
            _diagnose_module()
        self._restore()
        self._peer.send(passed)
        if peer_passed is None:
            peer_passed = self._peer.receive()
        if passed and not peer_passed:
            _diagnose_module()
        return passed and bool(peer_passed)

    def _body(self, case: Case, channel: Channel) -> None:
        node = Node(self.config, channel, alone=case.local)
        case.body(node)
        node.finish()

    def _supervise(self, process: CaseProcess, seconds: int) -> bool | None:
        """Wait until the process has ended. Returns the peer's verdict, if that came first."""
        end = time.monotonic() + seconds
        peer_passed: bool | None = None
        while peer_passed is not False:
            watched = [process.fileno()] + ([] if peer_passed else [self._peer.fileno()])
            ready = select.select(watched, [], [], max(end - time.monotonic(), 0))[0]
            if process.fileno() in ready:
                return peer_passed
            if not ready:
                break
            peer_passed = bool(self._peer.receive())
        reason = "the other guest failed" if peer_passed is False else f"hung for {seconds} s"
        _diagnose(f"{reason}; threads are in: {', '.join(process.sleepers())}")
        if not process.abort():
            _diagnose(process.output())
            raise SystemExit("Bail out! The case cannot be killed.")
        return peer_passed

    def _restore(self) -> None:
        """Undo what a case may leave behind, whether it passed or not."""
        if not module.loaded():
            if module.loaded("rds"):
                lab.run("modprobe -r rds")
            module.load()
        if not device.present():
            device.add()
        for name, value in self._sysctls.items():
            if sysctl.get(name) != value:
                sysctl.put(name, value)


def _diagnose(text: str) -> None:
    for line in text.splitlines():
        print(f"# {line}")


def _diagnose_module() -> None:
    if not module.loaded():
        _diagnose("the module is not loaded")
        return
    risen = " ".join(f"{name}={value}" for name, value in info.counters().items() if value)
    _diagnose(textwrap.fill(f"counters: {risen}", 96))
    for c in info.connections():
        state = "up" if c.up else "down"
        _diagnose(
            f"{c.local} > {c.remote} tos {c.tos}: {state}, next tx {c.next_tx}, rx {c.next_rx}"
        )
    if module.loaded("rds_rust"):
        # These say how their last attempts ended.
        entries = lab.read(module.REPORT).split("\n<")
        _diagnose("\n<".join(entry for entry in entries if ": Up\n" not in entry))
