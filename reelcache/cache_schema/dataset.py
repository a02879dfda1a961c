"""A torch Dataset over a store, for people's own models."""

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from reelcache.cache_schema.annotation_columns import AnnotationColumns
from reelcache.cache_schema.container.keys import KeyIndex, keys_of
from reelcache.cache_schema.container.latest import LatestRecords
from reelcache.cache_schema.container.tables import KEYS, offsets_of
from reelcache.cache_schema.examples import (
    Example,
    SeenRows,
    coarseness_warnings,
    find_seen_rows,
    read_example,
    timed_examples,
)
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.records import ABSENT, OK
from reelcache.cache_schema.store import Store, despite_compaction
from reelcache.cache_schema.time_grid import on_one_grid
from reelcache.errors import ReelcacheError, UsageError, unknown

logger = logging.getLogger(__name__)

_MOST_LOST = 0.1
_MAX_FPS = 1000


class StoreDataset(torch.utils.data.Dataset):
    """The items of a store, or of one split, that have all of ``features`` (by default, every feature).

    A sample is ``{"id", "captions", "category", "features": {name: {field: tensor}}}``, in the stored dtypes. A feature
    that is absent, like the audio of a silent clip, has zero rows. It works in forked and spawned DataLoader workers.
    A field of text is a list of strings.

    Each span of a video with timed captions is a sample, with the rows within it or else the nearest. A sample's
    ``item`` is its video, and its ``span`` the start and end in seconds, or ``None`` if it is the whole video.

    With ``fps``, the features of vectors and maps that have ``times`` share one grid of that many rows a second. Each
    row is the mean of the stored rows in its span or, where there are none, the last one before.
    """

    def __init__(
        self,
        store: Store | str | os.PathLike[str],
        features: Sequence[str] = (),
        *,
        split: str | None = None,
        fps: float | None = None,
    ) -> None:
        if fps is not None and not 0 < fps <= _MAX_FPS:
            raise UsageError(f"fps={fps} must be above 0 and at most {_MAX_FPS}.")
        opened = store if isinstance(store, Store) else Store(os.fspath(store), on_demand=True)
        self._fps = fps
        despite_compaction([opened], lambda: self._open(opened, features, split))

    def _open(self, store: Store, features: Sequence[str], split: str | None) -> None:
        names = [features] if isinstance(features, str) else features or store.features
        self._features = {name: store[name] for name in names}
        self._timed = [
            name
            for name, one in self._features.items()
            if one.provenance.type in ("vectors", "maps") and "times" in one.fields
        ]
        annotations = store.annotation_columns()
        self._list_samples(annotations, *self._usable_items(store, annotations, split, by_default=not features))
        self._categories, self._offsets = annotations.column("categories"), offsets_of(annotations.caption_counts)
        self._captions = annotations.column("captions")
        for feature in self._features.values():
            feature.load_places()
        spans = [example for example, _ in self._of_timed.values()]
        self._seen = {name: find_seen_rows(feature, spans) for name, feature in self._features.items()}
        for warning in coarseness_warnings(self._features.values(), spans):
            logger.warning("%s", warning)

    def _usable_items(
        self, store: Store, annotations: AnnotationColumns, split: str | None, *, by_default: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Their sorted ids, and their rows in ``annotations`` or -1."""
        records = {name: store.contents.latest(name) for name in self._features}
        keys = _candidates(annotations, records.values(), split)
        statuses = {name: latest.statuses(latest.index.find(keys)) for name, latest in records.items()}
        rows = KeyIndex.of(annotations.column(KEYS)).find(keys)
        for name, feature in self._features.items():
            if records[name].has_marks:
                feature.require_undamaged(None if split is None else annotations.column("ids")[rows].tolist())
        if by_default:
            _require_coverage({name: status >= 0 for name, status in statuses.items()})
        usable = np.ones(len(keys), bool)
        for status in statuses.values():
            usable &= (status == OK) | (status == ABSENT)
        if skipped := len(keys) - usable.sum():
            logger.warning("%d of %d items lack one of %s, and are left out.", skipped, len(keys), ", ".join(records))
        keys, rows = keys[usable], rows[usable]
        if latest := next(iter(records.values()), None):
            positions = latest.index.find(keys)
            as_stored = positions.argsort()  # That is mostly the order of the ids too, which are slow to sort.
            items, rows = latest.take("ids", positions[as_stored]), rows[as_stored]
        else:
            items = annotations.column("ids")[rows]
        order = items.argsort(kind="stable")
        return items[order], rows[order]

    def _list_samples(self, annotations: AnnotationColumns, items: np.ndarray, rows: np.ndarray) -> None:
        """``rows`` are the items' in ``annotations``, or -1. Only timed captions get objects of their own."""
        timed = timed_examples(annotations, rows[rows >= 0])
        counts = np.ones(len(items), np.int64)
        timed_places = np.flatnonzero(np.append(annotations.timed_counts, 0)[rows])
        counts[timed_places] = [len(timed[item]) for item in items[timed_places]]
        self.ids: list[str] = np.repeat(items, counts).tolist()
        self._of_timed: dict[int, tuple[Example, list[str]]] = {}
        for item, first in zip(items[timed_places], offsets_of(counts)[timed_places].tolist(), strict=True):
            for index, (example, captions) in enumerate(timed[item].items(), first):
                self.ids[index], self._of_timed[index] = example.id, (example, captions)
        self._items, self._rows = np.repeat(items, counts), np.repeat(rows, counts)

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        index = range(len(self._items))[index]
        row = self._rows[index]
        if index in self._of_timed:
            example, captions = self._of_timed[index]
        else:
            example = Example(self._items[index])
            captions = self._captions[self._offsets[row] : self._offsets[row + 1]].tolist() if row >= 0 else []
        items = {name: _arrays(one, example, self._seen[name].get(example)) for name, one in self._features.items()}
        if self._fps:
            items |= on_one_grid({name: items[name] for name in self._timed}, self._fps, example.span)
        features = {name: {field: _converted(rows) for field, rows in item.items()} for name, item in items.items()}
        return {
            "id": example.id,
            "item": example.item,
            "span": example.span,
            "captions": list(captions),
            "category": (self._categories[row] or None) if row >= 0 else None,
            "features": features,
        }


def _candidates(annotations: AnnotationColumns, records: Iterable[LatestRecords], split: str | None) -> np.ndarray:
    """The keys of the split's items or, without one, of all that have values of any feature."""
    if split is not None:
        splits = annotations.column("splits")
        if not split or not (members := splits == split).any():
            raise ReelcacheError(unknown("split", split, set(splits.tolist()) - {""}))
        return annotations.column(KEYS)[members]
    keys = keys_of([])
    for latest in records:
        stored = latest.index.keys[latest.statuses(latest.index.values) == OK]
        keys = np.concatenate([keys, stored[~KeyIndex.of(keys).has(stored)]])
    return keys


def _require_coverage(tried: Mapping[str, np.ndarray]) -> None:
    """A feature that was tried on a few items must not shrink the data set unasked."""
    counts = {name: int(flags.sum()) for name, flags in tried.items()}
    shared = int(np.logical_and.reduce(list(tried.values())).sum())
    if shared < (1 - _MOST_LOST) * max(counts.values(), default=0):
        raise ReelcacheError(
            f"Only {shared:,} items have all of the store's features: "
            + ", ".join(f"{name} has {count:,}" for name, count in counts.items())
            + ". Extract the rest, or name the features to load."
        )


def _arrays(feature: Feature, example: Example, seen: SeenRows | None) -> dict[str, np.ndarray]:
    if feature.is_absent(example.item):
        return {name: np.empty((0, *shape), dtype) for name, (dtype, shape) in feature.fields.items()}
    return read_example(feature, example, seen=seen)


def _converted(rows: np.ndarray) -> torch.Tensor | list[str]:
    return rows.tolist() if rows.dtype.kind in "TU" else torch.from_numpy(rows)


def collate(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Batch samples of ``StoreDataset``.

    All but the features become lists. ``features[name][field]`` is (B, most rows, ...), padded with zeros,
    and ``lengths[name][field]`` is (B,) int64, the number of real rows. Text stays a list for each sample.
    """
    keys = [key for key in ("id", "item", "span", "captions", "category") if key in samples[0]]
    batch: dict[str, Any] = {key: [sample[key] for sample in samples] for key in keys}
    batch["features"], batch["lengths"] = {}, {}
    for name, fields in samples[0]["features"].items():
        columns = {field: [sample["features"][name][field] for sample in samples] for field in fields}
        batch["features"][name] = {
            field: rows if isinstance(rows[0], list) else torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
            for field, rows in columns.items()
        }
        batch["lengths"][name] = {field: torch.tensor(list(map(len, rows))) for field, rows in columns.items()}
    return batch
