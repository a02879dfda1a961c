"""ECO (Zolfaghari et al. 2018): BN-Inception on each frame, and a 3D ResNet across the frames."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Block(NamedTuple):
    """The widths of an Inception block's branches. One without ``single`` and ``pool`` halves the map."""

    single: int
    narrow: tuple[int, int]
    double: tuple[int, int, int]
    pool: int


BLOCKS = {
    "3a": Block(64, (64, 64), (64, 96, 96), 32),
    "3b": Block(64, (64, 96), (64, 96, 96), 64),
    "3c": Block(0, (128, 160), (64, 96, 96), 0),
    "4a": Block(224, (64, 96), (96, 128, 128), 128),
    "4b": Block(192, (96, 128), (96, 128, 128), 128),
    "4c": Block(160, (128, 160), (128, 160, 160), 128),
    "4d": Block(96, (128, 192), (160, 192, 192), 128),
    "4e": Block(0, (128, 192), (192, 256, 256), 0),
    "5a": Block(352, (192, 320), (160, 224, 224), 128),
    "5b": Block(352, (192, 320), (192, 224, 224), 128),
}
FORK = "3c"  # The 3D part starts halfway along this block's double branch.
STAGES = {"res3": (96, 128), "res4": (128, 256), "res5": (256, 512)}


def _halve(maps: Tensor) -> Tensor:
    return functional.max_pool2d(maps, 3, stride=2, ceil_mode=True)


class EcoNetwork(nn.ModuleDict):
    """Map clips (N, 3, T, 224, 224) to the global pool, ``values``: 1024 from 2D if ``full``, then 512 from 3D.

    The layers lie side by side under their names in the checkpoints.
    """

    def __init__(self, *, full: bool) -> None:
        super().__init__()
        self.full = full
        self._add_unit("conv1_7x7_s2", 3, 64, 7, stride=2)
        self._add_unit("conv2_3x3_reduce", 64, 64, 1)
        self._add_unit("conv2_3x3", 64, 192, 3)
        self._add_blocks()
        for stage, (before, width) in STAGES.items():
            if stage == "res3":
                self["res3a_2"] = nn.Conv3d(before, width, 3, padding=1)
            else:
                self[f"{stage}a_1"] = nn.Conv3d(before, width, 3, stride=2, padding=1)
                self[f"{stage}a_1_bn"] = nn.BatchNorm3d(width)
                self[f"{stage}a_2"] = nn.Conv3d(width, width, 3, padding=1)
                self[f"{stage}a_down"] = nn.Conv3d(before, width, 3, stride=2, padding=1)
            self.update({stage + name: nn.Conv3d(width, width, 3, padding=1) for name in ("b_1", "b_2")})
            self.update({stage + name: nn.BatchNorm3d(width) for name in ("a_bn", "b_1_bn", "b_bn")})

    def _add_unit(self, name: str, before: int, width: int, kernel: int, stride: int = 1) -> None:
        self[name] = nn.Conv2d(before, width, kernel, stride=stride, padding=kernel // 2)
        self[f"{name}_bn"] = nn.BatchNorm2d(width)

    def _add_blocks(self) -> None:
        width = 192
        for name, (single, narrow, double, pool) in BLOCKS.items():
            prefix, stride = f"inception_{name}_", 1 if single else 2
            self._add_unit(prefix + "double_3x3_reduce", width, double[0], 1)
            self._add_unit(prefix + "double_3x3_1", double[0], double[1], 3)
            if name == FORK and not self.full:
                return
            self._add_unit(prefix + "double_3x3_2", double[1], double[2], 3, stride)
            self._add_unit(prefix + "3x3_reduce", width, narrow[0], 1)
            self._add_unit(prefix + "3x3", narrow[0], narrow[1], 3, stride)
            if single:
                self._add_unit(prefix + "1x1", width, single, 1)
                self._add_unit(prefix + "pool_proj", width, pool, 1)
            width = single + narrow[1] + double[2] + (pool or width)

    def _units(self, maps: Tensor, prefix: str, *names: str) -> Tensor:
        """Apply each named convolution, its batch norm and ReLU."""
        for name in names:
            maps = self[f"{prefix}{name}_bn"](self[prefix + name](maps)).relu_()
        return maps

    def _block(self, name: str, maps: Tensor, halfway: Tensor) -> Tensor:
        prefix = f"inception_{name}_"
        middle = [self._units(maps, prefix, "3x3_reduce", "3x3"), self._units(halfway, prefix, "double_3x3_2")]
        if not BLOCKS[name].single:
            return torch.cat([*middle, _halve(maps)], dim=1)
        pooled = functional.max_pool2d(maps, 3, 1, 1) if name == "5b" else functional.avg_pool2d(maps, 3, 1, 1)
        return torch.cat([self._units(maps, prefix, "1x1"), *middle, self._units(pooled, prefix, "pool_proj")], dim=1)

    def _across_frames(self, volume: Tensor) -> Tensor:
        for stage in STAGES:
            if stage == "res3":
                shortcut = self["res3a_2"](volume)
            else:
                shortcut = self[f"{stage}a_2"](self._units(volume, stage, "a_1")) + self[f"{stage}a_down"](volume)
            volume = self._units(self[f"{stage}a_bn"](shortcut).relu_(), stage, "b_1")
            volume = self[f"{stage}b_bn"](self[f"{stage}b_2"](volume) + shortcut).relu_()
        return volume.float().mean(dim=(2, 3, 4))

    def forward(self, clips: Tensor) -> dict[str, Tensor]:
        by_clip = (-1, int(clips.shape[2]))
        maps = _halve(self._units(clips.transpose(1, 2).flatten(0, 1), "conv1_", "7x7_s2"))
        maps = _halve(self._units(maps, "conv2_", "3x3_reduce", "3x3"))
        for name in BLOCKS:
            halfway = self._units(maps, f"inception_{name}_double_3x3_", "reduce", "1")
            if name == FORK:
                motion = self._across_frames(halfway.unflatten(0, by_clip).transpose(1, 2))
                if not self.full:
                    return {"values": motion}
            maps = self._block(name, maps, halfway)
        appearance = maps.float().mean(dim=(2, 3)).unflatten(0, by_clip).mean(dim=1)
        return {"values": torch.cat([appearance, motion], dim=1)}
