"""Builds the node and edge lists of a video's frame graphs and video graph, once, from its stored scene graphs."""

from collections.abc import Mapping

import numpy as np

from reelcache.models.settings import GraphSettings


def graph_structure(item: Mapping[str, np.ndarray], objects: int, settings: GraphSettings) -> dict[str, np.ndarray]:
    """Keep each frame's best triplets. Objects are shared nodes; each triplet's predicate is a node between them.

    Predicate labels follow the ``objects`` object labels. Edges are listed in both directions.
    """
    triplets, box_frames = item["triplets"].astype(np.int64), item["box_frames"]
    frames = box_frames[triplets[:, 0]]
    order = np.lexsort((-item["triplet_scores"], frames))
    triplets, frames = triplets[order], frames[order]
    kept = np.arange(len(frames)) - np.searchsorted(frames, frames) < settings.triplets
    triplets, frames = triplets[kept], frames[kept]
    rows, ends = np.unique(triplets[:, ::2], return_inverse=True)
    ends = ends.reshape(-1, 2)
    labels, node_frames = item["labels"][rows].astype(np.int64), box_frames[rows].astype(np.int64)
    follows = (node_frames[:, None] + 1 == node_frames) & (labels[:, None] == labels)
    pairs = np.argwhere(follows)
    boxes = item["boxes"][rows]
    links = pairs[intersection_over_union(boxes[pairs[:, 0]], boxes[pairs[:, 1]]) > settings.link_iou]
    if settings.predicates:
        middles = len(rows) + np.arange(len(triplets))
        edges = np.concatenate([np.stack([ends[:, 0], middles], 1), np.stack([middles, ends[:, 1]], 1)])
        labels, node_frames = np.concatenate([labels, objects + triplets[:, 1]]), np.concatenate([node_frames, frames])
    else:
        edges = np.unique(np.sort(ends, axis=1), axis=0)
    return {
        "labels": labels,
        "node_frames": node_frames,
        "node_mask": np.ones(len(labels), bool),
        "edges": np.concatenate([edges, edges[:, ::-1]]),
        "edge_mask": np.ones(2 * len(edges), bool),
        "links": np.concatenate([links, links[:, ::-1]]),
        "link_mask": np.ones(2 * len(links), bool),
        "frame_mask": np.ones(len(item["times"]), bool),
    }


def intersection_over_union(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Of corresponding boxes (n, 4)."""
    shared = (np.minimum(first[:, 2:], second[:, 2:]) - np.maximum(first[:, :2], second[:, :2])).clip(0).prod(axis=1)
    areas = sum((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (first, second))
    return shared / np.maximum(areas - shared, 1e-12)
