# SPDX-License-Identifier: GPL-2.0
"""The Debian root that holds the toolchains and QEMU, and that the guests boot from."""

import os
import re
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import cache, host, process, target
from .console import step

SUITE = target.STABLE

# The root is read-only once it is built, so these must exist beforehand.
_MOUNT_POINTS = ("kernel", "lab", "linux", "out", "src", "usr/lib/modules")
# For mount and pivot_root, which every root of the stable suite has.
_NO_LONGER_ESSENTIAL = {target.UNSTABLE: ("mount", "util-linux-extra")}
_ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin", "HOME": "/tmp", "LANG": "C.UTF-8"}
# By way of a tar, so that the files belong to the user and not to subordinate ids.
_UNPACK_AS_USER = 'TMPDIR=/var/tmp "$@" | tar -x --same-permissions --exclude="./dev/*" -C "$0"'
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "no_proxy", "HTTPS_PROXY", "NO_PROXY")


@dataclass(frozen=True)
class Mount:
    """A host path, and where it appears inside the root."""

    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Root:
    path: Path

    def versions(self, *packages: str) -> list[str]:
        status = (self.path / "var/lib/dpkg/status").read_text()
        installed = dict(re.findall(r"^Package: (\S+)\n(?:.+\n)*?Version: (\S+)", status, re.M))
        return [installed[package] for package in packages]

    def command(
        self,
        argv: Sequence[str],
        mounts: Sequence[Mount] = (),
        *,
        cwd: str = "/",
        env: Mapping[str, str] | None = None,
        network: bool = False,
    ) -> list[str]:
        """The host command that runs `argv` inside the root."""
        variables = {**_ENVIRONMENT, **(env or {})}
        if network:
            mounts = [*mounts, *_network_files()]
            variables |= {name: os.environ[name] for name in _PROXY_VARIABLES if name in os.environ}
        enter = [str(cache.LAB / "enter-root"), str(self.path)]
        for mount in mounts:
            enter += ["rw" if mount.writable else "ro", str(mount.source), mount.target]
        enter += ["--", "/usr/bin/env", "--ignore-environment", f"--chdir={cwd}"]
        enter += [f"{name}={value}" for name, value in variables.items()]
        return process.contained([*enter, *argv])


def ensure(suite: str = SUITE, packages: Sequence[str] = ()) -> Root:
    """Without `packages`, it has those of the file of that name."""
    host.check()
    packages = packages or [*_packages(), *_NO_LONGER_ESSENTIAL.get(suite, ())]
    name = f"{suite}-{cache.key(*packages, *_MOUNT_POINTS)}"
    entry = cache.Entry(cache.directory("roots") / name)
    entry.ensure(lambda: bootstrap(entry, packages, suite=suite))
    return Root(entry.path)


def _packages() -> list[str]:
    lines = (cache.LAB / "packages").read_text().splitlines()
    return sorted(name for line in lines for name in line.partition("#")[0].split())


def bootstrap(
    entry: cache.Entry, packages: Sequence[str], options: Sequence[str] = (), suite: str = SUITE
) -> None:
    host.ensure_bootstrap_tools()
    with step(f"installing Debian {suite} in {entry.path}", "about 2 min"):
        cache.remove_tree(entry.path)
        mmdebstrap = ["mmdebstrap", "--variant=apt", f"--include={','.join(packages)}", *options]
        # The index of unstable expires after a week, and mmdebstrap ignores the host's settings.
        if suite == target.UNSTABLE and host.accepts_expired_indexes():
            mmdebstrap.append('--aptopt=Acquire::Check-Valid-Until "false"')
        mirror = [named] if (named := os.environ.get("RDS_LAB_MIRROR")) else []
        if os.geteuid() == 0:
            command = process.contained([*mmdebstrap, suite, str(entry.path), *mirror])
        else:
            entry.path.mkdir()
            command = ["bash", "-o", "pipefail", "-c", _UNPACK_AS_USER, str(entry.path)]
            command += [*mmdebstrap, "--mode=unshare", "--format=tar", suite, "-", *mirror]
        process.run_logged(command, entry.log)
        for mount_point in _MOUNT_POINTS:
            (entry.path / mount_point).mkdir(exist_ok=True)
        # mmdebstrap copies the host's resolver, which means nothing to a guest.
        (entry.path / "etc/resolv.conf").unlink(missing_ok=True)
        (entry.path / "etc/resolv.conf").touch()
        (entry.path / "etc/hosts").write_text("127.0.0.1 localhost\n::1 localhost\n")


def _network_files() -> list[Mount]:
    """The host's resolver and trusted certificates."""
    bundle = "/etc/ssl/certs/ca-certificates.crt"
    mounts = [
        Mount(Path("/etc/resolv.conf"), "/etc/resolv.conf"),
        Mount(Path("/etc/hosts"), "/etc/hosts"),
        Mount(Path(ssl.get_default_verify_paths().cafile or bundle), bundle),
    ]
    return [mount for mount in mounts if mount.source.exists()]
