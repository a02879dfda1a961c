"""The groups of a container, as columns with one row for each item."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, starmap
from json.encoder import encode_basestring_ascii
from operator import attrgetter
from typing import Any

import numpy as np
import xxhash

from reelcache.cache_schema.container.arrays import Chunking, to_utf8
from reelcache.cache_schema.container.keys import keys_of
from reelcache.cache_schema.provenance import Provenance
from reelcache.cache_schema.records import Annotation, DamageError, Source
from reelcache.errors import ReelcacheError, UsageError

FORMAT_VERSION = 3
WEIGHTS_SUFFIX = ".weights"  # Ends the name of a group that holds a feature's weights rather than items.
ANNOTATIONS = "annotations"
LEDGER = "@ledger"  # A live store's withdrawals, and the segments that compaction has merged away.
ABOUT = ("licence", "citation", "description")  # Attributes of a packed store's root, or of a live store's ledger.
TEXT = np.dtype("u1", metadata={"text": True})
"""A field of strings is stored as their UTF-8 bytes, with a NUL after each."""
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
SPAN_COLUMNS = ("caption_starts", "caption_ends")
ORIGIN_COLUMN = "caption_origins"
MODEL_COLUMN, SPLIT_BY_COLUMN = "written_by", "split_by"
RARE_COLUMNS = {MODEL_COLUMN: "by_model", SPLIT_BY_COLUMN: "by_copy"}
"""Texts of an annotation that most segments lack, each with the attribute that tells that it is there."""
KEYS, SIZES, STAMPS, CONTENTS = "keys", "source_sizes", "source_stamps", "source_contents"
SEARCH_COLUMNS = {KEYS: "ids", SIZES: "sources", STAMPS: "sources", CONTENTS: "sources"}
"""The columns that only an index file has, each with the one that it is computed from."""
_compact_json = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
_SOURCES_AT_ONCE = 4096
_SAFE_NAME = re.compile(r"(?!__)\w[\w.+-]{0,127}", re.ASCII)
_NAME_RULE = "Use up to 128 letters, digits and the signs _ . + -, starting with a letter or digit"

FieldTypes = dict[str, tuple[np.dtype, tuple[int, ...]]]
"""Each field's dtype and the shape of one of its rows."""


@dataclass(frozen=True)
class GroupData:
    """A group to be written. ``rows(field, chunking, framing)`` gives a field's rows for ``encode_chunks``."""

    attributes: dict[str, Any]
    columns: dict[str, np.ndarray]
    fields: FieldTypes = field(default_factory=dict)
    rows: Callable[[str, Chunking, int], Iterable[np.ndarray | bytes]] = lambda *_: ()


def require_feature_name(name: str) -> None:
    """For a name that a user chooses."""
    require_safe_name(name)
    if name.endswith(WEIGHTS_SUFFIX):
        raise UsageError(f"A feature's name cannot end in {WEIGHTS_SUFFIX}, as {name!r} does.")


def is_safe_name(name: str) -> bool:
    """Whether it can be a feature's or a field's, and so one plain part of a path."""
    return bool(_SAFE_NAME.fullmatch(name)) and name.lower() != "zarr.json"


def require_safe_name(name: str) -> None:
    if not is_safe_name(name) or name.lower() == ANNOTATIONS:
        raise UsageError(f"{name!r} cannot name a feature. {_NAME_RULE}; {ANNOTATIONS!r} is taken.")


def require_known_format(version: Any, location: str) -> None:
    if version not in range(1, FORMAT_VERSION + 1):
        raise ReelcacheError(
            f"{location} has store format {version}, and this reelcache reads 1 to {FORMAT_VERSION}. "
            "Upgrade it, unless the store is damaged."
        )


def is_text(dtype: np.dtype) -> bool:
    return dtype.metadata == TEXT.metadata


def type_name(dtype: np.dtype) -> str:
    return "text" if is_text(dtype) else dtype.name


def id_digest(id: str) -> str:
    """What the ledger keeps of a withdrawn item."""
    return xxhash.xxh3_128_hexdigest(to_utf8(id))


def ledger_table(
    rows: Mapping[str, int], replaced: Iterable[str] = (), about: Mapping[str, str] | None = None
) -> GroupData:
    """``rows`` are those of a ``Ledger``."""
    columns = {"ids": np.array(list(rows), object), "generations": np.array(list(rows.values()), np.int64)}
    attributes = {"reelcache_format": FORMAT_VERSION, "replaces": json.dumps(sorted(replaced))}
    return GroupData(attributes | dict(about or {}), columns)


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
                f"{what}: field {name!r} is {array.dtype} of shape {array.shape}. A field is rows of real numbers, "
                "or a string for each row."
            )
    return {name: (arrays[name].dtype, arrays[name].shape[1:]) for name in sorted(arrays)}


def has_fields(arrays: Mapping[str, np.ndarray], fields: FieldTypes) -> bool:
    """Whether ``fields_of`` would give these fields."""
    if arrays.keys() != fields.keys():
        return False
    for name, (dtype, row_shape) in fields.items():
        array = arrays[name]
        if not array.ndim or (array.dtype, array.dtype.metadata, array.shape[1:]) != (dtype, dtype.metadata, row_shape):
            return False
    return True


def same_fields(ours: FieldTypes, theirs: FieldTypes) -> bool:
    return ours == theirs and all(is_text(ours[name][0]) == is_text(theirs[name][0]) for name in ours)


def show_fields(fields: FieldTypes) -> str:
    return ", ".join(
        f"{name} {type_name(dtype)} ({', '.join(['rows', *map(str, shape)])})"
        for name, (dtype, shape) in fields.items()
    )


def feature_attributes(provenance: Provenance, fields: FieldTypes, claim: int) -> dict[str, Any]:
    return {
        "reelcache_format": FORMAT_VERSION,
        "recipe": json.dumps(provenance.to_json()),
        "fingerprint": provenance.fingerprint,
        "claim": claim,
        "fields": json.dumps({name: [type_name(dtype), shape] for name, (dtype, shape) in fields.items()}),
    }


@lru_cache(256)
def parse_fields(text: str) -> FieldTypes:
    fields = {}
    for name, (dtype, shape) in json.loads(text).items():
        fields[name] = TEXT if dtype == "text" else np.dtype(dtype), tuple(map(int, shape))
        if not is_safe_name(name) or fields[name][0].kind not in "biuf":
            raise ValueError(f"{name!r} of type {dtype!r} cannot be a field")
    return fields


def field_checksum(array: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(array.reshape(-1).view(np.uint8).data)


@lru_cache(64)
def _dtype_name(dtype: np.dtype) -> str:
    """NumPy spells it anew each time, which takes longer than hashing a vector."""
    return dtype.name


def item_checksum(arrays: Mapping[str, np.ndarray], checksums: Mapping[str, int]) -> int:
    parts = [[name, _dtype_name(arrays[name].dtype), arrays[name].shape, checksums[name]] for name in sorted(arrays)]
    return xxhash.xxh3_64_intdigest(_compact_json(parts).encode())


def source_text(source: Source) -> str:
    times = (None if seconds is None else float(seconds) for seconds in (source.start_seconds, source.end_seconds))
    optional = [source.folder, source.revision, source.frame_rate]
    while optional and not optional[-1]:
        optional.pop()
    return _compact_json([int(source.size), int(source.mtime_ns), source.hash, source.path, *times, *optional])


def parse_sources(texts: Iterable[str]) -> Iterator[Source]:
    return starmap(Source, source_rows(texts))


def source_rows(texts: Iterable[str]) -> Iterator[list[Any]]:
    """The arguments of each ``Source``. JSON is parsed several times as fast in bulk."""
    remaining = iter(texts)
    while batch := list(islice(remaining, _SOURCES_AT_ONCE)):
        rows = json.loads(f"[{','.join(batch)}]")
        if len(rows) != len(batch):
            raise DamageError("the source of an item cannot be read")
        yield from rows


def source_stamp(
    size: int, mtime_ns: int, start: float | None, end: float | None, rate: float | None, folder: str, revision: int
) -> int:
    """A digest of all in a ``Source`` that can be told without reading its file, but for its name."""
    return xxhash.xxh3_64_intdigest(f"{size} {mtime_ns} {start} {end} {rate} {folder} {revision}".encode())


def search_columns(origin: str, column: np.ndarray) -> dict[str, np.ndarray]:
    """Those of ``SEARCH_COLUMNS`` that are computed from the column named ``origin``."""
    if origin == "ids":
        return {KEYS: keys_of(column)}
    sizes, stamps, contents = (np.zeros(len(column), dtype) for dtype in (np.int64, np.uint64, np.uint64))
    for row, one in enumerate(parse_sources(column)):
        sizes[row] = one.size
        stamps[row] = source_stamp(
            one.size, one.mtime_ns, one.start_seconds, one.end_seconds, one.frame_rate, one.folder, one.revision
        )
        if one.hash:  # The lowest bit says whether it is a cut.
            is_cut = one.start_seconds is not None or one.end_seconds is not None
            contents[row] = xxhash.xxh3_64_intdigest(to_utf8(one.hash)) & ~1 | is_cut
    return {SIZES: sizes, STAMPS: stamps, CONTENTS: contents}


def offsets_of(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def annotation_checksum(note: Annotation) -> int:
    rare = [text for text in (note.written_by, note.split_by) if text] if note.written_by or note.split_by else ()
    if rare or note.spans or note.category is not None or note.source_id is not None:
        text = json.dumps([note.captions, note.split, note.category, note.source_id, *note.spans, *rare])
    else:  # The same text, in a third of the time.
        split = "null" if note.split is None else encode_basestring_ascii(note.split)
        text = f"[[{', '.join(map(encode_basestring_ascii, note.captions))}], {split}, null, null]"
    return xxhash.xxh3_64_intdigest(text.encode())


def annotation_table(annotations: Mapping[str, Annotation], generations: Sequence[int]) -> GroupData:
    notes = annotations.values()
    texts = {
        "ids": list(annotations),
        "splits": [note.split or "" for note in notes],
        "categories": ["" if note.category is None else str(note.category) for note in notes],
        "source_ids": ["" if note.source_id is None else json.dumps(note.source_id) for note in notes],
        "captions": [caption for note in notes for caption in note.captions],
    }
    columns = {name: np.array(values, object) for name, values in texts.items()} | {
        "generations": np.array(generations, np.int64),
        "checksums": np.fromiter(map(annotation_checksum, notes), np.uint64),
        "captions_offsets": offsets_of([len(note.captions) for note in notes]),
    }
    if timed := any(note.spans for note in notes):
        spans = [span or (np.nan, np.nan) for note in notes for span in note.spans or [None] * len(note.captions)]
        columns |= dict(zip(SPAN_COLUMNS, np.array(spans, np.float64).T.copy(), strict=True))
    attributes = {"reelcache_format": FORMAT_VERSION, "timed": int(timed)}
    if any(note.origins for note in notes):
        attributes["origins"] = 1
        columns[ORIGIN_COLUMN] = np.array([origin for note in notes for origin in _origins(note)], np.uint64)
    for name, attribute in RARE_COLUMNS.items():
        if any(map(attrgetter(name), notes)):
            attributes[attribute] = 1
            columns[name] = np.array([getattr(note, name) or "" for note in notes], object)
    return GroupData(attributes, columns)


def _origins(note: Annotation) -> tuple[int, ...]:
    return note.origins if len(note.origins) == len(note.captions) else (0,) * len(note.captions)
