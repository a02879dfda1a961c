"""Turns a decoded frame or an image into the RGB pixels that a request asks for."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Protocol

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from reelcache.extract.inputs import Geometry
from reelcache.extract.media.frames.colours import is_hdr, on_white, to_rgb
from reelcache.extract.media.frames.resizing import crop, fit, require_size, resized_size

THUMBNAIL_SIDE = 64


class Picture(Protocol):
    """One frame as displayed. It is converted only when asked, and once for each geometry."""

    @property
    def area(self) -> int: ...

    def pixels(self, geometry: Geometry) -> np.ndarray:
        """uint8 RGB (H, W, 3), not necessarily contiguous."""

    def thumbnail(self) -> np.ndarray:
        """uint8 RGB, ``THUMBNAIL_SIDE`` square, for comparing frames of one video."""


class ImagePicture:
    """An upright RGB Pillow image."""

    def __init__(self, image: Image.Image) -> None:
        self.area = image.width * image.height
        self.image = image
        self._made: dict[Geometry, np.ndarray] = {}

    def pixels(self, geometry: Geometry) -> np.ndarray:
        if geometry not in self._made:
            self._made[geometry] = fit(np.asarray(self.image), geometry)
        return self._made[geometry]

    def thumbnail(self) -> np.ndarray:
        return np.asarray(self.image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX))


@dataclass
class Screen:
    """The size and orientation in which a video is shown. Its first frame sets them for all the others."""

    width: int
    height: int
    transposed: bool = False
    flip_x: bool = False
    flip_y: bool = False
    _scalers: dict[tuple[int, int, int], VideoReformatter] = field(default_factory=dict)

    @classmethod
    def of(cls, frame: av.VideoFrame, pixel_aspect: Fraction | None) -> "Screen":
        width, height = max(1, round(frame.width * (pixel_aspect or 1))), frame.height
        require_size(width, height)
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # The matrix sends a stored point (x, y) to (ax + cy, bx + dy).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist() if matrix else (1, 0, 0, 0, 1)
        if abs(b) + abs(c) > abs(a) + abs(d):
            return cls(height, width, True, c < 0, b < 0)
        return cls(width, height, False, a < 0, d < 0)

    def convert(self, frame: av.VideoFrame, width: int, height: int, method: Interpolation) -> np.ndarray:
        """The RGB pixels that are ``width`` by ``height`` once turned upright."""
        key = (width, height, method)
        if key not in self._scalers:
            self._scalers[key] = VideoReformatter()
        if self.transposed:
            width, height = height, width
        return to_rgb(on_white(frame), self._scalers[key], width, height, method)


def _without_chroma_location(frame: av.VideoFrame) -> av.VideoFrame:
    """The ffmpeg command ignores where chroma samples sit when it scales. PyAV heeds it, and only a copy drops it."""
    if frame.format.name != "yuv420p" or frame.width % 2 or frame.height % 2:
        return frame
    copy = av.VideoFrame.from_ndarray(frame.to_ndarray(), format="yuv420p")
    copy.colorspace, copy.color_range = frame.colorspace, frame.color_range
    return copy


class VideoPicture:
    """A frame from FFmpeg, still in its own pixel format."""

    __slots__ = ("_frame", "_made", "_rgb", "_screen")

    def __init__(self, frame: av.VideoFrame, screen: Screen) -> None:
        self._frame = frame
        self._screen = screen
        self._rgb: np.ndarray | None = None
        self._made: dict[object, np.ndarray] = {}

    @property
    def area(self) -> int:
        return self._frame.width * self._frame.height

    def pixels(self, geometry: Geometry) -> np.ndarray:
        made = self._made.get(geometry)
        if made is None:
            if geometry.interpolation == "fast_bilinear":
                made = self._scaled(geometry, Interpolation.BILINEAR)
            elif is_hdr(self._frame):  # Tone-mapping every pixel of a large frame would cost more than decoding it.
                smooth = geometry.interpolation == "bilinear" and (geometry.size or geometry.short_side)
                made = self._scaled(geometry, Interpolation.BILINEAR if smooth else Interpolation.BICUBIC)
            else:
                made = fit(self._displayed(), geometry)
            self._made[geometry] = made
        return made

    def thumbnail(self) -> np.ndarray:
        if "thumbnail" not in self._made:
            small = self._screen.convert(self._frame, THUMBNAIL_SIDE, THUMBNAIL_SIDE, Interpolation.AREA)
            self._made["thumbnail"] = small
        return self._made["thumbnail"]

    def _upright(self, frame: av.VideoFrame, width: int, height: int, method: Interpolation) -> np.ndarray:
        screen = self._screen
        rgb = screen.convert(frame, width, height, method)
        if not (screen.transposed or screen.flip_x or screen.flip_y):
            return rgb
        image = Image.fromarray(rgb)  # Pillow turns pixels several times faster than NumPy copies a turned view.
        for needed, turn in (
            (screen.transposed, Image.Transpose.TRANSPOSE),
            (screen.flip_x, Image.Transpose.FLIP_LEFT_RIGHT),
            (screen.flip_y, Image.Transpose.FLIP_TOP_BOTTOM),
        ):
            image = image.transpose(turn) if needed else image
        return np.asarray(image)

    def _displayed(self) -> np.ndarray:
        if self._rgb is None:
            screen, frame = self._screen, self._frame
            if screen.width * screen.height != self.area:
                frame = _without_chroma_location(frame)
            # Bicubic is what the ffmpeg command uses, for chroma and for pixels that are not square.
            self._rgb = self._upright(frame, screen.width, screen.height, Interpolation.BICUBIC)
        return self._rgb

    def _scaled(self, geometry: Geometry, method: Interpolation) -> np.ndarray:
        width, height = resized_size(self._screen.width, self._screen.height, geometry)
        require_size(width, height)
        return crop(self._upright(self._frame, width, height, method), geometry)
