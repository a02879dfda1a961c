"""Finds the rare traits of a file that need more than a plain decode."""

from collections import deque
from typing import Literal

from reelcache.errors import ReelcacheError
from reelcache.extract.inputs import Audio, Frames
from reelcache.extract.media import stills
from reelcache.extract.media.decoding.full import AllFrames
from reelcache.extract.media.decoding.sound import SoundPass
from reelcache.extract.media.events import Clip, Rows
from reelcache.extract.media.frames import colours
from reelcache.extract.media.packets.container import MediaFile
from reelcache.extract.media.read import read_clip

Quirk = Literal["late picture", "hdr", "rare matrix", "transparency", "gap", "opposite phase", "short last row"]


def quirks_of(clip: Clip, sound: Audio | None, reader: str) -> set[Quirk]:
    """Those that bear on a request for ``sound``, or without one on the pictures.

    This decodes all the sound, but only the first frame unless frames may be transparent.
    """
    if image := stills.open_image(clip.path):
        with image:
            return {"hdr"} if not sound and stills.hdr_coding(image, clip.path) else set()
    with MediaFile(clip if sound else Clip(clip.path), lambda: None) as source:
        if source.video and source.video.delay_seconds:
            return {"late picture"}
        if sound:
            return _of_sound(source, sound)
        return _of_pictures(source) if reader == "pyav" else set()


def displayed_size(clip: Clip, reader: str) -> tuple[int, int]:
    """The width and the height of the frames, before any request resizes them."""
    for event in read_clip(Clip(clip.path, None, 0.001), {"": Frames(fps=1)}, reader=reader, accept_partial=True):
        if isinstance(event, Rows):
            return event.data.shape[2], event.data.shape[1]
    raise ReelcacheError("no frame could be decoded")


def _of_sound(source: MediaFile, want: Audio) -> set[Quirk]:
    if source.audio is None:
        return set()
    sound = SoundPass(source, source.audio, {"": want}, accept_partial=True)
    for _, packet in source.packets([source.audio]):
        deque(sound.feed(packet), maxlen=0)
        if sound.over:
            break
    deque(sound.close(), maxlen=0)
    met: dict[Quirk, bool] = {
        "gap": sound.filled_a_gap,
        "opposite phase": sound.inverted_a_channel,
        "short last row": sound.framers[0].added_a_last_row,
    }
    return {quirk for quirk in met if met[quirk]}


def _of_pictures(source: MediaFile) -> set[Quirk]:
    for frame, _ in AllFrames(source.film(), threads=1).of_all_packets(source):
        if colours.is_hdr(frame):
            return {"hdr"}
        if colours.has_rare_matrix(frame):
            return {"rare matrix"}
        if not colours.may_be_transparent(frame):
            break
        if colours.on_white(frame) is not frame:
            return {"transparency"}
    return set()
