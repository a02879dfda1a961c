"""Keeps features' networks and readers ready, to extract one item at a time with the least delay."""

import contextlib
import os
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from reelcache.cache_schema.records import Annotation, Source
from reelcache.devices import choose_device, float32_as, usable_cores
from reelcache.errors import ReelcacheError
from reelcache.extract.backends.probe import probed_step
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.faults import reason_for
from reelcache.extract.inputs import Stored
from reelcache.extract.media.events import Again, Done, Rows
from reelcache.extract.planning.sources import Item
from reelcache.extract.readers.handle import ReaderHandle
from reelcache.extract.runtime.assembly import Assembly, finish
from reelcache.extract.runtime.derived import feed
from reelcache.extract.runtime.pipeline import PipelineOptions, reader_setup

Arrays = dict[str, np.ndarray]


class ItemFailure(ReelcacheError):
    """One item cannot be extracted, through no fault of the others. The message is the reason."""


@dataclass(frozen=True)
class Extracted:
    """An item's fields for each feature, or ``None`` where it is absent."""

    source: Source
    features: dict[str, Arrays | None]


class LoadedFeatures:
    """Where the pipeline shares the cores among many items, this gives them all to one, in the caller's thread.

    It holds no thread and none of torch's switches between calls. Derived ``features`` come after those they read.
    """

    def __init__(self, features: Sequence[BoundExtractor], *, device: str) -> None:
        self.features = list(features)
        self._process_id = os.getpid()
        self._readers: list[tuple[ReaderHandle, list[BoundExtractor]]] = []
        closing = contextlib.ExitStack()
        self._close = weakref.finalize(self, closing.close)
        for kind in sorted({feature.provenance.reader or "" for feature in features} - {""}):
            share = [feature for feature in features if feature.provenance.reader == kind]
            options = PipelineOptions(reader=kind)
            setup = reader_setup(share, options, cores=usable_cores())
            reader = ReaderHandle(setup, stall_seconds=options.stall_seconds)
            closing.callback(reader.close)
            self._readers.append((reader, share))
        target = choose_device(device)
        self._steps = {feature.name: probed_step(feature, target) for feature in features if feature.batched}

    def extract(self, item: Item, annotation: Annotation) -> Extracted:
        """Raises ``ItemFailure`` for a bad file."""
        if os.getpid() != self._process_id:
            raise ReelcacheError("A forked process cannot share its parent's video readers. Load again after the fork.")
        source, found = Source(), dict[str, Arrays | None]()
        with float32_as("ieee"):
            for reader, share in self._readers:
                for name, assembly in self._read(reader, share, item).items():
                    source, found[name] = assembly.source or source, _finished(assembly)
            for feature in self.features:
                if not feature.reads_media:
                    found[feature.name] = self._derive(feature, item, annotation, found)
        return Extracted(source, found)

    def close(self) -> None:
        self._close()
        self._steps = {}

    def _read(self, reader: ReaderHandle, features: Sequence[BoundExtractor], item: Item) -> dict[str, Assembly]:
        assemblies = {feature.name: Assembly(item.id, feature, lambda _: None) for feature in features}
        try:
            for _, event in reader.read([(item, list(assemblies))]):
                if isinstance(event, Source):
                    for assembly in assemblies.values():
                        assembly.source = event
                elif isinstance(event, Rows):
                    self._add(assemblies[event.key], event.data, event.times)
                elif isinstance(event, Again):
                    assemblies[event.key] = assemblies[event.key].afresh()
                else:
                    assemblies[event.key].close(event)
        except BaseException:
            reader.close()  # The rest of this item's rows must not pass for the next one's, which starts a new reader.
            raise
        return assemblies

    def _derive(
        self, feature: BoundExtractor, item: Item, annotation: Annotation, found: Mapping[str, Arrays | None]
    ) -> Arrays | None:
        rows: Any = [annotation]
        times = None
        if isinstance(feature.input, Stored):
            if (arrays := found[feature.input.feature]) is None:
                if feature.reads_text:
                    return None
                raise ItemFailure(f"it has nothing for {feature.input.feature}, from which {feature.name} is computed")
            rows, times = arrays["text" if feature.reads_text else "values"].copy(), arrays.get("times")
        assembly = Assembly(item.id, feature, lambda _: None)
        assembly.close(feed(self._add, assembly, rows, times) or Done(feature.name, "ok"))
        return _finished(assembly)

    def _add(self, assembly: Assembly, rows: Any, times: np.ndarray) -> None:
        if step := self._steps.get(assembly.feature.name):
            fields = step([rows])
        else:
            fields = rows if isinstance(rows, dict) else {"values": rows}
        assembly.fill(assembly.reserve(times), {key: np.array(values) for key, values in fields.items()})


def _finished(assembly: Assembly) -> Arrays | None:
    assert assembly.done is not None
    if assembly.done.status == "failed":
        raise ItemFailure(assembly.done.reason)
    if assembly.done.status == "absent":
        return None
    try:
        return finish(assembly.feature, assembly.joined())
    except Exception as error:
        raise ItemFailure(reason_for(error, assembly.feature.extractor, assembly.item_id)) from error
