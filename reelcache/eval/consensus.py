"""The consensus: minimum Bayes risk decoding, with CIDEr-D as the utility."""

from collections.abc import Sequence

import numpy as np

from reelcache.eval.cider import CiderD
from reelcache.eval.ngram_index import NgramIndex
from reelcache.ngrams import DocumentFrequencies, Sentences

Captions = Sequence[Sequence[str]]


def agreements(candidates: Captions, samples: Captions, frequencies: DocumentFrequencies) -> np.ndarray:
    """Each candidate's CIDEr-D, with the model's ``samples`` standing in for references."""
    index, sentences, items = NgramIndex([samples]), Sentences.encode(candidates), np.zeros(len(candidates), np.int64)
    return CiderD(index, frequencies).score(sentences, items, index.match(sentences, items))


def rank_by_consensus(
    candidates: Captions, samples: Captions, frequencies: DocumentFrequencies
) -> list[tuple[list[str], float]]:
    """The distinct candidates with their agreements, best first. Of equals, up to rounding, the first wins."""
    distinct = list(dict.fromkeys(map(tuple, candidates)))
    scores = agreements(distinct, samples, frequencies).round(9)
    return [(list(distinct[at]), float(scores[at])) for at in np.argsort(-scores, kind="stable")]
