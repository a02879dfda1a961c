"""Remembers which modules this user has named or trusted, and finds a module's files without running any of them."""

import contextlib
import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from reelcache.seals import digest
from reelcache.settings import is_installed
from reelcache.user_folders import state_folder


def module_places(module: str) -> Iterator[str]:
    """The files and folders that importing the module would take code from. It ends early if there is none."""
    parts = module.split(".")
    if parts[0] == "__main__":  # The program that is running.
        return
    spec = find_spec(parts[0]) if is_installed(module) else PathFinder.find_spec(parts[0], [*sys.path, os.getcwd()])
    for part in [*parts[1:], None]:
        if spec is None:
            return
        # A namespace package's own list of folders would look again, on a path without the working directory.
        folders = list(getattr(spec.submodule_search_locations, "_path", spec.submodule_search_locations) or ())
        yield from filter(None, [*folders, spec.origin])
        spec = PathFinder.find_spec(part, folders) if part else None


def remember_module(reference: str, *, own: bool) -> None:
    """Note the module of a ``module:Class``. The user's ``own`` may be edited; another is trusted only as it is now."""
    if places := list(module_places(reference.partition(":")[0])):
        mark = _mark(places, own=own)
        with contextlib.suppress(OSError):  # A run of it then needs --trust-code.
            mark.parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def is_remembered(module: str) -> bool:
    places = list(module_places(module))
    return any(_mark(places, own=own).exists() for own in (True, False))


def _mark(places: list[str], *, own: bool) -> Path:
    contents = [] if own else [digest(Path(place).read_bytes()) for place in places if os.path.isfile(place)]
    return state_folder() / "trusted" / digest([own, sorted(set(map(os.path.realpath, places))), contents])
