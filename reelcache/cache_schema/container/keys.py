"""Ids as keys of one size, so that a million of them are sorted, matched and kept as arrays rather than as objects.

A key is the XXH3-128 of the id, by which the ledger knows an item too.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from xxhash import xxh3_128_digest

from reelcache.cache_schema.container.arrays import each_to_utf8, to_utf8

KEY = np.dtype("S16")
_LOOKUPS_AT_ONCE = 1 << 18


def keys_of(ids: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(xxh3_128_digest, each_to_utf8(ids)), KEY)


def sorting_order(keys: np.ndarray) -> np.ndarray:
    """Numbers sort many times as fast as bytes, and leave only the keys that begin alike to be compared whole."""
    leading = keys.view(">u8")[::2].astype(np.uint64)
    order = leading.argsort()
    leading.sort()
    return order[keys[order].argsort(kind="stable")] if (leading[1:] == leading[:-1]).any() else order


class KeyIndex:
    """Maps the sorted ``keys`` to ``values``, which are not negative."""

    def __init__(self, keys: np.ndarray, values: np.ndarray) -> None:
        self.keys, self.values = keys, values

    @classmethod
    def of(cls, keys: np.ndarray) -> "KeyIndex":
        """Maps each key to a place that it has in ``keys``."""
        order = sorting_order(keys)
        return cls(keys[order], order)

    def get(self, id: str) -> int:
        """The value of one id, or -1."""
        key = xxh3_128_digest(to_utf8(id))
        at = int(self.keys.searchsorted(key))
        return self.values.item(at) if self.keys[at : at + 1].tobytes() == key else -1

    def find(self, keys: np.ndarray) -> np.ndarray:
        """The value of each key, or -1."""
        if len(keys) == len(self.keys) and np.array_equal(keys.view(np.uint64), self.keys.view(np.uint64)):
            return self.values.copy()  # Two groups of a store mostly have the same items.
        found = np.full(len(keys), -1)
        for start in range(0, len(keys) if len(self.keys) else 0, _LOOKUPS_AT_ONCE):
            # Searching in sorted order keeps to the processor's cache.
            order = start + sorting_order(keys[start : start + _LOOKUPS_AT_ONCE])
            wanted = keys[order]
            at = np.minimum(self.keys.searchsorted(wanted), len(self.keys) - 1)
            found[order] = np.where(self.keys[at] == wanted, self.values[at], -1)
        return found

    def has(self, keys: np.ndarray) -> np.ndarray:
        return self.find(keys) >= 0


class IdList:
    """Many ids, whose keys are computed once for all that they are matched with."""

    def __init__(self, ids: Sequence[str]) -> None:
        self.ids = ids

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex.of(keys_of(self.ids))

    def where(self, chosen: np.ndarray) -> list[str]:
        """``chosen`` has a flag for each of the index's keys."""
        return [self.ids[at] for at in np.sort(self.index.values[chosen]).tolist()]
