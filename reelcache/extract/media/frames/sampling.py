"""The rules that pick frames, applied to pictures as they stream past. Every video reader shares them."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from fractions import Fraction
from itertools import count, pairwise, takewhile

import numpy as np

from reelcache.extract.inputs import KEYFRAME_FPS, Frames, Geometry, ShotWindows, Windows
from reelcache.extract.media.events import Rows
from reelcache.extract.media.frames.keyframes import KeyframeRanking
from reelcache.extract.media.frames.pictures import Picture

CHUNK_BYTES = 4 << 20
# Keyframe candidates wait unconverted, since most will lose, until together they have this many pixels.
_WAITING_PIXELS = 16 << 20


def exact(number: float) -> Fraction:
    """The ratio that a float stands for, such as 1/5 or 30000/1001."""
    return Fraction(number).limit_denominator(1_000_000) or Fraction(number)


@dataclass(frozen=True)
class Timebase:
    """Converts between seconds from a clip's start and a video's ticks, which count from its first frame.

    ``slack`` is how many ticks late a frame may be stamped because its container rounded the time.
    ``start_seconds`` is how long after that frame the clip starts, and is negative if it starts with sound alone.
    ``cut_seconds`` is how long after its start the clip is cut.
    """

    tick_seconds: Fraction
    slack: Fraction = Fraction(0)
    start_seconds: Fraction = Fraction(0)
    cut_seconds: Fraction | float = math.inf

    def tick(self, seconds: Fraction) -> int:
        """The frame on show at ``seconds`` is the last one stamped with this tick or less."""
        return math.floor((self.start_seconds + seconds) / self.tick_seconds + self.slack)

    def seconds(self, tick: int) -> Fraction:
        return tick * self.tick_seconds - self.start_seconds


@dataclass(frozen=True, kw_only=True)
class KnownShotWindows(ShotWindows):
    """The request once its shots are found. Each lies between two neighbouring ``edges_seconds``."""

    edges_seconds: tuple[float, ...]


class Sampler:
    """Gathers one request's rows. ``show`` need only be called for a picture that is on show beyond tick ``due``."""

    due: float = -math.inf

    def __init__(self, key: str, want: Geometry) -> None:
        self.key = key
        self._geometry = Geometry(**{option.name: getattr(want, option.name) for option in fields(Geometry)})
        self._chunk = np.empty(0, np.uint8)
        self._times: list[float] = []

    def show(self, picture: Picture, since: int, until: float) -> Iterator[Rows]:
        """Take the picture that is on show from tick ``since`` to just before ``until``."""
        raise NotImplementedError

    def finish(self, last: Picture) -> Iterator[Rows]:
        """Give the remaining rows, after ``last`` has been shown."""
        return self._flush()

    def _add(self, row: np.ndarray | list[np.ndarray], seconds: Fraction) -> Iterator[Rows]:
        if not self._times:
            shape = (len(row), *row[0].shape) if isinstance(row, list) else row.shape
            self._chunk = np.empty((max(1, CHUNK_BYTES // math.prod(shape)), *shape), np.uint8)
        if isinstance(row, list):
            np.stack(row, out=self._chunk[len(self._times)])
        else:
            self._chunk[len(self._times)] = row
        self._times.append(float(seconds))
        if len(self._times) == len(self._chunk):
            yield from self._flush()

    def _flush(self) -> Iterator[Rows]:
        times, self._times = self._times, []
        if times:
            yield Rows(self.key, self._chunk[: len(times)], np.array(times))


class AtTimes(Sampler):
    """The frame on show at each of some rising times. With ``complete``, the last frame serves those past the end."""

    def __init__(
        self, key: str, want: Geometry, timebase: Timebase, times: Iterable[Fraction], *, complete: bool = False
    ) -> None:
        super().__init__(key, want)
        self._schedule = ((timebase.tick(seconds), seconds) for seconds in times)
        self._complete = complete
        self._advance()

    def show(self, picture: Picture, since: int, until: float) -> Iterator[Rows]:
        while self.due < until:
            yield from self._take(picture, self._seconds)
            self._advance()

    def finish(self, last: Picture) -> Iterator[Rows]:
        if self._complete:
            yield from self.show(last, 0, math.inf)
        yield from self._flush()

    def due_ticks(self, end_tick: int) -> Iterator[int]:
        """The ticks that it would sample in a video that ends at ``end_tick``. This uses the sampler up."""
        while self.due < (math.inf if self._complete else end_tick):
            yield int(self.due)
            self._advance()

    def _advance(self) -> None:
        self.due, self._seconds = next(self._schedule, (math.inf, Fraction(0)))

    def _take(self, picture: Picture, seconds: Fraction) -> Iterator[Rows]:
        return self._add(picture.pixels(self._geometry), seconds)


class _SpreadWindows(AtTimes):
    """Each window takes the next ``want.length`` of ``times``, and gets the next of ``window_times`` as its own."""

    def __init__(
        self, key: str, want: Windows, timebase: Timebase, times: Iterable[Fraction], window_times: Iterable[Fraction]
    ) -> None:
        super().__init__(key, want, timebase, times, complete=True)
        self._length, self._window_times = want.length, iter(window_times)
        self._frames: list[np.ndarray] = []

    def _take(self, picture: Picture, seconds: Fraction) -> Iterator[Rows]:
        self._frames.append(picture.pixels(self._geometry))
        if len(self._frames) == self._length:
            frames, self._frames = self._frames, []
            yield from self._add(frames, next(self._window_times))


class _Keyframes(AtTimes):
    def __init__(self, key: str, want: Frames, timebase: Timebase, times: Iterable[Fraction]) -> None:
        super().__init__(key, want, timebase, times)
        gap = math.ceil(exact(min(want.min_gap_seconds, 1e9)) * KEYFRAME_FPS)
        self._ranking: KeyframeRanking[Picture | np.ndarray] = KeyframeRanking(want.keyframes or 1, gap)
        self._previous: np.ndarray | None = None

    def _take(self, picture: Picture, seconds: Fraction) -> Iterator[Rows]:
        small = picture.thumbnail().astype(np.int16)
        difference = 0 if self._previous is None else int(np.abs(small - self._previous).sum())
        self._previous = small
        index, ranking = int(seconds * KEYFRAME_FPS), self._ranking
        ranking.enter(index, difference, picture)
        if index in ranking.entries and len(ranking.entries) * picture.area > _WAITING_PIXELS:
            ranking.entries[index] = picture.pixels(self._geometry)
        return iter(())

    def finish(self, last: Picture) -> Iterator[Rows]:
        winners = deque(self._ranking.winners())
        self._ranking.entries.clear()
        while winners:
            index, entry = winners.popleft()
            row = entry if isinstance(entry, np.ndarray) else entry.pixels(self._geometry)
            yield from self._add(row, Fraction(index, KEYFRAME_FPS))
        yield from self._flush()


class _Runs:
    """Groups frames into sliding windows. A window is its frames and the time of the first."""

    def __init__(self, want: Windows, geometry: Geometry) -> None:
        self._length, self._stride, self._geometry = want.length, want.stride or 1, geometry
        self._recent: deque[tuple[np.ndarray, Fraction]] = deque(maxlen=want.length)
        self._seen, self._tiled = 0, want.tiled

    def add(self, picture: Picture, seconds: Fraction) -> Iterator[tuple[list[np.ndarray], Fraction]]:
        if self._seen % self._stride < self._length:
            self._recent.append((picture.pixels(self._geometry), seconds))
        self._seen += 1
        if self._seen >= self._length and (self._seen - self._length) % self._stride == 0:
            yield self._window()

    def finish(self) -> Iterator[tuple[list[np.ndarray], Fraction]]:
        if self._seen < self._length or (self._tiled and self._seen % self._length):
            self._recent.extend([self._recent[-1]] * (self._length - self._seen % self._length))
            yield self._window()

    def _window(self) -> tuple[list[np.ndarray], Fraction]:
        return [pixels for pixels, _ in self._recent], self._recent[0][1]


class _Sliding(Sampler):
    def __init__(self, key: str, want: Windows, timebase: Timebase) -> None:
        super().__init__(key, want)
        self._timebase, self._runs = timebase, _Runs(want, self._geometry)

    def show(self, picture: Picture, since: int, until: float) -> Iterator[Rows]:
        for window in self._runs.add(picture, max(self._timebase.seconds(since), Fraction(0))):
            yield from self._add(*window)

    def finish(self, last: Picture) -> Iterator[Rows]:
        for window in self._runs.finish():
            yield from self._add(*window)
        yield from self._flush()


class _SlidingAtRate(AtTimes):
    def __init__(self, key: str, want: Windows, timebase: Timebase, times: Iterable[Fraction]) -> None:
        super().__init__(key, want, timebase, times)
        self._runs = _Runs(want, self._geometry)

    def _take(self, picture: Picture, seconds: Fraction) -> Iterator[Rows]:
        for window in self._runs.add(picture, seconds):
            yield from self._add(*window)

    def finish(self, last: Picture) -> Iterator[Rows]:
        for window in self._runs.finish():
            yield from self._add(*window)
        yield from self._flush()


def spread_count(want: Frames | Windows) -> int | None:
    """How many frames the request spreads over the whole clip, whose length must then be known beforehand."""
    if isinstance(want, Frames):
        return want.frames
    return want.length if want.stride is None else None


def _middles(start: Fraction, end: Fraction, spans: int) -> list[Fraction]:
    """The middle of each of that many equal spans."""
    return [start + (end - start) * (2 * i + 1) / (2 * spans) for i in range(spans)]


def make_sampler(key: str, want: Frames | Windows, timebase: Timebase, length_seconds: Fraction) -> Sampler:
    """The sampler for a request. A length of zero with a spread request means a still image."""
    if isinstance(want, KnownShotWindows):
        shots = pairwise(map(exact, want.edges_seconds))
        spread = (seconds for start, end in shots for seconds in _middles(start, end, want.length))
        return _SpreadWindows(key, want, timebase, spread, map(Fraction, want.edges_seconds))
    if spans := spread_count(want):
        middles = _middles(Fraction(0), length_seconds, spans)
        if isinstance(want, Windows):
            return _SpreadWindows(key, want, timebase, middles, middles[:1])
        return AtTimes(key, want, timebase, middles if length_seconds else middles[:1], complete=True)
    if isinstance(want, Windows) and not want.fps:
        return _Sliding(key, want, timebase)
    rate = exact(want.fps or KEYFRAME_FPS)
    times = takewhile(lambda seconds: seconds < timebase.cut_seconds, (i / rate for i in count()))
    if isinstance(want, Windows):
        return _SlidingAtRate(key, want, timebase, times)
    return (AtTimes if want.fps else _Keyframes)(key, want, timebase, times)
