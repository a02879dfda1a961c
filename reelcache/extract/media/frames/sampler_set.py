"""Shows one run of timed pictures to all the requests for frames, and tells each how it ended."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

from reelcache.errors import ReelcacheError
from reelcache.extract.inputs import Frames, Geometry, Windows
from reelcache.extract.media.events import Clip, Done, Rows
from reelcache.extract.media.frames.pictures import Picture
from reelcache.extract.media.frames.sampling import AtTimes, Sampler, Timebase, exact, make_sampler, spread_count
from reelcache.extract.media.verdicts import describe, verdict

# A list of times is the request that ``frames_at`` makes.
VideoWants = Mapping[str, Frames | Windows | list[Fraction]]


def needs_length(wants: VideoWants) -> bool:
    return any(not isinstance(want, list) and spread_count(want) for want in wants.values())


def picks_by_time(wants: VideoWants) -> bool:
    """Windows of consecutive frames count them instead, which only decoding them all can do."""
    return not any(isinstance(want, Windows) and want.stride and not want.fps for want in wants.values())


class SamplerSet:
    """Takes pictures in order with ``add`` until ``over``, then ``close``. Ticks count from the video's first frame.

    ``end_tick`` gives the tick at which the video ends, and is called only if a request needs it.
    """

    def __init__(self, clip: Clip, wants: VideoWants, timebase: Timebase, end_tick: Callable[[], int]) -> None:
        self._clip = clip
        self._whole_file = timebase
        timebase = replace(timebase, start_seconds=timebase.start_seconds + exact(clip.start_seconds or 0))
        self.first_tick = timebase.tick(Fraction(0))
        self.stop_tick = math.inf
        length = timebase.seconds(end_tick()) if needs_length(wants) else Fraction(0)
        if clip.end_seconds is not None:
            end = self._whole_file.start_seconds + exact(clip.end_seconds)
            length = min(length, end - timebase.start_seconds)
            timebase = replace(timebase, cut_seconds=end - timebase.start_seconds)
            self.stop_tick = max(math.ceil(end / timebase.tick_seconds - timebase.slack), self.first_tick + 1)
        self._timebase = timebase
        self._tiled = {key for key, want in wants.items() if isinstance(want, Windows) and want.tiled}
        self._samplers = [
            AtTimes(key, Geometry(), timebase, want, complete=True)
            if isinstance(want, list)
            else make_sampler(key, want, timebase, length)
            for key, want in wants.items()
        ]
        self._current: Picture | None = None
        self._since = 0
        self.over = False

    def due_ticks(self, end_tick: int) -> Iterator[int]:
        """The ticks whose pictures it needs, if all requests pick by time. This uses the samplers up."""
        yield self.first_tick
        for sampler in self._samplers:
            assert isinstance(sampler, AtTimes)
            yield from sampler.due_ticks(end_tick)

    def add(self, picture: Picture, tick: int) -> Iterator[Rows | Done]:
        """The picture replaces the one on show at ``tick``."""
        if self.over:
            return
        if tick >= self.stop_tick and self._current is not None:
            self.over = True
            return
        if self._current is not None and (tick > self.first_tick or not self.first_tick):
            yield from self._show(self._current, tick)
        self._current, self._since = picture, tick

    def close(self, end_tick: int, damage: str, *, accept_partial: bool) -> Iterator[Rows | Done]:
        """End every request. The last picture is on show until ``end_tick``, unless the clip was cut before."""
        until = math.inf if self.over else end_tick
        last = self._current
        if last is None or until <= self.first_tick:
            seconds = float(self._whole_file.seconds(end_tick))
            late = f"start={self._clip.start_seconds or 0:g} is not before the end of the video, at {seconds:g} s"
            raise ReelcacheError(damage or (late if last else "no frame could be decoded"))
        if accept_partial or not damage:
            yield from self._show(last, until)
            for sampler in self._samplers:
                yield from self._guarded(sampler, sampler.finish(last))
        cut_seconds = self._timebase.cut_seconds
        end_seconds = float(cut_seconds if self.over else min(self._timebase.seconds(end_tick), cut_seconds))
        for sampler in self._samplers:
            done = verdict(sampler.key, damage, accept_partial=accept_partial)
            yield replace(done, end_seconds=end_seconds) if sampler.key in self._tiled else done

    def _show(self, picture: Picture, until: float) -> Iterator[Rows | Done]:
        for sampler in self._samplers:
            if sampler.due < until:
                yield from self._guarded(sampler, sampler.show(picture, self._since, until))

    def _guarded(self, sampler: Sampler, rows: Iterator[Rows]) -> Iterator[Rows | Done]:
        try:
            yield from rows
        except Exception as error:  # a size that one request cannot have must not fail the others
            self._samplers = [other for other in self._samplers if other is not sampler]
            yield Done(sampler.key, "failed", describe(error))
