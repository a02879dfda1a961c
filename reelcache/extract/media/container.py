"""Opens a media file, chooses its streams, and gives their packets with timestamps that can be trusted."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterator
from fractions import Fraction
from itertools import chain
from typing import Any

import av
from av.stream import Disposition

from reelcache.errors import ReelcacheError
from reelcache.extract.media.events import Clip
from reelcache.extract.media.pictures import require_size
from reelcache.extract.media.sampling import Timebase, exact
from reelcache.extract.media.truncation import ends_early

# How far a codec can move a frame between decoding order and display order.
REORDER_FRAMES = 17
# Formats whose index makes a seek exact. In the others, packets are skipped without being decoded.
_INDEXED = ("mov", "matroska", "avi")
# Formats that name other files, or that FFmpeg would draw from plain text.
_NOT_MEDIA = ("concat", "hls", "dash", "imf", "tty", "bin", "xbin", "adf", "idf")
_HELD_BYTES = 8 << 20
_PACKET_OVERHEAD_BYTES = 600


class Track:
    """One stream's progress through the file. It repairs missing timestamps and the jumps of spliced broadcasts."""

    def __init__(self, stream: Any, *, may_jump: bool) -> None:
        self.stream = stream
        self.is_video = stream.type == "video"
        self.tick_seconds: Fraction = stream.time_base
        self.rate: Fraction = (stream.guessed_rate or stream.average_rate or Fraction(25)) if self.is_video else 50
        self.period = max(1, round(1 / (self.rate * self.tick_seconds)))
        self.second = max(1, round(1 / self.tick_seconds))
        self.first_tick: int = stream.start_time or 0
        self.end_tick: int | None = None
        self.last_dts: int | None = None
        self.damage = ""
        self._may_jump = may_jump
        self._latest = -math.inf
        self._expected: int | None = None
        self._offset = 0
        self._allowed_tick = 0

    def admit(self, packet: av.Packet) -> bool:
        """Give the packet a usable ``pts``, or refuse it and all after it as absurd."""
        pts, dts, duration = packet.pts, packet.dts, packet.duration or 0
        if not 0 < duration <= 3600 * self.second:
            duration = self.period
        if dts is not None:
            self.last_dts = dts
            expected = self._expected
            if self._may_jump and expected is not None:
                jump = dts + self._offset - expected
                if not -max(self.second // 2, 2 * duration) <= jump <= 10 * self.second:
                    self._offset -= jump
        stamp = pts if pts is not None else dts
        tick = (self._expected or 0) if stamp is None else stamp + self._offset
        if self._expected is None:
            self._allowed_tick = tick + 3600 * self.second
        self._expected = (tick if dts is None else dts + self._offset) + duration
        # Without a limit, one wild timestamp would ask for billions of copies of a frame.
        self._allowed_tick += 60 * self.second
        if tick > self._allowed_tick:
            self.damage = "damaged: its timestamps leap ahead by more than an hour"
        if self.damage:
            return False
        if tick != pts:
            packet.pts = tick
        if tick >= self._latest and not packet.is_discard:
            self._latest, self.end_tick = tick, tick + duration
        return True

    def timebase(self) -> Timebase:
        # A clock that cannot hold the frame period, such as Matroska's milliseconds at 30 fps, rounds every time.
        rounds = (1 / (self.rate * self.tick_seconds)).denominator != 1 and self.tick_seconds <= Fraction(1, 500)
        return Timebase(self.tick_seconds, Fraction(99, 100) if rounds else Fraction(0))

    def tick_at(self, seconds: float) -> int:
        return self.first_tick + math.floor(exact(seconds) / self.tick_seconds)


def _best(streams: list[Any]) -> Any:
    """A stream that can be decoded, then the one flagged as default, then the largest picture, then the first."""

    def merit(stream: Any) -> tuple[bool, bool, bool, int]:
        codec = stream.codec_context
        area = codec.width * codec.height if codec and stream.type == "video" else 0
        return codec is not None, stream.frames != 1, bool(stream.disposition & Disposition.default), area

    return max(streams, key=merit, default=None)


class Source:
    """An open file. ``packets`` runs from a little before the clip's start; use it once."""

    def __init__(self, clip: Clip, heartbeat: Callable[[], None]) -> None:
        self.clip = clip
        self.heartbeat = heartbeat
        self.ended = False
        self.damage = ""
        self._open()
        films = [
            stream
            for stream in self.container.streams.video
            if not stream.disposition & (Disposition.attached_pic | Disposition.timed_thumbnails)
        ]
        may_jump = bool(self.container.format.flags & av.format.Flags.ts_discont.value)
        self.video, self.audio = (
            None if stream is None else Track(stream, may_jump=may_jump)
            for stream in (_best(films), _best(list(self.container.streams.audio)))
        )

    def _open(self) -> None:
        options = {"protocol_whitelist": "file", "pattern_type": "none"}
        try:
            self.container = av.open(
                "file:" + os.path.abspath(self.clip.path), container_options=options, metadata_errors="ignore"
            )
        except (av.InvalidDataError, av.EOFError):
            raise ReelcacheError("not a video, sound or image file, or its header is damaged or missing") from None
        self.format = self.container.format.name.partition(",")[0]
        if self.format in _NOT_MEDIA:
            self.container.close()
            raise ReelcacheError("a playlist or text, not a video, sound or image file")

    def __enter__(self) -> "Source":
        return self

    def __exit__(self, *_: object) -> None:
        self.container.close()

    def film(self) -> Track:
        """The video track, or the reason why there are no frames to be had."""
        if self.video is None:
            raise ReelcacheError("no video")
        codec = self.video.stream.codec_context
        if codec is None:
            raise ReelcacheError("the video's codec is not one that FFmpeg can decode")
        require_size(codec.width, codec.height)
        return self.video

    def packets(self, tracks: list[Track]) -> Iterator[tuple[Track, av.Packet]]:
        by_index = {track.stream.index: track for track in tracks}
        found = self._admitted(by_index)
        return self._skip_unseen(found) if self.clip.start_seconds and self.video in tracks else found

    def damage_to(self, track: Track) -> str:
        """What the container shows to be wrong with the part of the track that has been read."""
        if track.damage or self.damage or not self.ended:
            return track.damage or self.damage
        return ends_early(self.clip.path, self.format, track.stream, track.last_dts, track.end_tick)

    def _admitted(self, tracks: dict[int, Track]) -> Iterator[tuple[Track, av.Packet]]:
        try:
            for packet in self._from_start():
                self.heartbeat()
                track = tracks.get(packet.stream_index)
                if track and packet.size and track.admit(packet):
                    yield track, packet
        except av.FFmpegError as error:
            self.damage = f"damaged: reading stopped part-way ({error.strerror})"
        self.ended = True

    def _lead_in_tick(self, track: Track) -> int:
        """Decoding must begin by this tick, so that frame order and sound have settled when the clip starts."""
        return track.tick_at(self.clip.start_seconds or 0) - max(track.second, REORDER_FRAMES * track.period)

    def _from_start(self) -> Iterator[av.Packet]:
        # The same stream steers the seek whatever is wanted, so that sound never depends on the other requests.
        track = self.video or self.audio
        if track is None or not self.clip.start_seconds or self.format not in _INDEXED:
            return self.container.demux()
        goal = tick = self._lead_in_tick(track)
        if goal <= track.first_tick:
            return self.container.demux()
        while True:
            self.container.seek(min(tick, 1 << 62), stream=track.stream)
            packets, before = self.container.demux(), []
            for packet in packets:
                before.append(packet)
                if packet.stream_index == track.stream.index:
                    break
            landed = before[-1].pts if before else None
            if tick <= track.first_tick or (landed is not None and landed <= goal and before[-1].is_keyframe):
                return chain(before, packets)
            tick = max(track.first_tick, tick - max(goal - tick, track.second))

    def _skip_unseen(self, packets: Iterator[tuple[Track, av.Packet]]) -> Iterator[tuple[Track, av.Packet]]:
        """Leave out the video packets that come before the last keyframe of the lead-in."""
        video = self.film()
        goal = self._lead_in_tick(video)
        held: list[tuple[Track, av.Packet]] = []
        size = 0
        for track, packet in packets:
            if track is not video:
                yield track, packet
                continue
            if (packet.pts or 0) > goal:
                held.append((track, packet))
                break
            if packet.is_keyframe:
                held, size = [], 0
            held.append((track, packet))
            size += packet.size + _PACKET_OVERHEAD_BYTES
            if size > _HELD_BYTES:
                yield from held
                held = []
        yield from held
        yield from packets

    def measure(self, packets: Iterator[tuple[Track, av.Packet]]) -> tuple[int, Iterator[tuple[Track, av.Packet]]]:
        """Find the tick at which the video ends, or one past the clip's end, and give the packets back unread.

        Headers cannot be trusted for this. A short file's packets are held in memory; a long one is scanned apart.
        """
        held: deque[tuple[Track, av.Packet]] = deque()
        size, end_tick = 0, None
        for track, packet in packets:
            held.append((track, packet))
            size += packet.size + _PACKET_OVERHEAD_BYTES
            if track is self.video and self._past_end():
                break
            if size > _HELD_BYTES:
                with Source(self.clip, self.heartbeat) as scan:
                    any(scan._past_end() for _ in scan.packets([scan.film()]))
                    end_tick = scan.film().end_tick
                break
        replay = (held.popleft() for _ in range(len(held)))
        return end_tick or self.film().end_tick or 0, chain(replay, packets)

    def _past_end(self) -> bool:
        video, end = self.video, self.clip.end_seconds
        # The first frame that decodes may come seconds after the stream's first packet.
        return end is not None and video is not None and (video.end_tick or 0) > video.tick_at(end + 30)
