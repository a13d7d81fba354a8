# SPDX-License-Identifier: GPL-2.0
"""Who executes a row's instructions, from the stacks that workloads/sampler.c records."""

import bisect
import struct
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

# A prime keeps out of step with the instructions of a message.
PERIOD = 997
DEPTH = 32

RDS, FOR_RDS, PROVIDER, KERNEL, USER = OWNERS = (
    "RDS",
    "Kernel, for RDS",
    "Provider",
    "Rest of the kernel",
    "User space",
)

_RECORD = struct.Struct(f"{DEPTH}Q")
_PROVIDERS = ("rdma_rxe", "siw", "lab_adapter")
# A softirq borrows the stack of whoever it interrupts.
_SOFTIRQ = "handle_softirqs"
# So much at either end of a run is its start or its finish.
_MARGIN = 0.2


@dataclass(frozen=True)
class Symbol:
    name: str
    module: str = ""


class Symbols:
    """The functions of a guest's /proc/kallsyms."""

    def __init__(self, kallsyms: str) -> None:
        rows = sorted(line.split() for line in kallsyms.splitlines())
        rows = [row for row in rows if row[1] in "tTwW" and not row[2].startswith("__pfx_")]
        self._starts = [int(row[0], 16) for row in rows]
        self._symbols = [Symbol(row[2], "".join(row[3:]).strip("[]")) for row in rows]

    def at(self, address: int) -> Symbol | None:
        index = bisect.bisect(self._starts, address)
        # The last function's end is not known. Data lies far from any.
        if index == 0 or address - self._starts[index - 1] > 1 << 16:
            return None
        return self._symbols[index - 1]


def owner_of(stack: Iterable[Symbol]) -> str:
    """The innermost module decides, so the provider is charged for its checksums and copies."""
    for depth, symbol in enumerate(stack):
        if symbol.module in _PROVIDERS:
            return PROVIDER
        if symbol.module.startswith("rds"):
            return FOR_RDS if depth else RDS
        if symbol.name == _SOFTIRQ:
            break
    return KERNEL


def executed(records: bytes) -> int:
    return len(records) // _RECORD.size * PERIOD


def steady_stacks(records: bytes) -> Counter[tuple[int, ...]]:
    stacks = list(_RECORD.iter_unpack(records))
    margin = int(len(stacks) * _MARGIN)
    return Counter(stacks[margin : len(stacks) - margin])


def split(records: bytes, symbols: Symbols, total: float) -> dict[tuple[str, str], float]:
    """Shares `total` out among pairs of an owner and a function."""
    stacks = steady_stacks(records)
    each = total / stacks.total()
    shares: dict[tuple[str, str], float] = {}
    for addresses, count in stacks.items():
        key = USER, ""
        if innermost := symbols.at(addresses[0]):
            key = owner_of(filter(None, map(symbols.at, addresses))), innermost.name
        shares[key] = shares.get(key, 0) + count * each
    return shares


def table(
    shares: dict[tuple[str, str], float], top: int, demangle: Callable[[list[str]], list[str]]
) -> str:
    sums = {owner: sum(n for (its, _), n in shares.items() if its == owner) for owner in OWNERS}
    total = sum(sums.values())
    lines = [f"{total:12,.0f}  All", f"{total - sums[PROVIDER]:12,.0f}  Without the provider"]
    for owner in OWNERS:
        lines += ["", f"{sums[owner]:12,.0f}  {owner}"]
        own = [(count, name) for (its, name), count in shares.items() if its == owner and name]
        most = sorted(own, reverse=True)[:top]
        for (count, _), name in zip(most, demangle([name for _, name in most]), strict=True):
            lines.append(f"{count:12,.0f}      {name}")
    return "\n".join(lines)
