"""Turns a decoded frame or an image into the RGB pixels that a request asks for."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Protocol

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from reelcache.errors import ReelcacheError
from reelcache.extract.inputs import MAX_SIDE, Geometry

THUMBNAIL_SIDE = 64

_FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "fast_bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "nearest": Image.Resampling.NEAREST,
}


def require_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise ReelcacheError(f"the picture is {width}x{height}, and the limit is {MAX_SIDE} pixels a side")


class Picture(Protocol):
    """One frame as displayed. It is converted only when asked, and once for each geometry."""

    @property
    def area(self) -> int: ...

    def pixels(self, geometry: Geometry) -> np.ndarray:
        """uint8 RGB (H, W, 3), not necessarily contiguous."""

    def thumbnail(self) -> np.ndarray:
        """uint8 RGB, ``THUMBNAIL_SIDE`` square, for comparing frames of one video."""


def _resized(width: int, height: int, geometry: Geometry) -> tuple[int, int]:
    if geometry.size:
        return geometry.size[1], geometry.size[0]
    if side := geometry.short_side:
        return (side, side * height // width) if width <= height else (side * width // height, side)
    return width, height


def _crop_box(width: int, height: int, geometry: Geometry) -> tuple[int, int, int, int]:
    """Left, top, right and bottom, rounded as torchvision does. A box that overhangs is padded with black."""
    crop_height, crop_width = geometry.crop or (height, width)
    left, top = (
        round((side - crop) / 2) if crop <= side else -((crop - side) // 2)
        for side, crop in ((width, crop_width), (height, crop_height))
    )
    return left, top, left + crop_width, top + crop_height


def _fit(image: Image.Image, geometry: Geometry) -> np.ndarray:
    width, height = _resized(*image.size, geometry)
    left, top, right, bottom = box = _crop_box(width, height, geometry)
    resample = _FILTERS[geometry.interpolation]
    inside = right - left <= width and bottom - top <= height
    if inside and (width, height) != image.size and geometry.interpolation != "nearest":
        # Only the pixels that survive the crop are computed.
        require_size(right - left, bottom - top)
        w, h = image.size
        source = (left * w / width, top * h / height, right * w / width, bottom * h / height)
        return np.asarray(image.resize((right - left, bottom - top), resample, source))
    require_size(width, height)
    if (width, height) != image.size:
        image = image.resize((width, height), resample)
    return np.asarray(image.crop(box) if geometry.crop else image)


class ImagePicture:
    """An upright RGB Pillow image."""

    def __init__(self, image: Image.Image) -> None:
        self.area = image.width * image.height
        self._image = image
        self._made: dict[Geometry, np.ndarray] = {}

    def pixels(self, geometry: Geometry) -> np.ndarray:
        if geometry not in self._made:
            self._made[geometry] = _fit(self._image, geometry)
        return self._made[geometry]

    def thumbnail(self) -> np.ndarray:
        return np.asarray(self._image.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX))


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

    def convert(self, frame: av.VideoFrame, width: int, height: int, method: Interpolation) -> av.VideoFrame:
        """The RGB frame that is ``width`` by ``height`` once turned upright."""
        key = (width, height, method)
        if key not in self._scalers:
            self._scalers[key] = VideoReformatter()
        if self.transposed:
            width, height = height, width
        return self._scalers[key].reformat(frame, width, height, "rgb24", interpolation=method, threads=1)


def _view(frame: av.VideoFrame) -> np.ndarray:
    plane = frame.planes[0]
    if plane.line_size < 0:  # uncompressed video is often stored bottom row first
        return frame.to_ndarray()
    return np.ndarray((frame.height, frame.width, 3), np.uint8, memoryview(plane), 0, (plane.line_size, 3, 1))


def _without_chroma_location(frame: av.VideoFrame) -> av.VideoFrame:
    """The ffmpeg command ignores where chroma samples sit when it scales. PyAV heeds it, and only a copy drops it."""
    if frame.format.name != "yuv420p" or frame.width % 2 or frame.height % 2:
        return frame
    copy = av.VideoFrame.from_ndarray(frame.to_ndarray(), format="yuv420p")
    copy.colorspace, copy.color_range = frame.colorspace, frame.color_range
    return copy


class VideoPicture:
    """A frame from FFmpeg, still in its own pixel format."""

    __slots__ = ("_frame", "_image", "_made", "_screen")

    def __init__(self, frame: av.VideoFrame, screen: Screen) -> None:
        self._frame = frame
        self._screen = screen
        self._image: Image.Image | None = None
        self._made: dict[object, np.ndarray] = {}

    @property
    def area(self) -> int:
        return self._frame.width * self._frame.height

    def pixels(self, geometry: Geometry) -> np.ndarray:
        made = self._made.get(geometry)
        if made is None:
            fast = geometry.interpolation == "fast_bilinear"
            made = self._made[geometry] = self._scaled(geometry) if fast else _fit(self._displayed(), geometry)
        return made

    def thumbnail(self) -> np.ndarray:
        if "thumbnail" not in self._made:
            small = self._screen.convert(self._frame, THUMBNAIL_SIDE, THUMBNAIL_SIDE, Interpolation.AREA)
            self._made["thumbnail"] = _view(small)
        return self._made["thumbnail"]

    def _upright(self, width: int, height: int) -> np.ndarray:
        screen = self._screen
        rgb = _view(screen.convert(self._frame, width, height, Interpolation.BILINEAR))
        if screen.transposed:
            rgb = rgb.swapaxes(0, 1)
        return rgb[:: -1 if screen.flip_y else 1, :: -1 if screen.flip_x else 1]

    def _displayed(self) -> Image.Image:
        if self._image is None:
            screen, frame = self._screen, self._frame
            if screen.width * screen.height != self.area:
                frame = _without_chroma_location(frame)
            # Bicubic is what the ffmpeg command uses, for chroma and for pixels that are not square.
            frame = screen.convert(frame, screen.width, screen.height, Interpolation.BICUBIC)
            plane = frame.planes[0]
            if plane.line_size < 0:
                image = Image.fromarray(frame.to_ndarray())
            else:
                size = (frame.width, frame.height)
                image = Image.frombytes("RGB", size, memoryview(plane), "raw", "RGB", plane.line_size)
            if screen.transposed:
                image = image.transpose(Image.Transpose.TRANSPOSE)
            if screen.flip_x:
                image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            if screen.flip_y:
                image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM)
            self._image = image
        return self._image

    def _scaled(self, geometry: Geometry) -> np.ndarray:
        width, height = _resized(self._screen.width, self._screen.height, geometry)
        require_size(width, height)
        rgb = self._upright(width, height)
        left, top, right, bottom = box = _crop_box(width, height, geometry)
        if right - left > width or bottom - top > height:
            return np.asarray(Image.fromarray(rgb).crop(box))
        return rgb[top:bottom, left:right]
