"""What a run has learnt from, and whether other items are among that."""

import io
import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from json.encoder import encode_basestring_ascii
from typing import Any, NamedTuple

import numpy as np

from reelcache.allocator import garbage_collection_paused
from reelcache.cache_schema.feature import checksums_at
from reelcache.cache_schema.footage import footage_of
from reelcache.cache_schema.maintenance.describe import lineage_of
from reelcache.cache_schema.store import Store
from reelcache.captions.ids import some
from reelcache.captions.splits import Footage
from reelcache.seals import digest, json_pieces

_PRINTS_AT_ONCE = 1 << 18
_NO_CAPTIONS = digest([[], []])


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


def item_prints(store: Store, features: Sequence[str], ids: Sequence[str]) -> list[ItemPrint]:
    """A print for each of the items ``ids``, once: to have learnt one span of a video is to have seen it."""
    lineage = {key: made for name in features for key, made in sorted(lineage_of(store, name).items())}
    ids, prints, unknown = list(dict.fromkeys(ids)), [], Footage()
    with garbage_collection_paused():
        for start in range(0, len(ids), _PRINTS_AT_ONCE):
            part = ids[start : start + _PRINTS_AT_ONCE]
            footage, captions = footage_of(store, part, lineage), _caption_digests(store, part)
            records = (store.contents.latest(name) for name in sorted(features))
            checksums = zip(*(checksums_at(latest, latest.find(part)) for latest in records), strict=True)
            for id, values in zip(part, map(_digest_of_texts, checksums), strict=True):
                prints.append(ItemPrint(id, values, captions.get(id, _NO_CAPTIONS), *footage.get(id, unknown)))
    return prints


def _caption_digests(store: Store, ids: Sequence[str]) -> dict[str, str]:
    annotations = store.annotation_columns(ids)
    is_timed = annotations.timed_counts > 0
    untimed = np.flatnonzero(~is_timed)
    pairs = zip(annotations.column("ids")[untimed].tolist(), annotations.captions(untimed), strict=True)
    digests = {id: digest(f"[{_json_of_texts(captions)},[]]".encode()) for id, captions in pairs}
    timed = annotations.annotations(np.flatnonzero(is_timed))
    return digests | {id: digest([note.captions, note.spans]) for id, note in timed.items()}


def _digest_of_texts(texts: Sequence[str | None]) -> str:
    return digest(_json_of_texts(texts).encode())


def _json_of_texts(texts: Sequence[str | None]) -> str:
    """As ``digest`` spells them, in a third of the time."""
    return f"[{','.join(['null' if text is None else encode_basestring_ascii(text) for text in texts])}]"


def items_file(learnt: Learnt) -> bytes:
    content = io.BytesIO()
    for number, (role, items) in enumerate(learnt.items()):
        content.write(f"{',' if number else '{'}{json.dumps(role)}:".encode())
        content.writelines(json_pieces(items))
    content.write(b"}")
    return content.getvalue()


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


def overlap(
    learnt: Learnt,
    scored: Sequence[ItemPrint],
    *,
    split: str,
    whole_files: bool = False,
    lookalikes: Mapping[str, Sequence[Footage]] | None = None,
) -> Overlap:
    """The items that a run was trained on or, outside the validation split, by which its epoch was chosen.

    A cut counts if it shares time with such an item, and with ``whole_files`` if it is of the same file. ``lookalikes``
    has for a scored item what its near copies were made from.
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
        same, twins, copies = {}, {}, {}
        for item in scored:
            of_file = by_content[item.content] if item.content else []
            of_footage = (one for one in of_file if whole_files or one.footage.shares_time_with(item.footage))
            near = (lookalikes or {}).get(item.id, ())
            of_copies = (one for part in near for one in by_content[part.content] if one.footage == part)
            if not all(_only_named_alike(item, other) for other in by_id[item.id]):
                same[item.id] = item.id
            elif twin := next(of_footage, None):
                twins[item.id] = f"{item.id} = {twin.id}"
            elif twin := next(of_copies, None):
                copies[item.id] = f"{item.id} = {twin.id}"
        for found, how in ((same, ""), (twins, " under other ids"), (copies, " as near copies")):
            if found:
                seen |= found.keys()
                findings.append(
                    f"{uses[role]} {len(found):,} of these {len(scored):,} items{how} ({some(found.values())})."
                )
    return Overlap(seen, findings, complete=UNKNOWN_START not in learnt)


def _only_named_alike(one: ItemPrint, other: ItemPrint) -> bool:
    """Two data sets may number their items alike. A video that was encoded again still has its captions."""
    return one.values != other.values and one.captions != other.captions and one.content != other.content
