"""Tiny stores of long videos, each of which shows the four animals in an order of its own, two seconds each."""

import numpy as np
from toy_store import ANIMALS, provenance, scene_graphs

from reelcache.cache_schema.records import Annotation, Source
from reelcache.cache_schema.store import create_store

SPANS = ((0.0, 2.0), (2.0, 4.0), (4.0, 6.0), (6.0, 8.0))


def make_timed_store(path, seed=0, videos=16):
    """``look`` and ``maps`` have a row a second. ``mean`` has one for the whole video, and ``bare`` has no times."""
    random, times = np.random.default_rng(seed), np.arange(8.0)
    with create_store(path).writer() as writer:
        for name, kind in {"look": "vectors", "mean": "vectors", "bare": "vectors", "maps": "maps"}.items():
            writer.declare(name, provenance(name, kind))
        writer.declare(
            "graphs", provenance("graphs", "scene_graph", objects=[*ANIMALS, "a", "b"], predicates=list("xyz"))
        )
        for number in range(videos):
            name, order, source = f"v{number}", random.permutation(4), Source(hash=str(number))
            look = (3 * np.eye(6)[order.repeat(2)] + 0.1 * random.standard_normal((8, 6))).astype("f4")
            writer.add("look", name, {"values": look, "times": times}, source)
            writer.add("mean", name, {"values": look.mean(axis=0, keepdims=True), "times": times[:1]}, source)
            writer.add("bare", name, {"values": look}, source)
            writer.add("maps", name, {"values": np.tile(look[..., None, None], (2, 2)), "times": times}, source)
            writer.add("graphs", name, scene_graphs(random, 8, 0), source)
            captions = tuple(f"a {ANIMALS[label]} is moving" for label in order)
            split = {0: "val", 1: "test"}.get(number % 8, "train")
            writer.annotate(name, Annotation(captions, split, spans=SPANS))
    return path
