"""What a video's packets say about it, before any is decoded."""

from dataclasses import dataclass, field

import av

from reelcache.extract.media.packets.track import REORDER_FRAMES, Track


@dataclass
class Survey:
    """``ticks`` has each packet's time, in decoding order. ``keyframes`` and ``hidden`` are positions in it.

    It is ``complete`` once it holds every packet that can be shown by ``stop_tick``.
    """

    track: Track
    stop_tick: float
    ticks: list[int] = field(default_factory=list)
    keyframes: list[int] = field(default_factory=list)
    hidden: list[int] = field(default_factory=list)
    reconfigured: bool = False  # Whether the container hands the codec new settings on the way.
    damage: str = ""
    _past_stop: int = 0

    def note(self, packet: av.Packet) -> None:
        if packet.is_keyframe:
            self.keyframes.append(len(self.ticks))
            self.reconfigured |= packet.has_sidedata("new_extradata")
        if packet.is_discard:
            self.hidden.append(len(self.ticks))
        self.ticks.append(packet.pts or 0)
        if self._past_stop or self.ticks[-1] > self.stop_tick:
            self._past_stop += 1

    @property
    def complete(self) -> bool:
        return self._past_stop > REORDER_FRAMES
