"""Made-up input, to try a network on before it meets real files."""

from typing import Any

import numpy as np
from PIL import Image

from reelcache.cache_schema.records import Annotation
from reelcache.extract.inputs import Annotations, Audio, Frames, InputRequest, Windows

_TEXTURE_CELLS = 12
_SIDE = 224
_CAPTIONS = ("a dog runs", "two people are talking")


def texture(height: int, width: int, seed: int = 0) -> np.ndarray:
    """A uint8 RGB frame (H, W, 3) of coloured blotches, from black to white."""
    coarse = np.random.default_rng(seed).integers(0, 256, (_TEXTURE_CELLS, _TEXTURE_CELLS, 3), np.uint8)
    return np.array(Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC))


def trial_rows(wanted: InputRequest, *, text: bool = False) -> Any:
    """Two unlike rows, as ``prepare`` takes them. Of stored features only ``text`` can be made up; others give None."""
    if isinstance(wanted, Frames | Windows):
        size = wanted.crop or wanted.size or (wanted.short_side or _SIDE,) * 2
        length = wanted.length if isinstance(wanted, Windows) else 1
        frames = np.stack([texture(*size, seed) // (1 + seed // length) for seed in range(2 * length)])
        return frames.reshape(2, length, *frames.shape[1:]) if isinstance(wanted, Windows) else frames
    if isinstance(wanted, Audio):
        noise = np.random.default_rng(0).normal(0, 0.1, wanted.window_samples)
        return np.stack([noise, noise / 10 + np.sin(np.arange(wanted.window_samples) / 6) / 2]).astype(np.float32)
    if isinstance(wanted, Annotations):
        return [Annotation(captions=_CAPTIONS)]
    return np.array(_CAPTIONS) if text else None
