"""Decides which sketches are of one video.

Networks differ in how far apart they put things, so no distance is compared with a fixed number. It is compared with
the distance to other videos, and with how much the two videos change over time.
"""

import numpy as np

from reelcache.cache_schema.copies.neighbours import nearest_neighbours

_NEIGHBOURS = 8
_PAIRS_AT_ONCE = 8192
# The most that two copies are apart, as a share of the distance from either to the last of its neighbours:
_IF_CHANGING_ALIKE, _IF_STILL, _IN_ANY_CASE = 0.5, 0.35, 0.2
_ROUNDING = 1e-4  # Many items that show one still picture, such as a cover, tell nothing of each other.
_ALIKE_CORRELATION = 0.3
_SHARE_OF_CHANGE = 0.35  # Two clips of one fixed camera are at 1 or more.


def copy_pairs(sketches: np.ndarray) -> list[tuple[int, int]]:
    """Pairs of rows of ``sketches`` (N, parts, width) that join each group of copies."""
    if len(sketches) < 2:
        return []
    count = min(_NEIGHBOURS, len(sketches) - 1)
    rows, distances = nearest_neighbours(sketches.reshape(len(sketches), -1), count)
    reach = distances[:, -1]
    changes = np.concatenate([np.square(_changes(block)).sum(axis=(1, 2)) for block in _blocks(sketches)])
    one, other, apart = np.repeat(np.arange(len(rows)), count), rows.ravel(), distances.ravel() + _ROUNDING
    others, change = np.minimum(reach[one], reach[other]), changes[one] + changes[other]
    limits = np.where(apart > 2 * change, _IF_STILL, _IN_ANY_CASE)
    is_copy = (apart < limits * others) | (apart < _SHARE_OF_CHANGE * change)
    for some in _blocks(np.flatnonzero(~is_copy & (apart <= _IF_CHANGING_ALIKE * others))):
        together = (_changes(sketches[one[some]]) * _changes(sketches[other[some]])).sum(axis=(1, 2))
        is_copy[some] = together > _ALIKE_CORRELATION * np.sqrt(changes[one[some]] * changes[other[some]]) + _ROUNDING
    return list(zip(one[is_copy].tolist(), other[is_copy].tolist(), strict=True))


def _changes(sketches: np.ndarray) -> np.ndarray:
    """How each part differs from its item's mean."""
    parts = sketches.astype(np.float32)
    return parts - parts.mean(axis=1, keepdims=True)


def _blocks(array: np.ndarray) -> list[np.ndarray]:
    return np.array_split(array, 1 + len(array) // _PAIRS_AT_ONCE)
