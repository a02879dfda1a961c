"""Checksums that travel inside the small files of stores and runs."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

import xxhash

SEAL = "checksum"
_VALUES_AT_ONCE = 4096
_canonical_json = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


def digest(value: Any) -> str:
    """XXH3-64 of bytes, or of any other value as JSON with sorted keys, no spaces and ASCII escapes."""
    data = value if isinstance(value, bytes) else _canonical_json(value).encode()
    return xxhash.xxh3_64_hexdigest(data)


def digest_of_lists(*lists: Iterable[Any]) -> str:
    """The ``digest`` of a list of these lists, whose JSON is never all in memory."""
    state = xxhash.xxh3_64(b"[")
    for number, values in enumerate(lists):
        state.update(b"," if number else b"")
        for piece in json_pieces(values):
            state.update(piece)
    state.update(b"]")
    return state.hexdigest()


def json_pieces(values: Iterable[Any]) -> Iterator[bytes]:
    """A long list as the JSON of ``digest``, a few thousand values at a time."""
    remaining, separator = iter(values), b""
    yield b"["
    while batch := list(islice(remaining, _VALUES_AT_ONCE)):
        yield separator + _canonical_json(batch)[1:-1].encode()
        separator = b","
    yield b"]"


def sealed(content: Mapping[str, Any]) -> dict[str, Any]:
    return {**content, SEAL: digest(content)}


def unsealed(saved: Any) -> dict[str, Any]:
    """A sealed JSON object without its checksum. Raises ``ValueError`` if the two do not match."""
    content = dict(saved)
    if content.pop(SEAL, None) != digest(content):
        raise ValueError("it does not match its checksum")
    return content
