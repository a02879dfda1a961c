"""A network so cheap that reading the files takes most of an extraction's time."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from reelcache import Extractor, Frames


@cache
def _filters() -> list[Any]:
    import torch

    seeded = torch.Generator().manual_seed(0)
    return [torch.randn(shape, generator=seeded) / 10 for shape in [(16, 3, 4, 4), (64, 16, 4, 4)]]


@dataclass(frozen=True, kw_only=True)
class Small(Extractor):
    """Two seeded convolutions on two frames of 112 by 112."""

    batch_rows = 16 * 16

    def input(self) -> Frames:
        return Frames(frames=2, short_side=112, crop=(112, 112))

    def forward(self, frames: Any) -> dict[str, Any]:
        import torch

        maps = frames.float() / 255
        for filters in _filters():
            maps = torch.nn.functional.conv2d(maps, filters, stride=4).relu()
        return {"values": maps.mean(dim=(2, 3))}
