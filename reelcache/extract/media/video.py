"""Decodes a video track into pictures in display order, with rising times."""

import heapq
import math
from collections import deque
from collections.abc import Callable, Iterator

import av

from reelcache.errors import ReelcacheError
from reelcache.extract.media.container import Source
from reelcache.extract.media.events import Clip, Done, Rows
from reelcache.extract.media.pictures import Screen, VideoPicture
from reelcache.extract.media.screening import Screening, VideoWants
from reelcache.extract.media.track import REORDER_FRAMES, Track


class _Frames:
    """Gives each decoded frame its tick.

    Frames leave the codec in the right order, but AVI's timestamps are in packet order, so the earliest time goes
    to the earliest frame. A frame is held back only while an earlier time is still inside the codec.
    """

    def __init__(self, track: Track, threads: int) -> None:
        self._track = track
        self._codec = track.stream.codec_context
        self._codec.thread_count = threads
        if threads > 1:
            self._codec.thread_type = "AUTO"
        self._inside: list[int] = []
        self._frames: deque[av.VideoFrame] = deque()
        self._ticks: list[int] = []
        self._last_tick: int | None = None
        self._began = self._await_key_packet = self._await_key_frame = False
        self.damaged_at: list[int] = []

    def decode(self, packet: av.Packet | None) -> Iterator[tuple[av.VideoFrame, int]]:
        """Feed a packet, or None at the end."""
        for frame in self._decoded(packet):
            tick = frame.pts
            if tick in self._inside:
                self._inside.remove(tick)
            if tick is None:
                tick = max(self._ticks, default=self._last_tick or 0) + (frame.duration or 1)
            if frame.is_corrupt:
                self.damaged_at.append(tick)
                self._await_key_frame = True
            elif not self._await_key_frame or frame.key_frame:
                self._await_key_frame = False
                self._frames.append(frame)
                heapq.heappush(self._ticks, tick)
        while self._frames and (
            packet is None or len(self._frames) > REORDER_FRAMES or self._ticks[0] <= min(self._inside, default=1 << 63)
        ):
            tick = heapq.heappop(self._ticks)
            if self._last_tick is not None:
                tick = max(tick, self._last_tick)
            if len(self._frames) > REORDER_FRAMES:  # some packets never give a frame
                self._inside = [other for other in self._inside if other > tick]
            self._last_tick = tick
            yield self._frames.popleft(), tick

    def opening(self, frame: av.VideoFrame, tick: int) -> tuple[int, Screen]:
        """The tick from which times count and how the video is displayed, given the first frame that came out."""
        lost_earlier = any(damaged < tick for damaged in self.damaged_at)
        origin = min(tick, self._track.first_tick) if lost_earlier else tick
        return origin, Screen.of(frame, self._track.stream.sample_aspect_ratio)

    def _decoded(self, packet: av.Packet | None) -> list[av.VideoFrame]:
        if packet is not None:
            if packet.is_keyframe:
                self._began, self._await_key_packet = True, False
            if self._await_key_packet:
                return []
            if not packet.is_discard:
                self._inside.append(packet.pts or 0)
                del self._inside[: -8 * REORDER_FRAMES]
        try:
            return self._codec.decode(packet)
        except av.FFmpegError:
            # A recording may begin between keyframes. After real damage, nothing is right until the next one.
            if self._began:
                self.damaged_at.append(packet.pts or 0 if packet is not None else self._last_tick or 0)
                self._await_key_packet = True
            return []


def first_frame(path: str, heartbeat: Callable[[], None]) -> tuple[int, Screen]:
    """The tick of a file's first frame, from which its times count, and how the video is displayed."""
    with Source(Clip(path), heartbeat) as source:
        track = source.film()
        frames = _Frames(track, threads=1)
        packets = (packet for _, packet in source.packets([track]))
        while True:
            packet = next(packets, None)
            for frame, tick in frames.decode(packet):
                return frames.opening(frame, tick)
            if packet is None:
                raise ReelcacheError("no frame could be decoded")


class VideoPass:
    """Serves the requests for frames from one track's packets: ``feed`` until ``over``, then ``close``."""

    def __init__(self, source: Source, wants: VideoWants, *, accept_partial: bool, threads: int) -> None:
        self.track = source.film()
        self.keys = list(wants)
        self.end_tick = 0
        self.over = False
        self._source, self._wants, self._accept_partial = source, wants, accept_partial
        self._frames = _Frames(self.track, threads)
        self._screening: Screening | None = None
        self._first = first_frame(source.clip.path, source.heartbeat) if source.clip.start_seconds else None
        self._last_tick = 0
        self._clean_from = -math.inf

    def feed(self, packet: av.Packet | None) -> Iterator[Rows | Done]:
        for frame, tick in self._frames.decode(packet):
            origin, screen = self._first = self._first or self._frames.opening(frame, tick)
            screening = self._screening or self._begin(origin, tick)
            if frame.key_frame and origin < tick <= origin + screening.first_tick:
                self._clean_from = tick  # earlier damage cannot reach the clip
            self._last_tick = tick
            yield from screening.add(VideoPicture(frame, screen), tick - origin)
            if screening.over:
                self.over = True
                return
        if (self._frames.damaged_at or self.track.holes) and not self._accept_partial and self._screening:
            begun = self._last_tick - self._origin() >= self._screening.first_tick
            self.over = begun and bool(self._damage_within(self._last_tick))

    def close(self) -> Iterator[Rows | Done]:
        if not self.over:
            yield from self.feed(None)
        origin, screening = self._origin(), self._screening
        damage = "" if screening and self.over else self._source.damage_to(self.track)
        damage = damage or self._damage_within(origin + screening.stop_tick if screening else math.inf)
        if screening is None:
            raise ReelcacheError(damage or "no frame could be decoded")
        end_tick = self._last_tick + self.track.period if damage else max(self.track.end_tick or 0, self._last_tick + 1)
        yield from screening.close(end_tick - origin, damage, accept_partial=self._accept_partial)

    def _damage_within(self, stop_tick: float) -> str:
        # The demuxer may have read far ahead of the codec, so its holes count only up to the clip's end.
        found = [*self._frames.damaged_at, *(hole for hole in self.track.holes if hole < stop_tick)]
        first = min((tick for tick in found if tick >= self._clean_from), default=None)
        if first is None:
            return ""
        seconds = max(0.0, float((first - self._origin()) * self.track.tick_seconds))
        return f"damaged: the video cannot be decoded near {seconds:.1f} s"

    def _origin(self) -> int:
        return self._first[0] if self._first else self.track.first_tick

    def _begin(self, origin: int, tick: int) -> Screening:
        screening = Screening(self._source.clip, self._wants, self.track.timebase(), lambda: self.end_tick - origin)
        if tick > origin + screening.first_tick:
            self._frames.damaged_at.append(origin + screening.first_tick)
        self._screening = screening
        return screening
