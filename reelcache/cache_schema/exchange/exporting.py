"""Writes one field of a feature in the layouts that other tools read."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from reelcache.atomic import publishing
from reelcache.cache_schema.container.arrays import to_utf8
from reelcache.cache_schema.container.hdf5 import new_hdf5
from reelcache.cache_schema.container.items import ItemArrays
from reelcache.cache_schema.exchange import parquet_table
from reelcache.cache_schema.exchange.array_files import KEYS_ATTRIBUTE
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.records import Annotation
from reelcache.cache_schema.store import open_store
from reelcache.captions.entries import SPLIT_NAMES
from reelcache.captions.ids import match_ids, some
from reelcache.captions.tables import read_id_map
from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.outputs import OutputFile, checked_path, new_folder
from reelcache.progress import Progress, silent

ExportLayout = Literal["npy", "hdf5", "stacked", "parquet"]
_CAPTIONS = "captions.json"
_OTHER_FORMATS = (".h5", ".hdf5", ".parquet", ".csv", ".json", ".npy", ".npz", ".pt", ".safetensors", ".zarr", ".zip")


@dataclass(frozen=True)
class ExportSummary:
    """``unmatched`` items are not in the id map, and kept their ids. ``skipped`` ones are absent or failed."""

    exported: int
    unmatched: list[str]
    skipped: list[str]
    captions: Path | None = None


def export_features(
    store: str | os.PathLike[str],
    feature: str,
    out: str | os.PathLike[str],
    *,
    layout: ExportLayout | None = None,
    field: str = "values",
    id_map: str | os.PathLike[str] | None = None,
    bare_numbers: bool = False,
    suffix: str = "",
    splits: Sequence[str] = (),
    captions: bool = False,
    overwrite: bool = False,
    progress: Progress = silent,
) -> ExportSummary:
    """Write a feature to ``out``, which appears only when whole. Only ``overwrite`` replaces a file.

    The layouts are ``npy``, a folder of ``{id}{suffix}.npy``; ``hdf5``, a dataset for each item, which is the default
    for a name ending in .h5; ``stacked``, an (N, T, D) dataset ``feats`` beside ``ids``, in natural order; and
    ``parquet``, a table with a row for each item, which also has the feature's other fields and the annotations.
    ``bare_numbers`` writes video7010 as "7010". ``splits`` keeps only their items. ``captions`` writes the items'
    captions, splits and categories too: as captions.json in the folder, or as NAME.captions.json beside NAME.h5.
    """
    layout = _layout(out, layout)
    is_table = layout == "parquet"
    captions = captions and not is_table  # A table has them in any case.
    target = (new_folder if layout == "npy" else checked_path)(out, [store, id_map]).absolute()
    beside = target / _CAPTIONS if layout == "npy" else target.with_suffix(f".{_CAPTIONS}")
    if layout != "npy":
        for path in [target, beside] if captions else [target]:
            OutputFile(path, command="export", inputs=[store, id_map], overwrite=overwrite)
    opened = open_store(store)
    source, notes = opened[feature], opened.annotations() if splits or captions or is_table else {}
    if captions and not notes:
        raise ReelcacheError(f"{store} has no captions or splits. Add them with `reelcache annotate`.")
    wanted = _members(notes, splits) & source.records.keys() if splits else set(source.records)
    source.require_undamaged(wanted)
    fields = _fields(source, field, is_table=is_table)
    if not (ids := [id for id in source.ids if id in wanted]):
        where = f" in {', '.join(splits)}" if splits else ""
        raise ReelcacheError(f"{feature!r} has no items to export{where}.")
    keys, unmatched = _keys(ids, id_map, bare_numbers, suffix)

    def items() -> Iterator[tuple[str, ItemArrays, Annotation | None]]:
        for done, (id, item) in enumerate(source.read_many(keys, fields), 1):
            yield keys[id], item, notes.get(id)
            progress("exporting", done, len(keys))

    arrays = ((key, item[field]) for key, item, _ in items())
    target.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        # The captions appear after the features, and only with them.
        draft = stack.enter_context(publishing(beside)) if captions and layout != "npy" else None
        temporary = stack.enter_context(publishing(target))
        if is_table:
            parquet_table.write_table(temporary, items(), timed=any(notes[id].spans for id in notes.keys() & keys))
        elif layout == "npy":
            for key, array in arrays:
                (temporary / key).parent.mkdir(parents=True, exist_ok=True)
                np.save(temporary / f"{key}.npy", array)
        else:
            with new_hdf5(temporary, libver="earliest") as (root, check_disk):
                root.attrs[KEYS_ATTRIBUTE] = "numbers" if bare_numbers else "ids"
                put = _stack(root, source, field, keys) if layout == "stacked" else root.__setitem__
                for key, array in arrays:
                    put(key, array)
                    check_disk()
        if captions:
            records = (_record(key.removesuffix(suffix), notes[id]) for id, key in keys.items() if id in notes)
            (draft or temporary / _CAPTIONS).write_bytes(to_utf8("[\n" + ",\n".join(records) + "\n]\n"))
    return ExportSummary(len(keys), unmatched, sorted(wanted - keys.keys()), beside if captions else None)


def _fields(source: Feature, field: str, *, is_table: bool) -> list[str]:
    """A table has all fields or, where another than ``values`` is named, that one with its times."""
    if is_table and field == "values":
        return sorted(source.fields, key=lambda name: name != "values")
    if is_table:
        return list(dict.fromkeys([field, *(name for name in ("times", "end_times") if name in source.fields)]))
    if field in source.fields and source.fields[field][0].kind == "T":
        raise ReelcacheError(f"{field!r} is text, and this layout holds numbers. Export it to a .parquet file.")
    return [field]


def _layout(out: str | os.PathLike[str], layout: ExportLayout | None) -> ExportLayout:
    """A name that promises one format never gets another. A folder with a dot in its name needs ``layout``."""
    if layout not in (None, *get_args(ExportLayout)):
        raise UsageError(unknown("layout", str(layout), get_args(ExportLayout)))
    suffix = Path(out).suffix.lower()
    if suffix == parquet_table.SUFFIX and layout in (None, "parquet"):
        return "parquet"
    if suffix in (".h5", ".hdf5") and layout not in ("npy", "parquet"):
        return layout or "hdf5"
    is_folder = not suffix or os.fspath(out).endswith("/") or Path(out).expanduser().is_dir()
    if layout is None and is_folder:
        return "npy"
    if layout is None or (suffix in _OTHER_FORMATS and not is_folder):
        raise UsageError(
            f"Cannot export as {suffix}{f' with --layout {layout}' if layout else ''}. "
            "Name an .h5 or .parquet file, or a folder for .npy files (end its name with /)."
        )
    return layout


def _members(notes: Mapping[str, Annotation], splits: Sequence[str]) -> set[str]:
    known = {note.split for note in notes.values() if note.split}
    names = {SPLIT_NAMES.get(split.lower(), split) for split in splits}
    if missing := names - known:
        raise ReelcacheError(unknown("split", min(missing), known))
    return {id for id, note in notes.items() if note.split in names}


def _record(key: str, note: Annotation) -> str:
    """A line that ``annotate`` reads back."""
    record = {"id": key, "split": note.split, "category": note.category, "captions": note.captions}
    timed = {"timestamps": [span or (None, None) for span in note.spans]} if note.spans else {}
    marked = {"written_by": note.written_by} if note.written_by else {}
    return json.dumps(record | timed | marked, ensure_ascii=False)


def _keys(
    ids: list[str], id_map: str | os.PathLike[str] | None, bare_numbers: bool, suffix: str
) -> tuple[dict[str, str], list[str]]:
    """The name that each item is written under, and the items that the id map lacks."""
    mapping = {} if id_map is None else read_id_map(id_map, (), ids)
    items = match_ids(mapping.values(), ids)
    aliases = {items[name]: alias for alias, name in mapping.items() if name in items}
    owners: dict[str, str] = {}
    for id in ids:
        key = aliases.get(id, id)
        if bare_numbers:
            if not (match := re.fullmatch(r"\D*(\d+)", key)):
                raise ReelcacheError(f"{key!r} is not a word and a number, like video7010. Number it with --id-map.")
            key = match[1]
        key += suffix
        if {"", ".", ".."} & set(key.split("/")):
            raise ReelcacheError(f"{key!r} cannot name a file or a dataset. Rename it with --id-map.")
        if owners.setdefault(key, id) != id:
            raise ReelcacheError(f"The items {some([owners[key], id])} would both be written as {key!r}.")
    return {id: key for key, id in owners.items()}, [id for id in ids if mapping and id not in aliases]


def _stack(root: Any, source: Feature, field: str, keys: dict[str, str]) -> Callable[[str, np.ndarray], None]:
    import h5py

    # video2 goes before video10, since the tools that read this layout take a video's number as its row.
    order = sorted(keys.values(), key=lambda key: re.sub(r"\d+", lambda number: number[0].zfill(20), key))
    rows = {key: row for row, key in enumerate(order)}
    first_id = next(iter(keys))
    first = source.read(first_id, [field])[field]
    root.create_dataset("ids", data=list(map(to_utf8, order)), dtype=h5py.string_dtype())
    stacked = root.create_dataset("feats", (len(order), *first.shape), first.dtype)

    def put(key: str, array: np.ndarray) -> None:
        if array.shape != first.shape:
            raise ReelcacheError(
                f"{key!r} has {len(array)} rows and {keys[first_id]!r} has {len(first)}. "
                "To stack them, extract with frames=N; or choose another layout."
            )
        stacked[rows[key]] = array

    return put
