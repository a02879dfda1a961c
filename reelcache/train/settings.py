"""The settings that ``--set`` changes. ``docs/training.md`` and ``docs/cmg.md`` describe each one."""

from dataclasses import dataclass
from typing import Literal

from reelcache.models.settings import ModelSettings
from reelcache.settings import require_within

MAX_BEAM = 100


@dataclass(frozen=True, kw_only=True)
class FitSettings:
    epochs: int = 50
    patience: int = 5
    seed: int = 0
    learning_rate: float = 1e-3
    schedule: Literal["constant", "cosine"] = "constant"
    weight_decay: float = 0.0
    clip_norm: float = 0.25
    average_epochs: float = 0.0
    cuda_graphs: bool = True
    tensorboard: bool = False

    def __post_init__(self) -> None:
        require_within(self, 1, 100_000, "epochs", "patience")
        require_within(self, 0, 2**32 - 1, "seed")
        require_within(self, 1e-9, 10, "learning_rate")
        require_within(self, 0, 1000, "weight_decay", "clip_norm", "average_epochs")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(ModelSettings, FitSettings):
    objective: Literal["xe", "weighted-xe", "self-critical"] = "xe"
    batch_videos: int | None = None
    average_epochs: float = 1.0
    label_smoothing: float = 0.0
    baseline: Literal["greedy", "mean"] = "greedy"
    samples: int = 5
    temperature: float = 0.5
    beam: int = 5
    length_penalty: float = 1.0

    def __post_init__(self) -> None:
        ModelSettings.__post_init__(self)
        FitSettings.__post_init__(self)
        require_within(self, 1, 65_536, "batch_videos")
        require_within(self, 0, 0.9, "label_smoothing")
        require_within(self, 2 if self.baseline == "mean" else 1, 100, "samples")
        require_within(self, 0.05, 5, "temperature")
        require_within(self, 1, MAX_BEAM, "beam")
        require_within(self, 0, 5, "length_penalty")


MODEL_DEFAULTS: dict[str, dict[str, object]] = {
    # The paper takes the caption of highest probability. The rest was chosen on Flickr8k's validation split.
    "rescap": {"length_penalty": 0.0, "dropout": 0.35, "schedule": "cosine", "epochs": 12},
    "own": {"cuda_graphs": False},  # Capturing asks things of a model that its author may not know of.
}
SELF_CRITICAL_DEFAULTS = {"learning_rate": 5e-5, "epochs": 30}


@dataclass(frozen=True, kw_only=True)
class ConceptSettings:
    classes: int = 60
    seed: int = 0
    cuda_graphs: bool = True

    attention_epochs: int = 120
    attention_patience: int = 15
    attention_batch: int = 60
    attention_rate: float = 4e-4
    hidden: int = 512
    dropout: float = 0.5
    frames: int = 4
    grid: int | None = None
    margin: float = 0.3
    alignment: float = 0.5
    coverage: float = 0.0

    mask_threshold: float = 80
    mask_scaling: Literal["together", "frame"] = "together"

    localizer_epochs: int = 80
    localizer_patience: int = 8
    localizer_batch: int = 16
    localizer_rate: float = 1e-3
    localizer_width: int = 256
    positive_weight: float = 2.0

    def __post_init__(self) -> None:
        require_within(self, 1, 1000, "classes", "frames", "grid", "attention_batch", "localizer_batch")
        require_within(self, 1, 100_000, "attention_epochs", "attention_patience")
        require_within(self, 1, 100_000, "localizer_epochs", "localizer_patience")
        require_within(self, 0, 2**32 - 1, "seed")
        require_within(self, 1e-9, 10, "attention_rate", "localizer_rate")
        require_within(self, 8, 8192, "hidden", "localizer_width")
        require_within(self, 0, 0.95, "dropout")
        require_within(self, 0, 255, "mask_threshold", "margin", "alignment", "coverage", "positive_weight")
        if self.localizer_width % 4:
            raise ValueError(f"localizer_width={self.localizer_width} must be a multiple of 4.")
