"""Works out which items a derived feature is due for."""

from collections.abc import Collection

from reelcache.cache_schema import old_formats
from reelcache.cache_schema.records import DAMAGED, Annotation, Source
from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.inputs import Stored
from reelcache.extract.planning.plan import records_of


def plan_derived(store: Store, feature: BoundExtractor, item_ids: Collection[str] | None) -> dict[str, Source]:
    """The items to compute, each with a source whose hash stands for its input, so that it goes stale with it."""
    annotations: dict[str, Annotation] = {}
    if isinstance(feature.input, Stored):
        stored = records_of(store, feature.input.feature).items()
        # A damaged input may come back as it was, so what was computed from it is left alone.
        inputs = [(item_id, record) for item_id, record in stored if not record.reason.startswith(DAMAGED)]
        hashes = {item_id: record.checksum if record.status == "ok" else "" for item_id, record in inputs}
    else:
        annotations = store.annotations()
        if not annotations:
            raise ReelcacheError(f"{feature.name} is computed from the annotations. Run `reelcache annotate` first.")
        hashes = {item_id: entry.digest() for item_id, entry in annotations.items()}
    records, wordless = records_of(store, feature.name), wordless_items(store, feature)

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

    return {
        item_id: Source(hash=digest)
        for item_id, digest in hashes.items()
        if (item_ids is None or item_id in item_ids) and is_due(item_id, digest)
    }


def wordless_items(store: Store, feature: BoundExtractor) -> set[str]:
    """The items whose transcript is absent. What is computed from it is absent too."""
    if not (feature.reads_text and isinstance(feature.input, Stored)):
        return set()
    return {id for id, record in records_of(store, feature.input.feature).items() if record.status == "absent"}
