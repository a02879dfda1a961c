"""Serves batches of cached maps: from the device's memory where they fit, else from the host's or the store."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import psutil
import torch
from torch import Tensor

from reelcache.cache_schema.examples import Example, read_example, read_examples
from reelcache.cache_schema.feature import Feature
from reelcache.devices import usable_cores

_MEMORY_SHARE = 0.4
_BATCHES_AHEAD = 4
_LOADING_BATCH = 64


def evenly(count: int, most: int) -> np.ndarray:
    """Up to ``most`` indices, spread over ``count``."""
    kept = min(count, most)
    return ((np.arange(kept) + 0.5) * count / max(kept, 1)).astype(np.int64)


def to_device(array: np.ndarray, device: torch.device) -> Tensor:
    """Copy without making the host wait for the kernels that are queued."""
    tensor = torch.from_numpy(array)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor


def _spare_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    # A job's share of a cluster node is about its share of the cores, and memory beyond that gets it killed.
    return psutil.virtual_memory().available * usable_cores() // (os.cpu_count() or 1)


class MapTable:
    """A batch is ``maps`` (B, F, C, H, W) and ``counts`` (B,), the real frames of each video.

    A video with fewer than F frames repeats them, and one that lacks the feature is zeros.
    """

    def __init__(
        self,
        feature: Feature,
        examples: Sequence[Example],
        device: torch.device,
        *,
        most_frames: int | None = None,
        resident: bool | None = None,
    ) -> None:
        self._feature, self._examples, self._device = feature, examples, device
        dtype, self.row_shape = feature.fields["values"]
        self._dtype = torch.from_numpy(np.empty(0, dtype)).dtype
        light = "times" if "times" in feature.fields else "values"
        longest = max((len(item[light]) for _, item in read_examples(feature, examples, [light])), default=1)
        self.frames = min(longest, most_frames or longest)
        self._resident: tuple[Tensor, Tensor] | None = None
        self._on_host: dict[int, tuple[np.ndarray, int]] = {}
        self._rows_on_host = 0
        if resident is None:
            row_bytes = self.frames * math.prod(self.row_shape) * dtype.itemsize
            resident = len(examples) * row_bytes < _MEMORY_SHARE * _spare_bytes(device)
            if not resident and device.type == "cuda":  # A GPU outruns decompression, and a CPU does not.
                self._rows_on_host = int(_MEMORY_SHARE * _spare_bytes(torch.device("cpu")) / row_bytes)
        if resident:
            self._resident = self._load()

    def _load(self) -> tuple[Tensor, Tensor]:
        total = len(self._examples)
        maps = torch.zeros((total, self.frames, *self.row_shape), dtype=self._dtype, device=self._device)
        counts = torch.zeros(total, dtype=torch.long, device=self._device)
        if any(example.span for example in self._examples):  # A video is read once for all its spans.
            row_of = {example: row for row, example in enumerate(self._examples)}
            for example, arrays in read_examples(self._feature, self._examples, ["values"]):
                values, count = self._fitted(arrays["values"])
                maps[row_of[example]] = torch.from_numpy(values).to(self._device)
                counts[row_of[example]] = count
        else:
            parts = [np.arange(at, min(at + _LOADING_BATCH, total)) for at in range(0, total, _LOADING_BATCH)]
            for rows, batch in zip(parts, self.batches(parts), strict=True):
                maps[rows[0] : rows[-1] + 1], counts[rows[0] : rows[-1] + 1] = batch
        return maps, counts

    def __len__(self) -> int:
        return len(self._examples)

    def batches(self, rows: Iterable[np.ndarray]) -> Iterator[tuple[Tensor, Tensor]]:
        if self._resident is not None:
            for batch in rows:
                index = to_device(batch, self._device)
                yield self._resident[0].index_select(0, index), self._resident[1].index_select(0, index)
            return
        pool = ThreadPoolExecutor(usable_cores())
        ahead: deque[tuple[Tensor, list[Future[int]]]] = deque()
        try:
            for batch in rows:
                shape = (len(batch), self.frames, *self.row_shape)
                maps = torch.empty(shape, dtype=self._dtype, pin_memory=self._device.type == "cuda")
                ahead.append((maps, [pool.submit(self._read, *pair) for pair in zip(batch, maps.numpy(), strict=True)]))
                if len(ahead) > _BATCHES_AHEAD:
                    yield self._collect(*ahead.popleft())
            while ahead:
                yield self._collect(*ahead.popleft())
        finally:
            pool.shutdown(cancel_futures=True)

    def _collect(self, maps: Tensor, reads: list[Future[int]]) -> tuple[Tensor, Tensor]:
        counts = np.array([read.result() for read in reads])
        return maps.to(self._device, non_blocking=True), to_device(counts, self._device)

    def _read(self, row: int, target: np.ndarray) -> int:
        if row in self._on_host:
            target[:], count = self._on_host[row]
            return count
        count = self._read_from_store(row, target)
        if row < self._rows_on_host:
            self._on_host[row] = target.copy(), count
        return count

    def _read_from_store(self, row: int, target: np.ndarray) -> int:
        if self._examples[row].item not in self._feature:
            target[:] = 0
            return 0
        target[:], count = self._fitted(read_example(self._feature, self._examples[row], ["values"])["values"])
        return count

    def _fitted(self, values: np.ndarray) -> tuple[np.ndarray, int]:
        kept = evenly(len(values), self.frames)
        return values if len(values) == self.frames else values[np.resize(kept, self.frames)], len(kept)
