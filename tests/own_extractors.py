"""Extractors as a user would write them. None imports torch at the top, so reader processes start quickly."""

import os
import signal
import time
from dataclasses import dataclass

import numpy as np
from clips import frame_numbers

from reelcache import Frames, Stored

CRASHES, HANGS, RAISES = 901, 902, 903


@dataclass(frozen=True, kw_only=True)
class Numbers:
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
class Brightness:
    """Mean level of each sampled frame."""

    batch_rows = 112

    fps: float = 5.0
    scale: float = 1.0

    def input(self):
        return Frames(fps=self.fps)

    def forward(self, frames):
        return {"values": frames.float().mean(dim=(1, 2, 3))[:, None] / self.scale}


@dataclass(frozen=True, kw_only=True)
class Doubled:
    def input(self):
        return Stored(feature="n")

    def finish(self, fields):
        return fields | {"values": 2 * fields["values"]}
