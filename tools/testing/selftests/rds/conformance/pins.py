# SPDX-License-Identifier: GPL-2.0
"""The check that ends every RDMA case."""

import functools

from conformance import differences
from lib import check, memory, rdma
from lib.case import Body
from lib.config import two_kernels
from lib.node import Node


def wait_until_unpinned(node: Node, level: int) -> None:
    def unpinned() -> bool:
        if differences.UNPINS_ONLY_ON_FLUSH.here:
            with node.bind() as sock:
                rdma.free_mr(sock, 0)
        return memory.pinned_pages() <= level

    check.wait_until(unpinned)
    check.equal(memory.pinned_pages(), level, "pinned pages")


def balanced(body: Body) -> Body:
    """Once the case's sockets are closed, each page that it pinned has been released once."""

    @functools.wraps(body)
    def checked(node: Node) -> None:
        before = memory.pinned_pages()
        if not (node.alone or two_kernels(node.config)):
            # The other half's pins count here too.
            node.sync()
        body(node)
        node.finish()
        wait_until_unpinned(node, before)

    return checked
