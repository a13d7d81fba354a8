# SPDX-License-Identifier: GPL-2.0
"""Loading and unloading rds_rust, and resetting its connections."""

import os
import socket
import struct

from lib import abi, check, device, lab, require, sockets
from lib.config import Site
from lib.node import Node

REPORT = "/sys/kernel/debug/rds_rust/connections"
TCP_PARAMETER = "/sys/module/rds_rust/parameters/tcp"


def loaded(name: str = "") -> bool:
    return os.path.exists(f"/sys/module/{name or lab.setting('MODULE')}/initstate")


def load() -> None:
    lab.run(f"modprobe {lab.setting('MODULE')}")


def listen_parameter() -> str:
    """It is empty for the C module, and if none is loaded."""
    path = f"/sys/module/{lab.setting('MODULE')}/parameters/listen"
    return lab.read(path) if os.path.exists(path) else ""


def parameters() -> tuple[str, bool]:
    """Those that only a reload can undo."""
    return listen_parameter(), os.path.exists(TCP_PARAMETER) and lab.read(TCP_PARAMETER) == "Y"


def require_reloadable() -> None:
    require.kernel_change("unload the module")
    if require.site() != Site.LAB:
        installed = lab.attempt(f"modinfo -n {lab.setting('MODULE')}").returncode == 0
        require.that(installed, "an installed module, to load it again")


def unload() -> None:
    """Unload, and check that nothing is left on the RDMA device."""
    require_reloadable()
    check.that(lab.runs_rust(), "this is not the C module, which crashes if it has connections")
    lab.run(f"modprobe -r {lab.setting('MODULE')}")
    check.that(not loaded(), "the module is gone")
    # An adapter has other users, such as IPoIB.
    if device.is_software():
        check.equal(device.resources(), device.core_resources(), "RDMA resources after unload")


def restart_both(node: Node) -> None:
    """Forget every connection, so that the counters speak of this case alone."""
    unload()
    node.sync()
    load()
    node.sync()


def reset_request(source: str, destination: str, tos: int = 0) -> bytes:
    return struct.pack("B3x4s4s", tos, socket.inet_aton(source), socket.inet_aton(destination))


def reset(source: str, destination: str = "0.0.0.0", tos: int = 0) -> None:
    """Drop a connection; with no destination, every one from `source`."""
    require.network_change("reset a connection")
    with sockets.unbound() as sock:
        sock.bind((source, 0))
        sock.setsockopt(abi.SOL_RDS, abi.RDS_CONN_RESET, reset_request(source, destination, tos))
