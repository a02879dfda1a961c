"""Packs rows of one feature, from any items, into batches of one shape."""

import threading
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reelcache.extract.backends.rows import count_of, shape_of, take
from reelcache.extract.runtime.assembly import Assembly

# Frames of many sizes would otherwise each keep a half-empty batch waiting.
_MAX_OPEN_BATCHES = 8


@dataclass
class RowBatch:
    feature: str
    chunks: list[Any] = field(default_factory=list)
    slots: list[tuple[Assembly, int]] = field(default_factory=list)
    rows: int = 0
    opened: float = field(default_factory=time.monotonic)

    def hand_back(self, outputs: dict[str, np.ndarray]) -> None:
        start = 0
        for chunk, (assembly, slot) in zip(self.chunks, self.slots, strict=True):
            assembly.fill(slot, take(outputs, slice(start, start + count_of(chunk))))
            start += count_of(chunk)


class Batcher:
    def __init__(self) -> None:
        self._open: dict[tuple, RowBatch] = {}
        self._lock = threading.Lock()

    def add(self, assembly: Assembly, data: Any, times: np.ndarray, *, batch_rows: int) -> list[RowBatch]:
        """Take the rows, and return the batches that are now ready."""
        ready, shape = [], shape_of(data)
        with self._lock:
            while count_of(data):
                batch = self._open.setdefault(shape, RowBatch(assembly.feature.name))
                taken = min(count_of(data), max(1, batch_rows - batch.rows))
                batch.chunks.append(take(data, slice(taken)))
                batch.slots.append((assembly, assembly.reserve(times[:taken])))
                batch.rows += taken
                data, times = take(data, slice(taken, None)), times[taken:]
                if batch.rows >= batch_rows:
                    ready.append(self._open.pop(shape))
            if len(self._open) > _MAX_OPEN_BATCHES:
                ready.append(self._open.pop(next(iter(self._open))))
        return ready

    def take_older_than(self, seconds: float) -> list[RowBatch]:
        now = time.monotonic()
        with self._lock:
            stale = [shape for shape, batch in self._open.items() if now - batch.opened >= seconds]
            return [self._open.pop(shape) for shape in stale]
