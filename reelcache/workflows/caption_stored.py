"""Captions the items of a store from the features that it holds."""

import os
from collections.abc import Sequence

from reelcache.cache_schema.container.contents import NoStoreError
from reelcache.cache_schema.examples import Example, whole_items
from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import UsageError
from reelcache.privacy import last_part
from reelcache.progress import Progress
from reelcache.runs.settings import SearchSettings
from reelcache.train.data.corpus import usable_ids
from reelcache.train.predict import Predictor, ScoredCaption
from reelcache.train.trained import TrainedRun

_ITEMS_AT_ONCE = 4096


def store_among(sources: Sequence[str]) -> Store | None:
    """The store, if that is what ``sources`` names."""
    for source in filter(_may_be_store, sources):
        try:
            store = open_store(source)
        except NoStoreError:
            continue
        if len(sources) > 1:
            raise UsageError(f"{store.location} is a store, so give it by itself, without other sources.")
        return store
    return None


def _may_be_store(source: str) -> bool:
    """Tells by the name, so that no video is opened or fetched to find out."""
    suffix = os.path.splitext(last_part(source))[1].lower()
    is_folder = os.path.isdir(source) or (source.startswith(("s3://", "hf://")) and not suffix)
    return is_folder or suffix in (".h5", ".hdf5", ".zarr")


def caption_items(
    run: TrainedRun,
    store: Store,
    ids: Sequence[str],
    search: SearchSettings,
    *,
    count: int,
    device: str,
    progress: Progress,
) -> tuple[dict[Example, list[ScoredCaption]], dict[str, str]]:
    """The ``count`` best captions of each item that has the run's features, and why the others have none."""
    run.require_features(store)
    usable = usable_ids(store, run.features, ids)
    predictor, ranked = Predictor(run, device=device), dict[Example, list[ScoredCaption]]()
    for start in range(0, len(usable), _ITEMS_AT_ONCE):
        progress("captioning", start, len(usable))
        ranked |= predictor.ranked(store, whole_items(usable[start : start + _ITEMS_AT_ONCE]), search, count)
    progress("captioning", len(usable), len(usable))
    return ranked, {item: _lack(store, run.features, item) for item in ids if Example(item) not in ranked}


def _lack(store: Store, features: Sequence[str], item: str) -> str:
    for name in features:
        if (record := store[name].records.get(item)) is None:
            return f"{name} has not been extracted for it"
        if record.status == "failed":
            return f"the extraction of {name} failed: {record.reason}"
    return f"it has nothing for {', '.join(features)}"
