"""A network that costs nothing, so that what surrounds it can be timed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from reelcache import Extractor, Frames


@dataclass(frozen=True, kw_only=True)
class Null(Extractor):
    """Gives 768 numbers for each frame of 224 by 224, in batches of a GPU's size on a CPU too."""

    batch_rows = 16 * 128

    fps: float = 30.0

    def input(self) -> Frames:
        return Frames(fps=self.fps, short_side=224, crop=(224, 224))

    def forward(self, frames: Any) -> dict[str, Any]:
        return {"values": frames[:, :, :16, :16].flatten(1).float()}


@dataclass(frozen=True, kw_only=True)
class Decoded(Extractor):
    """Receives whole frames with a short side of 224, and stores a pixel of each."""

    frames: int

    def input(self) -> Frames:
        return Frames(frames=self.frames, short_side=224)

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return {"values": fields["values"][:, 0, 0]}
