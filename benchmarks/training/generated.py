"""A store of generated features with the CMG paper's shapes, under real captions. Speed does not depend on values."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

import reelcache
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.scene_graphs import FrameGraph, join_frames
from reelcache.cache_schema.store import create_store

KEYFRAMES, CLASSES, NODES, TRIPLETS = 10, 60, 80, 10
# Context features are averaged over time on loading, so one row each is enough.
CONTEXT = {"irv2": 1536, "c3d": 4096, "mfcc": 78, "category": 300}
_DISTINCT_ITEMS = 32
_NONZERO_SHARE = 0.1


def _item(random: np.random.Generator, name: str) -> dict[str, np.ndarray]:
    times = np.arange(KEYFRAMES, dtype=float)
    if name in CONTEXT:
        return {"values": random.random((1, CONTEXT[name]), np.float32)}
    if name == "graphs":
        boxes, labels = np.tile([0.1, 0.1, 0.6, 0.6], (2 * TRIPLETS, 1)), random.permutation(150)[: 2 * TRIPLETS] + 1
        triplets = np.insert(np.arange(2 * TRIPLETS).reshape(-1, 2), 1, random.integers(1, 51, TRIPLETS), axis=1)
        scores = {"scores": np.ones(2 * TRIPLETS), "triplet_scores": np.ones(TRIPLETS)}
        return join_frames(times, [FrameGraph(boxes=boxes, labels=labels, triplets=triplets, **scores)] * KEYFRAMES)
    shape = (KEYFRAMES, 2048, 8, 8) if name == "maps" else (NODES, 2048)
    values = (random.random(shape, np.float32) * (random.random(shape, np.float32) < _NONZERO_SHARE)).astype(np.float16)
    return {"values": values} | (
        {"times": times} if name == "maps" else {"classes": random.integers(CLASSES, size=NODES)}
    )


def generate_store(path: Path, captions: Sequence[str], names: Sequence[str], most: dict[str, int]) -> Path:
    """Features for the first ``most[split]`` items of each split of the caption files."""
    reelcache.annotate(path, captions)
    store, random = create_store(path), np.random.default_rng(0)
    annotations = store.annotations()
    ids = [
        key for split in most for key in [key for key in annotations if annotations[key].split == split][: most[split]]
    ]
    described = {
        "maps": ("maps", {}),
        "concepts": ("concepts", {"classes": list(map(str, range(CLASSES)))}),
        "graphs": ("scene_graph", {"objects": list(map(str, range(151))), "predicates": list(map(str, range(51)))}),
    }
    with store.writer() as writer:
        for name in names:
            type, labels = described.get(name, ("vectors", {}))
            writer.declare(name, Provenance(kind="generated", type=type, settings={}, identity={}, labels=labels))
            items = [_item(random, name) for _ in range(_DISTINCT_ITEMS)]
            for number, item_id in enumerate(ids):
                writer.add(name, item_id, items[number % len(items)], Source())
    return path
