"""What a run has learnt from, and whether other items are among that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from reelcache.cache_schema.maintenance.describe import lineage_of
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store
from reelcache.captions.ids import some
from reelcache.seals import digest


class ItemPrint(NamedTuple):
    """An item, by digests of its values and captions, and by the content and the cut of the file that it came from."""

    id: str
    values: str
    captions: str
    content: str
    start_seconds: float | None
    end_seconds: float | None

    def shares_time_with(self, other: "ItemPrint") -> bool:
        ends = [one.end_seconds for one in (self, other) if one.end_seconds is not None]
        return max(self.start_seconds or 0, other.start_seconds or 0) < min(ends, default=float("inf"))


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
    roots = sorted(name for name, made in lineage.items() if not (made.derived_from or made.from_annotations))
    # Imported features tell only their own content, and any one of them may be alike for many items.
    witnesses = [name for name in roots if lineage[name].reader][:1] or roots
    prints = []
    for id in dict.fromkeys(ids):
        records = {name: store[name].records.get(id) for name in {*features, *witnesses}}
        sources = [record.source for name in witnesses if (record := records[name]) and record.source.hash]
        values = digest([record and record.checksum for record in map(records.get, sorted(features))])
        note = annotations.get(id, Annotation())
        cut = (sources[0].start_seconds, sources[0].end_seconds) if sources else (None, None)
        content = "+".join(source.hash for source in sources)
        prints.append(ItemPrint(id, values, digest([note.captions, note.spans]), content, *cut))
    return prints


def parse_learnt(saved: Mapping[str, Any]) -> Learnt:
    return {role: [ItemPrint(*row) for row in rows] for role, rows in saved.items()}


def with_earlier(own: Learnt, start: Learnt) -> Learnt:
    earlier = {role: {*start.get(role, ()), *start.get(f"earlier {role}", ())} - set(own[role]) for role in own}
    return own | {f"earlier {role}": sorted(items, key=repr) for role, items in earlier.items() if items}


def overlap_warnings(learnt: Learnt | None, scored: Sequence[ItemPrint], *, split: str) -> list[str]:
    """A score is too high on items that a run was trained on, or by which its epoch was chosen."""
    uses = {"train": "The run was trained on", "val": "The run's epoch was chosen by"}
    warnings = []
    if learnt is None or UNKNOWN_START in learnt:
        learnt = learnt or {}
        warnings.append(
            "The run, or the one that it began from, did not note on which items it was trained. "
            "They are not known to be this store's train split, so check that it has not seen these."
        )
    for role in ("train",) if split == "val" else uses:
        seen = [*learnt.get(role, ()), *learnt.get(f"earlier {role}", ())]
        ids, by_content = {item.id for item in seen}, defaultdict(list)
        for item in seen:
            by_content[item.content].append(item)
        by_id = [item.id for item in scored if item.id in ids]
        twins = [
            f"{item.id} = {twin.id}"
            for item in scored
            if item.content and item.id not in ids
            if (twin := next(filter(item.shares_time_with, by_content[item.content]), None))
        ]
        for found, how in ((by_id, ""), (twins, " under other ids")):
            if found:
                warnings.append(
                    f"{uses[role]} {len(found):,} of these {len(scored):,} items{how} ({some(found)}), "
                    "so this is not a held-out score."
                )
    return warnings
