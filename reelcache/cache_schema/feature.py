"""Reads the items of one feature, checking each against its checksum."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress, product
from typing import Any

import numpy as np

from reelcache.cache_schema.container.contents import Contents
from reelcache.cache_schema.container.items import ItemArrays, LongField, item_sizes, read_rows, scan_rows
from reelcache.cache_schema.container.latest import LatestRecords
from reelcache.cache_schema.container.segments import Segment
from reelcache.cache_schema.container.tables import FieldTypes, is_text, parse_sources
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import (
    ABSENT,
    DAMAGED,
    FAILED,
    OK,
    STATUSES,
    TRIED_WITH,
    DamageError,
    Record,
    Source,
)
from reelcache.errors import ReelcacheError, unknown

_RECORD_PARTS = ("status", "reasons", "partial", "checksums")


class MissingKeyError(ReelcacheError, KeyError):
    """A feature or item that the store does not have."""

    __str__ = Exception.__str__


class Records(Mapping[str, Record]):
    """The newest record of each id, built when it is asked for."""

    def __init__(self, latest: LatestRecords) -> None:
        self._latest = latest

    def __getitem__(self, id: str) -> Record:
        if (position := self._position(id)) < 0:
            raise KeyError(id)
        segment, row = self._latest.locate(position)
        source, *rest = (segment.column(self._latest.group, name).item(row) for name in ("sources", *_RECORD_PARTS))
        return _record(Source(*json.loads(source)), *rest)

    def among(self, ids: Iterable[str]) -> dict[str, Record]:
        """The records of those ids that have one. This is quicker than asking for each, and keeps no others."""
        positions = self._latest.find(ids := list(ids))
        return dict(zip(compress(ids, positions >= 0), self._records(positions[positions >= 0]), strict=True))

    def at(self, positions: np.ndarray) -> dict[str, Record]:
        return dict(zip(self._latest.take("ids", positions).tolist(), self._records(positions), strict=True))

    def _records(self, positions: np.ndarray) -> Iterator[Record]:
        parts = (self._latest.take(name, positions).tolist() for name in _RECORD_PARTS)
        return map(_record, parse_sources(self._latest.take("sources", positions)), *parts)

    def sources(self) -> dict[str, Source]:
        """Every record's source."""
        return dict(zip(self, parse_sources(self._latest.take("sources", self._latest.in_order())), strict=True))

    def failed_ids(self) -> set[str]:
        return set(self._latest.take("ids", self._latest.with_status(FAILED)).tolist())

    def _position(self, id: object) -> int:
        return self._latest.index.get(id) if isinstance(id, str) else -1

    def __contains__(self, id: object) -> bool:
        return self._position(id) >= 0

    def __iter__(self) -> Iterator[str]:
        return iter(self._latest.take("ids", self._latest.in_order()).tolist())

    def __len__(self) -> int:
        return len(self._latest.index.keys)


def _record(source: Source, status: int, reason: str, partial: int, checksum: int) -> Record:
    reason, _, tried_with = reason.partition(TRIED_WITH)
    return Record(
        STATUSES[status], source, reason, bool(partial), f"{checksum:016x}" if status == OK else "", tried_with
    )


def checksums_at(latest: LatestRecords, positions: np.ndarray) -> list[str | None]:
    """The ``checksum`` of the record at each position, or ``None`` where that is -1."""
    checksums = np.zeros(len(positions), np.uint64)
    checksums[positions >= 0] = latest.take("checksums", positions[positions >= 0])
    pairs = zip(latest.statuses(positions).tolist(), checksums.tolist(), strict=True)
    return [f"{checksum:016x}" if status == OK else None if status < 0 else "" for status, checksum in pairs]


def _decoded(item: ItemArrays, fields: FieldTypes) -> ItemArrays:
    for name in item:
        if is_text(fields[name][0]):
            item[name] = np.array(item[name].tobytes().decode().split("\0")[:-1], np.dtypes.StringDType())
    return item


class Feature:
    """One feature of a store: ``feature[id]`` maps each field's name to a NumPy array.

    It may be shared between threads, inherited by a fork, and pickled.
    """

    def __init__(self, contents: Contents, name: str) -> None:
        self.name = name
        self._contents = contents
        self._successor: Feature | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._contents.address, self.name, self.provenance.fingerprint)

    def __repr__(self) -> str:
        return f"<Feature {self.name!r}: {len(self)} items of {self.provenance.kind}>"

    @cached_property
    def provenance(self) -> Provenance:
        """How it was made."""
        copies = []
        for text in {segment.groups[self.name].get("recipe", "") for segment in self._contents.holders(self.name)}:
            with suppress(ValueError, TypeError):  # Reporting a damaged copy is left to `verify`.
                copies.append(Provenance.from_json(json.loads(text)))
        return self._contents.claimed[self.name].with_notes_of(copies)

    @cached_property
    def _latest(self) -> LatestRecords:
        return self._contents.latest(self.name)

    @cached_property
    def ids(self) -> list[str]:
        """The items that have this feature, sorted."""
        return sorted(self._latest.take("ids", self._latest.stored).tolist())

    @cached_property
    def records(self) -> Records:
        """The newest record of each id, failures and absences included."""
        return Records(self._latest)

    @cached_property
    def fields(self) -> FieldTypes:
        """Each field's dtype and the shape of one row. Empty while no item has been stored."""
        return {
            name: (np.dtypes.StringDType() if is_text(dtype) else dtype, shape)
            for name, (dtype, shape) in self._stored_fields.items()
        }

    @cached_property
    def _stored_fields(self) -> FieldTypes:
        return self._contents.fields(self.name)

    @cached_property
    def nbytes(self) -> int:
        """What all items take in memory."""
        parts = self._latest.by_segment(self._latest.stored)
        return sum(int(item_sizes(part, self.name, part.fields(self.name))[rows].sum()) for part, rows in parts)

    def __len__(self) -> int:
        return len(self._latest.stored)

    def __iter__(self) -> Iterator[str]:
        return iter(self.ids)

    def __contains__(self, id: str) -> bool:
        return self._stored_position(id) >= 0

    def __getitem__(self, id: str) -> ItemArrays:
        return self.read(id)

    def read(self, id: str, fields: Sequence[str] | None = None) -> ItemArrays:
        """Read one item, or only some of its fields."""
        segment, row = self._latest.locate(self._position(id))
        if (successor := self._successor_without(segment)) is not None:
            return successor.read(id, fields)
        self._require_fields(fields)
        try:
            names = list(segment.fields(self.name) if fields is None else fields)
            return _decoded(read_rows(segment, self.name, [row], names)[0], self._stored_fields)
        except DamageError as error:
            return self._after_compaction(id, segment, error).read(id, fields)

    def load_places(self) -> None:
        """Keep all that ``read`` and ``is_absent`` need of the index files, for a store that reads those on demand."""
        for segment, _ in self._latest.by_segment(self._latest.stored):
            for name, part in product(segment.fields(self.name), ("offsets", "checksums")):
                segment.column(self.name, f"{name}_{part}")

    def is_absent(self, id: str) -> bool:
        """Whether its source had nothing to extract."""
        position = self._latest.index.get(id)
        return position >= 0 and self._latest.column("status").item(position) == ABSENT

    def long_fields(self, id: str, fields: Sequence[str] | None = None) -> dict[str, LongField]:
        """Those fields of an item that can be read in parts. After a ``DamageError`` from one, ``read`` knows more."""
        segment, row = self._latest.locate(self._position(id))
        if (successor := self._successor_without(segment)) is not None:
            return successor.long_fields(id, fields)
        self._require_fields(fields)
        found = {name: LongField.of(segment, self.name, name, row) for name in fields or segment.fields(self.name)}
        return {name: field for name, field in found.items() if field is not None}

    def read_many(self, ids: Iterable[str], fields: Sequence[str] | None = None) -> Iterator[tuple[str, ItemArrays]]:
        """Read many items in large blocks. Each comes once, in the order in which they are stored."""
        self._require_fields(fields)
        positions = self._latest.find(ids := list(ids))
        if len(lacking := np.flatnonzero(self._latest.statuses(positions) != OK)):
            raise self._missing(ids[lacking[0]])
        moved: list[str] = []  # The items of segments that a compaction has taken away.
        for segment, rows in self._latest.by_segment(np.unique(positions)):
            unread = segment.column(self.name, "ids")[rows].tolist()[::-1]
            if self._successor_without(segment) is None:
                for id, item in scan_rows(segment, self.name, rows, fields):
                    if isinstance(item, DamageError):
                        self._after_compaction(id, segment, item)
                        break
                    yield unread.pop(), _decoded(item, self._stored_fields)
            moved += reversed(unread)
        if moved and self._successor is not None:
            yield from self._successor.read_many(moved, fields)

    @property
    def vector_field(self) -> str | None:
        """The field whose rows are vectors that describe the item: ``values``, or for maps ``pooled``."""
        for name in ("pooled", "values"):
            if name in self.fields and self.fields[name][0].kind in "biuf" and len(self.fields[name][1]) == 1:
                return name
        return None

    def require_vector_field(self) -> str:
        if self.vector_field is None:
            raise ReelcacheError(f"{self.name!r} holds no vectors. Its fields are: {', '.join(self.fields) or 'none'}.")
        return self.vector_field

    def matrix(self) -> tuple[list[str], np.ndarray]:
        """The sorted ids, and each item's mean row as one float32 array (N, D)."""
        self.require_undamaged()
        field, rows = self.require_vector_field(), {id: row for row, id in enumerate(self.ids)}
        means = np.empty((len(rows), *self.fields[field][1]), np.float32)
        for id, item in self.read_many(rows, [field]):
            means[rows[id]] = item[field].mean(axis=0, dtype=np.float64)
        return list(rows), means

    def require_undamaged(self, ids: Iterable[str] | None = None) -> None:
        """For results that must not pass over the items that `verify` has found damaged."""
        if not self._latest.has_marks:
            return
        failed = self.records.at(self._latest.with_status(FAILED))
        for id in sorted(failed if ids is None else failed.keys() & ids):
            if (reason := failed[id].reason).startswith(DAMAGED):
                raise DamageError(
                    f"Item {id!r} of {self.name!r} is {reason}. Finish copying the store, or repeat the `extract` or "
                    "`import` that made the item, or withdraw it with `reelcache remove --items`."
                )

    def _stored_position(self, id: str) -> int:
        position = self._latest.index.get(id) if isinstance(id, str) else -1
        return position if position >= 0 and self._latest.column("status").item(position) == OK else -1

    def _position(self, id: str) -> int:
        if (position := self._stored_position(id)) < 0:
            raise self._missing(id)
        return position

    def _missing(self, id: str) -> MissingKeyError:
        record = self.records.get(id)
        why = f" ({record.status}: {record.reason})" if record else ""
        return MissingKeyError(f"Feature {self.name!r} has no item {id!r}{why}.")

    def _require_fields(self, fields: Sequence[str] | None) -> None:
        for name in fields or ():
            if self.fields and name not in self.fields:
                raise MissingKeyError(unknown(f"field of {self.name}", name, self.fields))

    def _after_compaction(self, id: str, segment: Segment, error: DamageError) -> "Feature":
        """The feature as it is now, if ``segment`` could not be read because it was merged into another."""
        if self._contents.live:
            if self._successor is None or self._successor._relies_on(segment):
                self._successor = _reopen(
                    self._contents.reopened_to_last().require_complete(), self.name, self.provenance.fingerprint
                )
            if not self._successor._relies_on(segment):
                return self._successor
        raise DamageError(
            f"Item {id!r} of {self.name!r} is damaged: {error}. "
            f"Run `reelcache verify` on {self._contents.location} to see what is lost and how to repair it."
        ) from error

    def _successor_without(self, segment: Segment) -> "Feature | None":
        """The later feature, if one has been found already that shows ``segment`` to be gone."""
        successor = self._successor
        return None if successor is None or successor._relies_on(segment) else successor

    def _relies_on(self, segment: Segment) -> bool:
        return segment.name in self._segment_names

    @cached_property
    def _segment_names(self) -> set[str]:
        return {segment.name for segment in self._latest.segments}


def _reopen(contents: Contents, name: str, fingerprint: str) -> Feature:
    if name not in contents.claimed or contents.claimed[name].fingerprint != fingerprint:
        raise ReelcacheError(f"Feature {name!r} was removed from {contents.location} while it was being read.")
    return Feature(contents, name)


def _unpickle(location: str, name: str, fingerprint: str) -> Feature:
    return _reopen(Contents(location).require_complete(), name, fingerprint)
