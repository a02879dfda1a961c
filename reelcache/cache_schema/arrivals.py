"""Ties waiting captions to the items that a command adds to a store."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from reelcache.cache_schema.container.tables import ANNOTATIONS
from reelcache.cache_schema.footage import footage_of
from reelcache.cache_schema.identity import Items, tie
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store
from reelcache.captions.splits import is_seeded, seeded_split


@contextmanager
def adding_items(store: Store, arriving: Items) -> Iterator[None]:
    """Surrounds the writing of ``arriving``, which for a sharded job are the items of all its shards.

    Captions are tied first, so the result depends neither on the order in which items finish nor on a kill. Those that
    another job writes meanwhile are tied at the end.
    """
    if (ledger := store.contents.ledger).rows:
        arriving = {id: file for id, file in arriving.items() if not ledger.is_withdrawn(id)}
    seen = _annotated_segments(store)
    _tie_waiting(store, arriving)
    new = set(arriving).difference(store.item_sources())
    yield
    store.refresh()
    if _annotated_segments(store) != seen:
        _tie_waiting(store, arriving)
    if new:
        _draw_again(store, new & store.annotated_ids())


def _draw_again(store: Store, new: set[str]) -> None:
    """A seeded split that was drawn before the ``new`` items' files were known may have parted copies or cuts."""
    if not new:
        return
    footage = footage_of(store, store.item_sources())
    counts = Counter(one.content for one in footage.values())
    if not any(footage[item].is_cut or counts[footage[item].content] > 1 for item in new & footage.keys()):
        return
    with store.locked():
        before = store.annotations()
        splits = {item: note.split for item, note in before.items() if note.split}
        if is_seeded(splits, footage):
            drawn = seeded_split(splits, footage=footage, earlier={item: splits[item] for item in splits.keys() - new})
            store.replace_annotations(before, {id: replace(note, split=drawn.get(id)) for id, note in before.items()})


def _annotated_segments(store: Store) -> list[str]:
    return [segment.name for segment in store.contents.holders(ANNOTATIONS)]


def _tie_waiting(store: Store, arriving: Items) -> None:
    def before_and_after() -> tuple[dict[str, Annotation], dict[str, Annotation]]:
        annotations, stored = store.annotations(), store.item_sources()
        items = {**{id: stored[id] for id in stored if id not in arriving}, **arriving}
        return annotations, tie(annotations, items, {})

    if not _may_change(store, arriving):
        return
    before, after = before_and_after()
    if before != after:  # Only then must jobs take turns, and read again what the last one left.
        with store.locked():
            store.replace_annotations(*before_and_after())


def _may_change(store: Store, arriving: Items) -> bool:
    """Tells from the ids alone, as reading all captions would slow down every job."""
    annotated = store.annotated_ids()
    if annotated - arriving.keys() and arriving.keys() - annotated:
        return True
    timed = any(segment.groups[ANNOTATIONS].get("timed") for segment in store.contents.holders(ANNOTATIONS))
    return timed and any(source.end_seconds is not None for source in arriving.values())
