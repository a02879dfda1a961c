"""Captions in JSON: MSR-VTT, COCO, Karpathy's splits, lists of records and mappings from ids."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

from reelcache.captions.entries import FIELDS, CaptionEntry, CaptionFile
from reelcache.captions.tables import column_key, find_columns
from reelcache.errors import ReelcacheError

MAX_NESTING = 32
MSRVTT_CATEGORIES = (
    *("music", "people", "gaming", "sports/actions", "news/events/politics", "education", "tv shows", "movie/comedy"),
    *("animation", "vehicles/autos", "howto", "travel", "science/technology", "animals/pets", "kids/family"),
    *("documentary", "food/drink", "cooking", "beauty/fashion", "advertisement"),
)
_WRAPPERS = ("annotations", "sentences", "captions", "predictions", "results", "data", "items", "videos", "images")


class _Repeats(dict):
    """An object with a repeated key, of which ``json`` would silently keep the last value."""

    pairs: list[tuple[str, Any]]


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        found = _Repeats(found)
        found.pairs = pairs
    return found


def parse_json(text: str, name: str) -> Any:
    """One JSON value, or a list of them if the file has one object on each line. Decimal numbers stay text."""
    _require_shallow(text, name)
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=str, strict=False)
    values: list[Any] = []
    end, gap = 0, re.compile(r"\S")
    try:
        while start := gap.search(text, end):
            value, end = decoder.raw_decode(text, start.start())
            if values and not (isinstance(value, dict) and isinstance(values[0], dict)):
                raise json.JSONDecodeError("Extra data", text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise ReelcacheError(
            f"{name}, line {error.lineno}, column {error.colno}: not valid JSON. {error.msg}."
        ) from None
    except ValueError:
        raise ReelcacheError(f"{name} holds a number with thousands of digits. Put it in quotes.") from None
    return values[0] if len(values) == 1 else values


def _require_shallow(text: str, name: str) -> None:
    data = text.encode().replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(None, bytes(set(range(256)) - set(b'"[]{}'))).replace(b'""', b"")
    brackets = np.frombuffer(b"".join(marks.split(b'"')[::2]), np.uint8)
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_NESTING:
        raise ReelcacheError(f"{name} nests lists and objects more than {MAX_NESTING} deep, which is the limit.")


def read_caption_json(data: Any, name: str) -> CaptionFile:
    found = CaptionFile(name)
    if isinstance(data, list):
        _read_records(found, data, "record")
    elif not isinstance(data, dict):
        raise ReelcacheError(f"{name} holds neither a list of records nor a mapping from ids to captions.")
    else:
        parts = {
            key: value
            for written, value in data.items()
            if (key := column_key(written)) in _WRAPPERS and isinstance(value, list) and _has_records(value)
        }
        if "videos" in parts:
            _read_msrvtt(found, parts)
        elif "images" in parts:
            _read_images(found, parts)
        elif parts:
            for key, records in parts.items():
                _read_records(found, records, key)
        elif {"id", "caption"} <= _keys(tuple(data)).keys():
            _read_records(found, [data], "record")
        else:
            _read_mapping(found, data)
    return found


def _has_records(values: list[Any]) -> bool:
    return bool(values) and isinstance(values[0], dict)


@lru_cache(maxsize=256)
def _keys(written: tuple[str, ...]) -> dict[str, str]:
    roles = FIELDS | {"file": ("filename",), "cocoid": ("cocoid",)}
    return {role: written[index] for role, index in find_columns(written, roles).items()}


def _fields(found: CaptionFile, where: str, record: Any, *required: str) -> dict[str, Any]:
    """A record's values by role."""
    if not isinstance(record, dict):
        raise found.error(where, f"expected an object with an id and a caption, but found {repr(record)[:60]}.")
    if isinstance(record, _Repeats):
        raise found.error(where, "a key appears twice in one record. Give several captions as a list.")
    fields = {role: record[key] for role, key in _keys(tuple(record)).items()}
    for role in required:
        if role not in fields:
            raise found.error(where, f"there is no {role!r} among the keys {repr(list(record))[:200]}.")
    return fields


def _records(found: CaptionFile, records: list[Any], what: str, *required: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for number, record in enumerate(records, 1):
        where = f"{what} {number}" if what == "record" else f"record {number} of {what!r}"
        yield where, _fields(found, where, record, *required)


def _text(found: CaptionFile, where: str, value: Any) -> str:
    if type(value) not in (str, int, type(None)):
        raise found.error(where, f"expected text, but found {repr(value)[:60]}.")
    return "" if value is None else str(value)


def _add(found: CaptionFile, where: str, item: Any, fields: dict[str, Any]) -> CaptionEntry:
    given = fields.get("caption", [])
    captions = [
        _fields(found, where, caption, "caption")["caption"] if isinstance(caption, dict) else caption
        for caption in (given if isinstance(given, list) else [given])
    ]
    if not all(caption is None or isinstance(caption, str) for caption in captions):
        raise found.error(where, f"expected a caption or a list of captions, but found {repr(given)[:60]}.")
    name, split, category = (_text(found, where, text) for text in (item, fields.get("split"), fields.get("category")))
    entry = found.add(where, name, [caption or "" for caption in captions], split, category)
    if isinstance(item, int):
        entry.number = item
    return entry


def _read_records(found: CaptionFile, records: list[Any], what: str) -> None:
    for where, fields in _records(found, records, what, "id", "caption"):
        _add(found, where, fields["id"], fields)


def _read_mapping(found: CaptionFile, data: dict[str, Any]) -> None:
    for item, value in data.pairs if isinstance(data, _Repeats) else data.items():
        where = f"key {item[:60]!r}"
        _add(
            found,
            where,
            item,
            _fields(found, where, value, "caption") if isinstance(value, dict) else {"caption": value},
        )


def _read_msrvtt(found: CaptionFile, parts: dict[str, list[Any]]) -> None:
    names = {str(number): name for number, name in enumerate(MSRVTT_CATEGORIES)}
    for where, fields in _records(found, parts.pop("videos"), "videos", "id"):
        category = _text(found, where, fields.get("category"))
        _add(found, where, fields["id"], fields | {"category": names.get(category, category)})
    for key, records in parts.items():
        _read_records(found, records, key)


def _read_images(found: CaptionFile, parts: dict[str, list[Any]]) -> None:
    """COCO's files list captions apart from the images, and Karpathy's inside them."""
    files = {}
    for where, fields in _records(found, parts.pop("images"), "images", "id"):
        name = _text(found, where, fields.get("file", fields["id"]))
        files[_text(found, where, fields["id"])] = name
        entry = _add(found, where, name, fields)
        number = fields.get("cocoid", fields["id"])
        entry.number = number if isinstance(number, int) else None
    for key, records in parts.items():
        for where, fields in _records(found, records, key, "id", "caption"):
            image = _text(found, where, fields["id"])
            if image not in files:
                raise found.error(where, f"the image {image[:60]!r} is not listed under 'images'.")
            _add(found, where, files[image], fields)
