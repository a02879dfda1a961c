"""What the networks over runs of frames share."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Windows
from reelcache.extract.kinds.backbone import Preprocessing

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


@dataclass(frozen=True, kw_only=True)
class VideoBackbone(Extractor):
    """Another library's video model, with a row for each clip of ``frames`` frames, by default the model's own number.

    One clip is spread over the whole video. With ``fps``, frames are taken at that rate, and a clip starts every
    ``stride`` of them, by default where the one before ends.
    """

    shape: ClassVar[str] = "(clips, D)"
    batch_rows: ClassVar[int] = 16

    fps: float | None = None
    stride: int | None = None
    frames: int | None = None
    weights: str | None = None

    def __post_init__(self) -> None:
        if self.stride is not None and self.fps is None:
            raise ValueError("stride= counts frames at a rate, so it needs fps=.")
        Windows(
            length=1 if self.frames is None else self.frames,
            stride=1 if self.stride is None else self.stride,
            fps=self.fps,
        )

    def own_frames(self) -> int:
        raise NotImplementedError

    def preprocessing(self) -> Preprocessing:
        raise NotImplementedError

    def trunk(self) -> "nn.Module":
        """Map normalised clips (N, 3, T, H, W) to ``(pooled (N, D), None)``."""
        raise NotImplementedError

    def input(self) -> Windows:
        own = self.own_frames()
        length = self.frames or own
        stride = self.stride or length if self.fps else None
        return Windows(length=length, stride=stride, fps=self.fps, **self.preprocessing().geometry())

    def identity(self) -> dict[str, Any]:
        return self.preprocessing().identity()

    def network(self) -> "nn.Module":
        return self.preprocessing().before(self.trunk())
