"""Stacks the examples of a feature, whose lengths differ, into arrays of one shape."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from reelcache.cache_schema.examples import Example, read_examples
from reelcache.cache_schema.feature import Feature

Arrays = Mapping[str, np.ndarray]


def padded(
    feature: Feature,
    examples: list[Example],
    fields: Sequence[str] | None,
    convert: Callable[[Arrays], Arrays],
    empty: Arrays,
) -> dict[str, np.ndarray]:
    """Stack each example's converted fields, padded with zeros. ``empty`` shows their form, as none may have any."""
    items = {example: convert(arrays) for example, arrays in read_examples(feature, examples, fields)}
    stacked = {}
    for key, form in empty.items():
        longest = max([1, *(len(item[key]) for item in items.values())])
        stacked[key] = np.zeros((len(examples), longest, *form.shape[1:]), form.dtype)
        for row, example in enumerate(examples):
            if example in items:
                stacked[key][row, : len(items[example][key])] = items[example][key]
    return stacked
