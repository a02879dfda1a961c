"""The temporary folder in which fetched files wait for a reader, and the bound on it."""

import fcntl
import os
import shutil
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from reelcache.extract.runtime.engine import Stopped
from reelcache.sources.copies import Copy, copy_of
from reelcache.sources.entries import Entry

AHEAD_BYTES = 512 << 20
AHEAD_FILES_PER_READER = 32
_PREFIX = "reelcache-fetched-"
_IN_USE = "in-use"


class Staging:
    """Each reader may have one file, and one more may wait, however large they are."""

    def __init__(self, readers: int) -> None:
        _clear_abandoned()
        self._folder = tempfile.mkdtemp(prefix=_PREFIX)
        self._lock_descriptor, unnamed = tempfile.mkstemp(dir=self._folder)
        fcntl.flock(self._lock_descriptor, fcntl.LOCK_EX)
        os.rename(unnamed, os.path.join(self._folder, _IN_USE))
        self._readers, self._files, self._bytes, self._closed = readers, 0, 0, False
        self._changed = threading.Condition()

    def copy(self, entry: Entry, before_waiting: Callable[[], None]) -> Copy:
        """Wait for room. A caller that holds copies back must pass them on ``before_waiting``, or none would come."""
        expected = entry.size or 0
        if not self._reserve(expected, wait=False):
            before_waiting()
            self._reserve(expected, wait=True)
        try:
            copy = copy_of(entry, self._folder)
        except BaseException:
            self._count(-1, -expected)
            raise
        self._count(0, copy.size - expected)
        return copy

    def release(self, copy: Copy) -> None:
        Path(copy.path).unlink(missing_ok=True)
        self._count(-1, -copy.size)

    def close(self) -> None:
        self._closed = True
        self._count(0, 0)
        shutil.rmtree(self._folder, ignore_errors=True)
        os.close(self._lock_descriptor)

    def _reserve(self, size: int, *, wait: bool) -> bool:
        def has_room() -> bool:
            if self._closed:
                raise Stopped
            if self._files <= self._readers:
                return True
            return self._files < AHEAD_FILES_PER_READER * self._readers and self._bytes + size <= AHEAD_BYTES

        with self._changed:
            if reserved := self._changed.wait_for(has_room, timeout=None if wait else 0):
                self._files, self._bytes = self._files + 1, self._bytes + size
            return reserved

    def _count(self, files: int, size: int) -> None:
        with self._changed:
            self._files, self._bytes = self._files + files, self._bytes + size
            self._changed.notify_all()


def _clear_abandoned() -> None:
    """The folders of this user's jobs that were killed, whose locks have gone with them."""
    for mark in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_IN_USE}"):
        with suppress(OSError):
            if mark.parent.lstat().st_uid == os.getuid():
                with mark.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(mark.parent)
