"""timm's models, and the papers' four by their short names."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from reelcache.errors import ReelcacheError, UsageError, unknown
from reelcache.extract.kinds.backbone import Backbone, Preprocessing
from reelcache.extract.weights import RANDOM, Origin, load_strictly, read_checkpoint

if TYPE_CHECKING:
    from torch import nn

_IMAGENET: dict[str, Any] = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225), "crop": (224, 224)}

# timm's own figures for the papers' models. Importing timm takes seconds, which a run with nothing to do can skip.
KNOWN_MODELS = {
    "inception_resnet_v2.tf_in1k": (
        Preprocessing(resize=333, crop=(299, 299), interpolation="bicubic", mean=(0.5,) * 3, std=(0.5,) * 3),
        "apache-2.0",
    ),
    "resnext101_64x4d.tv_in1k": (Preprocessing(resize=256, interpolation="bilinear", **_IMAGENET), "bsd-3-clause"),
    "resnet101.tv_in1k": (Preprocessing(resize=256, interpolation="bilinear", **_IMAGENET), "bsd-3-clause"),
    "resnet50.a1_in1k": (Preprocessing(resize=235, interpolation="bicubic", **_IMAGENET), "apache-2.0"),
}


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


def timm_preprocessing(model: str) -> Preprocessing:
    config = timm_config(model)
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
    """Any timm model, with its own preprocessing. Give the tag too, as in timm:resnet18.a1_in1k."""

    model: str
    output_stride: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.output_stride not in (None, 8, 16, 32):
            raise ValueError(f"output_stride={self.output_stride} must be 8, 16 or 32.")

    def origin(self) -> Origin:
        if self.model in KNOWN_MODELS:
            repo, licence = f"timm/{self.model}", KNOWN_MODELS[self.model][1]
        else:
            config = timm_config(self.model)
            repo, licence = config.hf_hub_id, config.license or "see the model card"
        return Origin(hub_repo=repo, where=f"https://huggingface.co/{repo or 'timm'}", licence=licence)

    def preprocessing(self) -> Preprocessing:
        return KNOWN_MODELS[self.model][0] if self.model in KNOWN_MODELS else timm_preprocessing(self.model)

    def trunk(self) -> "nn.Module":
        import timm

        from reelcache.extract.networks.image import TimmTrunk

        config = timm_config(self.model)
        changes: dict[str, Any] = {"output_stride": self.output_stride} if self.output_stride else {}
        if self.size and config.fixed_input_size and (self.size, self.size) != config.input_size[1:]:
            raise UsageError(f"timm:{self.model} only takes its own input size, {config.input_size[1]}.")
        try:
            model = timm.create_model(self.model, **changes)
        except (TypeError, AssertionError) as error:
            raise UsageError(f"timm:{self.model} cannot be built with {changes}: {error!r}") from error
        if self.weights != RANDOM:
            self._load(model, config)
        return TimmTrunk(model, maps=self.output == "maps")

    def _load(self, model: Any, config: Any) -> None:
        assert self.weights is not None
        state = read_checkpoint(self.weights)
        state = next((state[key] for key in ("state_dict", "model") if isinstance(state.get(key), dict)), state)
        state = {re.sub(r"^module\.", "", key): value for key, value in state.items()}
        if not all(hasattr(value, "shape") for value in state.values()):
            raise ReelcacheError(f"{self.weights} holds no state dict at its top, under 'state_dict' or under 'model'.")
        # The classifier is never run, so one that was retrained, renamed or removed does not matter.
        heads = [config.classifier] if isinstance(config.classifier, str) else list(config.classifier or ())
        prefixes = tuple(f"{head}." for head in [*heads, "last_linear"])
        state = {key: value for key, value in state.items() if not key.startswith(prefixes)}
        own_heads = {key: value for key, value in model.state_dict().items() if key.startswith(prefixes)}
        load_strictly(model, state | own_heads, path=self.weights)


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
