"""Where each shot of a video starts and ends."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Windows
from reelcache.extract.kinds.shot_boundaries import SIZE, find_boundaries

_BLOCK_FRAMES = 4096
_MARGIN_SECONDS = 5.0  # Further frames than these have no say in a boundary.


@dataclass(frozen=True, kw_only=True)
class Shots(Extractor):
    """The start and end of each shot. Cuts, fades and dissolves part shots, and flashes and quick pans do not."""

    type: ClassVar[str] = "shots"
    shape: ClassVar[str] = "(shots,) of times"
    spooled: ClassVar[tuple[str, ...]] = ("thumbnails",)

    def input(self) -> Windows:
        return Windows(length=1, stride=1, size=SIZE, interpolation="fast_bilinear")

    def prepare(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"thumbnails": rows[:, 0]}

    def finish(self, fields: dict[str, Any]) -> dict[str, np.ndarray] | None:
        """A still picture has no shots. A long video is looked at block by block."""
        times, starts = fields["times"], [0]
        if len(times) < 2:
            return None
        for start in range(0, len(times), _BLOCK_FRAMES):
            stop = min(start + _BLOCK_FRAMES, len(times))
            first, last = times.searchsorted([times[start] - _MARGIN_SECONDS, times[stop - 1] + _MARGIN_SECONDS])
            seen = slice(max(0, int(first) - 1), min(int(last) + 1, len(times)))
            found = seen.start + find_boundaries(fields["thumbnails"][seen], times[seen])
            starts += found[(start <= found) & (found < stop)].tolist()
        return {"times": times[starts], "end_times": np.append(times[starts[1:]], 2 * times[-1] - times[-2])}
