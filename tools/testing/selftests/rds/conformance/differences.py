# SPDX-License-Identifier: GPL-2.0
"""Every deliberate difference from the C module that the conformance suite knows of."""

from errno import (
    EADDRINUSE,
    EADDRNOTAVAIL,
    EAGAIN,
    EINVAL,
    ENOBUFS,
    ENOMEM,
    ENOPROTOOPT,
    ENOTTY,
    EOPNOTSUPP,
    EPERM,
    EPROTOTYPE,
)
from typing import NamedTuple

from lib import lab
from lib.config import native

OK = 0


class Outcome(NamedTuple):
    """What the same call gives on each module: an errno, unless noted."""

    c: int
    rust: int

    def on(self, module: str) -> int:
        return self.rust if module == "rust" else self.c

    @property
    def here(self) -> int:
        return self.rust if lab.runs_rust() else self.c


# Calls that C refuses.
WRITE_AND_SEND_FLAGS = Outcome(c=EOPNOTSUPP, rust=OK)  # write, sendmmsg, MSG_NOSIGNAL, io_uring
QUEUE_IOCTLS = Outcome(c=ENOTTY, rust=OK)  # FIONREAD, SIOCOUTQ
IOCTLS_OF_32_BITS = Outcome(c=ENOTTY, rust=OK)
CANCEL_EVERYTHING = Outcome(c=EINVAL, rust=OK)
GET_MR = Outcome(c=EOPNOTSUPP, rust=OK)
MAP_BEFORE_CONNECTING = Outcome(c=EAGAIN, rust=OK)
CONN_RESET = Outcome(c=EINVAL, rust=OK)
CONN_RESET_UNPRIVILEGED = Outcome(c=EINVAL, rust=EPERM)
BIND_RDMA_IN_NAMESPACE = Outcome(c=EADDRNOTAVAIL, rust=OK)
SELECT_RDMA_IN_NAMESPACE = Outcome(c=EPROTOTYPE, rust=OK)
ZERO_COPY_OVER_RDMA = Outcome(c=EOPNOTSUPP, rust=OK)
PORT_OF_ANOTHER_NAMESPACE = Outcome(c=EADDRINUSE, rust=OK)

# What C allows and rds_rust refuses.
ANY_USER_TURNS_TCP_ON = Outcome(c=OK, rust=ENOPROTOOPT)
EMPTY_MESSAGES_UNSENT = Outcome(c=OK, rust=EAGAIN)
EMPTY_MESSAGES_UNREAD = Outcome(c=OK, rust=ENOBUFS)
LOOPBACK_UNREAD = Outcome(c=OK, rust=ENOBUFS)
PIN_PAST_MEMLOCK = Outcome(c=OK, rust=ENOMEM)

# Yes or no, not an errno.
EXPOSES_WHOLE_PAGES = Outcome(c=True, rust=False)  # of a region that covers a part of them
UPDATE_WAKES_EVERY_SOCKET = Outcome(c=True, rust=False)  # even one that never met ENOBUFS
UNPINS_ONLY_ON_FLUSH = Outcome(c=True, rust=False)  # RDS_FREE_MR with cookie 0
USABLE_JUST_AFTER_FREE = Outcome(c=True, rust=False)  # a region whose offer has yet to complete
ZERO_ADDRESSES_IN_SEND_SNAPSHOTS = Outcome(c=True, rust=False)  # 10003 and 10004

# A number of bytes.
SOCKET_RECORD_TAIL = Outcome(c=0, rust=8)  # Oracle's process and congestion, in 10006 and 10015

# Where C stalls or has no fixed outcome, the case is planned only between two rds_rust nodes.
ATOMICS = native  # C posts masked atomics, which rxe refuses, and the connection blocks.
LINGER = native  # C ignores SO_LINGER, and loses part of a long burst.
PROMPT_SILENT_STATUS = native  # C reports only once later traffic is signaled.
GET_MR_TRANSFERS = native  # C has no such region to transfer to.
RDMA_IN_NAMESPACE = native  # C cannot bind there.
OWN_COUNTERS = native  # Those of C are global.
