"""Remembers for this user where a store's videos lie, which the store itself does not tell."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path

from reelcache.atomic import replace_file
from reelcache.seals import digest
from reelcache.user_folders import state_folder


def remember_sources(store: str | os.PathLike[str], sources: Iterable[str | os.PathLike[str]]) -> None:
    """URLs are left out, as they may hold secrets."""
    paths = [os.path.abspath(os.path.expanduser(source)) for source in sources if "://" not in os.fspath(source)]
    if paths:
        content = b"\0".join(map(os.fsencode, paths))
        with contextlib.suppress(OSError):  # Commands then ask for --videos.
            _notes(store).mkdir(parents=True, exist_ok=True)
            replace_file(_notes(store) / digest(content), content)


def remembered_sources(store: str | os.PathLike[str]) -> list[str]:
    """Those that are still there."""
    paths = {os.fsdecode(path) for note in _notes(store).glob("[!.]*") for path in note.read_bytes().split(b"\0")}
    return sorted(filter(os.path.exists, paths))


def _notes(store: str | os.PathLike[str]) -> Path:
    place = os.fspath(store) if "://" in os.fspath(store) else os.path.realpath(os.path.expanduser(store))
    return state_folder() / "sources" / digest(place)
