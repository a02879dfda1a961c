"""Tells from the index files alone which items need no closer look, as nearly all do when a job is resumed."""

from collections.abc import Sequence

import numpy as np

from reelcache.cache_schema.container.keys import keys_of
from reelcache.cache_schema.container.tables import STAMPS, source_stamp
from reelcache.cache_schema.records import FAILED
from reelcache.cache_schema.store import Store
from reelcache.extract.corrections import REVISION
from reelcache.extract.planning.identify import folder_digest, size_and_time
from reelcache.extract.planning.sources import Item


def are_settled(store: Store, items: Sequence[Item], names: Sequence[str]) -> np.ndarray:
    """For each item, whether today's code made all of the features from its file, as and where that now is."""
    if not names or not all(name in store for name in names):
        return np.zeros(len(items), bool)
    keys, settled = keys_of(item.id for item in items), np.ones(len(items), bool)
    stamps = np.zeros(len(items), np.uint64)
    for number, latest in enumerate(map(store.contents.latest, names)):
        positions = latest.index.find(keys)
        settled &= (positions >= 0) & (latest.statuses(positions) != FAILED)
        if number == 0:
            stamps[settled] = np.fromiter((_stamp(items[at]) for at in np.flatnonzero(settled).tolist()), np.uint64)
        settled[settled] = latest.take(STAMPS, positions[settled]) == stamps[settled]
    return settled


def _stamp(item: Item) -> int:
    """That of the source which reading the item would store, or 0 if its file cannot be found."""
    clip = item.clip
    try:
        size, mtime_ns = size_and_time(clip.path)
    except OSError:
        return 0
    folder = folder_digest(clip.path.rpartition("/")[0] or "/")
    return source_stamp(size, mtime_ns, clip.start_seconds, clip.end_seconds, clip.frame_rate, folder, REVISION)
