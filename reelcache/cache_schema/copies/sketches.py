"""A sketch is a small summary of an item's rows, of one size for every feature and every length of video."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from reelcache.cache_schema.feature import Feature

PARTS, WIDTH = 4, 128


def sketches_of(feature: Feature, ids: Sequence[str]) -> np.ndarray:
    """(N, PARTS, WIDTH): for each quarter of an item its mean unit row, projected so that distances are kept."""
    field, places = feature.require_vector_field(), {id: place for place, id in enumerate(ids)}
    (width,) = feature.fields[field][1]
    # Every quarter has the same projection, so that they can be compared with each other.
    projection = np.random.default_rng(0).normal(0, WIDTH**-0.5, (width, WIDTH)).astype(np.float32)
    sketches = np.empty((len(ids), PARTS, WIDTH), np.float16)
    for id, item in feature.read_many(places, [field]):
        rows = item[field].astype(np.float32, copy=False)
        sketches[places[id]] = _shares(len(rows)) / np.sqrt(np.vecdot(rows, rows)).clip(1e-12) @ rows @ projection
    return sketches


@lru_cache(256)
def _shares(count: int) -> np.ndarray:
    """(PARTS, count): how much of each part each row fills."""
    parts, rows = np.linspace(0, 1, PARTS + 1)[:, None], np.linspace(0, 1, count + 1)
    overlaps = np.minimum(parts[1:], rows[1:]) - np.maximum(parts[:-1], rows[:-1])
    return (PARTS * overlaps.clip(0)).astype(np.float32)
