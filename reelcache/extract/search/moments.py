"""Cuts an item into the stretches of time that a search ranks."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from reelcache.cache_schema.examples import Timeline
from reelcache.cache_schema.feature import Feature
from reelcache.cache_schema.shots import stored_shots
from reelcache.cache_schema.store import Store
from reelcache.captions.times import Span
from reelcache.extract.search.features import unit_rows

_LONGEST_SECONDS = 30.0


@dataclass(frozen=True)
class Moment:
    """``score`` is the cosine of its best row, which is at ``seconds``. All times are on the source file's clock."""

    id: str
    score: float
    seconds: float
    start: float
    end: float


def moments_of(
    store: Store, feature: Feature, item: str, arrays: Mapping[str, np.ndarray], cosines: np.ndarray, top: int
) -> list[Moment]:
    """The ``top`` moments of an item whose rows, in ``arrays``, have these ``cosines`` with the query."""
    # A derived feature's record does not tell where in its file the item lies.
    holder = next((store[name] for name in store if store[name].provenance.reader and item in store[name]), feature)
    times, source = arrays["times"], holder.records[item].source
    stretches: Iterator[tuple[int, Span]]
    if "end_times" in arrays:  # Lines of speech.
        stretches = ((row, (times[row], arrays["end_times"][row])) for row in np.argsort(-cosines, kind="stable"))
    elif shots := stored_shots(store, item):
        stretches = _shots_by_score(shots, times, cosines)
    else:
        stretches = _around_peaks(unit_rows(arrays[feature.require_vector_field()]), _edges(feature, times), cosines)
    offset, last = source.start_seconds or 0.0, source.end_seconds or np.inf
    return [
        Moment(item, float(cosines[row]), *(round(float(min(offset + time, last)), 3) for time in (times[row], *span)))
        for row, span in islice(stretches, top)
    ]


def _shots_by_score(shots: list[Span], times: np.ndarray, cosines: np.ndarray) -> Iterator[tuple[int, Span]]:
    """Each shot with its best row. Nothing is known of one that has no row."""
    timeline = Timeline(times)
    seen = [(int(rows[cosines[rows].argmax()]), shot) for shot in shots if len(rows := timeline.within(shot))]
    return iter(sorted(seen, key=lambda pair: -cosines[pair[0]]))


def _edges(feature: Feature, times: np.ndarray) -> np.ndarray:
    """Row i stands for the time from edge i to edge i + 1. A frame lies in its middle, and a window at its start."""
    is_frame = (feature.provenance.media_input or {}).get("type") == "Frames"
    if len(times) == 1:
        return np.array([0, 2 * times[0] if is_frame else times[0]])
    step = times[-1] - times[-2]
    if is_frame:
        return np.array([0, *(times[:-1] + times[1:]) / 2, times[-1] + step / 2])
    return np.append(times, times[-1] + step)


def _around_peaks(rows: np.ndarray, edges: np.ndarray, cosines: np.ndarray) -> Iterator[tuple[int, Span]]:
    """The best row that is in no moment yet, with its neighbours for as long as they resemble it.

    They do while they are nearer to it than the item's rows are on average, which suits any network's scale.
    """
    taken, centre = np.zeros(len(rows), bool), rows.mean(axis=0)
    for peak in np.argsort(-cosines, kind="stable").tolist():
        if taken[peak]:
            continue
        near = np.abs(edges[:-1] - edges[peak]) <= _LONGEST_SECONDS / 2
        usual = float(rows[peak] @ centre)
        fits = np.zeros(len(rows), bool)
        fits[near] = rows[near] @ rows[peak] >= usual + (1 - usual) / 3
        fits &= ~taken
        first, stop = peak, peak + 1
        while first > 0 and fits[first - 1]:
            first -= 1
        while stop < len(rows) and fits[stop]:
            stop += 1
        taken[first:stop] = True
        yield peak, (edges[first], edges[stop])
