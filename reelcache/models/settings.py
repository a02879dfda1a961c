"""The settings that ``--set`` changes. ``docs/training.md`` and ``docs/cmg.md`` describe each one."""

from dataclasses import dataclass
from typing import Literal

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
class ModelSettings:
    hidden: int = 512
    dropout: float = 0.5
    standardise: bool = True
    attention: bool = False
    attention_frames: int = 16
    min_count: int | None = None
    max_words: int = 28

    def __post_init__(self) -> None:
        require_within(self, 8, 8192, "hidden")
        require_within(self, 0, 0.95, "dropout")
        require_within(self, 1, 1000, "attention_frames", "min_count")
        require_within(self, 1, 200, "max_words")
        if self.hidden % 8:
            raise ValueError(f"hidden={self.hidden} must be a multiple of 8.")


@dataclass(frozen=True, kw_only=True)
class GraphSettings(ModelSettings):
    # The rows of the CMG paper's Table III.
    concepts: Literal["graph", "attention-lstm", "off"] = "graph"
    concept_parts: Literal["both", "semantic", "visual"] = "both"
    neighbours: int = 3
    frame_graph: bool = True
    video_graph: bool = True
    predicates: bool = True

    triplets: int = 10
    link_iou: float = 0.5
    graph_dropout: float = 0.6

    def __post_init__(self) -> None:
        require_within(self, 0, 0.95, "graph_dropout")
        require_within(self, 1, 1000, "neighbours", "triplets")
        require_within(self, 0, 1, "link_iou")

    def graph_roles(self) -> dict[str, bool]:
        """Whether each kind of graph input is switched on."""
        return {"concepts": self.concepts != "off", "scene_graph": self.frame_graph or self.video_graph}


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


@dataclass(frozen=True, kw_only=True)
class TrainSettings(CaptionerSettings, GraphSettings):
    """Every key of ``--set``. A captioner of your own adds keys in a nested ``Settings`` class that extends this."""

    def __post_init__(self) -> None:
        CaptionerSettings.__post_init__(self)
        GraphSettings.__post_init__(self)
