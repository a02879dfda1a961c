"""The back half of the pipeline: rows go in, pass through the networks in batches, and reach the writer as items."""

import contextlib
import functools
import queue
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from reelcache.devices import choose_device, float32_as, usable_cores
from reelcache.extract.binding import BoundExtractor
from reelcache.extract.faults import reason_for
from reelcache.extract.media.events import Done
from reelcache.extract.runtime.assembly import Assembly, finish
from reelcache.extract.runtime.batching import Allocate, Batcher, RowBatch
from reelcache.extract.runtime.outcome import OnSettled, Outcome

if TYPE_CHECKING:
    from reelcache.cache_schema.writer import Writer
    from reelcache.extract.backends.step import BatchStep

POLL_SECONDS = 0.05
_STALE_BATCH_SECONDS = 10.0
_MAX_UNWRITTEN = 256
_WRITER_POLL_SECONDS = 0.005
_GPU_LANES = 2
_MAX_CPU_LANES = 4


class Stopped(Exception):
    """Unwinds a thread of an engine that is shutting down."""


class Engine:
    """Batches run on a few *lanes*, each a thread.

    On a GPU a lane has its own stream, so one lane's copies overlap another's kernels. On a CPU the lanes share
    out the cores, which unlike one wide team of threads does not stall whenever a reader takes a core.
    """

    def __init__(
        self,
        features: Sequence[BoundExtractor],
        writer: "Writer",
        *,
        device: str,
        cores: int | None,
        on_settled: OnSettled,
        tried_with: str = "",
        bfloat16: bool = False,
        expected_items: int | None = None,
    ) -> None:
        self.features = {feature.name: feature for feature in features}
        self.busy_seconds: dict[str, float] = defaultdict(float)
        self._allocate: Allocate = functools.partial(np.empty, dtype=np.uint8)
        self.lanes = 0
        self._writer, self._on_settled, self._tried_with = writer, on_settled, tried_with
        self.expected_items, self._opened_items, self._settled_items = expected_items, 0, 0
        self._steps: dict[str, BatchStep] = {}
        self._noted: dict[str, frozenset[str]] = {}  # The precisions that the writer has been told of.
        self._stopping = threading.Event()
        self._error: BaseException | None = None
        self._threads: list[threading.Thread] = []
        self._restore = contextlib.ExitStack()
        if any(feature.batched for feature in features):
            self._load(device, cores, bfloat16)
        for name, feature in self.features.items():
            writer.declare(name, feature.provenance)
        if self._steps:
            self._restore.enter_context(float32_as("ieee"))
        self._batchers = {name: Batcher(self._allocate) for name in self._steps}
        self._batches: queue.Queue[RowBatch] = queue.Queue(maxsize=4 * self.lanes)
        self._complete: queue.SimpleQueue[tuple[Assembly, Outcome, set[str]]] = queue.SimpleQueue()
        for _ in range(self.lanes):
            self.spawn(self._run_lane)
        self.spawn(self._run_writer)

    def _load(self, device_name: str, cores: int | None, bfloat16: bool) -> None:
        import torch

        from reelcache.extract.backends.probe import probed_step
        from reelcache.extract.backends.transfer import pinned_bytes

        device = self._device = choose_device(device_name)
        if device.type == "cuda":
            self._device_name, self.lanes, self._lane_threads = torch.cuda.get_device_name(device), _GPU_LANES, 1
            self._allocate = functools.partial(pinned_bytes, device=device)
        else:
            cores = cores or min(usable_cores(), torch.get_num_threads())
            self._device_name, self.lanes = "cpu", min(cores, _MAX_CPU_LANES)
            self._lane_threads = cores // self.lanes
        self._steps = {
            name: probed_step(feature, device, bfloat16=bfloat16, lanes=self.lanes, work_left=self._work_left)
            for name, feature in self.features.items()
            if feature.batched
        }
        self._restore.callback(torch.set_num_threads, torch.get_num_threads())
        if device.type == "cuda":
            torch.cuda.synchronize(device)

    def _work_left(self) -> float:
        """The items to come, as a multiple of those begun."""
        if self.expected_items is None:
            return 1.0
        return max(0, self.expected_items - self._settled_items) / max(1, self._opened_items)

    def open_item(self, item_id: str, names: Sequence[str]) -> dict[str, Assembly]:
        """Start an item. Feed each assembly through ``add``, then close it."""
        outcome, unsettled = Outcome(item_id, features=tuple(names)), set(names)
        self._opened_items += 1

        def on_complete(assembly: Assembly) -> None:
            while self._complete.qsize() >= _MAX_UNWRITTEN:
                if self._stopping.wait(_WRITER_POLL_SECONDS):
                    raise Stopped
            self._complete.put((assembly, outcome, unsettled))

        return {name: Assembly(item_id, self.features[name], on_complete) for name in names}

    def add(self, assembly: Assembly, data: Any, times: np.ndarray) -> None:
        """Blocks while the networks are behind, which is what bounds memory."""
        name = assembly.feature.name
        if name not in self._steps:
            fields = data if isinstance(data, dict) else {"values": data}
            assembly.fill(assembly.reserve(times), {key: np.array(values) for key, values in fields.items()})
            return
        for batch in self._batchers[name].add(assembly, data, times, batch_rows=self._steps[name].batch_rows):
            self._put(self._batches, batch)

    def release_batches(self, *, everything: bool) -> None:
        """Run the part-filled batches that have waited too long, or all of them when no more rows are coming."""
        for batcher in self._batchers.values():
            for batch in batcher.take_older_than(0 if everything else _STALE_BATCH_SECONDS):
                self._put(self._batches, batch)

    def spawn(self, work: Callable[[], None]) -> None:
        """Run ``work`` in a thread whose failure stops the engine and is raised by ``check``."""

        def guarded() -> None:
            try:
                work()
            except Stopped:
                pass
            except BaseException as error:
                if not self._stopping.is_set():
                    self._error = error
                    self._stopping.set()

        self._threads.append(threading.Thread(target=guarded, daemon=True))
        self._threads[-1].start()

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def take(self, source: "queue.Queue[Any]") -> Any:
        while not self._stopping.is_set():
            with contextlib.suppress(queue.Empty):
                return source.get(timeout=POLL_SECONDS)
        raise Stopped

    def stop(self) -> None:
        """Take no more work. Items that are already complete are still written."""
        self._stopping.set()

    def close(self) -> None:
        self.stop()
        for thread in self._threads:
            thread.join()
        self._restore.close()

    @contextlib.contextmanager
    def timing(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self.busy_seconds[stage] += time.perf_counter() - start

    def _put(self, target: "queue.Queue[Any]", value: Any) -> None:
        while not self._stopping.is_set():
            with contextlib.suppress(queue.Full):
                return target.put(value, timeout=POLL_SECONDS)
        raise Stopped

    def _run_lane(self) -> None:
        import torch

        torch.get_num_threads()  # A thread's first use of torch resets its thread count, so get that over with.
        torch.set_num_threads(self._lane_threads)
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
            torch.cuda.set_stream(torch.cuda.Stream(self._device))
        while True:
            batch = self.take(self._batches)
            with self.timing("networks"):
                outputs = self._steps[batch.feature]([batch.filled()])
            self._batchers[batch.feature].recycle(batch)
            batch.hand_back(outputs)

    def _run_writer(self) -> None:
        while not (self._stopping.is_set() and self._complete.empty()):
            try:
                assembly, outcome, unsettled = self._complete.get(timeout=POLL_SECONDS)
            except queue.Empty:
                with self.timing("writing"):
                    self._writer.tick()
                continue
            started = time.perf_counter()
            self._write(assembly, outcome)
            self.busy_seconds["writing"] += time.perf_counter() - started
            unsettled.remove(assembly.feature.name)
            if not unsettled:
                self._settled_items += 1
                self._on_settled(outcome)
        self._writer.flush()  # Now, since a lane may need seconds to leave its batch and the job may be killed by then.

    def _write(self, assembly: Assembly, outcome: Outcome) -> None:
        name, item_id, source, done = assembly.feature.name, assembly.item_id, assembly.source, assembly.done
        assert done is not None
        arrays, outcome.source_bytes = None, source.size if source else 0
        if done.status == "ok":
            try:
                arrays = finish(assembly.feature, assembly.joined())
            except Exception as error:
                done = Done(name, "failed", reason_for(error, assembly.feature.extractor, item_id))
        if done.status == "failed":
            outcome.failures[name] = done.reason
            # A file that could not be opened leaves no record, so an unmounted disk hides nothing already stored.
            if source is not None:
                self._writer.fail(name, item_id, source, done.reason, tried_with=self._tried_with)
            self._writer.tick()
            return
        assert source is not None
        if arrays is None:
            self._writer.absent(name, item_id, source, done.reason or "nothing to store")
        else:
            outcome.partial |= done.partial
            if name in self._steps and (precisions := self._steps[name].precisions) != self._noted.get(name):
                self._writer.note(name, device=self._device_name, precision=", ".join(sorted(precisions)))
                self._noted[name] = precisions
            self._writer.add(name, item_id, arrays, source, partial=done.partial)
