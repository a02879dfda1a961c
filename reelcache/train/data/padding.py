"""Stacks the examples of a feature, whose lengths differ, into arrays of one shape."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from reelcache.cache_schema.examples import read_examples
from reelcache.cache_schema.feature import Feature

Arrays = Mapping[str, np.ndarray]


def padded(
    feature: Feature, ids: list[str], fields: Sequence[str] | None, convert: Callable[[Arrays], Arrays], empty: Arrays
) -> dict[str, np.ndarray]:
    """Stack each example's converted fields, padded with zeros. ``empty`` shows their form, as none may have any."""
    items = {example: convert(arrays) for example, arrays in read_examples(feature, ids, fields)}
    stacked = {}
    for key, form in empty.items():
        longest = max([1, *(len(item[key]) for item in items.values())])
        stacked[key] = np.zeros((len(ids), longest, *form.shape[1:]), form.dtype)
        for row, item_id in enumerate(ids):
            if item_id in items:
                stacked[key][row, : len(items[item_id][key])] = items[item_id][key]
    return stacked
