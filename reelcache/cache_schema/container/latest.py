"""Decides which of an item's records, in all the segments, is the one that counts."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from reelcache.cache_schema.container.items import ItemArrays, scan_rows
from reelcache.cache_schema.container.keys import KEY, KeyIndex, keys_of
from reelcache.cache_schema.container.segments import Segment
from reelcache.cache_schema.container.tables import ANNOTATIONS, KEYS, LEDGER
from reelcache.cache_schema.records import DAMAGED, FAILED, OK, DamageError

# Among equal generations the lowest value wins, so an item beats a failure, and a whole one a partial one.
_TIE_BREAKS: dict[str, list[str]] = {ANNOTATIONS: ["checksums"], LEDGER: []}
_FEATURE_TIE_BREAK = ["status", "partial", "checksums"]
_ID_DIGEST = re.compile(r"[0-9a-f]{32}")


class LatestRecords:
    """The newest record of each id in one group, over all the segments that have the group.

    A *position* counts the records of these segments laid end to end, which is also their order on the disk. ``index``
    has the position of each id's key. ``hidden`` are the positions of the values that `verify` has marked as damaged,
    and that still cannot be read. A group that ``has_marks`` may read otherwise the next time that it is opened.
    """

    def __init__(self, group: str, segments: list[Segment], void_until: Mapping[str, int]) -> None:
        self.group, self.segments = group, segments
        self._tie_break = _TIE_BREAKS.get(group, _FEATURE_TIE_BREAK)
        self.deciding_columns = ["generations", *self._tie_break]
        self._columns: dict[str, np.ndarray] = {}
        self.starts = np.cumsum([0, *(segment.length(group) for segment in segments)])
        self._start_list: list[int] = self.starts.tolist()
        every = KeyIndex.of(self._whole(KEYS, KEY))
        if void_until:
            every = self._without_void(every, void_until)
        self.index = self._winners(every)
        self.hidden: dict[str, int] = {}
        self.has_marks = False
        if group not in _TIE_BREAKS:
            self._review_marks(every)

    @cached_property
    def present(self) -> np.ndarray:
        """For each position, whether its segment is there."""
        return np.repeat(np.array([segment.present for segment in self.segments], bool), np.diff(self.starts))

    def _without_void(self, records: KeyIndex, void_until: Mapping[str, int]) -> KeyIndex:
        digests = list(filter(_ID_DIGEST.fullmatch, void_until))
        entry = KeyIndex.of(np.array(list(map(bytes.fromhex, digests)), KEY)).find(records.keys)
        named, stands = np.flatnonzero(entry >= 0), entry < 0
        until = np.array([void_until[digest] for digest in digests], np.int64)
        stands[named] = self.take("generations", records.values[named]) > until[entry[named]]
        return KeyIndex(records.keys[stands], records.values[stands])

    def _winners(self, records: KeyIndex) -> KeyIndex:
        """Of the records that share a key, the best. Most have no rival, and their other columns are not read."""
        keys, positions = records.keys, records.values.copy()
        is_last = np.ones(len(keys), bool)
        is_last[:-1] = keys[:-1] != keys[1:]
        if is_last.all():
            return records
        contested = np.flatnonzero(~is_last | ~np.roll(is_last, 1))
        rivals = positions[contested]
        ties = [~self.take(name, rivals) for name in reversed(self._tie_break)]
        contest = np.cumsum(np.roll(is_last, 1)[contested])
        # Compaction copies records, so one can be in two segments. A copy whose segment is there goes first.
        order = np.lexsort([rivals, self.present[rivals], *ties, self.take("generations", rivals), contest])
        positions[contested] = rivals[order]
        return KeyIndex(keys[is_last], positions[is_last])

    def _review_marks(self, records: KeyIndex) -> None:
        """A mark of damage stands only while the values cannot be read, since a copy may just not have finished."""
        marks = self.column("status") == FAILED
        marks[marks] = [reason.startswith(DAMAGED) for reason in self.take("reasons", np.flatnonzero(marks))]
        self.has_marks = bool(marks.any())
        if not self.has_marks:
            return
        unmarked, marked = ~marks[records.values], np.flatnonzero(marks[self.index.values])
        beneath = self._winners(KeyIndex(records.keys[unmarked], records.values[unmarked]))
        found = beneath.find(self.index.keys[marked])
        has_values = (found >= 0) & (self.column("status")[found] == OK)
        marked, found = marked[has_values], found[has_values]
        ids = self.take("ids", found).tolist()
        self.hidden, places = dict(zip(ids, found.tolist(), strict=True)), dict(zip(ids, marked, strict=True))
        for segment, rows in self.by_segment(np.sort(found)):
            # If the first can be read the file has arrived, and need not all be read at each opening.
            if isinstance(next(scan_rows(segment, self.group, rows[:1]))[1], DamageError):
                whole = [id for id, item in scan_rows(segment, self.group, rows) if not isinstance(item, DamageError)]
            else:
                whole = segment.take(self.group, "ids", rows).tolist()
            for id in whole:
                self.index.values[places[id]] = self.hidden.pop(id)

    def _whole(self, name: str, dtype_if_empty: np.dtype | type = np.int64) -> np.ndarray:
        parts = [segment.take(self.group, name) for segment in self.segments]
        return np.concatenate(parts) if parts else np.empty(0, dtype_if_empty)

    def column(self, name: str) -> np.ndarray:
        """A column at all positions, which is kept."""
        if name not in self._columns:
            self._columns[name] = self._whole(name)
        return self._columns[name]

    def take(self, name: str, positions: np.ndarray) -> np.ndarray:
        """A column at positions in any order. Only their segments are read, and nothing is kept."""
        if name in self._columns:
            return self._columns[name][positions]
        if (np.diff(positions) <= 0).any():
            rising, places = np.unique(positions, return_inverse=True)
            return self.take(name, rising)[places]
        parts = [segment.take(self.group, name, rows) for segment, rows in self.by_segment(positions)]
        return np.concatenate(parts) if parts else np.empty(0, KEY if name == KEYS else np.int64)

    def find(self, ids: Iterable[str]) -> np.ndarray:
        """The position of each id, or -1."""
        return self.index.find(keys_of(ids))

    def statuses(self, positions: np.ndarray) -> np.ndarray:
        """The status at each position, or -1 for that of no record."""
        return np.append(self.column("status").astype(np.int8), np.int8(-1))[positions]

    @cached_property
    def positions(self) -> dict[str, int]:
        """Every id's position, for work that goes through the whole group."""
        in_order = self.in_order()
        return dict(zip(self.take("ids", in_order).tolist(), in_order.tolist(), strict=True))

    def in_order(self) -> np.ndarray:
        return np.sort(self.index.values)

    def with_status(self, status: int) -> np.ndarray:
        return np.sort(self.index.values[self.column("status")[self.index.values] == status])

    @cached_property
    def stored(self) -> np.ndarray:
        """The positions of the items that have values."""
        return self.with_status(OK)

    def locate(self, position: int) -> tuple[Segment, int]:
        """A position's segment, and its row there."""
        number = bisect_right(self._start_list, position) - 1
        return self.segments[number], position - self._start_list[number]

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
