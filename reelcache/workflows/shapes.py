"""Renders the demo's synthetic clips: coloured shapes that move over a plain ground, with a tone and captions."""

import csv
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from reelcache.extract.exchange.graph_import import INDEX, PREDICTIONS
from reelcache.extract.exchange.keyframe_names import Keyframe
from reelcache.extract.kinds.detr import PREDICATES, geometric_triplets
from reelcache.extract.media.encode import write_clip

COLOURS = {"red": (220, 40, 40), "green": (40, 180, 60), "blue": (50, 80, 230), "yellow": (240, 220, 40)}
SHAPES = {"circle": 330.0, "square": 440.0, "triangle": 550.0, "star": 660.0}  # Each hums at its own pitch, in hertz.
SIDE, FPS, FRAMES, SAMPLE_RATE = 160, 10, 12, 8000
_DETECTOR_SIDE = 600

_SENTENCES = (
    "{first} and {second} are moving",
    "{first} moves near {second}",
    "there is {first} and {second}",
    "{first} and {second} drift across the screen",
)


@dataclass(frozen=True)
class Thing:
    colour: str
    shape: str
    radius: float
    start: tuple[float, float]
    end: tuple[float, float]

    def mask(self, frame: int) -> Image.Image:
        x, y = np.add(self.start, np.subtract(self.end, self.start) * frame / (FRAMES - 1))
        corners = {"circle": 48, "square": 4, "triangle": 3, "star": 10}[self.shape]
        angles = 2 * np.pi * (np.arange(corners) + 0.5 * (self.shape == "square")) / corners
        radii = self.radius * np.where((self.shape == "star") & (np.arange(corners) % 2 == 1), 0.45, 1)
        image = Image.new("1", (SIDE, SIDE))
        ImageDraw.Draw(image).polygon(list(zip(x + radii * np.sin(angles), y - radii * np.cos(angles), strict=True)), 1)
        return image


def _things(random: np.random.Generator) -> list[Thing]:
    """Two things of different shapes and colours, each in its own half of the frame."""
    upright = random.random() < 0.5
    colours, shapes = (random.choice(list(names), 2, replace=False) for names in (COLOURS, SHAPES))
    things = []
    for half, (colour, shape) in enumerate(zip(colours, shapes, strict=True)):
        radius = random.uniform(0.19, 0.23) * SIDE
        across, along = (half + 0.5) * SIDE / 2, random.uniform(radius, SIDE - radius, 2)
        start, end = ((across, place) if upright else (place, across) for place in along)
        things.append(Thing(str(colour), str(shape), radius, start, end))
    return things


def render_clips(folder: Path, count: int, *, seed: int = 0) -> None:
    """Write ``videos/``, ``captions.csv`` with a 70/15/15 split, and ``truth/ID.npz`` for checking a localizer.

    A truth file has ``shapes`` and ``colours`` (2,), ``masks`` (2, frames, H, W) and ``boxes`` (2, frames, 4).
    """
    for part in ("videos", "truth"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    rows = [("id", "caption", "split")]
    seconds = np.arange(FRAMES * SAMPLE_RATE // FPS) / SAMPLE_RATE
    for number in range(count):
        random, name = np.random.default_rng([seed, number]), f"clip{number:03d}"
        things, ground = _things(random), (int(random.integers(20, 90)),) * 3
        masks = [[thing.mask(frame) for frame in range(FRAMES)] for thing in things]
        pictures = [Image.new("RGB", (SIDE, SIDE), ground) for _ in range(FRAMES)]
        for thing, own in zip(things, masks, strict=True):
            for picture, mask in zip(pictures, own, strict=True):
                picture.paste(COLOURS[thing.colour], mask=mask)
        sound = 0.2 * np.sin(2 * np.pi * np.outer([SHAPES[thing.shape] for thing in things], seconds)).sum(axis=0)
        write_clip(folder / "videos" / f"{name}.mp4", np.array(pictures), FPS, sound.astype(np.float32), SAMPLE_RATE)
        np.savez_compressed(
            folder / "truth" / f"{name}.npz",
            shapes=[thing.shape for thing in things],
            colours=[thing.colour for thing in things],
            masks=np.array(masks),
            boxes=np.array([[mask.getbbox() for mask in own] for own in masks]) / SIDE,
        )
        split = "train" if number % 20 < 14 else "val" if number % 20 < 17 else "test"
        phrases = [f"a {thing.colour} {thing.shape}" for thing in things]
        for sentence, (first, second) in itertools.product(_SENTENCES, itertools.permutations(phrases)):
            rows.append((name, sentence.format(first=first, second=second), split))
    with (folder / "captions.csv").open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream).writerows(rows)


def write_true_graphs(folder: Path, times: Mapping[str, Sequence[float]]) -> Path:
    """Write each clip's true boxes at its ``times``, in the format of the CMG paper's detector."""
    files: list[str] = []
    entries = {}
    for item_id, moments in times.items():
        with np.load(folder / "truth" / f"{item_id}.npz") as truth:
            labels, boxes = [list(SHAPES).index(shape) for shape in truth["shapes"]], truth["boxes"]
        for number, seconds in enumerate(moments, start=1):
            shown = boxes[:, round(seconds * FPS)]
            triplets = geometric_triplets(shown)
            entries[len(files)] = {
                "bbox": (shown * _DETECTOR_SIDE).tolist(),
                "bbox_labels": labels,
                "bbox_scores": [1] * len(labels),
                "rel_pairs": triplets[:, ::2].tolist(),
                "rel_labels": triplets[:, 1].tolist(),
                "rel_scores": [1] * len(triplets),
            }
            files.append(Keyframe(item_id, number, len(moments), seconds, SIDE, SIDE).file_name)
    index = {"idx_to_files": files, "ind_to_classes": list(SHAPES), "ind_to_predicates": list(PREDICATES)}
    (folder / "truth" / INDEX).write_text(json.dumps(index))
    (folder / "truth" / PREDICTIONS).write_text(json.dumps(entries))
    return folder / "truth" / PREDICTIONS
