"""Reads the items of one feature, checking each against its checksum."""

import json
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np

from reelcache.cache_schema.container.contents import Contents
from reelcache.cache_schema.container.segments import LatestRecords, Segment
from reelcache.cache_schema.container.tables import FieldTypes, field_checksum, offsets_of
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import FAILED, OK, STATUSES, TRIED_WITH, DamageError, Record, Source
from reelcache.errors import ReelcacheError, unknown

ItemArrays = dict[str, np.ndarray]
_BATCH_BYTES = 16 * 1024 * 1024
_GAP_BYTES = 256 * 1024


class MissingKeyError(ReelcacheError, KeyError):
    """A feature or item that the store does not have."""

    __str__ = Exception.__str__


class Records(Mapping[str, Record]):
    """The newest record of each id, built when it is asked for."""

    def __init__(self, latest: LatestRecords) -> None:
        self._positions = latest.positions
        self._columns = [latest.column(name) for name in ("status", "sources", "reasons", "partial", "checksums")]

    def __getitem__(self, id: str) -> Record:
        at = self._positions[id]
        statuses, sources, reasons, partial, checksums = self._columns
        status = statuses.item(at)
        checksum = f"{checksums.item(at):016x}" if status == OK else ""
        reason, _, tried_with = reasons[at].partition(TRIED_WITH)
        source = Source(*json.loads(sources[at]))
        return Record(STATUSES[status], source, reason, bool(partial[at]), checksum, tried_with)

    def sources(self, parsed: dict[str, Source]) -> dict[str, Source]:
        """Every record's source. An item's features mostly have the same one, so they can share ``parsed``."""
        texts = self._columns[1][list(self._positions.values())].tolist()
        parsed |= {text: Source(*json.loads(text)) for text in set(texts).difference(parsed)}
        return {id: parsed[text] for id, text in zip(self._positions, texts, strict=True)}

    def failed_ids(self) -> set[str]:
        failed = set(np.flatnonzero(self._columns[0] == FAILED).tolist())
        return {id for id, at in self._positions.items() if at in failed}

    def __contains__(self, id: object) -> bool:
        return id in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._positions)


def item_sizes(segment: Segment, group: str, fields: Iterable[str]) -> np.ndarray:
    """The bytes that each of a segment's items takes in memory."""
    sizes = np.zeros(len(segment.column(group, "status")), np.int64)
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


def read_rows(segment: Segment, group: str, rows: Sequence[int], fields: Sequence[str]) -> list[ItemArrays]:
    """Read and check the items of one batch."""
    items: list[ItemArrays] = [{} for _ in rows]
    described = segment.fields(group)
    for name, array in zip(fields, segment.arrays(group, fields), strict=True):
        offsets, checksums = (segment.column(group, f"{name}_{part}") for part in ("offsets", "checksums"))
        first = offsets.item(rows[0])
        with segment.reading():
            if (array.layout.dtype, array.layout.shape[1:]) != described[name]:
                raise DamageError(f"{name!r} has the wrong type or shape")
            block = array.rows(first, offsets.item(rows[-1] + 1))
        for item, row in zip(items, rows, strict=True):
            values = block[offsets.item(row) - first : offsets.item(row + 1) - first]
            if field_checksum(values) != checksums.item(row):
                raise DamageError(f"{name!r} in {segment.name} does not match its checksum")
            item[name] = values.copy() if len(rows) > 1 else values
    return items


def scan(
    latest: LatestRecords, positions: np.ndarray, fields: Sequence[str] | None = None
) -> Iterator[tuple[str, ItemArrays | DamageError]]:
    """Read the items at sorted positions, giving the error in place of each one that is damaged."""
    group = latest.group
    for segment, rows in latest.by_segment(positions):
        names = list(segment.fields(group) if fields is None else fields)
        ids = segment.column(group, "ids")
        for batch in batches(segment, group, rows, names):
            try:
                yield from zip(ids[batch], read_rows(segment, group, batch, names), strict=True)
            except DamageError:
                for row in batch:
                    try:
                        yield ids[row], read_rows(segment, group, [row], names)[0]
                    except DamageError as error:
                        yield ids[row], error


class Feature:
    """One feature of a store: ``feature[id]`` maps each field's name to a NumPy array.

    It may be shared between threads, inherited by a fork, and pickled.
    """

    def __init__(self, contents: Contents, name: str) -> None:
        self.name = name
        self._contents = contents
        self._successor: Feature | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._contents.root, self.name, self.provenance.fingerprint)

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

    @property
    def recipe(self) -> Provenance:
        """The released name of ``provenance``."""
        return self.provenance

    @cached_property
    def _latest(self) -> LatestRecords:
        return self._contents.latest(self.name)

    @cached_property
    def ids(self) -> list[str]:
        """The items that have this feature, sorted."""
        return sorted(self._latest.column("ids")[self._latest.stored].tolist())

    @cached_property
    def records(self) -> Records:
        """The newest record of each id, failures and absences included."""
        return Records(self._latest)

    @cached_property
    def fields(self) -> FieldTypes:
        """Each field's dtype and the shape of one row. Empty while no item has been stored."""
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
        position = self._latest.positions.get(id)
        return position is not None and self._latest.column("status").item(position) == OK

    def __getitem__(self, id: str) -> ItemArrays:
        return self.read(id)

    def read(self, id: str, fields: Sequence[str] | None = None) -> ItemArrays:
        """Read one item, or only some of its fields."""
        position = self._position(id)
        self._require_fields(fields)
        number = int(self._latest.starts.searchsorted(position, "right")) - 1
        segment, row = self._latest.segments[number], position - int(self._latest.starts[number])
        try:
            names = list(segment.fields(self.name) if fields is None else fields)
            return read_rows(segment, self.name, [row], names)[0]
        except DamageError as error:
            return self._after_compaction(id, segment, error).read(id, fields)

    def read_many(self, ids: Iterable[str], fields: Sequence[str] | None = None) -> Iterator[tuple[str, ItemArrays]]:
        """Read many items in large blocks. Each comes once, in the order in which they are stored."""
        self._require_fields(fields)
        positions = np.unique(np.fromiter(map(self._position, ids), np.int64))
        for id, item in scan(self._latest, positions, fields):
            yield id, self.read(id, fields) if isinstance(item, DamageError) else item

    def _position(self, id: str) -> int:
        if id in self:
            return self._latest.positions[id]
        record = self.records.get(id)
        why = f" ({record.status}: {record.reason})" if record else ""
        raise MissingKeyError(f"Feature {self.name!r} has no item {id!r}{why}.")

    def _require_fields(self, fields: Sequence[str] | None) -> None:
        for name in fields or ():
            if self.fields and name not in self.fields:
                raise MissingKeyError(unknown(f"field of {self.name}", name, self.fields))

    def _after_compaction(self, id: str, segment: Segment, error: DamageError) -> "Feature":
        """The feature as it is now, if ``segment`` could not be read because it was merged into another."""
        if self._contents.live:
            if self._successor is None or self._successor._relies_on(segment):
                self._successor = _reopen(self._contents.reopened(), self.name, self.provenance.fingerprint)
            if not self._successor._relies_on(segment):
                return self._successor
        raise DamageError(
            f"Item {id!r} of {self.name!r} is damaged: {error}. "
            f"Run `reelcache verify` on {self._contents.location} to see what is lost and how to repair it."
        ) from error

    def _relies_on(self, segment: Segment) -> bool:
        return any(other.name == segment.name for other in self._latest.segments)


def _reopen(contents: Contents, name: str, fingerprint: str) -> Feature:
    if name not in contents.claimed or contents.claimed[name].fingerprint != fingerprint:
        raise ReelcacheError(f"Feature {name!r} was removed from {contents.location} while it was being read.")
    return Feature(contents, name)


def _unpickle(location: str, name: str, fingerprint: str) -> Feature:
    return _reopen(Contents(location), name, fingerprint)
