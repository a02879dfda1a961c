"""The layers that DETR and RelTR share. Parameter names are those of the checkpoints."""

import math
from collections.abc import Callable
from itertools import pairwise

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from reelcache.extract.networks.normalise import Normalise

WIDTH = 256
HEADS = 8
HIDDEN = 2048
DEPTH = 6


class Prepare(nn.Module):
    """Resize uint8 frames to ``fit(height, width)`` as torchvision does, then normalise them as for ImageNet."""

    def __init__(self, fit: Callable[[int, int], tuple[int, int]]) -> None:
        super().__init__()
        self.normalise = Normalise((123.675, 116.28, 103.53), (58.395, 57.12, 57.375))
        self.fit = fit

    def forward(self, frames: Tensor) -> Tensor:
        size = self.fit(int(frames.shape[2]), int(frames.shape[3]))
        if frames.device.type == "cpu":  # Only the CPU resizes bytes.
            return self.normalise(functional.interpolate(frames, size, mode="bilinear", antialias=True))
        return self.normalise(functional.interpolate(frames.float(), size, mode="bilinear", antialias=True).round())


def resnet50() -> nn.Module:
    """Map images to their last feature map, (N, 2048, H / 32, W / 32)."""
    return timm.create_model("resnet50", num_classes=0, global_pool="")


def to_tokens(maps: Tensor) -> tuple[Tensor, Tensor]:
    """Flatten maps (N, 256, h, w) row by row, and give the tokens' sine positions (1, h * w, 256)."""
    height, width = int(maps.shape[2]), int(maps.shape[3])
    periods = 10000 ** (torch.arange(0, WIDTH // 2, 2, device=maps.device) / (WIDTH // 2))

    def encode(count: int) -> Tensor:
        angles = torch.arange(1, count + 1, device=maps.device)[:, None] * (2 * math.pi / (count + 1e-6)) / periods
        return torch.stack([angles.sin(), angles.cos()], dim=2).flatten(1)

    positions = torch.cat([encode(height).repeat_interleave(width, dim=0), encode(width).repeat(height, 1)], dim=1)
    return maps.flatten(2).transpose(1, 2), positions[None].to(maps.dtype)


class Attention(nn.Module):
    """Batch-first attention with the parameters of ``nn.MultiheadAttention``, which traces for any batch size."""

    def __init__(self) -> None:
        super().__init__()
        self.in_proj_weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(3 * WIDTH, WIDTH)))
        self.in_proj_bias = nn.Parameter(torch.zeros(3 * WIDTH))
        self.out_proj = nn.Linear(WIDTH, WIDTH)

    def _heads(self, *inputs: Tensor) -> list[Tensor]:
        parts = zip(inputs, self.in_proj_weight.chunk(3), self.in_proj_bias.chunk(3), strict=False)
        return [functional.linear(*part).unflatten(2, (HEADS, WIDTH // HEADS)).transpose(1, 2) for part in parts]

    def forward(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        mixed = functional.scaled_dot_product_attention(*self._heads(query, key, value))  # type: ignore[arg-type]
        return self.out_proj(mixed.transpose(1, 2).flatten(2))

    def weights(self, query: Tensor, key: Tensor) -> Tensor:
        """The attention (N, queries, keys), averaged over heads."""
        queries, keys = self._heads(query, key)
        scores = (queries * (WIDTH // HEADS) ** -0.5) @ keys.transpose(2, 3)
        return scores.float().softmax(dim=3).mean(dim=1).to(query.dtype)


class EncoderLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.self_attn = Attention()
        self.linear1, self.linear2 = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        placed = tokens + positions
        tokens = self.norm1(tokens + self.self_attn(placed, placed, tokens))
        return self.norm2(tokens + self.linear2(self.linear1(tokens).relu()))


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.ModuleList(EncoderLayer() for _ in range(DEPTH))

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        for layer in self.layers:
            tokens = layer(tokens, positions)
        return tokens


class Perceptron(nn.Module):
    """Linear layers through ``widths``, with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths))

    def forward(self, values: Tensor) -> Tensor:
        for index, layer in enumerate(self.layers):
            values = layer(values.relu() if index else values)
        return values


def randomise(network: nn.Module) -> None:
    """Draw weights with which an untrained detector is sure of some objects, and its queries disagree."""
    for name, layer in network.named_modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
            if not name.endswith("out_proj") and "linear" not in name:  # Small residual steps keep queries apart.
                nn.init.kaiming_normal_(layer.weight)
            if "class" in name and layer.weight.shape[0] != WIDTH:
                nn.init.normal_(layer.weight, std=0.4)
