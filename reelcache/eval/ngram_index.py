"""References, indexed so that a hypothesis's n-grams are found among those of its own item."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from reelcache.ngrams import NgramCounts, Sentences, lookup, run_starts


@dataclass(frozen=True)
class Matches:
    """Of one order: the hypotheses' ``entries`` (M,) that their item's references have, and the ``groups`` there."""

    entries: np.ndarray
    groups: np.ndarray


class NgramIndex:
    """``items[i]`` are the tokenized references of item i.

    A *group* is the run of entries that one n-gram has among the references of one item. For each order,
    ``group_starts`` has the first entry of each group.
    """

    def __init__(self, items: Sequence[Sequence[Sequence[str]]]) -> None:
        self.sizes = np.array([len(references) for references in items])
        # With those of one length side by side, CIDEr-D can sum them before it meets a hypothesis.
        self.sentences = Sentences.encode([words for references in items for words in sorted(references, key=len)])
        item_of = np.repeat(np.arange(len(items)), self.sizes)
        self.group_starts: list[np.ndarray] = []
        self._group_keys: list[np.ndarray] = []
        for ngrams in self.sentences.ngrams:
            keys = ngrams.gram * len(items) + item_of[ngrams.sentence]
            self.group_starts.append(starts := run_starts(keys))
            self._group_keys.append(keys[starts])

    def match(self, hypotheses: Sentences, items: np.ndarray) -> list[Matches]:
        """The matches of each order. ``items`` (N,) is the item of each hypothesis."""
        orders = zip(hypotheses.ngrams, self.sentences.ngrams, self._group_keys, strict=True)
        return [self._match(ours, theirs, group_keys, items) for ours, theirs, group_keys in orders]

    def _match(self, ours: NgramCounts, theirs: NgramCounts, group_keys: np.ndarray, items: np.ndarray) -> Matches:
        grams = lookup(theirs.keys, ours.keys)[ours.gram]  # An unknown n-gram is -1, which is in no group.
        groups = lookup(group_keys, grams * len(self.sizes) + items[ours.sentence])
        entries = np.flatnonzero(groups >= 0)
        return Matches(entries, groups[entries])
