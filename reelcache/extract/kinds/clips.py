"""What the networks over runs of frames share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from reelcache.extract.extractor import Extractor

if TYPE_CHECKING:
    from torch import nn

PIXEL_SCALE = 64


def randomise(network: "nn.Module") -> None:
    """Draw weights that carry pixels of 0 to 255 through a deep ReLU network at about unit scale."""
    from torch import nn

    weights = [weight for weight in network.parameters() if weight.dim() > 1]
    for weight in weights:
        nn.init.kaiming_uniform_(weight)
    weights[0].data /= PIXEL_SCALE


@dataclass(frozen=True, kw_only=True)
class Clipped(Extractor):
    """A network that gives one vector per clip. The item keeps their ``mean``, or ``each`` of them."""

    clips: Literal["mean", "each"] = "mean"
    weights: str | None = None

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.clips == "each":
            return fields
        mean = fields["values"].mean(axis=0, keepdims=True, dtype=np.float64)
        return {"values": mean.astype(np.float32), "times": fields["times"][:1]}
