"""Image encoders of the transformers library."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from reelcache.errors import ReelcacheError, import_extra
from reelcache.extract.inputs import Interpolation
from reelcache.extract.kinds.backbone import Backbone, Preprocessing
from reelcache.extract.weights import RANDOM, Origin, locate_weights

if TYPE_CHECKING:
    from torch import nn

_CONFIG_FILES = ("config.json", "preprocessor_config.json")
_PILLOW_FILTERS: dict[int, Interpolation] = {0: "nearest", 1: "lanczos", 2: "bilinear", 3: "bicubic"}


@dataclass(frozen=True, kw_only=True)
class HuggingFace(Backbone):
    """A transformers image encoder, such as hf:facebook/dinov2-small. Needs the hf extra.

    ``pool`` is the model's own pooled output (its class token where the checkpoint has no pooler), the mean of its
    patches, or both joined. ``weights`` is a folder as ``save_pretrained`` writes it, processor included.
    """

    model: str
    pool: Literal["model", "mean", "both"] = "model"

    def origin(self, files: tuple[str, ...] = (*_CONFIG_FILES, "model.safetensors")) -> Origin:
        where = f"https://huggingface.co/{self.model}"
        return Origin(hub_repo=self.model, hub_files=files, where=where, licence="see the model card")

    def _folder(self) -> str:
        if self.weights == RANDOM:
            return locate_weights(f"hf:{self.model}", None, self.origin(_CONFIG_FILES))
        if not (Path(str(self.weights)) / "preprocessor_config.json").exists():
            raise ReelcacheError(
                f"hf:{self.model}: weights must be a folder with {', '.join(self.origin().hub_files)}."
            )
        return str(self.weights)

    def preprocessing(self) -> Preprocessing:
        transformers = import_extra("transformers", extra="hf")
        return _read_processor(
            self.model, transformers.AutoImageProcessor.from_pretrained(self._folder()).to_json_string()
        )

    def trunk(self) -> "nn.Module":
        import torch

        from reelcache.extract.networks.image import HuggingFaceTrunk

        transformers = import_extra("transformers", extra="hf")
        missing: list[str] = []
        if self.weights == RANDOM:
            model = transformers.AutoModel.from_config(transformers.AutoConfig.from_pretrained(self._folder()))
        else:
            transformers.utils.logging.disable_progress_bar()
            model, report = transformers.AutoModel.from_pretrained(
                self._folder(), dtype=torch.float32, use_safetensors=True, output_loading_info=True
            )
            missing = sorted(report["missing_keys"])
        # transformers fills what a checkpoint lacks with random numbers, which must never reach a feature.
        if needed := [key for key in missing if "pooler." not in key and "mask_token" not in key]:
            raise ReelcacheError(f"The weights of hf:{self.model} lack {', '.join(needed)}.")
        has_pooler = not any("pooler." in key for key in missing)
        return HuggingFaceTrunk(getattr(model, "vision_model", model).float(), pool=self.pool, has_pooler=has_pooler)


def _read_processor(model: str, text: str) -> Preprocessing:
    config: dict[str, Any] = json.loads(text)
    size, crop = config.get("size") or {}, config.get("crop_size") or {}
    resize: Any = size.get("shortest_edge") or (size.get("height"), size.get("width"))
    cropped: Any = (crop.get("height"), crop.get("width")) if config.get("do_center_crop") else resize
    if config.get("crop_pct") and isinstance(resize, int):  # ConvNeXt's processor, which ResNets use too.
        cropped = (resize, resize)
        resize = int(resize / config["crop_pct"]) if resize < 384 else cropped
    unusual = [key for key in ("do_pad", "do_flip_channel_order", "rescale_offset", "include_top") if config.get(key)]
    if unusual or not isinstance(cropped, tuple) or None in cropped or config.get("resample") not in _PILLOW_FILTERS:
        raise ReelcacheError(
            f"hf:{model} is not fed by a plain resize, crop and normalisation, so it is not supported."
        )
    scale = 255 * config["rescale_factor"] if config.get("do_rescale") else 255
    mean, std = (config["image_mean"], config["image_std"]) if config.get("do_normalize") else ([0] * 3, [1] * 3)
    return Preprocessing(
        resize=resize,
        crop=cropped,
        interpolation=_PILLOW_FILTERS[config["resample"]],
        mean=tuple(round(value / scale, 9) for value in mean),
        std=tuple(round(value / scale, 9) for value in std),
    )
