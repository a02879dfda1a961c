"""The numbers that earlier releases stored wrongly. No other module of the extraction knows how releases differ.

A fix that changes the numbers of some items keeps the feature's fingerprint. It raises ``REVISION``, which every new
record bears, and gets a test in ``_TESTS`` that tells which earlier records it affects. ``extract`` redoes those.

A fix that changes what a whole feature means gives it another fingerprint instead, through ``corrected``.
"""

import functools
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from reelcache.cache_schema import old_formats
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.provenance import Provenance
from reelcache.errors import ReelcacheError
from reelcache.extract.inputs import Audio, MediaInput
from reelcache.extract.media.events import Clip
from reelcache.extract.media.frames.resizing import crop_box, resized_size
from reelcache.extract.media.quirks import Quirk, displayed_size, quirks_of

REVISION = 1
"""Records of versions 0.1 and 0.2 have revision 0."""

# The keys are part of fingerprints, so they never change.
_FAULTS_OF_WHOLE_FEATURES = {
    "masking": "the model masked most of each picture at random",
    "resizing": "pictures were not resized as the model's processor does",
    "clips": "frames of different videos were taken for one clip",
    "class token": "the first patch was taken for a class token, which the model lacks",
    "grid": "the patches of a picture that is not square were laid out as a square",
}
_MISREAD: set[Quirk] = {"late picture", "hdr", "rare matrix", "transparency", "gap", "opposite phase", "short last row"}
_LOOPING_COMPRESSION_RATIO = 2.4
_SLOWEST_SPEECH_BYTES_PER_SECOND = 3


@dataclass(frozen=True)
class StoredItem:
    """A record of the stored ``feature``, the clip that it was made from, and what the feature asks for today."""

    feature: Feature
    id: str
    clip: Clip
    wanted: MediaInput

    @property
    def reader(self) -> str:
        return self.feature.provenance.reader or "pyav"


def is_affected(item: StoredItem) -> bool:
    """Whether today's code gives other numbers for it. This may read the file, and raises if that fails."""
    revision = item.feature.records[item.id].source.revision
    return any(test(item) for since, test in _TESTS if revision < since)


def _is_one_tile_of_a_photo(item: StoredItem) -> bool:
    return old_formats.may_be_one_tile(item.feature.records[item.id].source) and not isinstance(item.wanted, Audio)


def _has_a_misread_quirk(item: StoredItem) -> bool:
    sound = item.wanted if isinstance(item.wanted, Audio) else None
    return bool(_quirks(item.clip, item.feature.records[item.id].source.hash, sound, item.reader) & _MISREAD)


@functools.lru_cache(maxsize=64)
def _quirks(clip: Clip, _content_hash: str, sound: Audio | None, reader: str) -> set[Quirk]:
    """An item's features of pictures share one look at its file."""
    return quirks_of(clip, sound, reader)


def _was_cropped_a_pixel_off(item: StoredItem) -> bool:
    """Version 0.1 rounded the margins of a centre crop, where the processors of transformers round them down."""
    wanted, begun_with = item.wanted, item.feature.provenance.media_input or {}
    if isinstance(wanted, Audio) or not wanted.floor_crop or "floor_crop" in begun_with:
        return False
    size = resized_size(*displayed_size(item.clip, item.reader), wanted)
    return crop_box(*size, wanted) != crop_box(*size, replace(wanted, floor_crop=False))


def _may_hold_invented_speech(item: StoredItem) -> bool:
    """Whisper's loops compress well, and its stock phrases are spread over far longer than it takes to say them."""
    if item.feature.provenance.kind != "transcript" or item.id not in item.feature:
        return False
    fields = item.feature[item.id]
    lines = [line.encode() for line in fields["text"].tolist()]
    seconds = fields["end_times"] - fields["times"]
    runs_of_lines = (b" ".join(lines[start : start + count]) for start in range(len(lines)) for count in (1, 12))
    return any(len(text) > _LOOPING_COMPRESSION_RATIO * len(zlib.compress(text)) for text in runs_of_lines) or any(
        len(line) < _SLOWEST_SPEECH_BYTES_PER_SECOND * length for line, length in zip(lines, seconds, strict=True)
    )


# Each with the revision that has the fix. The cheap ones come first.
_TESTS: Sequence[tuple[int, Callable[[StoredItem], bool]]] = (
    (1, _is_one_tile_of_a_photo),
    (1, _may_hold_invented_speech),
    (1, _was_cropped_a_pixel_off),
    (1, _has_a_misread_quirk),
)


def continuing(name: str, begun: Provenance, asked: Provenance) -> Provenance:
    """``asked``, under the fingerprint that the feature was ``begun`` with if only fixes of some items lie between.

    That keeps its runs and the features computed from it valid. A feature that is wrong as a whole is refused.
    """
    faults = [key for key in asked.identity.get("corrected", ()) if key not in begun.identity.get("corrected", ())]
    if faults and begun.kind == asked.kind and ("clips" in faults or begun.settings == asked.settings):
        raise ReelcacheError(
            f"The stored values of {name!r} are wrong: in the version that extracted them, "
            f"{_FAULTS_OF_WHOLE_FEATURES[faults[0]]}. To redo them, run `reelcache remove STORE --feature {name}` and "
            "extract it again. Whatever was trained on them must be trained again."
        )
    if asked.kind.startswith("hf:") and asked.media_input:
        former_input = {key: value for key, value in asked.media_input.items() if key != "floor_crop"}
        former = replace(asked, identity=asked.identity | {"input": former_input})
        if former.fingerprint == begun.fingerprint:
            return former
    return asked


def corrected(faults: Sequence[str]) -> dict[str, Any]:
    """The part of a feature's identity that sets it apart from one that was stored with these faults."""
    return {"corrected": sorted(faults)} if faults else {}
