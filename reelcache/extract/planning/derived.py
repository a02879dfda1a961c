"""Works out which items a derived feature is due for."""

from collections.abc import Collection

import numpy as np

from reelcache.cache_schema import old_formats
from reelcache.cache_schema.records import ABSENT, DAMAGED, Annotation, Record, Source
from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.inputs import Stored


def plan_derived(store: Store, feature: BoundExtractor, item_ids: Collection[str] | None) -> dict[str, Source]:
    """The items to compute, each with a source whose hash stands for its input, so that it goes stale with it."""
    annotations: dict[str, Annotation] = {}
    if isinstance(feature.input, Stored):
        stored = _records(store, feature.input.feature, item_ids).items()
        # A damaged input may come back as it was, so what was computed from it is left alone.
        inputs = [(item_id, record) for item_id, record in stored if not record.reason.startswith(DAMAGED)]
        hashes = {item_id: record.checksum if record.status == "ok" else "" for item_id, record in inputs}
    else:
        columns = store.annotation_columns(item_ids)
        annotations = columns.annotations(columns.in_order())
        if not annotations and not len(store.annotation_columns()):
            raise ReelcacheError(f"{feature.name} is computed from the annotations. Run `reelcache annotate` first.")
        hashes = {item_id: entry.digest() for item_id, entry in annotations.items()}
    records, wordless = _records(store, feature.name, item_ids), wordless_items(store, feature)

    def is_due(item_id: str, digest: str) -> bool:
        record = records.get(item_id)
        if item_id in wordless:
            return record is None or record.status != "absent"
        if record is None:
            return bool(digest)
        if record.status == "failed" and digest:
            return True
        if record.source.hash == digest:
            return False
        return not (item_id in annotations and old_formats.is_former_digest(record.source.hash, annotations[item_id]))

    return {item_id: Source(hash=digest) for item_id, digest in hashes.items() if is_due(item_id, digest)}


def _records(store: Store, name: str, item_ids: Collection[str] | None) -> dict[str, Record]:
    """Those of the items or else all, in the order of the store."""
    if name not in store:
        return {}
    latest = store.contents.latest(name)
    positions = latest.in_order() if item_ids is None else np.unique(latest.find(item_ids))
    return store[name].records.at(positions[positions >= 0])


def wordless_items(store: Store, feature: BoundExtractor) -> set[str]:
    """The items whose transcript is absent. What is computed from it is absent too."""
    if not (feature.reads_text and isinstance(feature.input, Stored) and feature.input.feature in store):
        return set()
    latest = store.contents.latest(feature.input.feature)
    return set(latest.take("ids", latest.with_status(ABSENT)).tolist())
