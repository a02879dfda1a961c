"""Tells a file that has lost data from a whole one whose header merely overstates its length."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import av
import av.logging

from reelcache.extract.media.track import Track

T = TypeVar("T")

# More bytes than Matroska's own framing puts between two packets.
_FRAMING_BYTES = 64
# Writers that cannot seek back leave a RIFF size near 2**31 or 2**32, and careless ones miscount the header.
_RIFF_UNKNOWN_SIZE = 0x7FFF0000
_RIFF_SLOPPY_BYTES = 64


class MatroskaWatch:
    """Matroska's demuxer steps over damage and stops at a cut without an error. It only logs them, so listen."""

    def __init__(self) -> None:
        self.complained = False

    def overhear(self, action: Callable[[], T]) -> T:
        level, skipping = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)
        try:
            with av.logging.Capture() as logs:
                result = action()
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skipping)
        self.complained |= any(name.startswith("matroska") for _, name, _ in logs)
        return result

    def follow(self, packets: Iterator[av.Packet], tracks: Iterable[Track]) -> Iterator[av.Packet]:
        """Pass the packets on, noting in each track where it stood when the demuxer had to skip bytes."""
        block, end = -1, None
        while (packet := self.overhear(lambda: next(packets, None))) is not None:
            if (position := packet.pos) is not None:
                if self.complained and end is not None and position - end > _FRAMING_BYTES:
                    for track in tracks:
                        track.holes.append(track.end_tick or track.first_tick)
                # Several packets can share one block.
                end = packet.size + (end if position == block and end else position)
                block = position
            yield packet


def _riff_is_cut(path: str) -> bool:
    size, at = os.path.getsize(path), 0
    with open(path, "rb") as file:
        while (header := file.read(8))[:4] == b"RIFF":
            length = int.from_bytes(header[4:], "little")
            if not 0 < length < _RIFF_UNKNOWN_SIZE:
                return False
            at = file.seek(at + 8 + length + length % 2)
    return at > size + _RIFF_SLOPPY_BYTES


def missing_end(path: str, container_format: str, track: Track, *, stopped_badly: bool) -> str:
    """Describe what a track that was read to the file's end lacks, or return an empty string.

    A header's length alone proves nothing: the file must also show that it was cut.
    """
    stream = track.stream
    if container_format in ("avi", "wav") and _riff_is_cut(path):
        return "truncated: the file is shorter than its header says"
    index = stream.index_entries
    lists_every_packet = container_format == "mov" or (container_format == "avi" and stream.type == "video")
    listed = index[len(index) - 1].timestamp if lists_every_packet and len(index) else None
    if listed is not None and (track.last_dts is None or track.last_dts < listed):
        return "truncated or damaged: its index lists data that is not there"
    if track.last_was_cut and container_format != "wav":
        return "truncated: the file ends in the middle of a frame"
    if not stopped_badly:
        return ""
    reached = float((track.end_tick or 0) * track.tick_seconds)
    promised = (stream.container.duration or 0) / av.time_base
    if not promised:
        return f"truncated: the data breaks off at {reached:.1f} s"
    if reached < promised - max(0.1, 1 / track.rate):
        return f"truncated: the data breaks off at {reached:.1f} s of {promised:.1f} s"
    return ""
