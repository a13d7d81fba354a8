# SPDX-License-Identifier: GPL-2.0
"""The node's RDMA device."""

import os

from lib import adapter, addresses, lab, require

SYSFS = "/sys/class/infiniband"


def name() -> str:
    return lab.setting("RDMA_DEV")


def present() -> bool:
    return os.path.exists(f"{SYSFS}/{name()}")


def is_software() -> bool:
    return lab.setting("PROVIDER") in ("rxe", "siw")


def has_atomics() -> bool:
    if is_software():
        return lab.setting("PROVIDER") == "rxe" and adapter.at_boot() not in adapter.WITHOUT_ATOMICS
    return "ATOMIC_NONE" not in lab.output(f"ibv_devinfo -v -d {name()}")


def require_removable() -> None:
    require.that(is_software(), "rxe or siw, to remove the device")
    require.network_change("remove the device")


def remove(device: str = "") -> None:
    require_removable()
    lab.run(f"rdma link delete {device or name()}")


def create() -> None:
    lab.run(f"rdma link add {name()} type {lab.setting('PROVIDER')} netdev {lab.setting('NETDEV')}")


def add() -> None:
    """Create it, and wait until RDS can bind to its address."""
    create()
    addresses.wait_until_usable(lab.setting("SELF"))


def queue_pairs(device: str = "") -> str:
    return lab.output(f"rdma resource show qp link {device or name()}")


def ids(device: str = "") -> str:
    """The connection manager's, with their addresses."""
    return lab.output(f"rdma resource show cm_id link {device or name()}")


def management_has_failed(device: str = "") -> bool:
    """A fault of rxe, after which nothing connects until the device is added again."""
    return "type GSI state ERR" in queue_pairs(device)


def rxe_counter(counter: str, device: str = "") -> int:
    return int(lab.read(f"{SYSFS}/{device or name()}/ports/1/hw_counters/{counter}"))


def resources() -> dict[str, int]:
    """How many protection domains, queues, ids and regions exist on the device."""
    words = lab.output(f"rdma resource show {name()}").rpartition(":")[2].split()
    counts = zip(words[::2], map(int, words[1::2]), strict=True)
    return {kind: count for kind, count in counts if count}


def links() -> int:
    """Counted by their completion queues, since siw's queue pairs can go uncounted."""
    return resources().get("cq", 0) - core_resources().get("cq", 0)


def core_resources() -> dict[str, int]:
    """What the RDMA core holds by itself: on RoCE, the queue pair for management datagrams."""
    return {"pd": 1, "cq": 1, "qp": 1} if lab.setting("PROVIDER") == "rxe" else {}
