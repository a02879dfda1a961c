"""Scene graphs from RelTR."""

import json
from dataclasses import dataclass
from functools import partial
from importlib import resources
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from reelcache.cache_schema.scene_graphs import FrameGraph, join_frames
from reelcache.extract.kinds.graphs import MAX_TRIPLETS, Detector, corners, fitted_size, overlaps, strongest
from reelcache.extract.weights import RANDOM, Origin, load_strictly, read_checkpoint

if TYPE_CHECKING:
    from torch import nn


def merge_boxes(boxes: np.ndarray, labels: np.ndarray, scores: np.ndarray, *, min_iou: float) -> np.ndarray:
    """Give each box the row that stands for it: the best unmerged box of its label that it overlaps, or itself."""
    shared = overlaps(boxes)
    areas = shared.diagonal()
    alike = (shared >= min_iou * (areas[:, None] + areas - shared).clip(1e-12)) & (labels[:, None] == labels)
    rows = np.full(len(boxes), -1)
    for row in np.argsort(-scores, kind="stable").tolist():
        if rows[row] < 0:
            rows[alike[row] & (rows < 0)] = row
            rows[row] = row
    return rows


@dataclass(frozen=True, kw_only=True)
class Reltr(Detector):
    """RelTR's scene graphs, with Visual Genome's 150 objects and 50 predicates.

    A triplet counts if its subject, predicate and object each score above ``threshold``. Boxes of one label
    that overlap by ``merge_iou`` become one object, and each frame keeps its ``max_triplets`` best triplets.
    """

    batch_rows: ClassVar[int] = 16

    threshold: float = 0.3
    merge_iou: float = 0.7
    max_triplets: int = MAX_TRIPLETS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.merge_iou <= 1:
            raise ValueError(f"merge_iou={self.merge_iou} must be above 0 and at most 1.")
        if self.max_triplets < 1:
            raise ValueError(f"max_triplets={self.max_triplets} must be at least 1.")

    def origin(self) -> Origin:
        return Origin(
            where="checkpoint0149.pth at https://drive.google.com/open?id=1id6oD_iwiNDD6HyCn2ORgRTIKkPD3tUD",
            licence="none stated; see github.com/yrcong/RelTR",
        )

    def labels(self) -> dict[str, list[str]]:
        names = json.loads(resources.files(__package__).joinpath("vg150.json").read_bytes())
        return {"objects": names["objects"], "predicates": names["predicates"]}

    def network(self) -> "nn.Module":
        from torch import nn

        from reelcache.extract.networks.detection import Prepare, randomise
        from reelcache.extract.networks.reltr import ReltrNetwork

        network = ReltrNetwork()
        if self.weights == RANDOM:
            randomise(network)
        else:
            checkpoint = read_checkpoint(str(self.weights))
            load_strictly(network, checkpoint.get("model", checkpoint), path=str(self.weights))
        return nn.Sequential(Prepare(partial(fitted_size, short_side=self.size, long_side=self.long_side)), network)

    def finish(self, fields: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        parts = [fields[name] for name in ("sub", "rel", "obj")]
        labels = np.stack([part.argmax(axis=2) + 1 for part in parts], axis=2)
        scores = np.stack([part.max(axis=2) for part in parts], axis=2)
        boxes = corners(np.stack([fields["sub_boxes"], fields["obj_boxes"]], axis=2))
        return join_frames(fields["times"], [self._graph(*frame) for frame in zip(labels, scores, boxes, strict=True)])

    def _graph(self, labels: np.ndarray, scores: np.ndarray, boxes: np.ndarray) -> FrameGraph:
        """Build a frame's graph from each query's three labels, three scores and two boxes."""
        sure = (scores > self.threshold).all(axis=1)
        labels, scores, boxes = labels[sure], scores[sure], boxes[sure].reshape(-1, 4)
        box_labels, box_scores = labels[:, ::2].ravel(), scores[:, ::2].ravel()
        rows = merge_boxes(boxes, box_labels, box_scores, min_iou=self.merge_iou)
        graph = FrameGraph(
            boxes=boxes,
            labels=box_labels,
            scores=box_scores,
            triplets=np.stack([rows[::2], labels[:, 1], rows[1::2]], axis=1),
            triplet_scores=scores.prod(axis=1),
        )
        return strongest(graph, self.max_triplets)
