"""The one layout of scene graphs, whatever detected them. ``docs/scene-graphs.md`` lists the fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import networkx as nx


@dataclass(frozen=True, kw_only=True)
class FrameGraph:
    """One frame: n boxes with labels and scores, and m scored triplets (subject row, predicate, object row)."""

    boxes: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    triplets: np.ndarray
    triplet_scores: np.ndarray


def join_frames(times: np.ndarray, graphs: Sequence[FrameGraph]) -> dict[str, np.ndarray]:
    """Make a stored item from the graph at each of ``times``, clamping boxes to the frame and ranking triplets."""
    counts = [len(graph.boxes) for graph in graphs]
    shifts = np.outer(np.cumsum([0, *counts[:-1]]), (1, 0, 1))
    triplets = np.concatenate([g.triplets + shift for g, shift in zip(graphs, shifts, strict=True)])
    triplet_scores = np.concatenate([graph.triplet_scores for graph in graphs]).astype(np.float32)
    box_frames = np.repeat(np.arange(len(times), dtype=np.int32), counts)
    order = np.lexsort((-triplet_scores, box_frames[triplets[:, 0]]))
    return {
        "times": np.asarray(times, np.float64),
        "boxes": np.concatenate([graph.boxes for graph in graphs]).clip(0, 1).astype(np.float32),
        "labels": np.concatenate([graph.labels for graph in graphs]).astype(np.int32),
        "scores": np.concatenate([graph.scores for graph in graphs]).astype(np.float32),
        "box_frames": box_frames,
        "triplets": triplets[order].astype(np.int32),
        "triplet_scores": triplet_scores[order],
    }


def to_networkx(
    item: Mapping[str, np.ndarray], labels: Mapping[str, Sequence[str]], frame: int | None = None
) -> "nx.MultiDiGraph":
    """Convert a stored item, or the one frame at that position in its ``times``, given ``feature.provenance.labels``.

    A node is a row of ``boxes``, with ``label``, ``score``, ``box``, ``frame`` and ``time``.
    An edge runs from subject to object, with ``label`` and ``score``.
    """
    import networkx as nx

    count = len(item["times"])
    if frame is not None and not 0 <= frame < count:
        raise IndexError(f"frame={frame} is outside this item's {count} frames, which count from 0.")
    graph = nx.MultiDiGraph()
    for row, box_frame in enumerate(item["box_frames"].tolist()):
        if frame in (None, box_frame):
            graph.add_node(
                row,
                label=labels["objects"][item["labels"][row]],
                score=float(item["scores"][row]),
                box=tuple(item["boxes"][row].tolist()),
                frame=box_frame,
                time=float(item["times"][box_frame]),
            )
    for (subject, predicate, object_), score in zip(item["triplets"].tolist(), item["triplet_scores"], strict=True):
        if subject in graph:
            graph.add_edge(subject, object_, label=labels["predicates"][predicate], score=float(score))
    return graph
