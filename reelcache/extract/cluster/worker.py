"""A Dask worker's side of an extraction: one pipeline and one writer that outlive the tasks which feed them."""

import asyncio
import contextlib
import pickle
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from distributed import WorkerPlugin, get_worker, secede

from reelcache.allocator import collect_garbage_rarely, keep_freed_memory
from reelcache.cache_schema.store import open_store
from reelcache.devices import DeviceFault
from reelcache.errors import ReelcacheError
from reelcache.extract.binding import bind_features
from reelcache.extract.fetching.delivery import Delivery
from reelcache.extract.fetching.triage import Rules, Triage
from reelcache.extract.registry import Spec
from reelcache.extract.runtime.engine import POLL_SECONDS
from reelcache.extract.runtime.outcome import BusyShares, Job, Outcome
from reelcache.extract.runtime.pipeline import Pipeline, PipelineOptions


@dataclass(frozen=True, kw_only=True)
class Assignment:
    """All that a worker needs to join an extraction. It finds the weights itself and proves them by fingerprint."""

    name: str
    store: str
    specs: Sequence[Spec]
    fingerprints: dict[str, str]
    options: PipelineOptions
    rules: Rules | None = None  # For deliveries.


class _Session:
    def __init__(self, assignment: Assignment, cores: int) -> None:
        keep_freed_memory()  # Under Dask's nanny, every batch would get fresh pages.
        collect_garbage_rarely()
        options = replace(assignment.options, cores=cores)
        features = bind_features(assignment.specs, reader=options.reader, stored={})
        for feature in features:
            if feature.provenance.fingerprint != assignment.fingerprints[feature.name]:
                raise ReelcacheError(
                    f"A worker's {feature.name} differs from this machine's. Give both the same reelcache and weights."
                )
        self._settled: queue.SimpleQueue[Outcome] = queue.SimpleQueue()
        self._triage = Triage(assignment.store, assignment.rules) if assignment.rules else None
        with contextlib.ExitStack() as stack:
            store = stack.enter_context(open_store(assignment.store))
            self._writer = stack.enter_context(store.writer(segment_seconds=options.segment_seconds))
            self._pipeline = stack.enter_context(
                Pipeline(features, self._writer, options, on_settled=self._settled.put, triage=self._triage)
            )
            self._resources = stack.pop_all()
        self._closed = threading.Event()

    def _wait(self) -> None:
        if self._closed.is_set():
            raise RuntimeError("This worker has left the extraction.")
        self._pipeline.tend()
        time.sleep(POLL_SECONDS)

    def _collect(self) -> list[Outcome]:
        outcomes = []
        with contextlib.suppress(queue.Empty):
            while True:
                outcomes.append(self._settled.get_nowait())
        return outcomes

    def feed(self, jobs: Sequence[Job | Delivery]) -> list[Outcome]:
        """Return while the readers still have work queued, so that the next task arrives before they run dry."""
        self._pipeline.tend()
        for job in jobs:
            self._pipeline.submit(job)
        while self._pipeline.is_fetching or self._pipeline.backlog > max(self._pipeline.workers, len(jobs) // 2):
            self._wait()
        return self._collect()

    def finish(self) -> list[Outcome]:
        while not self._pipeline.is_idle:
            self._wait()
        return self._collect()

    def drain(self) -> tuple[list[Outcome], BusyShares]:
        outcomes = self.finish()
        self._writer.flush()
        if self._triage is not None:  # By the next round, other workers have stored more.
            self._triage.refresh()
        return outcomes, self._pipeline.pace()

    def close(self) -> None:
        self._closed.set()
        self._resources.close()


class ExtractionPlugin(WorkerPlugin):
    """Holds the session, which the first task starts. Removing the plugin, or the worker, publishes its items."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self.session: _Session | None = None

    def setup(self, worker: Any) -> None:
        self._cores, self._lock, self._left = worker.state.nthreads, threading.Lock(), False

    def started(self) -> _Session:
        with self._lock:
            if self._left:
                raise RuntimeError("This worker has left the extraction.")
            if self.session is None:
                self.session = _Session(self._assignment, self._cores)
            return self.session

    def _leave(self) -> None:
        with self._lock:
            self._left = True
            if self.session is not None:
                self.session.close()

    async def teardown(self, worker: Any) -> None:
        await asyncio.to_thread(self._leave)


@dataclass(frozen=True)
class Report:
    """What a task brings back from the worker at ``address``."""

    address: str
    outcomes: Sequence[Outcome] = ()
    fault: DeviceFault | None = None
    seconds: float = 0.0


def _reporting(name: str, work: Callable[[_Session], list[Outcome]]) -> Report:
    worker: Any = get_worker()
    try:
        session, started = worker.plugins[name].started(), time.perf_counter()
        return Report(worker.address, work(session), seconds=time.perf_counter() - started)
    except DeviceFault as fault:
        return Report(worker.address, fault=fault)


def feed(name: str, pickled_jobs: bytes) -> Report:
    """The task. Running it twice only writes the same values again. Dask would search a plain list for futures."""
    return _reporting(name, lambda session: session.feed(pickle.loads(pickled_jobs)))


def hold(name: str) -> Report:
    """Lasts while the worker has items, without taking a thread. An adaptive cluster retires a worker with no task."""
    secede()
    return _reporting(name, _Session.finish)


async def drain(name: str, dask_worker: Any) -> tuple[list[Outcome], BusyShares] | None:
    """Finish and publish all that this worker was fed."""
    session = getattr(dask_worker.plugins.get(name), "session", None)
    return None if session is None else await asyncio.to_thread(session.drain)
