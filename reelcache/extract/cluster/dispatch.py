"""Hands an extraction's jobs to a cluster's workers, and collects what became of them."""

import contextlib
import logging
import pickle
import subprocess
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import CancelledError
from typing import Any

from distributed import Client, wait

from reelcache.devices import DeviceFault
from reelcache.errors import ReelcacheError
from reelcache.extract.cluster.worker import drain, feed, hold
from reelcache.extract.fetching.delivery import Delivery
from reelcache.extract.runtime.outcome import BusyShares, Job, OnSettled
from reelcache.sources.archives import Archive

logger = logging.getLogger(__name__)

# A task should last a second or two: a shorter one starves its worker, and a longer one keeps jobs from the others.
_TASK_SECONDS = 1.0
_MIN_TASK_JOBS, _MAX_TASK_JOBS = 16, 8192
SCHEDULER_GONE = "The Dask scheduler has gone. What was finished is stored; run the command again."


def _next_share(waiting: deque[Job | Delivery], size: int) -> list[Job | Delivery]:
    """An archive is a task of its own, so that one worker alone fetches it."""

    def is_archive(work: Job | Delivery) -> bool:
        return isinstance(work, Delivery) and isinstance(work.holder, Archive)

    share = [waiting.popleft()]
    while waiting and len(share) < size and not (is_archive(share[0]) or is_archive(waiting[0])):
        share.append(waiting.popleft())
    return share


class Dispatcher:
    """A worker whose GPU has broken is passed over. ``local`` are the workers' processes, if we started them."""

    def __init__(self, client: Client, name: str, settle: OnSettled, local: Sequence[subprocess.Popen[bytes]]) -> None:
        self._client, self._name, self._settle, self._local = client, name, settle, local
        self._broken: dict[str, DeviceFault] = {}
        self._task_jobs = _MIN_TASK_JOBS

    def hand_out(self, jobs: Sequence[Job | Delivery]) -> None:
        """Keep two tasks out for each worker, so that one that joins late gets its share."""
        waiting, announced = deque(jobs), False
        out: dict[Any, set[str]] = {}  # Each task, with the workers that it is confined to.
        holds: dict[Any, str] = {}
        fed: set[str] = set()  # The workers that have been fed since their last hold began.
        while waiting or out or fed:
            healthy = self._healthy()
            fed &= healthy
            for worker in fed - set(holds.values()):
                future = self._client.submit(hold, self._name, pure=False, workers=[worker], priority=1)
                out[future], holds[future] = {worker}, worker
                fed.remove(worker)
            if not (healthy or self._local or announced):
                logger.info("Waiting for a worker to join")
                announced = True
            while waiting and len(out) - len(holds) < 2 * max(len(healthy), not self._broken):
                size = max(1, min(self._task_jobs, len(waiting) // (4 * max(1, len(healthy)))))
                share, allowed = _next_share(waiting, size), healthy if self._broken else set()
                future = self._client.submit(
                    feed, self._name, pickle.dumps(share), pure=False, workers=list(allowed) or None
                )
                out[future] = allowed
            if not out:  # The only healthy workers are still starting.
                time.sleep(1 if waiting else 0)
                continue
            with contextlib.suppress(TimeoutError, CancelledError), self._client.as_current():
                wait(list(out), timeout=1, return_when="FIRST_COMPLETED")
            for future, allowed in list(out.items()):
                if future.done():
                    worker = self._take(future)
                    fed |= {worker} if worker and future not in holds else set()
                elif not allowed or allowed & healthy:
                    continue
                del out[future]
                holds.pop(future, None)
                future.release()

    def drain(self) -> dict[str, BusyShares]:
        paces = {}
        for worker, result in self._client.run(drain, self._name, on_error="return").items():
            if isinstance(result, DeviceFault):
                self._give_up_on(worker, result)
            elif isinstance(result, ReelcacheError):
                raise result
            elif isinstance(result, tuple):
                outcomes, paces[worker] = result
                for outcome in outcomes:
                    self._settle(outcome)
        return paces

    def _require_scheduler(self) -> None:
        if self._client.status != "running":
            raise ReelcacheError(SCHEDULER_GONE)

    def _healthy(self) -> set[str]:
        self._require_scheduler()
        present = set(self._client.nthreads())
        starting = sum(process.poll() is None for process in self._local) > len(present)
        if self._broken and present <= self._broken.keys() and not starting:
            raise next(iter(self._broken.values()))
        if self._local and not (present or starting):
            raise ReelcacheError("Every GPU worker has died. What was finished is stored; run the command again.")
        return present - self._broken.keys()

    def _take(self, future: Any) -> str:
        """Settle a finished task's outcomes, and give its worker's address, which is empty if the task was lost."""
        try:
            report = future.result()
        except ReelcacheError:
            raise
        except Exception as error:  # A dead or departing worker, in any of Dask's ways of saying so.
            self._require_scheduler()
            logger.warning("A task was lost and its items will be tried again: %r", error)
            return ""
        if report.fault:
            self._give_up_on(report.address, report.fault)
        for outcome in report.outcomes:
            self._settle(outcome)
        if report.outcomes:
            self._resize_tasks(len(report.outcomes), report.seconds)
        return report.address

    def _resize_tasks(self, jobs_done: int, seconds: float) -> None:
        if seconds < _TASK_SECONDS and 4 * jobs_done >= self._task_jobs:
            self._task_jobs = min(2 * self._task_jobs, _MAX_TASK_JOBS)
        elif seconds > 4 * _TASK_SECONDS:
            self._task_jobs = max(self._task_jobs // 2, _MIN_TASK_JOBS)

    def _give_up_on(self, worker: str, fault: DeviceFault) -> None:
        if worker not in self._broken:
            logger.warning("The worker at %s gets no more work: %s", worker, fault)
            self._broken[worker] = fault
