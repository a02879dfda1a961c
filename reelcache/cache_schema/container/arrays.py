"""Arrays cut into chunks of whole rows: the part of the layout that both containers share.

Chunks are compressed and decompressed here, with zlib, because that runs on every core and because a missing
chunk is then an error. The HDF5 and Zarr libraries would return zeros for it.
"""

import math
import os
import zlib
from array import array
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import repeat
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from reelcache.cache_schema.container.files import Files
from reelcache.cache_schema.records import DamageError

ZLIB, GZIP = 15, 31
"""zlib's ``wbits`` for the two framings of deflate: HDF5 uses the first and Zarr the second."""

_CHUNK_BYTES = 64 * 1024
_LARGE_ROW_BYTES = 16 * 1024
_COLUMN_CHUNK_BYTES = 1024 * 1024
_MOST_TEXT_BYTES = 1024**3
_THREADS = min(8, os.cpu_count() or 1)

Extent = tuple[str, int, int]
"""Where a chunk lies: file, offset and size."""


def to_utf8(text: str) -> bytes:
    # Python spells a file name that is not UTF-8 with lone surrogates, and an id must come back as it went in.
    return text.encode("utf-8", "surrogatepass")


def each_to_utf8(texts: Iterable[str]) -> Iterator[bytes]:
    return map(str.encode, texts, repeat("utf-8"), repeat("surrogatepass"))


def from_utf8(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


@dataclass(frozen=True)
class Chunking:
    """An array's type and chunking. A column of text has a dtype of kind ``S``."""

    dtype: np.dtype
    shape: tuple[int, ...]
    chunk_rows: int
    compressed: bool

    @classmethod
    def of_field(cls, dtype: np.dtype, shape: tuple[int, ...]) -> "Chunking":
        """Maps and masks are compressed, a row to a chunk where rows are large. Vectors would hardly shrink."""
        row_bytes = dtype.itemsize * math.prod(shape[1:])
        compressed = len(shape) > 2
        rows = 1 if compressed and row_bytes >= _LARGE_ROW_BYTES else _CHUNK_BYTES // row_bytes
        return cls(dtype, shape, max(1, min(rows, shape[0])), compressed)

    @classmethod
    def of_column(cls, dtype: np.dtype, count: int) -> "Chunking":
        """Columns are always compressed, which also gives them a checksum."""
        return cls(dtype, (count,), max(1, min(_COLUMN_CHUNK_BYTES // dtype.itemsize, count)), True)

    @property
    def is_text(self) -> bool:
        return self.dtype.kind == "S"

    @property
    def row_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.shape[1:])

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        return (self.chunk_rows, *self.shape[1:])

    @property
    def chunk_bytes(self) -> int:
        return self.dtype.itemsize * math.prod(self.chunk_shape)

    @property
    def num_chunks(self) -> int:
        return -(-self.shape[0] // self.chunk_rows)


def _cut(chunking: Chunking, pieces: Iterable[np.ndarray | bytes]) -> Iterator[np.ndarray | bytes]:
    """Regroup runs of rows into whole chunks, padding the last with zeros."""
    chunk, filled = np.zeros(chunking.chunk_shape, chunking.dtype), 0
    for piece in pieces:
        if isinstance(piece, bytes):
            yield piece
            continue
        while len(piece):
            taken, piece = piece[: chunking.chunk_rows - filled], piece[chunking.chunk_rows - filled :]
            if len(taken) == chunking.chunk_rows:
                yield taken
                continue
            chunk[filled : filled + len(taken)] = taken
            filled += len(taken)
            if filled == chunking.chunk_rows:
                yield chunk
                chunk, filled = np.zeros_like(chunk), 0
    if filled:
        yield chunk


def encode_chunks(chunking: Chunking, pieces: Iterable[np.ndarray | bytes], framing: int) -> Iterator[bytes]:
    """Turn runs of rows into stored chunks. A piece given as bytes is a finished chunk, and passes through."""

    def encode(chunk: np.ndarray | bytes) -> bytes:
        if isinstance(chunk, bytes):
            return chunk
        return zlib.compress(chunk.tobytes(), 1, framing) if chunking.compressed else chunk.tobytes()

    if not chunking.compressed or chunking.num_chunks < _THREADS:
        yield from map(encode, _cut(chunking, pieces))
        return
    with ThreadPoolExecutor(_THREADS) as pool:
        waiting: deque[Future[bytes]] = deque()
        for chunk in _cut(chunking, pieces):
            waiting.append(pool.submit(encode, chunk))
            if len(waiting) > 4 * _THREADS:
                yield waiting.popleft().result()
        yield from (future.result() for future in waiting)


class ChunkChecksums:
    """One for each stored chunk of a field, so that a part of an item can be checked without the rest.

    They are seeded by the checksums of the field's items, and so do not vouch for another container's chunks.
    """

    def __init__(self, item_checksums: np.ndarray, values: Sequence[int] | np.ndarray = ()) -> None:
        self._seed = xxh3_64_intdigest(item_checksums.tobytes())
        self.values = array("Q", np.asarray(values, np.uint64).tobytes())

    def noting(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self.values.append(xxh3_64_intdigest(chunk, self._seed))
            yield chunk

    def require(self, number: int, chunk: memoryview) -> None:
        if xxh3_64_intdigest(chunk, self._seed) != self.values[number]:
            raise DamageError("a chunk does not match its checksum")


@dataclass(frozen=True)
class StoredArray:
    """An array in either container, read by byte range."""

    files: Files
    chunking: Chunking
    framing: int
    locate: Callable[[int], Extent]
    parse_text: Callable[[Any], list[bytes]]

    def chunks(self, first: int, stop: int) -> Iterator[memoryview]:
        """The stored bytes of chunks ``first`` to ``stop``. Neighbours are fetched in one read."""
        runs: list[list[Extent]] = []
        for path, offset, size in map(self.locate, range(first, stop)):
            if not 0 < size <= (_MOST_TEXT_BYTES if self.chunking.is_text else 2 * self.chunking.chunk_bytes + 1024):
                raise DamageError("a chunk is missing")
            if not runs or runs[-1][-1][0] != path or sum(runs[-1][-1][1:]) != offset:
                runs.append([])
            runs[-1].append((path, offset, size))
        for run in runs:
            path, start, _ = run[0]
            total = sum(size for _, _, size in run)
            data = memoryview(self.files.read(path, start, total))
            if len(data) != total:
                raise DamageError("the file is cut short")
            yield from (data[offset - start : offset - start + size] for _, offset, size in run)

    def inflate(self, chunk: memoryview) -> bytes | memoryview:
        if not self.chunking.compressed:
            return chunk
        return zlib.decompress(chunk, self.framing, max(self.chunking.chunk_bytes, 1024))

    def rows(self, start: int, stop: int, checksums: ChunkChecksums | None = None) -> np.ndarray:
        """A new array of rows ``start`` to ``stop``."""
        chunking = self.chunking
        rows = np.empty((stop - start, *chunking.shape[1:]), chunking.dtype)
        if stop > start:
            first = start // chunking.chunk_rows
            for number, stored in enumerate(self.chunks(first, -(-stop // chunking.chunk_rows)), first):
                if checksums:
                    checksums.require(number, stored)
                chunk = np.frombuffer(self.inflate(stored), chunking.dtype).reshape(chunking.chunk_shape)
                at = number * chunking.chunk_rows - start
                rows[max(at, 0) : at + chunking.chunk_rows] = chunk[max(-at, 0) : len(rows) - at]
        return rows

    def column(self) -> np.ndarray:
        """The whole of a one-dimensional array, with text as ``str`` objects."""
        count = self.chunking.shape[0]
        if not self.chunking.is_text:
            return self.rows(0, count)
        chunks = self.chunks(0, self.chunking.num_chunks)
        texts = [text for chunk in chunks for text in self.parse_text(self.inflate(chunk))][:count]
        return split_text(b"\0".join(texts), count)


def split_text(data: bytes, count: int) -> np.ndarray:
    """Read ``count`` strings that are joined by NULs."""
    return np.array(from_utf8(data).split("\0") if count else [], object).reshape(count)
