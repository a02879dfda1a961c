"""Lays an item's scene graph or concept masks over its frames. Places are fractions of the displayed frame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from PIL import Image

from reelcache.cache_schema.feature import ItemArrays
from reelcache.cache_schema.provenance import Provenance
from reelcache.report.footage import Picture, Shots, data_uri

MAX_TILES, MAX_BOXES, MAX_TRIPLETS = 4, 8, 5
_MASK_SIDE = 32
# A mask both lights its region and dims the rest, so that it shows on a frame of any colour.
_OUTSIDE, _INSIDE = np.array([10, 15, 50, 165]), np.array([255, 205, 0, 80])

Shoot = Callable[[Sequence[float]], Shots]


class Area(NamedTuple):
    left: float
    top: float
    width: float
    height: float


class Box(NamedTuple):
    label: str
    score: float
    colour: int
    area: Area


class Triplet(NamedTuple):
    subject: Box
    predicate: str
    object: Box
    score: float


@dataclass(frozen=True)
class Tile:
    picture: Picture
    title: str = ""
    boxes: list[Box] = field(default_factory=list)
    triplets: list[Triplet] = field(default_factory=list)
    mask: tuple[Markup, Area] | None = None


@dataclass(frozen=True)
class Strip:
    """One feature's view of an item."""

    tiles: list[Tile]
    summary: str = ""
    note: str = ""


def plain_strip(shots: Shots) -> Strip:
    return Strip([Tile(picture) for picture in shots.pictures], note=shots.note)


def graph_strip(item: ItemArrays, provenance: Provenance, shoot: Shoot) -> Strip:
    """Evenly spread frames, each with its best triplets and their boxes, and then the likeliest other boxes."""
    count = len(item["times"])
    frames = np.linspace(0, count - 1, min(count, MAX_TILES)).round().astype(int)
    shots = shoot(item["times"][frames].tolist())
    tiles = [_graph_tile(item, provenance, *pair) for pair in zip(frames, shots.pictures, strict=True)]
    return Strip(
        tiles, f"frames {count:,} · boxes {len(item['boxes']):,} · triplets {len(item['triplets']):,}", shots.note
    )


def _graph_tile(item: ItemArrays, provenance: Provenance, frame: int, picture: Picture) -> Tile:
    rows = np.flatnonzero(item["box_frames"] == frame)
    best = np.flatnonzero(np.isin(item["triplets"][:, 0], rows))[:MAX_TRIPLETS]
    related = dict.fromkeys(item["triplets"][best][:, [0, 2]].ravel().tolist())
    others = [row for row in rows[np.argsort(-item["scores"][rows], kind="stable")].tolist() if row not in related]
    boxes = {}
    for colour, row in enumerate([*related, *others][: max(MAX_BOXES, len(related))]):
        left, top, right, bottom = item["boxes"][row].tolist()
        label = _label(provenance, "objects", item["labels"][row])
        boxes[row] = Box(label, float(item["scores"][row]), colour, Area(left, top, right - left, bottom - top))
    triplets = [
        Triplet(boxes[subject], _label(provenance, "predicates", predicate), boxes[object_], float(score))
        for (subject, predicate, object_), score in zip(
            item["triplets"][best], item["triplet_scores"][best], strict=True
        )
    ]
    title = "" if len(boxes) == len(rows) else f"{len(boxes)} of {len(rows):,} boxes"
    return Tile(picture, title if boxes else "no boxes", list(boxes.values()), triplets)


def mask_strip(item: ItemArrays, provenance: Provenance, geometry: Mapping[str, Any], shoot: Shoot) -> Strip:
    """The strongest classes, each on the frame where it is strongest: by probability, or for 0/1 masks by area."""
    learnt = provenance.type == "concepts"
    masks = item["masks" if learnt else "values"]
    if learnt:
        strength = np.zeros(masks.shape[:2])
        strength[item["frames"], item["classes"]] = item["scores"]
    else:
        strength = masks.mean(axis=(2, 3))
    peaks = strength.max(axis=0, initial=0)
    classes = np.argsort(-peaks, kind="stable")[: min(MAX_TILES, np.count_nonzero(peaks))]
    frames = [int(strength[:, number].argmax()) for number in classes]
    shots = shoot(item.get("times", np.zeros(len(masks)))[frames].tolist())
    tiles = []
    for number, frame, picture in zip(classes, frames, shots.pictures, strict=True):
        figure = f"{peaks[number]:.2f}" if learnt else f"{peaks[number]:.0%} of cells"
        shape = masks[frame, number] / max(masks[frame, number].max(), 1)  # The title gives its height.
        mask = _heat(shape), seen_area(geometry, picture.width, picture.height)
        tiles.append(Tile(picture, f"{_label(provenance, 'classes', number)} {figure}", mask=mask))
    found = f"classes found {np.count_nonzero(peaks):,} · yellow is where a class is" if tiles else "no class found"
    return Strip(tiles, f"frames {len(masks):,} · {found}", shots.note)


def seen_area(geometry: Mapping[str, Any], width: int, height: int) -> Area:
    """The part of a frame that reaches a network after the resize and centre crop of a provenance's ``input``."""
    if not geometry.get("crop"):
        return Area(0, 0, 1, 1)
    scale = geometry["short_side"] / min(width, height) if geometry.get("short_side") else 1
    resized = geometry.get("size") or (height * scale, width * scale)
    tall, wide = (crop / side for crop, side in zip(geometry["crop"], resized, strict=True))
    return Area((1 - wide) / 2, (1 - tall) / 2, wide, tall)


def _heat(mask: np.ndarray) -> Markup:
    image = Image.fromarray(np.rint(_OUTSIDE + mask.clip(0, 1)[..., None] * (_INSIDE - _OUTSIDE)).astype(np.uint8))
    image.thumbnail((_MASK_SIDE, _MASK_SIDE))
    return data_uri(image, "png")


def _label(provenance: Provenance, kind: str, number: int) -> str:
    names = provenance.labels.get(kind, ())
    return names[number] if 0 <= number < len(names) else f"#{number}"
