"""Decides each item's split."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import NamedTuple


class Footage(NamedTuple):
    """The content that an item was made from, by its hash, and the part of it. Copies and cuts share ``content``."""

    content: str = ""
    start_seconds: float | None = None
    end_seconds: float | None = None

    @property
    def is_cut(self) -> bool:
        return self.start_seconds is not None or self.end_seconds is not None

    def shares_time_with(self, other: "Footage") -> bool:
        ends = [one.end_seconds for one in (self, other) if one.end_seconds is not None]
        return max(self.start_seconds or 0, other.start_seconds or 0) < min(ends, default=float("inf"))


def seeded_split(
    ids: Collection[str],
    held_out: Sequence[str] = ("test", "val"),
    footage: Mapping[str, Footage] | None = None,
    earlier: Mapping[str, str] | None = None,
) -> dict[str, str]:
    """About a tenth of the videos for each ``held_out`` split and the rest for training.

    A video is all the items of one content. Its split follows from a hash, and an item keeps one that was drawn for it
    ``earlier``, so adding items moves none. Only where that leaves a split empty is a video moved into it.
    """
    footage = footage or {}
    alone = {item: _split_of(item, held_out) for item in ids if item not in footage}
    if len(set(alone.values())) > len(held_out):  # No split is empty, so each video is placed by itself.
        for video in _videos([item for item in ids if item in footage], footage):
            alone |= {item: name for name, items in _place(video, held_out, earlier or {}).items() for item in items}
        return alone
    videos = _videos(ids, footage)
    if len(videos) <= len(held_out):
        names = ("train", *reversed(held_out))
        return {item: name for video, name in zip(videos, names, strict=False) for item in video.items}
    members: dict[str, list[list[str]]] = {name: [] for name in ("train", *held_out)}
    for video in sorted(videos, key=lambda video: _draw(video.keys[0])):
        for name, items in _place(video, held_out, earlier or {}).items():
            members[name].append(items)
    for parts in members.values():
        largest = max(members.values(), key=len)
        if not parts and len(largest) > 1:
            parts.append(largest.pop(0))
    return {item: name for name, parts in members.items() for items in parts for item in items}


def is_seeded(splits: Mapping[str, str], footage: Mapping[str, Footage]) -> bool:
    """Whether these splits were drawn rather than chosen, be it before or after the items' files were known."""
    return splits == seeded_split(splits) or splits == seeded_split(splits, footage=footage, earlier=splits)


class SplitDraw:
    """The seeded split of one store, in which near copies stay together.

    Of each group of copies only one video is drawn, and the others are its ``followers``. These are remembered, since
    what counts as a near copy can change as a store grows. ``groups_among`` links the copies and cuts among some ids.
    """

    def __init__(
        self,
        footage: Mapping[str, Footage],
        followers: Iterable[str],
        groups_among: Callable[[Collection[str]], list[list[str]]],
    ) -> None:
        self.footage, self.followers, self.groups_among = footage, set(followers), groups_among

    def made(self, splits: Mapping[str, str]) -> bool:
        """Whether these splits were drawn rather than chosen."""
        drawn = {item: splits[item] for item in splits.keys() - self.followers} if self.followers else splits
        return is_seeded(drawn, self.footage)

    def __call__(
        self, ids: Collection[str], held_out: Sequence[str] = ("test", "val"), earlier: Mapping[str, str] | None = None
    ) -> dict[str, str]:
        """As ``seeded_split``. A new item follows a copy that has its split already, if there is one."""
        earlier, leaders = earlier or {}, {}
        kept = {item: earlier[item] for item in self.followers if item in earlier and item in ids}
        for group in self.groups_among(ids) if any(item not in earlier for item in ids) else ():
            leader = min(group, key=lambda item: (item not in earlier, item in kept, item))
            for item in group:
                if item not in earlier and (leader in kept or self._file(item) != self._file(leader)):
                    leaders[item] = leader
        self.followers = kept.keys() | leaders.keys()
        others = [item for item in ids if item not in self.followers] if self.followers else ids
        splits = seeded_split(others, held_out, self.footage, earlier) | kept
        return splits | {item: splits[leader] for item, leader in leaders.items()}

    def _file(self, item: str) -> str:
        return self.footage[item].content if item in self.footage else item


def assign_splits(
    stored: Mapping[str, str],
    from_files: Mapping[str, str],
    listed: Mapping[str, str],
    usable: Collection[str],
    draw: SplitDraw,
) -> tuple[dict[str, str], int]:
    """Each item's split, and how many of them were drawn by seed from the ``usable`` items.

    Lists win over files, and files over what is stored. A listed split holds the listed items and no others. A copy or
    a cut of a video that they hold out is drawn into no split.
    """
    if (listed or not from_files) and draw.made(stored):
        if not listed:
            unchanged = stored.keys() == set(usable)
            return dict(stored) if unchanged else draw(usable, earlier=stored), len(usable)
        stored = {}
    draw.followers = {
        item for item in draw.followers if item in stored and item not in from_files and item not in listed
    }
    claimed = {**stored, **from_files}
    named = set(listed.values())
    splits = {item: name for item, name in claimed.items() if name not in named} | dict(listed)
    present = set(splits.values())
    if "train" in present:
        return splits, 0
    taken = {draw.footage[item].content for item in splits if item in draw.footage}
    groups = draw.groups_among({*usable, *splits})
    copies = {item for group in groups if not splits.keys().isdisjoint(group) for item in group}
    free = [
        item
        for item in usable
        if not (item in claimed or item in listed or item in copies)
        and draw.footage.get(item, Footage()).content not in taken
    ]
    return splits | draw(free, [name for name in ("test", "val") if name not in present]), len(free)


class _Video(NamedTuple):
    """Any of ``keys`` may have drawn its split, and the first does so now."""

    items: list[str]
    keys: list[str]


def _videos(ids: Collection[str], footage: Mapping[str, Footage]) -> list[_Video]:
    """A whole file is drawn by its id, which is known before the file is. Cuts are drawn by their file's content."""
    grouped = defaultdict(list)
    for item in sorted(ids):
        grouped[(footage[item].content, "") if item in footage else ("", item)].append(item)
    videos = []
    for (content, _), items in grouped.items():
        whole = [item for item in items if not footage.get(item, Footage()).is_cut]
        videos.append(_Video(items, whole if whole == items else [content, *whole]))
    return videos


def _place(video: _Video, held_out: Sequence[str], earlier: Mapping[str, str]) -> dict[str, list[str]]:
    """The video's items by split. They are apart only if they were drawn one by one before."""
    possible = [_split_of(key, held_out) for key in video.keys]
    shared = next((earlier[item] for item in video.items if earlier.get(item) in possible), possible[0])
    placed = defaultdict(list)
    for item in video.items:
        stays = item in earlier and earlier[item] == _split_of(item, held_out)
        placed[earlier[item] if stays else shared].append(item)
    return placed


def _draw(key: str) -> int:
    return int.from_bytes(hashlib.sha256(f"reelcache split {key}".encode()).digest()[:8])


def _split_of(key: str, held_out: Sequence[str]) -> str:
    tenth = _draw(key) * 10 >> 64
    return held_out[tenth] if tenth < len(held_out) else "train"
