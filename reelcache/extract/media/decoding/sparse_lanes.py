"""Decodes the runs of one video side by side. A codec's own threads gain nothing while it skips frames."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import av

from reelcache.extract.media.decoding.sparse import SparseFrames
from reelcache.extract.media.decoding.sparse_plan import SparsePlan

Timed = tuple[av.VideoFrame, int]

_BYTES_AHEAD_PER_LANE = 48 << 20
_TASK_BYTES = 4096


class SparseLanes:
    """Like ``SparseFrames``, with a thread for each codec and its plan. Close it before the codecs."""

    def __init__(self, codecs: Sequence[Any], plans: Sequence[SparsePlan]) -> None:
        self._lanes = [(SparseFrames(*pair), ThreadPoolExecutor(1)) for pair in zip(codecs, plans, strict=True)]
        self._wanted = {tick for plan in plans for tick in plan.wanted}
        self._waiting = deque(sorted(self._wanted))
        self._exits = {tick for plan in plans for tick in plan.exits}
        self._frame_bytes = 2 * codecs[0].width * codecs[0].height
        self._tasks: deque[tuple[Future[list[Timed]], int]] = deque()
        self._bytes_ahead = 0
        self._ready: dict[int, av.VideoFrame] = {}

    def decode(self, packet: av.Packet | None) -> Iterator[Timed]:
        size = _TASK_BYTES
        if packet is not None:
            size += packet.size + self._frame_bytes * (packet.pts in self._wanted)
            self._exits.discard(packet.pts)
        for frames, thread in self._lanes:
            if packet is None or frames.needs(packet):
                self._tasks.append((thread.submit(list, frames.decode(packet)), size))
                self._bytes_ahead += size
                size = _TASK_BYTES
        limit = _BYTES_AHEAD_PER_LANE * len(self._lanes) if self._exits and packet is not None else 0
        while self._tasks and (self._bytes_ahead > limit or self._tasks[0][0].done()):
            task, size = self._tasks.popleft()
            self._bytes_ahead -= size
            self._ready |= {tick: frame for frame, tick in task.result()}
            while self._waiting and self._waiting[0] in self._ready:
                yield self._ready.pop(self._waiting[0]), self._waiting.popleft()

    def close(self) -> None:
        for _, thread in self._lanes:
            thread.shutdown(cancel_futures=True)
