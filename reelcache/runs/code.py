"""Decides whether the code that a run names may be imported, without running any of it."""

import os
import site
import sys
from pathlib import Path

from reelcache.errors import ReelcacheError
from reelcache.runs.folder import Run
from reelcache.trust import is_remembered, module_places, remember_module


def require_trusted(run: Run, reference: str, *, trust_code: bool) -> None:
    """Refuse a ``module:Class`` of the run's, unless the user has named or trusted that module before, or does now."""
    module = reference.partition(":")[0]
    parts = module.split(".")
    if not all(parts) or parts[0] in sys.stdlib_module_names or (len(parts) > 1 and "__main__" in parts):
        raise ReelcacheError(f"{run.folder} names {reference!r}, which cannot be a model or an extractor.")
    if trust_code:
        remember_module(reference, own=False)
    elif module not in sys.modules and parts[0] != "reelcache":
        places = list(module_places(module))
        if places and not is_remembered(module) and not _was_put_on_the_path(places, run):
            raise ReelcacheError(
                f"The run names {reference}, whose code you have not trained with or trusted: {places[-1]}. It would "
                "run with all your rights. If it is yours, or you trust its sender, add --trust-code."
            )


def _was_put_on_the_path(places: list[str], run: Run) -> bool:
    """Whether a module is from a folder that the user has added to the import path, as with ``PYTHONPATH``.

    The working directory and the folders around the run do not count, since an archive may have filled them. Nor do
    those of installed packages, any of whose modules could do anything when it is imported.
    """
    received = [folder.resolve() for folder in (run.folder, *run.local_paths(run.stores))]
    installed = [Path(folder).resolve() for folder in (*site.getsitepackages(), site.getusersitepackages())]
    if any(Path(place).resolve().is_relative_to(folder) for place in places for folder in received + installed):
        return False
    entry = Path(places[0]).parent.resolve()
    is_around = entry == Path.cwd().resolve() or received[0].is_relative_to(entry)
    return not is_around and str(entry) in map(os.path.realpath, sys.path)
