"""Decodes a sound track to mono, for all the requests for sound."""

import math
from collections.abc import Iterator, Mapping

import av
import numpy as np

from reelcache.errors import ReelcacheError
from reelcache.extract.inputs import Audio
from reelcache.extract.media.decoding.downmix import channels_of, mixed
from reelcache.extract.media.decoding.sound_rows import Framer
from reelcache.extract.media.events import Done, Rows
from reelcache.extract.media.packets.container import IN_STEP_SECONDS, MediaFile
from reelcache.extract.media.packets.mp3_tags import Mp3Tags
from reelcache.extract.media.packets.track import Track
from reelcache.extract.media.verdicts import verdict

_BATCH_SAMPLES = 1 << 16
# These formats have no clock of their own, so a jump in the times that FFmpeg gives them is no gap.
_WITHOUT_TIMES = ("mp3", "aac")


class SoundPass:
    """Serves the requests for sound from one track's packets: ``feed`` until ``over``, then ``close``."""

    def __init__(self, source: MediaFile, track: Track, wants: Mapping[str, Audio], *, accept_partial: bool) -> None:
        self.track = track
        self.keys = list(wants)
        self.over = self.filled_a_gap = self.inverted_a_channel = False
        self._source, self._accept_partial = source, accept_partial
        self._codec = track.stream.codec_context
        if self._codec is None:
            raise ReelcacheError("the sound's codec is not one that FFmpeg can decode")
        self.framers = [Framer(key, want) for key, want in wants.items()]
        clip, leader = source.clip, source.video or track
        self._origin_seconds = float(leader.first_tick * leader.tick_seconds - leader.delay_seconds)
        self._start_seconds = clip.start_seconds or 0.0
        self._length_seconds = math.inf if clip.end_seconds is None else clip.end_seconds - self._start_seconds
        delay = float(track.first_tick * track.tick_seconds) - self._origin_seconds
        if abs(delay) <= IN_STEP_SECONDS:
            self._origin_seconds += delay
        self._at_seconds: float | None = None
        self._offset_seconds: float | None = None
        self._fifo = av.AudioFifo()
        self._setup: tuple[str, str, int] | None = None
        self._tick_seconds = float(track.tick_seconds)
        self._tags = Mp3Tags() if source.format == "mp3" else None
        self._damage = self._suspicion = ""
        self._lead_in_tick = math.floor((self._origin_seconds + self._start_seconds - 1) / track.tick_seconds)

    def feed(self, packet: av.Packet | None) -> Iterator[Rows | Done]:
        if packet is not None:
            end_tick = (packet.pts or 0) + (packet.duration or 0)
            packet = self._tags.strip(packet) if self._tags else packet
            if packet is None or (self._at_seconds is None and end_tick < self._lead_in_tick):
                return
            self._damage = self._damage or self._suspicion
            if self._damage and not self._accept_partial:
                self.over = True
                return
        try:
            frames = self._codec.decode(packet)
        except av.FFmpegError:
            # A good stream can begin with part of a frame and end with a tag, so only errors in between count.
            if self._at_seconds is not None and self._now() >= 0:
                self._suspicion = self._undecodable(self._now())
            return
        for frame in frames:
            setup = (frame.format.name, frame.layout.name, frame.sample_rate)
            if setup != self._setup:
                yield from self._pass_on()
                self._fifo, self._setup = av.AudioFifo(), setup
            if self._at_seconds is None:
                tick = self.track.first_tick if frame.pts is None else frame.pts
                since_origin = float(tick * self.track.tick_seconds) - self._origin_seconds
                if abs(since_origin) <= IN_STEP_SECONDS:
                    since_origin = 0.0
                self._at_seconds = since_origin - self._start_seconds
            elif (gap_seconds := self._gap_before(frame)) > IN_STEP_SECONDS:
                yield from self._pass_on()
                yield from self._fill_with_silence(gap_seconds, frame.sample_rate)
            frame.pts = None
            self._fifo.write(frame)
        if self._fifo.samples >= _BATCH_SAMPLES or self._now() >= self._length_seconds:
            yield from self._pass_on()

    def close(self) -> Iterator[Rows | Done]:
        if not self.over:
            yield from self.feed(None)
            yield from self._pass_on()
        damage = ("" if self.over else self._source.damage_to(self.track)) or self._damage
        for hole in self.track.holes:
            seconds = float(hole * self.track.tick_seconds) - self._origin_seconds - self._start_seconds
            over_before_start = seconds < -1 and self._offset_seconds == 0
            if seconds < self._length_seconds and not over_before_start:
                damage = damage or self._undecodable(seconds)
        if self._offset_seconds is None:
            if damage or (self._at_seconds is None and self.track.end_tick is not None and not self._start_seconds):
                raise ReelcacheError(damage or "no sound could be decoded")
            yield from (Done(key, "absent", "no audio in this part") for key in self.keys)
            return
        for framer in self.framers:
            if self._accept_partial or not damage:
                yield from framer.finish(self._offset_seconds)
            yield verdict(framer.key, damage, accept_partial=self._accept_partial)

    def _undecodable(self, seconds: float) -> str:
        return f"damaged: the sound cannot be decoded near {max(0.0, self._start_seconds + seconds):.1f} s"

    def _now(self) -> float:
        """How far decoding has come, in seconds from the clip's start."""
        return (self._at_seconds or 0.0) + (self._fifo.samples / self._setup[2] if self._setup else 0.0)

    def _gap_before(self, frame: av.AudioFrame) -> float:
        """How many seconds after the sound so far the frame is due. Sound that is early is kept, and follows on."""
        if frame.pts is None or self.track.lacks_times or self._source.format in _WITHOUT_TIMES:
            return 0.0
        return frame.pts * self._tick_seconds - self._origin_seconds - self._start_seconds - self._now()

    def _fill_with_silence(self, seconds: float, rate: int) -> Iterator[Rows]:
        self.filled_a_gap |= not self.over
        count = round(seconds * rate)
        for done in range(0, count, _BATCH_SAMPLES):
            if self.over:
                return
            self._source.heartbeat()
            yield from self._frame(np.zeros((1, min(_BATCH_SAMPLES, count - done)), np.float32), rate)

    def _pass_on(self) -> Iterator[Rows]:
        if self._fifo.samples and (frame := self._fifo.read()) is not None:
            yield from self._frame(channels_of(frame), frame.sample_rate)

    def _frame(self, channels: np.ndarray, rate: int) -> Iterator[Rows]:
        """Hand the framers the part of the next samples (channels, n) that lies in the clip."""
        at, count = self._at_seconds or 0.0, channels.shape[1]
        self._at_seconds = at + count / rate
        self.over |= self._at_seconds >= self._length_seconds
        first, stop = (round(min(max((edge - at) * rate, 0), count)) for edge in (0, self._length_seconds))
        if first >= stop:
            return
        channels = channels[:, first:stop]
        if not np.isfinite(channels).all():
            self._damage = self._damage or "damaged: the sound holds values that are not numbers"
            channels = np.nan_to_num(channels, posinf=0, neginf=0)
        samples, inverted = mixed(channels)
        self.inverted_a_channel |= inverted
        if self._offset_seconds is None:
            self._offset_seconds = at if at * rate >= 1 else 0.0
        for framer in self.framers:
            yield from framer.add(samples, rate, self._offset_seconds)
