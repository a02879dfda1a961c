"""A corpus's captions as ids, and the batches of them that go with a batch of videos."""

import math
from typing import Any

import numpy as np
import torch

from reelcache.models.vocabulary import START, Vocabulary
from reelcache.train.data.corpus import Corpus
from reelcache.train.data.maps import to_device

_FEWEST_STEADY_STEPS = 32


def in_batches(rows: np.ndarray, size: int) -> list[np.ndarray]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def teacher_inputs(targets: np.ndarray, start: int = START) -> np.ndarray:
    """Shift targets (T, ...) one step on, behind the start token."""
    return np.concatenate([np.full_like(targets[:1], start), targets[:-1]])


def _bucket(size: int) -> int:
    """Round up by at most a quarter, so that a run meets only a few shapes."""
    step = 1 << max(0, size.bit_length() - 3)
    return step * math.ceil(size / step)


class CaptionTable:
    """``ids`` (N, T) holds every caption; video v's are rows ``starts[v]`` to ``starts[v + 1]``."""

    def __init__(self, corpus: Corpus, vocabulary: Vocabulary, max_words: int) -> None:
        self.ids = vocabulary.encode(corpus.flat, max_words)
        self.specials = vocabulary.specials
        self.lengths = (self.ids != self.specials.end).sum(axis=1) + 1
        self.counts = np.array([len(captions) for captions in corpus.captions])
        self.starts = np.concatenate([[0], np.cumsum(self.counts)])
        self.weights = np.ones(len(self.ids), np.float32)

    def rows_of(self, videos: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rows of all the videos' captions, and each one's position in ``videos``."""
        counts = self.counts[videos]
        owners = np.repeat(np.arange(len(videos)), counts)
        return np.arange(len(owners)) + (self.starts[videos] - np.cumsum(counts) + counts)[owners], owners

    def by_video(self, videos: np.ndarray) -> np.ndarray:
        """(B, most captions, T), padded with empty captions."""
        rows, owners = self.rows_of(videos)
        grid = np.full((len(videos), self.counts[videos].max(), self.ids.shape[1]), self.specials.end)
        grid[owners, rows - self.starts[videos][owners]] = self.ids[rows]
        return grid

    def batch(self, videos: np.ndarray, device: torch.device, *, steady_shapes: bool) -> dict[str, Any]:
        """The fields of ``Captions``, with the ``targets`` and ``weights`` (M,) of its positions.

        Captions are sorted by length so that finished ones can be dropped, which is what is quickest on a CPU.
        ``steady_shapes`` pads instead, with zero weight, for a captured CUDA graph.
        """
        rows, owners = self.rows_of(videos)
        order = np.argsort(-self.lengths[rows], kind="stable")
        rows, owners = rows[order], owners[order]
        lengths = self.lengths[rows]
        steps = int(lengths[0])
        if steady_shapes:  # One long caption must not slow down the batches without it.
            steps = min(self.ids.shape[1], max(_FEWEST_STEADY_STEPS, 1 << (steps - 1).bit_length()))
            padding = (0, _bucket(len(rows)) - len(rows))
            rows, owners, lengths = (np.pad(values, padding) for values in (rows, owners, lengths))
        targets = self.ids[rows, :steps].T
        running = np.arange(steps)[:, None] < lengths
        positions = np.flatnonzero(running)
        weights = self.weights[rows][positions % len(rows)] / np.float32(len(positions))
        if steady_shapes:
            padding = (0, _bucket(len(positions)) - len(positions))
            positions, weights = np.pad(positions, padding), np.pad(weights, padding)
        arrays = {
            "words": np.ascontiguousarray(teacher_inputs(targets, self.specials.start)),
            "owners": owners,
            "positions": positions,
            "targets": targets.ravel()[positions],
            "weights": weights,
        }
        active = {} if steady_shapes else {"active": running.sum(axis=1).tolist()}
        return {key: to_device(value, device) for key, value in arrays.items()} | active
