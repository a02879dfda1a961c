"""A file on this machine or at a URL."""

import fnmatch
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import BinaryIO, TypeVar, cast
from urllib.parse import unquote

from reelcache.errors import ReelcacheError
from reelcache.privacy import without_secrets
from reelcache.seals import digest
from reelcache.urls import is_url, is_web, split_query

T = TypeVar("T")
R = TypeVar("R")

REQUESTS_AT_ONCE = 16


@dataclass(frozen=True)
class File:
    """``place`` is an absolute path, or a URL with its secrets. ``version`` is ``None`` until the file is looked at.

    A version is whatever changes with the content: a local file's time, or a server's tag.
    """

    place: str = field(repr=False)
    size: int | None = field(default=None, compare=False)
    version: str | None = field(default=None, compare=False)

    @property
    def shown(self) -> str:
        """The place, safe to print."""
        return without_secrets(self.place) if is_url(self.place) else printable(self.place)

    @property
    def name(self) -> str:
        name = self.shown.rpartition("/")[2]
        return unquote(name) if is_web(self.place) else name

    @property
    def stamp(self) -> str:
        """Equal for as long as the same content lies in the same place."""
        return digest([self.shown, self.size, self.version])

    def looked_at(self) -> "File":
        """With its size and version. A missing file raises ``FileNotFoundError``."""
        if self.version is not None:
            return self
        if is_url(self.place):
            from reelcache.remote.looking import status_at

            return File(self.place, *status_at(self.place))
        status = os.stat(self.place)
        return File(self.place, status.st_size, str(status.st_mtime_ns))

    def open(self, **how: bool) -> BinaryIO:
        """``how`` it will be read matters at a URL, and is as for ``RemoteFile``."""
        if not is_url(self.place):
            return open(self.place, "rb")
        from reelcache.remote.looking import Status
        from reelcache.remote.reading import RemoteFile

        known = None if self.version is None else Status(self.size, self.version)
        return cast(BinaryIO, RemoteFile(self.place, known, **how))

    def with_ending(self, old: str, new: str) -> "File":
        path, query = split_query(self.place)
        return File(path.removesuffix(old) + new + query)


def file_at(place: str) -> File:
    return File(place if is_url(place) else os.path.abspath(place))


def names_below(folder: str, prefix: str = "", above: frozenset[str] = frozenset()) -> Iterator[str]:
    """The paths of a local folder's files from it, but for hidden ones.

    Links are followed, as data sets are often assembled from them, but not back into a folder ``above``.
    """
    if (real := os.path.realpath(folder)) in above:
        return
    subfolders = []
    with os.scandir(folder) as scan:
        for entry in scan:
            if (name := entry.name)[0] == ".":
                continue
            if entry.is_file(follow_symlinks=False) or not os.path.isdir(entry.path):
                yield prefix + name
            else:
                subfolders.append(name)
    for name in subfolders:
        yield from names_below(os.path.join(folder, name), f"{prefix}{name}/", above | {real})


def files_at_url(url: str) -> dict[str, File] | None:
    """The files below a folder, or those that a ``*`` in the last part stands for, by their paths from that folder.

    This gives ``None`` for the URL of one file. Hidden files are left out.
    """
    from reelcache.remote.looking import files_below

    path, query = split_query(url)
    above, _, pattern = path.rpartition("/")
    is_pattern = "*" in pattern
    try:
        found = files_below((f"{above}/" if is_pattern else path) + query, deep=not is_pattern)
    except FileNotFoundError:
        raise missing(url) from None
    if found is None:
        return None
    return {
        name: File(place, *(status or ()))
        for name, place, status in found
        if "/." not in f"/{name}" and (not is_pattern or fnmatch.fnmatchcase(name, pattern))
    }


def missing(place: str) -> ReelcacheError:
    shown = without_secrets(place) if is_url(place) else printable(place)
    return ReelcacheError(f"{shown!r} does not exist. Name a media file, a folder, an archive or a list of files.")


def side_by_side(work: Callable[[T], R], things: Iterable[T]) -> list[R]:
    """For work that mostly waits for a server."""
    pool = ThreadPoolExecutor(REQUESTS_AT_ONCE)
    try:
        return list(pool.map(work, things))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def printable(name: str) -> str:
    """Spell out the bytes of a file name that is not UTF-8, which could be neither printed nor stored."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="backslashreplace")
