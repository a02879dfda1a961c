"""Averages the vectors of whole items in bulk, as handling each of a million would take longer than reading it."""

from collections.abc import Sequence

import numpy as np

from reelcache.cache_schema.container.items import batches, read_field
from reelcache.cache_schema.records import OK
from reelcache.cache_schema.store import Store


def mean_vectors(store: Store, name: str, field: str, ids: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each item's mean row (N, D) in float32, and whether it has any rows (N,). One without is zeros."""
    latest = store.contents.latest(name)
    positions = latest.find(ids)
    stored = np.flatnonzero(latest.statuses(positions) == OK)
    places = stored[positions[stored].argsort()]
    means, present = np.zeros((len(ids), *store[name].fields[field][1]), np.float32), np.zeros(len(ids), bool)
    done = 0
    for segment, rows in latest.by_segment(positions[places]):
        offsets = segment.column(name, f"{field}_offsets")
        for batch in batches(segment, name, rows, [field]):
            block, _ = read_field(segment, name, batch, field)
            starts, counts = offsets[batch] - offsets[batch[0]], offsets[np.add(batch, 1)] - offsets[batch]
            for count in np.unique(counts[counts > 0]):
                alike = np.flatnonzero(counts == count)
                means[places[done + alike]] = block[starts[alike, None] + np.arange(count)].mean(1, dtype=np.float32)
                present[places[done + alike]] = True
            done += len(batch)
    return means, present
