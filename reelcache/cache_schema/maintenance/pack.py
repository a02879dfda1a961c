"""Merges stores into the one file or folder that is shared."""

import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from reelcache.cache_schema.container.files import clear_leftovers, disk_usage
from reelcache.cache_schema.container.segments import Format, Segment, write_container
from reelcache.cache_schema.container.tables import ANNOTATIONS, WEIGHTS_SUFFIX, GroupData, annotation_table
from reelcache.cache_schema.maintenance.merge import merged_feature
from reelcache.cache_schema.records import Annotation, DamageError, Record
from reelcache.cache_schema.store import Store, open_store
from reelcache.captions.ids import some
from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.progress import Progress, silent

logger = logging.getLogger(__name__)

_FORMATS: dict[str, Format] = {".h5": "hdf5", ".hdf5": "hdf5", ".zarr": "zarr"}


@dataclass(frozen=True)
class PackSummary:
    """The number of items with values in each feature, the number of annotated items, and the size on disk."""

    items: dict[str, int]
    annotated: int
    disk_bytes: int


def pack_stores(
    stores: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    features: Sequence[str] = (),
    splits: Sequence[str] = (),
    progress: Progress = silent,
) -> PackSummary:
    """Merge live or packed stores into ``out``, an ``.h5`` file or a ``.zarr`` folder, in bounded memory.

    ``features`` and ``splits`` keep only those named. Every item is checked on the way. Where stores disagree about
    an item, the last one wins, with a warning. ``out`` appears only when whole, and replaces only a packed store.
    """
    target = _checked_target(out)
    sources = [open_store(location) for location in stores]
    clear_leftovers(target.parent)
    while True:
        try:
            return _pack(sources, target, features, splits, progress)
        except DamageError as error:
            if not any(store.contents.was_compacted(store.contents.reopened()) for store in sources):
                raise DamageError(f"Nothing was packed: {error}. Run `reelcache verify` on each store.") from error
            for store in sources:
                store.refresh()


def _checked_target(out: str | os.PathLike[str]) -> Path:
    target = Path(out).expanduser()
    if target.suffix not in _FORMATS or "://" in os.fspath(out):
        raise UsageError(f"Cannot pack into {out}. Give a local path that ends in .h5 or .zarr.")
    if target.exists():
        try:
            store = open_store(target)
            replaceable = not store.live and store.format == _FORMATS[target.suffix]
        except ReelcacheError:
            replaceable = False
        if not replaceable:
            raise ReelcacheError(f"{out} exists and is not a packed store. Move it away, or choose another name.")
    return target


def _pack(
    stores: list[Store], target: Path, features: Sequence[str], splits: Sequence[str], progress: Progress
) -> PackSummary:
    for store in stores:
        for reason in store.contents.snapshot.unreadable.values():
            raise DamageError(reason)
    available = sorted({name for store in stores for name in store})
    for name in features:
        if name not in available:
            raise ReelcacheError(unknown("feature", name, available))
    holders = {name: [store for store in stores if name in store] for name in sorted(set(features)) or available}
    for name, (first, *others) in holders.items():
        for other in others:
            if lines := first[name].provenance.differences(other[name].provenance):
                raise ReelcacheError(
                    f"{name!r} was made in different ways ({first.location} -> {other.location}):\n  "
                    + "\n  ".join(lines)
                    + "\nOne name cannot hold both. Leave it out with --feature, or extract one of them again."
                )
    for name, owners in list(holders.items()):
        if attached := [store for store in owners if name + WEIGHTS_SUFFIX in store]:
            holders[name + WEIGHTS_SUFFIX] = attached[-1:]
    annotations: dict[str, Annotation] = {}
    for store in stores:
        newer = store.annotations()
        _warn_of_conflicts("annotations", store, [id for id in newer if annotations.get(id, newer[id]) != newer[id]])
        annotations |= newer
    known = {note.split for note in annotations.values() if note.split}
    for split in splits:
        if split not in known:
            raise ReelcacheError(unknown("split", split, known))
    if splits:
        annotations = {id: note for id, note in annotations.items() if note.split in splits}

    def groups() -> Iterator[tuple[str, GroupData]]:
        for name, sources in holders.items():
            whole = not splits or name.endswith(WEIGHTS_SUFFIX)
            parts = _choose_rows(name, sources, None if whole else set(annotations))
            provenance = sources[0][name].provenance.with_notes_of(source[name].provenance for source in sources)
            yield name, merged_feature(name, provenance, 0, parts, partial(progress, f"packing {name}"))
        if annotations:
            yield ANNOTATIONS, annotation_table(annotations, [1] * len(annotations))

    target.parent.mkdir(parents=True, exist_ok=True)
    write_container(target, _FORMATS[target.suffix], groups())
    packed = open_store(target)
    return PackSummary({name: len(packed[name]) for name in packed}, len(annotations), disk_usage(target)[1])


def _choose_rows(name: str, stores: list[Store], wanted: set[str] | None) -> list[tuple[Segment, np.ndarray]]:
    owners: dict[str, Store] = {}
    for store in stores:
        conflicts = []
        for id in store[name].records:
            if id in owners:
                old, new = owners[id][name].records[id], store[name].records[id]
                if old.source.hash and new.source.hash and _content(old) != _content(new):
                    conflicts.append(id)
                elif _worth(old) > _worth(new):
                    continue
            if wanted is None or id in wanted:
                owners[id] = store
        _warn_of_conflicts(f"source files for {name!r}", store, conflicts)
    parts: list[tuple[Segment, np.ndarray]] = []
    for store in stores:
        latest = store.contents.latest(name)
        positions = [position for id, position in latest.positions.items() if owners.get(id) is store]
        parts += latest.by_segment(np.sort(np.array(positions, np.int64)))
    return parts


def _content(record: Record) -> tuple[str, float | None, float | None]:
    return record.source.hash, record.source.start_seconds, record.source.end_seconds


def _worth(record: Record) -> tuple[bool, bool, bool]:
    return record.status != "failed", record.status == "ok", not record.partial


def _warn_of_conflicts(what: str, store: Store, ids: list[str]) -> None:
    if ids:
        logger.warning(
            "%d items (%s) have other %s in %s than in an earlier store. The later store wins.",
            *(len(ids), some(ids), what, store.location),
        )
