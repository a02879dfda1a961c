"""The concept tagger: linear multi-label heads on a map's mean, which give class activation maps (Zhou et al. 2016)."""

import numpy as np
import torch
import xxhash
from torch import Tensor, nn


def frame_keys(maps: np.ndarray) -> np.ndarray:
    """An int64 (N,) that stands for each of the maps (N, C, H, W), so that a frame is known under any item's id."""
    return np.array([xxhash.xxh3_64_intdigest(frame.tobytes()) >> 1 for frame in maps], np.int64)


class Tagger(nn.Module):
    """One head for each fold of the training videos, which learns from all the other folds.

    ``keys`` and ``folds`` (frames,) record the training frames. ``mean`` and ``spread`` (C,) standardise the channels.
    """

    keys: Tensor
    folds: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, *, channels: int, classes: int, folds: int, frames: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(folds, classes, channels))
        self.bias = nn.Parameter(torch.zeros(folds, classes))
        self.register_buffer("keys", torch.zeros(frames, dtype=torch.long))
        self.register_buffer("folds", torch.zeros(frames, dtype=torch.long))
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))

    def forward(self, vectors: Tensor) -> Tensor:
        """Every head's logits (N, folds, K) for the vectors (N, C)."""
        return torch.einsum("nc,fkc->nfk", (vectors - self.mean) / self.spread, self.weight) + self.bias

    def scores(self, vectors: Tensor, keys: Tensor) -> Tensor:
        """Probabilities (N, K): for a training frame, by the head that never saw it; for any other, by all heads."""
        logits, (seen, rows) = self(vectors), (keys[:, None] == self.keys).max(dim=1)
        unbiased = logits[torch.arange(len(keys), device=keys.device), self.folds[rows]]
        return torch.where(seen[:, None], unbiased, logits.mean(dim=1)).sigmoid()

    def activations(self, maps: Tensor) -> Tensor:
        """(N, K, H, W): how far each cell of the maps (N, C, H, W) raises each class's logit above the usual."""
        return torch.einsum("nchw,kc->nkhw", maps - self.mean[:, None, None], self.weight.mean(dim=0) / self.spread)
