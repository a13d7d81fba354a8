# SPDX-License-Identifier: GPL-2.0
"""An rxe queue pair, through <rdma/ib_user_verbs.h> and the rings of <rdma/rdma_user_rxe.h>."""

import ctypes
import glob
import mmap
import os
import select
import struct

from lib import device, lab, sysctl

RECEIVES = 32
_BUFFER = sysctl.NATIVE_FRAME

_GET_CONTEXT = 0
_ALLOC_PD = 3
_REG_MR = 9
_CREATE_COMP_CHANNEL = 17
_CREATE_CQ = 18
_REQ_NOTIFY_CQ = 23
_CREATE_QP = 24
_MODIFY_QP = 26
_POST_SEND = 28

_STATE_ONLY = 1
_ERROR = 6
_LOCAL_WRITE = 1
_RELIABLE = 2
_OPCODE_SEND = 2
# A classic link looks at no other frames until one of these comes.
_SOLICITED = 4
_SEND_WR_SIZE = 56
# A work request ends in a struct rxe_dma_info with one element.
_DMA = "II4xI8xQII"
_SEND = struct.Struct("Q4xII164x" + _DMA)
_RECEIVE = struct.Struct("Q8x" + _DMA)
_COMPLETION = struct.Struct("Qi8xI")
# The two structures that carry a queue pair's attributes, out of rdma_cm and into the device.
_ATTRIBUTES = struct.Struct("10I16sI3BxH5Bx32x20x2H11B5x")
_MODIFY = struct.Struct("16sIH2x8B32x7I2H14B2x")


class _Ring:
    _PRODUCER, _CONSUMER, _ENTRIES = 32, 64, 384

    def __init__(self, file: int, offset: int, size: int) -> None:
        self._memory = mmap.mmap(file, size, offset=offset)
        self._words = memoryview(self._memory).cast("I")
        self._shift, self._mask = self._words[:2].tolist()

    def push(self, entry: bytes) -> None:
        index = self._words[self._PRODUCER]
        start = self._ENTRIES + (index << self._shift)
        self._memory[start : start + len(entry)] = entry
        self._words[self._PRODUCER] = (index + 1) & self._mask

    def pop(self) -> tuple[int, int, int] | None:
        """The slot, status and length of a completion."""
        index = self._words[self._CONSUMER]
        if index == self._words[self._PRODUCER]:
            return None
        entry = _COMPLETION.unpack_from(self._memory, self._ENTRIES + (index << self._shift))
        self._words[self._CONSUMER] = (index + 1) & self._mask
        return entry

    def close(self) -> None:
        self._words.release()
        self._memory.close()


class QueuePair:
    """It keeps its receives posted, and has one SEND out at a time."""

    def __init__(self) -> None:
        nodes = glob.glob("/sys/class/infiniband_verbs/uverbs*")
        (node,) = (path for path in nodes if lab.read(f"{path}/ibdev") == device.name())
        self._file = os.open(f"/dev/infiniband/{os.path.basename(node)}", os.O_RDWR)
        self._events, _ = self._ask(_GET_CONTEXT, b"", "II")
        (self._channel,) = self._ask(_CREATE_COMP_CHANNEL, b"", "I")
        (domain,) = self._ask(_ALLOC_PD, b"", "I")

        self._memory = ctypes.create_string_buffer((RECEIVES + 1) * _BUFFER)
        span = self._address(0), len(self._memory), self._address(0)
        _, self._key, _ = self._ask(_REG_MR, struct.pack("3Q2I", *span, domain, _LOCAL_WRITE), "3I")

        send_cq, self._sent = self._completion_queue(-1)
        self._receive_cq, self._received = self._completion_queue(self._channel)
        queues, sizes = (send_cq, self._receive_cq, 0), (1, RECEIVES, 1, 1, 0)
        request = struct.pack("8x9I2B2x", domain, *queues, *sizes, True, _RELIABLE)
        self._handle, self.number, *rings = self._ask(_CREATE_QP, request, "II24xQI4xQI4x")
        self._receives, self._sends = _Ring(self._file, *rings[:2]), _Ring(self._file, *rings[2:])
        for slot in range(RECEIVES):
            self._post_receive(slot)

    def _tell(self, command: int, body: bytes, reply_size: int = 0) -> None:
        os.write(
            self._file, struct.pack("IHH", command, 2 + len(body) // 4, reply_size // 4) + body
        )

    def _ask(self, command: int, body: bytes, layout: str) -> tuple[int, ...]:
        reply = ctypes.create_string_buffer(struct.calcsize(layout))
        self._tell(command, struct.pack("Q", ctypes.addressof(reply)) + body, len(reply))
        return struct.unpack(layout, reply)

    def _completion_queue(self, channel: int) -> tuple[int, _Ring]:
        request = struct.pack("8xI4xi4x", 2 * RECEIVES, channel)
        handle, offset, size = self._ask(_CREATE_CQ, request, "I4xQI4x")
        return handle, _Ring(self._file, offset, size)

    def modify(self, state: int, attributes: bytes) -> None:
        fields = _ATTRIBUTES.unpack(attributes)
        mask, _, _, mtu, migration, *keys_and_numbers = fields[:10]
        gid, flow, gid_index, hops, traffic_class, lid, *route = fields[10:21]
        pkeys, (_, _, *limits) = fields[21:23], fields[23:]
        destination = gid, flow, lid, gid_index, hops, traffic_class, *route
        rest = *keys_and_numbers, *pkeys, state, 0, mtu, migration, 0, *limits
        self._tell(_MODIFY_QP, _MODIFY.pack(*destination, self._handle, mask, *rest))

    def fail(self) -> None:
        self.modify(_ERROR, struct.pack("I", _STATE_ONLY).ljust(_ATTRIBUTES.size, b"\0"))

    def _address(self, slot: int) -> int:
        return ctypes.addressof(self._memory) + slot * _BUFFER

    def _dma(self, slot: int, length: int) -> tuple[int, ...]:
        return length, length, 1, self._address(slot), length, self._key

    def _post_receive(self, slot: int) -> None:
        self._receives.push(_RECEIVE.pack(slot, *self._dma(slot, _BUFFER)))

    def post_send(self, frame: bytes) -> None:
        ctypes.memmove(self._address(RECEIVES), frame, len(frame))
        self._sends.push(
            _SEND.pack(RECEIVES, _OPCODE_SEND, _SOLICITED, *self._dma(RECEIVES, len(frame)))
        )
        # A post of no requests is the doorbell.
        self._ask(_POST_SEND, struct.pack("4I", self._handle, 0, 0, _SEND_WR_SIZE), "I")

    def send_has_completed(self) -> bool:
        return self._sent.pop() is not None

    def try_receive(self) -> bytes | None:
        slot, status, length = self._received.pop() or (0, -1, 0)
        if status:
            return None
        frame = ctypes.string_at(self._address(slot), length)
        self._post_receive(slot)
        return frame

    def watch_for_solicited(self) -> None:
        self._tell(_REQ_NOTIFY_CQ, struct.pack("II", self._receive_cq, True))

    def was_solicited(self) -> bool:
        return bool(select.select([self._channel], [], [], 0)[0])

    def close(self) -> None:
        for ring in (self._sends, self._receives, self._sent, self._received):
            ring.close()
        for file in (self._channel, self._events, self._file):
            os.close(file)
