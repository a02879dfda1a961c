"""Tunes the C allocator. That affects the whole process, so the command does it and the library does not."""

import ctypes
import platform

_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # From glibc's malloc.h.
# An older glibc refuses the second threshold, and keeps the first.
_OPTIONS = ((_MMAP_THRESHOLD, 1 << 25), (_MMAP_THRESHOLD, 1 << 27), (_TRIM_THRESHOLD, 1 << 30), (_TOP_PAD, 1 << 26))


def keep_freed_memory() -> None:
    """glibc gives every large tensor fresh pages, and faulting them in takes a fifth of a step on a CPU.

    Those of over 128 MB still get their own, or the holes left by a language model's logits would fill the memory.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, value in _OPTIONS:
            ctypes.CDLL(None).mallopt(option, value)
