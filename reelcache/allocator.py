"""Tunes how memory is managed. That affects a whole process, so only the command and Dask's workers do it for good."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # From glibc's malloc.h.
# An older glibc refuses the second threshold, and keeps the first.
_OPTIONS = ((_MMAP_THRESHOLD, 1 << 25), (_MMAP_THRESHOLD, 1 << 27), (_TRIM_THRESHOLD, 1 << 30), (_TOP_PAD, 1 << 26))
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def keep_freed_memory() -> None:
    """glibc gives every large tensor fresh pages, and faulting them in takes a fifth of a step on a CPU.

    Those of over 128 MB still get their own, or the holes left by a language model's logits would fill the memory.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in _OPTIONS:
            ctypes.CDLL(None).mallopt(option, value)


def collect_garbage_rarely() -> None:
    """Importing torch and planning a job make many objects that last, which Python would search again and again."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """For making millions of objects without cycles, where searching for those would take longer than the work."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
