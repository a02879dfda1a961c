"""Builds one group from chosen rows of many segments, streaming and checking the arrays."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import xxhash

from reelcache.cache_schema.annotation_columns import AnnotationColumns
from reelcache.cache_schema.container import tables
from reelcache.cache_schema.container.arrays import Chunking, StoredArray
from reelcache.cache_schema.container.items import batches, read_field
from reelcache.cache_schema.container.segments import Segment
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import OK, DamageError
from reelcache.errors import ReelcacheError

Parts = Sequence[tuple[Segment, np.ndarray]]
"""Segments, each with its chosen rows in rising order."""


def merged_annotations(parts: Parts) -> tables.GroupData:
    annotations = AnnotationColumns.of_segments(parts)
    return tables.annotation_table(annotations.annotations(), annotations.column("generations").tolist())


def merged_feature(
    name: str,
    provenance: Provenance,
    claim: int,
    parts: Parts,
    on_copied: Callable[[int, int], None] = lambda done, total: None,
) -> tables.GroupData:
    """``on_copied`` hears how many of the items' arrays have been written, and how many there are."""
    stored = [(segment, rows[segment.column(name, "status")[rows] == OK]) for segment, rows in parts]
    stored = [(segment, rows) for segment, rows in stored if len(rows)]
    fields = stored[0][0].fields(name) if stored else {}
    for segment, _ in stored:
        if not tables.same_fields(segment.fields(name), fields):
            raise ReelcacheError(
                f"Some items of {name!r} have {tables.show_fields(fields)}, and others "
                f"{tables.show_fields(segment.fields(name))}. Remove the feature and extract it again."
            )

    with_values = {segment for segment, _ in stored}

    def joined(column: str, dtype: str, change: Callable[[np.ndarray], np.ndarray] = np.asarray) -> np.ndarray:
        # A segment that holds only failures has no columns for the fields.
        pieces = [
            change(segment.column(name, column))[rows]
            if column in tables.RECORD_COLUMNS or segment in with_values
            else np.zeros(len(rows), dtype)
            for segment, rows in parts
        ]
        return np.concatenate([np.empty(0, dtype), *pieces])

    columns = {column: joined(column, dtype) for column, dtype in tables.RECORD_COLUMNS.items()}
    for field in fields:
        columns[f"{field}_offsets"] = tables.offsets_of(joined(f"{field}_offsets", "i8", np.diff))
        columns[f"{field}_checksums"] = joined(f"{field}_checksums", "u8")
    done, total = 0, len(fields) * sum(len(rows) for _, rows in stored)

    def rows_of(field: str, chunking: Chunking, framing: int) -> Iterator[np.ndarray | bytes]:
        nonlocal done
        for segment, rows in stored:
            array = segment.arrays(name, fields)[list(fields).index(field)]
            alike = array.framing == framing and array.chunking.chunk_shape == chunking.chunk_shape
            for batch in batches(segment, name, rows, [field]):
                if alike and chunking.compressed and chunking.chunk_rows == 1:
                    for row in batch:
                        yield from _checked_chunks(segment, name, field, array, row)
                else:
                    block, places = read_field(segment, name, batch, field)
                    yield from [block] if batch[-1] - batch[0] < len(batch) else map(block.__getitem__, places)
                done += len(batch)
                on_copied(done, total)

    return tables.GroupData(tables.feature_attributes(provenance, fields, claim), columns, fields, rows_of)


def _checked_chunks(segment: Segment, group: str, field: str, array: StoredArray, row: int) -> list[bytes]:
    """An item's compressed rows as they are. Checking them costs a fraction of compressing them again."""
    start, stop = segment.column(group, f"{field}_offsets")[row : row + 2].tolist()
    checksum = xxhash.xxh3_64()
    with segment.reading():
        chunks = list(array.chunks(start, stop))
        for chunk in chunks:
            checksum.update(array.inflate(chunk))
    if checksum.intdigest() != segment.column(group, f"{field}_checksums").item(row):
        raise DamageError(f"{field!r} in {segment.name} does not match its checksum")
    return [bytes(chunk) for chunk in chunks]
