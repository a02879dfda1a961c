"""Identifies a source file by its content."""

import functools
import hashlib
import os

import xxhash

from reelcache.cache_schema import old_formats
from reelcache.cache_schema.records import Source
from reelcache.extract.planning.sources import Item


def identify(item: Item) -> Source:
    """Size, time and hash of an item's file. The time comes first, so a file that changes meanwhile looks changed."""
    status = os.stat(item.clip.path)
    content_hash = _content_hash(item.clip.path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return Source(
        size=status.st_size,
        mtime_ns=status.st_mtime_ns,
        hash=old_formats.hash_to_store(content_hash, item.label),
        path=item.label,
        start_seconds=item.clip.start_seconds,
        end_seconds=item.clip.end_seconds,
        folder=folder_digest(os.path.dirname(item.clip.path)),
    )


@functools.lru_cache(maxsize=256)
def folder_digest(folder: str) -> str:
    return xxhash.xxh32_hexdigest(os.fsencode(os.path.realpath(folder)))


@functools.lru_cache(maxsize=256)
def _content_hash(path: str, *_unchanged: int) -> str:
    """Cached because many clips are often cut from one long file."""
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()
