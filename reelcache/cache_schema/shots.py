"""Reads an item's shots, for the commands that follow them."""

from reelcache.cache_schema.store import Store
from reelcache.captions.times import Span

SHOTS_TYPE = "shots"


def stored_shots(store: Store, item: str) -> list[Span]:
    """Each shot's start and end in seconds from the item's start, or nothing if the store has none of this item."""
    for name in store:
        if store[name].provenance.type == SHOTS_TYPE and item in store[name]:
            arrays = store[name].read(item, ["times", "end_times"])
            return list(zip(arrays["times"].tolist(), arrays["end_times"].tolist(), strict=True))
    return []
