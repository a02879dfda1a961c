"""A torch Dataset over a store, for people's own models."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from reelcache.cache_schema.examples import Example, coarseness_warnings, examples_of, read_example
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import Store, open_store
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
        store = store if isinstance(store, Store) else open_store(store)
        names = [features] if isinstance(features, str) else features or store.features
        self._features = {name: store[name] for name in names}
        self._fps = fps
        self._timed = [
            name
            for name, one in self._features.items()
            if one.provenance.type in ("vectors", "maps") and "times" in one.fields
        ]
        self._annotations = store.annotations()
        candidates = {id for feature in self._features.values() for id in feature.ids}
        if split is not None:
            splits = {note.split for note in self._annotations.values() if note.split}
            if split not in splits:
                raise ReelcacheError(unknown("split", split, splits))
            candidates = {id for id, note in self._annotations.items() if note.split == split}
        for feature in self._features.values():
            feature.require_undamaged(None if split is None else candidates)
        usable = sorted(id for id in candidates if all(_is_usable(one, id) for one in self._features.values()))
        if not features:
            _require_coverage(self._features, candidates)
        self._captions = examples_of(self._annotations, usable)
        self._examples = list(self._captions)
        self.ids = [example.id for example in self._examples]
        for warning in coarseness_warnings(self._features.values(), self._examples):
            logger.warning("%s", warning)
        if skipped := len(candidates) - len(usable):
            logger.warning(
                "%d of %d items lack one of %s, and are left out.", skipped, len(candidates), ", ".join(names)
            )

    def __len__(self) -> int:
        return len(self.ids)

    def __getitem__(self, index: int) -> dict[str, Any]:
        example = self._examples[index]
        items = {name: _arrays(feature, example) for name, feature in self._features.items()}
        if self._fps:
            items |= on_one_grid({name: items[name] for name in self._timed}, self._fps, example.span)
        features = {name: {field: _converted(rows) for field, rows in item.items()} for name, item in items.items()}
        return {
            "id": example.id,
            "item": example.item,
            "span": example.span,
            "captions": list(self._captions[example]),
            "category": self._annotations.get(example.item, Annotation()).category,
            "features": features,
        }


def _require_coverage(features: Mapping[str, Feature], candidates: set[str]) -> None:
    """A feature that was tried on a few items must not shrink the data set unasked."""
    tried = {name: candidates.intersection(feature.records) for name, feature in features.items()}
    counts, shared = {name: len(ids) for name, ids in tried.items()}, len(candidates.intersection(*tried.values()))
    if shared < (1 - _MOST_LOST) * max(counts.values(), default=0):
        raise ReelcacheError(
            f"Only {shared:,} items have all of the store's features: "
            + ", ".join(f"{name} has {count:,}" for name, count in counts.items())
            + ". Extract the rest, or name the features to load."
        )


def _is_usable(feature: Feature, id: str) -> bool:
    return id in feature or (id in feature.records and feature.records[id].status == "absent")


def _arrays(feature: Feature, example: Example) -> dict[str, np.ndarray]:
    id = example.item
    if id in feature.records and feature.records[id].status == "absent":
        return {name: np.empty((0, *shape), dtype) for name, (dtype, shape) in feature.fields.items()}
    return read_example(feature, example)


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
