"""What a run has learnt from, and whether other items are among that."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reelcache.cache_schema.footage import footage_of
from reelcache.cache_schema.maintenance.describe import lineage_of
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store
from reelcache.captions.ids import some
from reelcache.captions.splits import Footage
from reelcache.seals import digest


class ItemPrint(NamedTuple):
    """An item, by digests of its values and captions, and by the content and the cut of the file that it came from."""

    id: str
    values: str
    captions: str
    content: str
    start_seconds: float | None
    end_seconds: float | None

    @property
    def footage(self) -> Footage:
        return Footage(self.content, self.start_seconds, self.end_seconds)


Learnt = dict[str, list[ItemPrint]]
"""The items of ``train`` and ``val``, and as ``earlier train`` and ``earlier val`` those of the runs it began from."""

UNKNOWN_START = "unknown start"
"""A key of ``Learnt``: it began from a run whose items are not known."""


def item_prints(
    store: Store, features: Sequence[str], ids: Sequence[str], annotations: Mapping[str, Annotation] | None = None
) -> list[ItemPrint]:
    """A print for each of the items ``ids``, once: to have learnt one span of a video is to have seen it."""
    annotations = store.annotations() if annotations is None else annotations
    lineage = {key: made for name in features for key, made in sorted(lineage_of(store, name).items())}
    footage = footage_of(store, set(ids), lineage)
    prints = []
    for id in dict.fromkeys(ids):
        records = (store[name].records.get(id) for name in sorted(features))
        values, note = digest([record and record.checksum for record in records]), annotations.get(id, Annotation())
        prints.append(ItemPrint(id, values, digest([note.captions, note.spans]), *footage.get(id, Footage())))
    return prints


def parse_learnt(saved: Mapping[str, Any]) -> Learnt:
    return {role: [ItemPrint(*row) for row in rows] for role, rows in saved.items()}


def joined(lists: Sequence[Learnt]) -> Learnt:
    """All that any of several runs has learnt from."""
    roles = dict.fromkeys(["train", "val", *(role for learnt in lists for role in learnt)])
    return {role: list(dict.fromkeys(item for learnt in lists for item in learnt.get(role, ()))) for role in roles}


def with_earlier(own: Learnt, start: Learnt) -> Learnt:
    earlier = {role: {*start.get(role, ()), *start.get(f"earlier {role}", ())} - set(own[role]) for role in own}
    learnt = own | {f"earlier {role}": sorted(items, key=json.dumps) for role, items in earlier.items() if items}
    return learnt | {UNKNOWN_START: []} if UNKNOWN_START in start else learnt


class Overlap(NamedTuple):
    """The ids of the ``seen`` items, and ``findings`` in words. There may be more if it is not ``complete``."""

    seen: set[str]
    findings: list[str]
    complete: bool


def overlap(learnt: Learnt, scored: Sequence[ItemPrint], *, split: str, whole_files: bool = False) -> Overlap:
    """The items that a run was trained on or, outside the validation split, by which its epoch was chosen.

    A cut counts if it shares time with such an item, and with ``whole_files`` if it is of the same file.
    """
    uses = {"train": "The run was trained on", "val": "The run's epoch was chosen by"}
    seen, findings = set[str](), []
    if UNKNOWN_START in learnt:
        findings.append(
            "The run, or the one that it began from, did not note on which items it was trained, "
            "and no store at hand has the splits of that time."
        )
    for role in ("train",) if split == "val" else uses:
        by_id, by_content = defaultdict(list), defaultdict(list)
        for item in (*learnt.get(role, ()), *learnt.get(f"earlier {role}", ())):
            by_id[item.id].append(item)
            by_content[item.content].append(item)
        same, twins = {}, {}
        for item in scored:
            of_file = by_content[item.content] if item.content else []
            of_footage = (one for one in of_file if whole_files or one.footage.shares_time_with(item.footage))
            if not all(_only_named_alike(item, other) for other in by_id[item.id]):
                same[item.id] = item.id
            elif twin := next(of_footage, None):
                twins[item.id] = f"{item.id} = {twin.id}"
        for found, how in ((same, ""), (twins, " under other ids")):
            if found:
                seen |= found.keys()
                findings.append(
                    f"{uses[role]} {len(found):,} of these {len(scored):,} items{how} ({some(found.values())})."
                )
    return Overlap(seen, findings, complete=UNKNOWN_START not in learnt)


def _only_named_alike(one: ItemPrint, other: ItemPrint) -> bool:
    """Two data sets may number their items alike. A video that was encoded again still has its captions."""
    return one.values != other.values and one.captions != other.captions and one.content != other.content
