"""Finds each vector's nearest others in a time that grows little faster than their number."""

from collections.abc import Iterator

import numpy as np

_LEAF = 1024
_TREES = 12


def nearest_neighbours(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For ``vectors`` (N, D), the rows (N, count) and squared distances of the nearest, from the nearest on.

    Up to a few thousand are all compared. More are compared only within the leaves of some random trees, in at least
    one of which two close vectors almost always meet. ``count`` must be below N.
    """
    everyone = np.arange(len(vectors))
    rows, distances = np.full((len(vectors), count), -1), np.full((len(vectors), count), np.inf, np.float32)
    random = np.random.default_rng(0)
    leaves = (leaf for _ in range(_TREES) for leaf in _leaves(vectors, everyone, random))
    for leaf in [everyone] if len(vectors) <= 4 * _LEAF else leaves:
        members = vectors[leaf].astype(np.float32)
        members -= members.mean(axis=0)  # Small distances between long vectors would be lost in rounding.
        lengths = np.vecdot(members, members)
        among = lengths[:, None] + lengths - 2 * (members @ members.T)
        np.fill_diagonal(among, np.inf)
        places = among.argpartition(count - 1, axis=1)[:, :count]
        found, gaps = leaf[places], np.take_along_axis(among, places, axis=1).clip(0)
        gaps[(found[:, :, None] == rows[leaf][:, None]).any(axis=2)] = np.inf
        found, gaps = np.hstack([rows[leaf], found]), np.hstack([distances[leaf], gaps])
        best = gaps.argsort(axis=1, kind="stable")[:, :count]
        rows[leaf], distances[leaf] = np.take_along_axis(found, best, axis=1), np.take_along_axis(gaps, best, axis=1)
    return rows, distances


def _leaves(vectors: np.ndarray, members: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    """Halve the members again and again, each time along a new random direction."""
    depth = int(np.ceil(np.log2(len(members) / _LEAF)))
    directions = random.standard_normal((vectors.shape[1], depth), np.float32)
    blocks = np.array_split(vectors, len(vectors) // _LEAF)
    heights = np.concatenate([block.astype(np.float32) @ directions for block in blocks])
    leaves = [members]
    for level in heights.T:
        leaves = [half for leaf in leaves for half in np.array_split(leaf[level[leaf].argsort()], 2)]
    return iter(leaves)
