# SPDX-License-Identifier: GPL-2.0
"""Which of Debian's systems a guest is: the suite, the kernel's series and the architecture."""

from dataclasses import dataclass

STABLE = "trixie"
UNSTABLE = "unstable"
SUITES = (STABLE, UNSTABLE)
NATIVE = "amd64"
# The flavours of Debian's kernel. The last has pages of 16 KiB.
ARCHES = (NATIVE, "arm64", "arm64-16k")


@dataclass(frozen=True)
class Target:
    suite: str = STABLE
    # A series such as "7.2". None is the suite's default.
    linux: str | None = None
    arch: str = NATIVE

    @property
    def foreign(self) -> bool:
        """Whether the host cannot run the guest's programs."""
        return self.arch != NATIVE


DEFAULT = Target()
