"""Decodes every packet of a video track into frames in display order, with rising times."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator

import av

from reelcache.errors import ReelcacheError
from reelcache.extract.media.events import Clip
from reelcache.extract.media.frames.pictures import Screen
from reelcache.extract.media.packets.container import MediaFile
from reelcache.extract.media.packets.track import REORDER_FRAMES, Track


class AllFrames:
    """Gives each decoded frame its tick.

    Frames leave the codec in the right order, but AVI's timestamps are in packet order, so the earliest time goes
    to the earliest frame. A frame is held back only while an earlier time is still inside the codec.
    """

    def __init__(self, track: Track, threads: int) -> None:
        self._track = track
        self._codec = track.decoder()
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

    def of_all_packets(self, source: MediaFile) -> Iterator[tuple[av.VideoFrame, int]]:
        for _, packet in source.packets([self._track]):
            yield from self.decode(packet)
        yield from self.decode(None)

    def opening(self, frame: av.VideoFrame, tick: int) -> tuple[int, Screen]:
        """The tick of the first frame and how the video is displayed, given the first frame that came out."""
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
    """The tick of a file's first frame, and how the video is displayed."""
    with MediaFile(Clip(path), heartbeat) as source:
        frames = AllFrames(source.film(), threads=1)
        for frame, tick in frames.of_all_packets(source):
            return frames.opening(frame, tick)
    raise ReelcacheError("no frame could be decoded")
