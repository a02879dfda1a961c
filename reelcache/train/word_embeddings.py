"""Gets the embeddings of a vocabulary from a feature's text side, and keeps them as they come."""

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from reelcache.cache_schema.store import Store, create_store
from reelcache.cache_schema.word_vectors import cache_words, cached_words
from reelcache.errors import ReelcacheError
from reelcache.progress import Progress
from reelcache.runs.folder import WORDS
from reelcache.train.text_sides import Embeddings, GetTextSides, collected

logger = logging.getLogger(__name__)


class WordEmbeddings:
    """They are kept in the store or, where that cannot be written to, in a small one inside the run."""

    def __init__(self, store: Store, run_folder: Path, text_sides: GetTextSides, progress: Progress) -> None:
        self._store, self._spare, self._text_sides, self._progress = store, run_folder / WORDS, text_sides, progress

    def require(self, name: str, words: Sequence[str]) -> None:
        """Raise ``ReelcacheError`` if some of the words are not cached, and the text side cannot be had."""
        if not self._cached(name).keys() >= set(words):
            self._text_sides().load(self._store, name)

    def of(self, name: str, words: Sequence[str]) -> np.ndarray:
        """A row for each word."""
        known = self._cached(name)
        if missing := [word for word in words if word not in known]:
            logger.info("Embedding %d words with the text side of %s", len(missing), name)
            batches = self._text_sides().words(self._store, name, missing)
            known |= collected(missing, batches, partial(self._keep, name), partial(self._progress, "embedding words"))
        return np.stack([known[word] for word in words])

    def _cached(self, name: str) -> Embeddings:
        known = cached_words(self._store, name)
        if self._spare.exists() and self._spare_name(name) in (spare := create_store(self._spare)):
            known |= cached_words(spare, self._spare_name(name))
        return known

    def _keep(self, name: str, vectors: Embeddings) -> None:
        try:
            cache_words(self._store, name, vectors)
        except (ReelcacheError, OSError):
            with (spare := create_store(self._spare)).writer() as writer:
                writer.declare(self._spare_name(name), self._store[name].provenance.for_sharing())
            cache_words(spare, self._spare_name(name), vectors)

    def _spare_name(self, name: str) -> str:
        return self._store[name].provenance.fingerprint
