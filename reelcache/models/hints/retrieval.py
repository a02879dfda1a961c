"""Shifts the logits towards the words and pairs of words in the captions of the most similar training videos."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.models.captioner import Context
from reelcache.models.hints.tables import Tables
from reelcache.models.hints.word_prior import PACE

# A video is known by its values, since it may come again under another id or from another decoding.
_SAME_VIDEO_COSINE = 0.99
_TEMPERATURE = 0.1
_SMOOTHING = 0.01


class Retrieval(Tables):
    """``captions`` (N, R, T) belong to the training examples with the ``keys`` (N, D), padded with -1."""

    keys: Tensor
    videos: Tensor
    captions: Tensor
    usual: Tensor

    def __init__(self, words: int, count: int, start: int) -> None:
        super().__init__("keys", "videos", "captions", "usual")
        self.words, self.count, self.start = words, count, start
        self.strengths = nn.Parameter(torch.tensor([0.4, 0.8]) / PACE)

    def learn(self, vectors: list[Tensor], videos: Tensor, captions: Tensor) -> None:
        """``videos`` (N,) numbers each example's video from 0. Examples share one if they are its spans."""
        usual = captions[captions >= 0].bincount(minlength=self.words) / (captions[..., 0] >= 0).sum()
        self.fill(keys=_keys(vectors), videos=videos, captions=captions.int(), usual=usual)

    def nearest(self, vectors: list[Tensor]) -> tuple[Tensor, Tensor]:
        """The rows (B, K) of the most similar examples of *other* videos, and their shares of 1."""
        with torch.autocast("cpu", enabled=False):
            cosines = _keys(vectors) @ self.keys.T
        own = torch.zeros_like(cosines).index_add(1, self.videos, (cosines > _SAME_VIDEO_COSINE).float())
        cosines = cosines.masked_fill(own.index_select(1, self.videos) > 0, -torch.inf)
        best, rows = cosines.topk(min(self.count, cosines.shape[1]))
        return rows, (best / _TEMPERATURE).softmax(dim=1).nan_to_num(0)

    def encode(self, vectors: list[Tensor]) -> tuple[Tensor, Context]:
        """The shift (B, V) that holds at every step, and each retrieved token with its forerunner and weight."""
        rows, shares = self.nearest(vectors)
        tokens = self.captions[rows].long()
        weights = (shares / (tokens[..., 0] >= 0).sum(dim=2))[..., None, None] * (tokens >= 0)
        before = functional.pad(tokens, (1, -1), value=self.start)
        found = {"tokens": tokens.clamp(min=0), "before": before, "weights": weights}
        found = {key: value.flatten(1) for key, value in found.items()}
        gain = (self._sums(found["tokens"], found["weights"]) + _SMOOTHING) / (self.usual + _SMOOTHING)
        return PACE * self.strengths[0] * gain.log(), found

    def after(self, found: Context, words: Tensor) -> Tensor:
        """The shift (N, V) of what follows ``words`` (N,). ``found`` has a row for each."""
        follows = self._sums(found["tokens"], found["weights"] * (found["before"] == words[:, None]))
        return PACE * self.strengths[1] * (follows / _SMOOTHING).log1p()

    def _sums(self, tokens: Tensor, weights: Tensor) -> Tensor:
        return weights.new_zeros(len(weights), self.words).scatter_add(1, tokens, weights)


def _keys(vectors: list[Tensor]) -> Tensor:
    """Each feature counts alike. The added number lets even a vector of zeros match itself."""
    joined = torch.cat([functional.normalize(vector) for vector in vectors], dim=1)
    return functional.normalize(functional.pad(joined, (0, 1), value=1e-3))
