"""Tone-maps HDR pixels to ordinary ones. Transfer functions and primaries go by their numbers in ITU-T H.273."""

import functools

import numpy as np

PQ, HLG = 16, 18
HDR_TRANSFERS = (PQ, HLG)

_WHITE_NITS = 203  # The reference white of ITU-R BT.2408. Light is in multiples of it.
_PEAK = {PQ: 10_000 / _WHITE_NITS, HLG: 1000 / _WHITE_NITS}
_KNEE = 0.5  # Light up to this is kept as it is.
_DISPLAY_GAMMA = 2.4
_HLG_SYSTEM_GAMMA = 1.2
_LEVELS = 65535
_BLOCK_PIXELS = 1 << 14  # A block's arrays stay in the processor's cache.
_FROM_BT2020 = [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]]
_FROM_P3 = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
_TO_BT709 = {1: np.eye(3).tolist(), 12: _FROM_P3}


def tone_mapped(signal: np.ndarray, transfer: int, primaries: int) -> np.ndarray:
    """Map uint16 R'G'B' (H, W, 3) to uint8 BT.709, as FFmpeg's ``tonemap=mobius:param=0.5:desat=0`` does."""
    pixels, mapped = signal.reshape(-1, 3), np.empty(signal.shape, np.uint8)
    to_bt709 = np.array(_TO_BT709.get(primaries, _FROM_BT2020), np.float32)
    for start in range(0, len(pixels), _BLOCK_PIXELS):
        block = slice(start, start + _BLOCK_PIXELS)
        light = _light_of_levels(transfer)[pixels[block].T]
        light = _with_highlights_compressed(to_bt709 @ light, _PEAK[transfer])
        mapped.reshape(-1, 3)[block] = np.rint(255 * light.clip(0, 1) ** (1 / _DISPLAY_GAMMA)).T
    return mapped


def _with_highlights_compressed(light: np.ndarray, peak: float) -> np.ndarray:
    """Bend light (3, N) smoothly from the knee on, so that ``peak`` becomes 1. A pixel's channels keep their ratios."""
    brightest = np.maximum(light.max(axis=0), _KNEE)
    excess = brightest - _KNEE
    bend = 1 / (1 - _KNEE) - 1 / (peak - _KNEE)
    return light * ((_KNEE + excess / (1 + bend * excess)) / brightest)


@functools.cache
def _light_of_levels(transfer: int) -> np.ndarray:
    """The curves of ITU-R BT.2100, for each 16-bit level."""
    signal = np.linspace(0, 1, _LEVELS + 1)
    if transfer == HLG:
        logarithmic = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene_light = np.where(signal <= 0.5, signal**2 / 3, logarithmic)
        # The display's gamma goes on each channel, as in an ordinary display and in FFmpeg's zscale filter.
        return (_PEAK[HLG] * scene_light**_HLG_SYSTEM_GAMMA).astype(np.float32)
    root = signal ** (1 / 78.84375)
    light = (np.maximum(root - 0.8359375, 0) / (18.8515625 - 18.6875 * root)) ** (1 / 0.1593017578125)
    return (_PEAK[PQ] * light).astype(np.float32)
