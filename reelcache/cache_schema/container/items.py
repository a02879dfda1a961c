"""Reads the items of a segment in batches, and checks each against its checksum."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from xxhash import xxh3_64_intdigest

from reelcache.cache_schema.container.arrays import StoredArray
from reelcache.cache_schema.container.segments import LONG_FIELD_BYTES, Segment
from reelcache.cache_schema.container.tables import is_text, offsets_of
from reelcache.cache_schema.records import DamageError

ItemArrays = dict[str, np.ndarray]
_BATCH_BYTES = 16 * 1024 * 1024
_GAP_BYTES = 256 * 1024


def item_sizes(segment: Segment, group: str, fields: Iterable[str]) -> np.ndarray:
    """The bytes that each of a segment's items takes in memory."""
    sizes = np.zeros(segment.length(group), np.int64)
    described = segment.fields(group)
    for name in fields:
        dtype, shape = described[name]
        sizes += np.diff(segment.column(group, f"{name}_offsets")) * dtype.itemsize * math.prod(shape)
    return sizes


def batches(segment: Segment, group: str, rows: np.ndarray, fields: Iterable[str]) -> list[list[int]]:
    """Cut sorted rows into runs that are each read at once. A small gap costs less to read through than to skip."""
    edges = offsets_of(item_sizes(segment, group, fields))
    gaps = edges[rows[1:]] - edges[rows[:-1] + 1]
    cuts = np.flatnonzero((gaps > _GAP_BYTES) | (np.diff(edges[rows] // _BATCH_BYTES) != 0)) + 1
    return [run.tolist() for run in np.split(rows, cuts) if len(run)]


def read_field(segment: Segment, group: str, rows: Sequence[int], name: str) -> tuple[np.ndarray, list[slice]]:
    """One field of a batch of items: a block that spans them, and where each lies in it, once it has been checked."""
    array = _field_array(segment, group, name)
    offsets, checksums = (segment.column(group, f"{name}_{part}") for part in ("offsets", "checksums"))
    first = offsets.item(rows[0])
    with segment.reading():
        block = array.rows(first, offsets.item(rows[-1] + 1))
    places = [slice(offsets.item(row) - first, offsets.item(row + 1) - first) for row in rows]
    data, row_bytes = block.reshape(-1).view(np.uint8).data, block.itemsize * math.prod(block.shape[1:])
    for row, place in zip(rows, places, strict=True):
        if xxh3_64_intdigest(data[place.start * row_bytes : place.stop * row_bytes]) != checksums.item(row):
            raise DamageError(f"{name!r} in {segment.name} does not match its checksum")
    return block, places


def _field_array(segment: Segment, group: str, name: str) -> StoredArray:
    (array,) = segment.arrays(group, [name])
    if (array.chunking.dtype, array.chunking.shape[1:]) != segment.fields(group)[name]:
        raise DamageError(f"{segment.name} cannot be read: {name!r} has the wrong type or shape")
    return array


class LongField:
    """One field of one item. Indexing it with some rows, or with ``[:]``, reads and checks only their chunks."""

    def __init__(self, segment: Segment, group: str, name: str, row: int) -> None:
        self._segment, self._group, self._name = segment, group, name
        self._start, self._stop = segment.column(group, f"{name}_offsets")[row : row + 2].tolist()
        self.checksum = segment.column(group, f"{name}_checksums").item(row)

    @classmethod
    def of(cls, segment: Segment, group: str, name: str, row: int) -> "LongField | None":
        """``None`` for a field that is short, or that can only be checked whole."""
        field, (dtype, shape) = cls(segment, group, name, row), segment.fields(group)[name]
        is_long = len(field) * dtype.itemsize * math.prod(shape) > LONG_FIELD_BYTES
        return field if is_long and not is_text(dtype) and segment.chunk_checksums(group, name) else None

    def __len__(self) -> int:
        return self._stop - self._start

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        first, stop = (int(rows.min()), int(rows.max()) + 1) if len(rows) else (0, 0)
        if stop > len(self):
            raise IndexError(f"{self._name!r} has {len(self)} rows, and so no row {stop - 1}")
        array = _field_array(self._segment, self._group, self._name)
        checksums = self._segment.chunk_checksums(self._group, self._name)
        with self._segment.reading():
            return array.rows(self._start + first, self._start + stop, checksums)[rows - first]


def read_rows(segment: Segment, group: str, rows: Sequence[int], fields: Sequence[str]) -> list[ItemArrays]:
    """Read and check the items of one batch."""
    items: list[ItemArrays] = [{} for _ in rows]
    segment.arrays(group, fields)  # Found together, they cost one opening of the container.
    for name in fields:
        block, places = read_field(segment, group, rows, name)
        for item, place in zip(items, places, strict=True):
            item[name] = block[place].copy() if len(rows) > 1 else block
    return items


def scan_rows(
    segment: Segment, group: str, rows: np.ndarray, fields: Sequence[str] | None = None
) -> Iterator[tuple[str, ItemArrays | DamageError]]:
    """Read the items at sorted rows, giving the error in place of each one that is damaged."""
    names, ids = list(segment.fields(group) if fields is None else fields), segment.column(group, "ids")
    for batch in batches(segment, group, rows, names):
        try:
            yield from zip(ids[batch], read_rows(segment, group, batch, names), strict=True)
        except DamageError:
            for row in batch:
                try:
                    yield ids[row], read_rows(segment, group, [row], names)[0]
                except DamageError as error:
                    yield ids[row], error
