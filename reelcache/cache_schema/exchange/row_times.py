"""Finds and checks the times of the rows that another tool has saved."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from reelcache.errors import ReelcacheError, unknown

NO_TIMES = "none"
MILLISECONDS = "timestamps_ms"
WAY_OUT = f"Correct that, or import without times by adding --times {NO_TIMES}."
_KNOWN = ("times", MILLISECONDS)
_LIKELY = re.compile(r"(frame_)?(times?|time_?stamps?|seconds|pts)(_[a-z]+)?", re.IGNORECASE)


def may_be_times(name: str, asked: str | None) -> bool:
    return name == asked or bool(_LIKELY.fullmatch(name))


def times_array(path: Path, names: Sequence[str], asked: str | None) -> str | None:
    """The name of the file's array of times, if it has one. One whose unit is unknown has to be ``asked`` for."""
    if asked == NO_TIMES:
        return None
    if asked is not None:
        if asked not in names:
            raise ReelcacheError(unknown(f"array of times in {path}", asked, names[:20]))
        return asked
    likely = [name for name in names if may_be_times(name, None)]
    chosen = next((name for name in likely if name in _KNOWN), None)
    if likely and chosen is None:
        raise ReelcacheError(
            f"{path} holds {likely[0]!r}. If that is each row's time in seconds, add --times {likely[0]}. "
            f"If not, add --times {NO_TIMES}."
        )
    return chosen


def in_seconds(times: np.ndarray, name: str, values: np.ndarray, *, where: str) -> np.ndarray:
    """The array ``name`` as the seconds of each row of ``values``. A name that ends in ``_ms`` holds milliseconds."""
    rows, times = len(np.atleast_2d(values)), np.atleast_1d(times)
    if times.dtype.kind not in "iuf" or times.shape != (rows,):
        raise ReelcacheError(f"{where} has {rows} rows, but its times are {times.dtype} {times.shape}. {WAY_OUT}")
    seconds = times.astype(np.float64) / (1000 if name.endswith("_ms") else 1)
    if not np.isfinite(seconds).all() or (np.diff(seconds, prepend=0) < 0).any():
        raise ReelcacheError(f"{where} has times that are negative, not finite, or out of order. {WAY_OUT}")
    if rows > 1 and seconds[-1] == 0:
        raise ReelcacheError(f"{where} has times that are all 0, as if they had never been written. {WAY_OUT}")
    return seconds
