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
from reelcache.errors import ReelcacheError
from reelcache.train.data.corpus import Corpus, training_corpora
from reelcache.train.data.sentences import FEWEST_SENTENCES

logger = logging.getLogger(__name__)

_SENTENCES_IN_A_DOCUMENT, _FEWEST_DOCUMENTS = 20, 100

_Wordings = frozenset[tuple[str, ...]]


@dataclass(frozen=True)
class TrainingData:
    """Each of the ``groups`` is what is said of a video that is not at hand."""

    train: Corpus
    val: Corpus
    groups: list[list[str]]

    @cached_property
    def group_words(self) -> list[list[list[str]]]:
        return [list(map(tokenize, group)) for group in self.groups]

    @cached_property
    def sentences(self) -> list[str]:
        return list(chain.from_iterable(self.groups))

    @cached_property
    def sentence_words(self) -> list[list[str]]:
        return list(chain.from_iterable(self.group_words))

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
        """What CIDEr counts phrases in: each example's captions, each group, and lone sentences in bundles as large."""
        grouped = [group for group in self.group_words if len(group) > 1]
        lone = [group[0] for group in self.group_words if len(group) == 1]
        size = min(_SENTENCES_IN_A_DOCUMENT, 1 + len(lone) // _FEWEST_DOCUMENTS)
        return self.train.captions + grouped + [lone[start : start + size] for start in range(0, len(lone), size)]


def training_data(store: Store, names: Sequence[str], groups: Sequence[list[str]]) -> TrainingData:
    train, val = training_corpora(store, names, need_captions=not groups)
    if not groups:
        return TrainingData(train, val, [])
    held_out = _held_out_captions(store.annotation_columns())
    data = TrainingData(train, val, _without(groups, set().union(*held_out.values())))
    _warn_of_references(held_out, data.sentence_words)
    return data


def _wordings(captions: Sequence[str]) -> _Wordings:
    return frozenset(tuple(tokenize(caption)) for caption in captions)


def _held_out_captions(annotations: AnnotationColumns) -> dict[str, set[_Wordings]]:
    """For the val and the test split, each item's captions."""
    splits = annotations.column("splits")
    return {name: set(map(_wordings, annotations.captions(np.flatnonzero(splits == name)))) for name in ("val", "test")}


def _without(groups: Sequence[list[str]], held_out: set[_Wordings]) -> list[list[str]]:
    """Several sentences that are just the captions of a held-out item are that item's, under whatever id."""
    kept = [group for group in groups if len(group) == 1 or _wordings(group) not in held_out]
    if len(kept) < len(groups):
        if len(kept) < FEWEST_SENTENCES:
            raise ReelcacheError("The sentences are the captions of the store's val and test items. Give others.")
        logger.warning("%d videos of the sentences are val or test items, and are left out", len(groups) - len(kept))
    return kept


def _warn_of_references(held_out: dict[str, set[_Wordings]], sentences: list[list[str]]) -> None:
    """Some plain sentences recur in any two sets. If most do, the file was made from the store's own captions."""
    known = set(map(tuple, sentences))
    for split, items in held_out.items():
        references = set(chain.from_iterable(items))
        if 2 * (shared := len(references & known)) > len(references):
            logger.warning(
                "%d of the %d captions of the %s split are among the sentences, so its scores will be too high",
                *(shared, len(references), split),
            )
