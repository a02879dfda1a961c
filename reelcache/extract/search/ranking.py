"""``search_store``: ranks a store's items, or their moments, by how well they match a text or an example."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from reelcache.cache_schema.store import Store, despite_compaction, open_store
from reelcache.errors import ReelcacheError, UsageError
from reelcache.extract.search.features import best_cosines, feature_to_search, unit_rows
from reelcache.extract.search.moments import Moment, moments_of

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class Match:
    """``score`` is the cosine of the item's best row, and ``seconds`` that row's time, if it has one."""

    id: str
    score: float
    seconds: float | None


def search_store(
    store: Store | Location,
    text: str | Sequence[str] | None = None,
    *,
    like: Location | None = None,
    feature: str | None = None,
    top: int = 10,
    moments: bool = False,
    weights: Location | None = None,
) -> list[Any]:
    """The ``top`` items that match ``text``, best first. Several texts give a list of such lists.

    ``like`` is a stored item's id or a file, to search by in place of a text. With ``moments`` the results are
    stretches of time, which have a ``start`` and an ``end`` too. For a text, ``feature`` was extracted with
    ``hf:MODEL,pool=joint`` or with ``text:MODEL``. ``weights`` is that model's folder, if it came from one. The model's
    text side stays loaded for the next call.
    """
    texts = [text] if isinstance(text, str) else list(text or ())
    if (text is None) == (like is None):
        raise UsageError("Give either some words to search for, or an item or a file with --like.")
    if top < 1 or not all(one.strip() for one in texts):
        raise UsageError("Give some words to search for, and a --top of at least 1.")
    store = store if isinstance(store, Store) else open_store(store)
    chosen = feature_to_search(store, feature, by_text=like is None)
    if moments and len(chosen) and "times" not in chosen.fields:
        raise ReelcacheError(f"{chosen.name!r} has no times, so it has no moments. Leave out --moments.")
    example = None
    if like is not None:
        from reelcache.extract.search.likeness import rows_like

        rows, example = rows_like(store, chosen, os.fspath(like), weights)
        queries = unit_rows(rows).mean(axis=0, keepdims=True)
    elif texts:
        from reelcache.extract.text_side import embed_texts

        queries = embed_texts(store, chosen.name, texts, weights=weights)
    else:
        return []
    rank = partial(_rank, store, chosen.name, unit_rows(queries), top, moments=moments, without=example)
    found = despite_compaction([store], rank)
    return found[0] if text is None or isinstance(text, str) else found


def _rank(
    store: Store, name: str, queries: np.ndarray, top: int, *, moments: bool, without: str | None
) -> list[list[Any]]:
    feature = store[name]
    feature.require_undamaged()
    if not len(feature):
        return [[] for _ in queries]
    field, found = feature.require_vector_field(), []
    for query, leaders in zip(queries, _best_items(store, name, queries, top + 1), strict=True):
        results: list[Match | Moment] = []
        # The best moments lie in the best items, as each item's first moment has the item's own score.
        for item in [item for item in leaders if item != without][:top]:
            arrays = feature.read(item, [field, *({"times", "end_times"} & feature.fields.keys())])
            cosines = unit_rows(arrays[field]) @ query
            if moments:
                results += moments_of(store, feature, item, arrays, cosines, top)
            else:
                seconds = float(arrays["times"][cosines.argmax()]) if "times" in arrays else None
                results.append(Match(item, float(cosines.max()), seconds))
        found.append(sorted(results, key=lambda result: -result.score)[:top])
    return found


def _best_items(store: Store, name: str, queries: np.ndarray, top: int) -> list[list[str]]:
    """The ``top`` ids for each query, from one pass over the feature."""
    leaders: list[list[tuple[float, str]]] = [[] for _ in queries]
    for ids, some, cosines in best_cosines(store, name, queries):
        for kept, column in zip(leaders[some], cosines.T, strict=True):
            kept += [(float(column[at]), ids[at]) for at in np.argsort(-column, kind="stable")[:top]]
            kept[:] = sorted(kept, key=lambda pair: -pair[0])[:top]
    return [[item for _, item in kept] for kept in leaders]
