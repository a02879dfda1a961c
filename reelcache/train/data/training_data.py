"""All that a captioner learns from and is validated by: the store's examples, and sentences without videos."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from reelcache.cache_schema.annotation_columns import AnnotationColumns
from reelcache.cache_schema.examples import Example
from reelcache.cache_schema.store import Store
from reelcache.captions.tokenizer import tokenize
from reelcache.train.data.corpus import Corpus, training_corpora

logger = logging.getLogger(__name__)

_SENTENCES_IN_A_DOCUMENT, _FEWEST_DOCUMENTS = 20, 100


@dataclass(frozen=True)
class TrainingData:
    """``sentences`` are captions without videos."""

    train: Corpus
    val: Corpus
    sentences: list[str]

    @cached_property
    def sentence_words(self) -> list[list[str]]:
        return list(map(tokenize, self.sentences))

    @cached_property
    def learnt(self) -> Corpus:
        """The training examples, and then each sentence as one more."""
        if not self.sentences:
            return self.train
        examples = [Example(f"sentence {number}") for number in range(1, len(self.sentences) + 1)]
        captions = [[words] for words in self.sentence_words]
        return Corpus(self.train.examples + examples, self.train.captions + captions)

    @property
    def documents(self) -> list[list[list[str]]]:
        """What CIDEr counts phrases in: each example's captions, and the sentences in groups of about that size."""
        loose, size = self.sentence_words, _SENTENCES_IN_A_DOCUMENT
        size = min(size, 1 + len(loose) // _FEWEST_DOCUMENTS)
        return self.train.captions + [loose[start : start + size] for start in range(0, len(loose), size)]


def training_data(store: Store, names: Sequence[str], sentences: Sequence[str]) -> TrainingData:
    train, val = training_corpora(store, names, need_captions=not sentences)
    data = TrainingData(train, val, list(sentences))
    if sentences:
        _warn_of_references(store.annotation_columns(), data.sentence_words)
    return data


def _warn_of_references(annotations: AnnotationColumns, sentences: list[list[str]]) -> None:
    """Some plain sentences recur in any two sets. If most do, the file was made from the store's own captions."""
    known = set(map(tuple, sentences))
    for split in ("val", "test"):
        captions = annotations.captions(np.flatnonzero(annotations.column("splits") == split))
        references = {tuple(tokenize(caption)) for caption in chain.from_iterable(captions)}
        if 2 * (shared := len(references & known)) > len(references):
            logger.warning(
                "%d of the %d captions of the %s split are among the sentences, so its scores will be too high",
                *(shared, len(references), split),
            )
