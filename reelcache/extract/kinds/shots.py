"""Where each shot of a video starts and ends."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from reelcache.extract.extractor import Extractor
from reelcache.extract.inputs import Windows
from reelcache.extract.media.frames import shot_boundaries


@dataclass(frozen=True, kw_only=True)
class Shots(Extractor):
    """The start and end of each shot. Cuts, fades and dissolves part shots, and flashes and quick pans do not."""

    version: ClassVar[int] = shot_boundaries.VERSION
    type: ClassVar[str] = "shots"
    shape: ClassVar[str] = "(shots,) of times"
    spooled: ClassVar[tuple[str, ...]] = ("thumbnails",)

    def input(self) -> Windows:
        return shot_boundaries.THUMBNAILS

    def prepare(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        return {"thumbnails": rows[:, 0]}

    def finish(self, fields: dict[str, Any]) -> dict[str, np.ndarray] | None:
        """A still picture has no shots."""
        if len(fields["times"]) < 2:
            return None
        edges = shot_boundaries.shot_edges(fields["thumbnails"], fields["times"])
        return {"times": edges[:-1], "end_times": edges[1:]}
