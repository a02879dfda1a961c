"""Sentences as arrays, the counts of their n-grams, and in how many documents each n-gram occurs.

An n-gram is known by a 64-bit key, which depends on its words alone. Runs store these keys, so they must not change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Self

import numpy as np
import xxhash

ORDERS = 4
KEY_BASE = 6364136223846793005
"""An n-gram's key is its words' keys as digits in this base, modulo 2^64, where a collision is too rare to matter."""


@dataclass(frozen=True)
class NgramCounts:
    """The n-grams of one order. ``keys`` (G,) are the distinct ones, sorted.

    An *entry* is an n-gram in one sentence: its index in ``keys``, the sentence's index, and how often it occurs there.
    ``gram``, ``sentence`` and ``count`` (E,) hold the entries, sorted by n-gram and then by sentence.
    """

    keys: np.ndarray
    gram: np.ndarray
    sentence: np.ndarray
    count: np.ndarray


@dataclass(frozen=True)
class Sentences:
    """``words`` (W,) joins all sentences, as indices into the sorted ``word_keys`` (V,).

    ``owner`` (W,) is each word's sentence, and ``position`` its place there.
    """

    word_keys: np.ndarray
    words: np.ndarray
    lengths: np.ndarray
    owner: np.ndarray
    position: np.ndarray

    @classmethod
    def encode(cls, sentences: Sequence[Sequence[str]]) -> Self:
        distinct = list(set(chain.from_iterable(sentences)))
        keys = np.array([xxhash.xxh3_64_intdigest(word.encode(errors="surrogatepass")) for word in distinct], np.uint64)
        word_keys, indices = np.unique(keys, return_inverse=True)
        index_of = dict(zip(distinct, indices.tolist(), strict=True))
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        words = np.fromiter(map(index_of.__getitem__, chain.from_iterable(sentences)), np.int64, lengths.sum())
        owner, position = expand(np.zeros_like(lengths), lengths)
        return cls(word_keys, words, lengths, owner, position)

    def __len__(self) -> int:
        return len(self.lengths)

    def ngram_keys(self, order: int) -> tuple[np.ndarray, np.ndarray]:
        """The key of every n-gram of ``order`` words, and the index of its sentence."""
        keys = digits = self.word_keys[self.words]
        for offset in range(1, order):
            keys = keys[:-1] * np.uint64(KEY_BASE) + digits[offset:]
        within_one_sentence = (self.position + order <= np.repeat(self.lengths, self.lengths))[: len(keys)]
        return keys[within_one_sentence], self.owner[: len(keys)][within_one_sentence]

    @cached_property
    def ngrams(self) -> list[NgramCounts]:
        """The counts for each order, from single words up."""
        counted = []
        for order in range(1, ORDERS + 1):
            every_key, owners = self.ngram_keys(order)
            keys, grams = np.unique(every_key, return_inverse=True)
            entries, count = np.unique(grams << 32 | owners, return_counts=True)  # Each pair as one number.
            counted.append(NgramCounts(keys, entries >> 32, entries & 0xFFFFFFFF, count))
        return counted


@dataclass(frozen=True)
class DocumentFrequencies:
    """In how many of the ``documents`` each n-gram of the sorted ``keys`` (G,) occurs, as ``counts`` (G,).

    An n-gram of a single document is left out, since CIDEr-D weighs it like one that was never seen.
    """

    documents: int
    keys: np.ndarray
    counts: np.ndarray

    @classmethod
    def count(cls, sentences: Sentences, sizes: np.ndarray) -> Self:
        """The first ``sizes[0]`` sentences are one document, the next ``sizes[1]`` another, and so on."""
        document_of = np.repeat(np.arange(len(sizes)), sizes)
        keys, counts = [], []
        for ngrams in sentences.ngrams:
            first_in_document = run_starts(ngrams.gram * len(sizes) + document_of[ngrams.sentence])
            documents = np.bincount(ngrams.gram[first_in_document])
            keys.append(ngrams.keys[documents > 1])
            counts.append(documents[documents > 1])
        return cls._sorted(len(sizes), keys, counts)

    @classmethod
    def of_documents(cls, documents: Sequence[Sequence[Sequence[str]]]) -> Self:
        """Each document is a list of tokenized sentences."""
        sizes = np.array([len(sentences) for sentences in documents], np.int64)
        return cls.count(Sentences.encode(list(chain.from_iterable(documents))), sizes)

    @classmethod
    def of_phrases(cls, documents: int, counts: Mapping[tuple[str, ...], int]) -> Self:
        """From the number of documents that have each n-gram, which is given by its words."""
        phrases, numbers = Sentences.encode(list(counts)), np.array(list(counts.values()), np.int64)
        keys, found = [], []
        for order in range(1, ORDERS + 1):
            every_key, owners = phrases.ngram_keys(order)
            whole = phrases.lengths[owners] == order
            keys.append(every_key[whole])
            found.append(numbers[owners[whole]])
        return cls._sorted(documents, keys, found)

    @classmethod
    def _sorted(cls, documents: int, keys: Sequence[np.ndarray], counts: Sequence[np.ndarray]) -> Self:
        joined = np.concatenate(keys)
        order = joined.argsort()
        return cls(documents, joined[order], np.concatenate(counts)[order].astype(np.int32))

    def only(self, keys: np.ndarray) -> Self:
        """Without the n-grams that are not among ``keys``, which then weigh like those that were never seen."""
        kept = np.isin(self.keys, keys)
        return type(self)(self.documents, self.keys[kept], self.counts[kept])

    def idf(self, keys: np.ndarray) -> np.ndarray:
        """The inverse document frequency of each of ``keys``."""
        at = lookup(self.keys, keys)
        counts = np.ones(len(keys))
        counts[at >= 0] = self.counts[at[at >= 0]]
        return np.log(self.documents / counts)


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


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """The first row, and each row in which any of the ``columns`` differs from the row before."""
    changes = np.zeros(len(columns[0]), bool)
    changes[:1] = True
    for column in columns:
        changes[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(changes)
