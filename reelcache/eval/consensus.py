"""Chooses the caption that agrees best with the others that a model drew, by CIDEr-D."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from reelcache.eval.metrics import CIDER_SIGMA
from reelcache.ngrams import ORDERS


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

    def agreements(self, captions: Sequence[Sequence[str]], references: Sequence[Sequence[str]]) -> np.ndarray:
        """Each caption's CIDEr-D. References of one length are summed first, so the cost is not that of all pairs."""
        longest = max(map(len, references))
        sums: dict[tuple[str, int], np.ndarray] = defaultdict(lambda: np.zeros(longest + 1))
        for words, times in Counter(map(tuple, references)).items():
            for key, count, weight in self._terms(words):
                sums[key][len(words)] += times * count * weight
        scores = {}
        for words in set(map(tuple, captions)):
            overlaps = sum(weight * sums[key] for key, _, weight in self._terms(words) if key in sums)
            scores[words] = (
                overlaps * np.exp(-((np.arange(longest + 1) - len(words)) ** 2) / (2 * CIDER_SIGMA**2))
            ).sum()
        return 10 / ORDERS / len(references) * np.array([scores[tuple(words)] for words in captions])

    def _terms(self, words: Sequence[str]) -> Iterator[tuple[tuple[str, int], int, float]]:
        """Each n-gram with its count and its weight over the norm. Numbering its repeats does CIDEr-D's clipping."""
        for order in range(1, ORDERS + 1):
            counts = Counter(_ngrams(words, order))
            weights = {gram: math.log(self.documents / self.frequencies.get(gram, 1)) for gram in counts}
            norm = math.hypot(*(count * weights[gram] for gram, count in counts.items())) or 1.0
            for gram, count in counts.items():
                for repeat in range(count):
                    yield (gram, repeat), count, weights[gram] / norm
