"""The checksum and the record in a run's safetensors files, read without loading a tensor."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import xxhash

from reelcache.errors import ReelcacheError
from reelcache.runs import old_formats
from reelcache.seals import SEAL

BLANK_SEAL = "0" * 16
"""The checksum is that of the whole file with this in its place."""


def _header_end(content: bytes) -> int:
    return 8 + int.from_bytes(content[:8], "little")


def _swapped(content: bytes, old: str, new: str) -> bytes:
    return content.replace(f'"{SEAL}":"{old}"'.encode(), f'"{SEAL}":"{new}"'.encode(), 1)


def with_seal(content: bytes) -> bytes:
    return _swapped(content, BLANK_SEAL, xxhash.xxh3_64_hexdigest(content))


@dataclass(frozen=True)
class TensorFile:
    """A safetensors file that has passed its checksum, with the JSON ``record`` from its metadata."""

    path: Path
    content: bytes
    record: Any

    @classmethod
    def read(cls, path: Path) -> "TensorFile":
        content = path.read_bytes()
        try:
            metadata = json.loads(content[8 : _header_end(content)])["__metadata__"]
            if not old_formats.has_no_checksum(metadata):
                blank = _swapped(content, metadata[SEAL], BLANK_SEAL)
                if xxhash.xxh3_64_hexdigest(blank) != metadata[SEAL]:
                    raise ValueError("it does not match its checksum")
            return cls(path, content, old_formats.tensor_record(json.loads(metadata["record"])))
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise damaged_tensors(path, error) from error

    @cached_property
    def digest(self) -> str:
        """A digest of the tensors' values, without the metadata."""
        return xxhash.xxh3_64_hexdigest(memoryview(self.content)[_header_end(self.content) :])


def damaged_tensors(path: Path, error: Exception) -> ReelcacheError:
    return ReelcacheError(f"{path} is damaged ({error}). Copy it again, or train afresh in another folder.")
