"""What every kind of archive gives for a file in it, and the limits on what it may expand to."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO

from reelcache.errors import ReelcacheError
from reelcache.sources.files import printable

MAX_FILE_BYTES = 128 << 30
MAX_EXPANSION = 100
FREE_EXPANSION_BYTES = 256 << 20  # Below this, any ratio is harmless, and silence or a blank picture can reach one.
CHUNK_BYTES = 1 << 20
EXPANDS_TOO_FAR = f"expands more than {MAX_EXPANSION}-fold, which is the limit. If it is meant to, unpack it yourself"


class BrokenMember(ReelcacheError):
    """One file of an archive cannot be read, and the others still can."""


@dataclass(frozen=True)
class Entry:
    """A file in an archive. ``chunks`` gives its bytes, until the next entry is asked for.

    ``name`` is its path in the unpacked folder. It is only ever a name, and no file is made or opened by it.
    """

    name: str
    size: int | None
    chunks: Callable[[], Iterator[bytes]]


def unpacked_name(written: str) -> str:
    """Without the parts that would lead out of the folder, as unpacking drops them. A hidden file gets no name."""
    parts = [part for part in re.split(r"[/\\]", printable(written)) if part not in ("", ".", "..")]
    return "" if any(part.startswith(".") for part in parts) else "/".join(parts).replace("\0", "")


def broken(name: str, problem: str) -> Entry:
    def refuse() -> Iterator[bytes]:
        raise BrokenMember(problem)

    return Entry(name, 0, refuse)


def expands_too_far(expanded_bytes: int, packed_bytes: int) -> bool:
    return expanded_bytes > FREE_EXPANSION_BYTES + MAX_EXPANSION * packed_bytes


def chunks_of(file: IO[bytes]) -> Iterator[bytes]:
    return iter(lambda: file.read(CHUNK_BYTES), b"")
