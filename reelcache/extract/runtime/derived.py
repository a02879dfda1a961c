"""Runs the extractors that read from the store instead of from a file."""

import contextlib
import threading
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import xxhash

from reelcache.cache_schema.annotate import item_annotations
from reelcache.cache_schema.records import DAMAGED, Source
from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError
from reelcache.extract.backends.rows import count_of
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.extractor import defines
from reelcache.extract.faults import reason_for
from reelcache.extract.inputs import Annotations, Stored
from reelcache.extract.media.events import Done
from reelcache.extract.planning.plan import records_of
from reelcache.extract.runtime.assembly import Assembly
from reelcache.extract.runtime.engine import POLL_SECONDS, Engine, Stopped
from reelcache.extract.runtime.outcome import OnSettled, Outcome
from reelcache.extract.runtime.pipeline import PipelineOptions


def plan_derived(store: Store, feature: BoundExtractor, item_ids: Collection[str] | None) -> dict[str, Source]:
    """The items to compute, each with a source whose hash stands for its input, so that it goes stale with it."""
    if isinstance(feature.input, Stored):
        stored = records_of(store, feature.input.feature).items()
        # A damaged input may come back as it was, so what was computed from it is left alone.
        inputs = [(item_id, record) for item_id, record in stored if not record.reason.startswith(DAMAGED)]
        hashes = {item_id: record.checksum if record.status == "ok" else "" for item_id, record in inputs}
    else:
        annotations = item_annotations(store)
        if not annotations:
            raise ReelcacheError(f"{feature.name} is computed from the annotations. Run `reelcache annotate` first.")
        hashes = {item_id: xxhash.xxh3_128_hexdigest(repr(entry).encode()) for item_id, entry in annotations.items()}
    records, wordless = records_of(store, feature.name), _wordless(store, feature)

    def is_due(item_id: str, digest: str) -> bool:
        record = records.get(item_id)
        if item_id in wordless:
            return record is None or record.status != "absent"
        if record is None:
            return bool(digest)
        return record.source.hash != digest or (record.status == "failed" and bool(digest))

    return {
        item_id: Source(hash=digest)
        for item_id, digest in hashes.items()
        if (item_ids is None or item_id in item_ids) and is_due(item_id, digest)
    }


def _wordless(store: Store, feature: BoundExtractor) -> set[str]:
    """The items whose transcript is absent. What is computed from it is absent too."""
    if not (feature.reads_text and isinstance(feature.input, Stored)):
        return set()
    return {id for id, record in records_of(store, feature.input.feature).items() if record.status == "absent"}


def run_derived(
    store: Store, feature: BoundExtractor, due: dict[str, Source], options: PipelineOptions, on_settled: OnSettled
) -> None:
    """Feed the engine as the readers do, with one item's trouble costing that item alone."""
    name, settled = feature.name, threading.Semaphore(0)

    def settle(outcome: Outcome) -> None:
        on_settled(outcome)
        settled.release()

    with store.writer(segment_seconds=options.segment_seconds) as writer:
        ready = [item_id for item_id, source in due.items() if source.hash]
        engine = Engine([feature], writer, device=options.device, cores=options.cores, on_settled=settle)
        with contextlib.closing(engine), contextlib.suppress(Stopped):
            for item_id in (wordless := due.keys() & _wordless(store, feature)):
                writer.absent(name, item_id, due[item_id], "no text")
                on_settled(Outcome(item_id))
            for item_id in due.keys() - set(ready) - wordless:
                inputs = ", ".join(feature.provenance.derived_from)
                writer.fail(name, item_id, due[item_id], f"its input, {inputs}, is no longer stored")
                on_settled(Outcome(item_id))
            for item_id, rows, times, partial in _inputs(store, feature, ready):
                assembly = engine.open_item(item_id, [name])[name]
                assembly.source = due[item_id]
                assembly.close(_feed(engine, assembly, rows, times) or Done(name, "ok", partial=partial))
            engine.release_batches(everything=True)
            for _ in ready:
                while not settled.acquire(timeout=POLL_SECONDS):
                    engine.check()
        engine.check()


def _inputs(store: Store, feature: BoundExtractor, ids: list[str]) -> Iterator[tuple[str, Any, Any, bool]]:
    """Each item's id, its rows, their times if they have any, and whether it is partial."""
    if isinstance(feature.input, Stored):
        stored = store[feature.input.feature]
        for item_id, arrays in stored.read_many(ids):
            yield (
                item_id,
                arrays["text" if feature.reads_text else "values"],
                arrays.get("times"),
                stored.records[item_id].partial,
            )
    else:
        annotations = item_annotations(store)
        yield from ((item_id, [annotations[item_id]], None, False) for item_id in ids)


def _feed(engine: Engine, assembly: Assembly, rows: Any, times: np.ndarray | None) -> Done | None:
    """Gives the item's end if it comes early."""
    name, extractor = assembly.feature.name, assembly.feature.extractor
    if isinstance(assembly.feature.input, Annotations):
        assembly.for_finish = {"annotation": rows[0]} if defines(extractor, "finish") else {}
        if not defines(extractor, "prepare"):
            return None
    try:
        rows = extractor.prepare(rows)
    except Exception as error:
        return Done(name, "failed", reason_for(error, extractor, assembly.item_id))
    if assembly.feature.batched and not count_of(rows):
        return Done(name, "absent", "no rows")
    engine.add(assembly, rows, np.zeros(count_of(rows)) if times is None else times)
    return None
