"""What the image backbones share: pooled vectors or spatial maps of sampled frames."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np

from reelcache.extract.inputs import Frames, Interpolation
from reelcache.extract.kinds.sampled import Sampled

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """How a model's authors feed it. ``resize`` is a short side, or a height and width; statistics are for 0 to 1."""

    resize: int | tuple[int, int]
    crop: tuple[int, int]
    interpolation: Interpolation
    mean: tuple[float, ...]
    std: tuple[float, ...]
    bgr: bool = False


@dataclass(frozen=True, kw_only=True)
class Backbone(Sampled):
    """``output=pooled`` stores ``values`` (T, D) float32.

    ``output=maps`` stores ``values`` (T, C, H, W) as ``map_dtype``, averaged down to ``grid`` cells a side if that is
    set, and the vectors as ``pooled``. ``size`` replaces the model's input size. ``fit=whole`` squashes the whole
    frame into the input instead of cropping its centre.
    """

    shape: ClassVar[str] = "(T, D) or (T, C, H, W)"
    batch_rows: ClassVar[int] = 128

    output: Literal["pooled", "maps"] = "pooled"
    size: int | None = None
    fit: Literal["crop", "whole"] = "crop"
    grid: int | None = None
    map_dtype: Literal["float16", "float32"] = "float16"

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "type", "maps" if self.output == "maps" else "vectors")
        if self.grid is not None and (self.output != "maps" or not 1 <= self.grid <= 256):
            raise ValueError("grid= needs output=maps and a value from 1 to 256.")
        if self.size is not None and not 32 <= self.size <= 2048:
            raise ValueError(f"size={self.size} must be from 32 to 2048.")

    def preprocessing(self) -> Preprocessing:
        raise NotImplementedError

    def trunk(self) -> "nn.Module":
        """Map normalised frames to ``(pooled (N, D), maps (N, C, H, W) or None)``."""
        raise NotImplementedError

    def input(self) -> Frames:
        own = self.preprocessing()
        crop = (self.size, self.size) if self.size else own.crop
        if self.fit == "whole":
            return self.sample(size=crop, interpolation=own.interpolation)
        geometry: dict[str, Any] = (
            {"short_side": own.resize * crop[0] // own.crop[0]}
            if isinstance(own.resize, int)
            else {"size": tuple(side * new // old for side, new, old in zip(own.resize, crop, own.crop, strict=True))}
        )
        return self.sample(**geometry, crop=crop, interpolation=own.interpolation)

    def identity(self) -> dict[str, Any]:
        own = self.preprocessing()
        return {"normalise": {"mean": own.mean, "std": own.std, "bgr": own.bgr}}

    def network(self) -> "nn.Module":
        from reelcache.extract.networks.image import ImageNetwork
        from reelcache.extract.networks.normalise import Normalise

        own = self.preprocessing()
        normalise = Normalise([255 * mean for mean in own.mean], [255 * std for std in own.std], bgr=own.bgr)
        return ImageNetwork(normalise, self.trunk(), maps=self.output == "maps", grid=self.grid)

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.output == "pooled" or self.map_dtype == "float32":
            return fields
        import torch

        values = torch.from_numpy(fields["values"])  # torch converts ten times faster than NumPy.
        if values.abs().max() > torch.finfo(torch.float16).max:
            raise ValueError("the maps are too large for float16; extract them with map_dtype=float32")
        return fields | {"values": values.half().numpy()}
