"""Writes keyframes as the images that the CMG paper's scene-graph detector takes."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from PIL import Image

from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import open_store
from reelcache.errors import ReelcacheError
from reelcache.extract.exchange.keyframe_names import Keyframe
from reelcache.extract.media.copies import local_copy
from reelcache.extract.media.events import Clip
from reelcache.extract.media.read import frames_at
from reelcache.extract.planning.identify import identify
from reelcache.extract.planning.sources import Item, find_items
from reelcache.outputs import new_folder
from reelcache.progress import Progress, silent

PathLike = str | os.PathLike[str]

JPEG_QUALITY = 95


@dataclass
class KeyframeExport:
    """What ``export_keyframes`` wrote. ``failures`` maps each item that it left out to the reason."""

    items: int = 0
    images: int = 0
    failures: dict[str, str] = field(default_factory=dict)


def export_keyframes(
    store: PathLike, feature: str, out: PathLike, *, videos: Sequence[PathLike], progress: Progress = silent
) -> KeyframeExport:
    """Write the frames at the times of a stored feature into the empty folder ``out``, as JPEGs.

    ``videos`` are the sources that the feature was extracted from. Its items that are not among them are failures.
    """
    stored = open_store(store)[feature]
    if "times" not in stored.fields:
        raise ReelcacheError(f"{feature!r} has no frame times. Name a feature that was extracted from frames.")
    items = {item.id: item for item in find_items(videos)}
    if not any(item_id in stored for item_id in items):
        raise ReelcacheError(f"None of the videos is an item of {feature!r}. Name the sources it was extracted from.")
    folder = new_folder(out)  # The detector reads every file in it.
    folder.mkdir(parents=True, exist_ok=True)
    summary, longest = KeyframeExport(), os.pathconf(folder, "PC_NAME_MAX") if hasattr(os, "pathconf") else 255
    for done, (item_id, arrays) in enumerate(stored.read_many(stored.ids, fields=["times"]), start=1):
        try:
            images = _named_frames(items.get(item_id), stored.records[item_id].source, arrays["times"].tolist())
            if any(len(os.fsencode(name)) > longest for name in images):
                raise ReelcacheError("its id is too long for a file name")
        except (ReelcacheError, OSError) as error:
            summary.failures[item_id] = str(error)
        else:
            for name, frame in images.items():
                Image.fromarray(frame).save(folder / name, quality=JPEG_QUALITY)
            summary.items += 1
            summary.images += len(images)
        progress("exporting", done, len(stored))
    return summary


def _named_frames(item: Item | None, source: Source, times: list[float]) -> dict[str, np.ndarray]:
    if item is None:
        raise ReelcacheError("it is not among the videos")
    with local_copy(item.clip) as file:
        if source.hash and identify(replace(item, clip=file)).hash != source.hash:
            raise ReelcacheError(f"{item.label} is not the file that the feature was extracted from")
        frames = frames_at(Clip(file.path, source.start_seconds, source.end_seconds, source.frame_rate), times)
    return {
        Keyframe(item.id, number, len(times), seconds, frame.shape[1], frame.shape[0]).file_name: frame
        for number, (seconds, frame) in enumerate(zip(times, frames, strict=True), start=1)
    }
