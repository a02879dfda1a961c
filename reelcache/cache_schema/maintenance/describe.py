"""Says what a store holds, from its columns alone."""

import os
import shlex
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from reelcache.cache_schema.annotation_columns import AnnotationColumns
from reelcache.cache_schema.container.files import disk_usage
from reelcache.cache_schema.container.location import can_hold_writers
from reelcache.cache_schema.container.tables import ABOUT, KEYS, type_name
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.provenance import COMMIT_NOTE, Provenance
from reelcache.cache_schema.records import ABSENT, FAILED, OK
from reelcache.cache_schema.store import Store, despite_compaction
from reelcache.cache_schema.written_captions import model_captions


def describe_store(location: str | os.PathLike[str]) -> dict[str, Any]:
    """Describe a store in JSON values: each feature's provenance, shapes, counts and failures, and the captions."""
    store = Store(os.fspath(location), on_demand=True)
    return despite_compaction([store], lambda: _describe(store))


def _describe(store: Store) -> dict[str, Any]:
    annotations = store.annotation_columns()
    splits = _rows_by_split(annotations)
    timed = int(annotations.timed_counts.sum())
    lost = [segment.name for segment in store.contents.snapshot.segments if not segment.present]
    return {
        "location": store.location,
        "format": store.format,
        "format_version": store.contents.version,
        "live": store.live,
        **{key: store.about.get(key) for key in ABOUT},
        "segments": len(store.contents.snapshot.segments),
        "lost_segments": lost,
        "disk_bytes": None if "://" in store.location else disk_usage(Path(store.contents.root))[1],
        "features": {name: _describe_feature(store, store[name], annotations, splits) for name in store},
        "annotations": {
            "items": len(annotations),
            "captions": int(annotations.caption_counts.sum()),
            **({"timed_captions": timed} if timed else {}),
            **({"model_captions": counts} if (counts := model_captions(annotations)) else {}),
            "splits": {name: len(rows) for name, rows in splits.items()},
            "categories": dict(sorted(Counter(filter(None, annotations.column("categories").tolist())).items())),
        },
    }


def _rows_by_split(annotations: AnnotationColumns) -> dict[str, np.ndarray]:
    """The rows of each split. The usual splits come first, and last the rows of none."""
    splits = annotations.column("splits").tolist()
    found = set(splits)
    order = ["train", "val", "test", *sorted(found, key=lambda name: (not name, name))]
    names = list(dict.fromkeys(name or "none" for name in order if name in found))
    numbers = {name: number for number, name in enumerate(names)} | ({"": names.index("none")} if "" in found else {})
    codes = np.fromiter(map(numbers.__getitem__, splits), np.min_scalar_type(len(names)), len(splits))
    return dict(zip(names, np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()), strict=False))


def _describe_feature(
    store: Store, feature: Feature, annotations: AnnotationColumns, splits: dict[str, np.ndarray]
) -> dict[str, Any]:
    latest = store.contents.latest(feature.name)
    failed, absent = feature.records.at(latest.with_status(FAILED)), latest.with_status(ABSENT)
    partial = latest.stored[latest.column("partial")[latest.stored] != 0]
    has_values = latest.statuses(latest.index.find(annotations.column(KEYS))) == OK
    fields = {}
    for name, (dtype, shape) in store.contents.fields(feature.name).items():
        parts = latest.by_segment(latest.stored)
        lengths = [np.diff(segment.column(feature.name, f"{name}_offsets"))[rows] for segment, rows in parts]
        rows = np.concatenate(lengths) if lengths else np.zeros(1)
        fields[name] = {"dtype": type_name(dtype), "row_shape": list(shape), "rows": [int(rows.min()), int(rows.max())]}
    return {
        "fingerprint": feature.provenance.fingerprint,
        "provenance": feature.provenance.to_json(),
        "random_weights": any(part.has_random_weights for part in lineage_of(store, feature.name).values()),
        "fields": fields,
        "bytes": feature.nbytes,
        "counts": {"ok": len(feature), "absent": len(absent), "partial": len(partial), "failed": len(failed)},
        "splits": {name: int(has_values[rows].sum()) for name, rows in splits.items()},
        "absent": dict(Counter(latest.take("reasons", absent).tolist())),
        "partial": sorted(latest.take("ids", partial).tolist()),
        "failures": {id: failed[id].reason for id in sorted(failed)},
        "extend": _extend_command(store, feature.name),
    }


def lineage_of(store: Store, name: str) -> dict[str, Provenance]:
    """The provenances of the stored features that ``name`` is derived from, then its own."""
    provenance = store[name].provenance
    lineage: dict[str, Provenance] = {}
    for source, fingerprint in provenance.derived_from.items():
        if source in store and store[source].provenance.fingerprint == fingerprint:
            lineage |= lineage_of(store, source)
    return lineage | {name: provenance}


def _extend_command(store: Store, name: str) -> str | None:
    """The command that adds this feature for new videos. A store that cannot be changed is extended by a new one."""
    lineage = lineage_of(store, name)
    if any("spec" not in provenance.notes for provenance in lineage.values()):
        return None
    writable = store.live and can_hold_writers(store.location)
    words = ["reelcache", "extract", "VIDEOS", "--store", store.location if writable else "NEW_STORE"]
    for part, provenance in lineage.items():
        commit = provenance.notes.get(COMMIT_NOTE, "").partition("@")[2]
        words += ["--feature", provenance.notes["spec"] + (f",revision={commit}" if commit else "")]
        if "weights_file" in provenance.notes:
            words += ["--weights", f"{part}={provenance.notes['weights_file']}"]
    for reader in {provenance.reader or "pyav" for provenance in lineage.values()} - {"pyav"}:
        words += ["--reader", reader]
    return shlex.join(words)
