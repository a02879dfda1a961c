"""Messages between the pipeline and a reader process. Array bytes travel beside the pickle, with no extra copy."""

import pickle
import socket
import struct
from collections.abc import Callable
from typing import Any

import numpy as np

Allocate = Callable[[int], np.ndarray]

_LENGTH = struct.Struct("<Q")


def allocate_bytes(size: int) -> np.ndarray:
    return np.empty(size, np.uint8)


def send(channel: socket.socket, message: Any) -> None:
    buffers: list[pickle.PickleBuffer] = []
    body = pickle.dumps(message, protocol=5, buffer_callback=buffers.append)
    views = [buffer.raw() for buffer in buffers]
    header = pickle.dumps((body, [view.nbytes for view in views]))
    channel.sendall(_LENGTH.pack(len(header)) + header)
    for view in views:
        channel.sendall(view)


def receive(channel: socket.socket, allocate: Allocate = allocate_bytes) -> Any:
    """The next message. Raises ``EOFError`` when the other side has gone."""
    (length,) = _LENGTH.unpack(_fill(channel, bytearray(_LENGTH.size)))
    body, sizes = pickle.loads(_fill(channel, bytearray(length)))
    return pickle.loads(body, buffers=[_fill(channel, allocate(size)) for size in sizes])


def _fill(channel: socket.socket, buffer: Any) -> Any:
    view = memoryview(buffer)
    while view.nbytes:
        count = channel.recv_into(view, 0, socket.MSG_WAITALL)
        if not count:
            raise EOFError
        view = view[count:]
    return buffer
