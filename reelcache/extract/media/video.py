"""Decodes a video track into pictures in display order, with rising times."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator

import av

from reelcache.errors import ReelcacheError
from reelcache.extract.media.container import REORDER_FRAMES, Source, Track
from reelcache.extract.media.events import Clip, Done, Rows
from reelcache.extract.media.pictures import Screen, VideoPicture
from reelcache.extract.media.screening import Screening, VideoWants


class _Frames:
    """Gives each decoded frame its tick.

    Frames leave the codec in the right order, but AVI's timestamps are in packet order, so the earliest time goes
    to the earliest frame. A frame is held back only while an earlier time is still inside the codec.
    """

    def __init__(self, track: Track, threads: int) -> None:
        self._codec = track.stream.codec_context
        self._codec.thread_count = threads
        if threads > 1:
            self._codec.thread_type = "AUTO"
        self._inside: list[int] = []
        self._frames: deque[av.VideoFrame] = deque()
        self._ticks: list[int] = []
        self._last_tick: int | None = None
        self._began = self._await_key_packet = self._await_key_frame = False
        self.damaged_at: int | None = None

    def decode(self, packet: av.Packet | None) -> Iterator[tuple[av.VideoFrame, int]]:
        """Feed a packet, or None at the end."""
        for frame in self._decoded(packet):
            tick = frame.pts
            if tick in self._inside:
                self._inside.remove(tick)
            if tick is None:
                tick = max(self._ticks, default=self._last_tick or 0) + (frame.duration or 1)
            if frame.is_corrupt:
                self._note_damage(tick)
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
                self._note_damage(packet.pts or 0 if packet is not None else self._last_tick or 0)
                self._await_key_packet = True
            return []

    def _note_damage(self, tick: int) -> None:
        self.damaged_at = tick if self.damaged_at is None else max(self.damaged_at, tick)


def first_frame(path: str, heartbeat: Callable[[], None]) -> tuple[int, Screen]:
    """The tick of a file's first frame, from which its times count, and how the video is displayed."""
    with Source(Clip(path), heartbeat) as source:
        track = source.film()
        frames = _Frames(track, threads=1)
        packets = (packet for _, packet in source.packets([track]))
        while True:
            packet = next(packets, None)
            for frame, tick in frames.decode(packet):
                return tick, Screen.of(frame, track.stream.sample_aspect_ratio)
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

    def feed(self, packet: av.Packet | None) -> Iterator[Rows | Done]:
        frames = self._frames
        for frame, tick in frames.decode(packet):
            if self._first is None:
                self._first = tick, Screen.of(frame, self.track.stream.sample_aspect_ratio)
            origin, screen = self._first
            screening = self._screening or self._begin(origin)
            damaged_at = frames.damaged_at
            if (
                damaged_at is not None
                and frame.key_frame
                and origin <= damaged_at < tick <= origin + screening.first_tick
            ):
                frames.damaged_at = None  # it was over before the clip starts
            self._last_tick = tick
            yield from screening.add(VideoPicture(frame, screen), tick - origin)
            self.over = screening.over
        if frames.damaged_at is not None and not self._accept_partial and self._screening:
            self.over |= self._last_tick - self._origin() >= self._screening.first_tick

    def close(self) -> Iterator[Rows | Done]:
        if not self.over:
            yield from self.feed(None)
        damaged_at = self._frames.damaged_at
        damage = "" if self.over else self._source.damage_to(self.track)
        if damaged_at is not None and not damage:
            seconds = max(0.0, float((damaged_at - self._origin()) * self.track.tick_seconds))
            damage = f"damaged: the video cannot be decoded near {seconds:.1f} s"
        if self._screening is None:
            raise ReelcacheError(damage or "no frame could be decoded")
        end_tick = self._last_tick + self.track.period
        if not damage:
            end_tick = max(self.track.end_tick or 0, self._last_tick + 1)
        yield from self._screening.close(end_tick - self._origin(), damage, accept_partial=self._accept_partial)

    def _origin(self) -> int:
        return self._first[0] if self._first else self.track.first_tick

    def _begin(self, origin: int) -> Screening:
        self._screening = Screening(
            self._source.clip, self._wants, self.track.timebase(), lambda: self.end_tick - origin
        )
        return self._screening
