"""Chooses the caption that agrees best with the others that a model drew, by CIDEr-D."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from reelcache.eval.metrics import CIDER_SIGMA
from reelcache.eval.ngrams import ORDERS


def _ngrams(words: Sequence[str], order: int) -> list[str]:
    return [" ".join(words[at : at + order]) for at in range(len(words) - order + 1)]


@dataclass(frozen=True)
class Consensus:
    """In how many of the training ``documents`` each n-gram occurs. One that occurs once weighs as an unseen one."""

    documents: int
    frequencies: dict[str, int]

    @classmethod
    def count(cls, documents: Sequence[Sequence[Sequence[str]]]) -> Self:
        counts: Counter[str] = Counter()
        for captions in documents:
            counts.update({gram for words in captions for n in range(ORDERS) for gram in _ngrams(words, n + 1)})
        return cls(len(documents), {gram: count for gram, count in sorted(counts.items()) if count > 1})

    def agreements(self, captions: Sequence[Sequence[str]]) -> np.ndarray:
        """Each caption's CIDEr-D with all of them as its references."""
        cosines = np.zeros((len(captions), len(captions)))
        for order in range(1, ORDERS + 1):
            counts = [Counter(_ngrams(words, order)) for words in captions]
            grams = sorted(set().union(*counts))
            rarities = [math.log(self.documents / self.frequencies.get(gram, 1)) for gram in grams]
            vectors = np.array([[count[gram] for gram in grams] for count in counts]) * rarities
            norms = np.linalg.norm(vectors, axis=1)
            overlaps = np.array([(np.minimum(vector, vectors) * vectors).sum(axis=1) for vector in vectors])
            cosines += overlaps / np.outer(norms, norms).clip(1e-12)
        lengths = np.array([len(words) for words in captions])
        return (
            10 / ORDERS * (cosines * np.exp(-((lengths[:, None] - lengths) ** 2) / (2 * CIDER_SIGMA**2))).mean(axis=1)
        )
