"""The reward of self-critical training: CIDEr-D and BLEU on token ids.

This is the twin of ``eval/cider.py`` for the device. Its shapes are fixed and it never waits for the host, so a whole
step can be a CUDA graph.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from reelcache.eval.cider import CIDER_SCALE, CIDER_SIGMA
from reelcache.models.search import mask_through_first_end
from reelcache.models.vocabulary import Vocabulary
from reelcache.ngrams import KEY_BASE, ORDERS
from reelcache.train.data.caption_table import CaptionTable, in_batches
from reelcache.train.data.corpus import Corpus

_PREPARING_ELEMENTS = 1 << 24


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


class CiderReward:
    """Each training video is one document. END counts as a word, so that a caption is rewarded for ending well."""

    def __init__(self, table: CaptionTable, device: torch.device, bleu_weight: float = 0.0) -> None:
        self._bleu_weight = bleu_weight
        videos, self._end = np.arange(len(table.counts)), table.specials.end
        self._references = torch.from_numpy(table.by_video(videos)).to(device)
        most, steps = self._references.shape[1:]
        self._real = torch.from_numpy(np.arange(most) < table.counts[:, None]).to(device)
        size = max(1, _PREPARING_ELEMENTS // (most * ORDERS * steps * max(steps, most)))
        self._parts = [torch.from_numpy(part).to(device) for part in in_batches(videos, size)]
        seen = []
        for part in self._parts:
            keys = _ngrams(self._references[part], self._end)[0] * self._real[part][..., None, None]
            keys = keys.flatten(1).sort().values
            seen.append(keys[functional.pad(keys[:, 1:] != keys[:, :-1], (1, 0), value=True)])
        self._keys, frequencies = torch.cat(seen).unique(return_counts=True)
        self._log_documents = float(np.log(len(videos)))
        self._log_frequencies = frequencies.float().log()
        self._norms = torch.cat([self._weigh(_ngrams(self._references[part], self._end)[0])[2] for part in self._parts])

    def _weigh(self, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each n-gram's squared inverse document frequency and its count in its caption; and the captions' norms."""
        at = torch.searchsorted(self._keys, keys).clamp(max=len(self._keys) - 1)
        rarity = (self._log_documents - self._log_frequencies[at] * (self._keys[at] == keys)) * (keys != 0)
        squared, counts = rarity.square(), _occurrences(keys, keys)
        return squared, counts, (squared * counts).sum(dim=-1).sqrt()

    def _against_each(self, videos: Tensor, captions: Tensor) -> Tensor:
        """(B, K, R): each caption's score against each of its video's references alone."""
        keys, lengths = _ngrams(captions, self._end)
        reference_keys, reference_lengths = _ngrams(self._references[videos], self._end)
        squared, counts, norms = (part[:, :, None] for part in self._weigh(keys))
        matches = _occurrences(keys[:, :, None], reference_keys[:, None])
        # An n-gram that a caption repeats is met once per repeat, hence the division by its count.
        overlap = (torch.minimum(counts, matches) * matches * squared / counts).sum(dim=-1)
        cosines = overlap / (norms * self._norms[videos][:, None]).clamp(min=1e-6)
        gap = (lengths[:, :, None] - reference_lengths[:, None]).float()
        return (
            CIDER_SCALE
            * cosines.mean(dim=-1)
            * torch.exp(-gap.square() / (2 * CIDER_SIGMA**2))
            * self._real[videos][:, None]
        )

    def __call__(self, videos: Tensor, captions: Tensor) -> Tensor:
        """The reward (B, K) of ``captions`` (B, K, T) for the training videos at rows ``videos`` (B,)."""
        cider = self._against_each(videos, captions).sum(dim=-1) / self._real[videos].sum(dim=1, keepdim=True)
        return cider + self._bleu_weight * self._bleu(videos, captions) if self._bleu_weight else cider

    def _bleu(self, videos: Tensor, captions: Tensor) -> Tensor:
        """Each caption's BLEU-4, with one match added to each order, as a single caption often has none."""
        keys, lengths = _ngrams(captions, self._end)
        reference_keys, reference_lengths = _ngrams(self._references[videos], self._end)
        real, counts = self._real[videos], _occurrences(keys, keys)
        most = _occurrences(keys[:, :, None], (reference_keys * real[..., None, None])[:, None]).amax(dim=2)
        precisions = ((torch.minimum(counts, most) / counts * (keys != 0)).sum(dim=-1) + 1) / ((keys != 0).sum(-1) + 1)
        theirs = reference_lengths.masked_fill(~real, 2**20)[:, None].expand(-1, lengths.shape[1], -1)
        # Of two references that are equally near in length, the shorter counts.
        closest = theirs.gather(2, (theirs - lengths[..., None] + 0.1).abs().argmin(dim=2, keepdim=True))[..., 0]
        return (precisions.log().mean(dim=-1) + (1 - closest / lengths).clamp(max=0)).exp()

    def caption_weights(self) -> np.ndarray:
        """A weight for each training caption: its CIDEr-D against its video's other captions, scaled to a mean of 1."""
        scores = []
        for part in self._parts:
            for videos in part.split(max(1, len(part) // self._references.shape[1])):
                pairs, real = self._against_each(videos, self._references[videos]), self._real[videos]
                others = real.sum(dim=1, keepdim=True) - 1
                mean = (pairs.sum(dim=-1) - pairs.diagonal(dim1=1, dim2=2)) / others
                scores.append(torch.where(others > 0, mean.clamp(min=0), torch.nan)[real])
        weights = torch.cat(scores)
        # A caption with no other to agree with, or a corpus with no agreement at all, counts as usual.
        return (weights / weights.nanmean()).nan_to_num(1.0).cpu().numpy()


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
