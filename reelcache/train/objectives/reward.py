"""The reward of self-critical training: CIDEr-D and BLEU on token ids.

This is the twin of ``eval/cider.py`` for the device. Its shapes are fixed and it never waits for the host, so a whole
step can be a CUDA graph.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reelcache.eval.cider import CIDER_SCALE, CIDER_SIGMA
from reelcache.models.search import mask_through_first_end
from reelcache.models.vocabulary import Vocabulary
from reelcache.ngrams import KEY_BASE, ORDERS, run_starts
from reelcache.train.data.caption_table import CaptionTable
from reelcache.train.data.corpus import Corpus

_PREPARING_ELEMENTS = 1 << 24
_LONGER_THAN_ANY = 1 << 20


def _ngrams(ids: Tensor, end: int) -> tuple[Tensor, Tensor]:
    """Keys (..., 4, T) of the n-grams starting at each step, 0 where there is none; and lengths, END included."""
    real = mask_through_first_end(ids, end)
    digits = (ids + 1) * real
    keys, key = [], torch.zeros_like(digits)
    for order in range(ORDERS):
        last = functional.pad(digits, (0, order))[..., order:]
        key = (key * KEY_BASE + last) * (last > 0)
        keys.append(key)
    return torch.stack(keys, dim=-2), real.sum(dim=-1)


def _occurrences(keys: Tensor, among: Tensor) -> Tensor:
    """How often each of ``keys`` (..., T) is found in ``among`` (..., S)."""
    return (keys[..., None] == among[..., None, :]).sum(dim=-1, dtype=torch.uint8).float()


def _runs(costs: np.ndarray, budget: int) -> Iterator[tuple[int, int]]:
    """Cut a row of things into runs, none of which costs more than ``budget`` and its last member."""
    starts = run_starts((np.cumsum(costs) - costs) // budget).tolist()
    return zip(starts, [*starts[1:], len(costs)], strict=True)


class _Pairs(NamedTuple):
    """Each video of a batch with each of its references, all (P,).

    ``owners`` are places in the batch, and ``rows`` those of the references. Pairs that are not ``real`` are padding.
    """

    owners: Tensor
    rows: Tensor
    real: Tensor


class CiderReward:
    """Each training video is one document. END counts as a word, so that a caption is rewarded for ending well.

    References are kept and compared end to end, so a video with many makes no other cost more.
    """

    def __init__(self, table: CaptionTable, device: torch.device, bleu_weight: float = 0.0) -> None:
        self._bleu_weight, self._end, self._table = bleu_weight, table.specials.end, table
        self._references, self._counts, self._starts = (
            torch.from_numpy(values).to(device) for values in (table.ids, table.counts, table.starts)
        )
        self._most_references = np.cumsum(np.sort(table.counts)[::-1])  # That 1, 2, 3... videos can have.
        self._rows_at_once = max(1, _PREPARING_ELEMENTS // (ORDERS * table.ids.shape[1] ** 2))
        self._video_of = torch.from_numpy(np.repeat(np.arange(len(table.counts)), table.counts)).to(device)
        runs = _runs(table.counts, self._rows_at_once)
        seen = [self._keys_by_video(slice(table.starts[first], table.starts[stop])) for first, stop in runs]
        self._keys, frequencies = torch.cat(seen).unique(return_counts=True)
        self._log_documents = float(np.log(len(table.counts)))
        self._log_frequencies = frequencies.float().log()
        parts = self._references.split(self._rows_at_once)
        self._norms = torch.cat([self._weigh(_ngrams(part, self._end)[0])[2] for part in parts])

    def _keys_by_video(self, rows: slice) -> Tensor:
        """The n-grams of the references at ``rows``, once for each video that has them."""
        keys = _ngrams(self._references[rows], self._end)[0]
        videos = self._video_of[rows, None, None].expand_as(keys)[keys != 0]
        keys, order = keys[keys != 0].sort(stable=True)
        videos = videos[order]
        return keys[functional.pad((keys[1:] != keys[:-1]) | (videos[1:] != videos[:-1]), (1, 0), value=True)]

    def _weigh(self, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each n-gram's squared inverse document frequency and its count in its caption; and the captions' norms."""
        at = torch.searchsorted(self._keys, keys).clamp(max=len(self._keys) - 1)
        rarity = (self._log_documents - self._log_frequencies[at] * (self._keys[at] == keys)) * (keys != 0)
        squared, counts = rarity.square(), _occurrences(keys, keys)
        return squared, counts, (squared * counts).sum(dim=-1).sqrt()

    def _pairs(self, videos: Tensor, size: int) -> _Pairs:
        """``size`` is at least the number of the videos' references."""
        counts = self._counts[videos]
        ends, slots = counts.cumsum(dim=0), torch.arange(size, device=videos.device)
        owners = torch.searchsorted(ends, slots, right=True).clamp(max=len(videos) - 1)
        real = slots < ends[-1:]
        return _Pairs(owners, (slots + (self._starts[videos] - ends + counts)[owners]) * real, real)

    def _against_each(self, pairs: _Pairs, captions: Tensor) -> Tensor:
        """(P, K): the score of each of a video's captions against one of its references alone."""
        keys, lengths = _ngrams(captions, self._end)
        reference_keys, reference_lengths = _ngrams(self._references[pairs.rows], self._end)
        squared, counts, norms = (part[pairs.owners] for part in self._weigh(keys))
        matches = _occurrences(keys[pairs.owners], reference_keys[:, None])
        # An n-gram that a caption repeats is met once per repeat, hence the division by its count.
        overlap = (torch.minimum(counts, matches) * matches * squared / counts).sum(dim=-1)
        cosines = overlap / (norms * self._norms[pairs.rows][:, None]).clamp(min=1e-6)
        gap = (lengths[pairs.owners] - reference_lengths[:, None]).float()
        return (
            CIDER_SCALE * cosines.mean(dim=-1) * torch.exp(-gap.square() / (2 * CIDER_SIGMA**2)) * pairs.real[:, None]
        )

    def __call__(self, videos: Tensor, captions: Tensor) -> Tensor:
        """The reward (B, K) of ``captions`` (B, K, T) for the training videos at the distinct rows ``videos`` (B,)."""
        counts = self._counts[videos]
        # A GPU is not asked how many references there are, so it makes room for the most that there can be.
        pairs = self._pairs(videos, int(self._most_references[len(videos) - 1] if videos.is_cuda else counts.sum()))
        cider = _by_video(pairs, self._against_each(pairs, captions), len(videos), "sum") / counts[:, None]
        return cider + self._bleu_weight * self._bleu(pairs, captions) if self._bleu_weight else cider

    def _bleu(self, pairs: _Pairs, captions: Tensor) -> Tensor:
        """Each caption's BLEU-4, with one match added to each order, as a single caption often has none."""
        keys, lengths = _ngrams(captions, self._end)
        reference_keys, reference_lengths = _ngrams(self._references[pairs.rows], self._end)
        matches = _occurrences(keys[pairs.owners], (reference_keys * pairs.real[:, None, None])[:, None])
        counts, most = _occurrences(keys, keys), _by_video(pairs, matches, len(captions), "amax")
        precisions = ((torch.minimum(counts, most) / counts * (keys != 0)).sum(dim=-1) + 1) / ((keys != 0).sum(-1) + 1)
        theirs = reference_lengths.masked_fill(~pairs.real, _LONGER_THAN_ANY - 1)[:, None]
        # Of two references that are equally near in length, the shorter counts.
        distance_then_length = (theirs - lengths[pairs.owners]).abs() * _LONGER_THAN_ANY + theirs
        closest = _by_video(pairs, distance_then_length, len(captions), "amin") % _LONGER_THAN_ANY
        return (precisions.log().mean(dim=-1) + (1 - closest / lengths).clamp(max=0)).exp()

    def caption_weights(self) -> np.ndarray:
        """A weight for each training caption: its CIDEr-D against its video's other captions, scaled to a mean of 1."""
        scores, siblings = [], np.repeat(self._table.counts, self._table.counts)
        for first, stop in _runs(siblings, self._rows_at_once):
            videos = self._video_of[first:stop]
            pairs = self._pairs(videos, int(siblings[first:stop].sum()))
            pairs = pairs._replace(real=pairs.rows != pairs.owners + first)
            each = self._against_each(pairs, self._references[first:stop, None])
            others = self._counts[videos] - 1
            scores.append(torch.where(others > 0, _by_video(pairs, each, len(videos), "sum")[:, 0] / others, torch.nan))
        weights = torch.cat(scores)
        # A caption with no other to agree with, or a corpus with no agreement at all, counts as usual.
        return (weights / weights.nanmean()).nan_to_num(1.0).cpu().numpy()


def _by_video(pairs: _Pairs, values: Tensor, videos: int, reduction: str) -> Tensor:
    """Reduce ``values`` (P, ...) over the pairs of each video, to (B, ...)."""
    owners = pairs.owners.reshape(-1, *[1] * (values.dim() - 1)).expand_as(values)
    return values.new_zeros(videos, *values.shape[1:]).scatter_reduce(0, owners, values, reduction, include_self=False)


class DecodingReward(CiderReward):
    """For tokens that are not words. The captions are turned into words on the host, so no step can be a graph."""

    def __init__(
        self, corpus: Corpus, tokens: Vocabulary, max_words: int, device: torch.device, bleu_weight: float = 0.0
    ) -> None:
        self._tokens, self._words, self._max_words = tokens, Vocabulary.count(corpus.flat, 1), max_words
        super().__init__(CaptionTable(corpus, self._words, max_words), device, bleu_weight)

    def __call__(self, videos: Tensor, captions: Tensor) -> Tensor:
        ids = self._words.encode(list(map(self._tokens.decode, captions.flatten(0, 1).tolist())), self._max_words)
        return super().__call__(videos, torch.from_numpy(ids).to(captions.device).unflatten(0, captions.shape[:2]))
