"""Decides whether the code that a run names may be imported, without running any of it."""

import os
import sys
from collections.abc import Iterator
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from reelcache.errors import ReelcacheError
from reelcache.runs.folder import Run
from reelcache.settings import is_installed


def module_places(module: str) -> Iterator[str]:
    """The files and folders that importing the module would take code from. It ends early if there is none."""
    parts = module.split(".")
    spec = find_spec(parts[0]) if is_installed(module) else PathFinder.find_spec(parts[0], [*sys.path, os.getcwd()])
    for part in [*parts[1:], None]:
        if spec is None:
            return
        # A namespace package's own list of folders would look again, on a path without the working directory.
        folders = list(getattr(spec.submodule_search_locations, "_path", spec.submodule_search_locations) or ())
        yield from filter(None, [spec.origin, *folders])
        spec = PathFinder.find_spec(part, folders) if part else None


def require_trusted(run: Run, reference: str, *, trust_code: bool) -> None:
    """Refuse a ``module:Class`` of the run's whose module came with the run or its store, or is a program."""
    module = reference.partition(":")[0]
    parts = module.split(".")
    if not all(parts) or parts[0] in sys.stdlib_module_names or (len(parts) > 1 and "__main__" in parts):
        raise ReelcacheError(f"{run.folder} names {reference!r}, which cannot be a model or an extractor.")
    if trust_code or module in sys.modules:
        return
    received = [run.folder, *run.local_paths(run.stores)]
    for place in module_places(module):
        for folder in received:
            if any(Path(full(place)).is_relative_to(full(folder)) for full in (os.path.abspath, os.path.realpath)):
                raise ReelcacheError(
                    f"The run names {reference}, whose code is inside {folder}: {place}. It would run with all your "
                    "rights. If you trust its sender, add --trust-code."
                )
