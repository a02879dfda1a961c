"""Models of the pretrainedmodels package, which much published captioning code used."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reelcache.errors import UsageError, import_extra, unknown
from reelcache.extract.kinds.backbone import Backbone, Preprocessing
from reelcache.extract.weights import RANDOM, Origin, load_strictly, read_checkpoint

if TYPE_CHECKING:
    from torch import nn

_CROP_FRACTION = 0.875


@dataclass(frozen=True, kw_only=True)
class PretrainedModels(Backbone):
    """A pretrainedmodels network, from a local weights file. Needs the pretrainedmodels extra."""

    model: str

    def _settings(self) -> dict[str, Any]:
        settings = import_extra("pretrainedmodels", extra="pretrainedmodels").pretrained_settings
        if self.model not in settings:
            raise UsageError(unknown("pretrainedmodels model", self.model, settings))
        return next(iter(settings[self.model].values()))

    def origin(self) -> Origin:
        return Origin(where=self._settings()["url"], licence="that of the model's original release")

    def preprocessing(self) -> Preprocessing:
        settings = self._settings()
        side, scale = max(settings["input_size"]), max(settings["input_range"])
        return Preprocessing(
            resize=math.floor(side / _CROP_FRACTION),
            crop=(side, side),
            interpolation="bilinear",
            mean=tuple(mean / scale for mean in settings["mean"]),
            std=tuple(std / scale for std in settings["std"]),
            bgr=settings["input_space"] == "BGR",
        )

    def trunk(self) -> "nn.Module":
        from reelcache.extract.networks.image import PretrainedModelsTrunk

        package = import_extra("pretrainedmodels", extra="pretrainedmodels")
        trunk = PretrainedModelsTrunk(getattr(package, self.model)(pretrained=None))
        if self.weights != RANDOM:
            state = read_checkpoint(str(self.weights))
            kept = {key: value for key, value in state.items() if not key.startswith(("last_linear.", "fc."))}
            load_strictly(trunk.model, kept, path=str(self.weights))
        return trunk
