"""Adapters that give other libraries' image models one output form."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from reelcache.errors import ReelcacheError
from reelcache.extract.networks.tokens import as_map


class ImageNetwork(nn.Module):
    """uint8 frames (N, 3, H, W) or clips to ``values`` (N, D); or to ``values`` (N, C, h, w) and ``pooled`` (N, D)."""

    def __init__(self, normalise: nn.Module, trunk: nn.Module, *, maps: bool, grid: int | None) -> None:
        super().__init__()
        self.normalise, self.trunk, self.maps, self.grid = normalise, trunk, maps, grid

    def forward(self, frames: Tensor) -> dict[str, Tensor]:
        pooled, maps = self.trunk(self.normalise(frames))
        if not isinstance(pooled, Tensor) or pooled.dim() != 2:
            raise ReelcacheError("it gives no single vector for a picture. Try pool=mean.")
        if not self.maps:
            return {"values": pooled}
        if maps.dim() != 4:
            raise ReelcacheError("its output is no map of the picture. Leave output=maps out.")
        return {"values": functional.adaptive_avg_pool2d(maps, self.grid) if self.grid else maps, "pooled": pooled}


class PooledTrunk(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, None]:
        return self.model(pixels), None


class TimmTrunk(nn.Module):
    def __init__(self, model: Any, *, pool: str, layer: int | None, maps: bool) -> None:
        super().__init__()
        self.model, self.pool, self.layer, self.maps = model, pool, layer, maps

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.layer is not None:
            (maps,) = self.model.forward_intermediates(frames, indices=[self.layer], intermediates_only=True)
            return maps.float().mean(dim=(2, 3)), maps
        features = self.model.forward_features(frames)
        maps = self._map(features, frames) if self.maps or self.pool == "mean" else None
        if maps is not None and self.pool == "mean":
            return maps.float().mean(dim=(2, 3)), maps
        return self.model.forward_head(features, pre_logits=self.pool != "joint"), maps

    def _map(self, features: Any, frames: Tensor) -> Tensor:
        if getattr(self.model, "output_fmt", "") == "NHWC" and features.dim() == 4:
            return features.permute(0, 3, 1, 2)
        patch = getattr(getattr(self.model, "patch_embed", None), "patch_size", None)
        return as_map(features, frames, patch=patch, prefix_tokens=getattr(self.model, "num_prefix_tokens", None))


class PretrainedModelsTrunk(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        model.last_linear = nn.Identity()
        self.model = model

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.model.features(frames)
        return self.model.logits(maps).flatten(1), maps
