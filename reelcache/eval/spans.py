"""Scores timed captions span by span. A prediction must be of one of the references' own spans."""

import re
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

from reelcache.cache_schema.examples import Example, examples_of
from reelcache.cache_schema.footage import footage_of
from reelcache.cache_schema.records import Annotation
from reelcache.captions.entries import CaptionEntry, CaptionFile
from reelcache.captions.times import Span
from reelcache.errors import ReelcacheError
from reelcache.eval.inputs import ReferenceSet, items_of

IdMap = str | PathLike[str] | None

_SPAN_ID = re.compile(r"(.+)@(\d+(?:\.\d+)?(?:e-\d+)?)-(\d+(?:\.\d+)?)")
_SLACK_SECONDS = 0.011  # Times are published with two decimals, and come back from models as float32.
_PROPOSALS = "reelcache does not score proposals"


def by_span(
    systems: Sequence[CaptionFile], references: ReferenceSet, id_map: IdMap, warnings: list[str]
) -> tuple[list[CaptionFile], ReferenceSet, IdMap]:
    """The same arguments, with an id for each span where both sides are timed. Then the id map has been applied."""
    timed = any(entry.spans for entry in references.entries.values())
    systems = [_with_spans_of_ids(system, references) if timed else system for system in systems]
    predicted = [system for system in systems if any(entry.spans for entry in system.entries.values())]
    if timed and predicted:
        notes = {
            item: Annotation(tuple(one.captions), spans=tuple(one.spans)) for item, one in references.entries.items()
        }
        entries = {}
        for example, captions in examples_of(notes, notes).items():
            whole = references.entries[example.item]
            entries[example.id] = CaptionEntry(captions, whole.split, written_by=whole.written_by)
        return (
            [_by_example(system, references, id_map) for system in systems],
            replace(references, entries=entries, aliases={}),
            None,
        )
    if timed:
        warnings.append(
            "The references are timed and the predictions are not, so each is held against all of its video's."
        )
    for system in predicted:
        if any(len(set(entry.spans)) > 1 for entry in system.entries.values()):
            raise ReelcacheError(
                f"{system.name} has captions of several spans of a video, and {references.name} has no times. "
                f"{_PROPOSALS}: give references with the same spans."
            )
        warnings.append(f"{_PROPOSALS}. The references have no times, so those of {system.name} were ignored.")
    return systems, references, id_map


def item_of_span(id: str) -> str:
    return match[1] if (match := _SPAN_ID.fullmatch(id)) else id


def videos_of(ids: Sequence[str], references: ReferenceSet) -> list[str]:
    """A name for the video of each id, which its spans share, and its copies and cuts where a store knows them."""
    items = list(map(item_of_span, ids))
    footage = {} if references.store is None else footage_of(references.store, set(items))
    return [footage[item].content if item in footage else item for item in items]


def _with_spans_of_ids(system: CaptionFile, references: ReferenceSet) -> CaptionFile:
    """``evaluate`` names a span ``VIDEO@START-END``."""
    entries: dict[str, CaptionEntry] = {}
    for name, entry in system.entries.items():
        match = None if entry.spans or name in references.entries else _SPAN_ID.fullmatch(name)
        spans = entry.spans or [(float(match[2]), float(match[3])) if match else None] * len(entry.captions)
        merged = entries.setdefault(match[1] if match else name, CaptionEntry(number=entry.number))
        merged.captions += entry.captions
        merged.spans += spans
    return replace(
        system, entries={name: one if any(one.spans) else replace(one, spans=[]) for name, one in entries.items()}
    )


def _by_example(system: CaptionFile, references: ReferenceSet, id_map: IdMap) -> CaptionFile:
    items, entries, proposals = items_of(system, references, id_map), dict[str, CaptionEntry](), []
    for name, entry in system.entries.items():
        example = item = items.get(name, name)
        own = dict.fromkeys(filter(None, references.entries[item].spans)) if name in items else {}
        for caption, span in zip(entry.captions, entry.spans or [None] * len(entry.captions), strict=True):
            if span and name in items:
                same = span if span in own else next((one for one in own if _agree(one, span)), None)
                proposals += [] if same else [f"{name!r} from {span[0]:g} s to {span[1]:g} s"]
                example = Example(item, same or span).id
            entries.setdefault(example if span else item, CaptionEntry()).captions.append(caption)
    if proposals:
        raise ReelcacheError(
            f"{len(proposals):,} spans of {system.name} are not those of {references.name}, such as {proposals[0]}. "
            f"{_PROPOSALS}, only captions of the references' own spans. ActivityNet's evaluation script scores them."
        )
    return replace(system, entries=entries)


def _agree(one: Span, other: Span) -> bool:
    return abs(one[0] - other[0]) <= _SLACK_SECONDS and abs(one[1] - other[1]) <= _SLACK_SECONDS
