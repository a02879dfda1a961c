"""Decodes just the packets of a sparse plan, and gives up at the first sign that a full decode would differ."""

import re
from collections import deque
from collections.abc import Iterator
from typing import Any

import av
from av.video.frame import PictureType

from reelcache.extract.media.decoding.sparse_plan import SparsePlan

# A keyframe's packet may carry settings that later ones rely on, so these codecs see even those that they skip.
_WITH_INLINE_SETTINGS = ("h264", "hevc", "mpeg4", "mpeg2video", "mpeg1video")


class NeedsFullDecode(ValueError):
    """Decoding did not go as the packets promised."""


class SparseFrames:
    """Gives the plan's wanted frames with their ticks, in order."""

    def __init__(self, codec: Any, plan: SparsePlan) -> None:
        self._codec, self._plan = codec, plan
        self._waiting, self._wanted = deque(plan.wanted), set(plan.wanted)
        self._skips = codec.name in _WITH_INLINE_SETTINGS
        self._entry: int | None = None
        self._last_tick: int | None = None

    def needs(self, packet: av.Packet) -> bool:
        return packet.pts in self._wanted or packet.pts in self._plan.passed or packet.is_keyframe

    def decode(self, packet: av.Packet | None) -> Iterator[tuple[av.VideoFrame, int]]:
        """Feed a packet, or None at the end."""
        plan = self._plan
        if packet is None:
            if self._waiting:
                raise NeedsFullDecode
        elif packet.pts in self._wanted or packet.pts in plan.passed:
            if packet.pts in plan.entries:
                self._entry = packet.pts
            dispensable = plan.reordered and packet.pts not in self._wanted
            yield from self._checked(self._decoded(packet, "NONREF" if dispensable else "DEFAULT"))
            if packet.pts in plan.exits:
                yield from self._checked(self._decoded(None, "DEFAULT"))
                self._codec.flush_buffers()
        elif packet.is_keyframe and self._skips and self._waiting:
            if self._codec.name != "hevc":
                self._decoded(packet, "ALL")
            elif settings := _before_first_slice(bytes(packet), self._codec.extradata or b""):
                self._decoded(av.Packet(settings), "DEFAULT")  # Told to skip all, this codec skips the settings too.

    def _decoded(self, packet: av.Packet | None, skip: str) -> list[av.VideoFrame]:
        if self._skips:
            self._codec.skip_frame = skip
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            raise NeedsFullDecode from None
        if self._codec.has_b_frames and not self._plan.reordered:
            raise NeedsFullDecode
        return frames

    def _checked(self, frames: list[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, int]]:
        for frame in frames:
            tick = frame.pts
            # Each field of an interlaced frame may have a packet of its own.
            if tick is None or frame.interlaced_frame:
                raise NeedsFullDecode
            if self._entry is not None:
                if tick < self._entry:  # An open GOP's leading frames lack their references, and none is wanted.
                    continue
                # With intra refresh, a container's keyframe is only where the picture begins to heal.
                if tick != self._entry or not frame.key_frame or frame.pict_type != PictureType.I:
                    raise NeedsFullDecode
                self._entry = None
            in_order = self._last_tick is None or tick > self._last_tick
            if frame.is_corrupt or not in_order or (self._waiting and tick > self._waiting[0]):
                raise NeedsFullDecode
            self._last_tick = tick
            if self._waiting and tick == self._waiting[0]:
                yield frame, self._waiting.popleft()


def _before_first_slice(data: bytes, extradata: bytes) -> bytes:
    """An HEVC packet's leading units. Each follows its length or a start code, and a slice's first byte is below 64."""
    if extradata[:1] != b"\1":
        first_slice = re.search(rb"\x00\x00\x01[\x00-\x3f]", data)
        return data[: first_slice.start()].rstrip(b"\0") if first_slice else data
    at, length_bytes = 0, 1 + (int.from_bytes(extradata[21:22]) & 3)
    while data[at + length_bytes : at + length_bytes + 1] >= b"\x40":
        at += length_bytes + int.from_bytes(data[at : at + length_bytes])
    return data[:at]
