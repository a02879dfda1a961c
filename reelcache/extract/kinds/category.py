"""Word vectors of an item's category."""

import functools
import gzip
import os
import zlib
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from reelcache.errors import ReelcacheError
from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Annotations
from reelcache.extract.weights import RANDOM, Origin

RANDOM_WIDTH = 300
# Copies of MSR-VTT's category list spell this name in both ways.
OTHER_SPELLING = {"howto": "how-to", "how-to": "howto"}


@functools.lru_cache(maxsize=4096)
def _read_vectors(path: str, words: frozenset[str], _mtime_ns: int) -> dict[str, np.ndarray]:
    """Scan a GloVe file until ``words`` are found, picking up their other spellings on the way."""
    wanted = words | {OTHER_SPELLING[word] for word in words & OTHER_SPELLING.keys()}
    found: dict[str, np.ndarray] = {}
    width = 0
    try:
        with (gzip.open if path.lower().endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as lines:
            for line in lines:
                if width < 2:  # A word2vec text file starts with its two sizes.
                    width = len(line.split()) - 1
                if line[: line.find(" ")] not in wanted:
                    continue
                word, *numbers = line.split()
                if len(numbers) < width:
                    raise ValueError(f"{word!r} has {len(numbers)} of {width} numbers")
                if len(numbers) == width:  # A longer line is that of a phrase, which the 840B set has.
                    found.setdefault(word, np.array(numbers, np.float32))
                if words <= found.keys():
                    break
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise ReelcacheError(
            f"{path} is not a whole GloVe text file ({error}). Give one such as glove.6B.300d.txt, plain or as .gz."
        ) from error
    return found


@dataclass(frozen=True, kw_only=True)
class Category(Extractor):
    """The GloVe vector of the item's category name, averaged over its words."""

    shape: ClassVar[str] = "(1, GloVe's width)"

    weights: str | None = None

    def origin(self) -> Origin:
        return Origin(where="glove.6B.300d.txt in https://nlp.stanford.edu/data/glove.6B.zip", licence="PDDL 1.0")

    def input(self) -> Annotations:
        return Annotations()

    def finish(self, fields: dict[str, Any]) -> dict[str, np.ndarray] | None:
        name = fields["annotation"].category or ""
        words = name.lower().replace("/", " ").split()
        if not words:
            return None
        if name.strip().isdecimal():  # GloVe has vectors for numbers, which would mean nothing here.
            raise ReelcacheError(f"The category {name!r} is a number. Annotate the store with the categories' names.")
        return {"values": np.mean(self._vectors(words, name), axis=0, keepdims=True), "times": np.zeros(1)}

    def _vectors(self, words: list[str], name: str) -> list[np.ndarray]:
        if self.weights == RANDOM:
            streams = [np.random.RandomState(zlib.crc32(word.encode())) for word in words]
            return [stream.standard_normal(RANDOM_WIDTH).astype(np.float32) for stream in streams]
        path = str(self.weights)
        found = _read_vectors(path, frozenset(words), os.stat(path).st_mtime_ns)
        spelt = [word if word in found else OTHER_SPELLING.get(word, word) for word in words]
        if missing := [word for word, spelling in zip(words, spelt, strict=True) if spelling not in found]:
            raise ReelcacheError(
                f"{os.path.basename(path)} has no vector for {', '.join(map(repr, missing))} of the category {name!r}. "
                "Use a GloVe file with more words, or rename the category."
            )
        return [found[word] for word in spelt]
