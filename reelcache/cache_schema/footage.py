"""Tells which items are copies or cuts of one video."""

from collections.abc import Iterable, Mapping
from itertools import compress

import numpy as np

from reelcache.cache_schema.container.tables import CONTENTS, source_rows
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store
from reelcache.captions.splits import Footage


def footage_of(store: Store, ids: Iterable[str], among: Mapping[str, Provenance] | None = None) -> dict[str, Footage]:
    """What each of the items was made from, if that is known to the store's features, or to those ``among`` them."""
    made = {name: store[name].provenance for name in store} if among is None else among
    roots = sorted(name for name in made if not (made[name].derived_from or made[name].from_annotations))
    from_media = [name for name in roots if made[name].reader]
    # An imported feature tells only its own values, which may be alike for many items, so all must agree.
    imported = [name for name in roots if name not in from_media]
    if among is None:  # One that was tried on a few items must not part them from their copies.
        most = max((len(store[name]) for name in imported), default=0)
        imported = [name for name in imported if 2 * len(store[name]) > most]
    found: dict[str, Footage] = {}
    for witnesses in (*([name] for name in from_media), imported):
        if witnesses and (ids := [item for item in ids if item not in found]):
            told = _told_by(store, witnesses[0], ids)
            for name in witnesses[1:]:
                for item, one in _told_by(store, name, ids).items():
                    first = told.get(item)
                    told[item] = first._replace(content=f"{first.content}+{one.content}") if first else one
            found = found | told if found else told
    return found


def shared_footage(store: Store) -> dict[str, Footage]:
    """What ``footage_of`` gives for the cuts and for whatever may have a copy. The rest is split as if unknown."""
    made = {name: store[name].provenance for name in store}
    roots = [
        store.contents.latest(name) for name in made if not (made[name].derived_from or made[name].from_annotations)
    ]
    if not roots:
        return {}
    contents = [latest.take(CONTENTS, latest.index.values).astype(np.uint64) for latest in roots]
    every = np.concatenate(contents) >> 1
    order = every.argsort()
    every, keys = every[order], np.concatenate([latest.index.keys for latest in roots])[order]
    of_several = np.unique(every[1:][(every[1:] == every[:-1]) & (keys[1:] != keys[:-1]) & (every[1:] != 0)])
    ids: set[str] = set()
    for latest, content in zip(roots, contents, strict=True):
        ids.update(latest.take("ids", latest.index.values[np.isin(content >> 1, of_several) | (content & 1 == 1)]))
    return footage_of(store, ids)


def _told_by(store: Store, name: str, ids: list[str]) -> dict[str, Footage]:
    latest = store.contents.latest(name)
    positions = latest.find(ids)
    rows = source_rows(latest.take("sources", positions[positions >= 0]))
    return {
        item: Footage(content, start, end)
        for item, (_, _, content, _, start, end, *_) in zip(compress(ids, positions >= 0), rows, strict=True)
        if content
    }
