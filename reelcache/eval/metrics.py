"""BLEU, ROUGE-L and CIDEr-D with pycocoevalcap's values, computed on arrays of n-gram ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np

from reelcache.captions.ids import some
from reelcache.errors import ReelcacheError
from reelcache.eval.cider import CiderD
from reelcache.eval.ngram_index import Matches, NgramIndex
from reelcache.ngrams import ORDERS, Sentences, expand, lookup

BLEU_KEYS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4")
_ROUGE_BETA = 1.2


@dataclass(frozen=True)
class Scores:
    """Fractions under pycocoevalcap's keys. ``per_item`` arrays are float64 (N,), in the order of ``ids``.

    ``bleu_counts`` (N, 10) holds what corpus BLEU sums: 4 matches, 4 candidates, length, closest reference length.
    """

    ids: list[str]
    corpus: dict[str, float]
    per_item: dict[str, np.ndarray]
    bleu_counts: np.ndarray = field(repr=False)


def bleu(counts: np.ndarray) -> dict[str, np.ndarray]:
    """BLEU-1 to 4 for each row of counts (..., 10)."""
    precision = (counts[..., :4] + 1e-15) / (counts[..., 4:8] + 1e-9)
    ratio = (counts[..., 8:9] + 1e-15) / (counts[..., 9:] + 1e-9)
    values = np.cumprod(precision, axis=-1) ** (1 / np.arange(1, 5)) * np.exp(np.minimum(1 - 1 / ratio, 0))
    return {key: values[..., order] for order, key in enumerate(BLEU_KEYS)}


class References:
    """Tokenized references, indexed once so that scoring costs time only for the hypotheses.

    CIDEr's document frequencies come from all the items given here. pycocoevalcap takes them from the items that are
    scored, so to get its figure for a subset, prepare that subset.
    """

    def __init__(self, refs: Mapping[str, Sequence[Sequence[str]]]) -> None:
        bare = [item for item, sentences in refs.items() if not len(sentences)]
        if bare or not refs:
            raise ReelcacheError(
                f"Cannot score without reference captions; there are none for {some(bare) or 'any id'}."
            )
        _require_tokens(list(chain.from_iterable(refs.values())))
        self._items = {item: number for number, item in enumerate(refs)}
        self._index = index = NgramIndex(list(refs.values()))
        self._cider = CiderD(index)
        # BLEU clips a hypothesis's count of an n-gram at the highest count in any one reference.
        self._clips = [
            np.maximum.reduceat(ngrams.count, starts)
            for ngrams, starts in zip(index.sentences.ngrams, index.group_starts, strict=True)
        ]

    def score(self, hyps: Mapping[str, Sequence[str]]) -> Scores:
        """Score one tokenized hypothesis for each of any of the prepared ids."""
        return self.score_pairs(list(hyps), list(hyps.values()))

    def score_pairs(self, ids: Sequence[str], hyps: Sequence[Sequence[str]]) -> Scores:
        """Score ``hyps[i]`` against the references of ``ids[i]``. Ids may repeat, as among sampled captions."""
        strangers = [item for item in ids if item not in self._items]
        if strangers or not len(ids):
            raise ReelcacheError(f"No references for {some(strangers)}." if strangers else "No captions to score.")
        _require_tokens(hyps)
        items, text = np.array([self._items[item] for item in ids]), Sentences.encode(hyps)
        references, sizes = self._index.sentences, self._index.sizes
        matches = self._index.match(text, items)
        # A pair is a hypothesis and one of its references. Each hypothesis's pairs are adjacent.
        pair_hyp, pair_ref = expand((np.cumsum(sizes) - sizes)[items], sizes[items])
        first_pair = np.cumsum(sizes[items]) - sizes[items]
        hyp_length, ref_length = text.lengths[pair_hyp], references.lengths[pair_ref]

        counts = self._bleu_counts(text, matches, _closest_lengths(hyp_length, ref_length, first_pair))
        in_their_words = replace(text, words=lookup(references.word_keys, text.word_keys)[text.words])
        common = _common_subsequences(in_their_words, references, pair_hyp, pair_ref)
        means = {
            "ROUGE_L": _rouge(common, hyp_length, ref_length, first_pair),
            "CIDEr": self._cider.score(text, items, matches),
        }
        corpus = bleu(counts.sum(axis=0)) | {key: values.mean() for key, values in means.items()}
        return Scores(list(ids), {key: float(value) for key, value in corpus.items()}, bleu(counts) | means, counts)

    def _bleu_counts(self, text: Sentences, matches: Sequence[Matches], closest_lengths: np.ndarray) -> np.ndarray:
        matched = [
            np.bincount(
                ngrams.sentence[found.entries], np.minimum(ngrams.count[found.entries], clips[found.groups]), len(text)
            )
            for ngrams, clips, found in zip(text.ngrams, self._clips, matches, strict=True)
        ]
        candidates = [np.maximum(text.lengths - order, 0) for order in range(ORDERS)]
        return np.stack([*matched, *candidates, text.lengths, closest_lengths], axis=1, dtype=np.float64)


def _require_tokens(sentences: Sequence[Sequence[str]]) -> None:
    if str in set(map(type, sentences)):
        raise TypeError("Each caption must be a list of tokens, not a string. Pass it through tokenize().")


def _closest_lengths(hyp_length: np.ndarray, ref_length: np.ndarray, first_pair: np.ndarray) -> np.ndarray:
    """The length of each hypothesis's nearest reference in length. Of two that are equally near, the shorter counts."""
    base = ref_length.max() + 1
    distance_then_length = np.abs(ref_length - hyp_length) * base + ref_length
    return np.minimum.reduceat(distance_then_length, first_pair) % base


def _rouge(common: np.ndarray, hyp_length: np.ndarray, ref_length: np.ndarray, first_pair: np.ndarray) -> np.ndarray:
    # pycocoevalcap reads an empty sentence as one empty word, so two empty sentences agree.
    common = common + (hyp_length + ref_length == 0)
    precision = np.maximum.reduceat(common / np.maximum(hyp_length, 1), first_pair)
    recall = np.maximum.reduceat(common / np.maximum(ref_length, 1), first_pair)
    return (1 + _ROUGE_BETA**2) * precision * recall / np.maximum(recall + _ROUGE_BETA**2 * precision, 1e-300)


def _common_subsequences(hyps: Sentences, refs: Sentences, pair_hyp: np.ndarray, pair_ref: np.ndarray) -> np.ndarray:
    """The length of each pair's longest common subsequence, by the bit-parallel method, all pairs in step.

    A row of the usual table is a bit for each hypothesis word. Longer hypotheses are taken 63 words at a time, and the
    64th bit carries over to the next block.
    """
    lengths = refs.lengths[pair_ref]
    longest_first = np.argsort(-lengths, kind="stable")
    pair_hyp, starts = pair_hyp[longest_first], (np.cumsum(refs.lengths) - refs.lengths)[pair_ref[longest_first]]
    unfinished = len(lengths) - np.cumsum(np.bincount(lengths))[:-1]
    span = refs.words.max(initial=0) + 1
    ones = np.uint64(2**63 - 1)
    carries = [np.zeros(size, np.uint64) for size in unfinished]
    common = np.zeros(len(lengths), np.int64)
    for block in range(0, hyps.lengths.max(), 63):
        at = np.flatnonzero((hyps.position >= block) & (hyps.position < block + 63) & (hyps.words >= 0))
        keys, which = np.unique(hyps.owner[at] * span + hyps.words[at], return_inverse=True)
        masks = np.zeros(len(keys) + 1, np.uint64)
        np.bitwise_or.at(masks, which, (1 << (hyps.position[at] - block)).astype(np.uint64))
        row = np.full(len(lengths), ones)
        for step, size in enumerate(unfinished):
            hits = row[:size] & masks[lookup(keys, pair_hyp[:size] * span + refs.words[starts[:size] + step])]
            total = row[:size] + hits + carries[step]
            row[:size], carries[step] = (total | (row[:size] - hits)) & ones, total >> np.uint64(63)
        common[longest_first] += np.bitwise_count(~row & ones)
    return common
