"""A run together with the code of its captioner."""

from functools import cached_property

import torch

from reelcache.errors import ReelcacheError
from reelcache.models.captioner import Captioner
from reelcache.models.registry import build_captioner, captioner_class, foreign_keys
from reelcache.models.settings import CaptionerSettings
from reelcache.models.vocabulary import Vocabulary
from reelcache.runs.folder import DESCRIPTION, WEIGHTS, Run, reading
from reelcache.train.data.videos import Statistics
from reelcache.train.loop.checkpoint import load_tensors


class TrainedRun(Run):
    @cached_property
    def settings(self) -> CaptionerSettings:
        cls = captioner_class(self.model).Settings
        with reading(self.folder / DESCRIPTION):
            return cls(**{key: value for key, value in self.saved_settings.items() if key not in foreign_keys(cls)})

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return captioner_class(self.model).Vocabulary(self.read_tokens())

    def build(self, settings: CaptionerSettings | None = None) -> Captioner:
        return build_captioner(self.model, self.inputs, settings or self.settings, self.vocabulary)

    def load(self, device: torch.device, settings: CaptionerSettings | None = None) -> tuple[Captioner, Statistics]:
        """The best epoch's model, ready to caption, and the statistics that standardise its inputs."""
        if not (self.folder / WEIGHTS).exists():
            raise ReelcacheError(
                f"{self.folder} has no weights yet. Run its `reelcache train` command again to resume."
            )
        groups, _ = load_tensors(self.folder / WEIGHTS)
        model = self.build(settings)
        try:
            model.load_state_dict(groups["model"])
        except RuntimeError as error:
            raise ReelcacheError(
                f"The weights in {self.folder} do not fit {self.model} as it is now: {error}"
            ) from error
        return model.to(device).eval(), groups.get("statistics", {})
