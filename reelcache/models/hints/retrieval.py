"""Shifts the logits towards the words and pairs of words in the captions of the most similar training videos."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.captioner import Context
from reelcache.models.hints.tables import Tables
from reelcache.models.hints.word_prior import LR_MULTIPLIER
from reelcache.runs.old_formats import SAME_VIDEO_COSINE, unpad_retrieved_captions

# The first weighs the neighbours for the shifts. The others give hint features, of the nearest few and of all.
_TEMPERATURES = (0.1, 0.03, 0.3)
_SMOOTHING = 0.01
# Only so many followers of a word get a shift, which keeps it far cheaper than the logits themselves.
_FOLLOWERS = 96
_COSINES_AT_ONCE, _FEWEST_QUERIES_AT_ONCE = 2**24, 128


class Retrieval(Tables):
    """The training examples with the ``keys`` (N, D) have ``counts`` (N,) of the ``captions`` (C, T), from ``firsts``.

    Each caption is padded with -1. ``sources`` (N,) stands for each example's footage, which the spans and the copies
    of a video share.
    """

    NUM_FEATURES = len(_TEMPERATURES) + 2

    keys: Tensor
    videos: Tensor
    sources: Tensor
    captions: Tensor
    counts: Tensor
    firsts: Tensor
    usual: Tensor

    def __init__(self, words: int, count: int, start: int) -> None:
        super().__init__("keys", "videos", "sources", "captions", "counts", "firsts", "usual")
        self.words, self.count, self.start = words, count, start
        self.strengths = nn.Parameter(torch.tensor([0.4, 0.8]) / LR_MULTIPLIER)
        self._most_captions = 0  # That any video's neighbours can have together.

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *others: Any) -> None:
        unpad_retrieved_captions(state, prefix)
        super()._load_from_state_dict(state, prefix, *others)
        self._note_most_captions()

    def _note_most_captions(self) -> None:
        self._most_captions = int(self.counts.topk(min(self.count, len(self.counts))).values.sum())

    def learn(self, vectors: list[Tensor], sources: Tensor, captions: Tensor, counts: Tensor) -> None:
        usual = captions[captions >= 0].bincount(minlength=self.words) / len(captions)
        self.fill(keys=_keys(vectors), sources=sources, captions=captions.int(), counts=counts, usual=usual)
        self.fill(firsts=counts.cumsum(dim=0) - counts)
        self._note_most_captions()

    def nearest(self, vectors: list[Tensor], sources: Tensor) -> tuple[Tensor, Tensor]:
        """The rows (B, K) of the most similar examples of other ``sources`` (B,), and their cosines: -inf for none."""
        with torch.autocast("cpu", enabled=False):
            cosines = _keys(vectors) @ self.keys.T
        if len(self.sources):
            own = sources[:, None] == self.sources
        else:  # These weights only number their videos, and have learnt to know each by its values.
            alike = torch.zeros_like(cosines).index_add(1, self.videos, (cosines > SAME_VIDEO_COSINE).float())
            own = alike.index_select(1, self.videos) > 0
        best, rows = cosines.masked_fill(own, -torch.inf).topk(min(self.count, cosines.shape[1]))
        return rows, best

    def nearest_of_all(self, vectors: list[Tensor], sources: Tensor) -> tuple[Tensor, Tensor]:
        """As ``nearest``, for more videos than can be compared at once."""
        size = max(_FEWEST_QUERIES_AT_ONCE, _COSINES_AT_ONCE // len(self.keys))
        parts = [slice(start, start + size) for start in range(0, len(sources), size)]
        found = [self.nearest([vector[part] for vector in vectors], sources[part]) for part in parts]
        return torch.cat([rows for rows, _ in found]), torch.cat([cosines for _, cosines in found])

    def _captions_of(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The captions (B, W, T) of the examples at ``rows`` (B, K), end to end, and which of the K owns each."""
        counts = self.counts[rows]
        ends = counts.cumsum(dim=1)
        # On a GPU, a shape that depends on the batch could not be captured in a CUDA graph.
        width = int(ends.max()) if rows.device.type == "cpu" else self._most_captions
        places = torch.arange(width, device=rows.device).repeat(len(rows), 1)
        owners = torch.searchsorted(ends, places, right=True).clamp(max=rows.shape[1] - 1)
        offsets = self.firsts[rows] - (ends - counts)
        padding = places >= ends[:, -1:]
        captions = self.captions[(places + offsets.gather(1, owners)).masked_fill(padding, 0)]
        return captions.long().masked_fill(padding[..., None], -1), owners

    def encode(self, rows: Tensor, cosines: Tensor) -> tuple[Tensor, Tensor, Context]:
        """The shift (B, V) for every step, the hint features (B, V, NUM_FEATURES), and a table of word pairs.

        ``rows`` and ``cosines`` are those of ``nearest``.
        """
        tokens, owners = self._captions_of(rows)
        each = (tokens >= 0) / self.counts[rows].gather(1, owners)[..., None]
        shares = [(cosines / temperature).softmax(dim=1).nan_to_num(0) for temperature in _TEMPERATURES]
        weights = [(share.gather(1, owners)[..., None] * each).flatten(1) for share in shares]
        before = functional.pad(tokens, (1, -1), value=self.start).masked_fill(tokens < 0, self.words).flatten(1)
        tokens = tokens.clamp(min=0).flatten(1)
        sums = [each.new_zeros(len(rows), self.words).scatter_add(1, tokens, weight) for weight in weights]
        gains = [((found + _SMOOTHING) / (self.usual + _SMOOTHING)).log() for found in sums]
        # How near the nearest is, and how common the word, both brought to about the gains' range.
        near, common = 4 * cosines[:, :1].clamp(min=0) - 2, (self.usual + 1e-4).log() / 2 + 3
        features = torch.stack(torch.broadcast_tensors(*gains, near, common), dim=2)
        return (
            LR_MULTIPLIER * self.strengths[0] * gains[0],
            features,
            self._pairs(before * self.words + tokens, weights[0]),
        )

    def _pairs(self, pairs: Tensor, weights: Tensor) -> Context:
        """Each distinct pair once, by its first word and then commonest first. Word w's begin at ``starts[:, w]``."""
        pairs, order = pairs.sort(dim=1)
        places = functional.pad((pairs.diff(dim=1) != 0).cumsum(dim=1), (1, 0))
        weights = torch.zeros_like(weights).scatter_add(1, places, weights.gather(1, order))
        pairs = torch.full_like(pairs, self.words**2).scatter(1, places, pairs)
        weights, commonest = weights.sort(dim=1, descending=True, stable=True)
        pairs = pairs.gather(1, commonest)
        before, order = (pairs // self.words).sort(dim=1, stable=True)
        words = torch.arange(self.words + 1, device=pairs.device).repeat(len(pairs), 1)
        return {
            "starts": torch.searchsorted(before, words),
            "tokens": pairs.gather(1, order) % self.words,
            "gains": (weights.gather(1, order) / _SMOOTHING).log1p(),
        }

    def after(self, found: Context, rows: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens (N, F) that follow ``words`` (N,) for the videos at ``rows`` (N,), and their shifts."""
        places = found["starts"][rows, words][:, None] + torch.arange(_FOLLOWERS, device=words.device)
        real, size = places < found["starts"][rows, words + 1][:, None], found["tokens"].shape[1]
        places = places.clamp(max=size - 1) + size * rows[:, None]
        return found["tokens"].take(places), LR_MULTIPLIER * self.strengths[1] * (found["gains"].take(places) * real)


def _keys(vectors: list[Tensor]) -> Tensor:
    """Each feature counts alike. The added number lets even a vector of zeros match itself."""
    joined = torch.cat([functional.normalize(vector) for vector in vectors], dim=1)
    return functional.normalize(functional.pad(joined, (0, 1), value=1e-3))
