# SPDX-License-Identifier: GPL-2.0
"""The debug kernel's fault injection, confined to rds_rust."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

from lib import check, lab, sockets
from lib.config import Config, in_lab

DEBUGFS = "/sys/kernel/debug"
_PREFIX = "rds_rust_"
# From the allocator up to its caller in the module, and not much further.
_STACK_DEPTH = 10


def available(config: Config) -> bool:
    """Needs the lab's debug kernel."""
    return config.debug and in_lab(config)


class Budget:
    """The failures that have yet to happen."""

    def __init__(self, directory: str) -> None:
        self._path = f"{directory}/times"

    def renew(self, times: int) -> None:
        lab.write(self._path, times)

    def is_spent(self) -> bool:
        return lab.read(self._path) == "0"

    def wait_until_spent(self) -> None:
        check.wait_until(self.is_spent)


@contextmanager
def failing_allocations(
    allocator: str, times: int, percent: int = 100, interval: int = 1
) -> Iterator[Budget]:
    ours = _text("rds_rust")
    # siw's own error paths leak and can free the peer's listener; see kernel-faults.rst.
    spared = _text("siw") if lab.setting("PROVIDER") == "siw" else range(0)
    settings = {
        "require-start": hex(ours.start),
        "require-end": hex(ours.stop),
        "reject-start": hex(spared.start),
        "reject-end": hex(spared.stop),
        "stacktrace-depth": _STACK_DEPTH,
        "ignore-gfp-wait": "N",
        "interval": interval,
    }
    if allocator == "fail_page_alloc":
        settings |= {"min-order": 0, "ignore-gfp-highmem": "N"}
    with _armed(f"{DEBUGFS}/{allocator}", times, percent, settings) as budget:
        yield budget


@contextmanager
def failing_nth_allocation(nth: int) -> Iterator[Budget]:
    """Counts the slab allocations of every task, which a task's own fail-nth does not."""
    with failing_allocations("failslab", times=1, interval=nth) as budget:
        # The kernel's count cannot be reset, but a failure leaves it at a multiple of the interval.
        while not budget.is_spent():
            with suppress(OSError):
                sockets.unbound().close()
        budget.renew(1)
        yield budget


def verbs() -> list[str]:
    """The transport's wrappers that can be made to fail, without their prefix."""
    names = (line.split()[0] for line in lab.read(f"{DEBUGFS}/error_injection/list").splitlines())
    own = (name.removeprefix(_PREFIX) for name in names if name.startswith(_PREFIX))
    return sorted(name for name in own if name.startswith("tcp_") == lab.over_tcp())


@contextmanager
def failing_verb(verb: str, errno: int, times: int = 1) -> Iterator[Budget]:
    directory = f"{DEBUGFS}/fail_function"
    lab.write(f"{directory}/inject", _PREFIX + verb)
    try:
        lab.write(f"{directory}/{_PREFIX}{verb}/retval", hex(-errno % 2**64))
        with _armed(directory, times, 100, {}) as budget:
            yield budget
    finally:
        lab.write(f"{directory}/inject", "")


@contextmanager
def _armed(
    directory: str, times: int, percent: int, settings: dict[str, object]
) -> Iterator[Budget]:
    # A stack dump for each failure would take the serial console longer than the case.
    for name, value in {**settings, "verbose": 0, "times": times, "probability": percent}.items():
        lab.write(f"{directory}/{name}", value)
    try:
        yield Budget(directory)
    finally:
        lab.write(f"{directory}/probability", 0)


def _text(module: str) -> range:
    start = int(lab.read(f"/sys/module/{module}/sections/.text"), 16)
    return range(start, start + _text_size(module))


@cache
def _text_size(module: str) -> int:
    """sysfs says where a section starts, but only the ELF file says how long it is."""
    with open(lab.output(f"modinfo -n {module}").strip(), "rb") as file:
        image = file.read()
    table, size, count, strings = struct.unpack_from("<40xQ10xHHH", image)
    sections = [struct.unpack_from("<I20xQQ", image, table + n * size) for n in range(count)]
    names = sections[strings][1]
    (length,) = (n for name, _, n in sections if image.startswith(b".text\0", names + name))
    return int(length)
