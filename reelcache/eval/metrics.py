"""BLEU, ROUGE-L and CIDEr-D with pycocoevalcap's values, computed on arrays of n-gram ids."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from reelcache.captions.ids import some
from reelcache.errors import ReelcacheError
from reelcache.ngrams import ORDERS, Sentences, expand, lookup, run_starts

BLEU_KEYS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4")
_ROUGE_BETA = 1.2
CIDER_SIGMA = 6.0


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


class _Order:
    """The references' n-grams of one order, as a table that a hypothesis's n-grams are looked up in.

    An *entry* is an n-gram in one reference, and a *group* is the run of entries of one n-gram in one item.
    """

    def __init__(self, keys: np.ndarray, owner: np.ndarray, item_of: np.ndarray, num_items: int) -> None:
        self.keys, self.grams = np.unique(keys, return_inverse=True)
        entries, self.entry_count = np.unique(self.grams * len(item_of) + owner, return_counts=True)
        gram, self.entry_reference = np.divmod(entries, len(item_of))
        groups = gram * num_items + item_of[self.entry_reference]
        self.group_start = run_starts(groups)
        self.groups = groups[self.group_start]
        self.group_size = np.diff(self.group_start, append=len(groups))
        self.group_max = np.maximum.reduceat(self.entry_count, self.group_start)
        # The extra last weight, reached by the id -1, is that of an n-gram which no reference has.
        frequency = np.bincount(gram[self.group_start], minlength=len(self.keys) + 1)
        self.weight = np.log(num_items) - np.log(np.maximum(frequency, 1))
        self.norm = _norms(self.entry_reference, self.entry_count * self.weight[gram], len(item_of))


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
        sentences = list(chain.from_iterable(refs.values()))
        _require_tokens(sentences)
        self._index = {item: index for index, item in enumerate(refs)}
        self._counts = np.array([len(group) for group in refs.values()])
        self._first = np.cumsum(self._counts) - self._counts
        self._vocabulary = {word: index for index, word in enumerate(dict.fromkeys(chain.from_iterable(sentences)))}
        self._text = text = Sentences.encode(sentences, self._vocabulary)
        item_of = np.repeat(np.arange(len(refs)), self._counts)
        # An n-gram's key is made of its last word and the id of the words before, so that keys fit 64 bits.
        self._orders = []
        prefix = np.zeros_like(text.words)
        for last, at in enumerate(text.starts()):
            keys = prefix[at] * len(self._vocabulary) + text.words[at + last]
            self._orders.append(_Order(keys, text.owner[at], item_of, len(refs)))
            prefix[at] = self._orders[-1].grams

    def score(self, hyps: Mapping[str, Sequence[str]]) -> Scores:
        """Score one tokenized hypothesis for each of any of the prepared ids."""
        return self.score_pairs(list(hyps), list(hyps.values()))

    def score_pairs(self, ids: Sequence[str], hyps: Sequence[Sequence[str]]) -> Scores:
        """Score ``hyps[i]`` against the references of ``ids[i]``. Ids may repeat, as among sampled captions."""
        strangers = [item for item in ids if item not in self._index]
        if strangers or not len(ids):
            raise ReelcacheError(f"No references for {some(strangers)}." if strangers else "No captions to score.")
        _require_tokens(hyps)
        items = np.array([self._index[item] for item in ids])
        text = Sentences.encode(hyps, self._vocabulary)
        # A pair is a hypothesis and one of its references. Each hypothesis's pairs are adjacent.
        sizes = self._counts[items]
        first_pair = np.cumsum(sizes) - sizes
        pair_hyp, pair_ref = expand(self._first[items], sizes)
        hyp_length, ref_length = text.lengths[pair_hyp], self._text.lengths[pair_ref]

        counts = np.zeros((len(ids), 10))
        cosines = np.zeros(len(pair_hyp))
        to_pair = first_pair - self._first[items]
        # The hypotheses' own numbering also tells apart the n-grams that no reference has.
        own_words = Sentences.encode(hyps, {word: n for n, word in enumerate(set(chain.from_iterable(hyps)))}).words
        prefix, own_prefix = np.zeros_like(text.words), text.owner.copy()
        for last, (order, at) in enumerate(zip(self._orders, text.starts(), strict=True)):
            words = text.words[at + last]
            prefix[at] = lookup(order.keys, np.where(words < 0, -1, prefix[at] * len(self._vocabulary) + words))
            _, first, own_prefix[at], count = np.unique(
                own_prefix[at] * len(own_words) + own_words[at + last], True, True, True
            )
            gram, hyp = prefix[at[first]], text.owner[at[first]]
            norms = _norms(hyp, count * order.weight[gram], len(ids))[pair_hyp] * order.norm[pair_ref]
            group = lookup(order.groups, gram * len(self._index) + items[hyp])
            gram, hyp, count, group = (array[group >= 0] for array in (gram, hyp, count, group))
            counts[:, last] = np.bincount(hyp, np.minimum(count, order.group_max[group]), len(ids))
            counts[:, ORDERS + last] = np.maximum(text.lengths - last, 0)

            which, entry = expand(order.group_start[group], order.group_size[group])
            theirs = order.entry_count[entry]
            products = np.minimum(count[which], theirs) * theirs * order.weight[gram[which]] ** 2
            pair = order.entry_reference[entry] + to_pair[hyp[which]]
            cosines += np.bincount(pair, products, len(pair_hyp)) / np.where(norms > 0, norms, 1)

        counts[:, 8] = text.lengths
        span = ref_length.max() + 1
        counts[:, 9] = np.minimum.reduceat(np.abs(ref_length - hyp_length) * span + ref_length, first_pair) % span
        # pycocoevalcap's length penalty counts bigrams, not words.
        gap = np.maximum(hyp_length, 1) - np.maximum(ref_length, 1)
        cider = np.add.reduceat(cosines * np.exp(-(gap**2) / (2 * CIDER_SIGMA**2)), first_pair) * 10 / ORDERS / sizes
        common = _common_subsequences(text, self._text, pair_hyp, pair_ref)
        means = {"ROUGE_L": _rouge(common, hyp_length, ref_length, first_pair), "CIDEr": cider}
        corpus = bleu(counts.sum(axis=0)) | {key: values.mean() for key, values in means.items()}
        return Scores(list(ids), {key: float(value) for key, value in corpus.items()}, bleu(counts) | means, counts)


def _require_tokens(sentences: Sequence[Sequence[str]]) -> None:
    if str in set(map(type, sentences)):
        raise TypeError("Each caption must be a list of tokens, not a string. Pass it through tokenize().")


def _norms(owner: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    return np.sqrt(np.bincount(owner, values**2, size))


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
