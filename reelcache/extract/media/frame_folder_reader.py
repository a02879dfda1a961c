"""Reads a folder of numbered frames as a video."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from reelcache.errors import ReelcacheError
from reelcache.extract.inputs import Geometry
from reelcache.extract.media import stills
from reelcache.extract.media.events import Clip, Done, Rows
from reelcache.extract.media.frame_folders import frame_files
from reelcache.extract.media.frames.pictures import ImagePicture
from reelcache.extract.media.frames.sampler_set import SamplerSet, VideoWants
from reelcache.extract.media.frames.sampling import Timebase, exact
from reelcache.extract.media.verdicts import describe


class _Frame:
    """An image file that is decoded only if it is sampled. With a ``size``, it is scaled to that if need be."""

    def __init__(self, path: str, size: tuple[int, int] | None = None) -> None:
        self._path, self._size = path, size

    @cached_property
    def picture(self) -> ImagePicture:
        try:
            if (image := stills.open_image(self._path)) is None:
                raise ReelcacheError("not an image")
            with image:
                picture = stills.displayed(image, stills.hdr_coding(image, self._path))
        except Exception as error:
            raise ReelcacheError(f"the frame {os.path.basename(self._path)!r}: {describe(error)}") from error
        return picture if self._size in (None, picture.image.size) else ImagePicture(picture.image.resize(self._size))

    @property
    def area(self) -> int:
        return self.picture.area

    def pixels(self, geometry: Geometry) -> np.ndarray:
        return self.picture.pixels(geometry)

    def thumbnail(self) -> np.ndarray:
        return self.picture.thumbnail()


def read_frames(clip: Clip, wants: VideoWants, heartbeat: Callable[[], None]) -> Iterator[Rows | Done]:
    """Frames without a rate count as one a second, and no request for a higher rate then takes a frame twice."""
    files = _files(clip)
    if not wants:
        return
    if clip.frame_rate is None:
        wants = {
            key: want if isinstance(want, list) or not want.fps else replace(want, fps=min(want.fps, 1))
            for key, want in wants.items()
        }
    size, end_tick = _Frame(files[0][1]).picture.image.size, files[-1][0] + 1
    samplers = SamplerSet(clip, wants, Timebase(Fraction(1) / exact(clip.frame_rate or 1)), lambda: end_tick)
    for position, path in files:
        heartbeat()
        yield from samplers.add(_Frame(path, size), position)
        if samplers.over:
            break
    yield from samplers.close(end_tick, "", accept_partial=False)


def describe_frames(clip: Clip) -> tuple[float, float, tuple[int, int]]:
    """The whole folder's seconds, its frames a second, and their width and height."""
    files, rate = _files(clip), clip.frame_rate or 1.0
    return (files[-1][0] + 1) / rate, rate, _Frame(files[0][1]).picture.image.size


def _files(clip: Clip) -> list[tuple[int, str]]:
    if files := frame_files(clip.path):
        return files
    raise ReelcacheError("not a regular file, nor a folder of evenly numbered frames such as 0001.jpg, 0002.jpg")
