"""The pipeline's side of one reader subprocess: starts it, listens to it, and replaces it when it dies or hangs."""

import contextlib
import mmap
import os
import signal
import socket
import struct
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from reelcache.cache_schema.records import Source
from reelcache.errors import ReelcacheError
from reelcache.extract.faults import program_fault
from reelcache.extract.media.events import Again, Done, Event
from reelcache.extract.planning.identify import size_and_time
from reelcache.extract.planning.items import Item
from reelcache.extract.readers.process import ReaderSetup
from reelcache.extract.readers.wire import new_shared_memory, receive, send, unpacked

_PROGRAM = "import sys; sys.path.append(sys.argv[1]); from reelcache.extract.readers.process import main; main()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# glibc would give each large frame fresh pages, and faulting them in costs more than converting the frame.
# These win over the environment's, as Dask's nanny sets a threshold that gives every freed frame back at once.
_KEEP_FREED_FRAMES = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
# Hashing sends no sign of life, so it is allowed the time that a slow network disk takes.
_SLOWEST_BYTES_PER_SECOND = 5e6


Order = tuple[Item, Sequence[str]]
"""An item, and the names of the features to read it for."""


class ReaderHandle:
    """The process starts at once, so that it can do its imports while the networks load.

    ``busy_seconds`` is how long the pipeline has waited for it.
    """

    def __init__(self, setup: ReaderSetup, *, stall_seconds: float) -> None:
        self._setup, self._stall_seconds = setup, stall_seconds
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._killed = self._is_set_up = False
        self._inbox: Iterator[Any] = iter(())
        self.busy_seconds = 0.0
        self._start()

    def read(self, orders: Sequence[Order]) -> Iterator[tuple[int, Source | Event]]:
        """For each item in turn: its source if the file can be opened, then its events. Each name ends with a ``Done``.

        Each comes with its item's position in ``orders``. The arrays of an event must be copied before the next
        one is asked for.
        """
        self._make_ready()
        waiting = [set(names) for _, names in orders]
        try:
            send(self._channel, orders)
            if len(orders) == 1:
                self._wait_at_most(self._stall_seconds + _size(orders[0][0]) / _SLOWEST_BYTES_PER_SECOND)
            for position, names in enumerate(waiting):
                for event in self._events(names):
                    yield position, event
            return
        except BlockingIOError:
            self._reap()
            status, reason = None, f"the video reader hung for {self._stall_seconds:g} s"
        except (EOFError, ConnectionError):
            status = self._reap()
            reason = f"the video reader crashed ({signal.strsignal(-status) if status < 0 else f'exit {status}'})"
        for position, ((item, _), names) in enumerate(zip(orders, waiting, strict=True)):
            if names and len(orders) > 1:  # Any of them may be to blame, so each is read again by itself.
                yield from ((position, Again(name)) for name in names)
                yield from ((position, event) for _, event in self.read([(item, sorted(names))]))
            elif names and status == -signal.SIGILL:
                raise program_fault(item.id, "a library was built for another processor")
            else:
                yield from ((position, Done(name, "failed", reason)) for name in names)

    def kill(self) -> None:
        """End the process for good. Safe from any thread."""
        with self._lock:
            self._killed = True
            if self._process is not None:
                self._process.kill()

    def close(self) -> None:
        if self._process is not None:
            self._reap()

    def _events(self, waiting: set[str]) -> Iterator[Source | Event]:
        """One item's events. Each name leaves ``waiting`` as it ends."""
        while waiting:
            message = next(self._inbox)
            if isinstance(message, ReelcacheError):
                raise message
            if isinstance(message, str):  # Why the file cannot be opened.
                yield from (Done(name, "failed", message) for name in waiting)
                waiting.clear()
                return
            if isinstance(message, Done):
                waiting.remove(message.key)
            yield message

    def _messages(self, memory: memoryview) -> Iterator[Any]:
        while True:
            started = time.perf_counter()
            parcel = receive(self._channel)
            self.busy_seconds += time.perf_counter() - started
            if parcel:
                self._wait_at_most(self._stall_seconds)
            yield from unpacked(parcel, memory)
            with contextlib.suppress(ConnectionError):  # What a dead reader had sent is still to be read.
                self._receipts.sendall(b".")

    def _make_ready(self) -> None:
        if self._process is None or (self._is_set_up and self._process.poll() is not None):
            self._start()
        if self._is_set_up:
            return
        try:
            send(self._channel, self._setup)
            receive(self._channel)
        except (EOFError, ConnectionError) as error:
            raise ReelcacheError("A video reader process could not start; its own error is above.") from error
        self._wait_at_most(self._stall_seconds)
        self._is_set_up = True

    def _start(self) -> None:
        self.close()
        with self._lock, contextlib.ExitStack() as theirs:
            if self._killed:
                raise ReelcacheError("The extraction was stopped.")
            (self._channel, channel), (self._receipts, receipts) = socket.socketpair(), socket.socketpair()
            descriptors = [channel.detach(), receipts.detach(), new_shared_memory()]
            for descriptor in descriptors:
                theirs.callback(os.close, descriptor)
            self._inbox, self._is_set_up = self._messages(memoryview(mmap.mmap(descriptors[-1], 0))), False
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(Path(__file__).parents[3]), *map(str, descriptors)],
                pass_fds=descriptors,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | _KEEP_FREED_FRAMES | _ONE_THREAD,
            )

    def _wait_at_most(self, seconds: float) -> None:
        # Python's own timeout would poll before every call.
        timeval = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)

    def _reap(self) -> int:
        with self._lock:
            process, self._process = self._process, None
        assert process is not None
        process.kill()
        self._channel.close()
        self._receipts.close()
        self._inbox = iter(())
        return process.wait()


def _size(item: Item) -> int:
    try:
        return size_and_time(item.clip.path)[0]
    except OSError:
        return 0
