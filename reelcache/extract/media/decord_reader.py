"""Frames as decord decodes them, for matching features that were made with it."""

import os
from collections.abc import Callable, Iterator

import av

from reelcache.errors import ReelcacheError, import_extra
from reelcache.extract.media.events import Clip, Done, Rows
from reelcache.extract.media.frames.pictures import Screen, VideoPicture
from reelcache.extract.media.frames.sampler_set import SamplerSet, VideoWants
from reelcache.extract.media.packets.container import MediaFile


def read_with_decord(
    clip: Clip, wants: VideoWants, *, accept_partial: bool, threads: int, heartbeat: Callable[[], None]
) -> Iterator[Rows | Done]:
    """Read from the first frame on, since decord's seeks can land on the wrong frame.

    Times come from a scan of the packets: decord's own are single precision, and it does not notice truncation.
    """
    decord = import_extra("decord", extra="decord")
    with MediaFile(Clip(clip.path), heartbeat) as source:
        track = source.film()
        if source.is_broadcast:
            raise ReelcacheError(
                "decord can lose the first frames of this kind of file. Convert it, or use `extract --reader pyav`."
            )
        stamps = [(packet.pts or 0, packet.is_discard) for _, packet in source.packets([track])]
        damage = source.damage_to(track) or ("damaged: part of the file cannot be read" if track.holes else "")
        stored_size = {track.stream.codec_context.width, track.stream.codec_context.height}
    ticks = sorted(tick for tick, hidden in stamps if not hidden)
    if not ticks or (damage and not accept_partial):
        raise ReelcacheError(damage or "no frame could be decoded")
    end_tick = (track.end_tick or 0) - ticks[0]
    samplers = SamplerSet(clip, wants, track.timebase(), lambda: end_tick)
    screen, reached = None, 0
    try:
        video = decord.VideoReader(os.path.abspath(clip.path), num_threads=threads, fault_tol="1")
        for reached, tick in enumerate(ticks):  # noqa: B007
            heartbeat()
            frame = av.VideoFrame.from_numpy_buffer(video.next().asnumpy(), format="rgb24")
            if len(video) != len(stamps) or {frame.width, frame.height} != stored_size:
                raise ReelcacheError(
                    "decord reads another stream of this file, or miscounts it. Use `extract --reader pyav`."
                )
            screen = screen or Screen(frame.width, frame.height)
            yield from samplers.add(VideoPicture(frame, screen), tick - ticks[0])
            if samplers.over:
                break
    except (decord.DECORDError, decord.DECORDLimitReachedError, RuntimeError, StopIteration):
        damage = damage or f"decord cannot decode frame {reached}. `extract --reader pyav` may read it."
        end_tick = ticks[reached] - ticks[0]
    yield from samplers.close(end_tick, damage, accept_partial=accept_partial)
