"""Follows one stream through its file, and gives its packets timestamps that can be trusted."""

import math
from fractions import Fraction
from typing import Any

import av

from reelcache.extract.media.frames.sampling import Timebase, exact

# How far a codec can move a frame between decoding order and display order.
REORDER_FRAMES = 17
_HOUR = 3600
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # FFmpeg's own leave out WebM's transparency.
_INTERLEAVING_SECONDS = 5


class Track:
    """A video or sound stream and how far it has been read. Times are in the stream's own ticks.

    ``may_jump`` is for broadcast formats, whose clock starts anew wherever two recordings were joined.
    ``delay_seconds`` is how long after the sound a video begins. A sound's ``film`` is the video of its broadcast.
    """

    def __init__(self, stream: Any, *, may_jump: bool) -> None:
        self.stream = stream
        self.tick_seconds = Fraction(stream.time_base)
        # Packets a second, for those that do not say how long they last.
        self.rate = Fraction(stream.guessed_rate or stream.average_rate or 25 if stream.type == "video" else 50)
        self.period = max(1, round(1 / (self.rate * self.tick_seconds)))
        self.second = max(1, round(1 / self.tick_seconds))
        self.first_tick: int = stream.start_time or 0
        self.delay_seconds = Fraction(0)
        self.film: Track | None = None
        self.end_tick: int | None = None
        self.last_dts: int | None = None
        self.last_was_cut = self.lacks_times = False
        self.holes: list[int] = []
        self.damage = ""
        self._may_jump = may_jump
        self._latest = -math.inf
        self._expected: int | None = None
        self._offset = self._began = 0
        self._since_gap = self._since_break = math.inf
        self._reach = _HOUR * self.second

    @property
    def has_separate_alpha(self) -> bool:
        tags = {name.lower(): value for name, value in self.stream.metadata.items()}
        return tags.get("alpha_mode") == "1" and self.stream.codec_context.name in _ALPHA_DECODERS

    def decoder(self) -> Any:
        own = self.stream.codec_context
        if not self.has_separate_alpha:
            return own
        decoder: Any = av.CodecContext.create(_ALPHA_DECODERS[own.name], "r")
        for tag in ("colorspace", "color_range", "color_trc", "color_primaries"):
            setattr(decoder, tag, getattr(own, tag))
        return decoder

    def admit(self, packet: av.Packet) -> bool:
        """Give the packet a usable ``pts``, or refuse it as empty or as coming after an absurd one."""
        pts, dts, duration = packet.pts, packet.dts, packet.duration or 0
        if dts is not None:
            self.last_dts = dts
        if self.damage or not packet.size:
            return False
        if not 0 < duration <= _HOUR * self.second:
            duration = self.period
        if self._may_jump:
            self._follow_jumps(
                0 if dts is None or self._expected is None else dts + self._offset - self._expected,
                duration,
                packet.is_corrupt,
            )
        self.lacks_times |= pts is None
        stamp = dts if pts is None else pts
        tick = (self._expected or 0) if stamp is None else stamp + self._offset
        if self._expected is None:
            self._began = tick
        self._expected = (tick if dts is None else dts + self._offset) + duration
        # Without a limit, one wild timestamp would ask for billions of copies of a frame.
        self._reach += 60 * self.second
        if abs(tick - self._began) > self._reach:
            self.damage = "damaged: its timestamps leap by more than an hour"
            return False
        if tick != pts:
            packet.pts = tick
        if tick >= self._latest and not packet.is_discard:
            self._latest, self.end_tick = tick, tick + duration
        self.last_was_cut = packet.is_corrupt
        return True

    def note_hole(self) -> None:
        """Record that data is missing just after what has been read."""
        self.holes.append(self.first_tick if self.end_tick is None else self.end_tick)

    def _follow_jumps(self, jump: int, duration: int, broken: bool) -> None:
        joined = not -max(self.second // 2, 2 * duration) <= jump <= 10 * self.second
        joined = joined and not (jump > 0 and self._keeps_up_with_film(jump))
        if joined:
            self._offset -= jump
        # A break in the packet counter alone is a join, and a gap in time alone a pause. Together they are a loss.
        self._since_gap = 0 if not joined and 2 * jump > duration else self._since_gap + 1
        self._since_break = 0 if broken else self._since_break + 1
        if min(self._since_gap, self._since_break) == 0 and max(self._since_gap, self._since_break) <= 3:
            self.note_hole()

    def _keeps_up_with_film(self, jump: int) -> bool:
        """Whether the picture has played on to where the sound jumps to, which makes the jump a silence."""
        if self.film is None or self.film.end_tick is None:
            return False
        landing_seconds = ((self._expected or 0) + jump) * self.tick_seconds
        return abs(landing_seconds - self.film.end_tick * self.film.tick_seconds) < _INTERLEAVING_SECONDS

    def timebase(self) -> Timebase:
        # A clock that cannot hold the frame period, such as Matroska's milliseconds at 30 fps, rounds every time.
        rounds = (1 / (self.rate * self.tick_seconds)).denominator != 1 and self.tick_seconds <= Fraction(1, 500)
        return Timebase(self.tick_seconds, Fraction(99, 100) if rounds else Fraction(0), -self.delay_seconds)

    def tick_at(self, seconds: float) -> int:
        return self.first_tick + math.floor((exact(seconds) - self.delay_seconds) / self.tick_seconds)

    def lead_in_tick(self, start_seconds: float | None) -> int:
        """Decoding must begin by this tick, so that frame order and sound have settled when a clip starts."""
        return self.tick_at(start_seconds or 0) - max(self.second, REORDER_FRAMES * self.period)
