"""Opens a media file, chooses its streams, and gives the packets that a clip needs."""

import os
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain, islice
from typing import Any

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from reelcache.errors import ReelcacheError
from reelcache.extract.media.events import Clip
from reelcache.extract.media.frames.resizing import require_size
from reelcache.extract.media.packets.losses import DemuxerWatch, missing_end
from reelcache.extract.media.packets.survey import Survey
from reelcache.extract.media.packets.track import Track

Packets = Iterator[tuple[Track, av.Packet]]

# Formats whose index makes a seek exact. In the others, packets are skipped without being decoded.
_INDEXED = ("mov", "matroska", "avi")
# Formats that name other files, or that FFmpeg would draw from plain text.
_NOT_MEDIA = ("concat", "hls", "dash", "imf", "tty", "bin", "xbin", "adf", "idf")
# Tags that are not UTF-8 stop PyAV 18 unless it is told otherwise. Later versions take them, and lack the argument.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if av.__version__.startswith("18.") else {}
# Codecs' start-up delays put sound this far from the first frame in files that are in step.
IN_STEP_SECONDS = 0.1
_UNRELATED_CLOCKS_SECONDS = 3600
_PEEKED_PACKETS = 2000
_HELD_BYTES = 8 << 20
_PACKET_OVERHEAD_BYTES = 600


def _best(streams: list[Any]) -> Any:
    """A stream that can be decoded, then one of several frames, then one flagged as default, then the largest."""

    def merit(stream: Any) -> tuple[bool, bool, bool, int]:
        codec = stream.codec_context
        area = codec.width * codec.height if codec and stream.type == "video" else 0
        return codec is not None, stream.frames != 1, bool(stream.disposition & Disposition.default), area

    return max(streams, key=merit, default=None)


class MediaFile:
    """An open file. ``packets`` runs from a little before the clip's start; use it once."""

    def __init__(self, clip: Clip, heartbeat: Callable[[], None]) -> None:
        self.clip = clip
        self.heartbeat = heartbeat
        self._ended = self._broke_off = False
        self._watch = DemuxerWatch()
        self.closing = ExitStack()
        self.container = self._open()
        self.format = self.container.format.name.partition(",")[0]
        if self.format in _NOT_MEDIA:
            self.container.close()
            raise ReelcacheError("a playlist or text, not a video, sound or image file")
        films = [
            stream
            for stream in self.container.streams.video
            if not stream.disposition & (Disposition.attached_pic | Disposition.timed_thumbnails)
        ]
        self.is_broadcast = Flags.ts_discont in Flags(self.container.format.flags)
        self.video, self.audio = (
            None if stream is None else Track(stream, may_jump=self.is_broadcast)
            for stream in (_best(films), _best(list(self.container.streams.audio)))
        )
        self._from_beginning: Iterator[av.Packet] = self.container.demux()
        if self.is_broadcast and self.video:
            self._find_first_keyframe(self.video)
        if self.video and self.audio:
            self._relate_clocks(self.video, self.audio)

    def _open(self) -> InputContainer:
        # These keep a name such as "a:b.mp4" or "100%d.png" from being taken for a protocol or a pattern.
        name = "file:" + os.path.abspath(self.clip.path)
        options = {"protocol_whitelist": "file", "pattern_type": "none"}
        try:
            with warnings.catch_warnings(action="ignore"):  # PyAV warns that only images have a pattern_type.
                opened = self._watch.overhear(lambda: av.open(name, container_options=options, **_ANY_TAGS))
        except (av.InvalidDataError, av.EOFError):
            raise ReelcacheError("not a video, sound or image file, or its header is damaged or missing") from None
        return self.closing.enter_context(opened)

    def _find_first_keyframe(self, video: Track) -> None:
        """A broadcast recording can begin with frames that cannot be decoded; its times must not count from those."""
        read = []
        with suppress(av.FFmpegError):
            for packet in islice(self._from_beginning, _PEEKED_PACKETS):
                read.append(packet)
                if packet.stream_index == video.stream.index and packet.is_keyframe:
                    video.first_tick = video.first_tick if packet.pts is None else packet.pts
                    break
        self._from_beginning = chain(read, self._from_beginning)

    def _relate_clocks(self, video: Track, audio: Track) -> None:
        """Times count from whichever stream begins first, as a player's and a subtitle file's do."""
        if self.is_broadcast:
            audio.film = video
        codec = video.stream.codec_context
        if codec and codec.format is None:  # No frame was met on opening, so FFmpeg has made up the video's start.
            with suppress(av.FFmpegError):
                packets = self._open().demux()
                keyframes = (one for one in packets if one.stream_index == video.stream.index and one.is_keyframe)
                video.first_tick = next((one.pts for one in keyframes if one.pts is not None), video.first_tick)
        delay = video.first_tick * video.tick_seconds - audio.first_tick * audio.tick_seconds
        if audio.stream.start_time is not None and IN_STEP_SECONDS < delay < _UNRELATED_CLOCKS_SECONDS:
            video.delay_seconds = delay

    def __enter__(self) -> "MediaFile":
        return self

    def __exit__(self, *_: object) -> None:
        self.closing.close()

    def film(self) -> Track:
        """The video track, or the reason why there are no frames to be had."""
        if self.video is None:
            raise ReelcacheError("no video")
        codec = self.video.stream.codec_context
        if codec is None:
            raise ReelcacheError("the video's codec is not one that FFmpeg can decode")
        require_size(codec.width, codec.height)
        return self.video

    def packets(self, tracks: list[Track]) -> Packets:
        by_index = {track.stream.index: track for track in tracks}
        found = self._admitted(by_index)
        return self._skip_unseen(found) if self.clip.start_seconds and self.video in tracks else found

    def damage_to(self, track: Track) -> str:
        """Why the track's packets, now all given, stopped too soon, or an empty string."""
        if track.damage or not self._ended:
            return track.damage
        stopped_badly = self._broke_off or self._watch.complained
        return missing_end(self.clip.path, self.format, track, stopped_badly=stopped_badly)

    def _admitted(self, tracks: dict[int, Track]) -> Packets:
        films = {track.film.stream.index: track.film for track in tracks.values() if track.film}
        try:
            packets = self._from_start(sound=self.audio in tracks.values())
            for packet in self._watch.follow(self.format, packets, tracks.values()):
                self.heartbeat()
                track = tracks.get(packet.stream_index) or films.get(packet.stream_index)
                if track and track.admit(packet) and packet.stream_index in tracks:
                    yield track, packet
        except av.FFmpegError:
            self._broke_off = True
        self._ended = True

    def _from_start(self, *, sound: bool) -> Iterator[av.Packet]:
        # The same stream steers the seek whatever is wanted, so that sound never depends on the other requests.
        track = self.video or self.audio
        if track is None or self.format not in _INDEXED:
            return self._from_beginning
        goal = tick = min(track.lead_in_tick(self.clip.start_seconds), 1 << 48)
        if goal <= track.first_tick:
            return self._from_beginning
        while tick > track.first_tick:
            if packets := self._watch.overhear(partial(self._seek, track, tick, goal, sound=sound)):
                return packets
            tick -= max(goal - tick, track.second)
        # Not even a seek to the beginning can be trusted now.
        return self._open().demux()

    def _seek(self, track: Track, tick: int, goal: int, *, sound: bool) -> Iterator[av.Packet] | None:
        """The packets from a keyframe near ``tick``, unless the seek fails or lands too late for either stream."""
        limits = {track.stream.index: goal}
        if sound and self.audio and self.audio is not track:
            # Sound can be stored well ahead of the frames that go with it.
            latest_seconds = (goal + track.second // 2) * track.tick_seconds
            limits[self.audio.stream.index] = int(latest_seconds / self.audio.tick_seconds)
        self.heartbeat()
        with suppress(av.FFmpegError):
            self.container.seek(tick, stream=track.stream)
            packets, read = self.container.demux(), []
            for packet in islice(packets, _PEEKED_PACKETS):
                read.append(packet)
                limit = limits.pop(packet.stream_index, None)
                if limit is not None and (packet.pts is None or packet.pts > limit or not packet.is_keyframe):
                    break
                if not limits:
                    return chain(read, packets)
        return None

    def _skip_unseen(self, packets: Packets) -> Packets:
        """Leave out the video packets that come before the last keyframe of the lead-in."""
        video = self.film()
        goal = video.lead_in_tick(self.clip.start_seconds)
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

    def survey(self, packets: Packets, stop_tick: float) -> tuple[Survey, Packets]:
        """Look at the video's packets up to ``stop_tick``, as headers cannot be trusted, and give them back unread.

        A short file's packets are held in memory; a long one is scanned apart.
        """
        survey = Survey(self.film(), stop_tick)
        held: deque[tuple[Track, av.Packet]] = deque()
        size = 0
        for entry in self._noting(packets, survey):
            held.append(entry)
            size += entry[1].size + _PACKET_OVERHEAD_BYTES
            if size > _HELD_BYTES:
                with MediaFile(self.clip, self.heartbeat) as scan:
                    survey = Survey(scan.film(), stop_tick)
                    deque(scan._noting(scan.packets([scan.film()]), survey), maxlen=0)
                break
        replay = (held.popleft() for _ in range(len(held)))
        return survey, chain(replay, packets)

    def _noting(self, packets: Packets, survey: Survey) -> Packets:
        for track, packet in packets:
            if track is self.video:
                survey.note(packet)
            yield track, packet
            if survey.complete:
                return
        survey.damage = self.damage_to(self.film())
