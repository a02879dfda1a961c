"""Adapters that give other libraries' image models one output form."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.errors import ReelcacheError


class ImageNetwork(nn.Module):
    """uint8 frames (N, 3, H, W) to ``values`` (N, D); or to ``values`` (N, C, h, w) and ``pooled`` (N, D)."""

    def __init__(self, normalise: nn.Module, trunk: nn.Module, *, maps: bool, grid: int | None) -> None:
        super().__init__()
        self.normalise, self.trunk, self.maps, self.grid = normalise, trunk, maps, grid

    def forward(self, frames: Tensor) -> dict[str, Tensor]:
        pooled, maps = self.trunk(self.normalise(frames))
        if not self.maps:
            return {"values": pooled}
        return {"values": functional.adaptive_avg_pool2d(maps, self.grid) if self.grid else maps, "pooled": pooled}


def _patches_as_map(tokens: Tensor, prefix_tokens: int | None = None) -> Tensor:
    """Tokens (N, prefix + side², C) to (N, C, side, side). Class and register tokens come first."""
    side = int((int(tokens.shape[1]) - (prefix_tokens or 0)) ** 0.5)
    return tokens[:, -side * side :].transpose(1, 2).unflatten(2, (side, side))


class TimmTrunk(nn.Module):
    def __init__(self, model: Any, *, maps: bool) -> None:
        super().__init__()
        self.model, self.maps = model, maps

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor | None]:
        features = self.model.forward_features(frames)
        pooled = self.model.forward_head(features, pre_logits=True)
        if not self.maps:
            return pooled, None
        if features.dim() == 3:
            return pooled, _patches_as_map(features, getattr(self.model, "num_prefix_tokens", None))
        return pooled, features.permute(0, 3, 1, 2) if getattr(self.model, "output_fmt", "") == "NHWC" else features


class HuggingFaceTrunk(nn.Module):
    def __init__(self, model: Any, *, pool: str, has_pooler: bool) -> None:
        super().__init__()
        self.model, self.pool, self.has_pooler = model, pool, has_pooler

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self.model(pixel_values=frames)
        hidden = outputs.last_hidden_state
        maps = _patches_as_map(hidden) if hidden.dim() == 3 else hidden
        mean = maps.float().mean(dim=(2, 3))
        if self.pool == "mean":
            return mean, maps
        own = getattr(outputs, "pooler_output", None) if self.has_pooler else None
        if own is None and hidden.dim() != 3:
            raise ReelcacheError("This model has neither a pooled output nor a class token. Use pool=mean.")
        own = (hidden[:, 0] if own is None else own).flatten(1).float()
        return (own if self.pool == "model" else torch.cat([own, mean], dim=1)), maps


class PretrainedModelsTrunk(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        model.last_linear = nn.Identity()
        self.model = model

    def forward(self, frames: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.model.features(frames)
        return self.model.logits(maps).flatten(1), maps
