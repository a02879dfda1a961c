"""One container, which is a segment of a live store or a whole packed store."""

import errno
import json
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np

from reelcache.atomic import publishing
from reelcache.cache_schema import old_formats
from reelcache.cache_schema.container.arrays import ChunkChecksums, Chunking, StoredArray, each_to_utf8, encode_chunks
from reelcache.cache_schema.container.files import Files, LocalFiles
from reelcache.cache_schema.container.folder import Folder
from reelcache.cache_schema.container.hdf5 import Hdf5Reader, Hdf5Writer
from reelcache.cache_schema.container.index_file import IndexFile, index_bytes
from reelcache.cache_schema.container.tables import (
    ABOUT,
    ANNOTATION_COLUMNS,
    ANNOTATIONS,
    FORMAT_VERSION,
    LEDGER,
    ORIGIN_COLUMN,
    RARE_COLUMNS,
    SEARCH_COLUMNS,
    SPAN_COLUMNS,
    FieldTypes,
    GroupData,
    feature_columns,
    is_safe_name,
    parse_fields,
    search_columns,
)
from reelcache.cache_schema.container.zarr_v3 import ZarrReader, ZarrWriter
from reelcache.cache_schema.records import DamageError
from reelcache.seals import SEAL, digest

Format = Literal["hdf5", "zarr"]
SUFFIXES: dict[Format, str] = {"hdf5": ".h5", "zarr": ".zarr"}
INDEX_SUFFIX = ".index"
LONG_FIELD_BYTES = 256 * 1024  # A field in which an item takes more has a checksum for each chunk.
_OF_CHUNKS = "@chunks"
_BAD_CONTENT = (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RuntimeError)
_BY_CAPTION = ("captions", ORIGIN_COLUMN, *SPAN_COLUMNS)


def write_container(
    path: Path, format: Format, tables: Iterable[tuple[str, GroupData]], about: Mapping[str, str] | None = None
) -> None:
    """Write groups to a new file or folder, which appears at ``path`` once it is whole and on the disk."""
    create = Hdf5Writer.create if format == "hdf5" else ZarrWriter.create
    with publishing(path) as temporary, create(temporary) as container:
        groups: dict[str, dict[str, Any]] = {}
        for group, table in tables:
            container.group(group, groups.setdefault(group, table.attributes))
            for name, column in table.columns.items():
                axis = "item_edge" if name.endswith("_offsets") else "item"
                axis = "caption" if group == ANNOTATIONS and name in _BY_CAPTION else axis
                if column.dtype == object:
                    container.text(f"{group}/{name}", axis, list(each_to_utf8(column)))
                else:
                    container.array(f"{group}/{name}", Chunking.of_column(column.dtype, len(column)), axis, [column])
            for name in table.fields:
                _write_field(container, group, table, name)
        container.group("", {"reelcache_format": FORMAT_VERSION, **(about or {}), SEAL: _seal(groups, about)})


def _write_field(container: Hdf5Writer | ZarrWriter, group: str, table: GroupData, name: str) -> None:
    (dtype, shape), offsets = table.fields[name], table.columns[f"{name}_offsets"]
    chunking = Chunking.of_field(np.dtype(dtype.str), (int(offsets[-1]), *shape))
    path, pieces = f"{group}/{name}", table.rows(name, chunking, container.framing)
    if np.diff(offsets).max(initial=0) * chunking.row_bytes <= LONG_FIELD_BYTES:
        container.array(path, chunking, f"{name}_row", pieces)
        return
    checksums = ChunkChecksums(table.columns[f"{name}_checksums"])
    container.array(path, chunking, f"{name}_row", checksums.noting(encode_chunks(chunking, pieces, container.framing)))
    column = np.array(checksums.values, np.uint64)
    container.array(path + _OF_CHUNKS, Chunking.of_column(column.dtype, len(column)), f"{name}_chunk", [column])


def _seal(groups: Mapping[str, Any], about: Mapping[str, str] | None) -> str:
    return digest({**groups, "": about} if about else groups)


def _about(attributes: Mapping[str, Any]) -> dict[str, str]:
    return {key: str(attributes[key]) for key in ABOUT if key in attributes}


def write_segment(folder: Folder, name: str, format: Format, tables: Mapping[str, GroupData]) -> None:
    """``name`` is its path in the store, without a suffix."""
    index = index_bytes(tables)
    with folder.adding(name + SUFFIXES[format]) as path:
        write_container(path, format, tables.items())
    folder.replace(name + INDEX_SUFFIX, index)


@contextmanager
def _reporting_damage(name: str) -> Iterator[None]:
    """Tell bad bytes from trouble that passes, such as a lost connection or a lack of permission."""
    try:
        yield
    except FileNotFoundError as error:
        raise DamageError(f"{name} is missing, or a part of it is") from error
    except (DamageError, OSError, zlib.error, *_BAD_CONTENT) as error:
        # ESTALE is NFS's "deleted", and EINVAL comes of seeking to an offset that is nonsense.
        if isinstance(error, OSError) and error.errno not in (None, errno.ESTALE, errno.EINVAL):
            raise
        raise DamageError(f"{name} cannot be read: {error}") from error


class Segment:
    """Reads one container. Whatever is wrong with its bytes is raised as a ``DamageError``."""

    def __init__(
        self, files: Files, path: str, format: Format, *, index: IndexFile | None = None, present: bool = True
    ) -> None:
        self.name = path.rsplit("/", 1)[-1]
        self.stem = self.name.partition(".")[0]
        self.present = present
        self.has_index_file = bool(index and index.exists)
        self._address = files, path, format
        self._reader = (Hdf5Reader if format == "hdf5" else ZarrReader)(files, path)
        self._arrays: dict[str, StoredArray] = {}
        self._columns: dict[tuple[str, str], np.ndarray] = {}
        self._chunk_checksums: dict[tuple[str, str], ChunkChecksums | None] = {}
        self._loaders: dict[str, dict[str, Callable[[], np.ndarray]]] = {}
        self._index = index if index and index.valid else None
        self.indexed = self._index is not None
        root: dict[str, Any] = {}
        with self.reading():
            if self._index:
                self.groups = self._index.attributes()
                self.version = next((group["reelcache_format"] for group in self.groups.values()), FORMAT_VERSION)
            else:
                self.groups = self._reader.attributes()
                root = self.groups.pop("", {})
                self.version = root.get("reelcache_format")
                if root and old_formats.has_checksum(root) and root.get(SEAL) != _seal(self.groups, _about(root)):
                    raise DamageError("its attributes do not match their checksum")
            self.about = _about(root) or _about(self.groups.get(LEDGER, {}))
            for name in self.features:
                if not is_safe_name(name):
                    raise DamageError(f"{name!r} cannot name a feature")

    @property
    def features(self) -> list[str]:
        """The groups that have records and fields, which attached weights have too."""
        return [name for name in self.groups if name not in (ANNOTATIONS, LEDGER)]

    @cached_property
    def replaces(self) -> list[str]:
        """The stems of all segments that have been merged into this one."""
        with self.reading():
            return list(map(str, json.loads(self.groups[LEDGER]["replaces"]))) if LEDGER in self.groups else []

    def copy_in(self, folder: str) -> "Segment":
        """The same segment, with its container read from a local folder."""
        _, path, format = self._address
        if path == (copy := f"{folder}/{self.name}"):
            return self
        return Segment(LocalFiles(), copy, format, index=self._index, present=self.present)

    def reading(self) -> Any:
        return _reporting_damage(self.name)

    def arrays(self, group: str, names: Iterable[str]) -> list[StoredArray]:
        paths = [f"{group}/{name}" for name in names]
        if new := [path for path in paths if path not in self._arrays]:
            with self.reading():
                self._arrays.update(zip(new, self._reader.arrays(new), strict=True))
        return [self._arrays[path] for path in paths]

    def chunk_checksums(self, group: str, name: str) -> ChunkChecksums | None:
        """Those of a field. Where there are none, or they cannot be read, its items can only be checked whole."""
        if (group, name) not in self._chunk_checksums:
            try:
                with self.reading():
                    values = self.arrays(group, [name + _OF_CHUNKS])[0].column()
                self._chunk_checksums[group, name] = ChunkChecksums(self.column(group, f"{name}_checksums"), values)
            except DamageError:
                self._chunk_checksums[group, name] = None
        return self._chunk_checksums[group, name]

    def length(self, group: str) -> int:
        """Its number of records."""
        if self._index is None:
            return len(self.column(group, "generations"))
        with self.reading():
            return self._index.length(group, "generations")

    def column(self, group: str, name: str) -> np.ndarray:
        """A whole column, which is kept."""
        if (group, name) not in self._columns:
            if self._is_indexed(group, name):
                self._columns[group, name] = self.take(group, name)
            elif origin := SEARCH_COLUMNS.get(name):
                texts = self.take(group, origin)
                with self.reading():
                    self._columns |= {(group, key): one for key, one in search_columns(origin, texts).items()}
            else:
                self._columns[group, name] = self._container_column(group, name)
        return self._columns[group, name]

    def take(self, group: str, name: str, rows: np.ndarray | None = None) -> np.ndarray:
        """A column, or its ``rows``, which rise. What comes from the index file is not kept."""
        if self._index and self._is_indexed(group, name) and (group, name) not in self._columns:
            with self.reading():
                return self._index.column(group, name, rows)
        return self.column(group, name) if rows is None else self.column(group, name)[rows]

    def metadata_damage(self) -> str:
        """What is wrong with the container's attributes and columns, or with their copy in the index file."""
        try:
            own = Segment(*self._address) if self.indexed else self
            own.load_columns()
            for group, (name, origin) in product(own.groups, SEARCH_COLUMNS.items()):
                if origin in own.column_names(group):
                    own.column(group, name)
        except DamageError as error:
            return str(error)
        if copies := own._reader.copies_damage():
            return f"{self.name}/{copies}"
        if not self.indexed:
            return f"the index file of {self.name} is damaged" if self.has_index_file else ""
        same = own.groups == self.groups and all(
            np.array_equal(column, self.take(*key), equal_nan=column.dtype.kind == "f")
            for key, column in own._columns.items()
        )
        return "" if same else f"{self.name} does not agree with its index file"

    def load_columns(self) -> None:
        """Read every column now, in case a compaction takes the container away."""
        for group in self.groups:
            for name in self.column_names(group):
                self.column(group, name)

    def column_names(self, group: str) -> list[str]:
        if group == ANNOTATIONS:
            spans = SPAN_COLUMNS if self.groups[group].get("timed") else ()
            origins = [ORIGIN_COLUMN] if self.groups[group].get("origins") else []
            rare = [name for name, attribute in RARE_COLUMNS.items() if self.groups[group].get(attribute)]
            return [*ANNOTATION_COLUMNS, *spans, *origins, *rare]
        return ["ids", "generations"] if group == LEDGER else feature_columns(self.fields(group))

    def fields(self, group: str) -> FieldTypes:
        with self.reading():
            return dict(parse_fields(self.groups[group]["fields"]))

    def _is_indexed(self, group: str, name: str) -> bool:
        """An index file of an earlier format lacks the columns for searching."""
        return self._index is not None and (name not in SEARCH_COLUMNS or self._index.has(group, name))

    def _container_column(self, group: str, name: str) -> np.ndarray:
        """Zarr's metadata has no checksum, so the columns must agree on their length."""
        names, count = self.column_names(group), None
        if group == ANNOTATIONS and name in _BY_CAPTION:
            count = self.column(group, "captions_offsets")[-1]
        elif name != "generations":
            count = len(self.column(group, "generations")) + name.endswith("_offsets")
        with self.reading():
            if group not in self._loaders:
                loaders = self._reader.columns(f"{group}/{each}" for each in names)
                self._loaders[group] = dict(zip(names, loaders, strict=True))
            column = self._loaders[group][name]()
            if count not in (None, len(column)):
                raise DamageError(f"{group}/{name} has the wrong length")
        return column
