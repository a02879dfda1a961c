"""Examples: an item with its captions or, where those are timed, each span of it with the rows that lie within."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from reelcache.cache_schema.annotation_columns import AnnotationColumns
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.records import Annotation, DamageError
from reelcache.captions.times import Span
from reelcache.errors import ReelcacheError

ItemArrays = dict[str, np.ndarray]

_SLACK_SECONDS = 1e-6  # A stored time is a rounded ratio, and must not fall just short of the span that begins at it.
_COARSE_SHARE = 0.1  # Real captions have a few spans that are too brief for any rate.


class Example(NamedTuple):
    """What is captioned: one span of an item, in seconds, or the whole item if ``span`` is ``None``."""

    item: str
    span: Span | None = None

    @property
    def id(self) -> str:
        """Its name in results and messages: the item's id, or for a span one such as ``talk@1.5-4``."""
        if self.span is None:
            return self.item
        start, end = (str(float(seconds)).removesuffix(".0") for seconds in self.span)
        return f"{self.item}@{start}-{end}"


def whole_items(ids: Iterable[str]) -> list[Example]:
    return [Example(item) for item in ids]


def examples_of(annotations: Mapping[str, Annotation], items: Iterable[str]) -> dict[Example, list[str]]:
    """The captions of each example of ``items``. Captions of the same span share one, and spans go by time."""
    examples: dict[Example, list[str]] = {}
    for item in items:
        note = annotations.get(item, Annotation())
        if not note.spans:
            examples[Example(item)] = list(note.captions)
            continue
        by_span = defaultdict(list)
        for span, caption in zip(note.spans, note.captions, strict=True):
            by_span[span].append(caption)
        for span in sorted(by_span, key=lambda span: span or ()):
            example = Example(item, span)
            if span and example.id in annotations:
                raise _named_like_a_span(example)
            examples[example] = by_span[span]
    return examples


def timed_examples(annotations: AnnotationColumns, rows: np.ndarray) -> dict[str, dict[Example, list[str]]]:
    """What ``examples_of`` gives for each item at ``rows`` that has timed captions."""
    if not len(rows := rows[annotations.timed_counts[rows] > 0]):
        return {}
    examples = {item: examples_of({item: note}, [item]) for item, note in annotations.annotations(rows).items()}
    spans = [example for of_item in examples.values() for example in of_item if example.span]
    if len(taken := np.flatnonzero(annotations.find(example.id for example in spans) >= 0)):
        raise _named_like_a_span(spans[taken[0]])
    return examples


def _named_like_a_span(example: Example) -> ReelcacheError:
    return ReelcacheError(f"The item {example.id!r} has the id of a span of {example.item!r}. Give it another.")


class Timeline:
    """Finds the rows of one item that a span sees: those from its start to before its end, or else the nearest."""

    def __init__(self, times: np.ndarray) -> None:
        self._order = np.argsort(times, kind="stable")
        self._times = times[self._order].astype(np.float64) + _SLACK_SECONDS

    def within(self, span: Span) -> np.ndarray:
        first, stop = self._times.searchsorted(span)
        return self._order[first:stop]

    def seen(self, span: Span) -> np.ndarray:
        if len(rows := self.within(span)) or not len(self._times):
            return rows
        after = int(self._times.searchsorted(span[0]))
        near = [at for at in (after - 1, after) if 0 <= at < len(self._times)]
        return self._order[[min(near, key=lambda at: abs(self._times[at] - sum(span) / 2))]]


class SeenRows(NamedTuple):
    """The rows that a span sees, for as long as its item's times have this checksum."""

    start: int
    stop: int
    times_checksum: int


def find_seen_rows(feature: Feature, examples: Iterable[Example]) -> dict[Example, SeenRows]:
    """For ``read_example``, where an item has so many times that they should not be searched again for each span."""
    by_item, found = defaultdict(list), {}
    for example in examples if "times" in feature.fields else ():
        if example.span:
            by_item[example.item].append(example.span)
    for item, spans in by_item.items():
        with suppress(DamageError):  # Reading the example will say so.
            if item in feature and (times := feature.long_fields(item, ["times"]).get("times")):
                timeline = Timeline(times[:])
                for span in spans:
                    if (np.diff(rows := timeline.seen(span)) == 1).all():
                        found[Example(item, span)] = SeenRows(int(rows[0]), int(rows[-1]) + 1, times.checksum)
    return found


def read_example(
    feature: Feature, example: Example, fields: Sequence[str] | None = None, seen: SeenRows | None = None
) -> ItemArrays:
    """Of a long item, only the chunks that hold the span's rows are read."""
    if example.span is None:
        return feature.read(example.item, fields)
    names = _with_times(feature, fields) or list(feature.fields)
    if "times" in names and (long := feature.long_fields(example.item, names)):
        with suppress(DamageError):  # Reading it whole tells damage from a compaction.
            short = feature.read(example.item, [name for name in names if name not in long])
            arrays: dict[str, Any] = {name: long[name] if name in long else short[name] for name in names}
            if seen and "times" in long and long["times"].checksum == seen.times_checksum:
                return _at_rows(feature, arrays, np.arange(seen.start, seen.stop))
            return _at_rows(feature, arrays, Timeline(arrays["times"][:]).seen(example.span))
    return next(_parts(feature, feature.read(example.item, names), [example]))[1]


def read_examples(
    feature: Feature, examples: Iterable[Example], fields: Sequence[str] | None = None
) -> Iterator[tuple[Example, ItemArrays]]:
    """Those of ``examples`` whose item has the feature, in the order of the store. Each item is read once."""
    by_item, timed = defaultdict(list), False
    for example in examples:
        if example.item in feature:
            by_item[example.item].append(example)
            timed |= example.span is not None
    for item, arrays in feature.read_many(by_item, _with_times(feature, fields) if timed else fields):
        yield from _parts(feature, arrays, by_item[item])


def coarseness_warnings(features: Iterable[Feature], examples: Iterable[Example]) -> list[str]:
    """Name each feature that cannot tell the spans of an item apart."""
    spans, warnings = defaultdict(list), []
    for example in examples:
        if example.span:
            spans[example.item].append(example.span)
    for feature in features:
        items = [item for item in spans if item in feature]
        if not items or feature.provenance.from_annotations:
            continue
        if "times" not in feature.fields:
            warnings.append(f"{feature.name!r} has no times, so every span sees all of its video. Import it with them.")
            continue
        lacking, total = 0, sum(len(spans[item]) for item in items)
        for item, arrays in feature.read_many(items, ["times"]):
            timeline, pooled = Timeline(arrays["times"]), len(arrays["times"]) == 1
            lacking += sum(pooled or not len(timeline.within(span)) for span in spans[item])
        if lacking >= _COARSE_SHARE * total:
            warnings.append(
                f"{feature.name!r} is too coarse for the spans: {lacking:,} of {total:,} have no row of their own, and "
                "see the nearest. It needs a row every second or so, as from fps=1, and spans within their videos."
            )
    return warnings


def _with_times(feature: Feature, fields: Sequence[str] | None) -> list[str] | None:
    placing = [name for name in ("times", "frames", "box_frames", "triplets") if name in feature.fields]
    return None if fields is None else list(dict.fromkeys([*fields, *placing]))


def _parts(feature: Feature, arrays: ItemArrays, examples: Sequence[Example]) -> Iterator[tuple[Example, ItemArrays]]:
    timeline = None
    for example in examples:
        if example.span and "times" in arrays:
            timeline = timeline or Timeline(arrays["times"])
            yield example, _at_rows(feature, arrays, timeline.seen(example.span))
        else:
            yield example, arrays


def _at_rows(feature: Feature, arrays: ItemArrays, rows: np.ndarray) -> ItemArrays:
    """Keep what belongs to those rows of ``times``. Boxes, triplets and concepts belong to the frame that they name.

    Any of ``arrays`` may be a ``LongField``.
    """
    kind, count = feature.provenance.type, len(arrays["times"])
    if kind not in ("scene_graph", "concepts"):
        if kind in ("vectors", "maps") and len(arrays.get("values", arrays["times"])) != count:
            raise ReelcacheError(f"{feature.name!r} lacks a time for each row of its values, so spans cannot read it.")
        return {key: values[rows] if len(values) == count else values[:] for key, values in arrays.items()}
    link = "box_frames" if kind == "scene_graph" else "frames"
    frames = _renumbered(rows, count)[arrays[link][:]]
    nodes = np.flatnonzero(frames >= 0)
    kept = {"times": rows, "masks": rows}
    changed = {link: frames[nodes]}
    if kind == "scene_graph":
        triplets = arrays["triplets"][:].copy()
        triplets[:, ::2] = _renumbered(nodes, len(frames))[triplets[:, ::2]]
        kept["triplets"] = kept["triplet_scores"] = np.flatnonzero(triplets[:, 0] >= 0)
        changed["triplets"] = triplets[kept["triplets"]]
    return {key: values[kept.get(key, nodes)] for key, values in arrays.items()} | changed


def _renumbered(kept: np.ndarray, count: int) -> np.ndarray:
    """The new position of each of ``count`` rows, or -1 if it is not kept."""
    positions = np.full(count, -1, np.int32)
    positions[kept] = np.arange(len(kept))
    return positions
