"""Numbers that an earlier version stored wrongly, and how a store that holds them is recognised."""

import logging
from collections.abc import Sequence
from typing import Any

from reelcache.cache_schema.provenance import Provenance
from reelcache.errors import ReelcacheError

logger = logging.getLogger(__name__)

# The keys are part of fingerprints, so they never change.
_FAULTS = {
    "masking": "the model masked most of each picture at random",
    "resizing": "pictures were not resized as the model's processor does",
    "clips": "frames of different videos were taken for one clip",
    "class token": "the first patch was taken for a class token, which the model lacks",
    "grid": "the patches of a picture that is not square were laid out as a square",
}


def corrected(faults: Sequence[str]) -> dict[str, Any]:
    """The part of a feature's identity that sets it apart from one that was stored with these faults."""
    return {"corrected": sorted(faults)} if faults else {}


def refuse_uncorrected(name: str, stored: Provenance, asked: Provenance) -> None:
    faults = [key for key in asked.identity.get("corrected", ()) if key not in stored.identity.get("corrected", ())]
    if faults and stored.kind == asked.kind and ("clips" in faults or stored.settings == asked.settings):
        raise ReelcacheError(
            f"The stored values of {name!r} are wrong: in the version that extracted them, {_FAULTS[faults[0]]}. "
            f"To redo them, run `reelcache remove STORE --feature {name}` and then this command again."
        )


def former_crop(stored: Provenance) -> dict[str, Any]:
    """The options that go on with a transformers image feature as it was begun, if that was with the former crop."""
    wanted = stored.media_input or {}
    unfloored = stored.kind.startswith("hf:") and wanted.get("type") == "Frames" and "floor_crop" not in wanted
    return {"floor_crop": False} if unfloored else {}


def note_former_crop(name: str) -> None:
    logger.warning(
        "%s goes on with the crop that it was begun with, which for some sizes is one pixel from that of the model's "
        "processor. For the processor's own, run `reelcache remove STORE --feature %s` and extract it again.",
        name,
        name,
    )
