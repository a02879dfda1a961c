"""Tunes the C allocator. That affects the whole process, so the command does it and the library does not."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_MAX = -1, -2, -4  # From glibc's malloc.h.


def keep_freed_memory() -> None:
    """glibc gives every large tensor fresh pages, and faulting them in takes a fifth of a step on a CPU."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in ((_MMAP_MAX, 0), (_TRIM_THRESHOLD, 1 << 30), (_TOP_PAD, 1 << 26)):
            ctypes.CDLL(None).mallopt(option, value)
