"""torchvision's video models."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reelcache.errors import UsageError, unknown
from reelcache.extract.kinds.backbone import Preprocessing
from reelcache.extract.kinds.clips import VideoBackbone
from reelcache.extract.machine_cache import remembered
from reelcache.extract.weights import RANDOM, Origin, load_strictly, read_checkpoint

if TYPE_CHECKING:
    from torch import nn

# The clips on which torchvision measured each family's accuracy.
_CLIP_FRAMES = {"s3d": 128, "swin3d": 32}
_USUAL_CLIP_FRAMES = 16
_CLASSIFIERS = ("fc", "head", "classifier")


@dataclass(frozen=True, kw_only=True)
class Torchvision(VideoBackbone):
    """A video model of torchvision, such as torchvision:r2plus1d_18: the vector that its classifier reads.

    Other weights than the default ones are named after a dot, as in torchvision:swin3d_b.KINETICS400_IMAGENET22K_V1.
    """

    model: str

    def _published(self) -> Any:
        from torchvision import models

        architecture, _, tag = self.model.partition(".")
        if architecture not in (known := models.list_models(module=models.video)):
            raise UsageError(unknown("torchvision video model", architecture, known))
        choices = models.get_model_weights(architecture).__members__
        if tag and tag.upper() not in choices:
            raise UsageError(unknown(f"weights of {architecture}", tag, choices))
        return choices[tag.upper() or "DEFAULT"]

    def origin(self) -> Origin:
        address = remembered("torchvision-origins", self.model, lambda: self._published().url, str)
        return Origin.of_link(address, licence="that of its training data")

    def own_frames(self) -> int:
        return _CLIP_FRAMES.get(self.model.partition(".")[0].partition("_")[0], _USUAL_CLIP_FRAMES)

    def preprocessing(self) -> Preprocessing:
        return remembered("torchvision-preprocessing", self.model, self._published_preprocessing, Preprocessing)

    def _published_preprocessing(self) -> Preprocessing:
        own = self._published().transforms()
        return Preprocessing(
            resize=own.resize_size[0] if len(own.resize_size) == 1 else tuple(own.resize_size),
            crop=tuple(own.crop_size),
            interpolation="aliased_bilinear",
            mean=tuple(own.mean),
            std=tuple(own.std),
        )

    def trunk(self) -> "nn.Module":
        from torch import nn
        from torchvision import models

        from reelcache.extract.networks.image import PooledTrunk

        model = models.get_model(self.model.partition(".")[0])
        head = next(name for name in _CLASSIFIERS if hasattr(model, name))
        setattr(model, head, nn.Identity())
        if self.weights != RANDOM:
            checkpoint = read_checkpoint(str(self.weights))
            state = checkpoint.get("model", checkpoint)
            kept = {key: value for key, value in state.items() if not key.startswith(f"{head}.")}
            load_strictly(model, kept, path=str(self.weights))
        return PooledTrunk(model)
