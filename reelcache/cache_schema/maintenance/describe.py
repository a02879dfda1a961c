"""Says what a store holds, from its columns alone."""

import os
import shlex
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.cache_schema.container.files import disk_usage
from reelcache.cache_schema.container.tables import FORMAT_VERSION
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.provenance import Recipe
from reelcache.cache_schema.records import ABSENT, FAILED
from reelcache.cache_schema.store import Store, open_store


def describe_store(location: str | os.PathLike[str]) -> dict[str, Any]:
    """Describe a store in JSON values: each feature's recipe, shapes, counts and failures, and the captions."""
    store = open_store(location)
    annotations = store.annotations()
    by_split = defaultdict(set)
    for id, annotation in annotations.items():
        by_split[annotation.split or "none"].add(id)
    lost = [segment.name for segment in store._snapshot.segments if not segment.present]
    return {
        "location": store.location,
        "format": store.format,
        "format_version": FORMAT_VERSION,
        "live": store.live,
        "segments": len(store._snapshot.segments),
        "lost_segments": sorted([*lost, *store._snapshot.unreadable]),
        "disk_bytes": None if "://" in store.location else disk_usage(Path(store._root))[1],
        "features": {name: _describe_feature(store, store[name], by_split) for name in store},
        "annotations": {
            "items": len(annotations),
            "captions": sum(len(annotation.captions) for annotation in annotations.values()),
            "splits": {split: len(ids) for split, ids in by_split.items()},
            "categories": dict(Counter(note.category for note in annotations.values() if note.category)),
        },
    }


def _describe_feature(store: Store, feature: Feature, by_split: dict[str, set[str]]) -> dict[str, Any]:
    winners = feature._winners
    positions = winners.in_order()
    ids, status = winners.column("ids"), winners.column("status")[positions]
    failed, absent = positions[status == FAILED], positions[status == ABSENT]
    reasons = winners.column("reasons") if len(absent) else ids
    partial = feature._ok[winners.column("partial")[feature._ok] != 0]
    stored = set(ids[feature._ok].tolist()) if by_split else set()
    fields = {}
    for name, (dtype, shape) in feature.fields.items():
        parts = winners.by_segment(feature._ok)
        lengths = [np.diff(segment.column(feature.name, f"{name}_offsets"))[rows] for segment, rows in parts]
        rows = np.concatenate(lengths) if lengths else np.zeros(1)
        fields[name] = {"dtype": dtype.name, "row_shape": list(shape), "rows": [int(rows.min()), int(rows.max())]}
    return {
        "fingerprint": feature.recipe.fingerprint,
        "recipe": feature.recipe.to_json(),
        "random_weights": any(
            part.identity.get("weights") == "random" for part in lineage_of(store, feature.name).values()
        ),
        "fields": fields,
        "bytes": feature.nbytes,
        "counts": {"ok": len(feature), "absent": len(absent), "partial": len(partial), "failed": len(failed)},
        "splits": {split: len(members & stored) for split, members in by_split.items()},
        "absent": dict(Counter(reasons[absent].tolist())),
        "partial": sorted(ids[partial].tolist()),
        "failures": {id: feature.records[id].reason for id in sorted(ids[failed].tolist())},
        "extend": _extend_command(store, feature.name),
    }


def lineage_of(store: Store, name: str) -> dict[str, Recipe]:
    """The recipes of the stored features that ``name`` is derived from, then its own."""
    recipe = store[name].recipe
    lineage: dict[str, Recipe] = {}
    for source, fingerprint in recipe.identity.get("inputs", {}).items():
        if source in store and store[source].recipe.fingerprint == fingerprint:
            lineage |= lineage_of(store, source)
    return lineage | {name: recipe}


def _extend_command(store: Store, name: str) -> str | None:
    """The command that adds this feature for new videos. A store that cannot be changed is extended by a new one."""
    lineage = lineage_of(store, name)
    if any("spec" not in recipe.notes for recipe in lineage.values()):
        return None
    writable = store.live and "://" not in store.location
    words = ["reelcache", "extract", "VIDEOS", "--store", store.location if writable else "NEW_STORE"]
    for part, recipe in lineage.items():
        words += ["--feature", recipe.notes["spec"]]
        if "weights_file" in recipe.notes:
            words += ["--weights", f"{part}={recipe.notes['weights_file']}"]
    for reader in {recipe.identity.get("reader", "pyav") for recipe in lineage.values()} - {"pyav"}:
        words += ["--reader", reader]
    return shlex.join(words)
