"""What goes into a reader, and what comes out."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from reelcache.sources.files import File
from reelcache.sources.members import Member, Origin
from reelcache.urls import is_url


@dataclass(frozen=True)
class Clip:
    """A media file, or the part of it between two times counted from its first frame or sound.

    ``path`` may be a folder of numbered frames, which alone has a ``frame_rate``. A clip with an ``origin`` lies at a
    URL, in an archive or in memory. Its ``path`` is then only for showing, and it is read from a temporary copy.
    """

    path: str
    start_seconds: float | None = None
    end_seconds: float | None = None
    frame_rate: float | None = None
    origin: Origin | None = field(default=None, repr=False)

    @classmethod
    def of(
        cls,
        origin: Origin,
        start_seconds: float | None = None,
        end_seconds: float | None = None,
        frame_rate: float | None = None,
    ) -> "Clip":
        if isinstance(origin, File) and not is_url(origin.place):
            return cls(origin.place, start_seconds, end_seconds, frame_rate)
        shown = origin.shown if isinstance(origin, File | Member) else "the bytes"
        return cls(shown, start_seconds, end_seconds, frame_rate, origin)


@dataclass(frozen=True)
class Rows:
    """The next rows for the request named ``key``.

    ``data`` is C-contiguous: uint8 RGB (n, H, W, 3) for frames, (n, length, H, W, 3) for windows, and float32
    (n, window_samples or fewer) for sound. ``times`` is float64 (n,), in seconds from the clip's start.
    """

    key: str
    data: np.ndarray
    times: np.ndarray


@dataclass(frozen=True)
class Done:
    """The last event for ``key``. Earlier rows count only with ``ok``; ``partial`` marks an accepted damaged file.

    ``end_seconds`` is where the clip's picture ends, and is given for tiled windows and those of shots.
    """

    key: str
    status: Literal["ok", "absent", "failed"]
    reason: str = ""
    partial: bool = False
    end_seconds: float | None = None


@dataclass(frozen=True)
class Again:
    """The rows given so far for ``key`` are void, as its frames are being read anew in a more careful way."""

    key: str


Event = Rows | Again | Done
