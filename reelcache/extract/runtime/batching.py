"""Packs rows of one feature, from any items, into batches of one shape."""

import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reelcache.extract.backends.rows import count_of, each, parts_of, put, shape_of, take
from reelcache.extract.runtime.assembly import Assembly

# Frames of many sizes would otherwise each keep a half-empty batch waiting.
_MAX_OPEN_BATCHES = 8
_MAX_SPARE_BATCHES = 4


Allocate = Callable[[int], np.ndarray]
"""Gives that many bytes."""


@dataclass
class RowBatch:
    """``data`` has room for ``capacity`` rows, of which the first ``rows`` are filled."""

    feature: str
    data: Any
    capacity: int
    slots: list[tuple[Assembly, int, slice]] = field(default_factory=list)
    rows: int = 0
    opened: float = field(default_factory=time.monotonic)

    def filled(self) -> Any:
        return take(self.data, slice(self.rows))

    def hand_back(self, outputs: dict[str, np.ndarray]) -> None:
        for assembly, slot, place in self.slots:
            assembly.fill(slot, take(outputs, place))


class Batcher:
    def __init__(self, allocate: Allocate) -> None:
        self._allocate = allocate
        self._open: dict[tuple, RowBatch] = {}
        self._spare: deque[Any] = deque(maxlen=_MAX_SPARE_BATCHES)
        self._lock = threading.Lock()

    def add(self, assembly: Assembly, data: Any, times: np.ndarray, *, batch_rows: int) -> list[RowBatch]:
        """Copy the rows, and return the batches that are now ready."""
        ready, shape, start, count = [], shape_of(data), 0, count_of(data)
        with self._lock:
            while start < count:
                if (batch := self._open.get(shape)) is None:
                    batch = RowBatch(assembly.feature.name, self._room_for(data, batch_rows), batch_rows)
                    self._open[shape] = batch
                taken = min(count - start, batch.capacity - batch.rows)
                given, place = slice(start, start + taken), slice(batch.rows, batch.rows + taken)
                put(batch.data, place, take(data, given))
                batch.slots.append((assembly, assembly.reserve(times[given]), place))
                batch.rows, start = place.stop, given.stop
                if batch.rows == batch.capacity:
                    ready.append(self._open.pop(shape))
            if len(self._open) > _MAX_OPEN_BATCHES:
                ready.append(self._open.pop(next(iter(self._open))))
        return ready

    def take_older_than(self, seconds: float) -> list[RowBatch]:
        now = time.monotonic()
        with self._lock:
            stale = [shape for shape, batch in self._open.items() if now - batch.opened >= seconds]
            return [self._open.pop(shape) for shape in stale]

    def recycle(self, batch: RowBatch) -> None:
        """Keep the memory of a batch that has run, as fresh pages cost more than filling them does."""
        self._spare.append(batch.data)

    def _room_for(self, like: Any, rows: int) -> Any:
        while self._spare:
            spare = self._spare.pop()
            if (count_of(spare), shape_of(spare), _dtypes(spare)) == (rows, shape_of(like), _dtypes(like)):
                return spare
        return each(
            like, lambda part: self._allocate(rows * part[:1].nbytes).view(part.dtype).reshape(rows, *part.shape[1:])
        )


def _dtypes(rows: Any) -> list[np.dtype]:
    return [part.dtype for part in parts_of(rows)]
