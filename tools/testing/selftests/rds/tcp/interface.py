# SPDX-License-Identifier: GPL-2.0
"""What a process sees of TCP: options, sysctls, snapshots and namespaces."""

from errno import EINVAL, EOPNOTSUPP

from conformance import zero_copy
from lib import abi, addresses, check, cmsg, info, lab, memory, rdma, sockets, sysctl, traffic
from lib.abi import KIB, MIB
from lib.case import case
from lib.config import native, tcp
from lib.node import Link, Node
from tcp.lanes import await_lanes
from tcp.neighbour import neighbour

BUFFERS = ("tcp/rds_tcp_sndbuf", "tcp/rds_tcp_rcvbuf")


@case(tcp, local=True)
def has_no_type_of_service_and_no_rdma(node: Node) -> None:
    link = Link(node.bind(), (node.peer_host, 9))
    sockets.set_tos(link.sock, 5)
    check.equal(sockets.get_tos(link.sock), 0, "TOS")
    buffer = rdma.Buffer(abi.PAGE)
    with check.fails(EOPNOTSUPP, "a transfer"):
        rdma.Transfer(1, [buffer.span()], abi.RDMA_WRITE).send(link)
    with check.fails(EOPNOTSUPP, "an atomic"):
        cmsg.send(link, [cmsg.words(abi.CMSG_ATOMIC_FADD, 1, buffer.span()[0], *[0] * 7)])
    with check.fails(EOPNOTSUPP, "an offer"):
        cmsg.send(link, [rdma.map_request(buffer.span(), 0, 0)])
    with check.fails(EOPNOTSUPP, "RDS_GET_MR"):
        link.sock.setsockopt(abi.SOL_RDS, abi.RDS_GET_MR, rdma.map_request(buffer.span(), 0, 0)[2])
    with check.fails(EINVAL, "a cookie"):
        cmsg.send(link, [cmsg.words(abi.CMSG_RDMA_DEST, 1)])
    for cookie in (0, 1):
        with check.fails(EINVAL, f"RDS_FREE_MR of {cookie}"):
            rdma.free_mr(link.sock, cookie, 0)


@case(tcp, local=True, debug=True)
def own_addresses_talk_through_memory(node: Node) -> None:
    near, far = node.local_links(node.host, addresses.fresh())
    traffic.send(near, [0, 100, 70000])
    traffic.receive(far, [0, 100, 70000])
    check.equal([c.transport for c in info.connections_between(*near.hosts)], ["loopback"])
    check.equal(info.streams(near.peer[0]), [], "streams")


@case(tcp, debug=True)
def streams_are_listed_for_both_families(node: Node) -> None:
    for host, mapped in ((addresses.fresh(), "::ffff:"), (addresses.fresh6(), "")):
        link = traffic.establish(node, node.link(host))
        lanes = 1 if native(node.config) else 8
        await_lanes(link.peer[0], lanes)
        ends = sorted([stream.local, stream.remote] for stream in info.streams(link.peer[0]))
        theirs = sorted([tuple(own), tuple(other)] for other, own in node.swap(ends))
        check.equal(ends, theirs, "both ends of each stream")
        check.that(
            all(abi.TCP_PORT in (own[1], other[1]) for own, other in ends), "the port is RDS's"
        )
        check.equal(len(info.streams(mapped + link.peer[0])), lanes, "streams in the IPv6 form")
        node.sync()


@case(native, tcp, local=True, debug=True)
def each_namespace_has_its_buffer_sizes(node: Node) -> None:
    with neighbour() as peer:
        before = [sysctl.get(name) for name in BUFFERS]
        with peer.namespace:
            check.equal([sysctl.get(name) for name in BUFFERS], [0, 0], "defaults")
            far = [node.bind(host) for host in (peer.host, peer.host6)]
        near = [node.bind(host) for host in (peer.near, peer.near6)]
        pairs = [
            (Link(a, b.getsockname()), Link(b, a.getsockname()))
            for a, b in zip(near, far, strict=True)
        ]
        for sizes in ((), (20000, 30000)):
            counters = info.Counters()
            with peer.namespace:
                far_counters = info.Counters()
                for name, size in zip(BUFFERS, sizes, strict=False):
                    for bad in (0, 100, -1, "x"):
                        with check.fails(EINVAL, bad):
                            sysctl.put(name, bad)
                    sysctl.put(name, size)
            for there, back in pairs:
                traffic.send(there, [5, 200 * KIB])
                traffic.receive(back, [5, 200 * KIB])
                traffic.send(back, [200 * KIB])
                traffic.receive(there, [200 * KIB])
        check.that(counters["conn_reset"] >= 2, "a write has reset this end of both links")
        check.equal([sysctl.get(name) for name in BUFFERS], before, "the other namespace's")
        with peer.namespace:
            check.that(far_counters["conn_reset"] >= 2, "it has reset the other end of both")
            check.wait_until(lambda: lab.output("ss -Htnom").count("timer:(keepalive,") == 2)
            listed = lab.output("ss -Htnm")
        check.equal((listed.count(",tb20000,"), listed.count(",rb30000,")), (2, 2), listed)


@case(native, tcp, local=True)
def zero_copy_to_a_namespace_of_this_node_leaves_it_no_pages(node: Node) -> None:
    """Over veth the receiver is handed the sender's very pages, and must not keep them."""
    with neighbour() as peer:
        with peer.namespace:
            far = node.bind(peer.host)
        link = zero_copy.enabled(Link(node.bind(peer.near), far.getsockname()))
        buffer = bytearray(traffic.payload(1, 256 * KIB))
        zero_copy.send(link, 1, buffer)
        zero_copy.completions(link.sock, 1)
        buffer[:] = bytes(len(buffer))
        check.same_bytes(far.recv(MIB), traffic.payload(1, len(buffer)), "message")


@case(native, tcp, seconds=90)
def idle_connection_holds_64_kib_at_most(node: Node) -> None:
    """The figure includes TCP's own socket."""
    count = 24
    links = [node.fresh_link() for _ in range(count)]
    # The network's own rings and caches grow with the first bulk.
    traffic.both_ways(node, node.link(), [MIB] * 8)
    before = memory.kernel_bytes()
    for link in links:
        traffic.both_ways(node, link, [100, 300 * KIB, 5000, 100])
    memory.wait_until_below(before + count * 64 * KIB)
    check.that(
        all(c.up for link in links for c in info.connections_between(*link.hosts)), "all are up"
    )
