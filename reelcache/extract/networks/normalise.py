"""The first layer of every image network, so that frames cross to the device as bytes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Normalise(nn.Module):
    """Map uint8 RGB (N, 3, ...) to ``(x - mean) / std`` in the module's dtype.

    ``mean`` and ``std`` are on the 0 to 255 scale and in the output's channel order.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float] = (1, 1, 1), *, bgr: bool = False) -> None:
        super().__init__()
        self.bgr = bgr
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32), persistent=False)
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32), persistent=False)

    def forward(self, frames: Tensor) -> Tensor:
        shape = (3,) + (1,) * (frames.dim() - 2)
        if self.bgr:
            frames = frames.flip(1)
        return (frames.to(self.mean.dtype) - self.mean.view(shape)) / self.std.view(shape)
