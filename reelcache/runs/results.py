"""The scores, captions and references that ``evaluate`` leaves in a run's folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from reelcache.cache_schema.annotate import item_annotations
from reelcache.cache_schema.store import Store
from reelcache.eval.reports import METRIC_LABELS
from reelcache.runs.folder import reading


class Score(NamedTuple):
    value: float
    low: float
    high: float


class ScoredCaption(NamedTuple):
    caption: str
    cider: float
    references: list[str]


@dataclass(frozen=True, kw_only=True)
class ScoredSplit:
    scores: dict[str, Score]
    covered: int
    total: int
    beam: int
    warnings: list[str]
    captioned: dict[str, ScoredCaption]


def read_results(folder: Path, store: Store | None) -> dict[str, ScoredSplit]:
    splits = {}
    for path in sorted(folder.glob("scores-*.json")):
        with reading(path):
            splits[path.stem.removeprefix("scores-")] = _read_split(path, store)
    return splits


def _read_split(path: Path, store: Store | None) -> ScoredSplit:
    def companion(what: str) -> Any:
        other = path.with_name(path.name.replace("scores", what, 1))
        return json.loads(other.read_bytes()) if other.exists() else {}

    saved, references = json.loads(path.read_bytes()), companion("references")
    predicted = {str(entry["image_id"]): entry["caption"] for entry in companion("predictions")}
    # Those two files know an item by COCO's number where it has one, and only the store pairs that with its id.
    annotations = item_annotations(store) if store is not None else {}
    numbers = {key: str(note.source_id) for key, note in annotations.items() if isinstance(note.source_id, int)}
    captioned = {}
    for item_id, caption, cider in zip(*(saved["per_item"][key] for key in ("ids", "captions", "CIDEr")), strict=True):
        public = next((key for key in (numbers.get(item_id), item_id) if key and predicted.get(key) == caption), None)
        captioned[item_id] = ScoredCaption(caption, float(cider), list(references.get(public, ())))
    return ScoredSplit(
        scores={
            key: Score(*map(float, (saved[key], *saved["intervals"][key]))) for key in METRIC_LABELS if key in saved
        },
        covered=int(saved["items"]),
        total=int(saved["split_items"]),
        beam=saved["beam"],
        warnings=list(map(str, saved["warnings"])),
        captioned=captioned,
    )
