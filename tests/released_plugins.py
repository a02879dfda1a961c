"""A user's extractor and encoder, as written for the first release. Only the changelog's upgrade step is applied."""

from dataclasses import dataclass

import torch

import reelcache


@dataclass(frozen=True, kw_only=True)
class Bars(reelcache.Extractor):
    fps: float = 5.0

    def input(self):
        return reelcache.Frames(fps=self.fps)

    def forward(self, frames):
        return {"values": frames[:, 1, 36, 4::8].float() / 255}


class Encoder(torch.nn.Module):
    @dataclass(frozen=True, kw_only=True)
    class Settings(reelcache.TrainSettings):
        size: int = 4

    def __init__(self, inputs, settings):
        super().__init__()
        self.width, self.layer = settings.size, torch.nn.Linear(inputs[0].width, settings.size)

    def forward(self, videos):
        return self.layer(videos["bars"]["vector"])
