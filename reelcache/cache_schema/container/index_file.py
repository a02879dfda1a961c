"""A segment's index file, which repeats its attributes and columns, and adds the columns that searches go by.

It lets a store open without opening its segments, and it names the items of a segment that has been lost.
"""

import json
import zlib
from collections.abc import Iterator, Mapping
from itertools import count
from typing import Any

import numpy as np
import xxhash

from reelcache.cache_schema.container.arrays import from_utf8, to_utf8
from reelcache.cache_schema.container.files import Files
from reelcache.cache_schema.container.tables import CONTENTS, KEYS, SEARCH_COLUMNS, STAMPS, GroupData, search_columns
from reelcache.cache_schema.records import DamageError

_PIECE_BYTES = 1024 * 1024
_TEXTS_AT_ONCE = 16_384
_FIRST_LINE_BYTES = 17


def index_bytes(tables: Mapping[str, GroupData]) -> bytes:
    header: dict[str, Any] = {}
    body = bytearray()
    for group, table in tables.items():
        header[group] = {"attributes": table.attributes, "columns": {}}
        columns = dict(table.columns)
        for origin in sorted(columns.keys() & SEARCH_COLUMNS.values()):
            columns |= search_columns(origin, columns[origin])
        for name, column in columns.items():
            is_text = column.dtype == object
            level = 0 if name in (KEYS, STAMPS, CONTENTS) else 1  # Hashes do not shrink.
            data = _deflated_text(column) if is_text else zlib.compress(column.tobytes(), level)
            kind = "text" if is_text else f"S{column.itemsize}" if column.dtype.kind == "S" else column.dtype.name
            header[group]["columns"][name] = [kind, len(column), len(body), len(data)]
            body += data
    header_line = json.dumps(header).encode() + b"\n"
    checksum = xxhash.xxh3_64(header_line)
    checksum.update(body)
    return b"".join([checksum.hexdigest().encode(), b"\n", header_line, body])


def _deflated_text(column: np.ndarray) -> bytes:
    deflater, pieces = zlib.compressobj(1), []
    for start in range(0, len(column), _TEXTS_AT_ONCE):
        text = "\0".join(column[start : start + _TEXTS_AT_ONCE].tolist())
        pieces.append(deflater.compress(to_utf8(f"\0{text}" if start else text)))
    return b"".join([*pieces, deflater.flush()])


class IndexFile:
    """Reads the file at ``path`` and checks it. One that is missing or damaged is not ``valid``.

    Its bytes are kept, as a compaction may delete it. ``on_demand`` keeps none, and reads each column when asked.
    """

    def __init__(self, files: Files, path: str, *, on_demand: bool = False) -> None:
        self._files, self._path = files, path
        self._kept: memoryview | None = None
        self._header_line = b""
        try:
            self.exists, self.valid = self._check(on_demand)
        except FileNotFoundError:
            self.exists = self.valid = False
        self._groups: dict[str, Any] = {}

    def _check(self, on_demand: bool) -> tuple[bool, bool]:
        checksum, head = xxhash.xxh3_64(), b""
        for start in count(0, _PIECE_BYTES):
            piece = self._files.read(self._path, start, _PIECE_BYTES if on_demand else None)
            checksum.update(memoryview(piece)[0 if start else _FIRST_LINE_BYTES :])
            if head.find(b"\n", _FIRST_LINE_BYTES) < 0:
                head += piece
            if not on_demand or len(piece) < _PIECE_BYTES:
                break
        if not on_demand:
            self._kept = memoryview(piece)
        self._header_line = head[_FIRST_LINE_BYTES : head.find(b"\n", _FIRST_LINE_BYTES) + 1]
        return bool(head), head.startswith(f"{checksum.hexdigest()}\n".encode())

    def attributes(self) -> dict[str, dict[str, Any]]:
        """Those of each group. This comes before any column is read."""
        self._groups = json.loads(self._header_line)
        return {name: group["attributes"] for name, group in self._groups.items()}

    def has(self, group: str, name: str) -> bool:
        return name in self._groups[group].get("columns", ())

    def length(self, group: str, name: str) -> int:
        return int(self._groups[group]["columns"][name][1])

    def column(self, group: str, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """The column, or only its ``rows``, which rise. The text of the other rows is never all in memory."""
        kind, length, start, size = self._groups[group]["columns"][name]
        pieces, rows = self._inflated(start, size), None if rows is None or len(rows) == length else rows
        if kind != "text":
            column = np.frombuffer(b"".join(pieces), kind).reshape(length)
            return column if rows is None else column[rows]
        parts, first = [np.empty(0, object)], 0
        for texts in _strings(pieces) if length else ():
            if rows is None:
                parts.append(np.array(texts, object))
            else:
                low, high = rows.searchsorted([first, first + len(texts)])
                parts.append(np.array([texts[at] for at in (rows[low:high] - first).tolist()], object))
            first += len(texts)
        if first != length:
            raise DamageError(f"{group}/{name} has the wrong length")
        return np.concatenate(parts)

    def _inflated(self, start: int, size: int) -> Iterator[bytes]:
        inflater, start = zlib.decompressobj(), start + _FIRST_LINE_BYTES + len(self._header_line)
        for at in range(start, start + size, _PIECE_BYTES):
            step = min(_PIECE_BYTES, start + size - at)
            data = self._files.read(self._path, at, step) if self._kept is None else self._kept[at : at + step]
            if len(data) < step:
                break
            yield inflater.decompress(data)
        if not inflater.eof:
            raise DamageError("its index file is cut short")


def _strings(pieces: Iterator[bytes]) -> Iterator[list[str]]:
    """The strings that are joined by NULs in a stream, some at a time."""
    rest = b""
    for piece in pieces:
        whole, ended, rest = (rest + piece).rpartition(b"\0")
        if ended:
            yield from_utf8(whole).split("\0")
    yield [from_utf8(rest)]
