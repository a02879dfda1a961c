"""Reads a run's plain files. ``train.run`` is not used for this, because it imports torch."""

import contextlib
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from reelcache.cache_schema.annotate import item_annotations
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError
from reelcache.eval.reports import METRIC_LABELS

DESCRIPTION = "run.json"
_NEWEST_FORMAT = 1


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


@dataclass(frozen=True, kw_only=True)
class RunFiles:
    """``argument`` names the run in a command. ``store`` is one that holds the run's features, if any is at hand."""

    name: str
    argument: str
    model: str
    settings: dict[str, Any]
    features: list[str]
    provenances: dict[str, Provenance]
    history: list[dict[str, float]]
    splits: dict[str, ScoredSplit]
    store: Store | None

    @property
    def random_weights(self) -> list[str]:
        return [name for name, provenance in self.provenances.items() if provenance.has_random_weights]

    @property
    def kept(self) -> dict[str, float]:
        """The epoch whose weights the run holds, by the trainer's rule."""
        validated = [epoch for epoch in self.history if "val_CIDEr" in epoch]
        last = self.history[-1] if self.history else {}
        return max(validated, key=lambda epoch: (epoch["val_CIDEr"], -epoch.get("val_loss", 0)), default=last)


def read_run(folder: Path, name: str, stores: Sequence[Store]) -> RunFiles:
    path = folder / DESCRIPTION
    try:
        saved = json.loads(path.read_bytes())
        if saved.get("format", 1) > _NEWEST_FORMAT:
            raise ReelcacheError(f"{folder} is a run of format {saved['format']}. Upgrade reelcache to read it.")
        provenances = {key: Provenance.from_json(provenance) for key, provenance in saved["recipes"].items()}
        model, settings, features = (
            saved["model"],
            dict(saved["settings"]),
            [entry["name"] for entry in saved["inputs"]],
        )
        store = _find_store(folder, saved["stores"], stores, {key: provenances[key] for key in features})
        path = folder / "metrics.jsonl"
        lines = path.read_bytes().splitlines() if path.exists() else []
        history = [_epoch(json.loads(line)) for line in lines if line.strip()]
        splits = {}
        for path in sorted(folder.glob("scores-*.json")):
            splits[path.stem.removeprefix("scores-")] = _read_split(path, store)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ReelcacheError(
            f"{path}, or a file that goes with it, is damaged ({error!r}). Copy the run again, or repeat the command "
            "that wrote it."
        ) from error
    return RunFiles(
        name=name,
        argument=shlex.quote(folder.name if folder.is_absolute() else str(folder)),
        model=model,
        settings=settings,
        features=features,
        provenances=provenances,
        history=history,
        splits=splits,
        store=store,
    )


def _epoch(line: dict[str, Any]) -> dict[str, float]:
    return {key: float(value) for key, value in line.items() if value is not None} | {"epoch": int(line["epoch"])}


def _find_store(folder: Path, places: list[str], given: Sequence[Store], wanted: dict[str, Provenance]) -> Store | None:
    """The run's own store, or else a given one with the same features. A URL is opened only if it was given."""

    def fits(store: Store) -> bool:
        return all(key in store and store[key].provenance.fingerprint == wanted[key].fingerprint for key in wanted)

    for place in places:
        with contextlib.suppress(ReelcacheError, OSError):
            if "://" not in place and fits(store := open_store(folder.resolve() / place)):
                return store
    return next(filter(fits, given), None)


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
