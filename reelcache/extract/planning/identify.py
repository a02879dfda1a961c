"""Identifies a source file by its content."""

import functools
import hashlib
import os
import stat

import xxhash

from reelcache.cache_schema import old_formats
from reelcache.cache_schema.records import Source
from reelcache.extract.corrections import REVISION
from reelcache.extract.media.frame_folders import frame_files
from reelcache.extract.planning.items import Item


def identify(item: Item) -> Source:
    """Size, time and hash of an item's file. The time comes first, so a file that changes meanwhile looks changed."""
    if item.source is not None:
        return item.source
    size, mtime_ns = size_and_time(path := item.clip.path)
    if os.path.isdir(path):
        content_hash = xxhash.xxh3_128_hexdigest(
            " ".join(f"{position}:{_hash_of(file)}" for position, file in frame_files(path)).encode()
        )
    else:
        content_hash = _hash_of(path)
    return Source(
        size=size,
        mtime_ns=mtime_ns,
        hash=old_formats.hash_to_store(content_hash, item.label),
        path=item.label,
        start_seconds=item.clip.start_seconds,
        end_seconds=item.clip.end_seconds,
        folder=folder_digest(os.path.dirname(item.clip.path)),
        revision=REVISION,
        frame_rate=item.clip.frame_rate,
    )


def size_and_time(path: str) -> tuple[int, int]:
    """In bytes and nanoseconds. A folder of frames has their total size, and the time of its last change."""
    status = os.stat(path)
    if not stat.S_ISDIR(status.st_mode):
        return status.st_size, status.st_mtime_ns
    frames = [os.stat(file) for _, file in frame_files(path)]
    return sum(frame.st_size for frame in frames), max(one.st_mtime_ns for one in (status, *frames))


def _hash_of(path: str) -> str:
    status = os.stat(path)
    return _content_hash(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@functools.lru_cache(maxsize=256)
def folder_digest(folder: str) -> str:
    return xxhash.xxh32_hexdigest(os.fsencode(os.path.realpath(folder)))


@functools.lru_cache(maxsize=256)
def _content_hash(path: str, *_unchanged: int) -> str:
    """Cached because many clips are often cut from one long file."""
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()
