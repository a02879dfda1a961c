"""Cuts a long video into the spans that are captioned, and has its features sampled densely enough for them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import groupby

from reelcache.cache_schema.examples import Example
from reelcache.cache_schema.provenance import Provenance
from reelcache.captions.times import Span
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.inputs import MAX_FPS
from reelcache.extract.media.events import Clip
from reelcache.extract.media.read import probe
from reelcache.extract.registry import Spec

SHOTS = Spec("shots-to-caption", "shots")
SHOT_SECONDS = 2.0  # For shots, features are sampled as for pieces of this length.

_EVERY_SECONDS = (0.1, 86_400)
_MAX_PIECES = 100_000
_SLIVER_SECONDS = 0.25  # Sound often outlasts the picture by a little, which deserves no caption of its own.


def check_every(every: float | None) -> None:
    low, high = _EVERY_SECONDS
    if every is not None and not low <= every <= high:
        raise UsageError(f"--every {every:g} must be from {low:g} to {high:,} seconds.")


def for_each_piece(spec: Spec, provenances: Mapping[str, Provenance], every: float) -> Spec:
    """A feature that spreads N frames over a video takes N from each piece, unless another is computed from it."""
    made = provenances[spec.name]
    wanted = made.media_input or {}
    if (
        wanted.get("fps")
        or "fps" not in made.settings
        or any(spec.name in one.derived_from for one in provenances.values())
    ):
        return spec
    if count := wanted.get("frames"):
        return replace(spec, options={**spec.options, "frames": None, "fps": min(count / every, MAX_FPS)})
    if (count := wanted.get("length")) and wanted.get("stride") is None:
        return replace(spec, options={**spec.options, "fps": min(count / every, MAX_FPS)})
    return spec


def pieces_of(clip: Clip, last_row_seconds: float, every: float | None) -> list[Span]:
    """Without ``every`` the clip is one piece. A still picture, or a last row that the header denies, gets a second."""
    seconds = probe(clip).duration_seconds
    # A centred row of sound may lie on the very end, or in the padding just after it.
    if not seconds or last_row_seconds > seconds + _SLIVER_SECONDS:
        seconds = last_row_seconds + 1
    seconds = max(0.001, round(seconds, 3))
    if every is None:
        return [(0.0, seconds)]
    count = max(1, math.ceil((seconds - min(_SLIVER_SECONDS, every / 2)) / every))
    if count > _MAX_PIECES:
        raise ReelcacheError(f"its {seconds:,.0f} s make more than {_MAX_PIECES:,} pieces. Raise --every")
    starts = [round(float(number * every), 3) for number in range(count)]
    return list(zip(starts, [*starts[1:], seconds], strict=True))


def shot_spans(shots: Iterable[Span]) -> list[Span]:
    """The shots in whole milliseconds. They are rounded down, so that each keeps its first frame."""
    return [(math.floor(start * 1000 + 1e-6) / 1000, math.floor(end * 1000 + 1e-6) / 1000) for start, end in shots]


def with_equal_neighbours_joined(captions: Mapping[Example, str]) -> dict[Example, str]:
    """The spans of each item are in the order of time, and follow each other without a gap."""
    joined = {}
    for (item, text), run in groupby(captions, key=lambda example: (example.item, captions[example])):
        spans = [example.span for example in run if example.span]
        joined[Example(item, (spans[0][0], spans[-1][1]))] = text
    return joined
