"""Gets the rows of the example that a search goes by: a stored item, or a new file."""

import os
import tempfile

import numpy as np

from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.store import Store, open_store
from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.extract.binding import stored_spec
from reelcache.extract.extraction import Extraction
from reelcache.extract.planning.sources import find_items
from reelcache.extract.runtime.pipeline import PipelineOptions
from reelcache.privacy import shown_place
from reelcache.progress import silent


def rows_like(
    store: Store, feature: Feature, example: str, weights: str | os.PathLike[str] | None
) -> tuple[np.ndarray, str | None]:
    """The example's rows, and its id if it is a stored item. An id goes before a file of the same name."""
    field = feature.require_vector_field()
    if example in feature.records:
        return feature.read(example, [field])[field], example
    if "://" not in example and not os.path.exists(example):
        raise ReelcacheError(f"--like names no file. {unknown('item', example, feature.ids[:1000])}")
    with tempfile.TemporaryDirectory(prefix="reelcache-") as folder:
        item = _extract_one(feature, example, folder, None if weights is None else os.fspath(weights))
        return open_store(folder)[feature.name].read(item, [field])[field], None


def _extract_one(feature: Feature, file: str, folder: str, weights: str | None) -> str:
    name, made = feature.name, feature.provenance
    if made.reader is None:
        raise ReelcacheError(f"{name!r} is not read from media, so --like takes only the id of a stored item.")
    if len(items := find_items([file])) != 1:
        raise UsageError(f"--like takes one video or image, and {shown_place(file)} holds {len(items):,}.")
    options = PipelineOptions(reader=made.reader, workers=1)
    extraction = Extraction(folder, [stored_spec(name, made, weights)], options, progress=silent)
    if differences := made.differences(extraction.features[0].provenance):
        raise ReelcacheError(
            f"{name!r} cannot be extracted as it was for the store: {'; '.join(differences)}. "
            f"Give the same weights with --weights {name}=PATH."
        )
    extraction.run(extraction.plan(items, retry_failed=False), items, format=None, scheduler=None)
    if failures := extraction.summary.failures:
        raise ReelcacheError(f"{shown_place(file)} cannot be read: {failures[items[0].id][name]}")
    return items[0].id
