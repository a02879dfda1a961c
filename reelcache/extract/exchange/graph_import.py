"""Reads the output of KaihuaTang/Scene-Graph-Benchmark.pytorch, the CMG paper's detector."""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any

import ijson
import numpy as np
from PIL import Image

from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.scene_graphs import FrameGraph, join_frames
from reelcache.cache_schema.store import open_store
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.exchange.keyframe_names import Keyframe
from reelcache.extract.kinds.graphs import MAX_TRIPLETS, fitted_size, strongest
from reelcache.progress import Progress, silent

PathLike = str | os.PathLike[str]

PREDICTIONS = "custom_prediction.json"
INDEX = "custom_data_info.json"
# The detector clips boxes to its image, so one that reaches further shows that the image had another size.
_MAX_REACH = 1.01


@dataclass
class GraphImport:
    """What ``import_scene_graphs`` stored.

    ``unmatched`` lists the ids, or the names of images, that are no item of the store. ``failures`` maps each item
    that the file does not cover exactly once to the reason; whatever the store held for it stays.
    """

    items: int = 0
    triplets: int = 0
    unmatched: list[str] = field(default_factory=list)
    failures: dict[str, str] = field(default_factory=dict)


def import_scene_graphs(
    store: PathLike,
    path: PathLike,
    *,
    feature: str,
    images: PathLike | None = None,
    max_triplets: int = MAX_TRIPLETS,
    short_side: int = 600,
    long_side: int = 1000,
    progress: Progress = silent,
) -> GraphImport:
    """Store the ``max_triplets`` best triplets of each image in ``custom_prediction.json``, or in its folder.

    Images must be named by ``export_keyframes``, or be still items named by their ids. Those are opened for their
    size, in ``images`` or else where the detector found them. ``short_side`` and ``long_side`` are the detector's
    ``MIN_SIZE_TEST`` and ``MAX_SIZE_TEST``. The file is read one image at a time.
    """
    if min(max_triplets, short_side) < 1 or long_side < short_side:
        raise UsageError("max_triplets and short_side must be at least 1, and long_side at least short_side.")
    predictions = _predictions_file(Path(path).expanduser())
    files, labels = _read_index(predictions.with_name(INDEX))
    sides = {"short_side": short_side, "long_side": long_side}
    provenance = Provenance(
        kind="imported",
        type="scene_graph",
        settings={"format": PREDICTIONS, "max_triplets": max_triplets, **sides},
        identity={"version": 1},
        labels=labels,
    )
    target, summary = open_store(store), GraphImport()
    target.require_compatible(feature, provenance)
    known = set(target.annotations()).union(*(target[name].records for name in target.features))
    keyframes = _match(files, known, images, summary)
    if not keyframes and not summary.failures:
        raise ReelcacheError(
            f"No image in {predictions.with_name(INDEX)} is of an item in {store}; the first is {files[0]!r}. "
            "Run the detector on the images that `reelcache export` writes, and keep their names."
        )
    waiting: dict[str, dict[Keyframe, FrameGraph]] = defaultdict(dict)
    unfinished = {keyframe.item_id for keyframe in keyframes.values()}
    with target.writer() as writer:
        for done, (key, entry) in enumerate(_entries(predictions, len(files)), start=1):
            progress("importing", done, len(files))
            if (keyframe := keyframes.get(key)) is None:
                continue
            try:
                graph = _frame_graph(entry, fitted_size(keyframe.height, keyframe.width, **sides), labels)  # type: ignore[arg-type]
            except (ValueError, LookupError, TypeError) as error:
                cause = f"it has no {error}" if isinstance(error, KeyError) else error
                raise ReelcacheError(f"{predictions}, entry {key} ({files[key]}): {cause}.") from error
            waiting[keyframe.item_id][keyframe] = strongest(graph, max_triplets)
            if len(waiting[keyframe.item_id]) == keyframe.count:
                item = _joined(waiting.pop(keyframe.item_id))
                if not summary.items:  # Only now, so that a file that cannot be read claims no name.
                    writer.declare(feature, provenance)
                writer.add(feature, keyframe.item_id, item, Source(path=predictions.name))
                unfinished.discard(keyframe.item_id)
                summary.items += 1
                summary.triplets += len(item["triplets"])
    summary.failures |= dict.fromkeys(sorted(unfinished), f"{predictions.name} lacks some of its frames")
    return summary


def _joined(graphs: dict[Keyframe, FrameGraph]) -> dict[str, np.ndarray]:
    keyframes = sorted(graphs, key=lambda keyframe: keyframe.number)
    return join_frames(np.array([frame.seconds for frame in keyframes]), [graphs[frame] for frame in keyframes])


def _predictions_file(path: Path) -> Path:
    found = path / PREDICTIONS if path.is_dir() else path.with_name(PREDICTIONS) if path.name == INDEX else path
    for needed in (found, found.with_name(INDEX)):
        if not needed.is_file():
            raise ReelcacheError(f"There is no {needed}. The detector writes {PREDICTIONS} and {INDEX} side by side.")
    return found


def _read_index(path: Path) -> tuple[list[str], dict[str, list[str]]]:
    keys = ("idx_to_files", "ind_to_classes", "ind_to_predicates")
    try:
        index = json.loads(path.read_bytes())
        files, objects, predicates = lists = [index[key] for key in keys]
        if not all(isinstance(names, list) and names and all(isinstance(n, str) for n in names) for names in lists):
            raise ValueError("one is not a list of names")
    except (ValueError, KeyError, TypeError) as error:
        raise ReelcacheError(f"{path} must be JSON with the lists {', '.join(keys)} ({error}).") from error
    return files, {"objects": objects, "predicates": predicates}


def _match(
    files: list[str], known: Collection[str], images: PathLike | None, summary: GraphImport
) -> dict[int, Keyframe]:
    """Identify the images by position, keeping the items that have each of their frames exactly once."""
    found, unmatched = {}, set()
    for position, file in enumerate(files):
        name = PureWindowsPath(file)  # It splits at both kinds of slash.
        keyframe = Keyframe.parse(name.name)
        item_id = keyframe.item_id if keyframe else name.stem
        if item_id not in known:
            unmatched.add(item_id)
        else:
            found[position] = keyframe or _still(item_id, Path(images, name.name) if images else Path(file))
    summary.unmatched = sorted(unmatched)
    numbers: dict[str, Counter[tuple[int, int]]] = defaultdict(Counter)
    for keyframe in found.values():
        numbers[keyframe.item_id][keyframe.number, keyframe.count] += 1
    for item_id, seen in numbers.items():
        count = max(count for _, count in seen)
        if seen.total() != count or seen != Counter((number + 1, count) for number in range(count)):
            summary.failures[item_id] = f"its {seen.total()} images are not its {count} frames, once each"
    return {position: keyframe for position, keyframe in found.items() if keyframe.item_id not in summary.failures}


def _still(item_id: str, path: Path) -> Keyframe:
    try:
        with Image.open(path) as image:
            return Keyframe(item_id, 1, 1, 0.0, *image.size)
    except OSError as error:
        raise ReelcacheError(
            f"The size of {path.name} is needed to scale its boxes ({error}). Name its folder with --images."
        ) from error


def _entries(path: Path, count: int) -> Iterator[tuple[int, Any]]:
    with path.open("rb") as stream:
        try:
            for key, entry in ijson.kvitems(stream, "", use_float=True):
                if not key.isdecimal() or int(key) >= count:
                    raise ReelcacheError(
                        f"{path} has the entry {key!r}, but {INDEX} lists {count} images. Are both from the same run?"
                    )
                yield int(key), entry
        except ijson.JSONError as error:
            cause = str(error).strip().partition("\n")[0]
            raise ReelcacheError(f"{path} is cut short or is not JSON ({cause}). Earlier items are stored.") from error


def _frame_graph(entry: Any, size: tuple[int, int], labels: dict[str, list[str]]) -> FrameGraph:
    """Scale an entry's boxes by its image's resized (height, width), and score each triplet by all three parts."""
    boxes = np.array(entry["bbox"], float).reshape(-1, 4) / (size[::-1] * 2)
    pairs = np.array(entry["rel_pairs"], int).reshape(-1, 2)
    objects, scores = np.array(entry["bbox_labels"], int), np.array(entry["bbox_scores"], float)
    predicates, predicate_scores = np.array(entry["rel_labels"], int), np.array(entry["rel_scores"], float)
    if not len(boxes) == len(objects) == len(scores) or not len(pairs) == len(predicates) == len(predicate_scores):
        raise ValueError("its lists differ in length")
    real = pairs[:, 0] != pairs[:, 1]  # An image without pairs has the placeholder [0, 0].
    pairs, predicates, predicate_scores = pairs[real], predicates[real], predicate_scores[real]
    for name, values, limit in (
        ("rel_pairs", pairs, len(boxes)),
        ("bbox_labels", objects, len(labels["objects"])),
        ("rel_labels", predicates, len(labels["predicates"])),
    ):
        if ((values < 0) | (values >= limit)).any():
            raise ValueError(f"{name} must be from 0 to {limit - 1}")
    if not (boxes <= _MAX_REACH).all():
        raise ValueError(
            f"a box lies outside the {size[1]}x{size[0]} image that the detector should have seen. "
            "Give its MIN_SIZE_TEST and MAX_SIZE_TEST as short_side and long_side"
        )
    return FrameGraph(
        boxes=boxes,
        labels=objects,
        scores=scores,
        triplets=np.stack([pairs[:, 0], predicates, pairs[:, 1]], axis=1),
        triplet_scores=predicate_scores * scores[pairs].prod(axis=1),
    )
