"""Items, and the catalogue that gives each its id. It holds a million of them without building one."""

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, chain, takewhile
from operator import eq, itemgetter
from typing import Any

import numpy as np

from reelcache.cache_schema.records import Source
from reelcache.captions.ids import twins_among, without_extension
from reelcache.errors import ReelcacheError
from reelcache.extract.media.events import Clip
from reelcache.sources.archives import Archive
from reelcache.sources.files import printable
from reelcache.sources.members import Member


@dataclass(frozen=True)
class Item:
    """A clip and its id. ``label`` is a relative path to it, which is safe to print and to store.

    ``extension`` is what was dropped from the file's name to make the id, if that is how it was made.
    ``source`` is set once the clip is a fetched copy, which says nothing of where it came from.
    """

    id: str
    clip: Clip
    label: str
    extension: str = field(default="", compare=False)
    source: Source | None = None

    def with_extension_kept(self) -> "Item":
        return replace(self, id=self.id + self.extension, extension="")


@dataclass(frozen=True)
class Shipment:
    """An archive whose media are all items. ``prefix`` is the subfolder that it lies in, and would be unpacked in."""

    archive: Archive
    prefix: str = ""

    def item(self, name: str) -> Item:
        label = self.prefix + name
        item_id = without_extension(label)
        return Item(item_id, Clip.of(Member(self.archive, name)), label, label[len(item_id) :])


@dataclass
class Candidates:
    """What one folder or list holds. Its plain files are only ids and extensions, until ``build`` is asked for one."""

    ids: list[str] = field(default_factory=list)
    extensions: list[str] = field(default_factory=list)
    build: Callable[[int], Item] = lambda index: [][index]
    built: list[Item] = field(default_factory=list)
    shipments: list[Shipment] = field(default_factory=list)

    def __bool__(self) -> bool:
        return bool(self.ids or self.built or self.shipments)


class Catalogue(Sequence[Item]):
    """The items in the order of their ids, which ``ids`` lists in no order.

    What lies in the ``shipments`` is not among them. Files that differ only in extension keep it in their ids. Any
    other two with one id are refused.
    """

    def __init__(self, parts: Sequence[Candidates]) -> None:
        self._built = [item for part in parts for item in part.built]
        self._builders = [*(part.build for part in parts), self._built.__getitem__]
        self._starts = [0, *accumulate(len(part.ids) for part in parts)]
        ids = [*chain(*(part.ids for part in parts)), *(item.id for item in self._built)]
        extensions = [*chain(*(part.extensions for part in parts)), *(item.extension for item in self._built)]
        self._twins = _twins(ids, extensions)
        for position in self._twins:
            ids[position] += extensions[position]
        self.ids = self._id_at = ids
        self._positions, repeats = _in_order(ids)
        if repeats:
            self._drop(repeats)
        shipments = {(one.archive.shown, one.prefix): one for part in parts for one in part.shipments}
        self.shipments = [shipments[key] for key in sorted(shipments)]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self._item(position) for position in self._positions[index].tolist()]
        return self._item(int(self._positions[index]))

    def find(self, item_id: str) -> Item | None:
        index = bisect_left(self._positions, item_id, key=self._id_at.__getitem__)
        return self[index] if index < len(self) and self._id_at[self._positions[index]] == item_id else None

    def shard(self, index: int, shards: int) -> tuple[list[Item], list[Shipment]]:
        """Every Nth file, and every Nth archive with all that is in it, so that no two jobs read one."""
        in_archives = {
            position: item.clip.origin.archive.shown
            for position, item in enumerate(self._built, self._starts[-1])
            if isinstance(item.clip.origin, Member)
        }
        places = {*in_archives.values(), *(one.archive.shown for one in self.shipments)}
        # Where a table without media lies beside each tar, every second job would get only tables.
        own = set(sorted(places, key=lambda place: (place.endswith(".parquet"), place))[index::shards])
        loose = self._positions[~np.isin(self._positions, list(in_archives))][index::shards]
        members = self._positions[np.isin(self._positions, [at for at, place in in_archives.items() if place in own])]
        items = [self._item(position) for position in chain(loose.tolist(), members.tolist())]
        return items, [one for one in self.shipments if one.archive.shown in own]

    def _item(self, position: int) -> Item:
        part = bisect_right(self._starts, position) - 1
        item = self._builders[part](position - self._starts[part])
        return item.with_extension_kept() if position in self._twins else item

    def _drop(self, repeats: list[int]) -> None:
        for index in repeats:
            require_one_clip(self[index - 1], self[index])
        self._positions = np.delete(self._positions, repeats)
        self.ids = list(dict.fromkeys(self.ids))


class Clips(Mapping[str, Clip]):
    """A catalogue's clips by id, each built when it is asked for."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue

    def __getitem__(self, item_id: str) -> Clip:
        if (item := self._catalogue.find(item_id)) is None:
            raise KeyError(item_id)
        return item.clip

    def __iter__(self) -> Iterator[str]:
        return iter(self._catalogue.ids)

    def __len__(self) -> int:
        return len(self._catalogue)


def require_one_clip(item: Item, other: Item | None) -> None:
    """Of two items with one id."""
    if other is not None and other.clip != item.clip:
        first, second = sorted([_describe(other.clip), _describe(item.clip)])
        raise ReelcacheError(
            f"{first} and {second} would both have the id {item.id!r}. "
            "Rename one, or give them ids in a .csv list with the columns id,path."
        )


def _in_order(ids: list[str]) -> tuple[np.ndarray, list[int]]:
    """The positions of the sorted ids, and which of those repeat the one before.

    Numbers sort many times as fast as strings, so the first eight bytes that differ go first, and mostly suffice.
    """
    order, first, last = np.arange(len(ids)), min(ids, default=""), max(ids, default="")
    shared = sum(takewhile(bool, map(eq, first, last)))
    if all(map(str.isascii, ids)):
        leading = np.fromiter(map(itemgetter(slice(shared, shared + 8)), ids), "S8").view(">u8").astype(np.uint64)
        order = leading.argsort()
        if np.diff(leading[order]).all():
            return order, []
        order = leading.argsort(kind="stable")
    order = order[np.argsort(np.array(ids, object)[order], kind="stable")]
    in_order = np.array(ids, object)[order]
    return order, (np.flatnonzero(in_order[1:] == in_order[:-1]) + 1).tolist()


def _twins(ids: list[str], extensions: list[str]) -> set[int]:
    if len(set(extensions) - {""}) < 2:
        return set()
    names = twins_among(item_id + extension for item_id, extension in zip(ids, extensions, strict=True) if extension)
    return {at for at, extension in enumerate(extensions) if extension and ids[at] + extension in names}


def _describe(clip: Clip) -> str:
    whole = clip.start_seconds is None and clip.end_seconds is None
    return printable(clip.path) + ("" if whole else f" (from {clip.start_seconds or 0:g} s)")
