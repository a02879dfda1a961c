"""Checksums that travel inside the small files of stores and runs."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import xxhash

SEAL = "checksum"


def digest(value: Any) -> str:
    """XXH3-64 of bytes, or of any other value as JSON with sorted keys, no spaces and ASCII escapes."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
    return xxhash.xxh3_64_hexdigest(data)


def sealed(content: Mapping[str, Any]) -> dict[str, Any]:
    return {**content, SEAL: digest(content)}


def unsealed(saved: Any, *, first_format: Collection[str] = ()) -> dict[str, Any]:
    """Check a sealed JSON object. One with just the keys ``first_format`` is from before there were seals."""
    content = dict(saved)
    if (not content or content.keys() != set(first_format)) and content.pop(SEAL, None) != digest(content):
        raise ValueError("it does not match its checksum")
    return content
