"""Loads what a captioner reads, once, onto the device, and serves it in batches."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from reelcache.cache_schema.examples import Example
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.footage import footage_of
from reelcache.cache_schema.maintenance.describe import lineage_of
from reelcache.cache_schema.records import DamageError
from reelcache.cache_schema.store import Store
from reelcache.models.captioner import Videos
from reelcache.runs.folder import ModelInput
from reelcache.runs.settings import ModelSettings
from reelcache.seals import digest
from reelcache.train.data.graphs import load_concepts, load_graphs
from reelcache.train.data.maps import MapTable, evenly, to_device
from reelcache.train.data.means import mean_vectors
from reelcache.train.data.padding import Arrays, padded

Statistics = dict[str, Tensor]
"""For each context feature, (2, D): the mean and the spread of its vectors over the training items."""

# Keeps a dimension that hardly varies in training from being blown up when it does vary.
_VARIANCE_FLOOR = 0.01


class VideoTable:
    """Every field is padded to the longest example's rows, so that a batch is one gather of a fixed shape.

    Context: ``vector`` (B, D), the mean over time, and ``present`` (B,); with attention also ``cells`` (B, F, P, C),
    P being 1 for vectors, and ``frame_mask`` (B, F). With retrieval, the first context also has ``source`` (B,),
    and in training ``neighbours`` and ``cosines`` (B, K).
    Concepts: ``regions``, ``classes``, ``scores``, ``mask``.
    Scene graphs: as ``models.cmg.scene_graph`` describes.
    """

    def __init__(
        self,
        store: Store,
        inputs: Sequence[ModelInput],
        examples: Sequence[Example],
        settings: ModelSettings,
        device: torch.device,
    ) -> None:
        self.examples, self.device = list(examples), device
        self.ids = [example.id for example in examples]
        self.tensors: Videos = {}
        self._maps: dict[str, MapTable] = {}
        for entry in inputs:
            feature = store[entry.name]
            arrays = _load_means(store, self.examples, entry)
            arrays = arrays or _LOADERS[entry.role](feature, self.examples, entry, settings)
            self.tensors[entry.name] = {key: torch.from_numpy(value).to(device) for key, value in arrays.items()}
            if entry.attention_width and feature.provenance.type == "maps":
                self._maps[entry.name] = MapTable(feature, examples, device, most_frames=settings.attention_frames)
        if settings.retrieve:
            contexts = [entry.name for entry in inputs if entry.role == "context"]
            self.tensors[contexts[0]]["source"] = torch.from_numpy(_source_keys(store, contexts, examples)).to(device)

    def add_sentences(self, name: str, vectors: Tensor) -> None:
        """Put a row after the examples for each of the ``vectors`` (S, D) of ``name``. All else is absent in those."""
        for owner, fields in self.tensors.items():
            for key, rows in fields.items():
                added = rows.new_zeros(len(vectors), *rows.shape[1:])
                if key == "source":
                    added = -1 - torch.arange(len(vectors), device=self.device)
                elif owner == name and key in ("vector", "present"):
                    added = vectors.to(self.device) if key == "vector" else ~added
                fields[key] = torch.cat([rows, added])

    def statistics(self) -> Statistics:
        found = {}
        for name, fields in self.tensors.items():
            if "vector" in fields and len(vectors := fields["vector"][fields["present"]].double()) > 1:
                variance = vectors.var(dim=0)
                floor = _VARIANCE_FLOOR * torch.maximum(variance.median(), 0.01 * variance.mean())
                spread = torch.where(floor > 0, variance + floor, 1).sqrt()
                found[name] = torch.stack([vectors.mean(dim=0), spread]).float().cpu()
        return found

    def standardise(self, statistics: Statistics) -> None:
        for name, moments in statistics.items():
            fields, (mean, spread) = self.tensors[name], moments.to(self.device)
            fields["vector"] = (fields["vector"] - mean) / spread * fields["present"][:, None]

    def batches(self, rows: Sequence[np.ndarray]) -> Iterator[Videos]:
        streams = {name: table.batches(rows) for name, table in self._maps.items()}
        for batch in rows:
            index = to_device(batch, self.device)
            videos = {
                name: {key: value.index_select(0, index) for key, value in fields.items()}
                for name, fields in self.tensors.items()
            }
            for name, stream in streams.items():
                maps, counts = next(stream)
                real = torch.arange(maps.shape[1], device=self.device) < counts[:, None]
                videos[name] |= {"cells": maps.flatten(3).transpose(2, 3), "frame_mask": real}
            yield videos


def _source_keys(store: Store, names: Sequence[str], examples: Sequence[Example]) -> np.ndarray:
    """An int64 for each example's footage, or for its item's id where the footage is not known."""
    lineage = {key: made for name in names for key, made in lineage_of(store, name).items()}
    footage = footage_of(store, {example.item for example in examples}, lineage)
    return np.array([int(digest(footage.get(example.item, example.item)), 16) >> 1 for example in examples], np.int64)


def _load_means(store: Store, examples: list[Example], entry: ModelInput) -> dict[str, np.ndarray] | None:
    """What ``_load_context`` gives, where that is only the mean vectors of whole items."""
    fields = store[entry.name].fields
    field = "pooled" if "pooled" in fields else "values"
    if entry.role != "context" or entry.attention_width or any(example.span for example in examples):
        return None
    if field not in fields or fields[field][1] != (entry.width,):
        return None
    try:
        vector, present = mean_vectors(store, entry.name, field, [example.item for example in examples])
    except DamageError:  # Reading item by item names the one that is damaged, and outlasts a compaction.
        return None
    return {"vector": vector, "present": present}


def _load_context(
    feature: Feature, examples: list[Example], entry: ModelInput, settings: ModelSettings
) -> dict[str, np.ndarray]:
    field = "pooled" if "pooled" in feature.fields else "values"
    empty = {"vector": np.empty((0, entry.width), np.float32), "present": np.empty(0, bool)}
    attend = entry.attention_width and feature.provenance.type != "maps"
    if attend:
        empty |= {"cells": np.empty((0, 1, entry.attention_width), np.float32), "frame_mask": np.empty(0, bool)}

    def convert(item: Arrays) -> Arrays:
        rows = item[field]
        if not len(rows):
            return empty
        mean = rows.mean(axis=(0, *range(2, rows.ndim)), dtype=np.float32)
        cells = rows[evenly(len(rows), settings.attention_frames if attend else 0), None]
        return {"vector": mean[None], "present": np.ones(1), "cells": cells, "frame_mask": np.ones(len(cells))}

    arrays = padded(feature, examples, [field], convert, empty)
    return arrays | {key: arrays[key][:, 0] for key in ("vector", "present")}


_LOADERS = {"context": _load_context, "concepts": load_concepts, "scene_graph": load_graphs}
