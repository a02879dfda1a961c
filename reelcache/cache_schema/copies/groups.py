"""``find_duplicates``: the groups of items that are one video, by their files and by their stored rows."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeVar

import numpy as np

from reelcache.cache_schema.copies.likeness import copy_pairs
from reelcache.cache_schema.copies.sketches import sketches_of
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.footage import footage_of, shared_footage
from reelcache.cache_schema.store import Store, open_store
from reelcache.captions.splits import Footage
from reelcache.errors import ReelcacheError

_LEAST_WIDTH = 64  # Fewer numbers do not tell videos apart.


Place = tuple[int, str]
"""The number of a part, and an id in it."""

T = TypeVar("T", str, Place)


class Items(NamedTuple):
    """Some of a store's items that have the feature."""

    store: Store
    feature: Feature
    ids: Sequence[str]


@dataclass(frozen=True)
class Duplicates:
    """``across_splits`` are those ``groups`` that lie in several splits, and ``splits`` has their items' splits.

    ``feature`` is the one whose rows were compared. Without one, only identical files are found.
    """

    groups: list[list[str]]
    across_splits: list[list[str]]
    splits: dict[str, str]
    feature: str | None


def find_duplicates(store: Store | str | os.PathLike[str], *, feature: str | None = None) -> Duplicates:
    """Group the items that are copies of one video, even if they were encoded again, resized or lightly cropped.

    ``feature`` defaults to the pretrained feature of frames that has most items.
    """
    store = store if isinstance(store, Store) else open_store(store)
    chosen = telling_feature(store) if feature is None else store[feature]
    if chosen is not None:
        if chosen.fields[chosen.require_vector_field()][1][0] < _LEAST_WIDTH:
            raise ReelcacheError(f"{chosen.name!r} has under {_LEAST_WIDTH} numbers a row, too few to tell copies by.")
        chosen.require_undamaged()
    first: dict[Footage, str] = {}
    from_media = {name: store[name].provenance for name in store if store[name].provenance.reader}
    footage = footage_of(store, shared_footage(store), from_media)
    identical = [(first.setdefault(part, item), item) for item, part in footage.items()]
    alike = near_copies([Items(store, chosen, chosen.ids)]) if chosen is not None else []
    groups = joined_copies([*identical, *((one, other) for (_, one), (_, other) in alike)])
    grouped, notes = set(chain.from_iterable(groups)), store.annotations() if groups else {}
    splits = {item: split for item in sorted(grouped & notes.keys()) if (split := notes[item].split)}
    across = [group for group in groups if len({splits[item] for item in group if item in splits}) > 1]
    return Duplicates(groups, across, splits, None if chosen is None else chosen.name)


def telling_feature(store: Store) -> Feature | None:
    """Of the pretrained networks that see the picture, the one with most items. Single frames go before clips."""
    candidates = []
    for feature in (store[name] for name in sorted(store)):
        made = feature.provenance
        seen = (made.media_input or {}).get("type")
        if seen not in ("Frames", "Windows") or "weights" not in made.identity or made.has_random_weights:
            continue
        if feature.vector_field and feature.fields[feature.vector_field][1][0] >= _LEAST_WIDTH:
            # Which frames are keyframes can change with the encoding.
            is_even = seen == "Frames" and not (made.media_input or {}).get("keyframes")
            candidates.append((len(feature), is_even, feature))
    return max(candidates, key=lambda candidate: candidate[:2])[2] if candidates else None


def near_copies(parts: Sequence[Items]) -> list[tuple[Place, Place]]:
    """Pairs of items that look like one video. Other parts of one file are no copies, however alike."""
    places = [(number, item) for number, part in enumerate(parts) for item in part.ids]
    if len(places) < 2:
        return []
    sketches = [sketches_of(part.feature, part.ids) for part in parts if part.ids]
    rows = copy_pairs(sketches[0] if len(sketches) == 1 else np.concatenate(sketches))
    pairs = [(places[one], places[other]) for one, other in rows]
    paired = set(chain.from_iterable(pairs))
    footage = [footage_of(part.store, [id for at, id in paired if at == number]) for number, part in enumerate(parts)]
    return [pair for pair in pairs if not _are_other_parts(*(footage[at].get(id, Footage()) for at, id in pair))]


def _are_other_parts(one: Footage, other: Footage) -> bool:
    return one.content == other.content and not one.shares_time_with(other)


def joined_copies(pairs: Iterable[tuple[T, T]]) -> list[list[T]]:
    """The sorted groups that the pairs link."""
    import networkx

    graph = networkx.Graph([(one, other) for one, other in pairs if one != other])
    return sorted(map(sorted, networkx.connected_components(graph)))
