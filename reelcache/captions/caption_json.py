"""Captions in JSON: where the records lie in a list, a mapping from ids, or MSR-VTT's and COCO's two lists."""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from reelcache.captions.entries import SPLIT_NAMES, CaptionFile
from reelcache.captions.layouts import Fields, find_values
from reelcache.captions.reader import RecordReader, Repeats, has_records, is_numbered, pairs
from reelcache.captions.tables import column_key
from reelcache.captions.whisper import transcript_lines
from reelcache.errors import ReelcacheError

MAX_NESTING = 32
MSRVTT_CATEGORIES = (
    *("music", "people", "gaming", "sports/actions", "news/events/politics", "education", "tv shows", "movie/comedy"),
    *("animation", "vehicles/autos", "howto", "travel", "science/technology", "animals/pets", "kids/family"),
    *("documentary", "food/drink", "cooking", "beauty/fashion", "advertisement"),
)
_WRAPPERS = (
    "annotations",
    "sentences",
    "captions",
    "predictions",
    "results",
    "data",
    "items",
    "videos",
    "images",
    "database",
)


def _object(listed: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(listed)
    if len(found) < len(listed):
        found = Repeats(found)
        found.pairs = listed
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


def read_caption_json(
    data: Any, name: str, named: Mapping[str, str] | None = None, *, ids_suffice: bool = False
) -> CaptionFile:
    if transcript_lines(data) is not None and not _names_an_item(data, named or {}):
        return read_json_of_item(data, name, PurePath(name).stem, named or {})
    reader = RecordReader(name, named or {}, what="keys")
    if isinstance(data, list):
        _read_records(reader, data, "record")
    elif not isinstance(data, dict):
        raise ReelcacheError(f"{name} holds neither a list of records nor a mapping from ids to captions.")
    elif parts := _lists_of_records(data, reader.named):
        # Items must have their own captions, unless the file has another list for them, even an empty one.
        lists = [key for key in data if isinstance(data[key], list) and column_key(key) in _WRAPPERS]
        own = ["caption"] if len(lists) == 1 else []
        if "videos" in parts:
            _read_msrvtt(reader, parts, own)
        elif "images" in parts:
            _read_images(reader, parts, own)
        else:
            for key, records in parts.items():
                _read_records(reader, records, key)
    elif {"id", "caption"} <= find_values(data, reader.named).keys():
        _read_records(reader, [data], "record")
    else:
        inner = [value for key, value in data.items() if _wraps_mapping(key, value, reader.named)]
        _read_mapping(reader, inner[0] if len(inner) == 1 else data)
    return reader.found if ids_suffice else reader.finish()


def _names_an_item(record: dict[str, Any], named: Mapping[str, str]) -> bool:
    return "id" in find_values(record, named)


def read_json_of_item(data: Any, name: str, item: str, named: Mapping[str, str]) -> CaptionFile:
    """A transcript, a record or a list of captions, which are all of ``item``."""
    lines = transcript_lines(data)
    reader = RecordReader(name, {role: column for role, column in named.items() if role != "id"}, what="keys")
    reader.found.subtitles, reader.found.sidecar = lines is not None, lines is None
    if lines is None and isinstance(data, dict):
        reader.add("its record", item, reader.fields("its record", data, "caption"))
    else:
        reader.add("its list", item, {"caption": data if lines is None else lines or ""})
    return reader.finish()


def _lists_of_records(data: dict[str, Any], named: Mapping[str, str]) -> dict[str, list[Any]]:
    """The lists under a usual key, a split's name or a lone key, as opposed to each item's list under its id."""
    lists = {key: value for key, value in data.items() if has_records(value)}
    if any(list(records[0]) == ["start", "end", "caption"] for records in lists.values()):
        return {}  # These are cues under their ids, as `caption --every` writes them, even if an id is "results".
    if usual := {column_key(key): value for key, value in lists.items() if column_key(key) in _WRAPPERS}:
        return usual
    if len(lists) > 1 and not all(key.lower() in SPLIT_NAMES for key in lists):
        return {}
    for key, records in lists.items():
        item = find_values(records[0], named).get("id", key)
        if item == key or not (isinstance(item, str) or "id" in named or key.lower() in SPLIT_NAMES):
            return {}
    return lists


def _wraps_mapping(key: str, value: Any, named: Mapping[str, str]) -> bool:
    """As ``database`` does in YouCook2, and ``results`` in an ActivityNet submission."""
    return isinstance(value, dict) and column_key(key) in _WRAPPERS and "caption" not in find_values(value, named)


def _records(reader: RecordReader, records: list[Any], what: str, *required: str) -> Iterator[tuple[str, Fields]]:
    for number, record in enumerate(records, 1):
        where = f"{what} {number}" if what == "record" else f"record {number} of {what!r}"
        if fields := reader.fields(where, record, *required):
            yield where, fields


def _read_records(reader: RecordReader, records: list[Any], what: str) -> None:
    for where, fields in _records(reader, records, what, "id", "caption"):
        reader.add(where, fields["id"], {"split": SPLIT_NAMES.get(what.lower())} | fields)


def _read_mapping(reader: RecordReader, data: dict[str, Any]) -> None:
    required = ["id", "caption"] if "id" in reader.named else ["caption"]
    for item, value in pairs(data):
        where = f"key {item[:60]!r}"
        if not isinstance(value, dict) or is_numbered(value):
            reader.add(where, item, {"caption": value})
        elif fields := reader.fields(where, value, *required):
            reader.add(where, fields["id"] if "id" in reader.named else item, fields)


def _read_msrvtt(reader: RecordReader, parts: dict[str, list[Any]], required: list[str]) -> None:
    names = {str(number): name for number, name in enumerate(MSRVTT_CATEGORIES)}
    for where, fields in _records(reader, parts.pop("videos"), "videos", "id", *required):
        category = reader.text(where, fields.get("category"))
        reader.add(where, fields["id"], fields | {"category": names.get(category, category)})
    for key, records in parts.items():
        _read_records(reader, records, key)


def _read_images(reader: RecordReader, parts: dict[str, list[Any]], required: list[str]) -> None:
    """COCO's files list captions apart from the images, and Karpathy's inside them."""
    files = {}
    for where, fields in _records(reader, parts.pop("images"), "images", "id", *required):
        name = reader.text(where, fields.get("file", fields["id"]))
        files[reader.text(where, fields["id"])] = name
        entry = reader.add(where, name, fields)
        number = fields.get("cocoid", fields["id"])
        entry.number = number if isinstance(number, int) else None
    for key, records in parts.items():
        for where, fields in _records(reader, records, key, "id", "caption"):
            image = reader.text(where, fields["id"])
            if image not in files:
                raise reader.found.error(where, f"the image {image[:60]!r} is not listed under 'images'.")
            reader.add(where, files[image], fields)
