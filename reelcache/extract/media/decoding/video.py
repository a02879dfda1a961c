"""One pass over a video track, which serves all the requests for frames."""

import contextlib
import heapq
import math
from collections.abc import Iterator
from typing import Literal

import av

from reelcache.errors import ReelcacheError
from reelcache.extract.media.decoding.full import AllFrames, first_frame
from reelcache.extract.media.decoding.sparse import SparseFrames
from reelcache.extract.media.decoding.sparse_lanes import SparseLanes
from reelcache.extract.media.decoding.sparse_plan import SparsePlan, plan_sparse
from reelcache.extract.media.events import Done, Rows
from reelcache.extract.media.frames.pictures import VideoPicture
from reelcache.extract.media.frames.sampler_set import SamplerSet, VideoWants, needs_length
from reelcache.extract.media.packets.container import MediaFile, Packets
from reelcache.extract.media.packets.survey import Survey

Decoding = Literal["sparse", "full", "partial"]
"""Only what the samples need, where that is safe; every frame; or every frame that can be had from a damaged file."""

_LATEST_FIRST_FRAME_SECONDS = 30  # After the stream's first packet.


class VideoPass:
    """Serves the requests for frames from one track's packets: ``feed`` until ``over``, then ``close``.

    Call ``look_ahead`` first. A sparse pass raises ``NeedsFullDecode`` at any trouble with the codec.
    """

    def __init__(self, source: MediaFile, wants: VideoWants, decoding: Decoding, *, threads: int) -> None:
        self.track = source.film()
        self.keys = list(wants)
        self.over = False
        self._source, self._wants, self._decoding = source, wants, decoding
        self._accept_partial = decoding == "partial"
        # A codec's threads report an error some packets late, which would move the edge of what is kept.
        self._frames = AllFrames(self.track, 1 if self._accept_partial else threads)
        self._sparse: SparseFrames | SparseLanes | None = None
        self._threads, self._doomed_by = threads, ""
        self._end_tick = 0
        self._samplers: SamplerSet | None = None
        self._first = first_frame(source.clip.path, source.heartbeat) if source.clip.start_seconds else None
        self._last_tick = 0
        self._clean_from = -math.inf

    def look_ahead(self, packets: Packets) -> Packets:
        """Survey the packets if the requests or the way of decoding need it, and give them back."""
        if self._decoding != "sparse" and not needs_length(self._wants):
            return packets
        end_seconds = self._source.clip.end_seconds
        origin = self._first[0] if self._first else self.track.tick_at(_LATEST_FIRST_FRAME_SECONDS)
        stop_tick = math.inf if end_seconds is None else origin + end_seconds / self.track.tick_seconds
        survey, packets = self._source.survey(packets, stop_tick)
        self._end_tick = survey.track.end_tick or 0
        if end_seconds is None and not self._accept_partial:
            self._doomed_by = survey.damage
        if self._decoding == "sparse" and (plans := self._plan(survey)):
            self._sparse = self._sparse_frames(plans)
        return packets

    def _plan(self, survey: Survey) -> list[SparsePlan]:
        hidden = set(survey.hidden)
        shown = [tick for at, tick in enumerate(survey.ticks) if at not in hidden]
        if not shown:
            return []
        origin = self._first[0] if self._first else min(shown)
        samplers = self._new_samplers(origin)
        end_tick = max(self._end_tick, max(shown) + 1)
        due = [min(origin + tick, end_tick) for tick in samplers.due_ticks(end_tick - origin)]
        # The first frame past a cut is what ends the samplers.
        due += heapq.nsmallest(1, (tick for tick in shown if tick - origin >= samplers.stop_tick))
        return plan_sparse(survey, self._source.format, due, lanes=self._threads)

    def _sparse_frames(self, plans: list[SparsePlan]) -> SparseFrames | SparseLanes:
        source = self._source
        # Only opening the file again gives a codec all that the container knows, such as colours and rotation.
        others = [source.closing.enter_context(MediaFile(source.clip, source.heartbeat)) for _ in plans[1:]]
        codecs = [each.film().stream.codec_context for each in (source, *others)]
        for codec in codecs:
            codec.thread_count = 1
        if not others:
            return SparseFrames(codecs[0], plans[0])
        return source.closing.enter_context(contextlib.closing(SparseLanes(codecs, plans)))

    def feed(self, packet: av.Packet | None) -> Iterator[Rows | Done]:
        if self._doomed_by:
            raise ReelcacheError(self._doomed_by)
        for frame, tick in (self._sparse or self._frames).decode(packet):
            origin, screen = self._first = self._first or self._frames.opening(frame, tick)
            samplers = self._samplers or self._begin(origin, tick)
            if frame.key_frame and origin < tick <= origin + samplers.first_tick:
                self._clean_from = tick  # earlier damage cannot reach the clip
            self._last_tick = tick
            yield from samplers.add(VideoPicture(frame, screen), tick - origin)
            if samplers.over:
                self.over = True
                return
        if (self._frames.damaged_at or self.track.holes) and not self._accept_partial and self._samplers:
            begun = self._last_tick - self._origin() >= self._samplers.first_tick
            self.over = begun and bool(self._damage_within(self._last_tick))

    def close(self) -> Iterator[Rows | Done]:
        if not self.over:
            yield from self.feed(None)
        origin, samplers = self._origin(), self._samplers
        damage = "" if samplers and self.over else self._source.damage_to(self.track)
        damage = damage or self._damage_within(origin + samplers.stop_tick if samplers else math.inf)
        if samplers is None:
            raise ReelcacheError(damage or "no frame could be decoded")
        end_tick = self._last_tick + self.track.period if damage else max(self.track.end_tick or 0, self._last_tick + 1)
        yield from samplers.close(end_tick - origin, damage, accept_partial=self._accept_partial)

    def _damage_within(self, stop_tick: float) -> str:
        # The demuxer may have read far ahead of the codec, so its holes count only up to the clip's end.
        holes = [] if self._sparse else self.track.holes  # A sparse plan keeps clear of them.
        found = [*self._frames.damaged_at, *(hole for hole in holes if hole < stop_tick)]
        first = min((tick for tick in found if tick >= self._clean_from), default=None)
        if first is None:
            return ""
        seconds = max(0.0, float(self.track.timebase().seconds(first - self._origin())))
        return f"damaged: the video cannot be decoded near {seconds:.1f} s"

    def _origin(self) -> int:
        return self._first[0] if self._first else self.track.first_tick

    def _new_samplers(self, origin: int) -> SamplerSet:
        return SamplerSet(self._source.clip, self._wants, self.track.timebase(), lambda: self._end_tick - origin)

    def _begin(self, origin: int, tick: int) -> SamplerSet:
        samplers = self._new_samplers(origin)
        if tick > (first_needed := origin + max(0, samplers.first_tick)):
            self._frames.damaged_at.append(first_needed)
        self._samplers = samplers
        return samplers
