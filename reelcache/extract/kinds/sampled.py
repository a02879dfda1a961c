"""The sampling options that every frame feature takes."""

from dataclasses import dataclass
from typing import Any, ClassVar

from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Frames


@dataclass(frozen=True, kw_only=True)
class Sampled(Extractor):
    """A network over single frames. With no rule given, the kind's ``default_sampling`` is filled in."""

    default_sampling: ClassVar[tuple[str, float]] = ("fps", 5.0)

    fps: float | None = None
    frames: int | None = None
    keyframes: int | None = None
    min_gap_seconds: float = 0.0
    weights: str | None = None

    def __post_init__(self) -> None:
        if self.fps is None and self.frames is None and self.keyframes is None:
            object.__setattr__(self, *self.default_sampling)
        self.sample()

    def sample(self, **geometry: Any) -> Frames:
        return Frames(
            fps=self.fps, frames=self.frames, keyframes=self.keyframes, min_gap_seconds=self.min_gap_seconds, **geometry
        )
