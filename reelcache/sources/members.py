"""Goes through an archive of any kind."""

import os
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass
from typing import cast
from urllib.parse import unquote

from reelcache.sources.archives import Archive, is_archive, may_be_a_folder, may_name_an_archive
from reelcache.sources.entries import Entry, unpacked_name
from reelcache.sources.files import File
from reelcache.sources.parquet import parquet_entries
from reelcache.sources.tars import is_compressed, tar_entries
from reelcache.sources.zips import zip_entries
from reelcache.urls import is_url, is_web, split_query

_READERS = {"zip": zip_entries, "tar": tar_entries, "parquet": parquet_entries}


@dataclass(frozen=True)
class Member:
    """The file of this name in an archive."""

    archive: Archive
    name: str

    @property
    def shown(self) -> str:
        return f"{self.archive.shown}/{self.name}"


Origin = File | Member | bytes
"""Where a media file's content is."""


def member_at(place: str) -> Member | None:
    """What a path or a URL such as ``videos.zip/train/kite.mp4`` names, if it leads through an archive."""
    path, query = split_query(place)
    parts = path.split("/") if may_name_an_archive(path) else []
    for count in range(4 if is_url(place) else 1, len(parts)):
        if is_url(place) and may_be_a_folder(parts[count - 1]):
            continue
        if is_archive(parts[count - 1]) and not os.path.isdir(above := "/".join(parts[:count])):
            name = "/".join(parts[count:])
            return Member(Archive((File(above + query),)), unpacked_name(unquote(name) if is_web(place) else name))
    return None


def entries_of(archive: Archive) -> closing[Generator[Entry, None, None]]:
    """Its files in the order in which they lie, for a ``with`` block. The archive must have been ``looked_at``."""
    return closing(cast(Generator[Entry, None, None], _READERS[archive.kind()](archive)))


def is_quick_to_list(archive: Archive) -> bool:
    """Whether its names can be had without reading it through, or sending a request for each few."""
    kind = archive.kind()
    return kind == "zip" or (archive.is_local and (kind == "parquet" or not is_compressed(archive)))
