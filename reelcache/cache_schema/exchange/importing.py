"""Brings features that other tools made into a live store."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, get_args

import numpy as np
import xxhash

from reelcache.cache_schema.arrivals import adding_items
from reelcache.cache_schema.container import tables
from reelcache.cache_schema.container.arrays import to_utf8
from reelcache.cache_schema.container.contents import NoStoreError
from reelcache.cache_schema.container.segments import Format
from reelcache.cache_schema.exchange.array_files import SAVED_AT_ONCE, OneOpenFile
from reelcache.cache_schema.exchange.foreign import ForeignArray, find_arrays
from reelcache.cache_schema.exchange.row_times import WAY_OUT
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.identity import items_of_keys, source_aliases
from reelcache.cache_schema.lengths import require_spans_of_items
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import DAMAGED, Source
from reelcache.cache_schema.store import Store, create_store, open_store
from reelcache.captions.ids import likely_shift, shifted, some
from reelcache.captions.tables import read_id_map, read_text, split_lines
from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.progress import Progress, silent

PathLike = str | os.PathLike[str]
Zeros = Literal["keep", "absent"]
_TYPES = {2: "vectors", 3: "regions", 4: "maps"}


@dataclass(frozen=True)
class ImportSummary:
    """What an import did.

    Attributes:
        imported: The items that now have values.
        unmatched: Keys that fit no item of the store or the id map. They were imported under their own names.
        missing: Items of the store that neither the files nor an earlier import of the feature have.
        failures: Items whose values are unusable, with the reason.
        withdrawn: Items of the files that were left out for that reason.
        passed_over: The files in the folders that hold no arrays, or lack the suffix.
    """

    imported: int
    unmatched: list[str]
    missing: list[str]
    failures: dict[str, str]
    withdrawn: list[str] = field(default_factory=list)
    passed_over: list[str] = field(default_factory=list)


def import_features(
    store: PathLike,
    paths: PathLike | Sequence[PathLike],
    feature: str,
    *,
    id_map: PathLike | None = None,
    ids: PathLike | None = None,
    dataset: str | None = None,
    suffix: str | None = None,
    shift: int | None = None,
    times: str | None = None,
    zeros: Zeros | None = None,
    add: bool = False,
    format: Format | None = None,
    progress: Progress = silent,
) -> ImportSummary:
    """Import .npy, .npz, .pt, .safetensors or HDF5 files, or folders of them, as the field ``values`` of one feature.

    A folder has a file ``{id}{suffix}`` for each video. A file has an array for each video, or one (N, T, D)
    ``dataset`` whose ids are in the file or, one a line, in ``ids``. ``shift`` is added to the number in each key;
    without it, keys that seem to be off by one are refused. All is read and checked before anything is written. The
    fingerprint covers the content, so further items join a feature that is already there only with ``add``.

    ``times`` names the array of the rows' seconds, or is "none" to leave times out. Videos whose zeros may never have
    been written are refused, unless ``zeros`` says to "keep" them or to record them as "absent".
    """
    tables.require_feature_name(feature)
    if zeros not in (None, *get_args(Zeros)):
        raise UsageError(unknown("value of zeros", str(zeros), get_args(Zeros)))
    files = [Path(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)]
    known, aliases = _known_ids(store, feature)
    listed = None if ids is None else [row.cells[0] for row in split_lines(read_text(ids))]
    with closing(OneOpenFile()) as opened:
        entries: list[ForeignArray] = []
        passed_over: list[str] = []
        for path in files:
            found, others = find_arrays(path, opened, known, suffix=suffix, dataset=dataset, ids=listed, times=times)
            entries += found
            passed_over += others
        mapping = {} if id_map is None else read_id_map(id_map, [entry.key for entry in entries], known)
        entries = _shift(entries, shift, known, aliases | mapping)
        items, unmatched = _assign_ids(entries, known, aliases | mapping, expected=bool(known or mapping))
        provenance, fields, checksums = _survey(items, files, zeros, progress)
        target = create_store(store, format=format)
        if feature in target and target[feature].provenance.fingerprint != provenance.fingerprint:
            _require_addable(target[feature], fields, checksums, add=add)
            provenance, fields = target[feature].provenance, target[feature].fields or fields
        stored = target[feature].records if feature in target else {}
        failures = {}
        withdrawn = {id for id in items if id not in known and _was_withdrawn(target, id)}
        unmatched = [key for key in unmatched if not _was_withdrawn(target, key)]
        items = {id: entry for id, entry in items.items() if id not in withdrawn}
        with adding_items(target, dict.fromkeys(items, Source())), target.writer() as writer:
            writer.declare(feature, provenance)
            for done, (id, entry) in enumerate(items.items(), 1):
                progress("importing", done, len(items))
                if id in stored and stored[id].status == "ok":
                    continue
                arrays, _ = _load(entry, zeros or "keep")
                source = Source(arrays["values"].nbytes, 0, checksums[id], entry.file.name)
                if _checksum(arrays) != checksums[id]:
                    raise ReelcacheError(f"{entry.file} changed while it was being imported.")
                if not arrays["values"].size:
                    writer.absent(feature, id, source, "its imported array is empty")
                elif not np.isfinite(arrays["values"]).all():
                    failures[id] = "its imported array holds NaN or infinity"
                    writer.fail(feature, id, source, failures[id])
                else:
                    writer.add(feature, id, {name: arrays[name].astype(fields[name][0]) for name in fields}, source)
    require_spans_of_items(target, items)
    missing = sorted(known.difference(items, stored))
    return ImportSummary(len(target[feature]), unmatched, missing, failures, sorted(withdrawn), passed_over)


def _require_addable(feature: Feature, fields: tables.FieldTypes, checksums: Mapping[str, str], *, add: bool) -> None:
    """Nothing in the files tells whether the same model made them, so the user has to say so."""
    refusal = f"The store already holds other values as {feature.name!r}"
    way_out = "Choose another name, or `reelcache remove` it."
    if feature.provenance.kind != "imported":
        raise ReelcacheError(f"{refusal}, which were extracted and not imported. {way_out}")
    records = {id: feature.records[id] for id in checksums if id in feature.records}
    valued = [id for id, record in records.items() if record.status == "ok" or record.reason.startswith(DAMAGED)]
    if changed := [id for id in valued if records[id].source.hash != checksums[id]]:
        raise ReelcacheError(f"{refusal} for {some(changed)}. {way_out}")
    held = feature.fields or fields
    if held.keys() != fields.keys() or not all(
        shape == held[name][1] and np.can_cast(dtype, held[name][0]) for name, (dtype, shape) in fields.items()
    ):
        raise ReelcacheError(f"{refusal}, with {_describe(held)}. These files have {_describe(fields)}. {way_out}")
    if not add:
        raise ReelcacheError(f"{refusal}. Give --add if these files are more of that feature, or choose another name.")


def _describe(fields: tables.FieldTypes) -> str:
    return " and ".join(f"{dtype} {name} in rows of shape {shape}" for name, (dtype, shape) in fields.items())


def _was_withdrawn(store: Store, key: str) -> bool:
    spellings = [key, f"video{key}", f"vid{key}"] if key.isdigit() else [key]
    return any(map(store.contents.ledger.knows_name, spellings))


def _known_ids(location: PathLike, feature: str) -> tuple[set[str], dict[str, str]]:
    """The store's items, and the other names that its caption files gave them."""
    try:
        store = open_store(location)
    except NoStoreError:
        return set(), {}
    annotations = store.annotations()
    known = {*annotations, *(id for name in store if name != feature for id in store[name].records)}
    return known, source_aliases(annotations)


def _shift(
    entries: list[ForeignArray], shift: int | None, known: set[str], aliases: Mapping[str, str]
) -> list[ForeignArray]:
    """Keys 0 to N-1 fit all but one of the ids 1 to N, and would give each video the next one's features."""
    keys = [entry.key for entry in entries]
    if shift is not None:
        return [replace(entry, key=key) for entry, key in zip(entries, shifted(keys, shift), strict=True)]

    def count_fitting(names: list[str]) -> int:
        return len(items_of_keys(names, aliases).keys() | items_of_keys(names, known).keys())

    if step := likely_shift(keys, len(known or aliases), count_fitting):
        raise ReelcacheError(
            f"The keys ({some(keys)}) look shifted by one against the ids ({some(sorted(aliases or known))}), as when "
            "one side counts from 0 and the other from 1, so each video would get its neighbour's features. "
            f"If the key {keys[0]!r} is the item numbered one {'higher' if step > 0 else 'lower'}, add --shift {step}. "
            "If the keys are right as they are, add --shift 0."
        )
    return entries


def _assign_ids(
    entries: list[ForeignArray], known: set[str], aliases: Mapping[str, str], *, expected: bool
) -> tuple[dict[str, ForeignArray], list[str]]:
    keys = [entry.key for entry in entries]
    mapped = {key: aliases[alias] for key, alias in items_of_keys(keys, aliases).items()}
    found = items_of_keys((mapped.get(key, key) for key in keys), known)
    items: dict[str, ForeignArray] = {}
    unmatched = []
    for entry in entries:
        name = mapped.get(entry.key, entry.key)
        id = found.get(name, name)
        if name not in found:
            if entry.numbered and entry.key not in mapped and name.isdigit():
                id = f"video{name}"
            if expected and (known or entry.key not in mapped):
                unmatched.append(entry.key)
        if (other := items.setdefault(id, entry)) is not entry:
            raise ReelcacheError(
                f"{other.key!r} in {other.file} and {entry.key!r} in {entry.file} are both the item {id!r}. Keep one."
            )
    return items, unmatched


def _load(entry: ForeignArray, zeros: Zeros | None) -> tuple[dict[str, np.ndarray], bool]:
    """An item's fields, and whether its values are zeros that may never have been written."""
    loaded = entry.load()
    values = loaded.values
    if values.dtype.kind not in "biuf" or not values.ndim:
        raise ReelcacheError(
            f"{entry.key!r} in {entry.file} is {values.dtype} {values.shape}, not an array of numbers."
        )
    arrays = {"values": np.ascontiguousarray(np.atleast_2d(values), values.dtype.newbyteorder("<"))}
    if loaded.blank and zeros != "keep":
        return {"values": arrays["values"][:0]}, True
    if loaded.times is not None:
        arrays["times"] = loaded.times
    return arrays, loaded.blank


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    return f"{tables.item_checksum(arrays, {name: tables.field_checksum(arrays[name]) for name in arrays}):016x}"


def _left_by_a_dead_writer(blank: Sequence[ForeignArray], files_with_values: set[Path]) -> list[str]:
    """The keys whose zeros are suspect.

    A writer that dies leaves a stack part filled or, if it fills the file itself, not filled at all. So zeros are
    believed only of a whole shard that was saved at once, beside other shards that have values.
    """
    return [
        entry.key
        for entry in blank
        if not files_with_values or entry.file in files_with_values or entry.file.suffix.lower() not in SAVED_AT_ONCE
    ]


def _survey(
    items: Mapping[str, ForeignArray], files: list[Path], zeros: Zeros | None, progress: Progress
) -> tuple[Provenance, tables.FieldTypes, dict[str, str]]:
    """Read everything once, for the fields that all items share and for the hash of the content."""
    fields: tables.FieldTypes = {}
    checksums, first, blank = {}, "", []
    files_with_values = set()
    for id, entry in items.items():
        arrays, is_blank = _load(entry, zeros)
        if is_blank:
            blank.append(entry)
        else:
            files_with_values.add(entry.file)
        checksums[id] = _checksum(arrays)
        progress("checking", len(checksums), len(items))
        if arrays["values"].size:
            own = tables.fields_of(arrays, what=f"{entry.key!r} in {entry.file}")
            fields, first = fields or own, first or entry.key
            if own["values"][1] != fields["values"][1]:
                raise ReelcacheError(
                    f"{entry.key!r} in {entry.file} has rows of shape {own['values'][1]}, but {first!r} has "
                    f"{fields['values'][1]}. Import each feature under its own name."
                )
            if own.keys() != fields.keys():
                with_times, without = (entry.key, first) if "times" in own else (first, entry.key)
                raise ReelcacheError(f"{with_times!r} has times, but {without!r} has none. {WAY_OUT}")
            fields = {name: (np.result_type(fields[name][0], own[name][0]), own[name][1]) for name in fields}
    if blank and zeros is None:
        if suspect := _left_by_a_dead_writer(blank, files_with_values):
            raise ReelcacheError(
                f"{len(suspect):,} of the {len(items):,} arrays ({some(suspect)}) were never written or are all zeros, "
                "as when their writer has died. Make the file again. Or add --zeros absent to record that these items "
                "have no values, or --zeros keep if zeros are their values."
            )
        return _survey(items, files, "keep", progress)
    if not fields:
        raise ReelcacheError(f"All arrays in {', '.join(map(str, files))} are empty.")
    content = xxhash.xxh3_128_hexdigest(to_utf8("".join(f"{id}\0{checksums[id]}" for id in sorted(checksums))))
    provenance = Provenance(
        kind="imported",
        type=_TYPES.get(len(fields["values"][1]) + 1, "arrays"),
        settings={},
        identity={"content": content},
        notes={"files": [path.resolve().name for path in files]},
    )
    return provenance, fields, checksums
