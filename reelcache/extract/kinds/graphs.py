"""What the sources of scene graphs share: input sizes, box arithmetic and the detectors' options."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from reelcache.cache_schema.scene_graphs import FrameGraph
from reelcache.extract.inputs import Frames
from reelcache.extract.kinds.sampled import Sampled

SIZE_RANGE = (32, 2048)
MAX_TRIPLETS = 20


def fitted_size(height: int, width: int, *, short_side: int, long_side: int, exact: bool = False) -> tuple[int, int]:
    """The (height, width) at which a detector sees a frame: ``short_side``, or less to stay near ``long_side``.

    Detectors derive the long side from the rounded short side; transformers does so from the ``exact`` one.
    """
    short, long = sorted((height, width))
    target = long_side * short / long if long / short * short_side > long_side else short_side
    rounded = max(round(target), 1)
    if rounded == short:
        return height, width
    scaled = int((target if exact else rounded) * long / short)
    return (rounded, scaled) if height <= width else (scaled, rounded)


def corners(boxes: np.ndarray) -> np.ndarray:
    """Turn (..., 4) centre x, centre y, width, height into x1, y1, x2, y2 within the frame."""
    centres, halves = boxes[..., :2], boxes[..., 2:] / 2
    return np.concatenate([centres - halves, centres + halves], axis=-1).clip(0, 1)


def overlaps(boxes: np.ndarray) -> np.ndarray:
    """The area (n, n) that each two boxes share. The diagonal holds the boxes' own areas."""
    low = np.maximum(boxes[:, None, :2], boxes[None, :, :2])
    high = np.minimum(boxes[:, None, 2:], boxes[None, :, 2:])
    return (high - low).clip(0).prod(axis=2)


def strongest(graph: FrameGraph, count: int) -> FrameGraph:
    """Keep the ``count`` best distinct triplets that join two different boxes, and only the boxes that they use."""
    order = np.argsort(-graph.triplet_scores, kind="stable")
    order = order[graph.triplets[order, 0] != graph.triplets[order, 2]]
    _, firsts = np.unique(graph.triplets[order], axis=0, return_index=True)
    kept = order[np.sort(firsts)[:count]]
    triplets = graph.triplets[kept]
    used = np.unique(triplets[:, ::2])
    triplets[:, ::2] = np.searchsorted(used, triplets[:, ::2])
    return FrameGraph(
        boxes=graph.boxes[used],
        labels=graph.labels[used],
        scores=graph.scores[used],
        triplets=triplets,
        triplet_scores=graph.triplet_scores[kept],
    )


@dataclass(frozen=True, kw_only=True)
class Detector(Sampled):
    """A network that finds scene graphs. It resizes on the device, as enlarged frames are costly to hand over."""

    type: ClassVar[str] = "scene_graph"
    shape: ClassVar[str] = "a graph per frame"
    default_sampling: ClassVar[tuple[str, float]] = ("keyframes", 10)

    size: int = 800
    threshold: float

    def __post_init__(self) -> None:
        super().__post_init__()
        if not SIZE_RANGE[0] <= self.size <= SIZE_RANGE[1]:
            raise ValueError(f"size={self.size} must be from {SIZE_RANGE[0]} to {SIZE_RANGE[1]} pixels.")
        if not 0 <= self.threshold < 1:
            raise ValueError(f"threshold={self.threshold} must be at least 0 and below 1.")

    @property
    def long_side(self) -> int:
        """The cap on a frame's long side, in the proportion that both detectors were trained with."""
        return round(self.size * 1333 / 800)

    def input(self) -> Frames:
        return self.sample()
