"""``retrieval_recall``: how often a search for one of a store's captions finds that caption's own item."""

import logging
import os
from collections import defaultdict
from functools import partial

import numpy as np

from reelcache.cache_schema.store import Store, despite_compaction, open_store
from reelcache.cache_schema.written_captions import model_warnings
from reelcache.errors import ReelcacheError, unknown
from reelcache.eval.inputs import canonical_split
from reelcache.extract.search.features import best_cosines, feature_to_search, unit_rows

logger = logging.getLogger(__name__)

_RANKS = (1, 5, 10)
_ROUNDING = 1e-6  # Cosines this close are a tie.


def retrieval_recall(
    store: Store | str | os.PathLike[str],
    *,
    split: str | None = None,
    feature: str | None = None,
    weights: str | os.PathLike[str] | None = None,
    device: str = "auto",
) -> dict[str, float]:
    """Text-to-video recall as ``R@1``, ``R@5`` and ``R@10``, which are fractions. Every caption is a query.

    The items of ``split``, by default all, are ranked as ``search_store`` does. A tie counts against the right one.
    """
    from reelcache.extract.text_side import embed_texts

    store = store if isinstance(store, Store) else open_store(store)
    chosen, annotations = feature_to_search(store, feature, by_text=True), store.annotations()
    chosen.require_undamaged()
    members = set(annotations) | set(chosen.ids)
    if split is not None and (split := canonical_split(split)) != "all":
        members = {item for item, note in annotations.items() if note.split == split}
        if not members:
            raise ReelcacheError(unknown("split", split, {note.split for note in annotations.values() if note.split}))
    items = members.intersection(chosen.ids)
    pairs = [(item, text) for item in sorted(items & annotations.keys()) for text in annotations[item].captions]
    if not pairs:
        raise ReelcacheError(f"No item has both captions and {chosen.name!r}. Add captions with `reelcache annotate`.")
    logger.info("Searching %s items of %s for %s captions", f"{len(items):,}", chosen.name, f"{len(pairs):,}")
    owners, texts = zip(*pairs, strict=True)
    for warning in model_warnings(store, set(owners)):
        logger.warning("%s", warning)
    queries = unit_rows(embed_texts(store, chosen.name, texts, weights=weights, device=device))
    ranks = despite_compaction([store], partial(_ranks, store, chosen.name, items, queries, owners))
    return {f"R@{rank}": float(np.mean(ranks <= rank)) for rank in _RANKS}


def _ranks(store: Store, name: str, items: set[str], queries: np.ndarray, owners: tuple[str, ...]) -> np.ndarray:
    """The place of each query's own item among the ``items``, from 1."""
    queries_of = defaultdict(list)
    for number, item in enumerate(owners):
        queries_of[item].append(number)
    field, own = store[name].require_vector_field(), np.empty(len(queries), np.float32)
    for item, arrays in store[name].read_many(queries_of, [field]):
        own[queries_of[item]] = (unit_rows(arrays[field]) @ queries[queries_of[item]].T).max(axis=0)
    ranks, owner_ids = np.ones(len(queries), np.int64), np.array(owners)
    for ids, some, cosines in best_cosines(store, name, queries):
        rivals = np.array([item in items for item in ids])[:, None] & (np.array(ids)[:, None] != owner_ids[some])
        ranks[some] += (rivals & (cosines >= own[some] - _ROUNDING)).sum(axis=0)
    return ranks
