"""``search_store``: ranks a store's items by how well their best moment matches a text."""

import os
from dataclasses import dataclass
from functools import partial

import numpy as np

from reelcache.cache_schema.blocks import read_blocks
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store, despite_compaction, open_store
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.text_side import embed_texts

_ADVICE = "Extract a feature such as look=hf:google/siglip2-base-patch16-224,pool=joint,fps=1."


@dataclass(frozen=True)
class Match:
    """``score`` is the cosine of the item's best row, and ``seconds`` that row's time, if it has one."""

    id: str
    score: float
    seconds: float | None


def search_store(
    store: Store | str | os.PathLike[str],
    text: str,
    *,
    feature: str | None = None,
    top: int = 10,
    weights: str | os.PathLike[str] | None = None,
) -> list[Match]:
    """The ``top`` items that match ``text``, best first.

    ``feature`` was extracted with ``hf:MODEL,pool=joint`` or with ``text:MODEL``. ``weights`` is that model's folder,
    if it came from one. The model's text side stays loaded for the next call.
    """
    if top < 1 or not text.strip():
        raise UsageError("Give some words to search for, and a --top of at least 1.")
    store = store if isinstance(store, Store) else open_store(store)
    chosen = store[_only_searchable(store) if feature is None else feature]
    provenance = chosen.provenance
    if not _is_searchable(provenance):
        raise ReelcacheError(f"{chosen.name!r} cannot be searched by text. {_ADVICE}")
    if provenance.has_random_weights:
        raise ReelcacheError(f"{chosen.name!r} has random weights, so a search would mean nothing. {_ADVICE}")
    query = embed_texts(store, chosen.name, [text], weights=weights)[0]
    return despite_compaction([store], partial(_rank, store, chosen.name, query, top))


def _is_searchable(provenance: Provenance) -> bool:
    """timm has no text side for its towers."""
    settings = provenance.settings
    return provenance.kind.startswith(("hf:", "text:")) and (settings.get("pool") == "joint" or "of" in settings)


def _only_searchable(store: Store) -> str:
    """Single frames go before clips, sound and text, as they tell the moment best."""
    names = [name for name in store if _is_searchable(store[name].provenance)]
    names = [name for name in names if (store[name].provenance.media_input or {}).get("type") == "Frames"] or names
    if not names:
        raise ReelcacheError(f"The store has no feature that can be searched by text. {_ADVICE}")
    if len(names) > 1:
        raise UsageError(f"Say with --feature which of {', '.join(names)} to search.")
    return names[0]


def _rank(store: Store, name: str, query: np.ndarray, top: int) -> list[Match]:
    feature = store[name]
    feature.require_undamaged()
    if not len(feature):
        return []
    field, query = "pooled" if "pooled" in feature.fields else "values", query / np.linalg.norm(query)
    ids: list[str] = []
    scores = []
    for some_ids, block, spans in read_blocks(store, name, field):
        # Every second result is for the rows between two items, and the added row lets the last item end.
        scores.append(np.maximum.reduceat(np.append(_cosines(block, query), 0), spans.ravel())[::2])
        ids += some_ids
    matches = []
    for at in np.argsort(-np.concatenate(scores), kind="stable")[:top]:
        item = feature.read(ids[at], [field, "times"] if "times" in feature.fields else [field])
        cosines = _cosines(item[field], query)
        seconds = float(item["times"][cosines.argmax()]) if "times" in item else None
        matches.append(Match(ids[at], float(cosines.max()), seconds))
    return matches


def _cosines(rows: np.ndarray, unit_query: np.ndarray) -> np.ndarray:
    return rows @ unit_query / np.sqrt(np.vecdot(rows, rows)).clip(1e-12)
