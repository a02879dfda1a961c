"""Messages between the pipeline and a reader process.

A reader's messages travel in *parcels*, as each arrival wakes the pipeline. Their arrays lie in shared memory, so that
the pipeline copies each frame only once, into its batch.
"""

import mmap
import os
import pickle
import socket
import struct
import tempfile
from collections.abc import Iterator
from typing import Any

_LENGTH = struct.Struct("<Q")
_SLOTS = 3  # How many parcels a reader may be ahead by.
_SLOT_BYTES = 32 << 20  # Only the pages that are used take memory.
_FULL_PARCEL_BYTES = 3 << 20
_SMALLEST_SHARED_BYTES = 4096
_ALIGNMENT_BYTES = 64

Packed = tuple[bytes, list[tuple[int, int]]]
"""A pickle, and where its buffers start and stop in the shared memory."""


def send(channel: socket.socket, message: Any) -> None:
    body = pickle.dumps(message, protocol=5)
    channel.sendall(_LENGTH.pack(len(body)) + body)


def receive(channel: socket.socket) -> Any:
    """The next message. Raises ``EOFError`` when the other side has gone."""
    (length,) = _LENGTH.unpack(_read(channel, _LENGTH.size))
    return pickle.loads(_read(channel, length))


def new_shared_memory() -> int:
    """The descriptor of a file with no name, which vanishes with the last process that holds it."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("reelcache-rows")
    else:
        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, _SLOTS * _SLOT_BYTES)
    return descriptor


class Outbox:
    """The reader's end. The pipeline sends a byte on ``receipts`` for each parcel that it has finished with."""

    def __init__(self, channel: socket.socket, receipts: socket.socket, shared_memory: int) -> None:
        self._channel, self._receipts, self._memory = channel, receipts, mmap.mmap(shared_memory, 0)
        self._parcel: list[Packed] = []
        self._parcels_sent = self._bytes_used = 0

    def add(self, message: Any) -> None:
        slot_start, places = self._parcels_sent % _SLOTS * _SLOT_BYTES, []

        def stays_in_pickle(buffer: pickle.PickleBuffer) -> bool:
            content, start = buffer.raw(), slot_start + self._bytes_used
            fits = _SMALLEST_SHARED_BYTES <= content.nbytes <= _SLOT_BYTES - self._bytes_used
            if fits:
                self._memory[start : start + content.nbytes] = content
                places.append((start, start + content.nbytes))
            self._bytes_used += content.nbytes + -content.nbytes % _ALIGNMENT_BYTES
            return not fits

        self._parcel.append((pickle.dumps(message, protocol=5, buffer_callback=stays_in_pickle), places))
        if self._bytes_used >= _FULL_PARCEL_BYTES:
            self.flush()

    def flush(self) -> None:
        """Send the parcel, and wait until the next one's slot is free. An empty parcel is a sign of life."""
        send(self._channel, self._parcel)
        self._parcel, self._bytes_used = [], 0
        self._parcels_sent += 1
        if self._parcels_sent >= _SLOTS:
            _read(self._receipts, 1)


def unpacked(parcel: list[Packed], memory: memoryview) -> Iterator[Any]:
    """The parcel's messages. Their arrays are valid only until its receipt is sent."""
    for body, places in parcel:
        yield pickle.loads(body, buffers=[memory[start:stop] for start, stop in places])


def _read(channel: socket.socket, size: int) -> bytearray:
    content = bytearray(size)
    view = memoryview(content)
    while view.nbytes:
        count = channel.recv_into(view, 0, socket.MSG_WAITALL)
        if not count:
            raise EOFError
        view = view[count:]
    return content
