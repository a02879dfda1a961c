"""Decides which of an item's records, in all the segments, is the one that counts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from reelcache.cache_schema.container.items import ItemArrays, scan_rows
from reelcache.cache_schema.container.segments import Segment
from reelcache.cache_schema.container.tables import ANNOTATIONS, LEDGER, id_digest
from reelcache.cache_schema.records import DAMAGED, FAILED, OK, DamageError

# Among equal generations the lowest value wins, so an item beats a failure, and a whole one a partial one.
_TIE_BREAKS: dict[str, list[str]] = {ANNOTATIONS: ["checksums"], LEDGER: []}
_FEATURE_TIE_BREAK = ["status", "partial", "checksums"]


class LatestRecords:
    """The newest record of each id in one group, over all the segments that have the group.

    A *position* counts the records of these segments laid end to end, which is also their order on the disk.
    ``hidden`` are the positions of the values that `verify` has marked as damaged, and that still cannot be read.
    """

    def __init__(self, group: str, segments: list[Segment], void_until: Mapping[str, int]) -> None:
        self.group, self.segments = group, segments
        tie_break = _TIE_BREAKS.get(group, _FEATURE_TIE_BREAK)
        self.deciding_columns = ["generations", *tie_break]
        self._columns: dict[str, np.ndarray] = {}
        counts = [len(segment.column(group, "generations")) for segment in segments]
        self.starts = np.cumsum([0, *counts])
        # Compaction copies records, so one can be in two segments. A copy whose segment is there goes first.
        self.present = np.repeat(np.array([segment.present for segment in segments], bool), counts)
        ties = [~self.column(name) for name in reversed(tie_break)]
        order = np.lexsort([self.present, *ties, self.column("generations")])
        if void_until:
            until = np.fromiter((void_until.get(id_digest(id), -1) for id in self.column("ids").tolist()), np.int64)
            order = order[(self.column("generations") > until)[order]]
        self.positions = self._last_of_each_id(order)
        self.hidden: dict[str, int] = {}
        if group not in _TIE_BREAKS:
            self._review_marks(order)

    def _last_of_each_id(self, order: np.ndarray) -> dict[str, int]:
        return dict(zip(self.column("ids")[order].tolist(), order.tolist(), strict=True))

    def _review_marks(self, order: np.ndarray) -> None:
        """A mark of damage stands only while the values cannot be read, since a copy may just not have finished."""
        marks = self.column("status") == FAILED
        if marks.any():
            marks[marks] = [reason.startswith(DAMAGED) for reason in self.column("reasons")[marks]]
        if not marks.any():
            return
        beneath = self._last_of_each_id(order[~marks[order]])
        self.hidden = {
            id: at for id, at in beneath.items() if marks[self.positions[id]] and self.column("status")[at] == OK
        }
        for segment, rows in self.by_segment(np.sort(np.fromiter(self.hidden.values(), np.int64))):
            # If the first can be read the file has arrived, and need not all be read at each opening.
            if isinstance(next(scan_rows(segment, self.group, rows[:1]))[1], DamageError):
                whole = [id for id, item in scan_rows(segment, self.group, rows) if not isinstance(item, DamageError)]
            else:
                whole = segment.column(self.group, "ids")[rows].tolist()
            self.positions |= {id: self.hidden.pop(id) for id in whole}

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

    def scan(
        self, positions: np.ndarray, fields: Sequence[str] | None = None
    ) -> Iterator[tuple[str, ItemArrays | DamageError]]:
        for segment, rows in self.by_segment(positions):
            yield from scan_rows(segment, self.group, rows, fields)
