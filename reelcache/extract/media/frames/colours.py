"""Converts a decoded frame to RGB as a player shows it, also where FFmpeg's scaler alone would not."""

import functools

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter
from PIL import Image

from reelcache.errors import ReelcacheError
from reelcache.extract.media.frames.hdr import HDR_TRANSFERS, tone_mapped

# Colour matrices that the scaler lacks, by their numbers in ITU-T H.273.
_YCGCO, _CONSTANT_LUMINANCE = 8, 10
_REFUSED_MATRICES = range(11, 18)
_WHITE = 65535
_RED_SHARE, _GREEN_SHARE, _BLUE_SHARE = 0.2627, 0.6780, 0.0593  # Of the luminance, in BT.2020.


def is_hdr(frame: av.VideoFrame) -> bool:
    return frame.color_trc in HDR_TRANSFERS


def has_rare_matrix(frame: av.VideoFrame) -> bool:
    return frame.colorspace in (_YCGCO, _CONSTANT_LUMINANCE) or frame.colorspace in _REFUSED_MATRICES


def may_be_transparent(frame: av.VideoFrame) -> bool:
    return _has_alpha(frame.format.name)


def on_white(frame: av.VideoFrame) -> av.VideoFrame:
    """The frame with white behind its transparent parts. It is the same object if that changes nothing."""
    if not may_be_transparent(frame) or is_hdr(frame) or has_rare_matrix(frame):
        return frame
    rgba = frame.to_ndarray(format="rgba", threads=1)
    if rgba[..., 3].min() == 255:
        return frame
    image = Image.fromarray(rgba)
    shown = np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))
    return frame if np.array_equal(shown, rgba[..., :3]) else av.VideoFrame.from_ndarray(shown, format="rgb24")


def to_rgb(
    frame: av.VideoFrame, scaler: VideoReformatter, width: int, height: int, method: Interpolation
) -> np.ndarray:
    """uint8 (height, width, 3), not necessarily contiguous."""
    scaled = functools.partial(scaler.reformat, frame, width, height, interpolation=method, threads=1)
    if frame.colorspace in _REFUSED_MATRICES:
        raise ReelcacheError(
            f"its colours are coded with matrix {frame.colorspace} of ITU-T H.273, such as ICtCp, which cannot be "
            "read. Convert it to BT.709 or BT.2020, as ffmpeg's zscale filter does"
        )
    if has_rare_matrix(frame):
        signal = _by_own_matrix(frame, scaled)
    elif is_hdr(frame):
        signal = scaled(format="rgb48le").to_ndarray()
    else:
        return _view(scaled(format="rgb24"))
    if is_hdr(frame):
        return tone_mapped(signal, frame.color_trc, frame.color_primaries)
    return np.rint(signal * np.float32(255 / _WHITE)).astype(np.uint8)


@functools.cache
def _has_alpha(pixel_format: str) -> bool:
    described = av.VideoFormat(pixel_format)
    return described.has_palette or any(component.is_alpha for component in described.components)


def _view(frame: av.VideoFrame) -> np.ndarray:
    plane = frame.planes[0]
    if plane.line_size < 0:  # uncompressed video is often stored bottom row first
        return frame.to_ndarray()
    return np.ndarray((frame.height, frame.width, 3), np.uint8, memoryview(plane), 0, (plane.line_size, 3, 1))


def _by_own_matrix(frame: av.VideoFrame, scaled: "functools.partial[av.VideoFrame]") -> np.ndarray:
    """uint16 R'G'B' (H, W, 3). The scaler only widens the planes, under the name of a matrix that it knows."""
    matrix, frame.colorspace = frame.colorspace, Colorspace.ITU709
    try:
        planes = scaled(format="yuv444p16le", dst_color_range=ColorRange.JPEG).to_ndarray()
    finally:
        frame.colorspace = matrix
    luma, first, second = np.moveaxis(planes / np.float32(_WHITE) - np.array([0, 0.5, 0.5], np.float32), -1, 0)
    if matrix == _YCGCO:
        channels = luma - first + second, luma + first, luma - first - second
    else:
        channels = _from_constant_luminance(luma, first, second)
    return np.rint(_WHITE * np.stack(channels, axis=-1).clip(0, 1)).astype(np.uint16)


def _from_constant_luminance(
    luma: np.ndarray, blue_difference: np.ndarray, red_difference: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Table 4 of ITU-R BT.2020, backwards: green is the light that red and blue leave of the luminance."""
    blue = luma + blue_difference * np.where(blue_difference <= 0, 1.9404, 1.5816)
    red = luma + red_difference * np.where(red_difference <= 0, 1.7184, 0.9936)
    signal = np.stack([luma, red, blue]).clip(0, 1)
    luminance, red_light, blue_light = np.where(signal < 0.081, signal / 4.5, ((signal + 0.099) / 1.099) ** (1 / 0.45))
    green_light = ((luminance - _RED_SHARE * red_light - _BLUE_SHARE * blue_light) / _GREEN_SHARE).clip(0)
    return red, np.where(green_light < 0.018, 4.5 * green_light, 1.099 * green_light**0.45 - 0.099), blue
