"""Estimates the disk that an extraction needs, from the headers of a few files and two trial rows."""

import math
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from reelcache.errors import ReelcacheError
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.inputs import KEYFRAME_FPS, Audio, MediaInput, Windows
from reelcache.extract.media.copies import local_copies
from reelcache.extract.media.read import MediaInfo, probe
from reelcache.extract.planning.sources import Item
from reelcache.extract.runtime.assembly import finish
from reelcache.extract.trials import trial_rows

_PROBED_FILES = 50
_FETCHED_FILES = 8


def estimate_bytes(feature: BoundExtractor, items: Sequence[Item]) -> int:
    """Bytes before compression, which shrinks maps several times and vectors not at all."""
    assert isinstance(feature.input, MediaInput)
    rows = []
    here = [item for item in items if item.clip.origin is None]
    sample = here[:: math.ceil(len(here) / _PROBED_FILES) or 1] or items[:_FETCHED_FILES]
    for _, clip in local_copies({item.id: item.clip for item in sample}):
        with suppress(ReelcacheError):
            rows += [] if isinstance(clip, str) else [_row_count(feature.input, probe(clip))]
    if not any(rows):
        return 0
    one, two = _stored_bytes(feature)
    return round(len(items) * np.mean([one + (count - 1) * max(0, two - one) if count else 0 for count in rows]))


def _row_count(wanted: MediaInput, media: MediaInfo) -> int:
    seconds = media.duration_seconds or 0.0
    if isinstance(wanted, Audio):
        return 1 + int(seconds * wanted.sample_rate / wanted.hop_samples) if media.has_audio else 0
    if media.still:
        return 1
    if isinstance(wanted, Windows):
        frames = round(seconds * float(wanted.fps or media.frame_rate or 0))
        return 1 + max(0, frames - wanted.length) // wanted.stride if wanted.stride else 1
    at_rate = max(1, math.ceil(seconds * (wanted.fps or KEYFRAME_FPS)))
    return wanted.frames or min(at_rate, wanted.keyframes or at_rate)


def _stored_bytes(feature: BoundExtractor) -> tuple[int, int]:
    """The size of an item of one row, and of two."""
    fields = feature.extractor.prepare(trial_rows(feature.input)[:1])
    if feature.batched:
        import torch

        from reelcache.extract.backends.probe import probed_step

        fields = probed_step(feature, torch.device("cpu"))([fields], plain=True)
    fields = fields if isinstance(fields, dict) else {"values": fields}

    def size(count: int) -> int:
        repeated = {key: np.repeat(values, count, axis=0) for key, values in fields.items()}
        repeated["times"] = np.arange(count, dtype=np.float64)
        if isinstance(feature.input, Windows) and feature.input.tiled:
            repeated["end_times"] = repeated["times"] + 1
        try:
            stored = finish(feature, repeated) or {}
        except ValueError:  # It refuses the made-up rows, as `describe` may.
            stored = repeated
        return sum(values.nbytes for values in stored.values())

    return size(1), size(2)
