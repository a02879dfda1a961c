"""Reads how a transformers model's pictures are prepared, and checks that reading against its own processor."""

import json
from functools import cached_property
from typing import Any

import numpy as np

from reelcache.errors import ReelcacheError
from reelcache.extract.faults import refusing
from reelcache.extract.inputs import Geometry, Interpolation
from reelcache.extract.kinds.backbone import Preprocessing
from reelcache.extract.kinds.hf.checkpoint import Checkpoint
from reelcache.extract.media.frames.resizing import fit
from reelcache.extract.trials import texture
from reelcache.extract.weights import Origin
from reelcache.quiet import quietly

_PILLOW_FILTERS: dict[int, Interpolation] = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}
_TRIAL_SIZES = ((300, 420), (420, 300))
_MAX_MEAN_LEVELS = 1.0


class FedByProcessor:
    """For the extractor of a model that comes with a processor of pictures."""

    model: str
    weights: str | None

    @cached_property
    def _checkpoint(self) -> Checkpoint:
        return Checkpoint(self.model, self.weights, processor=True)

    @cached_property
    def _preprocessing(self) -> Preprocessing:
        checkpoint = self._checkpoint
        return checkpoint.remembered("preprocessing", lambda: _checked_preprocessing(checkpoint), Preprocessing)

    def origin(self) -> Origin:
        return self._checkpoint.origin

    def preprocessing(self) -> Preprocessing:
        return self._preprocessing


def _checked_preprocessing(checkpoint: Checkpoint) -> Preprocessing:
    takes_clips = bool(checkpoint.traits.clip_frames) and _has_video_processor(checkpoint)
    processor = checkpoint.part("AutoVideoProcessor" if takes_clips else "AutoImageProcessor")
    refusal = f"{checkpoint.model} is not fed by a plain resize, crop and normalisation"
    with refusing(refusal), quietly():
        ours = _read(type(processor).__name__, json.loads(processor.to_json_string()))
        if ours is None:
            raise ReelcacheError(f"{refusal}, so it is not supported.")
        for size in _TRIAL_SIZES:
            frame = texture(*size)
            options = {"do_sample_frames": False} if takes_clips else {}
            outputs = processor([frame[None] if takes_clips else frame], return_tensors="pt", **options)
            theirs = outputs["pixel_values_videos" if "pixel_values_videos" in outputs else "pixel_values"]
            if difference := _difference(ours, frame, theirs.flatten(0, -4)[0].movedim(0, -1).numpy()):
                raise ReelcacheError(f"{refusal}, so it is not supported: its own processor gives {difference}.")
    return ours


def _has_video_processor(checkpoint: Checkpoint) -> bool:
    """Video models from before there were video processors come with one for images."""
    combined = checkpoint.folder / "processor_config.json"
    if combined.exists() and b'"video_processor_type"' in combined.read_bytes():
        return True
    return (checkpoint.folder / "video_preprocessor_config.json").exists()


def _read(name: str, config: dict[str, Any]) -> Preprocessing | None:
    size, crop = config.get("size") or {}, config.get("crop_size") or {}
    resize: Any = size.get("shortest_edge") or (size.get("height"), size.get("width"))
    cropped: Any = (crop.get("height"), crop.get("width")) if config.get("do_center_crop") else resize
    if config.get("crop_pct") and isinstance(resize, int):  # ConvNeXt's processor, which ResNets use too.
        cropped = (resize, resize)
        resize = int(resize / config["crop_pct"]) if resize < 384 else cropped
    if name.startswith("Levit") and isinstance(resize, int):
        resize = int(256 / 224 * resize)
    if not isinstance(cropped, tuple) or None in cropped or config.get("resample") not in _PILLOW_FILTERS:
        return None
    scale = 255 * config["rescale_factor"] if config.get("do_rescale") else 255
    given = (config["image_mean"], config["image_std"]) if config.get("do_normalize") else (0, 1)
    mean, std = (np.broadcast_to(np.array(values, float), 3) for values in given)
    if config.get("rescale_offset") or config.get("offset") or name == "VivitVideoProcessor":
        mean = mean + 1
    if config.get("include_top"):  # EfficientNet's processor divides twice.
        std = std * config["image_std"]
    return Preprocessing(
        resize=resize,
        crop=cropped,
        interpolation=_PILLOW_FILTERS[config["resample"]],
        mean=tuple(round(value / scale, 9) for value in mean.tolist()),
        std=tuple(round(value / scale, 9) for value in std.tolist()),
        bgr=bool(config.get("do_flip_channel_order")),
        floor_crop=True,
    )


def _difference(own: Preprocessing, frame: np.ndarray, theirs: np.ndarray) -> str:
    """How the processor's output (H, W, 3) differs from ours, if it does."""
    pixels = fit(frame, Geometry(**own.geometry()))
    if theirs.shape != pixels.shape:
        return f"pictures of shape {theirs.shape[:2]}, not {own.crop}"
    levels = np.abs((theirs * own.std + own.mean) * 255 - (pixels[..., ::-1] if own.bgr else pixels)).mean()
    return "" if levels <= _MAX_MEAN_LEVELS else f"pixels that differ from that by {levels:.0f} levels of 255"
