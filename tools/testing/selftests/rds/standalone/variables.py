# SPDX-License-Identifier: GPL-2.0
"""The variables that describe a run. Most have the names that the kernel's driver tests use."""

import os
import shlex
from ipaddress import IPv4Address, IPv6Address
from pathlib import Path

from lib.check import Failure


class Variables:
    """From net.config if it sets them, as in the driver tests, and else from the environment."""

    def __init__(self, file: Path) -> None:
        self._values = dict(os.environ)
        for number, line in enumerate(file.read_text().splitlines() if file.exists() else (), 1):
            name, equals, value = line.partition("#")[0].partition("=")
            if not name.strip():
                continue
            try:
                if not equals:
                    raise ValueError("expected NAME=VALUE")
                self._values[name.strip()] = " ".join(shlex.split(value))
            except ValueError as error:
                raise Failure(f"{file}, line {number}: {error}") from None

    def get(self, name: str) -> str:
        return self._values.get(name, "")

    def required(self, name: str) -> str:
        if not self.get(name):
            raise Failure(f"NETIF is set, so {name} must be too")
        return self.get(name)

    def choice(self, name: str, *choices: str) -> str:
        """The first choice is the default."""
        value = self.get(name) or choices[0]
        if value not in choices:
            raise Failure(f"{name} is {value!r}; it can be {', '.join(choices)}")
        return value

    def flag(self, name: str, default: bool = False) -> bool:
        value = self.get(name).lower()
        if value not in ("", "yes", "true", "1", "no", "false", "0"):
            raise Failure(f"{name} is {value!r}; it can be yes or no")
        return value in ("yes", "true", "1") if value else default

    def addresses(self, version: int) -> tuple[str, str]:
        """The local and the remote one, as the kernel spells them. Both are empty if unset."""
        names = f"LOCAL_V{version}", f"REMOTE_V{version}"
        if not any(map(self.get, names)):
            return "", ""
        parse = IPv4Address if version == 4 else IPv6Address
        try:
            return str(parse(self.get(names[0]))), str(parse(self.get(names[1])))
        except ValueError as error:
            raise Failure(f"{' and '.join(names)} must both be addresses: {error}") from None
