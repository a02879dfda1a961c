"""What the trainer asks of a joint model's text side. It loads no backbone itself."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from typing import Protocol

import numpy as np
import torch

from reelcache.cache_schema.store import Store

Batches = Generator[np.ndarray, None, None]
Embeddings = dict[str, np.ndarray]

_SAVE_SECONDS = 15


class TextSides(Protocol):
    """Each method is for the model that made the store's feature ``name``. Rows come a batch at a time."""

    def load(self, store: Store, name: str) -> object:
        """Raise ``ReelcacheError`` if the model cannot be had."""

    def words(self, store: Store, name: str, texts: Sequence[str]) -> Batches: ...

    def sentences(self, store: Store, name: str, texts: Sequence[str]) -> Batches: ...


GetTextSides = Callable[[], TextSides]
"""It is called only for texts that are not cached, so a training that has them all needs no backbone library."""


def collected(
    texts: Sequence[str], batches: Batches, keep: Callable[[Embeddings], None], progress: Callable[[int, int], None]
) -> Embeddings:
    """The texts' rows in float16. New ones are given to ``keep`` now and then, so an interruption loses none."""
    rows: list[np.ndarray] = []
    saved, saved_at = 0, time.monotonic()
    progress(0, len(texts))
    try:
        # Training goes the same whether or not the rows were cached.
        with torch.random.fork_rng(devices=[]), closing(batches):
            for batch in batches:
                rows += list(batch.astype(np.float16))
                progress(len(rows), len(texts))
                if time.monotonic() - saved_at > _SAVE_SECONDS:
                    keep(dict(zip(texts[saved : len(rows)], rows[saved:], strict=True)))
                    saved, saved_at = len(rows), time.monotonic()
    finally:
        if rows[saved:]:
            keep(dict(zip(texts[saved : len(rows)], rows[saved:], strict=True)))
    return dict(zip(texts, rows, strict=True))
