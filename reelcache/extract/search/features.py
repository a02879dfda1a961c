"""Chooses the feature that a search reads, and compares its rows with queries."""

from collections.abc import Iterator

import numpy as np

from reelcache.cache_schema.blocks import read_blocks
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.registry import LOOK

_ADVICE = f"Extract a feature such as {LOOK}."
_QUERIES_AT_ONCE = 256


def feature_to_search(store: Store, name: str | None, *, by_text: bool) -> Feature:
    """The feature of that ``name``, or else the one that suits best. A search by example needs no text side."""
    suitable = [name for name in store if _has_text_side(store[name].provenance)]
    if not by_text:
        suitable = [name for name in store if store[name].vector_field]
    way = "by text" if by_text else "by example"
    feature = store[name or _only_choice(store, suitable, way)]
    if feature.name not in suitable:
        raise ReelcacheError(f"{feature.name!r} cannot be searched {way}. {_ADVICE}")
    if feature.provenance.has_random_weights:
        raise ReelcacheError(f"{feature.name!r} has random weights, so a search would mean nothing. {_ADVICE}")
    return feature


def _has_text_side(provenance: Provenance) -> bool:
    """timm has no text side for its towers."""
    settings = provenance.settings
    return provenance.kind.startswith(("hf:", "text:")) and (settings.get("pool") == "joint" or "of" in settings)


def _only_choice(store: Store, names: list[str], way: str) -> str:
    """Single frames go before clips, sound and text, as they tell the moment best."""
    names = [name for name in names if (store[name].provenance.media_input or {}).get("type") == "Frames"] or names
    if not names:
        raise ReelcacheError(f"The store has no feature that can be searched {way}. {_ADVICE}")
    if len(names) > 1:
        raise UsageError(f"Say with --feature which of {', '.join(names)} to search.")
    return names[0]


def unit_rows(rows: np.ndarray) -> np.ndarray:
    rows = rows.astype(np.float32, copy=False)
    return rows / np.sqrt(np.vecdot(rows, rows)).clip(1e-12)[..., None]


def best_cosines(store: Store, name: str, queries: np.ndarray) -> Iterator[tuple[list[str], slice, np.ndarray]]:
    """Give some ids, a slice of the unit ``queries``, and the cosines (ids, queries) of each item's best row."""
    for ids, block, spans in read_blocks(store, name, store[name].require_vector_field()):
        block = block.astype(np.float32, copy=False)
        lengths = np.sqrt(np.vecdot(block, block)).clip(1e-12)[:, None]
        for start in range(0, len(queries), _QUERIES_AT_ONCE):
            some = slice(start, start + _QUERIES_AT_ONCE)
            # Every second result is for the rows between two items, and the added row lets the last item end.
            cosines = np.pad(block @ queries[some].T / lengths, ((0, 1), (0, 0)))
            yield ids, some, np.maximum.reduceat(cosines, spans.ravel())[::2]
