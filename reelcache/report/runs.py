"""A run as the page shows it."""

import contextlib
import shlex
from collections.abc import Sequence
from pathlib import Path

from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError
from reelcache.runs.folder import Run
from reelcache.runs.results import ScoredSplit, read_results


class ShownRun(Run):
    """``argument`` names the run in a command. ``store`` is one that holds the run's features, if any is at hand."""

    name: str
    argument: str
    store: Store | None
    splits: dict[str, ScoredSplit]


def read_run(folder: Path, name: str, stores: Sequence[Store]) -> ShownRun:
    run = ShownRun.read(folder)
    run.name, run.argument = name, shlex.quote(folder.name if folder.is_absolute() else str(folder))
    run.store = _find_store(run, stores)
    run.splits = read_results(folder, run.store)
    return run


def _find_store(run: Run, given: Sequence[Store]) -> Store | None:
    """The run's own store, or else a given one with the same features. A URL is opened only if it was given."""
    own: list[Path | Store] = [run.folder.resolve() / place for place in run.stores if "://" not in place]
    for place in own + list(given):
        with contextlib.suppress(ReelcacheError, OSError):
            run.require_features(store := place if isinstance(place, Store) else open_store(place))
            return store
    return None
