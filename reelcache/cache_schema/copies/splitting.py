"""Tells the seeded split which of a store's items belong together."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache

from reelcache.cache_schema.copies.groups import Items, joined_copies, near_copies, telling_feature
from reelcache.cache_schema.footage import shared_footage
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store
from reelcache.captions.splits import SplitDraw, seeded_split


def split_draw(store: Store, annotations: Mapping[str, Annotation], *, near: bool = True) -> SplitDraw:
    """Near copies are looked for once, when they are first needed. Without ``near`` they are not."""
    footage, feature = shared_footage(store), telling_feature(store) if near else None
    followers = [item for item, note in annotations.items() if note.split_by]

    @cache
    def groups() -> list[list[str]]:
        if feature is None and not followers:
            return []
        first: dict[str, str] = {}
        of_one_file = [(first.setdefault(part.content, item), item) for item, part in footage.items()]
        alike = [] if feature is None else near_copies([Items(store, feature, feature.ids)])
        return joined_copies([*of_one_file, *((one, other) for (_, one), (_, other) in alike)])

    def groups_among(ids: Collection[str]) -> list[list[str]]:
        wanted = set(ids) if groups() else set()
        return [members for group in groups() if len(members := [item for item in group if item in wanted]) > 1]

    return SplitDraw(footage, followers, groups_among)


@contextmanager
def keeping_the_draw(store: Store, annotations: Mapping[str, Annotation], leaving: Collection[str]) -> Iterator[None]:
    """Surrounds a withdrawal. Where a split was drawn for an item that leaves, its file's other items follow it.

    The splits would otherwise look chosen from then on, and no new item would get one.
    """
    draw, splits = split_draw(store, annotations, near=False), {}
    if files := {draw.footage[item].content for item in leaving if item in draw.footage}:
        splits = {item: note.split for item, note in annotations.items() if note.split}
    is_drawn = bool(splits) and draw.made(splits)
    yield
    if is_drawn:
        store.refresh()
        left = {item: splits[item] for item in splits.keys() - draw.followers - set(leaving)}
        again = seeded_split(left, footage=shared_footage(store), earlier=left)
        heirs = {
            item: annotations[item]
            for item, part in draw.footage.items()
            if part.content in files and again.get(item) != left.get(item)
        }
        store.replace_annotations(heirs, {id: note.in_split(note.split, by_copy=True) for id, note in heirs.items()})
