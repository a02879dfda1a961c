"""Merges stores into the one file or folder that is shared, and makes a live store of that again."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from reelcache.atomic import clear_leftovers, publishing
from reelcache.cache_schema.container.files import disk_usage
from reelcache.cache_schema.container.live import claim_name, publish_segment
from reelcache.cache_schema.container.segments import Format, Segment, write_container
from reelcache.cache_schema.container.tables import (
    ANNOTATIONS,
    LEDGER,
    WEIGHTS_SUFFIX,
    GroupData,
    annotation_table,
    id_digest,
    ledger_table,
)
from reelcache.cache_schema.identity import tie
from reelcache.cache_schema.maintenance.merge import merged_feature
from reelcache.cache_schema.records import Annotation, DamageError, Record
from reelcache.cache_schema.store import Store, create_store, open_store
from reelcache.captions.ids import some
from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.progress import Progress, silent

logger = logging.getLogger(__name__)

MAX_ABOUT_CHARACTERS = 50_000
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
    licence: str | None = None,
    citation: str | None = None,
    description: str | None = None,
    progress: Progress = silent,
) -> PackSummary:
    """Merge live or packed stores into ``out``, an ``.h5`` file or a ``.zarr`` folder, in bounded memory.

    ``features`` and ``splits`` keep only those named. Every item is checked on the way. Where stores disagree about
    an item, the last one wins, with a warning. ``out`` appears only when whole, and replaces only a packed store.
    It carries ``licence``, ``citation`` and ``description``, each by default that of the stores.
    """
    target = _checked_target(out)
    sources = [open_store(location) for location in stores]
    about = _about(sources, {"licence": licence, "citation": citation, "description": description})
    clear_leftovers(target.parent)
    while True:
        try:
            return _pack(sources, target, features, splits, about, progress)
        except DamageError as error:
            if not any(store.contents.was_compacted(store.contents.reopened()) for store in sources):
                raise DamageError(f"Nothing was packed: {error}. Run `reelcache verify` on each store.") from error
            for store in sources:
                store.refresh()


def unpack_store(
    packed: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    format: Format | None = None,
    progress: Progress = silent,
) -> PackSummary:
    """Copy a store, which may be packed or at a URL, into a new live store that can be extended.

    ``format`` defaults to that of ``packed``. Every item is checked, and ``out`` appears only when whole.
    """
    source, target = open_store(packed), Path(out).expanduser().absolute()
    if "://" in os.fspath(out) or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
        raise ReelcacheError(f"Cannot unpack into {out}. Give a local folder that is new or empty.")
    groups, annotations = {}, source.annotations()
    for name in source.contents.claimed:
        parts = _choose_rows(name, [source], None)
        groups[name] = merged_feature(name, source[name].provenance, 0, parts, partial(progress, f"unpacking {name}"))
        groups[name].columns["generations"][:] = 1
    if annotations:
        groups[ANNOTATIONS] = annotation_table(annotations, [1] * len(annotations))
    if source.about:
        groups[LEDGER] = ledger_table({}, about=source.about)
    target.parent.mkdir(parents=True, exist_ok=True)
    clear_leftovers(target.parent)
    with publishing(target) as temporary:
        store = create_store(temporary, format=format or source.format)
        for name, provenance in source.contents.claimed.items():
            claim_name(temporary, name, provenance, {})
        publish_segment(temporary, store.format, 1, groups)
    return PackSummary({name: len(source[name]) for name in source}, len(annotations), disk_usage(target)[1])


def _about(stores: Sequence[Store], given: dict[str, str | None]) -> dict[str, str]:
    """What is given, or else what the stores say. Their citations and descriptions add up, and licences must agree."""
    about = {}
    for key, text in given.items():
        said = list(dict.fromkeys(store.about.get(key, "") for store in stores)) if text is None else [text]
        if key == "licence" and len(said) > 1:
            raise ReelcacheError(
                f"The stores' licences differ: {some(one or 'none' for one in said)}. Give the whole's with --licence."
            )
        about[key] = "\n\n".join(filter(None, said)).replace("\r\n", "\n").strip()
        if len(about[key]) > MAX_ABOUT_CHARACTERS or re.search("[\0\ud800-\udfff]", about[key]):
            raise UsageError(f"The {key} must be UTF-8 text of at most {MAX_ABOUT_CHARACTERS:,} characters.")
    return {key: text for key, text in about.items() if text}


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
    stores: list[Store],
    target: Path,
    features: Sequence[str],
    splits: Sequence[str],
    about: dict[str, str],
    progress: Progress,
) -> PackSummary:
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
        if keepers := [store for store in owners if name + WEIGHTS_SUFFIX in store]:
            holders[name + WEIGHTS_SUFFIX] = keepers[-1:]
    annotations: dict[str, Annotation] = {}
    for store in stores:
        newer = store.annotations()
        _warn_of_conflicts("annotations", store, [id for id in newer if annotations.get(id, newer[id]) != newer[id]])
        annotations = {id: note for id, note in annotations.items() if not _withdrew(store, id)} | newer
    if len(stores) > 1:  # One store's captions may have waited for another's items.
        annotations = tie(annotations, {id: one for store in stores for id, one in store.item_sources().items()}, {})
    known = {note.split for note in annotations.values() if note.split}
    for split in splits:
        if split not in known:
            raise ReelcacheError(unknown("split", split, known))
    members = None
    if splits:
        annotations = {id: note for id, note in annotations.items() if note.split in splits}
        members = set(annotations)

    def groups() -> Iterator[tuple[str, GroupData]]:
        for name, sources in holders.items():
            attached = name.endswith(WEIGHTS_SUFFIX)
            parts = _choose_rows(name, sources if attached else stores, None if attached else members)
            provenance = sources[0][name].provenance.with_notes_of(source[name].provenance for source in sources)
            yield name, merged_feature(name, provenance, 0, parts, partial(progress, f"packing {name}"))
        if annotations:
            yield ANNOTATIONS, annotation_table(annotations, [1] * len(annotations))

    target.parent.mkdir(parents=True, exist_ok=True)
    write_container(target, _FORMATS[target.suffix], groups(), about)
    packed = open_store(target)
    return PackSummary({name: len(packed[name]) for name in packed}, len(annotations), disk_usage(target)[1])


def _choose_rows(name: str, stores: list[Store], wanted: set[str] | None) -> list[tuple[Segment, np.ndarray]]:
    owners: dict[str, Store] = {}
    for store in stores:
        owners = {id: owner for id, owner in owners.items() if not _withdrew(store, id)}
        if name not in store:
            continue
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
    for store in (store for store in stores if name in store):
        store[name].require_undamaged(id for id, owner in owners.items() if owner is store)
        latest = store.contents.latest(name)
        positions = [position for id, position in latest.positions.items() if owners.get(id) is store]
        parts += latest.by_segment(np.sort(np.array(positions, np.int64)))
    return parts


def _withdrew(store: Store, id: str) -> bool:
    return bool(store.contents.withdrawn) and id_digest(id) in store.contents.withdrawn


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
