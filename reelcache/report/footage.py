"""Finds the frames that an item's features were computed from, or says why they cannot be shown."""

import base64
import dataclasses
import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from markupsafe import Markup
from PIL import Image

from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import Store
from reelcache.captions.times import Span
from reelcache.errors import ReelcacheError
from reelcache.extract.media.copies import local_copy
from reelcache.extract.media.events import Clip
from reelcache.extract.media.read import frames_at, probe
from reelcache.extract.planning.identify import size_and_time
from reelcache.extract.planning.sources import find_items
from reelcache.privacy import without_paths

_LONGEST_SIDE = 320
_PLAIN_FRAMES = 3
_SEEK_AFTER_SECONDS = 20


@dataclass(frozen=True)
class Picture:
    """A frame, and its size as displayed. Without ``uri`` it is a blank that stands in for one."""

    seconds: float
    uri: Markup | None = None
    width: int = 320
    height: int = 240


@dataclass(frozen=True)
class Shots:
    """``note`` says why the pictures are blank or missing."""

    pictures: list[Picture] = field(default_factory=list)
    note: str = ""


def data_uri(image: Image.Image, format: str, **options: Any) -> Markup:
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return Markup(f"data:image/{format};base64,{base64.b64encode(buffer.getvalue()).decode()}")


def source_of(store: Store, item_id: str, features: Sequence[str]) -> Source | None:
    """The media file on record for an item, by the first of ``features`` that was read from one."""
    for name in features:
        if name in store and store[name].provenance.kind != "imported":
            record = store[name].records.get(item_id)
            if record and record.source.path and record.source.size:
                return record.source
    return None


class Footage:
    """The videos at hand. Without any, every frame is blank, and the page says so once instead of for each item."""

    def __init__(self, videos: Sequence[str]) -> None:
        items = find_items(videos)
        self._by_id = {item.id: item.clip for item in items}
        self._by_label = {item.label: item.clip for item in items}

    def find(self, item_id: str, source: Source | None) -> Clip | None:
        """A part of a longer file has an id of its own, so it is found by that file's name."""
        clip = self._by_id.get(item_id)
        if source is None:
            return clip
        clip = self._by_label.get(source.path) or clip or self._by_label.get(os.path.basename(source.path))
        return clip and Clip(clip.path, source.start_seconds, source.end_seconds, source.frame_rate, clip.origin)

    def shots(
        self, item_id: str, source: Source | None, times: Sequence[float] | None = None, span: Span | None = None
    ) -> Shots:
        """The frames at a feature's stored ``times``, or else a few that are spread over the item or its ``span``."""
        blanks = [Picture(seconds) for seconds in times or ()]
        clip = self.find(item_id, source)
        if clip is None:
            return Shots(blanks, "Its video is not among those given." if self._by_id else "")
        name, file = os.path.basename(clip.path), clip
        try:
            with local_copy(clip) as file:
                if source and (size := size_and_time(file.path)[0]) != source.size:
                    change = f"it has {size:,} bytes, and had {source.size:,}"
                    return Shots(blanks, f"{name} has changed since it was extracted ({change}), so it is not shown.")
                times = _spread_over(file, span) if times is None else times
                return Shots([_picture(*pair) for pair in zip(times, _frames(file, times), strict=True)])
        except (ReelcacheError, OSError) as error:
            said = without_paths(str(error).removeprefix(f"{file.path}: "))
            reason = error.strerror if isinstance(error, OSError) else said
            return Shots(blanks, f"{name} gives no frames: {reason}")


def _spread_over(clip: Clip, span: Span | None) -> list[float]:
    seconds = probe(clip).duration_seconds
    start, end = (span[0], min(span[1], seconds)) if span and span[0] < seconds else span or (0, seconds)
    return [start + (end - start) * (part + 0.5) / _PLAIN_FRAMES for part in range(_PLAIN_FRAMES)] if end else [0.0]


def _frames(clip: Clip, times: Sequence[float]) -> list[np.ndarray]:
    """Late frames are reached by seeking, so that a long film takes no longer than a clip."""
    if max(times, default=0) <= _SEEK_AFTER_SECONDS:
        return frames_at(clip, times)
    frames = []
    for seconds in times:
        skipped = max(0, int(seconds) - 1)
        rest = dataclasses.replace(clip, start_seconds=(clip.start_seconds or 0) + skipped)
        frames += frames_at(rest, [seconds - skipped])
    return frames


def _picture(seconds: float, frame: np.ndarray) -> Picture:
    image = Image.fromarray(frame)
    width, height = image.size
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return Picture(seconds, data_uri(image, "jpeg", quality=75), width, height)
