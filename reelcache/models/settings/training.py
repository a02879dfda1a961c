"""The settings of training and search."""

from dataclasses import dataclass
from typing import Literal

from reelcache.models.settings.graphs import GraphSettings
from reelcache.models.settings.shape import ModelSettings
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
    bfloat16: bool = False
    cuda_graphs: bool = True
    tensorboard: bool = False

    def __post_init__(self) -> None:
        require_within(self, 1, 100_000, "epochs", "patience")
        require_within(self, 0, 2**32 - 1, "seed")
        require_within(self, 1e-9, 10, "learning_rate")
        require_within(self, 0, 1000, "weight_decay", "clip_norm", "average_epochs")


@dataclass(frozen=True, kw_only=True)
class CaptionerSettings(ModelSettings, FitSettings):
    """What every captioner has."""

    objective: Literal["xe", "weighted-xe", "self-critical"] = "xe"
    batch_videos: int | None = None
    average_epochs: float = 1.0
    label_smoothing: float = 0.0
    baseline: Literal["greedy", "mean"] = "greedy"
    samples: int = 5
    temperature: float = 0.5
    bleu_weight: float = 0.0
    beam: int = 5
    length_penalty: float = 1.0
    candidates: int = 0

    def __post_init__(self) -> None:
        ModelSettings.__post_init__(self)
        FitSettings.__post_init__(self)
        require_within(self, 1, 65_536, "batch_videos")
        require_within(self, 0, 0.9, "label_smoothing")
        require_within(self, 2 if self.baseline == "mean" else 1, 100, "samples")
        require_within(self, 0.05, 5, "temperature")
        require_within(self, 0, 100, "bleu_weight")
        require_within(self, 1, MAX_BEAM, "beam")
        require_within(self, 0, 2000, "candidates")
        require_within(self, 0, 5, "length_penalty")


@dataclass(frozen=True, kw_only=True)
class TrainSettings(CaptionerSettings, GraphSettings):
    """Every key of ``--set``. A captioner of your own adds keys in a nested ``Settings`` class that extends this."""

    def __post_init__(self) -> None:
        CaptionerSettings.__post_init__(self)
        GraphSettings.__post_init__(self)
