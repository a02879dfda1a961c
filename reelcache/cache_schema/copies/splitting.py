"""Tells the seeded split which of a store's items belong together."""

from collections.abc import Collection, Mapping
from functools import cache

from reelcache.cache_schema.copies.groups import Items, joined_copies, near_copies, telling_feature
from reelcache.cache_schema.footage import shared_footage
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store
from reelcache.captions.splits import SplitDraw


def split_draw(store: Store, annotations: Mapping[str, Annotation], *, near: bool = True) -> SplitDraw:
    """Near copies are looked for once, when they are first needed. Without ``near`` they are not."""
    footage, feature = shared_footage(store), telling_feature(store) if near else None

    @cache
    def groups() -> list[list[str]]:
        if feature is None:
            return []
        first: dict[str, str] = {}
        of_one_file = [(first.setdefault(part.content, item), item) for item, part in footage.items()]
        alike = [(one, other) for (_, one), (_, other) in near_copies([Items(store, feature, feature.ids)])]
        return joined_copies([*of_one_file, *alike])

    def groups_among(ids: Collection[str]) -> list[list[str]]:
        wanted = set(ids) if groups() else set()
        return [members for group in groups() if len(members := [item for item in group if item in wanted]) > 1]

    return SplitDraw(footage, (item for item, note in annotations.items() if note.split_by), groups_among)
