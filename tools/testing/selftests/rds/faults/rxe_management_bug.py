# SPDX-License-Identifier: GPL-2.0
"""Shows, without rds_rust, that one datagram with no route ends rxe's connection management.

No suite runs this. From the directory of run_all:

    ../../../lab/run -- python3 -B -m faults.rxe_management_bug
"""

import time

from faults.fabric import rdma_cm
from lib import device, lab, module

PORT = 5000
ANY_QUEUE_PAIR = 100


def main() -> None:
    module.unload()
    if not lab.is_first():
        return
    request = rdma_cm.Id()
    request.resolve(lab.setting("SELF"), lab.setting("PEER"), PORT)
    print(f"management has failed before: {device.management_has_failed()}")
    lab.run(f"ip link set {lab.setting('NETDEV')} down")
    request.connect(ANY_QUEUE_PAIR, b"")
    time.sleep(1)
    lab.run(f"ip link set {lab.setting('NETDEV')} up")
    time.sleep(5)
    print(f"and five seconds after the link's return: {device.management_has_failed()}")


if __name__ == "__main__":
    main()
