"""Reads a clip once and serves every request from that pass."""

import math
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from reelcache.errors import ReelcacheError, UsageError, import_extra, unknown
from reelcache.extract.inputs import Audio, MediaInput
from reelcache.extract.media import stills
from reelcache.extract.media.copies import local_copy
from reelcache.extract.media.decord_reader import read_with_decord
from reelcache.extract.media.events import Again, Clip, Done, Event, Rows
from reelcache.extract.media.frame_folder_reader import describe_frames, read_frames
from reelcache.extract.media.frames.sampler_set import SamplerSet, VideoWants
from reelcache.extract.media.frames.sampling import Timebase
from reelcache.extract.media.packets.container import MediaFile
from reelcache.extract.media.passes import read_streams
from reelcache.extract.media.shot_passes import read_with_shots
from reelcache.extract.media.verdicts import describe, failed

READERS = ("pyav", "decord")


@dataclass(frozen=True)
class MediaInfo:
    """What a file's header claims. The size is as stored, before rotation; what is unknown or missing is 0."""

    duration_seconds: float
    frame_rate: float
    width: int
    height: int
    has_audio: bool
    still: bool


def _no_heartbeat() -> None:
    pass


def read_clip(
    clip: Clip,
    wants: Mapping[str, MediaInput],
    *,
    reader: str = "pyav",
    sparse: bool = True,
    accept_partial: bool = False,
    threads: int = 1,
    heartbeat: Callable[[], None] = _no_heartbeat,
) -> Iterator[Event]:
    """Decode the clip once, streaming rows for each request and ending each key with exactly one ``Done``.

    A bad file raises nothing: the reason is in ``Done``. A key's rows and status never depend on the other requests.
    ``heartbeat`` is called for every packet, and ``threads`` is the number that decode the video.
    ``sparse=False`` decodes every frame, as the plain twin to check against. ``ShotWindows`` take a second pass.
    """
    if reader not in READERS:
        raise UsageError(unknown("video reader", reader, READERS))
    if reader == "decord":
        import_extra("decord", extra="decord")

    def read(asked: Mapping[str, MediaInput]) -> Iterator[Event]:
        sound = {key: want for key, want in asked.items() if isinstance(want, Audio)}
        video = {key: want for key, want in asked.items() if not isinstance(want, Audio)}
        events = _read(
            clip,
            video,
            sound,
            reader=reader,
            sparse=sparse,
            accept_partial=accept_partial,
            threads=threads,
            heartbeat=heartbeat,
        )
        return _each_ended_once(asked, events)

    return read_with_shots(read, wants, heartbeat)


def frames_at(clip: Clip, times: Iterable[float]) -> list[np.ndarray]:
    """The displayed uint8 RGB frames (H, W, 3) at a feature's stored ``times``, in the order given.

    The readable part of a damaged file is used. A file that cannot be read at all raises ``ReelcacheError``.
    """
    asked = [max(0.0, float(seconds)) for seconds in times]
    rising = sorted(set(asked))
    if not rising:
        return []
    stop = min((clip.start_seconds or 0) + rising[-1] + 1, clip.end_seconds or math.inf)
    # A stored time is a rounded ratio, and must not fall just short of the frame that begins at it.
    wants = {"frames": [Fraction(seconds) + Fraction(1, 10**9) for seconds in rising]}
    events = _read(replace(clip, end_seconds=stop), wants, {}, accept_partial=True)
    frames: list[np.ndarray] = []
    for event in _each_ended_once(wants, events):
        if isinstance(event, Rows):
            frames.extend(event.data)
        elif isinstance(event, Again):
            frames.clear()
        elif event.status != "ok":
            raise ReelcacheError(f"{clip.path}: {event.reason}")
    by_time = dict(zip(rising, frames, strict=True))
    return [by_time[seconds] for seconds in asked]


def probe(clip: Clip) -> MediaInfo:
    """Read the header alone, for estimates. A file that cannot be opened raises ``ReelcacheError``."""
    with local_copy(clip) as file:
        return _probe(file, shown=clip.path)


def _probe(clip: Clip, *, shown: str) -> MediaInfo:
    try:
        _require_readable(clip)
        if os.path.isdir(clip.path):
            (seconds, rate, size), has_audio = describe_frames(clip), False
        elif image := stills.open_image(clip.path):
            with image:
                if not stills.is_animation(image):
                    return MediaInfo(0.0, 0.0, *image.size, has_audio=False, still=True)
                rate = 1000 / next(stills.delays_ms(image))
                seconds, size, has_audio = getattr(image, "n_frames", 1) / rate, image.size, False
        else:
            with MediaFile(clip, _no_heartbeat) as source:
                seconds = (source.container.duration or 0) / av.time_base
                first = (source.container.start_time or 0) / av.time_base
                if "matroska" in source.container.format.name and 0 < first < seconds:
                    seconds -= first  # FFmpeg writes the time at which such a file ends, rather than its length.
                rate, size, has_audio = 0.0, (0, 0), source.audio is not None
                if source.video:
                    stream = source.film().stream
                    rate = float(stream.average_rate or source.video.rate)
                    size = (stream.codec_context.width, stream.codec_context.height)
    except Exception as error:
        raise ReelcacheError(f"{shown}: {describe(error)}") from error
    end = min(seconds or math.inf, clip.end_seconds) if clip.end_seconds else seconds
    return MediaInfo(max(0.0, end - (clip.start_seconds or 0)), rate, *size, has_audio=has_audio, still=False)


def _each_ended_once(keys: Iterable[str], events: Iterator[Event]) -> Iterator[Event]:
    waiting = dict.fromkeys(keys)
    try:
        for event in events:
            if event.key in waiting:
                if isinstance(event, Done):
                    del waiting[event.key]
                yield event
    except Exception as error:  # codecs and Pillow raise all kinds for a bad file
        yield from failed(waiting, error)


def _require_readable(clip: Clip) -> None:
    assert clip.origin is None, "this needs a local_copy"
    status = os.stat(clip.path)
    is_file = stat.S_ISREG(status.st_mode)
    if not (is_file or stat.S_ISDIR(status.st_mode)):
        raise ReelcacheError("not a regular file")
    if is_file and not status.st_size:
        raise ReelcacheError("the file is empty")
    start, end = clip.start_seconds or 0, math.inf if clip.end_seconds is None else clip.end_seconds
    if not 0 <= start < end or clip.end_seconds == math.inf:
        raise ReelcacheError(f"start={start:g} and end={end:g} must be times with 0 <= start < end")


def _read(
    clip: Clip,
    video: VideoWants,
    sound: Mapping[str, Audio],
    *,
    reader: str = "pyav",
    sparse: bool = True,
    accept_partial: bool,
    threads: int = 1,
    heartbeat: Callable[[], None] = _no_heartbeat,
) -> Iterator[Event]:
    _require_readable(clip)
    if os.path.isdir(clip.path):
        yield from read_frames(clip, video, heartbeat)
        yield from (Done(key, "absent", "no audio") for key in sound)
        return
    if image := stills.open_image(clip.path):
        with image:
            yield from (Done(key, "absent", "no audio") for key in sound)
            if video:
                yield from _read_image(clip, image, video, heartbeat)
        return
    if video and reader == "decord":
        events = read_with_decord(clip, video, accept_partial=accept_partial, threads=threads, heartbeat=heartbeat)
        yield from _each_ended_once(video, events)
        if not sound:
            return
        video = {}
    yield from read_streams(
        clip, video, sound, sparse=sparse, accept_partial=accept_partial, threads=threads, heartbeat=heartbeat
    )


def _read_image(
    clip: Clip, image: Image.Image, wants: VideoWants, heartbeat: Callable[[], None]
) -> Iterator[Rows | Done]:
    if not stills.is_animation(image):
        # A still is on show for an instant, too short for any rate to sample twice, and has no part to cut.
        samplers = SamplerSet(Clip(clip.path), wants, Timebase(Fraction(1, 10**6)), lambda: 0)
        yield from samplers.add(stills.displayed(image, stills.hdr_coding(image, clip.path)), 0)
        yield from samplers.close(1, "", accept_partial=False)
        return
    samplers = SamplerSet(clip, wants, Timebase(Fraction(1, 1000)), lambda: sum(stills.delays_ms(image)))
    tick = 0
    for delay in stills.delays_ms(image):
        heartbeat()
        yield from samplers.add(stills.displayed(image.copy()), tick)
        tick += delay
        if samplers.over:
            break
    yield from samplers.close(tick, "", accept_partial=False)
