"""The pipeline's side of one reader subprocess: starts it, listens to it, and replaces it when it dies or hangs."""

import os
import signal
import socket
import struct
import subprocess
import sys
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from reelcache.cache_schema.records import Source
from reelcache.errors import ReelcacheError
from reelcache.extract.faults import program_fault
from reelcache.extract.media.events import Done, Event
from reelcache.extract.planning.sources import Item
from reelcache.extract.readers.process import ReaderSetup
from reelcache.extract.readers.wire import Allocate, allocate_bytes, receive, send

_PROGRAM = "import sys; sys.path.append(sys.argv[2]); from reelcache.extract.readers.process import main; main()"
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# glibc would give each large frame fresh pages, and faulting them in costs more than converting the frame.
# These win over the environment's, as Dask's nanny sets a threshold that gives every freed frame back at once.
_KEEP_FREED_FRAMES = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(128 << 20)}
_SOCKET_BYTES = 4 << 20
# Hashing sends no sign of life, so it is allowed the time that a slow network disk takes.
_SLOWEST_BYTES_PER_SECOND = 5e6


class ReaderHandle:
    def __init__(self, setup: ReaderSetup, *, stall_seconds: float, allocate: Allocate) -> None:
        self._setup, self._stall_seconds, self._allocate = setup, stall_seconds, allocate
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()
        self._killed = False

    def read(self, item: Item, names: list[str]) -> Iterator[Source | Event]:
        """Yield the item's source if the file can be opened, then its events; each name ends with one ``Done``."""
        if self._process is None or self._process.poll() is not None:
            self._start()
        waiting = set(names)
        try:
            send(self._channel, (item, names))
            self._wait_at_most(self._stall_seconds + _size(item) / _SLOWEST_BYTES_PER_SECOND)
            message = self._receive(allocate_bytes)
            self._wait_at_most(self._stall_seconds)
            if isinstance(message, Source):
                yield message
                while waiting:
                    if (event := self._receive(self._allocate)) is not None:
                        if isinstance(event, Done):
                            waiting.remove(event.key)
                        yield event
        except BlockingIOError:
            self._reap()
            message = f"the video reader hung for {self._stall_seconds:g} s"
        except (EOFError, ConnectionError):
            status = self._reap()
            if status == -signal.SIGILL:
                raise program_fault(item.id, "a library was built for another processor") from None
            message = f"the video reader crashed ({signal.strsignal(-status) if status < 0 else f'exit {status}'})"
        for name in waiting:
            yield Done(name, "failed", message)

    def kill(self) -> None:
        """End the process for good. Safe from any thread."""
        with self._lock:
            self._killed = True
            if self._process is not None:
                self._process.kill()

    def close(self) -> None:
        if self._process is not None:
            self._reap()

    def _receive(self, allocate: Allocate) -> Any:
        message = receive(self._channel, allocate)
        if isinstance(message, ReelcacheError):
            raise message
        return message

    def _start(self) -> None:
        self.close()
        self._channel, theirs = socket.socketpair()
        theirs.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BYTES)
        with theirs, self._lock:
            if self._killed:
                raise ReelcacheError("The extraction was stopped.")
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _PROGRAM, str(theirs.fileno()), str(Path(__file__).parents[3])],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | _KEEP_FREED_FRAMES | _ONE_THREAD,
            )
        try:
            send(self._channel, self._setup)
            receive(self._channel)
        except (EOFError, ConnectionError) as error:
            raise ReelcacheError("A video reader process could not start; its own error is above.") from error

    def _wait_at_most(self, seconds: float) -> None:
        # The kernel's timeout leaves the socket blocking, so a whole chunk of frames arrives in one call.
        timeval = struct.pack("ll", int(seconds), int(seconds % 1 * 1e6))
        self._channel.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeval)

    def _reap(self) -> int:
        with self._lock:
            process, self._process = self._process, None
        assert process is not None
        process.kill()
        self._channel.close()
        return process.wait()


def _size(item: Item) -> int:
    try:
        return os.path.getsize(item.clip.path)
    except OSError:
        return 0
