"""timm's models, and the papers' four by their short names."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from reelcache.errors import UsageError, unknown
from reelcache.extract.corrections import corrected
from reelcache.extract.inputs import FORMERLY
from reelcache.extract.kinds.backbone import Backbone, Preprocessing, require_mean_of_layer
from reelcache.extract.kinds.libraries.timm_checkpoints import load_weights, require_joint_tower, saved_config
from reelcache.extract.machine_cache import remembered
from reelcache.extract.weights import RANDOM, Origin

if TYPE_CHECKING:
    from torch import nn


def timm_config(model: str) -> Any:
    import timm

    architecture = model.partition(".")[0]
    if not timm.is_model(architecture):
        advice = unknown("timm model", architecture, timm.list_models()).partition(" Valid:")[0]
        raise UsageError(f"{advice} timm.list_models() gives them all.")
    try:
        config = timm.get_pretrained_cfg(model)
    except RuntimeError:
        raise UsageError(unknown("timm model", model, timm.list_pretrained(f"{architecture}.*"))) from None
    return config or timm.models.PretrainedCfg()


def timm_origin(model: str) -> Origin:
    config = timm_config(model)
    repo, licence = config.hf_hub_id, config.license or "see the model card"
    if not repo and isinstance(config.url, str) and config.url:
        return Origin.of_link(config.url, licence=licence)
    return Origin(hub_repo=repo, where=f"https://huggingface.co/{repo or 'timm'}", licence=licence)


def timm_preprocessing(model: str, config: Any = None) -> Preprocessing:
    config = config or timm_config(model)
    channels, *crop = config.input_size
    if config.crop_mode == "border" or channels != 3:
        raise UsageError(f"timm:{model} pads its input or does not take RGB, which is not supported.")
    height, width = (math.floor(side / config.crop_pct) for side in crop)
    return Preprocessing(
        resize=height if config.crop_mode != "squash" and height == width else (height, width),
        crop=(crop[0], crop[1]),
        interpolation=config.interpolation,
        mean=tuple(config.mean),
        std=tuple(config.std),
    )


@dataclass(frozen=True, kw_only=True)
class Timm(Backbone):
    """Any timm model, with its own preprocessing. Give the tag too, as in timm:resnet18.a1_in1k.

    ``pool`` is the vector that the classifier reads, the mean of the last map, or the embedding that a tower of CLIP or
    SigLIP shares with text. ``layer`` is an index of ``forward_intermediates``.
    """

    model: str
    output_stride: int | None = None
    pool: Literal["model", "mean", "joint"] = field(default="model", metadata={FORMERLY: "model"})
    layer: int | None = field(default=None, metadata={FORMERLY: None})

    def __post_init__(self) -> None:
        super().__post_init__()
        require_mean_of_layer(self.pool, self.layer)
        if self.output_stride not in (None, 8, 16, 32):
            raise ValueError(f"output_stride={self.output_stride} must be 8, 16 or 32.")

    @property
    def _folder(self) -> Path | None:
        """The weights, if they are a folder as timm saves a model for the hub."""
        folder = Path(self.weights or RANDOM).expanduser()
        return folder if self.weights not in (None, RANDOM) and (folder / "config.json").exists() else None

    def _config(self) -> tuple[str, Any, dict[str, Any]]:
        """The architecture, its ``PretrainedCfg``, and the arguments that build it."""
        if self._folder is None:
            return self.model, timm_config(self.model), {}
        return saved_config(self._folder)

    def origin(self) -> Origin:
        if self._folder is not None:
            return Origin(where="timm's save_for_hf()", licence="yours", hub_files=("config.json", "model.safetensors"))
        return remembered("timm-origins", self.model, lambda: timm_origin(self.model), Origin)

    def preprocessing(self) -> Preprocessing:
        if self._folder is not None:
            return timm_preprocessing(self.model, self._config()[1])
        return remembered("timm-preprocessing", self.model, lambda: timm_preprocessing(self.model), Preprocessing)

    def identity(self) -> dict[str, Any]:
        wanted = self.input()
        height, width = wanted.crop or wanted.size or (0, 0)
        return super().identity() | corrected(["grid"] if height != width and self.output == "maps" else [])

    def trunk(self) -> "nn.Module":
        import timm

        from reelcache.extract.networks.image import TimmTrunk

        name, config, changes = self._config()
        if self.pool == "joint":
            require_joint_tower(name, config)
        changes |= {"output_stride": self.output_stride} if self.output_stride else {}
        if self.size and config.fixed_input_size and (self.size, self.size) != tuple(config.input_size[1:]):
            raise UsageError(f"timm:{self.model} only takes its own input size, {config.input_size[1]}.")
        try:
            model = timm.create_model(name, pretrained_cfg=config if self._folder else None, **changes)
        except (TypeError, AssertionError) as error:
            raise UsageError(f"timm:{self.model} cannot be built with {changes}: {error!r}") from error
        if self.layer is not None and not hasattr(model, "forward_intermediates"):
            raise UsageError(f"timm gives no inner layers of {self.model}. Leave layer= out.")
        if self.weights != RANDOM:
            path = self._folder / "model.safetensors" if self._folder else self.weights
            load_weights(model, name, str(path), with_head=self.pool == "joint")
        return TimmTrunk(model, pool=self.pool, layer=self.layer, maps=self.output == "maps")


@dataclass(frozen=True, kw_only=True)
class Irv2(Timm):
    """InceptionResNetV2 at 5 fps."""

    shape: ClassVar[str] = "(T, 1536)"
    batch_rows: ClassVar[int] = 256
    model: str = "inception_resnet_v2.tf_in1k"


@dataclass(frozen=True, kw_only=True)
class Resnext(Timm):
    """ResNeXt-101 64x4d on 32 evenly spread frames."""

    shape: ClassVar[str] = "(32, 2048)"
    default_sampling: ClassVar[tuple[str, float]] = ("frames", 32)
    model: str = "resnext101_64x4d.tv_in1k"


@dataclass(frozen=True, kw_only=True)
class Resnet101(Timm):
    """ResNet-101 maps of 10 whole keyframes, for the concept localizer."""

    shape: ClassVar[str] = "(10, 2048, 8, 8)"
    default_sampling: ClassVar[tuple[str, float]] = ("keyframes", 10)
    model: str = "resnet101.tv_in1k"
    output: Literal["pooled", "maps"] = "maps"
    size: int | None = 256
    fit: Literal["crop", "whole"] = "whole"


@dataclass(frozen=True, kw_only=True)
class Resnet50(Timm):
    """ResNet-50, ResCap's image encoder; 5 fps on a video."""

    shape: ClassVar[str] = "(T, 2048)"
    model: str = "resnet50.a1_in1k"
