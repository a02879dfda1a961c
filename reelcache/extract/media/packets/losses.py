"""Tells a file that has lost data from a whole one whose header merely overstates its length."""

import os
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import av
import av.logging

from reelcache.extract.media.packets.framing import is_cut
from reelcache.extract.media.packets.track import Track

T = TypeVar("T")

# These demuxers step over damage, and stop at a cut, without an error. They only log it.
_LENIENT = ("matroska", "flv", "ogg", "asf")
# More bytes than framing puts between two packets.
_FRAMING_BYTES = 64


class DemuxerWatch:
    """Listens to FFmpeg's log for a lenient demuxer's errors."""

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
        self.complained |= any(name.startswith(_LENIENT) for _, name, _ in logs)
        return result

    def follow(
        self, container_format: str, packets: Iterator[av.Packet], tracks: Iterable[Track]
    ) -> Iterator[av.Packet]:
        """Pass the packets on, noting in each track where it stood when the demuxer had to skip bytes."""
        if container_format not in _LENIENT:
            yield from packets
            return
        block, end = -1, None
        while (packet := self.overhear(lambda: next(packets, None))) is not None:
            if (position := packet.pos) is not None:
                if self.complained and end is not None and position - end > _FRAMING_BYTES:
                    for track in tracks:
                        track.note_hole()
                # Only in Matroska is a gap so rare that it can be tied to an earlier error, such as one on opening.
                self.complained &= container_format == "matroska"
                # Several packets can share one block.
                end = packet.size + (end if position == block and end else position)
                block = position
            yield packet


def missing_end(path: str, container_format: str, track: Track, *, stopped_badly: bool) -> str:
    """Describe what a track that was read to the file's end lacks, or return an empty string.

    A header's length alone proves nothing: the file must also show that it was cut.
    """
    stream = track.stream
    cut = is_cut(path, container_format)
    if container_format == "mov":
        entries = [index[len(index) - 1] for other in stream.container.streams if len(index := other.index_entries)]
        cut = any(entry.pos + entry.size > os.path.getsize(path) for entry in entries)
    if cut and container_format != "flv":  # FLV's lengths are often written wrongly, so its duration must agree
        return "truncated: the file stops in the middle of its data"
    index = stream.index_entries
    lists_every_packet = container_format == "mov" or (container_format == "avi" and stream.type == "video")
    listed = index[len(index) - 1].timestamp if lists_every_packet and len(index) else None
    if listed is not None and (track.last_dts is None or track.last_dts < listed):
        return "damaged: its index lists data that is not there"
    if track.last_was_cut and container_format != "wav":
        return "truncated: the file ends in the middle of a frame"
    reached = float((track.end_tick or 0) * track.tick_seconds)
    promised = (stream.container.duration or 0) / av.time_base
    # FLAC states its exact number of samples, or none.
    if not (stopped_badly or cut or (container_format == "flac" and promised)):
        return ""
    if not promised:
        return f"truncated: the data breaks off at {reached:.1f} s"
    if reached < promised - max(0.1, 1 / float(track.rate)):
        return f"truncated: the data breaks off at {reached:.1f} s of {promised:.1f} s"
    return ""
