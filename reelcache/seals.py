"""Checksums that travel inside the small files of stores and runs."""

import json
from collections.abc import Mapping
from typing import Any

import xxhash

SEAL = "checksum"


def digest(value: Any) -> str:
    """XXH3-64 of bytes, or of any other value as JSON with sorted keys, no spaces and ASCII escapes."""
    data = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True, separators=(",", ":")).encode()
    return xxhash.xxh3_64_hexdigest(data)


def sealed(content: Mapping[str, Any]) -> dict[str, Any]:
    return {**content, SEAL: digest(content)}


def unsealed(saved: Any) -> dict[str, Any]:
    """A sealed JSON object without its checksum. Raises ``ValueError`` if the two do not match."""
    content = dict(saved)
    if content.pop(SEAL, None) != digest(content):
        raise ValueError("it does not match its checksum")
    return content
