"""Checks a file's outermost structure for a cut, in the formats where FFmpeg just stops without a word."""

import os
from collections.abc import Callable
from typing import BinaryIO

# Writers that cannot seek back leave a RIFF size near 2**31 or 2**32, and careless ones miscount the header.
_RIFF_UNKNOWN_SIZE = 0x7FFF0000
_SLOPPY_BYTES = 64
_ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_SEARCH_BYTES = 1 << 16


def _riff(file: BinaryIO, size: int) -> bool:
    at = 0
    while (header := file.read(8))[:4] == b"RIFF":
        length = int.from_bytes(header[4:], "little")
        if not 0 < length < _RIFF_UNKNOWN_SIZE:
            return False
        at = file.seek(at + 8 + length + length % 2)
    return at > size + _SLOPPY_BYTES


def _asf(file: BinaryIO, size: int) -> bool:
    properties = file.read(_SEARCH_BYTES).partition(_ASF_FILE_PROPERTIES)[2]
    broadcast = len(properties) < 73 or properties[72] & 1
    return not broadcast and int.from_bytes(properties[24:32], "little") > size + _SLOPPY_BYTES


def _ogg(file: BinaryIO, size: int) -> bool:
    file.seek(max(0, size - _SEARCH_BYTES))
    _, found, page = file.read().rpartition(b"OggS\0")
    return bool(found) and (len(page) < 22 or len(page) < 22 + page[21] + sum(page[22 : 22 + page[21]]))


def _flv(file: BinaryIO, size: int) -> bool:
    # Each tag is followed by its own length, so in a whole file the last four bytes lead back to a tag.
    file.seek(size - 4)
    length = int.from_bytes(file.read(4))
    file.seek(max(0, size - 4 - length))
    return int.from_bytes(file.read(4)[1:]) + 11 != length


def _gif(file: BinaryIO, size: int) -> bool:
    def skip_palette(flags: bytes) -> None:
        if flags and flags[0] & 0x80:
            file.seek(6 << (flags[0] & 7), os.SEEK_CUR)

    skip_palette(file.read(13)[10:])
    while (kind := file.read(1)) in (b",", b"!"):
        if kind == b",":
            skip_palette(file.read(9)[8:])
        file.read(1)
        while (length := file.read(1)) != b"\0":
            if not length:
                return True
            file.seek(length[0], os.SEEK_CUR)
    return False


_CHECKS: dict[str, Callable[[BinaryIO, int], bool]] = {
    "avi": _riff,
    "wav": _riff,
    "asf": _asf,
    "ogg": _ogg,
    "flv": _flv,
    "gif": _gif,
}


def is_cut(path: str, container_format: str) -> bool:
    """Whether the file stops before its own framing does."""
    if container_format not in _CHECKS:
        return False
    with open(path, "rb") as file:
        return _CHECKS[container_format](file, os.path.getsize(path))
