"""The threads that carry out a pipeline's deliveries."""

import queue
import threading
from collections.abc import Callable

from reelcache.extract.fetching.delivery import Delivery
from reelcache.extract.fetching.staging import Staging
from reelcache.extract.fetching.triage import Triage
from reelcache.extract.fetching.unloading import Dock, StreamedIds, Unloading
from reelcache.extract.runtime.engine import Stopped
from reelcache.extract.runtime.outcome import Job, OnSettled
from reelcache.sources.archives import Archive
from reelcache.sources.files import REQUESTS_AT_ONCE

_READERS_PER_ARCHIVE = 4
_FEWEST_ARCHIVES_AT_ONCE = 2  # The second hides the wait for each archive's first bytes.


class Fetcher:
    """Single files are fetched many at a time, as each waits for its server, and archives a few at a time."""

    def __init__(self, triage: Triage, readers: int, submit: Callable[[Job], None], report: OnSettled) -> None:
        self._dock = Dock(Staging(readers), triage, StreamedIds(), submit, report)
        self._archives: queue.Queue[Delivery | None] = queue.Queue()
        self._files: queue.Queue[Delivery | None] = queue.Queue()
        self._lanes = [self._files] * REQUESTS_AT_ONCE
        self._lanes += [self._archives] * max(_FEWEST_ARCHIVES_AT_ONCE, readers // _READERS_PER_ARCHIVE)
        self._error: BaseException | None = None
        self._closed = False
        self._listed_items = self._unlisted_bytes = 0
        self._streams: list[Unloading] = []
        for deliveries in self._lanes:  # They are never joined, as one may be waiting for a silent server.
            threading.Thread(target=self._run_lane, args=[deliveries], daemon=True).start()

    @property
    def unfinished(self) -> int:
        return self._archives.unfinished_tasks + self._files.unfinished_tasks

    @property
    def is_busy(self) -> bool:
        """Whether another delivery would only wait."""
        return self._archives.unfinished_tasks > 0 or not self._files.empty()

    def expected_items(self) -> int:
        """Of all deliveries. Archives whose names are not known are judged by the sizes of their files so far."""
        files, size = (sum(getattr(one, count) for one in self._streams) for count in ("files_taken", "bytes_taken"))
        return self._listed_items + max(files, files * self._unlisted_bytes // max(1, size))

    def submit(self, delivery: Delivery) -> None:
        self._listed_items += len(delivery.items)
        self._unlisted_bytes += delivery.shipment.archive.size if delivery.shipment else 0
        (self._archives if isinstance(delivery.holder, Archive) else self._files).put(delivery)

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def close(self) -> None:
        self._closed = True
        for deliveries in self._lanes:
            deliveries.put(None)
        self._dock.staging.close()

    def _run_lane(self, deliveries: "queue.Queue[Delivery | None]") -> None:
        try:
            while (delivery := deliveries.get()) is not None and not self._closed:
                unloading = Unloading(delivery, self._dock)
                if delivery.shipment:
                    self._streams.append(unloading)
                unloading.run()
                deliveries.task_done()
        except Stopped:
            pass
        except BaseException as error:
            self._error = self._error or error
