# SPDX-License-Identifier: GPL-2.0
"""The two roots of an arm64 guest: the host's tools for it, and its own programs."""

import shutil

from . import cache, process, root
from .root import Mount, Root

# Apart from the usual root, since Debian's cross compilers conflict with gcc-multilib.
_TOOLS = (
    *("bindgen", "cargo", "clang", "gcc", "gcc-aarch64-linux-gnu", "libc6-dev", "libclang-dev"),
    *("libc6-dev-arm64-cross", "llvm", "rust-clippy", "rust-src", "rustc", "rustfmt"),
    *("bc", "bison", "ca-certificates", "cpio", "flex", "kmod", "libelf-dev", "libssl-dev"),
    *("make", "patch", "perl", "python3", "xz-utils", "qemu-system-arm"),
)
_PROGRAMS = (
    *("base-files", "base-passwd", "bash", "busybox-static", "coreutils", "dash", "diffutils"),
    *("findutils", "grep", "kmod", "libc-bin", "mount", "netbase", "perl-base", "sed", "tar"),
    *("ethtool", "ibverbs-providers", "ibverbs-utils", "iproute2", "iputils-ping", "procps"),
    *("python3", "qperf", "rdmacm-utils", "strace", "util-linux"),
)


def tools(suite: str) -> Root:
    return root.ensure(suite, _TOOLS)


def guest_root(suite: str) -> Root:
    """Only unpacked: the packages' scripts would need an emulator in the host's kernel."""
    host_tools = tools(suite)
    entry = cache.Entry(cache.directory("roots") / f"{suite}-arm64-{cache.key(*_PROGRAMS)}")

    def build() -> None:
        options = ["--variant=extract", "--architectures=arm64"]
        root.bootstrap(entry, _PROGRAMS, options, suite)
        _configure(entry, host_tools)

    entry.ensure(build)
    return Root(entry.path)


def _configure(entry: cache.Entry, host_tools: Root) -> None:
    """The part of those scripts' work that a guest needs."""
    (entry.path / "mnt").mkdir(exist_ok=True)
    for name in ("passwd", "group"):
        shutil.copy(entry.path / f"usr/share/base-passwd/{name}.master", entry.path / "etc" / name)
    # Bytecode is the same on every architecture, and a guest cannot write its own.
    compile_library = ["sh", "-c", "python3 -m compileall -q -s /out -p / /out/usr/lib/python3.*"]
    command = host_tools.command(compile_library, [Mount(entry.path, "/out", writable=True)])
    process.run_logged(command, entry.log)
