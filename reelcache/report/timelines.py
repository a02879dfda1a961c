"""Lays the timed captions of a video out along its length."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from reelcache.captions.times import Span

MAX_EVENTS = 12


class Line(NamedTuple):
    """``run`` is the position of the run that wrote it, or ``None`` for a reference."""

    text: str
    run: int | None = None


class Event(NamedTuple):
    """``left`` and ``width`` are shares of the timeline."""

    start: float
    end: float
    left: float
    width: float
    lines: Sequence[Line]


@dataclass(frozen=True)
class VideoTimeline:
    """The first ``events`` of ``total``, on an axis that ends with the last of them."""

    events: list[Event]
    total: int
    seconds: float


def timeline(captions: Iterable[tuple[Span, Sequence[Line]]]) -> VideoTimeline | None:
    ordered = sorted(captions, key=lambda pair: pair[0])
    if not (shown := ordered[:MAX_EVENTS]):
        return None
    seconds = max(end for (_, end), _ in shown) or 1
    events = [Event(start, end, start / seconds, (end - start) / seconds, lines) for (start, end), lines in shown]
    return VideoTimeline(events, len(ordered), seconds)
