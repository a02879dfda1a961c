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
from reelcache.extract.inputs import MediaInput
from reelcache.extract.media.events import Again, Rows
from reelcache.extract.readers.handle import ReaderHandle
from reelcache.extract.readers.process import ReaderSetup
from reelcache.extract.runtime.engine import Engine, Stopped
from reelcache.extract.runtime.outcome import BusyShares, Job, OnSettled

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
    """``submit`` jobs at any time and keep calling ``tend``; ``on_settled`` is called from another thread.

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
    ) -> None:
        cores = options.cores or usable_cores()
        workers = min(options.workers or min(cores, _MAX_DEFAULT_WORKERS), expected_jobs or sys.maxsize)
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
                on_settled=on_settled,
                tried_with=reader_versions(options.reader),
                bfloat16=options.bfloat16,
                expected_items=expected_jobs,
            )
            on_error.pop_all()
        self._jobs: queue.Queue[Job] = queue.Queue()
        self._closing = threading.Event()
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

    def submit(self, job: Job) -> None:
        self._jobs.put(job)

    def tend(self) -> None:
        """Raise whatever stopped the pipeline, and keep part-filled batches from waiting for ever."""
        with contextlib.suppress(Stopped):
            self._engine.release_batches(everything=not self._jobs.unfinished_tasks)
        self._engine.check()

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
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
                if other:
                    self._read(reader, [other])
        finally:
            reader.close()

    def _take_jobs(self, size: int) -> tuple[list[Job], Job | None]:
        """Up to ``size`` images, and the job of another kind that ended their run. The other readers keep a share."""
        job, images = self._engine.take(self._jobs), []
        size = min(size, 1 + self.backlog // self.workers)
        while job.item.clip.path.lower().endswith(_IMAGE_SUFFIXES):
            images.append(job)
            if len(images) == size:
                return images, None
            try:
                job = self._jobs.get_nowait()
            except queue.Empty:
                return images, None
        return images, job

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
        for _ in jobs:
            self._jobs.task_done()
