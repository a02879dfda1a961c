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
    floor_crop: bool = False

    def geometry(self, side: int | None = None) -> dict[str, Any]:
        """The options of a ``Geometry``: for the model's own input, or scaled to one of ``side`` by ``side``."""
        crop = (side, side) if side else self.crop
        resized: dict[str, Any] = (
            {"short_side": self.resize * crop[0] // self.crop[0]}
            if isinstance(self.resize, int)
            else {"size": tuple(one * new // old for one, new, old in zip(self.resize, crop, self.crop, strict=True))}
        )
        # The two ways of rounding part where the margins add up to 3, 7, 11...
        margins = [one - kept for one, kept in zip(resized["size"], crop, strict=True)] if "size" in resized else [3]
        floor_crop = self.floor_crop and any(margin % 4 == 3 for margin in margins)
        return resized | {"crop": crop, "interpolation": self.interpolation, "floor_crop": floor_crop}

    def identity(self) -> dict[str, Any]:
        return {"normalise": {"mean": self.mean, "std": self.std, "bgr": self.bgr}}

    def before(self, trunk: "nn.Module", *, maps: bool = False, grid: int | None = None) -> "nn.Module":
        """The whole network, which takes bytes."""
        from reelcache.extract.networks.image import ImageNetwork
        from reelcache.extract.networks.normalise import Normalise

        normalise = Normalise([255 * mean for mean in self.mean], [255 * std for std in self.std], bgr=self.bgr)
        return ImageNetwork(normalise, trunk, maps=maps, grid=grid)


def require_mean_of_layer(pool: str, layer: int | None) -> None:
    if layer is not None and pool not in ("model", "mean"):
        raise ValueError(f"layer= gives the mean of that layer's tokens, so it does not go with pool={pool}.")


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
        if self.fit == "whole":
            return self.sample(size=(self.size, self.size) if self.size else own.crop, interpolation=own.interpolation)
        return self.sample(**own.geometry(self.size))

    def identity(self) -> dict[str, Any]:
        return self.preprocessing().identity()

    def network(self) -> "nn.Module":
        return self.preprocessing().before(self.trunk(), maps=self.output == "maps", grid=self.grid)

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        if self.output == "pooled" or self.map_dtype == "float32":
            return fields
        import torch

        values = torch.from_numpy(fields["values"])  # torch converts ten times faster than NumPy.
        if values.abs().max() > torch.finfo(torch.float16).max:
            raise ValueError("the maps are too large for float16; extract them with map_dtype=float32")
        return fields | {"values": values.half().numpy()}
