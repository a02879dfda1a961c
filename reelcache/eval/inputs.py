"""Loads predictions and references, and pairs them by id."""

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from reelcache.cache_schema.identity import source_aliases
from reelcache.cache_schema.store import Store, open_store
from reelcache.captions.caption_json import read_caption_json
from reelcache.captions.entries import SPLIT_NAMES, CaptionEntry, CaptionFile, tidy
from reelcache.captions.files import read_captions
from reelcache.captions.ids import apply_id_map, match_with_aliases, plain_id, some
from reelcache.captions.layouts import MissingColumn, parse_columns
from reelcache.captions.tables import read_id_map
from reelcache.errors import ReelcacheError, unknown
from reelcache.runs.folder import DESCRIPTION, VOCABULARY, Run
from reelcache.runs.results import EVERYTHING, Results

Predictions = str | PathLike[str] | Mapping[str, str]

_COCO_FILE = re.compile(r"(?:^|/|COCO_[a-z]+\d{4}_)(0\d{11})$")


@dataclass(frozen=True)
class ReferenceSet:
    """All items' references. ``aliases`` maps other ids that predictions may use to those of ``entries``.

    ``store`` is the one that they are from, if any. It knows which items are copies or cuts of one video.
    """

    name: str
    entries: dict[str, CaptionEntry]
    aliases: dict[str, str]
    store: Store | None = None


ReferenceSource = str | PathLike[str] | Store | Mapping[str, Sequence[str]] | ReferenceSet


@dataclass(frozen=True)
class Pairing:
    """``captions`` holds the prediction for each reference id that is scored, sorted by id."""

    captions: dict[str, str]
    split: str | None
    missing: list[str]
    extra: list[str]
    repeated: list[str]


def canonical_split(split: str) -> str:
    return SPLIT_NAMES.get(split.lower(), split)


def run_file(run: str | PathLike[str], what: str, split: str | None) -> Path:
    """The ``predictions`` or ``references`` that ``evaluate`` wrote into a run's folder, if they are current."""
    split = canonical_split(split or "test")
    is_run = Path(run, DESCRIPTION).exists() or Path(run, VOCABULARY).exists()
    results = Results.named(Run.read(run), split) if is_run else None
    path = results.path(what) if results else Path(run) / f"{what}-{split}.json"
    if not path.is_file():
        raise ReelcacheError(
            f"{run} has no {path.name}. If it is a run, first do: reelcache evaluate {run} --split {split}"
        )
    if results:
        results.read()
    return path


def run_references(run: str | PathLike[str], split: str | None) -> ReferenceSet:
    """The references of a run's results: those in the store that they came from, or else those saved with them."""
    if Path(run, DESCRIPTION).exists():
        results = Results.named(Run.read(run), canonical_split(split or "test"))
        origin, parts = results.read()
        if (store := results.store_of(origin)) is not None:
            found = load_references(store)
            entries = {item: one for item, one in found.entries.items() if origin.split in (one.split, EVERYTHING)}
            return replace(found, entries=entries, aliases={a: b for a, b in found.aliases.items() if b in entries})
        if "references" not in parts:
            raise ReelcacheError(f"The store of {run} has moved, or is at a URL. Name it as the references.")
    return load_references(run_file(run, "references", split))


def run_warnings(source: Predictions, split: str | None) -> list[str]:
    """For a run's folder: what ``evaluate`` found that it has seen of the split, and a search that is not its own."""
    if isinstance(source, Mapping) or not Path(source, DESCRIPTION).exists():
        return []
    run = Run.read(source)
    if (origin := Results.named(run, canonical_split(split or "test")).origin()) is None:
        return []
    if origin.search == run.search:
        return origin.warnings
    return [*origin.warnings, f"The captions are not of the run's own search, but of {origin.search.describe()}."]


class Columns:
    """``--columns`` for several files. Each name counts in the files that have it, and one of them must."""

    def __init__(self, columns: str | Mapping[str, str] | None) -> None:
        self._named = parse_columns(columns)
        self._used: set[str] = set()
        self._refusals: dict[str, MissingColumn] = {}

    def read(self, path: str | PathLike[str]) -> CaptionFile:
        named, first = dict(self._named), None
        while True:
            try:
                found = read_captions(path, named)
            except MissingColumn as error:
                self._refusals[error.role], first = error, first or error
                del named[error.role]
            except ReelcacheError as error:
                raise first or error from None
            else:
                self._used |= named.keys()
                return found

    def require_used(self) -> None:
        for role, error in self._refusals.items():
            if role not in self._used:
                raise error


def load_predictions(source: Predictions, split: str | None, columns: Columns) -> CaptionFile:
    if isinstance(source, Mapping):
        return _from_mapping(source, "the predictions")
    return read_captions(run_file(source, "predictions", split)) if os.path.isdir(source) else columns.read(source)


def load_references(source: ReferenceSource, columns: Columns | None = None) -> ReferenceSet:
    if isinstance(source, ReferenceSet):
        return source
    if isinstance(source, Mapping):
        found = _from_mapping(source, "the references")
    elif isinstance(source, Store) or _is_store(os.fspath(source)):
        store = source if isinstance(source, Store) else open_store(source)
        annotations = store.annotations()
        entries = {
            item: CaptionEntry(list(value.captions), value.split, spans=list(value.spans))
            for item, value in annotations.items()
        }
        return replace(_reference_set(store.location, entries, source_aliases(annotations)), store=store)
    else:
        found = columns.read(source) if columns else read_captions(source)
        if named := found.split_by_name():
            for entry in found.entries.values():
                entry.split = named
    numbers = {str(entry.number): item for item, entry in found.entries.items() if entry.number is not None}
    return _reference_set(found.name, found.entries, numbers)


def items_of(predictions: CaptionFile, references: ReferenceSet, id_map: str | PathLike[str] | None) -> dict[str, str]:
    """The references' id for each id of the predictions that has one."""
    given = [name for name, entry in predictions.entries.items() if entry.captions]
    names = apply_id_map(given, {} if id_map is None else read_id_map(id_map, given, references.entries))
    numbered = any(entry.number is not None for entry in predictions.entries.values())
    found = match_with_aliases(set(names.values()), references.entries, references.aliases, prefer_aliases=numbered)
    return {name: found[alias] for name, alias in names.items() if alias in found}


def pair(
    predictions: CaptionFile, references: ReferenceSet, split: str | None, id_map: str | PathLike[str] | None
) -> Pairing:
    """Without ``split``, the split is the one that all predictions lie in, if there is one."""
    entries = references.entries
    given = {name: entry.captions for name, entry in predictions.entries.items() if entry.captions}
    items = items_of(predictions, references, id_map)

    splits = {entry.split for entry in entries.values() if entry.split}
    if split is None:
        touched = {entries[item].split for item in items.values()}
        split = touched.pop() if len(touched) == 1 else None
    elif not splits or (split.partition("@")[0] == EVERYTHING and EVERYTHING not in splits):
        split = None
    elif (split := canonical_split(split if split in splits else split.partition("@")[0])) not in splits:
        raise ReelcacheError(f"{references.name}: {unknown('split', split, splits)}")
    wanted = {item for item, entry in entries.items() if split in (None, entry.split)}

    captions: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for name, item in items.items():
        if item in wanted:
            captions.setdefault(item, given[name][0])
            counts[item] += len(given[name])
    if not captions:
        raise ReelcacheError(
            f"No id in {predictions.name} ({some(given) or 'none'}) is in {f'the {split} split of ' if split else ''}"
            f"{references.name} ({some(sorted(wanted))}). Check the split, or pair the ids with --id-map."
        )
    return Pairing(
        captions=dict(sorted(captions.items())),
        split=split,
        missing=sorted(wanted - captions.keys()),
        extra=sorted(name for name in given if items.get(name) not in wanted),
        repeated=sorted(item for item, count in counts.items() if count > 1),
    )


def _is_store(location: str) -> bool:
    return "://" in location or os.path.isdir(location) or location.lower().endswith((".h5", ".hdf5"))


def _from_mapping(source: Mapping[str, str | Sequence[str]], name: str) -> CaptionFile:
    records = [
        {"id": item, "caption": list(value) if isinstance(value, tuple) else value} for item, value in source.items()
    ]
    return read_caption_json(records, name)


def _reference_set(name: str, entries: Mapping[str, CaptionEntry], aliases: dict[str, str]) -> ReferenceSet:
    for entry in entries.values():
        timed = entry.timed()
        entry.captions, entry.spans = (
            [tidy(caption) for caption, _ in timed],
            [span for _, span in timed if entry.spans],
        )
    kept = {item: entry for item, entry in entries.items() if entry.captions}
    if not kept:
        raise ReelcacheError(f"There are no reference captions in {name}. `reelcache annotate` adds them to a store.")
    numbers = {str(int(match[1])): item for item in kept if (match := _COCO_FILE.search(plain_id(item)))}
    return ReferenceSet(name, kept, numbers | {alias: item for alias, item in aliases.items() if item in kept})
