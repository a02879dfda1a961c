"""Long videos whose scenes come in shuffled order, with their subtitles."""

from dataclasses import dataclass

import numpy as np
from clips import write_clip

from reelcache import Extractor, Frames

FPS = 4
COLOURS = {"red": (220, 40, 40), "green": (40, 180, 60), "blue": (50, 80, 230), "yellow": (240, 220, 40)}


@dataclass(frozen=True, kw_only=True)
class Tint(Extractor):
    """The mean colour of each frame."""

    fps: float | None = None
    frames: int | None = None

    def input(self):
        return Frames(fps=self.fps, frames=self.frames)

    def prepare(self, frames):
        return {"values": frames.mean(axis=(1, 2), dtype=np.float32)}


def sentence(colour):
    return f"a {colour} box slides past"


def write_film(path, colours, seconds):
    """Scene i shows a box of ``colours[i]`` for ``seconds[i]``. Returns each scene's start, end and sentence."""
    ends = np.cumsum(seconds)

    def draw(number, width, height):
        frame, left = np.full((height, width, 3), 40, np.uint8), 3 * number % (width // 2)
        frame[8:-8, left : left + width // 2] = COLOURS[colours[ends.searchsorted(number / FPS, "right")]]
        return frame

    write_clip(path, range(int(ends[-1] * FPS)), fps=FPS, draw=draw)
    return list(zip((ends - seconds).tolist(), ends.tolist(), map(sentence, colours), strict=True))


def write_films(folder, count, seed):
    """``film0.mp4`` and so on, each under a minute, with ``film0.srt`` beside it. Returns the scenes of each."""
    folder.mkdir()
    random, films = np.random.default_rng(seed), {}
    for name in (f"film{number}" for number in range(count)):
        films[name] = write_film(folder / f"{name}.mp4", random.permutation([*COLOURS]), random.integers(2, 7, 4))
        cues = (
            f"{number}\n00:00:{start:02},000 --> 00:00:{end:02},000\n{text}\n\n"
            for number, (start, end, text) in enumerate(films[name], start=1)
        )
        (folder / f"{name}.srt").write_text("".join(cues))
    return films


@dataclass(frozen=True, kw_only=True)
class Blotches(Extractor):
    """A frame's coarse pattern. With ``weights`` it passes for a pretrained network."""

    weights: str | None = None

    def input(self):
        return Frames(fps=2, size=(6, 6))

    def prepare(self, frames):
        rows = frames.reshape(len(frames), -1).astype(np.float32)
        return {"values": rows - rows.mean(axis=1, keepdims=True)}
