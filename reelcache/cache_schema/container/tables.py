"""The groups of a container, as columns with one row for each item."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import xxhash

from reelcache.cache_schema.container.arrays import Layout, to_utf8
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation, Source
from reelcache.errors import ReelcacheError, UsageError

FORMAT_VERSION = 1
WEIGHTS_SUFFIX = ".weights"  # Ends the name of a group that holds a feature's weights rather than items.
ANNOTATIONS = "annotations"
RECORD_COLUMNS = {
    "ids": "O",
    "status": "u1",
    "partial": "u1",
    "generations": "i8",
    "checksums": "u8",
    "sources": "O",
    "reasons": "O",
}
ANNOTATION_COLUMNS = (
    "ids",
    "generations",
    "checksums",
    "splits",
    "categories",
    "source_ids",
    "captions",
    "captions_offsets",
)
_SAFE_NAME = re.compile(r"(?!__)\w[\w.+-]{0,127}", re.ASCII)
_NAME_RULE = "Use up to 128 letters, digits and the signs _ . + -, starting with a letter or digit"

FieldTypes = dict[str, tuple[np.dtype, tuple[int, ...]]]
"""Each field's dtype and the shape of one of its rows."""


@dataclass(frozen=True)
class GroupData:
    """A group to be written. ``rows(field, layout, framing)`` gives a field's rows, as ``encode_chunks`` takes them."""

    attributes: dict[str, Any]
    columns: dict[str, np.ndarray]
    fields: FieldTypes = field(default_factory=dict)
    rows: Callable[[str, Layout, int], Iterable[np.ndarray | bytes]] = lambda *_: ()


def require_feature_name(name: str) -> None:
    """For a name that a user chooses."""
    require_safe_name(name)
    if name.endswith(WEIGHTS_SUFFIX):
        raise UsageError(f"A feature's name cannot end in {WEIGHTS_SUFFIX}, as {name!r} does.")


def require_safe_name(name: str) -> None:
    if not _SAFE_NAME.fullmatch(name) or name.lower() in (ANNOTATIONS, "zarr.json"):
        raise UsageError(f"{name!r} cannot name a feature. {_NAME_RULE}; {ANNOTATIONS!r} is taken.")


def require_known_format(version: Any, location: str) -> None:
    if version != FORMAT_VERSION:
        raise ReelcacheError(
            f"{location} has store format {version}, and this reelcache reads format {FORMAT_VERSION}. Upgrade it."
        )


def feature_columns(fields: Iterable[str]) -> list[str]:
    return [*RECORD_COLUMNS, *(f"{name}_{part}" for name in fields for part in ("offsets", "checksums"))]


def fields_of(arrays: Mapping[str, np.ndarray], *, what: str) -> FieldTypes:
    """Describe an item's arrays, refusing those that a store cannot hold."""
    if not arrays:
        raise ReelcacheError(f"{what} has no fields.")
    taken = {*feature_columns(arrays), "zarr.json"}
    for name, array in arrays.items():
        if not _SAFE_NAME.fullmatch(name) or name in taken:
            raise ReelcacheError(f"{what}: {name!r} cannot name a field. {_NAME_RULE}; not {', '.join(sorted(taken))}.")
        if array.dtype.kind not in "biuf" or array.itemsize > 8 or not array.ndim or 0 in array.shape[1:]:
            raise ReelcacheError(
                f"{what}: field {name!r} is {array.dtype} of shape {array.shape}. A field is rows of real numbers."
            )
    return {name: (arrays[name].dtype, arrays[name].shape[1:]) for name in sorted(arrays)}


def show_fields(fields: FieldTypes) -> str:
    return ", ".join(
        f"{name} {dtype} ({', '.join(['rows', *map(str, shape)])})" for name, (dtype, shape) in fields.items()
    )


def feature_attributes(provenance: Provenance, fields: FieldTypes, claim: int) -> dict[str, Any]:
    return {
        "reelcache_format": FORMAT_VERSION,
        "recipe": json.dumps(provenance.to_json()),
        "fingerprint": provenance.fingerprint,
        "claim": claim,
        "fields": json.dumps({name: [dtype.name, shape] for name, (dtype, shape) in fields.items()}),
    }


@lru_cache(256)
def parse_fields(text: str) -> FieldTypes:
    return {name: (np.dtype(dtype), tuple(shape)) for name, (dtype, shape) in json.loads(text).items()}


def field_checksum(array: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(array.reshape(-1).view(np.uint8).data)


def item_checksum(arrays: Mapping[str, np.ndarray], checksums: Mapping[str, int]) -> int:
    parts = [[name, arrays[name].dtype.name, arrays[name].shape, checksums[name]] for name in sorted(arrays)]
    return xxhash.xxh3_64_intdigest(json.dumps(parts, separators=(",", ":")).encode())


def source_text(source: Source) -> str:
    times = (None if seconds is None else float(seconds) for seconds in (source.start_seconds, source.end_seconds))
    return json.dumps([int(source.size), int(source.mtime_ns), source.hash, source.path, *times], separators=(",", ":"))


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def annotation_table(annotations: Mapping[str, Annotation], generations: Sequence[int]) -> GroupData:
    notes = annotations.values()
    texts = {
        "ids": list(annotations),
        "splits": [note.split or "" for note in notes],
        "categories": ["" if note.category is None else str(note.category) for note in notes],
        "source_ids": ["" if note.source_id is None else json.dumps(note.source_id) for note in notes],
        "captions": [caption for note in notes for caption in note.captions],
    }
    contents = (json.dumps([note.captions, note.split, note.category, note.source_id]) for note in notes)
    columns = {name: np.array(values, object) for name, values in texts.items()} | {
        "generations": np.array(generations, np.int64),
        "checksums": np.array([xxhash.xxh3_64_intdigest(to_utf8(text)) for text in contents], np.uint64),
        "captions_offsets": offsets_of([len(note.captions) for note in notes]),
    }
    return GroupData({"reelcache_format": FORMAT_VERSION}, columns)


def parse_annotations(column: Callable[[str], np.ndarray]) -> list[Annotation]:
    captions, offsets = column("captions").tolist(), column("captions_offsets").tolist()
    rows = zip(offsets, offsets[1:], column("splits"), column("categories"), column("source_ids"), strict=False)
    return [
        Annotation(tuple(captions[start:stop]), split or None, category or None, json.loads(known) if known else None)
        for start, stop, split, category, known in rows
    ]
