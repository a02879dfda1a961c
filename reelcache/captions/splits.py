"""Decides each item's split."""

import hashlib
from collections.abc import Collection, Mapping, Sequence


def seeded_split(ids: Collection[str], held_out: Sequence[str] = ("test", "val")) -> dict[str, str]:
    """About a tenth of the ids for each ``held_out`` split and the rest for training.

    An id's split follows from its own hash, so it stays when items are added. Only where that leaves a split empty is
    an item moved into it.
    """
    if len(ids) <= len(held_out):
        return dict(zip(sorted(ids), ("train", *reversed(held_out)), strict=False))
    draws = {item: int.from_bytes(hashlib.sha256(f"reelcache split {item}".encode()).digest()[:8]) for item in ids}
    members: dict[str, list[str]] = {name: [] for name in ("train", *held_out)}
    for item in sorted(ids, key=draws.__getitem__):
        tenth = draws[item] * 10 >> 64
        members[held_out[tenth] if tenth < len(held_out) else "train"].append(item)
    for items in members.values():
        largest = max(members.values(), key=len)
        if not items and len(largest) > 1:
            items.append(largest.pop(0))
    return {item: name for name, items in members.items() for item in items}


def assign_splits(
    stored: Mapping[str, str], from_files: Mapping[str, str], listed: Mapping[str, str], usable: Collection[str]
) -> tuple[dict[str, str], int]:
    """Each item's split, and how many of them were drawn by seed from the ``usable`` items.

    Lists win over files, and files over what is stored. A listed split holds the listed items and no others.
    """
    if (listed or not from_files) and stored == seeded_split(stored):
        stored = {}
    claimed = {**stored, **from_files}
    named = set(listed.values())
    splits = {item: name for item, name in claimed.items() if name not in named} | dict(listed)
    present = set(splits.values())
    if "train" in present:
        return splits, 0
    free = [item for item in usable if item not in claimed and item not in listed]
    return splits | seeded_split(free, [name for name in ("test", "val") if name not in present]), len(free)
