"""Finds the boundaries between shots in a video's thumbnails. Levels are those of 8-bit pixels."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from reelcache.extract.inputs import Windows
from reelcache.extract.spool import Spool

VERSION = 1  # Raise it when the boundaries change. Each feature that follows shots then gets another fingerprint.
SIZE = (32, 48)
THUMBNAILS = Windows(length=1, stride=1, size=SIZE, interpolation="fast_bilinear")

_BLOCK_FRAMES = 4096
_MARGIN_SECONDS = 5.0  # Further frames than these have no say in a boundary.
_SHORTEST_SHOT_SECONDS = 0.25
_AROUND_SECONDS = 0.4  # Longer than a flash, and than the time for which an animation holds a picture.
_LEAST_CHANGE = 8.0
_STANDS_OUT = 2.0  # How many times the steps around it a cut's step is.
_SAME_VIEW = 0.6  # The likeness above which two frames show one scene. That of two scenes is about 0.2.
_BLANK_LEVEL = 6.0
_LONGEST_BLANK_SECONDS = 2.0  # A longer one is a shot of its own.
_DISSOLVE_SECONDS = (0.3, 0.6, 1.2)
_BLEND_ERROR = 0.45  # As a share of the difference between the ends.
_BLEND_DETAIL = 0.75  # An even blend of two pictures has half of their detail.

_Indices = int | slice | np.ndarray
Transition = tuple[int, int]
"""Its first and last frame. Those of a cut are both the first frame of the new shot."""


def _spectrum(pictures: np.ndarray) -> np.ndarray:
    return np.fft.rfft2(pictures, _PADDED)


_PADDED = (SIZE[0] * 3 // 2, SIZE[1] * 3 // 2)
_WHOLE = _spectrum(np.ones((SIZE[0] - 1, SIZE[1] - 1), np.float32))
_ENOUGH_OVERLAP = np.fft.irfft2(_WHOLE * _WHOLE.conj(), _PADDED) > 0.55 * _WHOLE[0, 0].real
"""The shifts at which two frames still share over half of their area."""


class _Video:
    def __init__(self, thumbnails: np.ndarray, times: np.ndarray) -> None:
        self.times, self.pixels = times, thumbnails.reshape(len(times), -1).astype(np.int16)
        self.grey = np.einsum("nhwc,c->nhw", thumbnails, np.array([0.3, 0.59, 0.11], np.float32))
        self.brightness = np.sqrt(np.square(self.grey).mean(axis=(1, 2)))
        # Sorted levels tell the colours of each quarter of the picture, wherever things are within it.
        quarters = thumbnails.reshape(len(times), 2, SIZE[0] // 2, 2, SIZE[1] // 2, 3).transpose(0, 1, 3, 5, 2, 4)
        ranked = np.sort(quarters.reshape(len(times), 12, -1), kind="stable")  # For bytes that is a radix sort.
        self.colours = ranked[..., 6::12].reshape(len(times), -1).astype(np.int16)

    def at(self, seconds: np.ndarray | float) -> np.ndarray:
        """The frames that are on show."""
        return (self.times.searchsorted(seconds + 1e-6) - 1).clip(0)

    def change(self, before: _Indices, after: _Indices) -> np.ndarray:
        """Motion moves pixels and keeps colours. Another scene changes both."""
        pixels, colours = (
            np.abs(one[after] - one[before]).mean(axis=-1, dtype=np.float32) for one in (self.pixels, self.colours)
        )
        return np.sqrt(pixels * colours)

    @cached_property
    def edges(self) -> np.ndarray:
        """(N, 2, H - 1, W - 1): the differences between neighbouring pixels, down and across."""
        return np.stack([np.diff(self.grey, axis=1)[:, :, 1:], np.diff(self.grey, axis=2)[:, 1:]], axis=1)

    def likeness(self, before: int, after: int) -> float:
        """The correlation of two frames' edges at the shift that suits best. It is blind to brightness and to a pan."""
        one, other = np.tanh(self.edges[[before, after]] / 24)  # A logo or a border must not outweigh the scene.
        together = np.fft.irfft2((_spectrum(one) * _spectrum(other).conj()).sum(axis=0), _PADDED)
        of_one = np.fft.irfft2(_spectrum(np.square(one).sum(axis=0)) * _WHOLE.conj(), _PADDED)
        of_other = np.fft.irfft2(_WHOLE * _spectrum(np.square(other).sum(axis=0)).conj(), _PADDED)
        return float((together / np.sqrt((of_one * of_other).clip(1e-3)))[_ENOUGH_OVERLAP].max())


def shot_edges(
    thumbnails: np.ndarray | Spool, times: np.ndarray, heartbeat: Callable[[], None] = lambda: None
) -> np.ndarray:
    """The second at which each shot starts, and then that at which the last ends, for two frames or more.

    A long video is looked at block by block, and ``heartbeat`` is called for each.
    """
    starts = [0]
    for start in range(0, len(times), _BLOCK_FRAMES):
        heartbeat()
        stop = min(start + _BLOCK_FRAMES, len(times))
        first, last = times.searchsorted([times[start] - _MARGIN_SECONDS, times[stop - 1] + _MARGIN_SECONDS])
        seen = slice(max(0, int(first) - 1), min(int(last) + 1, len(times)))
        found = seen.start + find_boundaries(thumbnails[seen], times[seen])
        starts += found[(start <= found) & (found < stop)].tolist()
    return np.append(times[starts], 2 * times[-1] - times[-2])


def find_boundaries(thumbnails: np.ndarray, times: np.ndarray) -> np.ndarray:
    """The first frame of each shot but the first, for uint8 RGB ``thumbnails`` (N, *SIZE, 3) and their seconds."""
    video = _Video(thumbnails, times)
    taken, starts = [(times[0], times[0]), (times[-1], times[-1])], []

    def is_free(first: int, last: int) -> bool:
        begin, end = times[first] - _SHORTEST_SHOT_SECONDS, times[last] + _SHORTEST_SHOT_SECONDS
        return all(end <= start or stop <= begin for start, stop in taken)

    fades = [*_fades(video, video.brightness), *_fades(video, video.grey.std(axis=(1, 2)))]
    for first, last in [*fades, *_cuts(video), *_dissolves(video)]:
        before = first - 1 if first == last else first
        if is_free(first, last) and ((first, last) in fades or video.likeness(before, last) < _SAME_VIEW):
            taken.append((times[first], times[last]))
            starts.append((first + last + 1) // 2)
    return np.array(sorted(starts), np.int64)


def _fades(video: _Video, levels: np.ndarray) -> Iterator[Transition]:
    """Stretches in which the frames' ``levels`` fall to nothing. A brief one within one scene is a flash."""
    runs = np.flatnonzero(np.diff(levels < 2 * _BLANK_LEVEL, prepend=False, append=False)).reshape(-1, 2)
    for first, stop in runs.tolist():
        if levels[first:stop].min() > _BLANK_LEVEL:
            continue
        seconds = video.times[stop - 1] - video.times[first]
        inner = [frame for frame in (first, stop) if 0 < frame < len(levels)]
        if seconds > _LONGEST_BLANK_SECONDS:
            yield from ((frame, frame) for frame in inner)
        elif len(inner) == 2:
            before, after = video.at(video.times[inner] + [-_AROUND_SECONDS / 2, _AROUND_SECONDS / 2])
            if seconds > _AROUND_SECONDS or video.likeness(before, after) < _SAME_VIEW:
                yield first, stop - 1


def _cuts(video: _Video) -> Iterator[Transition]:
    """Steps that stand out from those around them, and that last. The largest come first."""
    steps = np.append(0, video.change(slice(None, -1), slice(1, None)))
    for frame in sorted(np.flatnonzero(steps > _LEAST_CHANGE).tolist(), key=lambda frame: -steps[frame]):
        earlier = video.at(video.times[frame - 1] - _AROUND_SECONDS)
        later = video.at(video.times[frame] + _AROUND_SECONDS)
        calmer, busier = sorted(
            [steps[earlier + 1 : frame].max(initial=0), steps[frame + 1 : later + 1].max(initial=0)]
        )
        usual = (3 * calmer + min(busier, steps[frame])) / 4  # The busier side may only hold the next cut.
        if steps[frame] < _STANDS_OUT * usual:
            continue
        if min(video.change(earlier, frame), video.change(frame - 1, later)) >= steps[frame] / 2:
            yield frame, frame


def _dissolves(video: _Video) -> Iterator[Transition]:
    """Stretches whose middle is a blend of their unlike ends. A blend has less detail, where motion keeps it."""
    detail, found = np.square(video.edges).mean(axis=(1, 2, 3)), []
    for seconds in _DISSOLVE_SECONDS:
        first, last = video.at(video.times - seconds / 2), video.at(video.times + seconds / 2)
        faded = np.flatnonzero(detail < _BLEND_DETAIL * np.sqrt(detail[first] * detail[last]))
        for middle in faded[video.change(first[faded], last[faded]) > 2 * _LEAST_CHANGE].tolist():
            before, between, after = video.pixels[[first[middle], middle, last[middle]]]
            error = np.abs(between - (before + after) / 2).mean() / np.abs(after - before).mean()
            if error < _BLEND_ERROR:
                found.append((error, int(first[middle]), int(last[middle])))
    return ((first, last) for _, first, last in sorted(found))
