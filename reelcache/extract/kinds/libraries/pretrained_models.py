"""Models of the pretrainedmodels package, which much published captioning code used."""

import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reelcache.errors import UsageError, import_extra, unknown
from reelcache.extract.kinds.backbone import Backbone, Preprocessing
from reelcache.extract.machine_cache import remembered
from reelcache.extract.weights import RANDOM, Origin, load_strictly, read_checkpoint

if TYPE_CHECKING:
    from torch import nn

_CROP_FRACTION = 0.875
_CLASSIFIERS = ("last_linear.", "fc.", "classifier.")
# The package's files for these families have torchvision's names, which it changes after loading them.
_RENAMED = {
    "alexnet": {r"^features\.": "_features.", r"^classifier\.1\.": "linear0.", r"^classifier\.4\.": "linear1."},
    "vgg": {r"^features\.": "_features.", r"^classifier\.0\.": "linear0.", r"^classifier\.3\.": "linear1."},
    "squeezenet": {r"^classifier\.1\.": "last_conv."},
    "densenet": {r"(denselayer\d+\.(?:norm|conv))\.([12])\.": r"\1\2."},
}


@dataclass(frozen=True, kw_only=True)
class PretrainedModels(Backbone):
    """A pretrainedmodels network. Needs the pretrainedmodels extra."""

    model: str

    def _settings(self) -> dict[str, Any]:
        return remembered("pretrainedmodels", self.model, self._published_settings, dict[str, Any])

    def _published_settings(self) -> dict[str, Any]:
        settings = import_extra("pretrainedmodels", extra="pretrainedmodels").pretrained_settings
        if self.model not in settings:
            raise UsageError(unknown("pretrainedmodels model", self.model, settings))
        return next(iter(settings[self.model].values()))

    def origin(self) -> Origin:
        return Origin.of_link(self._settings()["url"], licence="that of the model's original release")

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
            state = {self._own_key(key): value for key, value in read_checkpoint(str(self.weights)).items()}
            kept = {key: value for key, value in state.items() if not key.startswith(_CLASSIFIERS)}
            load_strictly(trunk.model, kept, path=str(self.weights))
        return trunk

    def _own_key(self, key: str) -> str:
        for pattern, renamed in _RENAMED.get(re.sub(r"\d.*", "", self.model), {}).items():
            key = re.sub(pattern, renamed, key)
        return key
