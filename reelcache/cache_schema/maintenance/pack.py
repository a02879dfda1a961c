"""Merges stores into the one file or folder that is shared, and makes a live store of that again."""

import os
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from reelcache.atomic import clear_leftovers, publishing
from reelcache.cache_schema.attachments import attach_files
from reelcache.cache_schema.container.files import disk_usage
from reelcache.cache_schema.container.ledger import Ledger
from reelcache.cache_schema.container.publish import claim_name, publish_segment
from reelcache.cache_schema.container.segments import Format, Segment, write_container
from reelcache.cache_schema.container.tables import (
    ANNOTATIONS,
    LEDGER,
    WEIGHTS_SUFFIX,
    GroupData,
    annotation_table,
    ledger_table,
)
from reelcache.cache_schema.maintenance.agreement import joined_annotations, require_made_alike, superseded_items
from reelcache.cache_schema.maintenance.merge import merged_feature
from reelcache.cache_schema.maintenance.replacing import PackPlan, objection_to_replacing
from reelcache.cache_schema.maintenance.sharing import require_plain_name, shared_annotations, with_shared_records
from reelcache.cache_schema.records import Annotation, DamageError, Record
from reelcache.cache_schema.store import Store, create_store, despite_compaction, open_store
from reelcache.cache_schema.word_vectors import files_for_captions
from reelcache.captions.ids import some
from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.outputs import checked_path, new_folder, require_no_loss
from reelcache.progress import Progress, silent

MAX_ABOUT_CHARACTERS = 50_000
_FORMATS: dict[str, Format] = {".h5": "hdf5", ".hdf5": "hdf5", ".zarr": "zarr"}


@dataclass(frozen=True)
class PackSummary:
    """The number of items with values in each feature, the number of annotated items, and the size on disk.

    ``withdrawn`` are the items of one store that were left out because another has withdrawn them.
    """

    items: dict[str, int]
    annotated: int
    disk_bytes: int
    withdrawn: list[str] = field(default_factory=list)


def pack_stores(
    stores: Sequence[str | os.PathLike[str]],
    out: str | os.PathLike[str],
    *,
    features: Sequence[str] = (),
    splits: Sequence[str] = (),
    licence: str | None = None,
    citation: str | None = None,
    description: str | None = None,
    last_wins: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> PackSummary:
    """Merge live or packed stores into ``out``, an ``.h5`` file or a ``.zarr`` folder, in bounded memory.

    ``features`` and ``splits`` keep only those named. Every item is checked on the way. Stores that disagree about
    an item are refused, unless ``last_wins``. ``out`` appears only when whole, and without ``overwrite`` replaces
    only a pack that holds no more. It carries ``licence``, ``citation`` and ``description``, each by default that of
    the stores.
    """
    target = checked_path(out, stores)
    if target.suffix not in _FORMATS:
        raise UsageError(f"Cannot pack into {out}. Give a local path that ends in .h5 or .zarr.")
    sources = [open_store(location) for location in stores]
    about = _about(sources, {"licence": licence, "citation": citation, "description": description})
    clear_leftovers(target.parent)

    def pack() -> PackSummary:
        plan = _plan(sources, features, splits, about, last_wins=last_wins)
        require_no_loss(target, objection_to_replacing(target, plan), overwrite=overwrite)
        return _write(sources, plan, target, progress)

    try:
        return despite_compaction(sources, pack)
    except DamageError as error:
        raise DamageError(f"Nothing was packed: {error}. Run `reelcache verify` on each store.") from error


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
    source, target = open_store(packed), new_folder(out, [packed]).absolute()
    return despite_compaction([source], lambda: _unpack(source, target, format, progress))


def _unpack(source: Store, target: Path, format: Format | None, progress: Progress) -> PackSummary:
    groups, annotations, withdrawals = {}, source.annotations(), source.contents.ledger.standing_rows()
    for name in source.contents.claimed:
        parts = _rows(name, [source], dict.fromkeys(source[name].records, source))
        groups[name] = merged_feature(name, source[name].provenance, 0, parts, partial(progress, f"unpacking {name}"))
        groups[name].columns["generations"][:] = 1
    if annotations:
        groups[ANNOTATIONS] = annotation_table(annotations, [1] * len(annotations))
    if source.about or withdrawals:
        groups[LEDGER] = ledger_table(withdrawals, about=source.about)
    target.parent.mkdir(parents=True, exist_ok=True)
    clear_leftovers(target.parent)
    with publishing(target) as temporary:
        store = create_store(temporary, format=format or source.format)
        for name, provenance in source.contents.claimed.items():
            claim_name(store.contents.folder(), name, provenance, {})
        publish_segment(store.contents, lambda _: groups)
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


def _plan(
    stores: list[Store], features: Sequence[str], splits: Sequence[str], about: dict[str, str], *, last_wins: bool
) -> PackPlan:
    available = sorted({name for store in stores for name in store})
    for name in features:
        if name not in available:
            raise ReelcacheError(unknown("feature", name, available))
    names = sorted(set(features)) or available
    for name in names:
        require_made_alike(name, stores)
    ledger = Ledger.joined(store.contents.ledger for store in stores)
    superseded = superseded_items(stores, ledger, last_wins=last_wins)
    annotations = joined_annotations(stores, ledger, last_wins=last_wins)
    known = {note.split for note in annotations.values() if note.split}
    for split in splits:
        if split not in known:
            raise ReelcacheError(unknown("split", split, known))
    if splits:
        annotations = {id: note for id, note in annotations.items() if note.split in splits}

    def is_wanted(number: int, id: str) -> bool:
        return (not splits or id in annotations) and id not in superseded[number] and not ledger.is_withdrawn(id)

    owners = {name: _owners(name, stores, is_wanted) for name in names}
    items = {id for store in stores for id in store.item_sources()}
    return PackPlan(owners, shared_annotations(annotations, items), about, ledger)


def _write(stores: list[Store], plan: PackPlan, target: Path, progress: Progress) -> PackSummary:
    def groups(scratch: Store) -> Iterator[tuple[str, GroupData]]:
        for name, owners in plan.owners.items():
            made = [store[name].provenance for store in stores if name in store]
            require_plain_name(name, made[0])
            shared, parts = made[0].with_notes_of(made).for_sharing(), _rows(name, stores, owners)
            yield (
                name,
                with_shared_records(merged_feature(name, shared, 0, parts, partial(progress, f"packing {name}"))),
            )
            yield from _attached_group(name, stores, plan.annotations.values(), scratch)
        if plan.annotations:
            yield ANNOTATIONS, annotation_table(plan.annotations, [1] * len(plan.annotations))
        if plan.ledger.rows:
            yield LEDGER, ledger_table(plan.ledger.rows)

    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="reelcache-") as folder:
        write_container(target, _FORMATS[target.suffix], groups(create_store(folder)), plan.about)
    packed = open_store(target)
    withdrawn = sorted({id for store in stores for id in store.item_sources() if plan.ledger.is_withdrawn(id)})
    counts = {name: len(packed[name]) for name in packed}
    return PackSummary(counts, len(plan.annotations), disk_usage(target)[1], withdrawn)


def _attached_group(
    name: str, stores: list[Store], annotations: Iterable[Annotation], scratch: Store
) -> Iterator[tuple[str, GroupData]]:
    """The feature's attached files, if it has any. They are filtered on their way through the store ``scratch``."""
    group = name + WEIGHTS_SUFFIX
    keepers = [store for store in stores if name in store and group in store]
    if keepers and (files := files_for_captions(keepers[-1], name, annotations)):
        attach_files(scratch, name, keepers[-1][name].provenance, files)
        parts = _rows(group, [scratch], dict.fromkeys(files, scratch))
        yield group, merged_feature(group, scratch[group].provenance, 0, parts)


def _owners(name: str, stores: list[Store], is_wanted: Callable[[int, str], bool]) -> dict[str, Store]:
    """``is_wanted`` takes a store's number and an id. The last store's record counts, unless it has less."""
    owners: dict[str, Store] = {}
    for number, store in enumerate(stores):
        for id in store[name].records if name in store else ():
            if id in owners and _worth(owners[id][name].records[id]) > _worth(store[name].records[id]):
                continue
            if is_wanted(number, id):
                owners[id] = store
    return owners


def _rows(name: str, stores: list[Store], owners: Mapping[str, Store]) -> list[tuple[Segment, np.ndarray]]:
    parts: list[tuple[Segment, np.ndarray]] = []
    for store in (store for store in stores if name in store):
        store[name].require_undamaged(id for id, owner in owners.items() if owner is store)
        latest = store.contents.latest(name)
        positions = [position for id, position in latest.positions.items() if owners.get(id) is store]
        parts += latest.by_segment(np.sort(np.array(positions, np.int64)))
    return parts


def _worth(record: Record) -> tuple[bool, bool, bool]:
    return record.status != "failed", record.status == "ok", not record.partial
