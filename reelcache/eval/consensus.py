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


def choose_by_consensus(candidates: Captions, samples: Captions, frequencies: DocumentFrequencies) -> list[str]:
    """The candidate that agrees best with the samples. Of equals, up to rounding, the first wins."""
    distinct = list(dict.fromkeys(map(tuple, candidates)))
    return list(distinct[agreements(distinct, samples, frequencies).round(9).argmax()])
