# SPDX-License-Identifier: GPL-2.0
"""RoCE connections, made of an rdma_cm id and an rxe queue pair."""

from faults.fabric import rdma_cm
from faults.fabric.rxe import QueuePair
from lib import check

_INIT, _READY_TO_RECEIVE, _READY_TO_SEND = 1, 2, 3


class Endpoint(QueuePair):
    def __init__(self, cm_id: rdma_cm.Id) -> None:
        super().__init__()
        self._id = cm_id
        self._ended = False
        self.enter(_INIT)

    def enter(self, *states: int) -> None:
        for state in states:
            self.modify(state, self._id.qp_attributes(state))

    def send(self, frame: bytes) -> None:
        if not self._ended:
            self.post_send(frame)
            check.wait_until(lambda: self.send_has_completed() or self.has_ended())

    def has_ended(self) -> bool:
        while not self._ended and self._id.has_event():
            self._ended = self._id.next_event()[1] != rdma_cm.ESTABLISHED
        return self._ended

    def close(self) -> None:
        self._id.close()
        super().close()


def connect(
    source: str, host: str, port: int, private_data: bytes, source_port: int = 0
) -> Endpoint | None:
    cm_id = rdma_cm.Id()
    try:
        cm_id.resolve(source, host, port, source_port)
    except OSError:
        cm_id.close()
        raise
    endpoint = Endpoint(cm_id)
    cm_id.connect(endpoint.number, private_data)
    _, answer = cm_id.next_event()
    if answer == rdma_cm.REJECTED:
        endpoint.close()
        return None
    check.equal(answer, rdma_cm.CONNECT_RESPONSE, "rdma_cm event")
    endpoint.enter(_READY_TO_RECEIVE, _READY_TO_SEND)
    cm_id.confirm()
    return endpoint


class Listener:
    def __init__(self, host: str, port: int) -> None:
        self._id = rdma_cm.Id()
        self._id.listen(host, port)

    def accept(self, private_data: bytes) -> Endpoint:
        cm_id = rdma_cm.Id((self._id, self._id.expect(rdma_cm.CONNECT_REQUEST)))
        endpoint = Endpoint(cm_id)
        endpoint.enter(_READY_TO_RECEIVE, _READY_TO_SEND)
        cm_id.accept(endpoint.number, private_data)
        return endpoint

    def close(self) -> None:
        self._id.close()
