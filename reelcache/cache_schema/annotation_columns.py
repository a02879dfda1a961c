"""A store's annotations as columns, for work that needs only some of their parts, or only some of the items."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, cached_property

import numpy as np

from reelcache.cache_schema.container.keys import KeyIndex, keys_of
from reelcache.cache_schema.container.latest import LatestRecords
from reelcache.cache_schema.container.segments import Segment
from reelcache.cache_schema.container.tables import (
    ANNOTATIONS,
    KEYS,
    ORIGIN_COLUMN,
    RARE_COLUMNS,
    SPAN_COLUMNS,
    annotation_checksum,
    annotation_table,
    offsets_of,
)
from reelcache.cache_schema.records import NO_ANNOTATION, Annotation
from reelcache.ngrams import expand

_COUNTS = "caption_counts"
_OF_CAPTIONS = {"captions": "", ORIGIN_COLUMN: np.uint64(0), **dict.fromkeys(SPAN_COLUMNS, np.nan)}
_TEXTS = ("ids", "splits", "categories", "source_ids", *RARE_COLUMNS)
_OF_ITEMS = {**dict.fromkeys(_TEXTS, object), _COUNTS: np.int64}
_ROWS_AT_ONCE = 16_384


class AnnotationColumns:
    """One row for each annotation. ``load`` gives a column of the container's, when it is first needed."""

    def __init__(self, load: Callable[[str], np.ndarray], *, timed: bool, keeps_order: bool = False) -> None:
        self._load, self.timed, self._keeps_order = load, timed, keeps_order
        self._columns: dict[str, np.ndarray] = {}

    @classmethod
    def of(cls, annotations: Mapping[str, Annotation]) -> "AnnotationColumns":
        """Their order is kept."""
        columns = annotation_table(annotations, [0] * len(annotations)).columns
        columns |= {KEYS: keys_of(annotations), _COUNTS: np.diff(columns["captions_offsets"])}
        columns.setdefault(ORIGIN_COLUMN, np.zeros(len(columns["captions"]), np.uint64))
        for name in RARE_COLUMNS:
            columns.setdefault(name, np.full(len(annotations), "", object))
        return cls(columns.__getitem__, timed=SPAN_COLUMNS[0] in columns, keeps_order=True)

    @classmethod
    def stored(cls, latest: LatestRecords, positions: np.ndarray) -> "AnnotationColumns":
        """The annotations at sorted positions, without the deletions."""
        is_deletion = latest.take("checksums", positions) == annotation_checksum(NO_ANNOTATION)
        return cls.of_segments(list(latest.by_segment(positions[~is_deletion])))

    @classmethod
    def of_segments(cls, parts: Sequence[tuple[Segment, np.ndarray]]) -> "AnnotationColumns":
        """The sorted rows of each segment."""

        def load(name: str) -> np.ndarray:
            if not parts:
                return keys_of([]) if name == KEYS else np.empty(0, _OF_ITEMS.get(name, object))
            return np.concatenate([_column(segment, rows, name) for segment, rows in parts])

        return cls(load, timed=any(segment.groups[ANNOTATIONS].get("timed") for segment, _ in parts))

    def __len__(self) -> int:
        return len(self.caption_counts)

    def column(self, name: str) -> np.ndarray:
        """``ids``, ``splits`` and ``categories`` have a string for each row, which is empty for none."""
        if name not in self._columns:
            self._columns[name] = self._load(name)
        return self._columns[name]

    @property
    def caption_counts(self) -> np.ndarray:
        return self.column(_COUNTS)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return offsets_of(self.caption_counts)

    @cached_property
    def index(self) -> KeyIndex:
        """The row of each id's key."""
        return KeyIndex.of(self.column(KEYS))

    def find(self, ids: Iterable[str]) -> np.ndarray:
        """The row of each id, or -1."""
        return self.index.find(keys_of(ids))

    def in_order(self, rows: np.ndarray | None = None) -> np.ndarray:
        """Sorted ``rows``, or all, in the order of ``Store.annotations``."""
        rows = np.arange(len(self)) if rows is None else rows
        return rows if self._keeps_order else rows[self.column("ids")[rows].argsort(kind="stable")]

    @cached_property
    def timed_counts(self) -> np.ndarray:
        """How many of each row's captions have a span."""
        if not self.timed:
            return np.zeros(len(self), np.int8)
        return np.diff(offsets_of(~np.isnan(self.column(SPAN_COLUMNS[0])))[self._offsets])

    def captions(self, rows: np.ndarray) -> Iterator[list[str]]:
        return self._lists(self.column("captions"), rows)

    def _lists(self, column: np.ndarray, rows: np.ndarray) -> Iterator[list]:
        """Each row's part of a column that has an entry for each caption."""
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            part = rows[start : start + _ROWS_AT_ONCE]
            values = column[expand(self._offsets[part], self.caption_counts[part])[1]].tolist()
            edges = offsets_of(self.caption_counts[part]).tolist()
            yield from map(values.__getitem__, map(slice, edges, edges[1:]))

    def annotations(self, rows: np.ndarray | None = None) -> dict[str, Annotation]:
        """Those of ``rows``, or all in the order of their rows."""
        rows = np.arange(len(self)) if rows is None else rows
        if not len(rows):
            return {}
        spans: dict[int, tuple] = {}
        if len(timed := rows[self.timed_counts[rows] > 0]):
            starts, ends = (self._lists(self.column(name), timed) for name in SPAN_COLUMNS)
            for row, *times in zip(timed.tolist(), starts, ends, strict=True):
                spans[row] = tuple(None if math.isnan(span[0]) else span for span in zip(*times, strict=True))
        texts = (self.column(name)[rows].tolist() for name in _TEXTS)
        origins = map(tuple, self._lists(self.column(ORIGIN_COLUMN), rows))
        shared = cache(lambda files: files if any(files) else ())  # A million rows share a few.
        return {
            id: Annotation(
                tuple(captions),
                split or None,
                category or None,
                json.loads(known) if known else None,
                spans.get(row, ()),
                shared(files),
                model or None,
                split_by or None,
            )
            for row, captions, files, id, split, category, known, model, split_by in zip(
                rows.tolist(), self.captions(rows), origins, *texts, strict=True
            )
        }


def _column(segment: Segment, rows: np.ndarray, name: str) -> np.ndarray:
    if name in RARE_COLUMNS and name not in segment.column_names(ANNOTATIONS):
        return np.full(len(rows), "", object)
    if name in ("splits", "categories", *RARE_COLUMNS):  # A million rows share a few strings.
        texts = segment.take(ANNOTATIONS, name, rows)
        return np.fromiter(map(sys.intern, texts), object, len(rows)) if any(texts) else texts
    if name != _COUNTS and name not in _OF_CAPTIONS:
        return segment.take(ANNOTATIONS, name, rows)
    offsets = segment.take(ANNOTATIONS, "captions_offsets")
    counts = offsets[rows + 1] - offsets[rows]
    if name == _COUNTS:
        return counts
    if name not in segment.column_names(ANNOTATIONS):
        return np.full(counts.sum(), _OF_CAPTIONS[name])
    if len(rows) == len(offsets) - 1:
        return segment.take(ANNOTATIONS, name)
    return segment.take(ANNOTATIONS, name, expand(offsets[rows], counts)[1])
