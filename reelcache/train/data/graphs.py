"""Loads a video's concepts, and builds its frame graphs and video graph, once, from its stored scene graphs."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from reelcache.cache_schema.examples import Example
from reelcache.cache_schema.feature import Feature
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import GraphSettings
from reelcache.train.data.padding import Arrays, padded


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
    rows = np.arange(len(box_frames)) if settings.lone_objects else np.unique(triplets[:, ::2])
    ends = np.searchsorted(rows, triplets[:, ::2])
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


def load_concepts(feature: Feature, examples: list[Example], entry: ModelInput, settings: Any) -> dict[str, np.ndarray]:
    def convert(item: Arrays) -> Arrays:
        ones = np.ones(len(item["classes"]))
        return {"regions": item["values"], "classes": item["classes"], "scores": item.get("scores", ones), "mask": ones}

    empty = {"regions": np.empty((0, entry.width), np.float16), "classes": np.empty(0, int), "mask": np.empty(0, bool)}
    fields = [field for field in ("values", "classes", "scores") if field in feature.fields]
    return padded(feature, examples, fields, convert, empty | {"scores": np.empty(0, np.float32)})


def load_graphs(feature: Feature, examples: list[Example], entry: ModelInput, settings: Any) -> dict[str, np.ndarray]:
    objects = len(feature.provenance.labels["objects"])
    empty = {key: np.empty(0, int) for key in ("labels", "node_frames")}
    empty |= {key: np.empty((0, 2), int) for key in ("edges", "links")}
    empty |= {key: np.empty(0, bool) for key in ("node_mask", "edge_mask", "link_mask", "frame_mask")}
    return padded(feature, examples, None, lambda item: graph_structure(item, objects, settings), empty)
