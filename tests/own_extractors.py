"""Extractors as a user would write them. None imports torch at the top, so reader processes start quickly."""

import os
import signal
import time
from dataclasses import dataclass

import numpy as np
from clips import frame_numbers

from reelcache import Extractor, Frames, Stored

CRASHES, HANGS, RAISES = 901, 902, 903


@dataclass(frozen=True, kw_only=True)
class Numbers(Extractor):
    """The number drawn in each frame. Three numbers make the reader process misbehave."""

    fps: float = 5.0
    pause_seconds: float = 0.0

    def input(self):
        return Frames(fps=self.fps)

    def prepare(self, frames):
        numbers = frame_numbers(frames)
        time.sleep(600 if HANGS in numbers else self.pause_seconds)
        if CRASHES in numbers:
            os.kill(os.getpid(), signal.SIGSEGV)
        if RAISES in numbers:
            raise KeyError("unlucky")
        return {"values": np.array(numbers, np.float32)[:, None]}


@dataclass(frozen=True, kw_only=True)
class Brightness(Extractor):
    """Mean level of each sampled frame."""

    batch_rows = 112

    fps: float = 5.0
    scale: float = 1.0

    def input(self):
        return Frames(fps=self.fps)

    def forward(self, frames):
        return {"values": frames.float().mean(dim=(1, 2, 3))[:, None] / self.scale}


@dataclass(frozen=True, kw_only=True)
class Doubled(Extractor):
    def input(self):
        return Stored(feature="n")

    def finish(self, fields):
        return fields | {"values": 2 * fields["values"]}


@dataclass(frozen=True, kw_only=True)
class Tinted(Extractor):
    """A network, which runs in float16 on a GPU."""

    def input(self):
        return Frames(fps=5)

    def network(self):
        from torch import nn

        from reelcache.extract.networks.normalise import Normalise

        network = nn.Sequential(Normalise((9, 9, 9)), nn.Conv2d(3, 2, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())
        network.register_forward_hook(lambda module, frames, values: {"values": values})
        return network


@dataclass(frozen=True, kw_only=True)
class UsesTf32(Brightness):
    def forward(self, frames):
        import torch

        switches = (torch.backends.cudnn.conv, torch.backends.cuda.matmul)
        return {"values": frames.new_full((len(frames), 1), any(one.fp32_precision == "tf32" for one in switches))}


@dataclass(frozen=True, kw_only=True)
class BreaksGpu91(Brightness):
    def forward(self, frames):
        if os.environ["CUDA_VISIBLE_DEVICES"].startswith("91"):
            raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        time.sleep(0.3)
        return super().forward(frames)


@dataclass(frozen=True, kw_only=True)
class OddNumbers(Numbers):
    def prepare(self, frames):
        numbers = super().prepare(frames)["values"]
        return {"numbers": numbers, "mask": numbers % 2 == 1}

    def forward(self, batch):
        return {"values": batch["numbers"] * batch["mask"]}


@dataclass(frozen=True, kw_only=True)
class Gated(Numbers):
    """Holds each item, but not the square frames of a trial, until the file ``gate`` exists."""

    gate: str

    def prepare(self, frames):
        while frames.shape[1] != frames.shape[2] and not os.path.exists(self.gate):
            time.sleep(0.05)
        return super().prepare(frames)
