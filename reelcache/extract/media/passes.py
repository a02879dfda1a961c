"""Reads a video or sound file in as few passes as it allows: one, unless it is odd or damaged."""

from collections.abc import Callable, Generator, Iterator, Mapping

from reelcache.extract.inputs import Audio
from reelcache.extract.media.decoding.sound import SoundPass
from reelcache.extract.media.decoding.video import Decoding, VideoPass
from reelcache.extract.media.events import Again, Clip, Done, Event, Rows
from reelcache.extract.media.frames.sampler_set import VideoWants, picks_by_time
from reelcache.extract.media.packets.container import MediaFile
from reelcache.extract.media.verdicts import failed


def read_streams(
    clip: Clip,
    video: VideoWants,
    sound: Mapping[str, Audio],
    *,
    sparse: bool,
    accept_partial: bool,
    threads: int,
    heartbeat: Callable[[], None],
) -> Iterator[Event]:
    """A sparse decode that meets any trouble gives way to a full one. If that finds damage, each request is decoded
    sparsely by itself, so that whether the damage reaches it does not depend on the others.
    """

    def attempt(
        wants: VideoWants, decoding: Decoding, sound: Mapping[str, Audio]
    ) -> Generator[Event, None, dict[str, Done]]:
        failures = {}
        with MediaFile(clip, heartbeat) as source:
            for event in _one_pass(source, wants, sound, decoding, accept_partial=accept_partial, threads=threads):
                if isinstance(event, Done) and event.status == "failed" and event.key in wants:
                    failures[event.key] = event
                    yield Again(event.key)
                else:
                    yield event
        return failures

    all_sparse = sparse and picks_by_time(video)
    failures = yield from attempt(video, "sparse" if all_sparse else "full", sound)
    if failures and all_sparse:
        failures = yield from attempt({key: video[key] for key in failures}, "full", {})
    for key in list(failures) if sparse and len(video) > 1 else ():
        if picks_by_time(alone := {key: video[key]}) and not (yield from attempt(alone, "sparse", {})):
            del failures[key]
    if failures and accept_partial:
        failures = yield from attempt({key: video[key] for key in failures}, "partial", {})
    yield from failures.values()


def _one_pass(
    source: MediaFile,
    video: VideoWants,
    sound: Mapping[str, Audio],
    decoding: Decoding,
    *,
    accept_partial: bool,
    threads: int,
) -> Iterator[Rows | Done]:
    passes: list[VideoPass | SoundPass] = []
    try:
        if video:
            passes.append(VideoPass(source, video, decoding, threads=threads))
    except Exception as error:
        yield from failed(video, error)
    try:
        if source.audio is None:
            yield from (Done(key, "absent", "no audio") for key in sound)
        elif sound:
            passes.append(SoundPass(source, source.audio, sound, accept_partial=accept_partial))
    except Exception as error:
        yield from failed(sound, error)
    if passes:
        yield from _demux(source, passes)


def _demux(source: MediaFile, passes: list[VideoPass | SoundPass]) -> Iterator[Rows | Done]:
    running = {one.track: one for one in passes}
    packets = source.packets(list(running))
    if isinstance(passes[0], VideoPass):
        packets = passes[0].look_ahead(packets)
    for track, packet in packets:
        if one := running.get(track):
            try:
                yield from one.feed(packet)
                if not one.over:
                    continue
                yield from one.close()
            except Exception as error:
                yield from failed(one.keys, error)
            del running[track]
            if not running:
                return
    for one in running.values():
        try:
            yield from one.close()
        except Exception as error:
            yield from failed(one.keys, error)
