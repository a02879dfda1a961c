"""A run as the page shows it."""

import contextlib
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from reelcache.cache_schema.examples import Example, examples_of
from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError
from reelcache.runs.folder import Run, reading
from reelcache.runs.results import Results, ResultsOrigin, StaleResults


class Score(NamedTuple):
    value: float
    low: float
    high: float


class ScoredCaption(NamedTuple):
    example: Example
    caption: str
    cider: float
    references: list[str]


@dataclass(frozen=True, kw_only=True)
class ScoredSplit:
    """``store`` is where the scored store was, or empty if that is not known."""

    scores: dict[str, Score]
    covered: int
    total: int
    search: str
    store: str
    warnings: list[str]
    captioned: dict[str, ScoredCaption]

    @property
    def timed_videos(self) -> int:
        return len({one.example.item for one in self.captioned.values() if one.example.span})


class ShownRun(Run):
    """``argument`` names the run in a command. ``store`` is one that holds the run's features, if any is at hand.

    ``stale`` says which results are left out, and why.
    """

    name: str
    argument: str
    store: Store | None
    splits: dict[str, ScoredSplit]
    stale: list[str]


def read_run(folder: Path, name: str, stores: Sequence[Store]) -> ShownRun:
    run = ShownRun.read(folder)
    run.name, run.argument = name, shlex.quote(folder.name if folder.is_absolute() else str(folder))
    run.store, run.splits, run.stale = _find_store(run, stores), {}, []
    for results in Results.all_in(run):
        try:
            origin, parts = results.read(stores)
        except StaleResults as error:
            run.stale.append(str(error))
            continue
        if "scores" in parts:
            with reading(results.path("scores")):
                run.splits[results.label] = _scored_split(origin, parts, results.store_of(origin, stores), run.store)
    return run


def _find_store(run: Run, given: Sequence[Store]) -> Store | None:
    """The run's own store, or else a given one with the same features. A URL is opened only if it was given."""
    places: list[Path | Store] = [*run.local_paths(run.stores), *given]
    for place in places:
        with contextlib.suppress(ReelcacheError, OSError):
            run.require_features(store := place if isinstance(place, Store) else open_store(place))
            return store
    return None


def _scored_split(origin: ResultsOrigin, parts: dict[str, Any], scored: Store | None, own: Store | None) -> ScoredSplit:
    """The references are those of the store that was ``scored``, unless the results have their own."""
    store = own if scored is None else scored
    saved, references = parts["scores"], parts.get("references", {})
    predicted = {str(entry["image_id"]): entry["caption"] for entry in parts.get("predictions", ())}
    # Those two files know an item by COCO's number where it has one, and only the store pairs that with its id.
    annotations = store.annotations() if store is not None else {}
    numbers = {key: str(note.source_id) for key, note in annotations.items() if isinstance(note.source_id, int)}
    captioned = {}
    ids, captions, ciders = (saved["per_item"][key] for key in ("ids", "captions", "CIDEr"))
    spans = saved["per_item"].get("spans") or [None] * len(ids)
    for item_id, span, caption, cider in zip(ids, spans, captions, ciders, strict=True):
        example = Example(span[0], (float(span[1]), float(span[2]))) if span else Example(item_id)
        public = next((key for key in (numbers.get(item_id), item_id) if key and predicted.get(key) == caption), None)
        texts = references.get(public, ())
        if not references and scored is not None:
            texts = examples_of(annotations, [example.item]).get(example, ())
        captioned[item_id] = ScoredCaption(example, caption, float(cider), list(texts))
    return ScoredSplit(
        scores={key: Score(*map(float, (saved[key], *ends))) for key, ends in saved["intervals"].items()},
        covered=int(saved["items"]),
        total=int(saved["split_items"]),
        search=origin.search.describe(),
        store="" if scored is None else scored.contents.address,
        warnings=list(dict.fromkeys([*map(str, saved["warnings"]), *origin.warnings])),
        captioned=captioned,
    )
