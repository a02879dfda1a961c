"""Gets the embeddings of a vocabulary from a feature's text side, and keeps them as they come."""

import logging
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import torch

from reelcache.cache_schema.store import Store, create_store
from reelcache.cache_schema.word_vectors import cache_words, cached_words
from reelcache.errors import ReelcacheError
from reelcache.progress import Progress
from reelcache.runs.folder import WORDS

logger = logging.getLogger(__name__)

EmbedWords = Callable[[Store, str, Sequence[str], str, bool], Generator[np.ndarray, None, None]]
"""Yields the words' rows, a batch at a time, from the named feature's text side on a device, in bfloat16 if allowed.

The trainer itself loads no backbone.
"""

_SAVE_SECONDS = 15


class WordEmbeddings:
    """They are kept in the store or, where that cannot be written to, in a small one inside the run."""

    def __init__(self, store: Store, run_folder: Path, embed: EmbedWords, progress: Progress) -> None:
        self._store, self._spare, self._embed, self._progress = store, run_folder / WORDS, embed, progress

    def of(self, name: str, words: Sequence[str], *, device: str, bfloat16: bool) -> np.ndarray:
        """A row for each word."""
        known = cached_words(self._store, name)
        if self._spare.exists() and self._spare_name(name) in (spare := create_store(self._spare)):
            known |= cached_words(spare, self._spare_name(name))
        if missing := [word for word in words if word not in known]:
            logger.info("Embedding %d words with the text side of %s", len(missing), name)
            with torch.random.fork_rng(devices=[]):  # Training goes the same whether or not they were cached.
                known |= self._embedded(name, missing, self._embed(self._store, name, missing, device, bfloat16))
        return np.stack([known[word] for word in words])

    def _embedded(
        self, name: str, words: Sequence[str], batches: Generator[np.ndarray, None, None]
    ) -> dict[str, np.ndarray]:
        rows: list[np.ndarray] = []
        saved, saved_at = 0, time.monotonic()
        self._progress("embedding words", 0, len(words))
        try:
            with closing(batches):
                for batch in batches:
                    rows += list(batch.astype(np.float16))
                    self._progress("embedding words", len(rows), len(words))
                    if time.monotonic() - saved_at > _SAVE_SECONDS:
                        self._keep(name, words[saved:], rows[saved:])
                        saved, saved_at = len(rows), time.monotonic()
        finally:
            if rows[saved:]:
                self._keep(name, words[saved:], rows[saved:])
        return dict(zip(words, rows, strict=True))

    def _keep(self, name: str, words: Sequence[str], rows: Sequence[np.ndarray]) -> None:
        vectors = dict(zip(words, rows, strict=False))
        try:
            cache_words(self._store, name, vectors)
        except (ReelcacheError, OSError):
            with (spare := create_store(self._spare)).writer() as writer:
                writer.declare(self._spare_name(name), self._store[name].provenance.for_sharing())
            cache_words(spare, self._spare_name(name), vectors)

    def _spare_name(self, name: str) -> str:
        return self._store[name].provenance.fingerprint
