"""One machine's extraction: reader subprocesses feed the engine, and each file is decoded once."""

import contextlib
import queue
import sys
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import cloudpickle

from reelcache.cache_schema.records import Source
from reelcache.devices import usable_cores
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.extractor import defines
from reelcache.extract.faults import reader_versions
from reelcache.extract.fetching.delivery import Delivery
from reelcache.extract.fetching.fetcher import Fetcher
from reelcache.extract.fetching.triage import Triage
from reelcache.extract.inputs import MediaInput
from reelcache.extract.media.events import Again, Done, Rows
from reelcache.extract.readers.handle import ReaderHandle
from reelcache.extract.readers.process import ReaderSetup
from reelcache.extract.runtime.engine import Engine, Stopped
from reelcache.extract.runtime.outcome import BusyShares, Job, OnSettled, Outcome

if TYPE_CHECKING:
    from reelcache.cache_schema.writer import Writer

_MAX_DEFAULT_WORKERS = 32
_MAX_CODEC_THREADS = 8
# Images go to a reader in groups, since each exchange with it costs as much as several of them.
_IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp", ".tif", ".tiff", ".avif", ".heic")
_GROUP_SECONDS = 0.2
_MAX_GROUP_ITEMS = 256


@dataclass(frozen=True, kw_only=True)
class PipelineOptions:
    device: str = "auto"
    cores: int | None = None
    workers: int | None = None
    reader: str = "pyav"
    accept_partial: bool = False
    bfloat16: bool = False
    stall_seconds: float = 120.0
    segment_seconds: float = 30.0


def reader_setup(features: Sequence[BoundExtractor], options: PipelineOptions, *, cores: int) -> ReaderSetup:
    """For a reader that has ``cores`` to itself."""
    preparers = {feature.name: feature.extractor for feature in features if defines(feature.extractor, "prepare")}
    return ReaderSetup(
        wants={feature.name: feature.input for feature in features if isinstance(feature.input, MediaInput)},
        preparers=cloudpickle.dumps(preparers),
        import_path=list(sys.path),
        reader=options.reader,
        accept_partial=options.accept_partial,
        threads=max(1, min(cores, _MAX_CODEC_THREADS)),
    )


class Pipeline:
    """``submit`` work at any time and keep calling ``tend``; ``on_settled`` is called from other threads, in turn.

    Deliveries need a ``triage``. ``expected_jobs`` is given where all the work is known, and counts only the jobs.
    Leaving the ``with`` block drops what is in flight. Everything settled has been given to the writer by then.
    """

    def __init__(
        self,
        features: Sequence[BoundExtractor],
        writer: "Writer",
        options: PipelineOptions,
        *,
        on_settled: OnSettled,
        expected_jobs: int | None = None,
        triage: Triage | None = None,
    ) -> None:
        self._on_settled, self._expected_jobs, self._in_flight = on_settled, expected_jobs, 0
        self._counting, self._reporting = threading.Lock(), threading.Lock()
        cores = options.cores or usable_cores()
        workers = options.workers or min(cores, _MAX_DEFAULT_WORKERS)
        if expected_jobs and triage is None:
            workers = min(workers, expected_jobs)
        setup = reader_setup(features, options, cores=1 if options.workers else cores // workers)
        with contextlib.ExitStack() as on_error:
            self._readers = [
                on_error.enter_context(contextlib.closing(ReaderHandle(setup, stall_seconds=options.stall_seconds)))
                for _ in range(workers)
            ]
            self._engine = engine = Engine(
                features,
                writer,
                device=options.device,
                cores=options.cores,
                on_settled=self._settle_job,
                tried_with=reader_versions(options.reader),
                bfloat16=options.bfloat16,
                expected_items=expected_jobs,
            )
            on_error.pop_all()
        self._jobs: queue.Queue[Job] = queue.Queue()
        self._closing = threading.Event()
        self._fetcher = None if triage is None else Fetcher(triage, workers, self.submit, self._report)
        self._started = time.perf_counter()
        for reader in self._readers:
            engine.spawn(lambda reader=reader: self._run_reader(reader))  # type: ignore[misc]

    @property
    def workers(self) -> int:
        return len(self._readers)

    @property
    def backlog(self) -> int:
        """Jobs that no reader has started."""
        return self._jobs.qsize()

    @property
    def is_fetching(self) -> bool:
        """Whether it is in the middle of an archive, or has more files to fetch than it can begin."""
        return self._fetcher is not None and self._fetcher.is_busy

    @property
    def is_idle(self) -> bool:
        """Whether all that was submitted is settled."""
        return not (self._fetcher and self._fetcher.unfinished) and not self._in_flight

    def submit(self, work: Job | Delivery) -> None:
        if isinstance(work, Delivery):
            assert self._fetcher is not None
            self._fetcher.submit(work)
            return
        with self._counting:
            self._in_flight += 1
        self._jobs.put(work)

    def tend(self) -> None:
        """Raise whatever stopped the pipeline, and keep part-filled batches from waiting for ever."""
        with contextlib.suppress(Stopped):
            more_is_coming = self._jobs.unfinished_tasks or (self._fetcher and self._fetcher.unfinished)
            self._engine.release_batches(everything=not more_is_coming)
        self._engine.check()
        if self._fetcher is not None:
            self._fetcher.check()
            if self._expected_jobs is not None:
                self._engine.expected_items = self._expected_jobs + self._fetcher.expected_items()

    def pace(self) -> BusyShares:
        seconds, busy = time.perf_counter() - self._started, self._engine.busy_seconds
        return BusyShares(
            decoding=sum(reader.busy_seconds for reader in self._readers) / self.workers / seconds,
            networks=busy["networks"] / max(1, self._engine.lanes) / seconds,
            writing=busy["writing"] / seconds,
        )

    def close(self) -> None:
        self._closing.set()
        self._engine.stop()
        for reader in self._readers:
            reader.kill()
        if self._fetcher is not None:
            self._fetcher.close()
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _report(self, outcome: Outcome) -> None:
        with self._reporting:
            self._on_settled(outcome)

    def _settle_job(self, outcome: Outcome) -> None:
        self._report(outcome)
        with self._counting:
            self._in_flight -= 1

    def _run_reader(self, reader: ReaderHandle) -> None:
        size = 1
        try:
            while True:
                images, other = self._take_jobs(size)
                if images:
                    started = time.perf_counter()
                    self._read(reader, images)
                    quick_enough = int(len(images) * _GROUP_SECONDS / (time.perf_counter() - started))
                    size = max(1, min(quick_enough, 2 * size, _MAX_GROUP_ITEMS))
                if other and other.refusal:
                    self._refuse(other)
                elif other:
                    self._read(reader, [other])
        finally:
            reader.close()

    def _take_jobs(self, size: int) -> tuple[list[Job], Job | None]:
        """Up to ``size`` images, and the job of another kind that ended their run. The other readers keep a share."""
        job, images = self._engine.take(self._jobs), []
        size = min(size, 1 + self.backlog // self.workers)
        while job.item.clip.path.lower().endswith(_IMAGE_SUFFIXES) and not job.refusal:
            images.append(job)
            if len(images) == size:
                return images, None
            try:
                job = self._jobs.get_nowait()
            except queue.Empty:
                return images, None
        return images, job

    def _refuse(self, job: Job) -> None:
        for name, assembly in self._engine.open_item(job.item.id, job.features).items():
            assembly.source = job.item.source
            assembly.close(Done(name, "failed", job.refusal))
        self._jobs.task_done()

    def _read(self, reader: ReaderHandle, jobs: Sequence[Job]) -> None:
        opened = [self._engine.open_item(job.item.id, job.features) for job in jobs]
        for position, event in reader.read([(job.item, job.features) for job in jobs]):
            if self._closing.is_set():  # The reader was killed on purpose, which is no fault of the file's.
                raise Stopped
            assemblies = opened[position]
            if isinstance(event, Source):
                for assembly in assemblies.values():
                    assembly.source = event
            elif isinstance(event, Rows):
                self._engine.add(assemblies[event.key], event.data, event.times)
            elif isinstance(event, Again):
                assemblies[event.key] = assemblies[event.key].afresh()
            else:
                assemblies[event.key].close(event)
        for job in jobs:
            if job.on_read is not None:
                job.on_read()
            self._jobs.task_done()
