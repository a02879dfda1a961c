"""One container, which is a segment of a live store or a whole packed store, and a segment's index file.

The index file repeats a segment's attributes and columns. It lets a store open without opening its segments, and
it names the items of a segment that has been lost.
"""

import errno
import json
import uuid
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import xxhash

from reelcache.cache_schema.container.arrays import Layout, StoredArray, split_text, to_utf8
from reelcache.cache_schema.container.files import Files, publishing
from reelcache.cache_schema.container.hdf5 import Hdf5Reader, Hdf5Writer
from reelcache.cache_schema.container.tables import (
    ANNOTATION_COLUMNS,
    ANNOTATIONS,
    FORMAT_VERSION,
    FieldTypes,
    GroupData,
    feature_columns,
    parse_annotations,
    parse_fields,
)
from reelcache.cache_schema.container.zarr_v3 import ZarrReader, ZarrWriter
from reelcache.cache_schema.records import OK, Annotation, DamageError

Format = Literal["hdf5", "zarr"]
SUFFIXES: dict[Format, str] = {"hdf5": ".h5", "zarr": ".zarr"}
INDEX_SUFFIX = ".index"


def write_container(path: Path, format: Format, tables: Iterable[tuple[str, GroupData]]) -> None:
    """Write groups to a new file or folder, which appears at ``path`` once it is whole and on the disk."""
    create = Hdf5Writer.create if format == "hdf5" else ZarrWriter.create
    with publishing(path) as temporary, create(temporary, {"reelcache_format": FORMAT_VERSION}) as container:
        for group, table in tables:
            container.group(group, table.attributes)
            for name, column in table.columns.items():
                stored = np.array([to_utf8(text) for text in column], "S") if column.dtype == object else column
                axis = "caption" if name == "captions" else "item_edge" if name.endswith("_offsets") else "item"
                container.array(f"{group}/{name}", Layout.of_column(stored), axis, [stored])
            for name, (dtype, shape) in table.fields.items():
                layout = Layout.of_field(dtype, (int(table.columns[f"{name}_offsets"][-1]), *shape))
                container.array(f"{group}/{name}", layout, f"{name}_row", table.rows(name, layout, container.framing))


def publish_segment(folder: Path, format: Format, generation: int, tables: Mapping[str, GroupData]) -> None:
    stem = folder / f"{generation:010d}-{uuid.uuid4().hex}"
    index = _index_bytes(tables)
    write_container(stem.with_suffix(SUFFIXES[format]), format, tables.items())
    with publishing(stem.with_suffix(INDEX_SUFFIX)) as temporary:
        temporary.write_bytes(index)


def _index_bytes(tables: Mapping[str, GroupData]) -> bytes:
    header: dict[str, Any] = {}
    body = bytearray()
    for group, table in tables.items():
        header[group] = {"attributes": table.attributes, "columns": {}}
        for name, column in table.columns.items():
            data = zlib.compress(to_utf8("\0".join(column)) if column.dtype == object else column.tobytes(), 1)
            kind = "text" if column.dtype == object else column.dtype.name
            header[group]["columns"][name] = [kind, len(column), len(body), len(data)]
            body += data
    content = json.dumps(header).encode() + b"\n" + body
    return xxhash.xxh3_64_hexdigest(content).encode() + b"\n" + content


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    """Tell bad bytes from trouble that passes, such as a lost connection or a lack of permission."""
    try:
        yield
    except FileNotFoundError as error:
        raise DamageError(f"{name} is missing, or a part of it is") from error
    except (DamageError, OSError, zlib.error, ValueError, LookupError, TypeError, RuntimeError) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.ESTALE):  # ESTALE is NFS's "deleted".
            raise
        raise DamageError(f"{name} cannot be read: {error}") from error


class Segment:
    """Reads one container. Whatever is wrong with its bytes is raised as a ``DamageError``."""

    def __init__(self, files: Files, path: str, format: Format, *, index: bytes = b"", present: bool = True) -> None:
        self.name = path.rsplit("/", 1)[-1]
        self.present = present
        self.has_index_file = bool(index)
        self._address = files, path, format
        self._reader = (Hdf5Reader if format == "hdf5" else ZarrReader)(files, path)
        self._arrays: dict[str, StoredArray] = {}
        self._columns: dict[tuple[str, str], np.ndarray] = {}
        checksum, _, content = index.partition(b"\n")
        self.indexed = checksum == xxhash.xxh3_64_hexdigest(content).encode()
        if self.indexed:
            header, _, self._body = content.partition(b"\n")
            self._header = json.loads(header)
            self.groups = {name: group["attributes"] for name, group in self._header.items()}
            self.version = next((group["reelcache_format"] for group in self.groups.values()), FORMAT_VERSION)
        else:
            with self.reading():
                self.groups = self._reader.attributes()
            self.version = self.groups.pop("", {}).get("reelcache_format")

    def reading(self) -> Any:
        return _reporting_damage(self.name)

    def arrays(self, group: str, names: Iterable[str]) -> list[StoredArray]:
        paths = [f"{group}/{name}" for name in names]
        if new := [path for path in paths if path not in self._arrays]:
            with self.reading():
                self._arrays.update(zip(new, self._reader.arrays(new), strict=True))
        return [self._arrays[path] for path in paths]

    def column(self, group: str, name: str) -> np.ndarray:
        if (group, name) not in self._columns:
            self._columns[group, name] = self._read_column(group, name)
        return self._columns[group, name]

    def metadata_damage(self) -> str:
        """What is wrong with the container's attributes and columns, or with their copy in the index file."""
        if not self.indexed:
            return f"the index file of {self.name} is damaged" if self.has_index_file else ""
        try:
            own = Segment(*self._address)
            own.load_columns()
        except DamageError as error:
            return str(error)
        same = own.groups == self.groups and all(
            np.array_equal(column, self.column(*key)) for key, column in own._columns.items()
        )
        return "" if same else f"{self.name} does not agree with its index file"

    def load_columns(self) -> None:
        """Read every column now, in case a compaction takes the container away."""
        for group in self.groups:
            names = self.column_names(group)
            self.arrays(group, names)
            for name in names:
                self.column(group, name)

    def column_names(self, group: str) -> list[str]:
        return list(ANNOTATION_COLUMNS) if group == ANNOTATIONS else feature_columns(self.fields(group))

    def fields(self, group: str) -> FieldTypes:
        with self.reading():
            return dict(parse_fields(self.groups[group]["fields"]))

    def annotations(self, rows: np.ndarray) -> dict[str, Annotation]:
        every = parse_annotations(lambda name: self.column(ANNOTATIONS, name))
        return {id: every[row] for id, row in zip(self.column(ANNOTATIONS, "ids")[rows], rows.tolist(), strict=True)}

    def _read_column(self, group: str, name: str) -> np.ndarray:
        if self.indexed:
            kind, count, start, size = self._header[group]["columns"][name]
            data = zlib.decompress(self._body[start : start + size])
            return split_text(data, count) if kind == "text" else np.frombuffer(data, kind)
        (array,) = self.arrays(group, [name])
        with self.reading():
            return array.column()


class LatestRecords:
    """The newest record of each id in one group, over all the segments that have the group.

    A *position* counts the records of these segments laid end to end, which is also their order on the disk.
    """

    def __init__(self, group: str, segments: list[Segment]) -> None:
        self.group, self.segments = group, segments
        # Among equal generations the lowest value wins, so an item beats a failure, and a whole one a partial one.
        tie_break = ["checksums"] if group == ANNOTATIONS else ["status", "partial", "checksums"]
        self.deciding_columns = ["generations", *tie_break]
        self._columns: dict[str, np.ndarray] = {}
        counts = [len(segment.column(group, "generations")) for segment in segments]
        self.starts = np.cumsum([0, *counts])
        # Compaction copies records, so one can be in two segments. A copy whose segment is there goes first.
        self.present = np.repeat(np.array([segment.present for segment in segments], bool), counts)
        ties = [~self.column(name) for name in reversed(tie_break)]
        order = np.lexsort([self.present, *ties, self.column("generations")])
        self.positions: dict[str, int] = dict(zip(self.column("ids")[order].tolist(), order.tolist(), strict=True))

    def column(self, name: str) -> np.ndarray:
        if name not in self._columns:
            parts = [segment.column(self.group, name) for segment in self.segments]
            self._columns[name] = np.concatenate(parts) if parts else np.empty(0, np.int64)
        return self._columns[name]

    def in_order(self) -> np.ndarray:
        return np.sort(np.fromiter(self.positions.values(), np.int64, len(self.positions)))

    def with_status(self, status: int) -> np.ndarray:
        positions = self.in_order()
        return positions[self.column("status")[positions] == status]

    @cached_property
    def stored(self) -> np.ndarray:
        """The positions of the items that have values."""
        return self.with_status(OK)

    def by_segment(self, positions: np.ndarray) -> Iterator[tuple[Segment, np.ndarray]]:
        """Split sorted positions into each segment's rows."""
        cuts = np.searchsorted(positions, self.starts)
        for number in np.flatnonzero(np.diff(cuts)):
            yield self.segments[number], positions[cuts[number] : cuts[number + 1]] - self.starts[number]
