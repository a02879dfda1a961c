"""CIDEr-D (Vedantam et al. 2015, eq. 4), as pycocoevalcap computes it. Scores and the consensus both use this.

``train/objectives/reward.py`` has its twin for fixed shapes on a device, which is tested against it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reelcache.eval.ngram_index import Matches, NgramIndex
from reelcache.ngrams import ORDERS, DocumentFrequencies, NgramCounts, Sentences, expand, run_starts

CIDER_SIGMA = 6.0
CIDER_SCALE = 10


@dataclass(frozen=True)
class _Terms:
    """The references' side of the cosine, for one order.

    The entries of a group that agree in their ``count`` and their sentence's ``length`` add up to one term, so many
    references cost little more than a few. Group g has the ``sizes[g]`` terms from ``starts[g]`` on.
    """

    starts: np.ndarray
    sizes: np.ndarray
    count: np.ndarray
    length: np.ndarray
    weight: np.ndarray


class CiderD:
    """The ``frequencies`` weigh the n-grams. By default each item of the ``references`` is one document."""

    def __init__(self, references: NgramIndex, frequencies: DocumentFrequencies | None = None) -> None:
        self._references = references
        self._frequencies = frequencies or DocumentFrequencies.count(references.sentences, references.sizes)
        self._terms = list(map(self._sum_terms, references.sentences.ngrams, references.group_starts))

    def score(self, hypotheses: Sentences, items: np.ndarray, matches: Sequence[Matches]) -> np.ndarray:
        """Each hypothesis's score (N,) against the references of its item. ``matches`` are the index's for them."""
        total, lengths = np.zeros(len(hypotheses)), _penalised_lengths(hypotheses)
        for ngrams, terms, found in zip(hypotheses.ngrams, self._terms, matches, strict=True):
            match, term = expand(terms.starts[found.groups], terms.sizes[found.groups])
            entry = found.entries[match]
            sentence, clipped = ngrams.sentence[entry], np.minimum(ngrams.count[entry], terms.count[term])
            penalty = np.exp(-((lengths[sentence] - terms.length[term]) ** 2) / (2 * CIDER_SIGMA**2))
            cosines = clipped * self._idf_over_norm(ngrams)[entry] * terms.weight[term]
            total += np.bincount(sentence, cosines * penalty, len(hypotheses))
        return CIDER_SCALE * total / ORDERS / self._references.sizes[items]

    def _sum_terms(self, ngrams: NgramCounts, group_starts: np.ndarray) -> _Terms:
        group = np.repeat(np.arange(len(group_starts)), np.diff(group_starts, append=len(ngrams.gram)))
        length = _penalised_lengths(self._references.sentences)[ngrams.sentence]
        first = run_starts(group, length, ngrams.count)
        sizes = np.bincount(group[first])
        weight = np.add.reduceat(ngrams.count * self._idf_over_norm(ngrams), first)
        return _Terms(np.cumsum(sizes) - sizes, sizes, ngrams.count[first], length[first], weight)

    def _idf_over_norm(self, ngrams: NgramCounts) -> np.ndarray:
        """For each entry, its inverse document frequency over the norm of its sentence's TF-IDF vector."""
        idf = self._frequencies.idf(ngrams.keys)[ngrams.gram]
        norms = np.sqrt(np.bincount(ngrams.sentence, (ngrams.count * idf) ** 2))
        return idf / np.where(norms > 0, norms, 1)[ngrams.sentence]


def _penalised_lengths(sentences: Sentences) -> np.ndarray:
    """pycocoevalcap's length penalty counts bigrams, not words."""
    return np.maximum(sentences.lengths - 1, 0)
