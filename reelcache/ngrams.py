"""Sentences as arrays of word ids, and their n-grams as integers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, repeat

import numpy as np

ORDERS = 4


@dataclass(frozen=True)
class Sentences:
    """``words`` (W,) joins all sentences; ``owner`` (W,) is each word's sentence and ``position`` its place there."""

    words: np.ndarray
    lengths: np.ndarray
    owner: np.ndarray
    position: np.ndarray

    @classmethod
    def encode(cls, sentences: Sequence[Sequence[str]], vocabulary: Mapping[str, int]) -> "Sentences":
        """Words outside the vocabulary become -1."""
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        words = np.fromiter(map(vocabulary.get, chain.from_iterable(sentences), repeat(-1)), np.int64, lengths.sum())
        owner, position = expand(np.zeros_like(lengths), lengths)
        return cls(words, lengths, owner, position)

    def starts(self) -> Iterator[np.ndarray]:
        """For each order, the indices in ``words`` at which a whole n-gram starts."""
        left = self.lengths[self.owner] - self.position
        return (np.flatnonzero(left > order) for order in range(ORDERS))


def expand(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Spell out the ranges ``start .. start + count``: each element's range, and the element."""
    which = np.repeat(np.arange(len(counts)), counts)
    return which, np.arange(len(which)) + (starts - np.cumsum(counts) + counts)[which]


def lookup(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """The index of each key in the sorted ``table``, or -1."""
    if not len(table):
        return np.full(len(keys), -1)
    index = np.minimum(np.searchsorted(table, keys), len(table) - 1)
    return np.where(table[index] == keys, index, -1)


def run_starts(ordered: np.ndarray) -> np.ndarray:
    """Where each run of equal values begins, for sorted values that are not negative."""
    return np.flatnonzero(np.diff(ordered, prepend=-1))
