"""Ties waiting captions to the items that a command adds to a store."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from reelcache.cache_schema.annotation_columns import AnnotationColumns
from reelcache.cache_schema.container.keys import IdList
from reelcache.cache_schema.container.tables import ANNOTATIONS
from reelcache.cache_schema.copies.groups import telling_feature
from reelcache.cache_schema.copies.splitting import split_draw
from reelcache.cache_schema.footage import shared_footage
from reelcache.cache_schema.identity import ItemFile, Items, tie
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store, despite_compaction
from reelcache.captions.ids import id_key


@contextmanager
def adding_items(store: Store, arriving: Items, ids: IdList | None = None) -> Iterator[None]:
    """Surrounds the writing of ``arriving``, which for a sharded job are the items of all its shards.

    Captions are tied first, so the result depends neither on the order in which items finish nor on a kill. Those that
    another job writes meanwhile are tied at the end. ``ids`` are those of ``arriving``, if the caller has them.
    """
    listed = ids or IdList(list(arriving))
    seen = _annotated_segments(store)
    is_new = ~despite_compaction([store], lambda: store.are_items(listed.index.keys))
    despite_compaction([store], lambda: _tie_waiting(store, arriving, listed, is_new))
    yield
    store.refresh()
    if _annotated_segments(store) != seen:
        despite_compaction([store], lambda: _tie_waiting(store, arriving, listed, is_new))
    if is_new.any():
        despite_compaction([store], lambda: _draw_again(store, listed, is_new))


def _draw_again(store: Store, ids: IdList, is_new: np.ndarray) -> None:
    """A seeded split that was drawn before the new items' files were known may have parted copies or cuts."""
    new = set(store.stored_annotation_columns(ids.where(is_new)).column("ids").tolist())
    footage = shared_footage(store) if new else {}
    counts = Counter(one.content for one in footage.values())
    share_files = any(footage[item].is_cut or counts[footage[item].content] > 1 for item in new & footage.keys())

    def is_last() -> bool:
        """Looking for near copies reads a whole feature, so of many shards only the last to finish does it."""
        if not new or telling_feature(store) is None:
            return False
        return all(map(store.contents.ledger.is_withdrawn, ids.where(~store.are_items(ids.index.keys))))

    if not (share_files or is_last()):
        return
    with store.locked():
        before = store.annotations()
        splits = {item: note.split for item, note in before.items() if note.split}
        # The last shard may have finished during the wait, and its draw must not be undone.
        if (draw := split_draw(store, before, near=is_last())).made(splits):
            drawn = draw(splits, earlier={item: splits[item] for item in splits.keys() - new})
            after = {id: note.in_split(drawn.get(id), by_copy=id in draw.followers) for id, note in before.items()}
            store.replace_annotations(before, after)


def _annotated_segments(store: Store) -> list[str]:
    return [segment.name for segment in store.contents.holders(ANNOTATIONS)]


def _tie_waiting(store: Store, arriving: Items, ids: IdList, is_new: np.ndarray) -> None:
    def before_and_after() -> tuple[dict[str, Annotation], dict[str, Annotation]]:
        annotations, stored, ledger = store.annotations(), store.item_sources(), store.contents.ledger
        items: dict[str, ItemFile] = {id: stored[id] for id in stored if id not in arriving}
        items |= {id: file for id, file in arriving.items() if not ledger.is_withdrawn(id)}
        return annotations, tie(annotations, items, {})

    if not (_may_fit_waiting(store, ids, is_new) or _may_have_own_cuts(store, arriving)):
        return
    before, after = before_and_after()
    if before != after:  # Only then must jobs take turns, and read again what the last one left.
        with store.locked():
            store.replace_annotations(*before_and_after())


def _may_fit_waiting(store: Store, ids: IdList, is_new: np.ndarray) -> bool:
    """Tells from the ids alone, as reading all captions would slow down every job."""
    latest = store.contents.latest(ANNOTATIONS)
    keys, positions = latest.index.keys, latest.index.values
    waits = ~ids.index.has(keys)
    waits[waits] = ~store.are_items(keys[waits])
    waiting = AnnotationColumns.stored(latest, np.sort(positions[waits])).column("ids").tolist()
    if not waiting:
        return False
    notes = store.stored_annotation_columns()
    has_captions = np.append(notes.caption_counts > 0, False)[notes.index.find(ids.index.keys)]
    return not set(map(_stem, waiting)).isdisjoint(map(_stem, ids.where(is_new | ~has_captions)))


def _stem(name: str) -> str:
    """Equal for a name and each item that it may mean, whatever their folders and extensions."""
    return id_key(name).rpartition("/")[2].partition(".")[0]


def _may_have_own_cuts(store: Store, arriving: Items) -> bool:
    timed = any(segment.groups[ANNOTATIONS].get("timed") for segment in store.contents.holders(ANNOTATIONS))
    return timed and any(source.end_seconds is not None for source in arriving.values())
