"""Resamples mono sound as librosa does, and cuts it into rows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from reelcache.extract.inputs import Audio
from reelcache.extract.media.events import Rows
from reelcache.extract.media.frames.sampling import CHUNK_BYTES

_PAUSE_SECONDS = 0.15


class Framer:
    """One request's rows, from mono sound that arrives in pieces."""

    def __init__(self, key: str, want: Audio) -> None:
        self.key = key
        self.added_a_last_row = False
        self._want = want
        self._resampler: Any = None
        self._rate = 0
        self._margin = want.window_samples // 2 if want.align == "centre" else 0
        self._waiting = np.zeros(self._margin, np.float32)
        # `_skip` counts from what is waiting to the next row; the others count from the start of the sound.
        self._skip = self._position = self._heard = self._taken = 0
        self._seconds = 0.0

    def add(self, samples: np.ndarray, rate: int, offset_seconds: float) -> Iterator[Rows]:
        if rate != self._rate:
            self._drain()
            self._rate = rate
            if rate != self._want.sample_rate:
                import soxr

                self._resampler = soxr.ResampleStream(rate, self._want.sample_rate, 1, quality="HQ")
        self._seconds += len(samples) / rate
        self._append(self._resampler.resample_chunk(samples) if self._resampler else samples)
        return self._cut(offset_seconds)

    def finish(self, offset_seconds: float) -> Iterator[Rows]:
        self._drain()
        # librosa rounds the resampled length up, and has a row for every whole hop.
        missing = max(0, math.ceil(self._seconds * self._want.sample_rate - 1e-4) - self._taken)
        self._append(np.zeros(missing + self._margin, np.float32))
        yield from self._cut(offset_seconds)
        if self._want.align != "centre" and self._taken > self._heard and len(self._waiting):
            yield from self._rows(self._waiting[None], len(self._waiting), offset_seconds)
        elif self._want.align == "centre" and self._want.hears_the_end and len(self._waiting) > self._margin:
            # `_heard` counts the silence before the sound, and `_taken` the equally long one after it.
            self.added_a_last_row = self._taken > self._heard
            if self.added_a_last_row:
                self._append(np.zeros(self._want.window_samples - len(self._waiting), np.float32))
                yield from self._cut(offset_seconds)

    def _drain(self) -> None:
        if self._resampler:
            self._append(self._resampler.resample_chunk(np.zeros(0, np.float32), last=True))
            self._resampler = None

    def _append(self, samples: np.ndarray) -> None:
        self._taken += len(samples)
        self._waiting = np.concatenate([self._waiting, samples])

    def _cut(self, offset_seconds: float) -> Iterator[Rows]:
        window, hop = self._want.window_samples, self._want.hop_samples
        if self._want.align == "pauses":
            while len(rest := self._waiting[self._skip :]) > window:
                end = _quietest(rest[:window], self._want.sample_rate)
                yield from self._rows(rest[None, :end], end, offset_seconds)
        elif len(rest := self._waiting[self._skip :]) >= window:
            yield from self._rows(sliding_window_view(rest, window)[::hop], hop, offset_seconds)
        dropped = min(self._skip, len(self._waiting))
        self._waiting, self._skip = self._waiting[dropped:], self._skip - dropped

    def _rows(self, rows: np.ndarray, hop: int, offset_seconds: float) -> Iterator[Rows]:
        starts = self._position + np.arange(len(rows)) * hop
        times, step = offset_seconds + starts / self._want.sample_rate, max(1, CHUNK_BYTES // rows[0].nbytes)
        for at in range(0, len(rows), step):
            yield Rows(self.key, rows[at : at + step].copy(), times[at : at + step])
        self._heard = int(starts[-1]) + rows.shape[1]
        self._position += len(rows) * hop
        self._skip += len(rows) * hop


def _quietest(window: np.ndarray, sample_rate: int) -> int:
    """The middle of the quietest short stretch of the window's last sixth."""
    start, span = len(window) * 5 // 6, max(1, int(_PAUSE_SECONDS * sample_rate))
    energy = np.cumsum(np.square(window[start:], dtype=np.float64))
    return start + int(np.argmin(energy[span:] - energy[:-span])) + span // 2
