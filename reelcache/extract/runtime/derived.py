"""Runs the extractors that read from the store instead of from a file."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from reelcache.cache_schema.records import Source
from reelcache.cache_schema.store import Store
from reelcache.extract.backends.rows import count_of
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.extractor import defines
from reelcache.extract.faults import reason_for
from reelcache.extract.inputs import Annotations, Stored
from reelcache.extract.media.events import Done
from reelcache.extract.planning.derived import wordless_items
from reelcache.extract.runtime.assembly import Assembly
from reelcache.extract.runtime.engine import POLL_SECONDS, Engine, Stopped
from reelcache.extract.runtime.outcome import OnSettled, Outcome
from reelcache.extract.runtime.pipeline import PipelineOptions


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
        engine = Engine(
            [feature],
            writer,
            device=options.device,
            cores=options.cores,
            on_settled=settle,
            bfloat16=options.bfloat16,
            expected_items=len(ready),
        )
        with contextlib.closing(engine), contextlib.suppress(Stopped):
            for item_id in (wordless := due.keys() & wordless_items(store, feature)):
                writer.absent(name, item_id, due[item_id], "no text")
                on_settled(Outcome(item_id))
            for item_id in due.keys() - set(ready) - wordless:
                inputs = ", ".join(feature.provenance.derived_from)
                writer.fail(name, item_id, due[item_id], f"its input, {inputs}, is no longer stored")
                on_settled(Outcome(item_id))
            for item_id, rows, times, partial in _inputs(store, feature, ready):
                assembly = engine.open_item(item_id, [name])[name]
                assembly.source = due[item_id]
                assembly.close(feed(engine.add, assembly, rows, times) or Done(name, "ok", partial=partial))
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
        annotations = store.annotations()
        yield from ((item_id, [annotations[item_id]], None, False) for item_id in ids)


def feed(
    add: Callable[[Assembly, Any, np.ndarray], None], assembly: Assembly, rows: Any, times: np.ndarray | None
) -> Done | None:
    """Prepare an item's rows and ``add`` them. Gives the item's end if it comes early."""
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
    add(assembly, rows, np.zeros(count_of(rows)) if times is None else times)
    return None
