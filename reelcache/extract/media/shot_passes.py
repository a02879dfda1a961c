"""Serves the requests for a window of each shot, whose frames can only be picked once the shot's end is known."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace

import numpy as np

from reelcache.extract.inputs import MediaInput, ShotWindows
from reelcache.extract.media.events import Again, Done, Event, Rows
from reelcache.extract.media.frames.sampling import KnownShotWindows
from reelcache.extract.media.frames.shot_boundaries import THUMBNAILS, shot_edges
from reelcache.extract.spool import Spool

_LONE_FRAME_SECONDS = 1.0

Read = Callable[[Mapping[str, MediaInput]], Iterator[Event]]
"""Reads one clip for some requests, and ends each with one ``Done``."""


class _Thumbnails:
    def __init__(self) -> None:
        self._pixels = Spool()
        self._times: list[np.ndarray] = []

    def add(self, rows: Rows) -> None:
        self._pixels.append(rows.data[:, 0])
        self._times.append(rows.times)

    def edges_seconds(self, heartbeat: Callable[[], None]) -> tuple[float, ...]:
        times = np.concatenate(self._times)
        if len(times) == 1:
            return float(times[0]), float(times[0]) + _LONE_FRAME_SECONDS
        return tuple(shot_edges(self._pixels, times, heartbeat).tolist())


def read_with_shots(read: Read, wants: Mapping[str, MediaInput], heartbeat: Callable[[], None]) -> Iterator[Event]:
    """The pass that serves all other requests takes thumbnails for ``ShotWindows``. A second takes their frames."""
    by_shot = {key: want for key, want in wants.items() if isinstance(want, ShotWindows)}
    thumbnails = {key: _Thumbnails() for key in by_shot}
    seen: dict[str, Done] = {}
    for event in read({**wants, **dict.fromkeys(by_shot, THUMBNAILS)}):
        if event.key not in by_shot:
            yield event
        elif isinstance(event, Rows):
            thumbnails[event.key].add(event)
        elif isinstance(event, Again):
            thumbnails[event.key] = _Thumbnails()
        elif event.status == "ok":
            seen[event.key] = event
        else:
            yield event
    for key, first_verdict in seen.items():
        edges = thumbnails.pop(key).edges_seconds(heartbeat)
        for event in read({key: KnownShotWindows(**asdict(by_shot[key]), edges_seconds=edges)}):
            if isinstance(event, Done) and event.status == "ok":
                # Only the first pass has seen every frame, and so knows whether the item is partial.
                yield replace(first_verdict, end_seconds=edges[-1])
            else:
                yield event
