"""Resizes and crops RGB pixels as torchvision does with a Pillow image, with SIMD code where there is some."""

import importlib.util

import numpy as np
from PIL import Image

from reelcache.errors import ReelcacheError
from reelcache.extract.inputs import MAX_SIDE, Geometry

Box = tuple[float, float, float, float]
"""Left, top, right and bottom."""

# It has no wheels for some platforms, such as Linux on Arm, and is not installed there.
HAS_SIMD = importlib.util.find_spec("cykooz_resizer") is not None

_PILLOW_FILTERS = {
    "bilinear": Image.Resampling.BILINEAR,
    "fast_bilinear": Image.Resampling.BILINEAR,
    "bicubic": Image.Resampling.BICUBIC,
    "lanczos": Image.Resampling.LANCZOS,
    "nearest": Image.Resampling.NEAREST,
}
# These are clipped between the two passes, so that the passes' order changes sharp edges by tens of levels.
_OVERSHOOTING = ("bicubic", "lanczos")
_SIMD_FILTERS = {"bilinear": "bilinear", "fast_bilinear": "bilinear", "bicubic": "catmull_rom", "lanczos": "lanczos3"}


def require_size(width: int, height: int) -> None:
    if max(width, height) > MAX_SIDE:
        raise ReelcacheError(f"the picture is {width}x{height}, and the limit is {MAX_SIDE} pixels a side")


def resized_size(width: int, height: int, geometry: Geometry) -> tuple[int, int]:
    if geometry.size:
        return geometry.size[1], geometry.size[0]
    if side := geometry.short_side:
        return (side, side * height // width) if width <= height else (side * width // height, side)
    return width, height


def crop(rgb: np.ndarray, geometry: Geometry) -> np.ndarray:
    """The centre of (H, W, 3), padded with black where the crop overhangs."""
    height, width, _ = rgb.shape
    left, top, right, bottom = box = crop_box(width, height, geometry)
    if right - left > width or bottom - top > height:
        return np.asarray(Image.fromarray(rgb).crop(box))
    return rgb[top:bottom, left:right]


def fit(rgb: np.ndarray, geometry: Geometry, *, simd: bool = HAS_SIMD) -> np.ndarray:
    """uint8 (H, W, 3), resized and then cropped."""
    h, w, _ = rgb.shape
    width, height = resized_size(w, h, geometry)
    if (width, height) == (w, h):
        return crop(rgb, geometry)
    if geometry.interpolation == "aliased_bilinear":
        require_size(width, height)
        return crop(_resize_aliased(rgb, width, height), geometry)
    left, top, right, bottom = crop_box(width, height, geometry)
    overhangs = right - left > width or bottom - top > height
    # Pillow resizes across and then down, except that from version 13 it turns the order round for a squashed height.
    order_unsure = geometry.interpolation in _OVERSHOOTING and h - height > max(0, 2 * (w - width))
    if overhangs or order_unsure or geometry.interpolation == "nearest":
        require_size(width, height)
        whole = Image.fromarray(rgb).resize((width, height), _PILLOW_FILTERS[geometry.interpolation])
        return crop(np.asarray(whole), geometry)
    # Only the pixels that survive the crop are computed.
    require_size(right - left, bottom - top)
    box = (left * w / width, top * h / height, right * w / width, bottom * h / height)
    resize = _resize_with_simd if simd else _resize_with_pillow
    return resize(rgb, box, right - left, bottom - top, geometry.interpolation)


def crop_box(width: int, height: int, geometry: Geometry) -> tuple[int, int, int, int]:
    """Rounded as torchvision does, or as transformers does."""
    whole = int if geometry.floor_crop else round
    crop_height, crop_width = geometry.crop or (height, width)
    left, top = (
        whole((side - kept) / 2) if kept <= side else -((kept - side) // 2)
        for side, kept in ((width, crop_width), (height, crop_height))
    )
    return left, top, left + crop_width, top + crop_height


def _resize_aliased(rgb: np.ndarray, width: int, height: int) -> np.ndarray:
    """Each pixel is a blend of the four around its centre, however far the picture shrinks."""
    for side in (height, width):
        old = len(rgb)
        centres = ((np.arange(side) + 0.5) * old / side - 0.5).clip(0, old - 1)
        before, share = centres.astype(int), (centres % 1).astype(np.float32)[:, None, None]
        rgb = (rgb[before] * (1 - share) + rgb[np.minimum(before + 1, old - 1)] * share).swapaxes(0, 1)
    return np.rint(rgb).astype(np.uint8)


def _resize_with_pillow(rgb: np.ndarray, box: Box, width: int, height: int, interpolation: str) -> np.ndarray:
    method = _PILLOW_FILTERS[interpolation]
    across = Image.fromarray(rgb).resize((width, len(rgb)), method, (box[0], 0, box[2], len(rgb)))
    return np.asarray(across.resize((width, height), method, (0, box[1], width, box[3])))


def _resize_with_simd(rgb: np.ndarray, box: Box, width: int, height: int, interpolation: str) -> np.ndarray:
    import cykooz_resizer as simd

    algorithm = simd.ResizeAlg.convolution(simd.FilterType[_SIMD_FILTERS[interpolation]])

    def resized(image: simd.ImageData, box: Box, width: int, height: int) -> simd.ImageData:
        target, (left, top, right, bottom) = simd.ImageData(width, height, simd.PixelType.U8x3), box
        options = simd.ResizeOptions(algorithm, crop_box=simd.CropBox(left, top, right - left, bottom - top))
        simd.Resizer().resize(image, target, options)
        return target

    h, w, _ = rgb.shape
    image = simd.ImageData(w, h, simd.PixelType.U8x3, np.ascontiguousarray(rgb).tobytes())
    if interpolation in _OVERSHOOTING:  # The library's own order is down and then across.
        image, box = resized(image, (box[0], 0, box[2], h), width, h), (0, box[1], width, box[3])
    return np.frombuffer(resized(image, box, width, height).get_buffer(), np.uint8).reshape(height, width, 3)
