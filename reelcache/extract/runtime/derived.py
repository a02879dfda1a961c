"""Runs the extractors that read from the store instead of from a file."""

import contextlib
import threading
from collections.abc import Callable, Collection

import numpy as np
import xxhash

from reelcache.cache_schema.annotate import item_annotations
from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import Store
from reelcache.errors import ReelcacheError
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.inputs import Stored
from reelcache.extract.media.events import Done
from reelcache.extract.planning.plan import records_of
from reelcache.extract.runtime.assembly import finish
from reelcache.extract.runtime.engine import POLL_SECONDS, Engine, Stopped
from reelcache.extract.runtime.outcome import OnSettled, Outcome
from reelcache.extract.runtime.pipeline import PipelineOptions


def plan_derived(store: Store, feature: BoundExtractor, item_ids: Collection[str] | None) -> dict[str, Source]:
    """The items to compute, each with a source whose hash stands for its input, so that it goes stale with it."""
    if isinstance(feature.input, Stored):
        inputs = records_of(store, feature.input.feature).items()
        hashes = {item_id: record.checksum if record.status == "ok" else "" for item_id, record in inputs}
    else:
        annotations = item_annotations(store)
        if not annotations:
            raise ReelcacheError(f"{feature.name} is computed from the annotations. Run `reelcache annotate` first.")
        hashes = {item_id: xxhash.xxh3_128_hexdigest(repr(entry).encode()) for item_id, entry in annotations.items()}
    records = records_of(store, feature.name)

    def is_due(item_id: str, digest: str) -> bool:
        record = records.get(item_id)
        if record is None:
            return bool(digest)
        return record.source.hash != digest or (record.status == "failed" and bool(digest))

    return {
        item_id: Source(hash=digest)
        for item_id, digest in hashes.items()
        if (item_ids is None or item_id in item_ids) and is_due(item_id, digest)
    }


def run_derived(
    store: Store, feature: BoundExtractor, due: dict[str, Source], options: PipelineOptions, on_settled: OnSettled
) -> None:
    run = _from_feature if isinstance(feature.input, Stored) else _from_annotations
    run(store, feature, due, options, on_settled)


def _from_annotations(
    store: Store, feature: BoundExtractor, due: dict[str, Source], options: PipelineOptions, on_settled: OnSettled
) -> None:
    annotations = item_annotations(store)
    with store.writer(segment_seconds=options.segment_seconds) as writer:
        writer.declare(feature.name, feature.provenance)
        for item_id, source in due.items():
            arrays = finish(feature, {"annotation": annotations[item_id]})
            if arrays is None:
                writer.absent(feature.name, item_id, source, "not in its annotation")
            else:
                writer.add(feature.name, item_id, arrays, source)
            on_settled(Outcome(item_id))


def _from_feature(
    store: Store, feature: BoundExtractor, due: dict[str, Source], options: PipelineOptions, on_settled: OnSettled
) -> None:
    assert isinstance(feature.input, Stored)
    inputs, name = store[feature.input.feature], feature.name
    prepare: Callable[[np.ndarray], np.ndarray] = getattr(feature.extractor, "prepare", lambda rows: rows)
    settled = threading.Semaphore(0)

    def settle(outcome: Outcome) -> None:
        on_settled(outcome)
        settled.release()

    with store.writer(segment_seconds=options.segment_seconds) as writer:
        ready = [item_id for item_id, source in due.items() if source.hash]
        engine = Engine([feature], writer, device=options.device, cores=options.cores, on_settled=settle)
        with contextlib.closing(engine), contextlib.suppress(Stopped):
            for item_id in due.keys() - set(ready):
                writer.fail(name, item_id, due[item_id], f"its input, {feature.input.feature}, is no longer stored")
                on_settled(Outcome(item_id))
            for item_id, arrays in inputs.read_many(ready):
                assembly = engine.open_item(item_id, [name])[name]
                assembly.source = due[item_id]
                engine.add(assembly, prepare(arrays["values"]), arrays.get("times", np.zeros(len(arrays["values"]))))
                assembly.close(Done(name, "ok", partial=inputs.records[item_id].partial))
            engine.release_batches(everything=True)
            for _ in ready:
                while not settled.acquire(timeout=POLL_SECONDS):
                    engine.check()
        engine.check()
