"""Copies single files out of archives, URLs and memory, as the decoders read only files of this machine."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import xxhash

from reelcache.errors import ReelcacheError
from reelcache.seals import digest
from reelcache.sources.archives import Archive
from reelcache.sources.entries import MAX_FILE_BYTES, BrokenMember, Entry, chunks_of
from reelcache.sources.files import File
from reelcache.sources.members import Member, Origin, entries_of

Holder = Archive | File | bytes
"""What is opened to get at one media file or many."""

NO_SUCH_MEMBER = "its archive holds no file of that name"


class NoRoomError(ReelcacheError):
    """A temporary copy cannot be written, which is no fault of the file's."""


@dataclass(frozen=True)
class Copy:
    path: str
    size: int
    hash: str


def holder_of(origin: Origin) -> Holder:
    return origin.archive if isinstance(origin, Member) else origin


def name_in_holder(origin: Origin) -> str:
    return origin.name if isinstance(origin, Member | File) else ""


def holder_key(holder: Holder) -> str:
    """Tells holders apart, and shows no secret."""
    if isinstance(holder, Archive):
        return holder.shown
    return digest(holder.place if isinstance(holder, File) else holder)


@contextmanager
def opened(holder: Holder) -> Iterator[tuple[str, Iterator[Entry]]]:
    """Its stamp as it is now, and its files."""
    if isinstance(holder, bytes):
        yield digest(holder), iter([Entry("", len(holder), lambda: iter([holder]))])
    elif isinstance(holder, Archive):
        with entries_of(archive := holder.looked_at()) as entries:
            yield archive.stamp, entries
    else:
        with File(holder.place).open() as stream:  # One request gives both its version and its bytes.
            remote: Any = stream
            file = File(holder.place, *remote.status)
            yield file.stamp, iter([Entry(file.name, file.size, lambda: chunks_of(stream))])


def copy_of(entry: Entry, folder: str) -> Copy:
    """The copy has a name of our own. It keeps only the extension, which FFmpeg takes as a hint."""
    too_large = BrokenMember(f"it has more than {MAX_FILE_BYTES >> 30} GiB, which is the limit")
    if (entry.size or 0) > MAX_FILE_BYTES:
        raise too_large
    extension = re.search(r"\.[A-Za-z0-9]{1,8}$", entry.name)
    with _writing(folder):
        descriptor, path = tempfile.mkstemp(extension[0] if extension else "", dir=folder)
    size, content_hash = 0, xxhash.xxh3_128()
    try:
        with open(descriptor, "wb") as file:
            for chunk in entry.chunks():
                if (size := size + len(chunk)) > MAX_FILE_BYTES:
                    raise too_large
                content_hash.update(chunk)
                with _writing(folder):
                    file.write(chunk)
                    file.flush()
    except BaseException:
        os.unlink(path)
        raise
    return Copy(path, size, content_hash.hexdigest())


def why_unreadable(error: ReelcacheError | OSError) -> str:
    if isinstance(error, FileNotFoundError):
        return "cannot read the file: it is not there"
    return f"cannot read the file: {error.strerror or error}" if isinstance(error, OSError) else str(error)


@contextmanager
def _writing(folder: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise NoRoomError(
            f"Cannot write a temporary copy in {os.path.dirname(folder)}: {error.strerror}. "
            "Set TMPDIR to a folder with more room."
        ) from error
