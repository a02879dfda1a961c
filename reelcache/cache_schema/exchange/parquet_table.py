"""A feature as a Parquet table with a row for each item, as pandas, Polars and Hugging Face's datasets read it."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.cache_schema.container.items import ItemArrays
from reelcache.cache_schema.records import NO_ANNOTATION, Annotation
from reelcache.captions.caption_parquet import FIELD_MARK
from reelcache.errors import ReelcacheError, import_extra

SUFFIX = ".parquet"
_GROUP_BYTES = 64 << 20
_ID_COLUMNS = ("id", "video_id")
_NOTE_COLUMNS = ("id", "split", "category", "captions", "written_by", "timestamps")


def write_table(path: Path, items: Iterable[tuple[str, ItemArrays, Annotation | None]], *, timed: bool) -> None:
    """Each item is its id, its fields and its annotation. ``timed`` adds the column of the captions' spans."""
    arrow, parquet = _libraries()
    with ExitStack() as stack:
        writer = None
        for group in _row_groups(items):
            ids, fields, given = zip(*group, strict=True)
            if taken := fields[0].keys() & set(_NOTE_COLUMNS):
                raise ReelcacheError(f"The field {min(taken)!r} has the name of a column. Choose another with --field.")
            columns = {"id": arrow.array(ids, arrow.string())}
            columns |= {name: _nested([item[name] for item in fields]) for name in fields[0]}
            notes = [note or NO_ANNOTATION for note in given]
            columns["split"] = arrow.array([note.split for note in notes], arrow.string())
            columns["category"] = arrow.array([note.category for note in notes], arrow.string())
            columns["captions"] = arrow.array([note.captions for note in notes], arrow.list_(arrow.string()))
            columns["written_by"] = arrow.array([note.written_by for note in notes], arrow.string())
            if timed:
                spans = [[span or (None, None) for _, span in note.timed()] for note in notes]
                columns["timestamps"] = arrow.array(spans, arrow.list_(arrow.list_(arrow.float64())))
            marks = {name: {FIELD_MARK: "1"} for name in fields[0]}
            schema = [arrow.field(name, column.type, metadata=marks.get(name)) for name, column in columns.items()]
            table = arrow.table(columns, arrow.schema(schema))
            writer = writer or stack.enter_context(parquet.ParquetWriter(path, table.schema, write_page_checksum=True))
            writer.write_table(table)


def _row_groups(items: Iterable[tuple[str, ItemArrays, Any]]) -> Iterator[list[tuple[str, ItemArrays, Any]]]:
    group, size = [], 0
    for item in items:
        group.append(item)
        size += sum(array.nbytes for array in item[1].values())
        if size > _GROUP_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


def _nested(arrays: Sequence[np.ndarray]) -> Any:
    """A list of rows for each array. float16 becomes float32, as many readers of Parquet lack it."""
    arrow, _ = _libraries()
    joined = np.concatenate(arrays)
    if joined.dtype.kind == "T":
        column = arrow.array(joined.ravel().tolist(), arrow.string())
    else:
        column = arrow.array(joined.ravel().astype(np.float32) if joined.dtype == np.float16 else joined.ravel())
    for size in reversed(joined.shape[1:]):
        column = arrow.FixedSizeListArray.from_arrays(column, size)
    return arrow.ListArray.from_arrays(np.cumsum([0, *map(len, arrays)], dtype=np.int32), column)


class ListColumn:
    """A column of lists of numbers, indexed like a stack of arrays. The last row group that was read is kept."""

    dtype, ndim = np.dtype(np.float32), 2  # A row has its own dtype and shape.

    def __init__(self, file: Any, name: str) -> None:
        self.shape, self._name = (file.metadata.num_rows, -1), name
        self._starts = np.cumsum([0, *(group.num_rows for group in _groups_of(file))])
        self._group = lru_cache(1)(lambda number: file.read_row_group(number, [name])[0].combine_chunks())

    def __getitem__(self, row: int) -> np.ndarray:
        """A missing list is an empty array, and a missing number is NaN."""
        number = int(self._starts.searchsorted(row, "right")) - 1
        values = self._group(number).slice(row - self._starts[number], 1)
        shape: list[int] = []
        while hasattr(values, "value_lengths"):
            if len(lengths := set(values.value_lengths().fill_null(0).to_pylist())) > 1:
                raise ValueError(f"the lists in row {row + 1:,} of {self._name!r} differ in length")
            values, shape = values.flatten(), [*shape, max(lengths, default=0)]
        return values.to_numpy(zero_copy_only=False).reshape(shape)


def open_table(path: Path, stack: ExitStack) -> tuple[dict[str, np.ndarray | ListColumn], int]:
    """A table's ids and its columns of arrays, and how many values it declares."""
    arrow, parquet = _libraries()
    file = stack.enter_context(parquet.ParquetFile(path, page_checksum_verification=True))
    columns: dict[str, np.ndarray | ListColumn] = {}
    for column in file.schema_arrow:
        if column.name in _ID_COLUMNS and not arrow.types.is_nested(column.type):
            if (ids := file.read([column.name])[0]).null_count:
                raise ValueError(f"{ids.null_count:,} of its rows have no {column.name}")
            columns[column.name] = np.array(ids.to_pylist())
        elif "list" in str(column.type) and "string" not in str(column.type) and column.name not in _NOTE_COLUMNS:
            columns[column.name] = ListColumn(file, column.name)
    chunks = (group.column(leaf) for group in _groups_of(file) for leaf in range(group.num_columns))
    return columns, sum(chunk.num_values for chunk in chunks)


def _groups_of(file: Any) -> Iterator[Any]:
    return map(file.metadata.row_group, range(file.num_row_groups))


def _libraries() -> tuple[Any, Any]:
    return import_extra("pyarrow", extra="parquet"), import_extra("pyarrow.parquet", extra="parquet")
