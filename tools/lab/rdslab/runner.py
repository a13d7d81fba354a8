# SPDX-License-Identifier: GPL-2.0
"""Running a job: boot the guests, keep them in step, and judge the result."""

import secrets
import select
import socket
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress

from . import cache, kernel, kvm, qemu, stage
from .guest import Guest, OutputSink
from .job import Job

_SETUP_SECONDS = 300
_FINISH_SECONDS = 180
_POST_MORTEM_SECONDS = 15


class _AbortError(Exception):
    """The run cannot go on."""


def print_prefixed(guest: int, line: str) -> None:
    print(f"[{guest}] {line}", flush=True)


def run(job: Job, sink: OutputSink = print_prefixed) -> list[str]:
    """Run the job and return what went wrong, which is nothing if it passed."""
    end_marker = f"lab-end-{secrets.token_hex(8)}"
    with ExitStack() as stack:
        machines = {}
        for choice in dict.fromkeys(map(job.kernel_of, job.guests)):
            test_kernel = kernel.ensure(*choice)
            files = stack.enter_context(cache.scratch())
            stage.populate(files, job, test_kernel, end_marker)
            accelerator = "icount" if job.solo else kvm.accelerator(test_kernel)
            accelerator = "tcg" if job.sampled and accelerator == "kvm" else accelerator
            strict = bool(job.adapters)
            machines[choice] = qemu.Machine(
                test_kernel, files, job.share, accelerator, job.cpus, strict, job.sampled
            )
        guests = [Guest(number, sink, end_marker) for number in job.guests]
        links = [] if job.solo else [socket.socketpair() for _ in range(job.links)]
        for guest in guests:
            ends = [link[guest.number - 1] for link in links]
            machine = machines[job.kernel_of(guest.number)]
            stack.enter_context(guest.running(machine, ends, job.page_pool))
        problems = _supervise(guests, job.timeout)
    for guest in guests:
        if guest.status:
            problems.append(f"the command exited with {guest.status} in guest {guest.number}")
        if report := guest.log.first_report:
            problems.append(f"the kernel of guest {guest.number} logged: {report}")
    return problems


def _supervise(guests: list[Guest], timeout: float) -> list[str]:
    try:
        _wait(guests, lambda guest: guest.stage == "configured", _SETUP_SECONDS, "booting")
        _tell(guests, "ping")
        _wait(guests, lambda guest: guest.stage == "ready", _SETUP_SECONDS, "reaching the peer")
        _tell(guests, "run")
        _wait(guests, lambda guest: guest.status is not None, timeout, "running the command")
        _tell(guests, "finish")
        _wait(guests, lambda guest: guest.finished, _FINISH_SECONDS, "finishing")
    except _AbortError as abort:
        for guest in guests:
            guest.output.flush()
        return [str(abort)]
    return []


def _tell(guests: list[Guest], order: str) -> None:
    for guest in guests:
        guest.tell(order)


def _wait(guests: list[Guest], done: Callable[[Guest], bool], seconds: float, doing: str) -> None:
    if late := _relay(guests, done, seconds, doing):
        for guest in guests:
            guest.show_kernel_log()
        _tell(guests, "dump")
        with suppress(_AbortError):
            _relay(guests, lambda guest: guest.finished, _POST_MORTEM_SECONDS, doing)
        names = " and ".join(f"guest {guest.number}" for guest in late)
        raise _AbortError(f"timed out after {seconds:g} s with {names} still {doing}")


def _relay(
    guests: list[Guest], done: Callable[[Guest], bool], seconds: float, doing: str
) -> list[Guest]:
    """Pass on what the guests print until all are done. Return those that ran out of time."""
    deadline = time.monotonic() + seconds
    while pending := [guest for guest in guests if not done(guest)]:
        for guest in guests:
            if guest.died or (guest.stage == "failed" and guest.finished):
                guest.show_kernel_log()
                verb = "died" if guest.died else "failed"
                raise _AbortError(f"guest {guest.number} {verb} while {doing}")
        remaining = deadline - time.monotonic()
        if remaining <= 0:
            break
        channels = [channel for guest in guests for channel in guest.channels if not channel.closed]
        for channel in select.select(channels, [], [], remaining)[0]:
            channel.read()
    return pending
