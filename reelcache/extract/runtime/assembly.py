"""Gathers one item's rows of one feature as they come back from different batches, and finishes them."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from reelcache.cache_schema.records import Source
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.media.events import Done
from reelcache.extract.spool import Spool

ItemFields = dict[str, Any]


class Assembly:
    """Calls ``on_complete`` once, when it has been closed and every reserved slot is filled."""

    def __init__(self, item_id: str, feature: BoundExtractor, on_complete: Callable[["Assembly"], None]) -> None:
        self.item_id, self.feature = item_id, feature
        self.source: Source | None = None
        self.done: Done | None = None
        self.for_finish: ItemFields = {}  # Beside the joined rows.
        self._on_complete = on_complete
        self._slots: list[ItemFields] = []
        # Only what `prepare` returns can be spooled, since batches come back in any order.
        self._spools = {key: Spool() for key in feature.extractor.spooled if not feature.batched}
        self._outstanding = 1  # Closing counts as one.
        self._lock = threading.Lock()

    def afresh(self) -> "Assembly":
        """An empty one to take its place. This one is never closed, so its rows that are in flight come to nothing."""
        successor = Assembly(self.item_id, self.feature, self._on_complete)
        successor.source = self.source
        return successor

    def reserve(self, times: np.ndarray) -> int:
        with self._lock:
            self._outstanding += 1
            self._slots.append({"times": times.copy()})
            return len(self._slots) - 1

    def fill(self, slot: int, fields: ItemFields) -> None:
        for key, spool in self._spools.items():
            spool.append(fields.pop(key))
        self._slots[slot].update(fields)
        self._count_down()

    def close(self, done: Done) -> None:
        self.done = done
        self._count_down()

    def _count_down(self) -> None:
        with self._lock:
            self._outstanding -= 1
            complete = not self._outstanding
        if complete:
            self._on_complete(self)

    def joined(self) -> ItemFields:
        slots, self._slots = self._slots, []
        if len(slots) == 1:
            rows = slots[0]
        else:
            rows = {key: np.concatenate([slot.pop(key) for slot in slots]) for key in list(slots[0] if slots else ())}
        if rows and self.done and self.done.end_seconds is not None:
            rows["end_times"] = np.append(rows["times"][1:], self.done.end_seconds)
        return rows | self._spools | self.for_finish


def finish(feature: BoundExtractor, fields: ItemFields) -> dict[str, np.ndarray] | None:
    """Run the per-item step. ``None`` means absent; a ``ValueError`` means that nothing may be stored."""
    finished = feature.extractor.finish(fields)
    if finished is None:
        return None
    arrays = {key: np.asarray(value) for key, value in finished.items()}
    for key, values in arrays.items():
        if values.dtype.kind not in "biufTU" or not values.ndim:
            raise ValueError(f"the field {key!r} is not an array of numbers or of strings")
        if values.dtype.kind == "f" and not _all_finite(values):
            raise ValueError(f"the field {key!r} holds NaN or infinity as {values.dtype}")
    return arrays


def _all_finite(values: np.ndarray) -> bool:
    if values.dtype == np.float16:  # NumPy emulates float16 slowly; the exponent bits say the same.
        return bool((values.view(np.uint16) & 0x7FFF).max(initial=0) < 0x7C00)
    return np.count_nonzero(np.isfinite(values)) == values.size
