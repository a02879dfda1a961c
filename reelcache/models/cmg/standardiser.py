"""Standardises a graph's vector across videos, which otherwise is nearly the same for all of them."""

import torch
from torch import Tensor, nn

_MEMORY_BATCHES = 50  # About as long as that of the averaged weights, with which the moments are used.
_LEAST_TRUST = 0.1  # In a batch's variance, which bounds the result however far the vectors have drifted.
_FULL_BATCH = 8


class Standardiser(nn.Module):
    """Batch normalisation of (B, D) with no learnt scale. A batch too small to judge by leans on the earlier ones."""

    mean: Tensor
    variance: Tensor
    updates: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("updates", torch.zeros(()))

    def forward(self, vectors: Tensor) -> Tensor:
        vectors, mean, variance = vectors.float(), self.mean, self.variance
        if self.training:
            trust = min(1, (len(vectors) - 1) / (_FULL_BATCH - 1))
            mean = mean.clone().lerp(vectors.mean(dim=0), trust)
            squares = (vectors - mean).square().mean(dim=0)
            variance = variance.clone().lerp(squares, max(trust, _LEAST_TRUST))
            with torch.no_grad():
                rate = 1 / (1 + self.updates / 10).clamp(max=_MEMORY_BATCHES)
                self.updates.add_(1)
                self.mean.lerp_(vectors.mean(dim=0), rate)
                self.variance.lerp_(squares, rate)
        return (vectors - mean) * (variance + 1e-5).rsqrt()
