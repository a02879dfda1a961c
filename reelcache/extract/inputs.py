"""What an extractor can ask to be fed. Media arrives as a stream of *rows*: frames, windows or slices of sound."""

from dataclasses import dataclass, field
from typing import ClassVar, Literal, get_args

from reelcache.errors import unknown

MAX_SIDE = 16384
MAX_FPS = 1000
MAX_PICKED_FRAMES = 10_000
KEYFRAME_FPS = 5

Interpolation = Literal["bilinear", "bicubic", "lanczos", "nearest", "fast_bilinear", "aliased_bilinear"]
Alignment = Literal["centre", "start", "pauses"]
FORMERLY = "formerly"
"""In the metadata of an option that was added later: the value that the code before it implied."""


def _require_range(name: str, value: float | None, limit: float) -> None:
    if value is not None and not 0 < value <= limit:
        raise ValueError(f"{name}={value} must be above 0 and at most {limit}.")


@dataclass(frozen=True, kw_only=True)
class Geometry:
    """How a displayed frame is resized and then centre-cropped. With no size, it stays as displayed.

    ``short_side`` keeps the aspect ratio and rounds the long side down; ``size`` (height, width) does not keep it.
    The result equals torchvision's ``Resize`` and ``CenterCrop`` on a Pillow image, except that ``fast_bilinear``
    scales during colour conversion, which is several times cheaper and not bit-equal to Pillow, and that
    ``aliased_bilinear`` does not smooth first, like ``antialias=False``. With ``floor_crop`` a crop that falls between
    two pixels always moves up and left, as in transformers.
    """

    short_side: int | None = None
    size: tuple[int, int] | None = None
    crop: tuple[int, int] | None = None
    interpolation: Interpolation = "bilinear"
    floor_crop: bool = field(default=False, metadata={FORMERLY: False})

    def __post_init__(self) -> None:
        for name, sides in (("size", self.size), ("crop", self.crop)):
            if sides is not None and not (isinstance(sides, tuple) and len(sides) == 2):
                raise ValueError(f"{name}={sides} must be a tuple of a height and a width, such as (224, 224).")
        if self.interpolation not in get_args(Interpolation):
            raise ValueError(unknown("interpolation", self.interpolation, get_args(Interpolation)))
        if self.short_side is not None and self.size is not None:
            raise ValueError("give short_side or size, not both.")
        for side in (self.short_side, *(self.size or ()), *(self.crop or ())):
            _require_range("size", side, MAX_SIDE)


@dataclass(frozen=True, kw_only=True)
class Frames(Geometry):
    """Single frames, picked by exactly one rule. A still image gives one row under every rule.

    ``fps``: the frame on show at 0, 1/fps, 2/fps... seconds from the first frame.
    ``frames``: the frame on show at the middle of each of that many equal spans; a short video repeats frames.
    ``keyframes``: of the frames at 5 fps, those that differ most from the one before, at least
    ``min_gap_seconds`` apart, in time order; a short video gives fewer.
    """

    fps: float | None = None
    frames: int | None = None
    keyframes: int | None = None
    min_gap_seconds: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if sum(rule is not None for rule in (self.fps, self.frames, self.keyframes)) != 1:
            raise ValueError("give exactly one of fps=, frames= and keyframes=.")
        _require_range("fps", self.fps, MAX_FPS)
        _require_range("frames", self.frames, MAX_PICKED_FRAMES)
        _require_range("keyframes", self.keyframes, MAX_PICKED_FRAMES)
        if self.min_gap_seconds < 0 or (self.min_gap_seconds and self.keyframes is None):
            raise ValueError("min_gap_seconds= needs keyframes= and cannot be negative.")


@dataclass(frozen=True, kw_only=True)
class Windows(Geometry):
    """Runs of ``length`` consecutive source frames, one starting every ``stride`` frames.

    With ``fps``, the frames are those of ``Frames(fps=fps)`` instead, and ``stride`` counts those.
    Only whole windows are given, but a video shorter than one window repeats its last frame to fill it.
    With ``stride=None`` the item is one window, whose frames are spread as by ``Frames(frames=length)``.
    A window's time is that of its first frame.

    ``tiled`` windows follow each other to the very end: the last repeats its last frame to fill it, and ``finish``
    also gets their ``end_times``.
    """

    length: int
    stride: int | None
    fps: float | None = field(default=None, metadata={FORMERLY: None})
    tiled: bool = field(default=False, metadata={FORMERLY: False})

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_range("length", self.length, MAX_PICKED_FRAMES)
        _require_range("stride", self.stride, MAX_PICKED_FRAMES)
        _require_range("fps", self.fps, MAX_FPS)
        if self.fps is not None and self.stride is None:
            raise ValueError("fps= needs stride=, the number of frames from one window to the next.")
        if self.tiled and self.stride != self.length:
            raise ValueError("tiled= needs a stride= that equals length=.")


@dataclass(frozen=True, kw_only=True)
class ShotWindows(Windows):
    """A window for each shot, with ``length`` frames spread over it. The shots are those of the feature ``shots``.

    A window's time is its shot's start, and ``finish`` also gets their ``end_times``. A still image is one shot.
    """

    stride: None = None


@dataclass(frozen=True, kw_only=True)
class Audio:
    """Mono float32 sound in rows of ``window_samples``. An item without sound is recorded as absent.

    ``align="centre"``: row i is centred on sample ``i * hop_samples``, with silence beyond the ends, as librosa frames
    a signal. Where librosa's last row stops short of the end of the sound, one more follows.
    ``"start"``: row i starts at that sample, and the last row ends with the sound, so it may be shorter.
    ``"pauses"``: likewise, but each row ends at the quietest moment of its last sixth, where the next one starts.
    """

    hears_the_end: ClassVar[bool] = True

    sample_rate: int = 16_000
    window_samples: int = 16_000
    hop_samples: int = 16_000
    align: Alignment = field(default="centre", metadata={FORMERLY: "centre"})

    def __post_init__(self) -> None:
        _require_range("sample_rate", self.sample_rate, 384_000)
        _require_range("window_samples", self.window_samples, 60 * self.sample_rate)
        _require_range("hop_samples", self.hop_samples, 60 * self.sample_rate)
        if self.align not in get_args(Alignment):
            raise ValueError(unknown("align", self.align, get_args(Alignment)))
        if self.align == "pauses" and not self.sample_rate <= self.hop_samples == self.window_samples:
            raise ValueError("align='pauses' needs windows of a second or more, and a hop of the same length.")


@dataclass(frozen=True, kw_only=True)
class Stored:
    """The rows of ``values``, or of ``text``, of another stored feature, optionally only with this fingerprint."""

    feature: str
    fingerprint: str | None = None


@dataclass(frozen=True)
class Annotations:
    """The item's captions, split and category: a list of one for ``prepare``, and ``fields["annotation"]``.

    Here ``prepare`` may give any number of rows, such as one for each caption.
    """


MediaInput = Frames | Windows | Audio
InputRequest = MediaInput | Stored | Annotations
